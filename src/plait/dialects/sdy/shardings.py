"""How a tensor is split over a mesh."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import field, replace
from typing import NamedTuple

from plait.dialects.sdy.meshes import Axes, Axis, Mesh, format_axes, quoted, size_of
from plait.ir import DYNAMIC, TensorType, Type
from plait.records import record

_BARE_SYMBOL = re.compile(r"[A-Za-z_][\w$.]*", re.ASCII)


class DimSharding(NamedTuple):
    """The axes that split one dimension. Propagation may add minor axes only if it is open."""

    axes: Axes = ()
    is_open: bool = False
    priority: int | None = None  # Lower numbers propagate first; None is as 0.

    def __str__(self) -> str:
        parts = [*map(str, self.axes), *["?"] * self.is_open]
        return "{" + ", ".join(parts) + "}" + ("" if self.priority is None else f"p{self.priority}")


OPEN, CLOSED = DimSharding(is_open=True), DimSharding()


@record
class Sharding:
    """A tensor's layout. Along any axis that it does not name, devices hold the same data.

    >>> mesh = Mesh((("x", 2), ("y", 4)), name="mesh")
    >>> sharding = Sharding.of(mesh, [(mesh.axis("y"),), ()])
    >>> print(sharding, sharding.local_shape((10, 3)))
    <@mesh, [{"y"}, {}]> (3, 3)
    """

    mesh: Mesh
    dims: tuple[DimSharding, ...]
    replicated: Axes = ()  # Propagation may not use these.
    unreduced: Axes = ()  # The true value is the `reduction` of what devices along these hold.
    reduction: str = "SUM"
    _hash: int = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        # Propagation looks shardings up millions of times.
        parts = self.mesh, self.dims, self.replicated, self.unreduced
        object.__setattr__(self, "_hash", hash(parts))

    def __hash__(self) -> int:
        return self._hash

    @staticmethod
    def of(mesh: Mesh, axes_by_dim: Iterable[Axes]) -> Sharding:
        """The closed sharding with these axes on each dimension."""
        return Sharding(mesh, tuple([DimSharding(axes) for axes in axes_by_dim]))

    @staticmethod
    def unsplit(mesh: Mesh, type: Type, *, is_open: bool = False) -> Sharding:
        """The sharding that names no axis."""
        rank = 0 if mesh.is_maximal else rank_of(type)
        return Sharding(mesh, (OPEN if is_open else CLOSED,) * rank)

    @property
    def axes_by_dim(self) -> tuple[Axes, ...]:
        return tuple([dim.axes for dim in self.dims])

    @property
    def is_split(self) -> bool:
        return any(dim.axes for dim in self.dims)

    @property
    def is_closed(self) -> bool:
        return not any(dim.is_open for dim in self.dims)

    def all_axes(self) -> Iterator[Axis]:
        for dim in self.dims:
            yield from dim.axes
        yield from self.replicated
        yield from self.unreduced

    def with_dims(self, dims: Iterable[DimSharding]) -> Sharding:
        return replace(self, dims=tuple(dims))

    def with_axes(self, axes_by_dim: Iterable[Axes]) -> Sharding:
        """Other axes on the dimensions, which stay open or closed."""
        return self.with_dims(
            DimSharding(axes, dim.is_open, dim.priority if axes or dim.is_open else None)
            for dim, axes in zip(self.dims, axes_by_dim, strict=True)
        )

    def filtered(self, keep: Callable[[Axis], bool]) -> Sharding:
        """Without the axes that `keep` rejects, wherever they stand."""
        kept = self.with_axes(tuple(filter(keep, dim.axes)) for dim in self.dims)
        return replace(
            kept,
            replicated=tuple(filter(keep, self.replicated)),
            unreduced=tuple(filter(keep, self.unreduced)),
        )

    def closed(self) -> Sharding:
        """With every dimension closed, which leaves no need to list replicated axes."""
        dims = [DimSharding(d.axes, False, d.priority if d.axes else None) for d in self.dims]
        return replace(self, dims=tuple(dims), replicated=())

    def local_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The shape of one device's piece, rounded up where the axes do not divide a dimension."""
        if not self.dims:
            return shape
        pairs = zip(shape, self.dims, strict=True)
        return tuple([n if n == DYNAMIC else -(-n // size_of(dim.axes)) for n, dim in pairs])

    def local_type(self, type: Type) -> Type:
        if not isinstance(type, TensorType):
            return type
        return replace(type, shape=self.local_shape(type.shape))

    def __str__(self) -> str:
        text = f"<{_reference(self.mesh)}, [{', '.join(map(str, self.dims))}]"
        if self.replicated:
            text += f", replicated={format_axes(self.replicated)}"
        if self.unreduced:
            reduction = "" if self.reduction == "SUM" else self.reduction.lower()
            text += f", unreduced={reduction}{format_axes(self.unreduced)}"
        return text + ">"


class PerValue(tuple[Sharding, ...]):
    """A sharding for each result of an op: a tuple that is written as `#sdy.sharding_per_value`."""

    __slots__ = ()


def _reference(mesh: Mesh) -> str:
    if not mesh.name:
        return f"mesh{mesh}"
    is_bare = _BARE_SYMBOL.fullmatch(mesh.name)
    return "@" + (mesh.name if is_bare else quoted(mesh.name))


def shape_of(type: Type) -> tuple[int, ...]:
    """The dimensions that a sharding speaks of. Any type with a `shape` has some; a token, none."""
    return getattr(type, "shape", ())


def rank_of(type: Type) -> int:
    return len(shape_of(type))


def completed(shardings: Sequence[Sharding | None], types: Iterable[Type]) -> tuple[Sharding, ...]:
    """One sharding for each type, open where none is given; or nothing if none is given at all."""
    meshes = [s.mesh for s in shardings if s is not None]
    if not meshes:
        return ()
    mesh = min(meshes, key=lambda mesh: mesh.is_maximal)
    pairs = zip(shardings, types, strict=True)
    return tuple([s or Sharding.unsplit(mesh, type, is_open=True) for s, type in pairs])
