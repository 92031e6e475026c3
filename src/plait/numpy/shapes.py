"""Functions that move elements about. All of them fuse; those that NumPy makes views are views."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from plait.dialects.stablehlo.builder import TensorBuilder
from plait.errors import PlaitValueError
from plait.frontend.lazy.traces import current
from plait.ir import Value
from plait.ir.symbolic import plain
from plait.numpy.arguments import (
    Axes,
    Shape,
    broadcast_shapes,
    check_broadcast,
    checked_axes,
    checked_axis,
    checked_pair,
    checked_shape,
    integer,
    integers,
    numpys_errors,
    one_of,
    with_extent,
)
from plait.numpy.arrays import Array
from plait.numpy.binding import built
from plait.numpy.conversion import as_array, as_arrays, as_viewable, asarray
from plait.numpy.data_types import INT64, dtype_of, is_integer, promote
from plait.numpy.primitives import converted, expanded, joined
from plait.numpy.views import (
    by_layout,
    can_reshape,
    differ_by_ones,
    is_contiguous,
    layout_of,
    quick_view,
    view,
)
from plait.numpy.windows import Bits, Broadcast, Reshape, Slice, Transpose, span_of


def shape(x: Any, /) -> Shape:
    return tuple(map(plain, as_viewable(x).shape))


def ndim(x: Any, /) -> int:
    return as_viewable(x).ndim


def size(x: Any, /, axis: int | None = None) -> int:
    extents = shape(x)
    return math.prod(extents) if axis is None else extents[checked_axis(axis, len(extents))]


# Views.


def reshape(x: Any, /, shape: Any, order: str = "C", *, copy: bool | None = None) -> Array:
    x, shape = as_viewable(x), integers(shape, "an extent")
    if order != "C":
        one_of(order, "order", "CF")
        return reshape(x.T, shape[::-1], copy=copy).T
    if copy is False and not can_reshape(x, _completed(shape, x)):
        raise PlaitValueError(f"this view of shape {x.shape} needs a copy to become {shape}")
    result = quick_view(_reshaped, x.copy() if copy else x, shape)
    is_sure = current.trace is None or copy or differ_by_ones(x.shape, result.shape)
    return result if is_sure else by_layout(x, result)


def _reshaped(x: Array, shape: Shape) -> Array:
    shape = _completed(shape, x)
    return view(x if can_reshape(x, shape) else x.copy(), Reshape(shape), shape)


def _completed(shape: Shape, x: Array) -> Shape:
    """The shape, with what its -1 stands for."""
    known = math.prod(shape)
    if shape.count(-1) == 1 and known < 0 and x.size % known == 0:
        completed = with_extent(shape, shape.index(-1), x.size // -known)
    else:
        completed = shape
    if min(completed, default=0) < 0 or math.prod(completed) != x.size:
        raise PlaitValueError(f"cannot reshape an array of shape {x.shape} into shape {shape}")
    return completed


def ravel(x: Any, /, order: str = "C") -> Array:
    """The elements in a row. Unlike `reshape`, it gives a view only if they already are."""
    x = as_viewable(x)
    is_in_order = is_contiguous(x if order == "C" else x.T)
    return by_layout(x, reshape(x, -1, order, copy=None if is_in_order else True))


def flat(x: Array) -> Array:
    """`x.flat`. NumPy writes through that whatever the strides, so a copy is made read-only."""
    row = quick_view(_reshaped, x, (-1,))
    return row if can_reshape(x, row.shape) else broadcast_to(row, row.shape)


def with_axis(x: Any, axis: int | None) -> tuple[Array, int]:
    """An array and one of its axes. None stands for the only axis of the flattened array."""
    x = ravel(as_array(x)) if axis is None else as_array(x)
    return x, checked_axis(0 if axis is None else axis, x.ndim)


def ascontiguousarray(x: Any, /, dtype: Any = None) -> Array:
    """The array itself, or a copy if it is a view with gaps or in another order."""
    x = asarray(as_viewable(x) if isinstance(x, np.ndarray) else x, dtype)
    return by_layout(x, x if is_contiguous(x) else x.copy()) if x.ndim else ravel(x)


def reinterpreted(x: Array, dtype: Any) -> Array:
    """The view that reads the array's bytes as another dtype."""
    wanted = dtype_of(dtype)
    with numpys_errors("view"):
        shape = layout_of(x).view(wanted).shape
    return view(x, Bits(wanted, shape), shape)


def expand_dims(x: Any, /, axis: Axes = 0) -> Array:
    x, given = as_viewable(x), integers(axis, "an axis")
    rank = x.ndim + len(given)
    new, extents = checked_axes(given, rank), iter(x.shape)
    return reshape(x, [1 if d in new else next(extents) for d in range(rank)])


