"""`x[key]`, `x[key] = value`, `x.at[key]`, and the functions that take elements by index."""

from __future__ import annotations

import math
import operator
from functools import partial, reduce
from types import EllipsisType, NoneType
from typing import Any

import numpy as np

from plait.checks.ops import Check
from plait.errors import PlaitIndexError, PlaitTypeError, PlaitValueError
from plait.frontend.lazy.nodes import concrete
from plait.frontend.lazy.programs import TINY
from plait.frontend.lazy.traces import current
from plait.index import ceil_div
from plait.numpy.arguments import (
    Shape,
    broadcast_shapes,
    check_broadcast,
    checked_axis,
    checked_shape,
    integer,
    one_of,
    with_extent,
)
from plait.numpy.arithmetic import (
    add,
    checked_exponents,
    clip,
    divide,
    maximum,
    minimum,
    multiply,
    subtract,
    unchecked_power,
)
from plait.numpy.arrays import Array, peek
from plait.numpy.checks import checked
from plait.numpy.comparisons import select, where
from plait.numpy.conversion import array, as_array, as_viewable, asarray, stack
from plait.numpy.creation import arange, eye, meshgrid, ones, zeros
from plait.numpy.data_types import (
    BOOL,
    INT64,
    PYTHON_SCALARS,
    DType,
    gives_way,
    inexact_dtype,
    is_inexact,
    is_integer,
    result_type,
)
from plait.numpy.gathers import Combine, combined, gathered, gathered_along, scattered
from plait.numpy.index_modes import filler, is_in_range, nearest, policy_of, unchecked
from plait.numpy.memory import writing
from plait.numpy.operands import to_numpy
from plait.numpy.picks import is_pick, is_picked_from, picked
from plait.numpy.primitives import converted, expanded, padded, scalar
from plait.numpy.shapes import (
    broadcast_arrays,
    broadcast_to,
    concat,
    expand_dims,
    moveaxis,
    reshape,
    tile,
    with_axis,
)
from plait.numpy.subscripts import (
    Policy,
    Subscript,
    checked_indices,
    known,
    read_subscript,
    result_shape,
    sliced,
    with_integer_arrays,
)
from plait.numpy.ufuncs import Binary, delivered, store
from plait.numpy.views import (
    check_writable,
    is_ready_to_write,
    overwrite,
    quick_view,
    view,
    write,
    write_at_once,
)
from plait.numpy.windows import Diagonal
from plait.records import record

_WHOLE = frozenset([int])
_SLICES = frozenset([slice])
_BASIC = _WHOLE | _SLICES | {NoneType, EllipsisType}


def get_item(x: Array, key: Any) -> Array:
    items = key if type(key) is tuple else (key,)
    kinds = set(map(type, items))
    if kinds <= _WHOLE and len(items) == len(x.spec.shape):  # An element, which is not a view.
        if _is_at_hand(x, items):
            return Array(concrete(np.array(x.node.value[key])))
        return Array(quick_view(_part, x, key).node)
    if kinds <= _BASIC:
        return quick_view(_part, x, key)
    subscript = read_subscript(x, key)
    if subscript.part.ndim > len(subscript.arrays) > 0 and is_pick(items):
        return picked(x, key, partial(_gather, subscript))
    if subscript.arrays:
        return _gather(subscript)
    return Array(subscript.part.node) if subscript.is_element else subscript.part


def _part(x: Array, key: Any) -> Array:
    items = key if type(key) is tuple else (key,)
    if _SLICES.issuperset(map(type, items)) and len(items) <= x.ndim:
        return sliced(x, items)
    return read_subscript(x, key).part


def _is_at_hand(x: Array, indices: tuple[Any, ...]) -> bool:
    """Whether these are plain, valid indices of one element of a value that exists.

    Loops over elements are common enough to deserve a path that makes no view.
    """
    node = x.own_node
    if node is None or type(node.value) is not np.ndarray or current.trace:
        return False
    shape = node.spec.shape
    return len(indices) == len(shape) and all(map(_is_within, indices, shape))


def _is_within(index: Any, extent: int) -> bool:
    return type(index) is int and -extent <= index < extent


