"""Reductions, and the cumulative functions."""

from __future__ import annotations

import builtins
import math
from typing import Any

import numpy as np

from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.errors import PlaitValueError
from plait.ir import Kind, OpDef, Value
from plait.numpy.arguments import (
    Axes,
    Shape,
    checked_axes,
    checked_axis,
    integer,
    integers,
    with_extent,
)
from plait.numpy.arithmetic import maximum, minimum
from plait.numpy.arrays import Array
from plait.numpy.binding import bind, built, composite
from plait.numpy.comparisons import where
from plait.numpy.conversion import as_array, asarray
from plait.numpy.creation import full
from plait.numpy.data_types import (
    BOOL,
    INT64,
    UINT64,
    DType,
    dtype_of,
    inexact_dtype,
    is_complex,
    is_inexact,
    kind_of,
    promote_types,
    real_dtype,
    working_dtype,
)
from plait.numpy.primitives import (
    converted,
    expanded,
    iota,
    reduce_windows,
    reduced,
    scalar,
    scalar_region,
)
from plait.numpy.shapes import along, broadcast_to, concat, ravel, reshape
from plait.numpy.transcendental import sqrt
from plait.numpy.ufuncs import checked_out, delivered


def _reduce(x: Any, kind: OpDef, axis: Axes, dtype: Any, keepdims: bool, mask: Any) -> Array:
    """The reduction of the elements where the mask is true."""
    axis = axis if axis is None or type(axis) is int else integers(axis, "an axis")
    dtype = None if dtype is None else dtype_of(dtype)
    operands = (x,) if mask is True else (x, mask)
    return _reduction(*operands, kind=kind, axis=axis, dtype=dtype, keepdims=bool(keepdims))


@composite
def _reduction(
    x: Array, *mask: Array, kind: OpDef, axis: Axes, dtype: DType | None, keepdims: bool
) -> Array:
    axes = tuple(sorted(checked_axes(axis, x.ndim)))
    if kind in (hlo.ADD, hlo.MULTIPLY):
        dtype = _total_dtype(x, dtype)
        x = _accumulable(x, dtype)
    else:
        dtype = x.dtype if dtype is None else dtype
        x = converted(x, dtype)
    if mask:
        x = where(broadcast_to(mask[0], x.shape), x, hlo.identity(kind, x.spec.type.element))
    shape = reduced_shape(x.shape, axes, keepdims)
    return converted(reduced(x, kind=kind, axes=axes, shape=shape), dtype)


def reduced_shape(shape: Shape, axes: Shape, keepdims: bool) -> Shape:
    if keepdims:
        return tuple([1 if d in axes else n for d, n in enumerate(shape)])
    return tuple([n for d, n in enumerate(shape) if d not in axes])


def _count(x: Array, axis: Axes) -> int:
    shape = x.spec.shape
    if type(axis) is int:
        return shape[checked_axis(axis, len(shape))]
    return math.prod(map(shape.__getitem__, checked_axes(axis, len(shape))))


def _total_dtype(x: Array, dtype: Any) -> DType:
    if dtype is not None:
        return dtype_of(dtype)
    if is_inexact(x.dtype):
        return x.dtype
    return UINT64 if kind_of(x.dtype) is Kind.UNSIGNED else INT64


def _accumulable(x: Array, dtype: DType) -> Array:
    return converted(converted(x, dtype), working_dtype(dtype))


def _counted(x: Array, axis: Axes, keepdims: bool, mask: Any) -> int | Array:
    """How many elements go into each result."""
    if mask is True:
        return _count(x, axis)
    return count_nonzero(broadcast_to(mask, x.shape), axis, keepdims=keepdims)


def _widened_for(out: Array | None, x: Any, dtype: Any) -> Any:
    """The dtype to compute in. If none is named, NumPy lets `out` widen it."""
    if out is None or dtype is not None:
        return dtype
    return promote_types(as_array(x), checked_out(out))


