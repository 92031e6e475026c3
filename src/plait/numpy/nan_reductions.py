"""Reductions that leave out NaN."""

from __future__ import annotations

import math
from typing import Any

from plait.numpy.arguments import Axes
from plait.numpy.arrays import Array
from plait.numpy.comparisons import isnan, where
from plait.numpy.conversion import as_array
from plait.numpy.data_types import dtype_of, inexact_dtype, is_inexact, working_dtype
from plait.numpy.primitives import converted
from plait.numpy.reductions import all, argmax, max, min, prod, squared_magnitude, sum
from plait.numpy.transcendental import sqrt
from plait.numpy.ufuncs import delivered


def _without_nan(x: Any, filler: float) -> Array:
    x = as_array(x)
    return where(isnan(x), filler, x) if is_inexact(x.dtype) else x


def nansum(
    x: Any,
    /,
    axis: Axes = None,
    dtype: Any = None,
    out: Array | None = None,
    *,
    keepdims: bool = False,
) -> Array:
    return sum(_without_nan(x, 0), axis, dtype, out, keepdims=keepdims)


def nanprod(
    x: Any,
    /,
    axis: Axes = None,
    dtype: Any = None,
    out: Array | None = None,
    *,
    keepdims: bool = False,
) -> Array:
    return prod(_without_nan(x, 1), axis, dtype, out, keepdims=keepdims)


def _nan_where_all_are(x: Any, axis: Axes, keepdims: bool, result: Array) -> Array:
    if is_inexact(result.dtype):
        result = where(all(isnan(x), axis, keepdims=keepdims), math.nan, result)
    return result


def nanmax(
    x: Any, /, axis: Axes = None, out: Array | None = None, *, keepdims: bool = False
) -> Array:
    largest = max(_without_nan(x, -math.inf), axis, keepdims=keepdims)
    return delivered(_nan_where_all_are(x, axis, keepdims, largest), out)


def nanmin(
    x: Any, /, axis: Axes = None, out: Array | None = None, *, keepdims: bool = False
) -> Array:
    least = min(_without_nan(x, math.inf), axis, keepdims=keepdims)
    return delivered(_nan_where_all_are(x, axis, keepdims, least), out)


def nanargmax(
    x: Any, /, axis: int | None = None, out: Array | None = None, *, keepdims: bool = False
) -> Array:
    """Where every element is NaN it gives 0."""
    return argmax(x == nanmax(x, axis, keepdims=True), axis, out, keepdims=keepdims)


def nanargmin(
    x: Any, /, axis: int | None = None, out: Array | None = None, *, keepdims: bool = False
) -> Array:
    return argmax(x == nanmin(x, axis, keepdims=True), axis, out, keepdims=keepdims)


def nanmean(
    x: Any,
    /,
    axis: Axes = None,
    dtype: Any = None,
    out: Array | None = None,
    *,
    keepdims: bool = False,
) -> Array:
    x = as_array(x)
    dtype = inexact_dtype(x.dtype) if dtype is None else dtype_of(dtype)
    total = nansum(x, axis, working_dtype(dtype), keepdims=keepdims)
    return delivered(converted(total / sum(~isnan(x), axis, keepdims=keepdims), dtype), out)


def nanvar(
    x: Any,
    /,
    axis: Axes = None,
    *,
    out: Array | None = None,
    ddof: float = 0,
    keepdims: bool = False,
) -> Array:
    x = as_array(x)
    deviations = where(isnan(x), 0, x - nanmean(x, axis, keepdims=True))
    total = sum(squared_magnitude(deviations), axis, keepdims=keepdims)
    freedom = sum(~isnan(x), axis, keepdims=keepdims) - ddof
    return delivered(converted(where(freedom > 0, total / freedom, math.nan), total.dtype), out)


def nanstd(
    x: Any,
    /,
    axis: Axes = None,
    *,
    out: Array | None = None,
    ddof: float = 0,
    keepdims: bool = False,
) -> Array:
    return delivered(sqrt(nanvar(x, axis, ddof=ddof, keepdims=keepdims)), out)