def squeeze(x: Any, /, axis: Axes = None) -> Array:
    x = as_viewable(x)
    axes = [d for d in checked_axes(axis, x.ndim) if axis is not None or x.shape[d] == 1]
    if any(x.shape[d] != 1 for d in axes):
        raise PlaitValueError(f"cannot squeeze axis {axis} of an array of shape {x.shape}")
    return reshape(x, [extent for d, extent in enumerate(x.shape) if d not in axes])


def _at_least(rank: int, x: Any) -> Array:
    x = as_viewable(x)
    return reshape(x, (1,) * (rank - x.ndim) + x.shape)


def atleast_1d(x: Any, /) -> Array:
    return _at_least(1, x)


def atleast_2d(x: Any, /) -> Array:
    return _at_least(2, x)


def atleast_3d(x: Any, /) -> Array:
    x = atleast_2d(x)
    return x if x.ndim > 2 else expand_dims(x, -1)


def permute_dims(x: Any, /, axes: Sequence[int]) -> Array:
    return quick_view(_permuted, as_viewable(x), integers(axes, "an axis"))


def _permuted(x: Array, axes: Shape) -> Array:
    order = checked_axes(axes, x.ndim)
    if len(order) != x.ndim:
        raise PlaitValueError(f"the axes {axes} do not match an array of shape {x.shape}")
    return view(x, Transpose(order), tuple([x.shape[axis] for axis in order]))


def transpose(x: Any, /, axes: Sequence[int] | None = None) -> Array:
    x = as_viewable(x)
    return permute_dims(x, range(x.ndim)[::-1] if axes is None else axes)


def swapaxes(x: Any, /, axis1: int, axis2: int) -> Array:
    x = as_viewable(x)
    order, first, second = list(range(x.ndim)), *(checked_axis(a, x.ndim) for a in (axis1, axis2))
    order[first], order[second] = second, first
    return permute_dims(x, order)


def matrix_transpose(x: Any, /) -> Array:
    return swapaxes(x, -2, -1)


def moveaxis(x: Any, /, source: Axes, destination: Axes) -> Array:
    x = as_viewable(x)
    sources, destinations = checked_axes(source, x.ndim), checked_axes(destination, x.ndim)
    if len(sources) != len(destinations):
        raise PlaitValueError(f"cannot move the axes {source} to {destination}")
    moved = dict(zip(destinations, sources, strict=True))
    others = (axis for axis in range(x.ndim) if axis not in sources)
    return permute_dims(x, [moved[d] if d in moved else next(others) for d in range(x.ndim)])


def flip(x: Any, /, axis: Axes = None) -> Array:
    x = as_viewable(x)
    axes = checked_axes(axis, x.ndim)
    spans = [span_of(slice(None, None, -1 if d in axes else 1), n) for d, n in enumerate(x.shape)]
    return view(x, Slice(tuple(spans)), x.shape)


def flipud(x: Any, /) -> Array:
    return flip(x, 0)


def fliplr(x: Any, /) -> Array:
    return flip(x, 1)


def rot90(x: Any, /, k: int = 1, axes: tuple[int, int] = (0, 1)) -> Array:
    result = as_viewable(x)[...]
    first, second = checked_axes(checked_pair(axes, "axes"), result.ndim)
    for _ in range(integer(k, "k") % 4):
        result = swapaxes(flip(result, second), first, second)
    return result


def along(x: Array, axis: int, start: int | None, stop: int | None, step: int = 1) -> Array:
    """The view that slices one axis."""
    return x[(*[slice(None)] * axis, slice(start, stop, step))]


def broadcast_to(x: Any, /, shape: Any) -> Array:
    return quick_view(_broadcast, as_viewable(x), checked_shape(shape))


def _broadcast(x: Array, shape: Shape) -> Array:
    check_broadcast(x.shape, shape)
    return view(x, Broadcast(shape), shape)


def broadcast_arrays(*arrays: Any) -> tuple[Array, ...]:
    operands = [asarray(as_viewable(x)) for x in arrays]
    shape = broadcast_shapes(*[x.shape for x in operands])
    return tuple([x if x.shape == shape else broadcast_to(x, shape) for x in operands])


def unstack(x: Any, /, *, axis: int = 0) -> tuple[Array, ...]:
    rows = moveaxis(x, axis, 0)
    return tuple([rows[i, ...] for i in range(len(rows))])