def _gather(subscript: Subscript, policy: Policy = checked_indices) -> Array:
    """NumPy does it if it is tiny, or has a mask: that gives a new length to compile for."""
    part, first = subscript.part, subscript.arrays[0]
    has_mask = any(index.dtype == BOOL for index in subscript.arrays)
    is_seen = current.trace is None
    if is_seen and has_mask and subscript.axes == (0,) and first.size:
        return asarray(peek(part)[peek(first)])
    subscript = with_integer_arrays(subscript, policy)
    shape = result_shape(subscript)
    if 0 in shape:
        return zeros(shape, part.dtype)
    if is_seen and (has_mask or max(part.size, math.prod(shape)) <= TINY):
        values = peek(moveaxis(part, subscript.axes, range(len(subscript.axes))))
        taken = values[tuple(map(peek, subscript.arrays))]
        return asarray(np.moveaxis(taken, *_index_axes(subscript, shape)))
    return gathered(part, *subscript.arrays, axes=subscript.axes, position=subscript.position)


def _gather_or_fill(subscript: Subscript, fill_value: Any) -> Array:
    subscript = with_integer_arrays(subscript, unchecked)
    part, shape = subscript.part, result_shape(subscript)
    fill = filler(part.dtype, fill_value)
    if not part.size:
        return Array(expanded(fill, shape).node)
    extents = [part.shape[axis] for axis in subscript.axes]
    is_read = reduce(operator.and_, map(is_in_range, subscript.arrays, extents))
    after = len(shape) - subscript.position - is_read.ndim
    return where(reshape(is_read, is_read.shape + (1,) * after), _gather(subscript, nearest), fill)


def _index_axes(subscript: Subscript, shape: Shape) -> tuple[range, range]:
    """Where the index arrays' axes are if they come first, and where they are in the result."""
    count = len(shape) - subscript.part.ndim + len(subscript.axes)
    return range(count), range(subscript.position, subscript.position + count)


def set_item(x: Array, key: Any, value: Any) -> None:
    items = key if type(key) is tuple else (key,)
    if type(value) in PYTHON_SCALARS and _is_at_hand(x, items):
        overwrite(x, (), key, to_numpy(value, x.dtype))
    elif _BASIC.issuperset(map(type, items)):
        part = quick_view(_part, x, key)
        spec = part.spec
        is_ready = type(value) is Array and value.spec is spec
        write(part, value if is_ready else _fitted(asarray(value, spec.dtype), spec.shape))
    elif not is_picked_from(value, x, key):
        check_writable(x)
        subscript, value = read_subscript(x, key), asarray(value, x.dtype)
        with writing():
            _update(subscript, value, None)


def _update(
    subscript: Subscript, value: Array, combine: Combine, policy: Policy = checked_indices
) -> None:
    """Replace the elements, or combine each with every update of it."""
    part = subscript.part
    if not subscript.arrays:
        write(part, combined(combine, part, _fitted(value, part.shape)))
    elif (mask := _broadcast_mask(subscript, value)) is not None:
        value = _fitted(value, part.shape)
        write(part, where(mask, combined(combine, part, value), part))
    else:
        _scatter(with_integer_arrays(subscript, policy), value, combine, policy is not unchecked)


def _fitted(value: Array, shape: Shape) -> Array:
    """The value, checked against the shape that it is assigned to. Leading ones may be dropped."""
    spare = value.ndim - len(shape)
    if spare > 0 and set(value.shape[:spare]) == {1}:
        value = reshape(value, value.shape[spare:])
    check_broadcast(value.shape, shape)
    return value


def _broadcast_mask(subscript: Subscript, value: Array) -> Array | None:
    """The one mask of a subscript, if each element that it picks gets the same value.

    Then the number of those elements does not matter, so the assignment fuses and can be traced.
    """
    mask, axis = subscript.arrays[0], subscript.axes[0]
    after = subscript.part.ndim - axis - mask.ndim
    is_alone = len(subscript.arrays) == 1 and mask.dtype == BOOL and subscript.position == axis
    fits = mask.shape == subscript.part.shape[axis : axis + mask.ndim]  # An empty one need not.
    if is_alone and fits and all(n == 1 for n in value.shape[: max(value.ndim - after, 0)]):
        return reshape(mask, mask.shape + (1,) * after)
    return None


def _scatter(subscript: Subscript, value: Array, combine: Combine, are_in_range: bool) -> None:
    part, arrays, axes, position, *_ = subscript
    shape = result_shape(subscript)
    value = _fitted(value, shape)
    if 0 in shape or not part.size:
        return
    if combine is None and are_in_range and is_ready_to_write(part, value):
        first, placed = _index_axes(subscript, shape)
        updates = moveaxis(broadcast_to(value, shape), placed, first)
        write_at_once(moveaxis(part, axes, range(len(axes))), tuple(map(peek, arrays)), updates)
    else:
        updates = expanded(value, shape)
        write(
            part, scattered(part, updates, *arrays, axes=axes, position=position, combine=combine)
        )


