"""Functions of sampled signals: convolution, interpolation, slopes and areas."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait.autodiff.markers import STOP_GRADIENT
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.errors import PlaitValueError
from plait.frontend.lazy.nodes import spec_of_type
from plait.ir import Value
from plait.numpy.arguments import Axes, checked_axes, checked_axis, one_of
from plait.numpy.arithmetic import clip, conj
from plait.numpy.arrays import Array, peek
from plait.numpy.binding import built, composite, traced_step
from plait.numpy.comparisons import isfinite, select, where
from plait.numpy.conversion import as_array, asarray
from plait.numpy.creation import arange, zeros
from plait.numpy.data_types import (
    BOOL,
    FLOAT64,
    INT64,
    inexact_dtype,
    is_inexact,
    result_type,
    working_dtype,
)
from plait.numpy.gathers import picked
from plait.numpy.primitives import converted, convolved
from plait.numpy.products import promoted
from plait.numpy.reductions import diff, sum
from plait.numpy.shapes import atleast_1d, concat, flip, moveaxis, ravel
from plait.numpy.sorting import argsort, searchsorted


def convolve(a: Any, v: Any, /, mode: str = "full") -> Array:
    """The convolution of two vectors. `mode` is "full", "same" or "valid"."""
    x, y = _vectors(a, v, mode)
    signal, taps = (x, y) if x.size >= y.size else (y, x)
    return _slide(signal, flip(taps), mode=mode)


def correlate(a: Any, v: Any, /, mode: str = "valid") -> Array:
    x, y = _vectors(a, v, mode)
    if x.size >= y.size:
        return _slide(x, conj(y), mode=mode)
    return flip(_slide(conj(y), x, mode=mode))


def _vectors(a: Any, v: Any, mode: str) -> list[Array]:
    one_of(mode, "mode", ("full", "same", "valid"))
    x, y = promoted(atleast_1d(a), atleast_1d(v))
    if x.ndim != 1 or y.ndim != 1 or not x.size or not y.size:
        raise PlaitValueError(f"the shapes {x.shape} and {y.shape} must be vectors with elements")
    return [x, y]


def _slide(signal: Array, taps: Array, *, mode: str) -> Array:
    """The dot product of the taps with each window of the signal."""
    reach = taps.size - 1
    padding = {"full": (reach, reach), "same": (reach - reach // 2, reach // 2), "valid": (0, 0)}
    before, after = padding[mode]
    slide = _slide_any_taps if before and _may_not_be_finite(taps) else _slide_over_zeros
    return slide(signal, taps, before=before, after=after)


def _may_not_be_finite(x: Array) -> bool:
    return is_inexact(x.dtype) and (x.is_traced or not np.isfinite(peek(x)).all())


@composite
def _slide_any_taps(signal: Array, taps: Array, *, before: int, after: int) -> Array:
    """A tap that lies beyond the signal counts for nothing, though infinity times zero is NaN."""
    result = _slide_over_zeros(signal, taps, before=before, after=after)
    is_spoilt, places = ~isfinite(taps).all(), arange(result.size)
    starts = concat([arange(-before, 0), arange(after) + (signal.size - taps.size + 1)])
    totals = zeros(starts.size, working_dtype(taps.dtype))
    edges = _add_taps(where(is_spoilt, taps.size, 0), totals, signal, taps, starts)
    middle = zeros(result.size - before - after, edges.dtype)
    mended = converted(concat([edges[:before], middle, edges[before:]]), result.dtype)
    is_edge = (places < before) | (places >= result.size - after)
    return where(is_spoilt & is_edge, mended, result)


@built
def _add_taps(builder: TensorBuilder, count: Value, totals: Value, *vectors: Value) -> Value:
    """`_add_tap` for the first `count` taps. With none it costs nothing, even under `vmap`."""
    constants = [builder.apply(STOP_GRADIENT, vector) for vector in vectors]
    step = traced_step(_add_tap, [spec_of_type(v.tensor) for v in (count, totals, *vectors)], {})
    return builder.while_loop(
        [builder.scalar(0), totals],
        lambda i, _: builder.compare("LT", i, count),
        lambda i, sums: [builder.add(i, 1), step.emit(builder, [i, sums, *constants])],
    )[1]


def _add_tap(i: Array, totals: Array, signal: Array, taps: Array, starts: Array) -> Array:
    """Add a tap's share to each of the windows in which it lies on the signal."""
    places = starts + i
    products = picked(signal, places) * converted(picked(taps, i), totals.dtype)
    return totals + where((places >= 0) & (places < signal.size), products, 0)