def sum(
    x: Any,
    /,
    axis: Axes = None,
    dtype: Any = None,
    out: Array | None = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Array:
    total = _reduce(x, hlo.ADD, axis, _widened_for(out, x, dtype), keepdims, where)
    return delivered(total if initial is None else total + asarray(initial, total.dtype), out)


def prod(
    x: Any,
    /,
    axis: Axes = None,
    dtype: Any = None,
    out: Array | None = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Array:
    total = _reduce(x, hlo.MULTIPLY, axis, _widened_for(out, x, dtype), keepdims, where)
    return delivered(total if initial is None else total * asarray(initial, total.dtype), out)


def _check_not_empty(x: Array, axis: Axes, kind: OpDef) -> None:
    if not x.spec.size and not _count(x, axis):
        raise PlaitValueError(f"an empty axis of an array of shape {x.shape} has no {_noun(kind)}")


def _noun(kind: OpDef) -> str:
    return "maximum" if kind is hlo.MAXIMUM else "minimum"


def _extreme(x: Array, kind: OpDef, axis: Axes, keepdims: bool, initial: Any, mask: Any) -> Array:
    if initial is not None:
        combine = maximum if kind is hlo.MAXIMUM else minimum
        return combine(_reduce(x, kind, axis, None, keepdims, mask), asarray(initial, x.dtype))
    if mask is not True:
        raise PlaitValueError(
            f"a {_noun(kind)} with `where` needs `initial`, in case it picks nothing"
        )
    _check_not_empty(x, axis, kind)
    return _reduce(x, kind, axis, None, keepdims, mask)


def max(
    x: Any,
    /,
    axis: Axes = None,
    out: Array | None = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Array:
    return delivered(_extreme(as_array(x), hlo.MAXIMUM, axis, keepdims, initial, where), out)


def min(
    x: Any,
    /,
    axis: Axes = None,
    out: Array | None = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Array:
    return delivered(_extreme(as_array(x), hlo.MINIMUM, axis, keepdims, initial, where), out)


def ptp(x: Any, /, axis: Axes = None, out: Array | None = None, *, keepdims: bool = False) -> Array:
    return delivered(max(x, axis, keepdims=keepdims) - min(x, axis, keepdims=keepdims), out)


def all(
    x: Any,
    /,
    axis: Axes = None,
    out: Array | None = None,
    *,
    keepdims: bool = False,
    where: Any = True,
) -> Array:
    return delivered(_reduce(x, hlo.AND, axis, BOOL, keepdims, where), out)


def any(
    x: Any,
    /,
    axis: Axes = None,
    out: Array | None = None,
    *,
    keepdims: bool = False,
    where: Any = True,
) -> Array:
    return delivered(_reduce(x, hlo.OR, axis, BOOL, keepdims, where), out)


def count_nonzero(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    return sum(converted(as_array(x), BOOL), axis, keepdims=keepdims)


def mean(
    x: Any,
    /,
    axis: Axes = None,
    dtype: Any = None,
    out: Array | None = None,
    *,
    keepdims: bool = False,
    where: Any = True,
) -> Array:
    x = as_array(x)
    dtype = inexact_dtype(x.spec.dtype) if dtype is None else dtype_of(dtype)
    # The count is a scalar like any other, so arrays of another length can use the same kernel.
    total = _reduce(x, hlo.ADD, axis, working_dtype(dtype), keepdims, where)
    return delivered(converted(total / _counted(x, axis, keepdims, where), dtype), out)


def squared_magnitude(x: Array) -> Array:
    return x.real * x.real + x.imag * x.imag if is_complex(x.dtype) else x * x


def var(
    x: Any,
    /,
    axis: Axes = None,
    dtype: Any = None,
    out: Array | None = None,
    *,
    correction: float = 0,
    ddof: float = 0,
    keepdims: bool = False,
    where: Any = True,
) -> Array:
    """The variance. NumPy's `ddof` and the standard's `correction` are the same thing."""
    x = as_array(x)
    dtype = inexact_dtype(x.dtype) if dtype is None else dtype_of(dtype)
    wide = converted(x, working_dtype(dtype))
    squares = squared_magnitude(wide - mean(wide, axis, keepdims=True, where=where))
    freedom = _counted(x, axis, keepdims, where) - float(correction or ddof)
    freedom = maximum(freedom, 0) if isinstance(freedom, Array) else builtins.max(freedom, 0)
    total = sum(squares, axis, keepdims=keepdims, where=where)
    return delivered(converted(total / freedom, real_dtype(dtype)), out)


def std(
    x: Any,
    /,
    axis: Axes = None,
    dtype: Any = None,
    out: Array | None = None,
    *,
    correction: float = 0,
    ddof: float = 0,
    keepdims: bool = False,
    where: Any = True,
) -> Array:
    variance = var(x, axis, dtype, correction=correction or ddof, keepdims=keepdims, where=where)
    return delivered(sqrt(variance), out)


def argmax(
    x: Any, /, axis: int | None = None, out: Array | None = None, *, keepdims: bool = False
) -> Array:
    """The index of the first largest element, or of the first NaN."""
    return delivered(_position(x, hlo.MAXIMUM, axis, keepdims), out)


def argmin(
    x: Any, /, axis: int | None = None, out: Array | None = None, *, keepdims: bool = False
) -> Array:
    """The index of the first smallest element, or of the first NaN."""
    return delivered(_position(x, hlo.MINIMUM, axis, keepdims), out)


def _position(x: Any, kind: OpDef, axis: int | None, keepdims: bool) -> Array:
    axis = None if axis is None else integer(axis, "an axis")
    return _arg_reduce(x, kind=kind, axis=axis, keepdims=bool(keepdims))


@composite
def _arg_reduce(x: Array, *, kind: OpDef, axis: int | None, keepdims: bool) -> Array:
    _check_not_empty(x, axis, kind)
    shape = reduced_shape(x.shape, checked_axes(axis, x.ndim), keepdims)
    x, axis = (ravel(x), 0) if axis is None else (x, checked_axis(axis, x.ndim))

    def better(a: Array, i: Array, b: Array, j: Array) -> list[Array]:
        wins = (a > b if kind is hlo.MAXIMUM else a < b) | (a != a)
        return [where(wins, a, b), where(wins | ((a == b) & (i < j)), i, j)]

    index = np.dtype(np.int32) if x.shape[axis] < 2**31 else INT64  # Narrow ones fill fewer lanes.
    places = iota(shape=x.shape, dtype=index, axis=axis)
    starts = hlo.identity(kind, x.spec.type.element), scalar(0, index)
    body = scalar_region(better, [x.dtype, index] * 2)
    _, found = bind(hlo.REDUCE, [x, places, *starts], {"dimensions": (axis,)}, [body])
    return reshape(converted(found, INT64), shape)


@built
def _running(builder: TensorBuilder, x: Value, *, kind: OpDef, axis: int) -> Value:
    """A cumulative reduction: a window as long as the axis, padded to end at each element."""
    if not x.tensor.size:
        return x
    ones, length = (1,) * x.tensor.rank, x.shape[axis]
    padding = tuple([(length - 1 if d == axis else 0, 0) for d in range(len(ones))])
    window = with_extent(ones, axis, length)
    return reduce_windows(builder, x, kind=kind, window=window, strides=ones, padding=padding)


def cumulative(
    x: Array, kind: OpDef, axis: int | None, dtype: Any, include_initial: bool = False
) -> Array:
    if axis is None and x.ndim > 1:
        raise PlaitValueError(f"an array of shape {x.shape} needs an axis to accumulate along")
    x, dtype = x if x.ndim else ravel(x), _total_dtype(x, dtype)
    axis = checked_axis(axis or 0, x.ndim)
    result = converted(_running(_accumulable(x, dtype), kind=kind, axis=axis), dtype)
    if not include_initial:
        return result
    initial = full(with_extent(x.shape, axis, 1), int(kind is hlo.MULTIPLY), dtype)
    return concat([initial, result], axis)


def cumulative_sum(
    x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Array:
    return cumulative(as_array(x), hlo.ADD, axis, dtype, include_initial)


def cumulative_prod(
    x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Array:
    return cumulative(as_array(x), hlo.MULTIPLY, axis, dtype, include_initial)


def cumsum(
    x: Any, /, axis: int | None = None, dtype: Any = None, out: Array | None = None
) -> Array:
    x, dtype = ravel(x) if axis is None else x, _widened_for(out, x, dtype)
    return delivered(cumulative_sum(x, axis=axis, dtype=dtype), out)


def cumprod(
    x: Any, /, axis: int | None = None, dtype: Any = None, out: Array | None = None
) -> Array:
    x, dtype = ravel(x) if axis is None else x, _widened_for(out, x, dtype)
    return delivered(cumulative_prod(x, axis=axis, dtype=dtype), out)


def diff(x: Any, /, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Array:
    x = as_array(x)
    axis = checked_axis(axis, x.ndim)
    if integer(n, "n") < 0:
        raise PlaitValueError(f"the order of a difference cannot be {n}")
    if not n:
        return as_array(x)
    parts = [as_array(part) for part in (prepend, x, append) if part is not None]
    edge = with_extent(x.shape, axis, 1)
    result = concat([part if part.ndim else expanded(part, edge) for part in parts], axis)
    for _ in range(n):
        later, earlier = along(result, axis, 1, None), along(result, axis, None, -1)
        result = later != earlier if result.dtype == BOOL else later - earlier
    return result