def update_at(function: Binary, x: Array, key: Any, value: Any) -> None:
    """A ufunc's `at`. As in NumPy, each update is computed in the promoted dtype, and then cast."""
    check_writable(x)
    subscript = read_subscript(x, key)
    update = _as_update(function, x.dtype, value if _is_exactly(value, x.dtype) else asarray(value))
    with writing():
        _update(subscript, *update)


def _is_exactly(value: Any, dtype: DType) -> bool:
    """Whether it is a Python number that the dtype holds."""
    spec = PYTHON_SCALARS.get(type(value))
    if spec is None or not gives_way(spec.dtype, dtype) or abs(value) >= 2**63:
        return False
    with np.errstate(all="ignore"):
        return bool(to_numpy(value).astype(dtype).item() == value)


def _as_update(function: Binary, dtype: DType, value: Any) -> tuple[Array, Combine]:
    """The updates and how to combine them. They keep a wider dtype only where that can matter.

    One op on one dtype is the form that devices can share, and that a GPU does atomically.
    """
    given = result_type(as_array(value))
    wraps_alike = function in (add, subtract, multiply) and all(map(is_integer, (dtype, given)))
    rounds_alike = function in (maximum, minimum) and is_inexact(dtype)
    if result_type(dtype, as_array(value)) != dtype and not (wraps_alike or rounds_alike):
        return asarray(value, given), function
    updates = asarray(value, dtype)
    return (-updates, add) if function is subtract else (updates, function)


@record
class Updater:
    """What `x.at` and `x.at[key]` are. Where an index repeats, all of its updates count.

    `mode` says what an index out of range does: see `index_modes`.
    """

    array: Array
    key: Any = ...

    def __getitem__(self, key: Any) -> Updater:
        return Updater(self.array, key)

    def get(self, *, mode: str = "raise", fill_value: Any = None) -> Array:
        policy = policy_of(mode)
        if policy is checked_indices:
            return Array(self.array[self.key].node)
        subscript = read_subscript(self.array, self.key, check_numbers=False)
        if not subscript.arrays:
            return Array(subscript.part.node)
        if policy is unchecked:
            return _gather_or_fill(subscript, fill_value)
        return _gather(subscript, policy)

    def set(self, value: Any, *, mode: str = "raise") -> Array:
        return self._updated(self.array, asarray(value, self.array.dtype), None, mode)

    def add(self, value: Any, *, mode: str = "raise") -> Array:
        return self._combined(add, value, mode)

    def subtract(self, value: Any, *, mode: str = "raise") -> Array:
        return self._combined(subtract, value, mode)

    def multiply(self, value: Any, *, mode: str = "raise") -> Array:
        return self._combined(multiply, value, mode)

    def min(self, value: Any, *, mode: str = "raise") -> Array:
        return self._combined(minimum, value, mode)

    def max(self, value: Any, *, mode: str = "raise") -> Array:
        return self._combined(maximum, value, mode)

    def divide(self, value: Any, *, mode: str = "raise") -> Array:
        """The result has the dtype of `x / value`."""
        dtype = inexact_dtype(result_type(self.array, as_array(value)))
        return self._updated(converted(self.array, dtype), asarray(value, dtype), divide, mode)

    def power(self, value: Any, *, mode: str = "raise") -> Array:
        """The result has the dtype of `x ** value`."""
        dtype = result_type(self.array, as_array(value))
        exponents = checked_exponents(self.array, asarray(value, dtype))
        return self._updated(converted(self.array, dtype), exponents, unchecked_power, mode)

    def _combined(self, function: Binary, value: Any, mode: str) -> Array:
        """As `update_at`, except that a Python number takes a floating-point array's dtype.

        Also, a scatter of wider floats rounds only its totals. It then has one op on one dtype,
        which has a derivative and which devices can share.
        """
        x, dtype = self.array, self.array.dtype
        if is_inexact(dtype) and gives_way(result_type(as_array(value)), dtype):
            value = asarray(value, result_type(dtype, as_array(value)))
            if value.dtype != dtype and _has_index_arrays(x, self.key):
                x = converted(x, value.dtype)
        return converted(self._updated(x, *_as_update(function, x.dtype, value), mode), dtype)

    def _updated(self, x: Array, value: Array, combine: Combine, mode: str) -> Array:
        result, policy = Array(x.node), policy_of(mode)
        subscript = read_subscript(result, self.key, check_numbers=policy is checked_indices)
        _update(subscript, value, combine, policy)
        return result


