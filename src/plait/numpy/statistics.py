"""Order statistics, weighted means, covariances and counting."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from plait.checks.ops import Check
from plait.errors import PlaitTypeError, PlaitValueError
from plait.numpy import reductions
from plait.numpy.arguments import (
    Axes,
    checked_axes,
    checked_axis,
    checked_shape,
    numpys_errors,
    one_of,
)
from plait.numpy.arithmetic import add, ceil, clip, conj, floor, rint
from plait.numpy.arrays import Array
from plait.numpy.checks import checked
from plait.numpy.comparisons import isnan, where
from plait.numpy.conversion import as_array, asarray
from plait.numpy.creation import full, linspace, zeros
from plait.numpy.data_types import (
    FLOAT64,
    INT64,
    inexact_dtype,
    is_complex,
    is_inexact,
    result_type,
)
from plait.numpy.gathers import picked, scattered
from plait.numpy.indexing import diagonal
from plait.numpy.primitives import converted, expanded
from plait.numpy.shapes import atleast_2d, concat, moveaxis, ravel, reshape, squeeze
from plait.numpy.sorting import searchsorted, sort
from plait.numpy.subscripts import known
from plait.numpy.transcendental import sqrt
from plait.numpy.ufuncs import delivered

_IS_A_SHARE = Check(0, 0, PlaitValueError, "quantiles must be between 0 and 1")
_ROUNDINGS = {"lower": floor, "higher": ceil, "nearest": rint}


def _sorted_rows(x: Array, axis: Axes) -> Array:
    """`x` with the axes merged into a first one, and sorted along it."""
    axes = checked_axes(axis, x.ndim)
    moved = moveaxis(x, axes, range(len(axes)))
    length, others = math.prod(moved.shape[: len(axes)]), moved.shape[len(axes) :]
    if not length:
        return full((1, *others), math.nan, inexact_dtype(x.dtype))
    return sort(reshape(moved, (length, *others)), axis=0)


def _finished(result: Array, rows: Array, shape: tuple[int, ...]) -> Array:
    """NaN sorts last, and makes every quantile of its row NaN."""
    return reshape(where(isnan(rows[-1]), rows[-1], result), shape)


def median(
    x: Any, /, axis: Axes = None, out: Array | None = None, *, keepdims: bool = False
) -> Array:
    x = as_array(x)
    rows = _sorted_rows(x, axis)
    middle = reductions.mean(rows[(len(rows) - 1) // 2 : len(rows) // 2 + 1], axis=0)
    shape = reductions.reduced_shape(x.shape, checked_axes(axis, x.ndim), keepdims)
    return delivered(converted(_finished(middle, rows, shape), middle.dtype), out)


def quantile(
    x: Any,
    /,
    q: Any,
    axis: Axes = None,
    out: Array | None = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
) -> Array:
    """The values below which the shares `q` of the elements lie. The axes of `q` come first."""
    one_of(method, "method", ("linear", "midpoint", *_ROUNDINGS))
    x, q = as_array(x), as_array(q)
    if is_complex(x.dtype):
        raise PlaitTypeError(f"quantile is not defined for {x.dtype}")
    shares = checked(converted(q, FLOAT64), _IS_A_SHARE, ~((q >= 0) & (q <= 1)))
    rows = _sorted_rows(x, axis)
    place = shares * (len(rows) - 1)
    if method in _ROUNDINGS:
        result = picked(rows, converted(_ROUNDINGS[method](place), INT64))
    else:
        dtype = inexact_dtype(result_type(x, q))
        low, high = (
            converted(picked(rows, converted(f(place), INT64)), dtype) for f in (floor, ceil)
        )
        share = place - floor(place) if method == "linear" else full(q.shape, 0.5)
        share = reshape(converted(share, dtype), q.shape + (1,) * (rows.ndim - 1))
        # Starting from the nearer end is exact at both.
        result = where(share < 0.5, low + (high - low) * share, high - (high - low) * (1 - share))
    shape = reductions.reduced_shape(x.shape, checked_axes(axis, x.ndim), keepdims)
    return delivered(_finished(result, rows, q.shape + shape), out)


def percentile(
    x: Any,
    /,
    q: Any,
    axis: Axes = None,
    out: Array | None = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
) -> Array:
    return quantile(x, as_array(q) / 100, axis, out, method=method, keepdims=keepdims)


def average(x: Any, /, axis: Axes = None, weights: Any = None, *, keepdims: bool = False) -> Array:
    x = as_array(x)
    if weights is None:
        return reductions.mean(x, axis, keepdims=keepdims)
    weights = as_array(weights)
    if weights.shape != x.shape:
        if axis is None or weights.shape != (x.shape[checked_axis(axis, x.ndim)],):
            raise PlaitValueError(
                f"weights of shape {weights.shape} do not fit axis {axis} of shape {x.shape}"
            )
        weights = reshape(weights, (-1,) + (1,) * (x.ndim - 1 - checked_axis(axis, x.ndim)))
    weights = expanded(converted(weights, inexact_dtype(result_type(x, weights))), x.shape)
    total = reductions.sum(x * weights, axis, keepdims=keepdims)
    return total / reductions.sum(weights, axis, keepdims=keepdims)


def cov(
    m: Any, /, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None
) -> Array:
    """The covariance matrix of variables that are rows, or columns if `rowvar` is False."""
    given = [as_array(x) for x in (m, y) if x is not None]
    if any(x.ndim > 2 for x in given):
        raise PlaitValueError(f"cov needs vectors or matrices, not {[x.shape for x in given]}")
    rows = concat([atleast_2d(x if rowvar else x.T) for x in given])
    rows = converted(rows, result_type(rows.dtype, FLOAT64))
    centred = rows - reductions.mean(rows, axis=1, keepdims=True)
    freedom = rows.shape[1] - (int(not bias) if ddof is None else ddof)
    return squeeze(centred @ conj(centred.T) / max(freedom, 0))


def corrcoef(x: Any, /, y: Any = None, rowvar: bool = True) -> Array:
    covariance = atleast_2d(cov(x, y, rowvar))
    deviation = sqrt(diagonal(covariance).real)
    result = squeeze(covariance / deviation[:, None] / deviation)
    return result if is_complex(result.dtype) else clip(result, -1, 1)


def _totals(places: Array, weights: Array, length: int) -> Array:
    """The sum of the weights at each place. Places out of range are dropped."""
    totals = zeros(length, weights.dtype)
    if not length or not places.size:
        return totals
    places = where(places < 0, length, places)
    updates = expanded(weights, places.shape)
    return scattered(totals, updates, places, axes=(0,), position=0, combine=add)


def _weights(weights: Any, x: Array) -> Array:
    if weights is None:
        return asarray(1)
    weights = as_array(weights)
    if weights.shape != x.shape:
        raise PlaitValueError(f"weights of shape {weights.shape} do not fit the shape {x.shape}")
    return ravel(weights)


def bincount(
    x: Any, /, weights: Any = None, minlength: int = 0, *, length: int | None = None
) -> Array:
    """How often each number occurs. Under `jit`, give `length`; other numbers are then dropped."""
    x = as_array(x)
    if x.ndim != 1:
        raise PlaitValueError(f"bincount needs a vector, not an array of shape {x.shape}")
    if x.size and is_inexact(x.dtype):
        raise PlaitTypeError(f"bincount needs integers, not {x.dtype}")
    if length is None:
        values = known(x, "bincount without `length`")
        if values.min(initial=0) < 0:
            raise PlaitValueError("bincount needs numbers that are not negative")
        length = max(int(values.max()) + 1 if x.size else 0, *checked_shape(minlength))
    amounts = converted(_weights(weights, x), INT64 if weights is None else FLOAT64)
    return _totals(converted(x, INT64), amounts, length)


def histogram(
    x: Any, /, bins: Any = 10, range: Any = None, density: bool = False, weights: Any = None
) -> tuple[Array, Array]:
    """The counts in the bins, and their edges. The last bin includes its right edge."""
    x = as_array(x)
    edges, samples = _bin_edges(x, bins, range), ravel(x)
    places = where(samples == edges[-1], edges.size - 2, searchsorted(edges, samples, "right") - 1)
    counts = _totals(places, _weights(weights, x), edges.size - 1)
    return counts / reductions.diff(edges) / counts.sum() if density else counts, edges


def _bin_edges(x: Array, bins: Any, bounds: Any) -> Array:
    if type(bins) is Array and bins.is_traced:
        return bins
    if x.is_traced and bounds is None and isinstance(bins, int):
        low, high = x.min() * 1.0, x.max() * 1.0
        margin = where(low == high, 0.5, 0 * low)
        return as_array(linspace(low - margin, high + margin, bins + 1))
    # NumPy's own edges, to the last bit, since samples often lie exactly on one.
    needs_values = isinstance(bins, str) or (bounds is None and not np.ndim(bins))
    values = known(x, "a histogram with such bins") if needs_values else np.empty(0, x.dtype)
    with numpys_errors("histogram"):
        return asarray(np.histogram_bin_edges(values, bins, bounds))
