"""Meshes of devices, and saying how an array is split over one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from types import EllipsisType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.dialects import sdy
from plait.dialects.sdy.checks import check_axes, check_mesh
from plait.dialects.sdy.shardings import CLOSED, OPEN
from plait.errors import PlaitError, PlaitTypeError, PlaitValueError
from plait.frontend.lazy.nodes import concrete, spec_of
from plait.frontend.lazy.traces import current
from plait.frontend.tracing.manual_axes import require_free
from plait.ir import TensorType
from plait.numpy.arguments import checked_shape
from plait.numpy.arrays import Array
from plait.numpy.binding import apply
from plait.numpy.conversion import as_array
from plait.numpy.data_types import dtype_of
from plait.numpy.evaluation import block
from plait.runtime import mpi
from plait.runtime.mpi_devices import spread_devices
from plait.runtime.sharded_array import ShardedArray, Slices

# What splits one dimension: nothing, an axis, several axes (major first), or `...` for any.
Entry = str | tuple[str, ...] | EllipsisType | None


@dataclass(frozen=True, init=False, repr=False)
class Mesh:
    """Devices laid out along named axes, such as `Mesh({"data": 2, "model": 4})`."""

    _layout: sdy.Mesh

    def __init__(self, shape: Mapping[str, int]) -> None:
        if not isinstance(shape, Mapping) or not shape:
            raise PlaitTypeError(f"a mesh needs a dict from axis names to sizes, not {shape!r}")
        for name, size in shape.items():
            if not isinstance(name, str) or not isinstance(size, (int, np.integer)):
                raise PlaitTypeError(f"a mesh axis is a name and a size, not {name!r}: {size!r}")
        layout = sdy.Mesh(tuple([(name, int(size)) for name, size in shape.items()]))
        try:
            check_mesh(layout)
        except PlaitError as error:
            raise PlaitValueError(error.message) from None
        object.__setattr__(self, "_layout", layout)
        mpi.start()  # From here on, the other ranks notice if this one ends.

    @property
    def shape(self) -> dict[str, int]:
        return dict(self._layout.shape)

    @property
    def size(self) -> int:
        """The number of devices."""
        return self._layout.size

    def __repr__(self) -> str:
        return f"Mesh({self.shape})"


@dataclass(frozen=True, init=False, repr=False)
class P:
    """A partition spec: for each dimension, the axes that split it. Later ones stay whole."""

    entries: tuple[Entry, ...]

    def __init__(self, *entries: Entry) -> None:
        object.__setattr__(self, "entries", entries)

    def __repr__(self) -> str:
        return f"P({', '.join(map(repr, self.entries))})"


def sdy_mesh(mesh: Mesh) -> sdy.Mesh:
    if not isinstance(mesh, Mesh):
        raise PlaitTypeError(f"expected a plait.Mesh, not {type(mesh).__name__}")
    return mesh._layout


def sharding_of(mesh: Mesh, spec: tuple[Entry | P, ...], rank: int) -> sdy.Sharding:
    """The sharding for a spec, which is a `P` or its entries."""
    layout = sdy_mesh(mesh)
    entries = spec[0].entries if len(spec) == 1 and isinstance(spec[0], P) else spec
    if len(entries) > rank:
        raise PlaitValueError(f"the spec {entries} is too long for an array of {rank} dimensions")
    try:
        dims = [_dimension(layout, entry) for entry in entries]
        check_axes([dim.axes for dim in dims], layout)
    except PlaitError as error:
        raise PlaitValueError(f"in the spec {entries}, {error.message}") from None
    return sdy.Sharding(layout, (*dims, *[CLOSED] * (rank - len(dims))))


def _dimension(mesh: sdy.Mesh, entry: object) -> sdy.DimSharding:
    if entry is None or entry is ...:
        return CLOSED if entry is None else OPEN
    names = entry if isinstance(entry, (tuple, list)) else (entry,)
    if not all(isinstance(name, str) for name in names):
        raise PlaitError(f"{entry!r} is not an axis name, a tuple of them, None or ...")
    return sdy.DimSharding(tuple(map(mesh.axis, names)))


def shard(x: Any, mesh: Mesh, *spec: Entry | P) -> Array:
    """`x`, split over the mesh as the spec says. How other values are split is inferred.

    Of a NumPy array, a memory-mapped one too, each process copies only its own tiles.
    """
    if isinstance(x, np.ndarray) and current.trace is None:
        return from_shards(x.__getitem__, x.shape, x.dtype, mesh, *spec)
    x = as_array(x)
    sharding = sharding_of(mesh, spec, x.ndim)
    require_free(sharding.mesh, [axis.name for axis in sharding.all_axes()])
    return apply(sdy.SHARDING_CONSTRAINT, x, sharding=sharding)


def from_shards(
    read: Callable[[Slices], Any], shape: Iterable[int], dtype: Any, mesh: Mesh, *spec: Entry | P
) -> Array:
    """A sharded array of which no process ever holds more than its own tiles.

    `read` is called with a tuple of slices, once for each tile in this process, and gives it.
    """
    type = spec_of(checked_shape(shape), dtype_of(dtype), False).type
    sharding = sharding_of(mesh, spec, type.rank).closed()

    def read_tile(index: Slices) -> NDArray[Any]:
        tile = np.array(read(index), type.element.dtype, order="C")
        if tile.shape != (wanted := tuple([part.stop - part.start for part in index])):
            raise PlaitValueError(f"the tile at {index} must have shape {wanted}, not {tile.shape}")
        return tile

    if sdy.size_of(sharding.all_axes()) == 1:
        return Array(concrete(read_tile(_all_of(type))))
    tiles = ShardedArray.build(type, sharding, spread_devices(mesh.size), read_tile)
    return Array(concrete(tiles.numbered()))


def local_shards(x: Any) -> list[tuple[Slices, NDArray[Any]]]:
    """Copies of the different tiles that this process holds, each with its place in the whole."""
    block(x := as_array(x))
    value = x.node.value
    if isinstance(value, ShardedArray):
        return [(index, tile.copy()) for index, tile in value.local_tiles()]
    return [(_all_of(x.spec.type), np.array(x))]


def _all_of(type: TensorType) -> Slices:
    return tuple([slice(0, extent) for extent in type.shape])
