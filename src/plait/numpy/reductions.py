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
from plait.numpy.arguments import Axes, Shape, checked_axes, checked_axis, integer, with_extent
from plait.numpy.arithmetic import maximum, minimum
from plait.numpy.arrays import Array
from plait.numpy.binding import bind, built, composite
from plait.numpy.comparisons import isnan, where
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
    real_dtype,
    working_dtype,
)
from plait.numpy.primitives import converted, expanded, iota, reduced, scalar, scalar_region
from plait.numpy.shapes import along, broadcast_to, concat, ravel, reshape
from plait.numpy.transcendental import sqrt


def _reduce(x: Array, kind: OpDef, axis: Axes, keepdims: bool, mask: Any = True) -> Array:
    """The reduction of the elements where the mask is true."""
    if mask is not True:
        x = where(broadcast_to(mask, x.shape), x, hlo.identity(kind, x.spec.type.element))
    axes = tuple(sorted(checked_axes(axis, x.ndim)))
    return reduced(x, kind=kind, axes=axes, shape=reduced_shape(x.shape, axes, keepdims))


def reduced_shape(shape: Shape, axes: Shape, keepdims: bool) -> Shape:
    if keepdims:
        return tuple([1 if d in axes else n for d, n in enumerate(shape)])
    return tuple([n for d, n in enumerate(shape) if d not in axes])


def _count(x: Array, axis: Axes) -> int:
    return math.prod([x.shape[d] for d in checked_axes(axis, x.ndim)])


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


def sum(
    x: Any, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True
) -> Array:
    x = as_array(x)
    dtype = _total_dtype(x, dtype)
    return converted(_reduce(_accumulable(x, dtype), hlo.ADD, axis, keepdims, where), dtype)


def prod(
    x: Any, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True
) -> Array:
    x = as_array(x)
    dtype = _total_dtype(x, dtype)
    return converted(_reduce(_accumulable(x, dtype), hlo.MULTIPLY, axis, keepdims, where), dtype)


def _check_not_empty(x: Array, axis: Axes, name: str) -> None:
    if not x.size and not _count(x, axis):
        raise PlaitValueError(f"an empty axis of an array of shape {x.shape} has no {name}")


def _extreme(x: Array, kind: OpDef, axis: Axes, keepdims: bool, initial: Any, mask: Any) -> Array:
    name = kind.name.partition(".")[2]
    if initial is not None:
        combine = maximum if kind is hlo.MAXIMUM else minimum
        return combine(_reduce(x, kind, axis, keepdims, mask), asarray(initial, x.dtype))
    if mask is not True:
        raise PlaitValueError(f"a {name} with `where` needs `initial`, in case it picks nothing")
    _check_not_empty(x, axis, name)
    return _reduce(x, kind, axis, keepdims)


