"""Collectives for functions under `plait.shard_map`. Names and arguments are as in `jax.lax`.

Each takes an array or a tree of them, and an axis name or a tuple of names.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sized
from functools import partial
from typing import Any

from plait.autodiff.markers import VARY
from plait.dialects import sdy
from plait.dialects import stablehlo as hlo
from plait.dialects.sdy.manual import device_groups, over_axes
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.errors import PlaitError, PlaitValueError
from plait.frontend.tracing.manual_axes import ManualAxis, manual_axes
from plait.frontend.tracing.trees import tree_map
from plait.ir import Attributes, OpDef, Value
from plait.ir.types import BOOL, I32
from plait.numpy.arguments import checked_axis
from plait.numpy.arrays import Array
from plait.numpy.binding import apply, call
from plait.numpy.conversion import as_array

__all__ = [
    "all_gather",
    "all_to_all",
    "axis_index",
    "axis_size",
    "pcast",
    "pmax",
    "pmean",
    "pmin",
    "ppermute",
    "psum",
    "psum_scatter",
    "pvary",
]

AxisName = str | tuple[str, ...] | list[str]


class _Line:
    """The devices that differ from this one only along some manual axes."""

    def __init__(self, axis_name: AxisName) -> None:
        self.names = tuple(axis_name) if isinstance(axis_name, (tuple, list)) else (axis_name,)
        known = manual_axes.get()
        for name in self.names:
            if name not in known:
                have = f"it has {', '.join(map(repr, known))}" if known else "there is none"
                raise PlaitValueError(f"unknown axis {name!r} of the shard_map around this; {have}")
            if self.names.count(name) > 1:
                raise PlaitValueError(f"axis {name!r} is used twice")
        if not self.names:
            raise PlaitValueError("a collective needs at least one axis name")
        self.axes: list[ManualAxis] = [known[name] for name in self.names]
        self.mesh = self.axes[0].mesh
        self.size = sdy.size_of(map(self.mesh.axis, self.names))
        self.attributes = over_axes(self.mesh, self.names)

    def map(self, tree: Any, build: Callable[[TensorBuilder, Value], Value]) -> Any:
        # The unused coordinate keeps even a collective of a constant inside the shard_map.
        coordinate = self.axes[0].coordinate

        def on_leaf(leaf: Any) -> Array:
            builder, operands = TensorBuilder(), [as_array(leaf), coordinate]
            try:
                body = builder.region(
                    [x.spec.type for x in operands], lambda x, _: [build(builder, x)]
                )
            except PlaitError as error:
                raise PlaitValueError(error.message) from None
            return call(body, operands)[0]

        return tree_map(on_leaf, tree)

    def check_extent(self, x: Value, dim: int) -> None:
        if x.shape[dim] != self.size:
            raise PlaitError(
                f"dimension {dim} of {x.type} must have one element for each of the {self.size} "
                "devices, unless tiled=True"
            )


def _inserted(builder: TensorBuilder, x: Value, dim: int) -> Value:
    return builder.reshape(x, (*x.shape[:dim], 1, *x.shape[dim:]))


def _removed(builder: TensorBuilder, x: Value, dim: int) -> Value:
    return builder.reshape(x, (*x.shape[:dim], *x.shape[dim + 1 :]))


def _combined(
    builder: TensorBuilder, kind: OpDef, reducer: OpDef, x: Value, attributes: Attributes
) -> Value:
    if reducer is hlo.ADD and x.tensor.element is BOOL:
        x = builder.convert(x, I32)
    return builder.create(kind, [x], attributes, [builder.combiner(reducer, x.tensor.element)])[0]


def _all_reduce(tree: Any, axis_name: AxisName, reducer: OpDef) -> Any:
    line = _Line(axis_name)
    return line.map(tree, lambda b, x: _combined(b, hlo.ALL_REDUCE, reducer, x, line.attributes))


def axis_size(axis_name: AxisName) -> int:
    return _Line(axis_name).size


def axis_index(axis_name: AxisName) -> Array:
    """This device's coordinate, as an int32."""
    line, index = _Line(axis_name), as_array(0)
    for name, axis in zip(line.names, line.axes, strict=True):
        index = index * line.mesh.axis(name).size + axis.coordinate[0]
    return index