def _has_index_arrays(x: Array, key: Any) -> bool:
    return any(index.shape for index in read_subscript(x, key, check_numbers=False).arrays)


def _index_array(indices: Any) -> Array:
    given = asarray(indices)
    if given.size and not is_integer(given.dtype):
        raise PlaitIndexError(f"indices must be integers, not {given.dtype}")
    return given if given.size else converted(given, INT64)


def _moved_into_range(indices: Array, extent: int, mode: str) -> Array:
    """By NumPy's modes, whose "clip" takes a negative index to the start."""
    one_of(mode, "mode", ("raise", "wrap", "clip"))
    if mode == "raise" or not extent:
        return indices
    wide = converted(indices, INT64)
    return wide % extent if mode == "wrap" else clip(wide, 0, extent - 1)


def take(
    x: Any,
    /,
    indices: Any,
    axis: int | None = None,
    out: Array | None = None,
    mode: str = "raise",
    *,
    fill_value: Any = None,
) -> Array:
    """The elements at the indices along an axis, or of the flattened array.

    Besides NumPy's modes there is "fill", which gives `fill_value` for an index out of range.
    """
    one_of(mode, "mode", ("raise", "wrap", "clip", "fill"))
    x, axis = with_axis(x, axis)
    indices = _index_array(indices)
    if mode in ("wrap", "clip"):
        indices, mode = _moved_into_range(indices, x.shape[axis], mode), "clip"
    taken = x.at[(*[slice(None)] * axis, indices)].get(mode=mode, fill_value=fill_value)
    return delivered(taken, out)


def put(x: Any, /, indices: Any, values: Any, mode: Any = "raise") -> None:
    """Assign to elements of the flattened array. Values that run out are used again."""
    if isinstance(x, np.ndarray):
        np.put(x, indices, values, mode)
        return
    places = reshape(_moved_into_range(_index_array(indices), x.size, mode), -1)
    values, row = reshape(asarray(values, x.dtype), -1), reshape(x, -1)
    if values.size:
        row[places] = tile(values, ceil_div(places.size, values.size))[: places.size]
    if row.owner is not x.owner:
        x[...] = reshape(row, x.shape)


def choose(x: Any, /, choices: Any, out: Array | None = None, mode: str = "raise") -> Array:
    """For each element `i` of `x`, the element of `choices[i]` at the same place."""
    picks, options = asarray(x), [as_array(choice) for choice in choices]
    if not options or is_inexact(picks.dtype):
        raise PlaitTypeError("choose needs integers, and at least one choice")
    picks = _moved_into_range(converted(picks, INT64), len(options), mode)
    if mode == "raise":
        message = f"choose has {len(options)} choices, and so no choice {{}}"
        picks = checked(picks, Check(0, len(options) - 1, PlaitValueError, message))
    dtype = result_type(*options)
    picks, *options = broadcast_arrays(picks, *[asarray(option, dtype) for option in options])
    chosen = take_along_axis(stack(options), picks[None], 0, mode="clip")
    return delivered(Array(chosen[0].node), out)


def take_along_axis(
    x: Any, /, indices: Any, axis: int | None = -1, *, mode: str = "raise", fill_value: Any = None
) -> Array:
    """For each line of `x` along the axis, its elements at one line of the indices."""
    x, axis = with_axis(x, axis)
    indices, policy = _index_array(indices), policy_of(mode)
    if indices.ndim != x.ndim:
        raise PlaitValueError(
            f"indices of shape {indices.shape} need as many axes as the array of shape {x.shape}"
        )
    others = broadcast_shapes(with_extent(x.shape, axis, 1), with_extent(indices.shape, axis, 1))
    shape = with_extent(others, axis, indices.shape[axis])
    if 0 in shape:
        return zeros(shape, x.dtype)
    extent = x.shape[axis]
    if policy is unchecked and not extent:
        return Array(expanded(filler(x.dtype, fill_value), shape).node)
    places = expanded(policy(indices, axis, extent), shape)
    taken = gathered_along(expanded(x, with_extent(others, axis, extent)), places, axis=axis)
    if policy is unchecked:
        return where(is_in_range(indices, extent), taken, filler(x.dtype, fill_value))
    return taken