def array_split(x: Any, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    """Cut at the given indices, or into a number of parts whose lengths differ by at most one."""
    x = as_viewable(x)
    axis = checked_axis(axis, x.ndim)
    if ndim(indices_or_sections):
        cuts = list(integers(indices_or_sections, "an index"))
    else:
        count = integer(indices_or_sections, "the number of sections")
        if count <= 0:
            raise PlaitValueError(f"cannot split an array into {count} sections")
        length, longer = divmod(x.shape[axis], count)
        cuts = [i * length + min(i, longer) for i in range(1, count)]
    return [along(x, axis, start, stop) for start, stop in pairwise([0, *cuts, x.shape[axis]])]


def split(x: Any, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    """As `array_split`, but a number of sections must divide the axis."""
    parts = array_split(x, indices_or_sections, axis)
    if not ndim(indices_or_sections) and parts[0].shape != parts[-1].shape:
        raise PlaitValueError(
            f"axis {axis} of shape {shape(x)} has no {indices_or_sections} equal sections"
        )
    return parts


def hsplit(x: Any, indices_or_sections: Any) -> list[Array]:
    return split(x, indices_or_sections, int(ndim(x) > 1))


def vsplit(x: Any, indices_or_sections: Any) -> list[Array]:
    return split(x, indices_or_sections, 0)


# New arrays.


def concat(arrays: Any, /, axis: int | None = 0, *, dtype: Any = None) -> Array:
    parts = as_arrays(arrays, "concat")
    wanted = promote([x.spec for x in parts]) if dtype is None else dtype_of(dtype)
    if axis is None:
        parts, axis = [ravel(x) for x in parts], 0
    first = parts[0].shape
    axis = checked_axis(axis, len(first))
    for x in parts:
        if x.ndim != len(first) or with_extent(x.shape, axis) != with_extent(first, axis):
            raise PlaitValueError(
                f"the shapes {first} and {x.shape} cannot be joined along axis {axis}"
            )
    parts = [x for x in parts if x.shape[axis]] or parts[:1]
    return joined(*[converted(x, wanted) for x in parts], axis=axis)


def vstack(arrays: Any, /) -> Array:
    return concat([atleast_2d(x) for x in as_arrays(arrays, "vstack")], 0)


def hstack(arrays: Any, /) -> Array:
    parts = [atleast_1d(x) for x in as_arrays(arrays, "hstack")]
    return concat(parts, int(parts[0].ndim > 1))


def dstack(arrays: Any, /) -> Array:
    return concat([atleast_3d(x) for x in as_arrays(arrays, "dstack")], 2)


def column_stack(arrays: Any, /) -> Array:
    parts = as_arrays(arrays, "column_stack")
    return concat([x if x.ndim > 1 else reshape(x, (-1, 1)) for x in parts], 1)


def append(x: Any, values: Any, axis: int | None = None) -> Array:
    return concat([x, asarray(values)], axis)


def roll(x: Any, /, shift: Any, axis: Axes = None) -> Array:
    """Shift the elements round. A shift may be traced."""
    result, shifts = Array(as_array(x).node), _shifts(shift)
    if axis is None:
        return reshape(roll(ravel(result), sum(shifts), 0), result.shape)
    axes = integers(axis, "an axis")
    (count,) = broadcast_shapes(len(shifts), len(axes))
    for i in range(count):
        d = checked_axis(axes[i % len(axes)], result.ndim)
        result = _rolled(result, d, -shifts[i % len(shifts)] % max(result.shape[d], 1))
    return result


def _shifts(shift: Any) -> list[int | Array]:
    if isinstance(shift, (tuple, list)):
        return [each for item in shift for each in _shifts(item)]
    if type(shift) is Array and shift.is_traced and is_integer(shift.dtype):
        return list(ravel(converted(shift, INT64)))
    return list(integers(shift, "a shift"))


def _rolled(x: Array, axis: int, cut: int | Array) -> Array:
    """`x` from `cut` on, and then the rest."""
    if isinstance(cut, Array):
        return _rotated_at(x, cut, axis=axis)
    return _rotated(x, axis=axis, cut=cut) if cut else x


@built
def _rotated_at(builder: TensorBuilder, x: Value, cut: Value, *, axis: int) -> Value:
    starts = [cut if d == axis else builder.scalar(0) for d in range(len(x.shape))]
    return builder.dynamic_slice(builder.concatenate([x, x], axis), starts, x.shape)


@built
def _rotated(builder: TensorBuilder, x: Value, *, axis: int, cut: int) -> Value:
    parts = builder.slice_along(x, axis, cut, x.shape[axis]), builder.slice_along(x, axis, 0, cut)
    return builder.concatenate(parts, axis)


def tile(x: Any, /, reps: Any) -> Array:
    counts = checked_shape(reps)
    x = _at_least(len(counts), x)
    pairs = list(zip((1,) * (x.ndim - len(counts)) + counts, x.shape, strict=True))
    spaced = reshape(x, [n for _, extent in pairs for n in (1, extent)], copy=True)
    tiles = expanded(spaced, tuple([n for pair in pairs for n in pair]))
    return reshape(tiles, [count * extent for count, extent in pairs])