def pvary(x: Any, axis_name: AxisName) -> Any:
    """`x`, as a value of each device's own, so that its gradient is not summed over the axis."""
    for axis in _Line(axis_name).axes:
        x = tree_map(partial(_varying_as, axis.coordinate), x)
    return x


def _varying_as(coordinate: Array, x: Any) -> Array:
    return apply(VARY, x, coordinate)


def pcast(x: Any, axis_name: AxisName, *, to: str) -> Any:
    """`pvary`, under its newer name in JAX."""
    if to != "varying":
        raise PlaitValueError(f'pcast can only cast to "varying", not to {to!r}')
    return pvary(x, axis_name)


def psum(x: Any, axis_name: AxisName) -> Any:
    return _all_reduce(x, axis_name, hlo.ADD)


def pmax(x: Any, axis_name: AxisName) -> Any:
    return _all_reduce(x, axis_name, hlo.MAXIMUM)


def pmin(x: Any, axis_name: AxisName) -> Any:
    return _all_reduce(x, axis_name, hlo.MINIMUM)


def pmean(x: Any, axis_name: AxisName) -> Any:
    return tree_map(lambda total: total / axis_size(axis_name), psum(x, axis_name))


def all_gather(x: Any, axis_name: AxisName, *, axis: int = 0, tiled: bool = False) -> Any:
    """Every device's `x`, along a new dimension, or with `tiled` along an old one."""
    line = _Line(axis_name)

    def build(builder: TensorBuilder, x: Value) -> Value:
        dim = checked_axis(axis, x.tensor.rank + (not tiled))
        x = x if tiled else _inserted(builder, x, dim)
        return builder.apply(hlo.ALL_GATHER, x, all_gather_dim=dim, **line.attributes)

    return line.map(x, build)


def psum_scatter(
    x: Any, axis_name: AxisName, *, scatter_dimension: int = 0, tiled: bool = False
) -> Any:
    """This device's row of the sum, or with `tiled` its tile."""
    line = _Line(axis_name)

    def build(builder: TensorBuilder, x: Value) -> Value:
        dim = checked_axis(scatter_dimension, x.tensor.rank)
        if not tiled:
            line.check_extent(x, dim)
        attributes = {"scatter_dimension": dim, **line.attributes}
        part = _combined(builder, hlo.REDUCE_SCATTER, hlo.ADD, x, attributes)
        return part if tiled else _removed(builder, part, dim)

    return line.map(x, build)


def all_to_all(
    x: Any, axis_name: AxisName, split_axis: int, concat_axis: int, *, tiled: bool = False
) -> Any:
    """Send part i of `split_axis` to device i, and put what arrives along `concat_axis`.

    Unless `tiled`, the one dimension goes and the other is new.
    """
    line = _Line(axis_name)
    attributes = {"replica_groups": line.attributes["replica_groups"], "channel_id": 1}

    def build(builder: TensorBuilder, x: Value) -> Value:
        rank = x.tensor.rank
        split, joined = checked_axis(split_axis, rank), checked_axis(concat_axis, rank)
        if not tiled:
            line.check_extent(x, split)
        dims = {"split_dimension": split, "concat_dimension": joined if tiled else split}
        x = builder.create(hlo.ALL_TO_ALL, [x], {**attributes, **dims, "split_count": line.size})[0]
        others = [dim for dim in range(rank) if dim != split]
        return x if tiled else builder.transpose(x, [*others[:joined], split, *others[joined:]])

    return line.map(x, build)


def ppermute(x: Any, axis_name: AxisName, perm: Iterable[tuple[int, int]]) -> Any:
    """Send `x` along each (source, target) pair. A device that is no target gets zeros."""
    line, pairs = _Line(axis_name), list(perm)
    if not all(isinstance(pair, Sized) and len(pair) == 2 for pair in pairs):
        raise PlaitValueError(f"{pairs} is not a list of (source, target) pairs")
    for ends in zip(*pairs, strict=True):
        if len(set(ends)) < len(ends) or not set(ends) <= set(range(line.size)):
            raise PlaitValueError(
                f"in {pairs}, each of 0 to {line.size - 1} may send once and receive once"
            )
    groups = device_groups(line.mesh, line.names)
    between = tuple(
        [(group[source], group[target]) for group in groups for source, target in pairs]
    )
    return line.map(
        x,
        lambda b, x: b.apply(hlo.COLLECTIVE_PERMUTE, x, source_target_pairs=between, channel_id=1),
    )