def repeat(x: Any, /, repeats: Any, axis: int | None = None) -> Array:
    """Repeat each element. Counts that differ give a shape that depends on their values."""
    x, axis = with_axis(x, axis)
    counts, extent = known(_index_array(repeats), "repeat"), x.shape[axis]
    checked_shape(counts.min(initial=0))
    check_broadcast(counts.shape, (extent,))
    if counts.size != 1:
        return take(x, np.repeat(np.arange(extent), counts.astype(INT64)), axis)
    spaced = expand_dims(Array(x.node), axis + 1)
    copies = expanded(spaced, with_extent(spaced.shape, axis + 1, counts.item()))
    return reshape(copies, with_extent(x.shape, axis, extent * counts.item()))


def delete(x: Any, indices: Any, /, axis: int | None = None) -> Array:
    """The array without the elements at the indices, or in the slice, along an axis."""
    x, axis = with_axis(x, axis)
    kept = ones(x.shape[axis], BOOL).at[indices].set(False)
    return take(x, kept.nonzero()[0], axis)


def insert(x: Any, indices: Any, values: Any, /, axis: int | None = None) -> Array:
    """The array with values put in before the indices along an axis."""
    x, axis = with_axis(x, axis)
    extent, values = x.shape[axis], array(values, x.dtype, ndmin=x.ndim)
    given = np.arange(extent)[indices] if isinstance(indices, slice) else indices
    places = known(_index_array(given), "insert")
    if places.ndim > 1 or np.any((places < -extent) | (places > extent)):
        raise PlaitIndexError(f"cannot insert at {places} along axis {axis} of shape {x.shape}")
    if not places.ndim:
        values = moveaxis(values, 0, axis)
    count = values.shape[axis] if places.size == 1 else places.size
    shape = with_extent(x.shape, axis, count)
    both = concat([x, expanded(_fitted(values, shape), shape)], axis)
    return take(both, np.insert(np.arange(extent), places, extent + np.arange(count)), axis)


def put_along_axis(x: Array, indices: Any, values: Any, /, axis: int) -> None:
    """Assign to the elements that `take_along_axis` would read."""
    key: list[Any] = list(ix_(*map(arange, x.shape)))
    key[checked_axis(axis, x.ndim)] = _index_array(indices)
    x[tuple(key)] = values


def ix_(*vectors: Any) -> tuple[Array, ...]:
    """Index arrays that pick the cross product of the vectors."""
    arrays = [x.nonzero()[0] if x.dtype == BOOL else _index_array(x) for x in map(asarray, vectors)]
    return meshgrid(*arrays, indexing="ij", sparse=True)


def diagonal(x: Any, /, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    """A read-only view of a diagonal, along a new last axis."""
    matrices = moveaxis(x, (axis1, axis2), (-2, -1))
    row, column = max(-integer(offset, "offset"), 0), max(offset, 0)
    length = max(0, min(matrices.shape[-2] - row, matrices.shape[-1] - column))
    squares = matrices[..., row : row + length, column : column + length]
    return view(squares, Diagonal(), squares.shape[:-1])


def diag(x: Any, /, k: int = 0) -> Array:
    """A matrix's diagonal, or the matrix that has a vector as its diagonal."""
    x = as_viewable(x)
    if x.ndim == 2:
        return diagonal(x, k)
    if x.ndim != 1:
        raise PlaitValueError(f"diag needs a vector or a matrix, not an array of shape {x.shape}")
    zero = scalar(0, x.dtype)
    columns = padded(x, zero, low=(max(k, 0),), high=(max(-k, 0),))
    return where(eye(columns.size, k=k, dtype=BOOL), columns, zero)


def copyto(destination: Array, source: Any, /, *, where: Any = True) -> None:
    with writing():
        store(select([where], [source], destination), destination)


def fill_diagonal(x: Array, value: Any, /) -> None:
    places = arange(min(x.shape, default=0))
    x[(places,) * max(x.ndim, 2)] = value


def unravel_index(indices: Any, shape: Any) -> tuple[Array, ...]:
    flat, extents = converted(_index_array(indices), INT64), checked_shape(shape)
    message = f"index {{}} is out of bounds for an array of shape {extents}"
    flat = checked(flat, Check(0, math.prod(extents) - 1, PlaitValueError, message))
    coordinates = []
    for extent in reversed(extents):
        flat, coordinate = divmod(flat, extent)
        coordinates.append(coordinate)
    return tuple(reversed(coordinates))