@composite
def _slide_over_zeros(signal: Array, taps: Array, *, before: int, after: int) -> Array:
    dtype = INT64 if signal.dtype == BOOL else working_dtype(signal.dtype)
    x, kernel = (converted(vector, dtype)[None, None] for vector in (signal, taps))
    result = convolved(x, kernel, strides=(1,), padding=((before, after),), dilations=(1,))
    return converted(ravel(result), signal.dtype)


def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: float | None = None
) -> Array:
    """Linear interpolation between the points (xp, fp). `xp` must rise."""
    x, knots, heights = converted(as_array(x), FLOAT64), as_array(xp), as_array(fp)
    if knots.ndim != 1 or knots.shape != heights.shape or not knots.size:
        raise PlaitValueError(
            f"xp of shape {knots.shape} and fp of shape {heights.shape} must be vectors of one "
            "length, with elements"
        )
    knots = converted(knots, FLOAT64)
    heights = converted(heights, result_type(heights.dtype, FLOAT64))
    if period == 0:
        raise PlaitValueError("the period of interp cannot be zero")
    if period is not None:
        return interp(x % abs(period), *_one_period(knots, heights, abs(period)))
    low = clip(searchsorted(knots, x, "right") - 1, 0, max(knots.size - 2, 0))
    high = low + int(knots.size > 1)
    start, height = picked(knots, low), picked(heights, low)
    width, offset = picked(knots, high) - start, x - start
    slope = (picked(heights, high) - height) / where(width == 0, 1, width)
    inside = height + offset * where((offset == 0) & ~isfinite(slope), 0, slope)
    first, last = heights[0] if left is None else left, heights[-1] if right is None else right
    places = [x < knots[0], x > knots[-1], x == knots[-1]]
    return select(places, [first, last, heights[-1]], inside)


def _one_period(knots: Array, heights: Array, period: float) -> tuple[Array, Array]:
    """The points within one period, and one more from each of its neighbours."""
    order = argsort(knots % period)
    knots, heights = picked(knots % period, order), picked(heights, order)
    wider = concat([knots[-1:] - period, knots, knots[:1] + period])
    return wider, concat([heights[-1:], heights, heights[:1]])


def gradient(f: Any, /, *spacings: Any, axis: Axes = None) -> Array | tuple[Array, ...]:
    """Central differences along each axis, and one-sided ones at its ends.

    A spacing is a number, or the coordinates along its axis.
    """
    f = as_array(f)
    axes = checked_axes(axis, f.ndim)
    if len(spacings) not in (0, 1, len(axes)):
        raise PlaitValueError(f"gradient got {len(spacings)} spacings for {len(axes)} axes")
    spacings = spacings if len(spacings) > 1 else (spacings or (1.0,)) * len(axes)
    rows = converted(f, inexact_dtype(f.dtype))
    slopes = [
        moveaxis(_slopes(moveaxis(rows, d, -1), as_array(spacing)), -1, d)
        for d, spacing in zip(axes, spacings, strict=True)
    ]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _slopes(f: Array, spacing: Array) -> Array:
    if f.shape[-1] < 2 or spacing.shape not in ((), f.shape[-1:]):
        raise PlaitValueError(
            f"gradient needs 2 or more samples, and a coordinate for each; an axis has "
            f"{f.shape[-1]} and its spacing has shape {spacing.shape}"
        )
    steps = diff(spacing * 1.0) if spacing.ndim else spacing
    between = diff(f) / steps
    if spacing.ndim:
        before, after = steps[:-1], steps[1:]
        span, earlier, later = before + after, f[..., :-2], f[..., 2:]
        inner = (
            -after / (before * span) * earlier
            + (after - before) / (before * after) * f[..., 1:-1]
            + before / (after * span) * later
        )
        inner = where((steps == steps[0]).all(), (later - earlier) / (2 * steps[0]), inner)
    else:
        inner = (f[..., 2:] - f[..., :-2]) / (2 * steps)
    return concat([between[..., :1], inner, between[..., -1:]], -1, dtype=f.dtype)


def trapezoid(y: Any, /, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Array:
    y = as_array(y)
    axis = checked_axis(axis, y.ndim)
    if x is not None:
        dx = diff(moveaxis(x, axis if as_array(x).ndim > 1 else 0, -1))
    rows = moveaxis(y, axis, -1)
    return sum(dx * (rows[..., 1:] + rows[..., :-1]) / 2.0, -1)


def polyval(p: Any, x: Any, /) -> Array:
    """The polynomial with the coefficients `p`, highest power first, at `x`."""
    coefficients, x = promoted(p, asarray(x))
    result = zeros(x.shape, x.dtype)
    for coefficient in coefficients:
        result = result * x + coefficient
    return result