def max(
    x: Any, /, axis: Axes = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Array:
    return _extreme(as_array(x), hlo.MAXIMUM, axis, keepdims, initial, where)


def min(
    x: Any, /, axis: Axes = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Array:
    return _extreme(as_array(x), hlo.MINIMUM, axis, keepdims, initial, where)


def ptp(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    return max(x, axis, keepdims=keepdims) - min(x, axis, keepdims=keepdims)


def all(x: Any, /, axis: Axes = None, *, keepdims: bool = False, where: Any = True) -> Array:
    return _reduce(converted(as_array(x), BOOL), hlo.AND, axis, keepdims, where)


def any(x: Any, /, axis: Axes = None, *, keepdims: bool = False, where: Any = True) -> Array:
    return _reduce(converted(as_array(x), BOOL), hlo.OR, axis, keepdims, where)


def count_nonzero(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    return sum(converted(as_array(x), BOOL), axis, keepdims=keepdims)


def mean(
    x: Any, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True
) -> Array:
    x = as_array(x)
    dtype = inexact_dtype(x.dtype) if dtype is None else dtype_of(dtype)
    # The count is a scalar like any other, so arrays of another length can use the same kernel.
    total = sum(x, axis, working_dtype(dtype), keepdims=keepdims, where=where)
    return converted(total / _counted(x, axis, keepdims, where), dtype)


def squared_magnitude(x: Array) -> Array:
    return x.real * x.real + x.imag * x.imag if is_complex(x.dtype) else x * x


def var(
    x: Any,
    /,
    axis: Axes = None,
    dtype: Any = None,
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
    return converted(total / freedom, real_dtype(dtype))


def std(
    x: Any,
    /,
    axis: Axes = None,
    dtype: Any = None,
    *,
    correction: float = 0,
    ddof: float = 0,
    keepdims: bool = False,
    where: Any = True,
) -> Array:
    return sqrt(var(x, axis, dtype, correction=correction or ddof, keepdims=keepdims, where=where))


def argmax(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """The index of the first largest element, or of the first NaN."""
    return _position(as_array(x), hlo.MAXIMUM, axis, keepdims)


def argmin(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """The index of the first smallest element, or of the first NaN."""
    return _position(as_array(x), hlo.MINIMUM, axis, keepdims)


def _position(x: Array, kind: OpDef, axis: int | None, keepdims: bool) -> Array:
    axes = checked_axes(None if axis is None else checked_axis(axis, x.ndim), x.ndim)
    _check_not_empty(x, axes, kind.name.partition(".")[2])
    shape = reduced_shape(x.shape, axes, keepdims)
    return _arg_reduce(x, kind=kind, axis=None if axis is None else axes[0], shape=shape)


@composite
def _arg_reduce(x: Array, *, kind: OpDef, axis: int | None, shape: Shape) -> Array:
    if axis is None:
        x, axis = ravel(x), 0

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
    element, ones, length = x.tensor.element, (1,) * x.tensor.rank, x.shape[axis]
    attributes = {
        "window_dimensions": with_extent(ones, axis, length),
        "window_strides": ones,
        "base_dilations": ones,
        "window_dilations": ones,
        "padding": tuple([(length - 1 if d == axis else 0, 0) for d in range(len(ones))]),
    }
    start, body = builder.constant(hlo.identity(kind, element)), builder.combiner(kind, element)
    return builder.create(hlo.REDUCE_WINDOW, [x, start], attributes, [body])[0]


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


def cumsum(x: Any, /, axis: int | None = None, dtype: Any = None) -> Array:
    return cumulative_sum(ravel(x) if axis is None else x, axis=axis, dtype=dtype)


def cumprod(x: Any, /, axis: int | None = None, dtype: Any = None) -> Array:
    return cumulative_prod(ravel(x) if axis is None else x, axis=axis, dtype=dtype)


def diff(x: Any, /, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Array:
    x = as_array(x)
    axis = checked_axis(axis, x.ndim)
    if integer(n, "n") < 0:
        raise PlaitValueError(f"the order of a difference cannot be {n}")
    parts = [as_array(part) for part in (prepend, x, append) if part is not None]
    edge = with_extent(x.shape, axis, 1)
    result = concat([part if part.ndim else expanded(part, edge) for part in parts], axis)
    for _ in range(n):
        later, earlier = along(result, axis, 1, None), along(result, axis, None, -1)
        result = later != earlier if result.dtype == BOOL else later - earlier
    return result


# Reductions that leave out NaN.


def _without_nan(x: Any, filler: float) -> Array:
    x = as_array(x)
    return where(isnan(x), filler, x) if is_inexact(x.dtype) else x


def nansum(x: Any, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    return sum(_without_nan(x, 0), axis, dtype, keepdims=keepdims)


def nanprod(x: Any, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    return prod(_without_nan(x, 1), axis, dtype, keepdims=keepdims)


def _nan_where_all_are(x: Any, axis: Axes, keepdims: bool, result: Array) -> Array:
    if is_inexact(result.dtype):
        result = where(all(isnan(x), axis, keepdims=keepdims), math.nan, result)
    return result


def nanmax(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    largest = max(_without_nan(x, -math.inf), axis, keepdims=keepdims)
    return _nan_where_all_are(x, axis, keepdims, largest)


def nanmin(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    least = min(_without_nan(x, math.inf), axis, keepdims=keepdims)
    return _nan_where_all_are(x, axis, keepdims, least)


def nanargmax(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """Where every element is NaN it gives 0."""
    return argmax(x == nanmax(x, axis, keepdims=True), axis, keepdims=keepdims)


def nanargmin(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Array:
    return argmax(x == nanmin(x, axis, keepdims=True), axis, keepdims=keepdims)


def nanmean(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    x = as_array(x)
    dtype = inexact_dtype(x.dtype)
    total = nansum(x, axis, working_dtype(dtype), keepdims=keepdims)
    return converted(total / sum(~isnan(x), axis, keepdims=keepdims), dtype)


def nanvar(x: Any, /, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Array:
    x = as_array(x)
    deviations = where(isnan(x), 0, x - nanmean(x, axis, keepdims=True))
    total = sum(squared_magnitude(deviations), axis, keepdims=keepdims)
    freedom = sum(~isnan(x), axis, keepdims=keepdims) - ddof
    return converted(where(freedom > 0, total / freedom, math.nan), total.dtype)


def nanstd(x: Any, /, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Array:
    return sqrt(nanvar(x, axis, ddof=ddof, keepdims=keepdims))
