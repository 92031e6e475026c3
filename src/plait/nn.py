"""What neural networks need beyond NumPy: activations, convolution, pooling and segment sums."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import plait.numpy as xp
from plait.autodiff.markers import STOP_GRADIENT
from plait.dialects import chlo
from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.constraints import dilated
from plait.errors import PlaitTypeError, PlaitValueError
from plait.ir import OpDef
from plait.numpy.arguments import (
    Axes,
    Pairs,
    Shape,
    checked_axes,
    checked_shape,
    integer,
    integers,
    one_of,
)
from plait.numpy.arrays import Array
from plait.numpy.binding import apply, built
from plait.numpy.conversion import as_array
from plait.numpy.data_types import inexact_dtype, is_integer
from plait.numpy.gathers import scattered
from plait.numpy.primitives import convolved, reduce_windows
from plait.numpy.products import promoted

__all__ = [
    "avg_pool",
    "conv",
    "gelu",
    "log_softmax",
    "logsumexp",
    "max_pool",
    "one_hot",
    "relu",
    "segment_max",
    "segment_min",
    "segment_sum",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
]

Sizes = int | Sequence[int]  # One for each spatial axis, or one for all.
Padding = str | int | Sequence[int | Sequence[int]]

_reduce_windows = built(reduce_windows)
_COMBINATIONS = {hlo.ADD: xp.add, hlo.MAXIMUM: xp.maximum, hlo.MINIMUM: xp.minimum}


def _inexact(x: Any) -> Array:
    array = as_array(x)
    return array.astype(inexact_dtype(array.dtype))


def relu(x: Any) -> Array:
    """`max(x, 0)`, whose derivative at 0 is 0."""
    array = as_array(x)
    return xp.where(array <= 0, 0, array)


def sigmoid(x: Any) -> Array:
    return apply(hlo.LOGISTIC, _inexact(x))


def silu(x: Any) -> Array:
    return xp.multiply(x, sigmoid(x))


def softplus(x: Any) -> Array:
    return xp.logaddexp(_inexact(x), 0)


def gelu(x: Any, approximate: bool = True) -> Array:
    """`x` times the normal distribution function of `x`, by default approximated with tanh."""
    z = _inexact(x)
    if approximate:
        return z * (0.5 + 0.5 * xp.tanh(math.sqrt(2 / math.pi) * (z + 0.044715 * (z * z * z))))
    return 0.5 * z * apply(chlo.ERFC, z * -math.sqrt(0.5))


def _largest(x: Array, axis: Axes) -> Array:
    """What to subtract so that `exp` cannot overflow. It cancels, so it needs no derivative."""
    return apply(STOP_GRADIENT, xp.max(x, axis=axis, keepdims=True))


def softmax(x: Any, axis: Axes = -1) -> Array:
    x = _inexact(x)
    weights = xp.exp(x - _largest(x, axis))
    return weights / xp.sum(weights, axis=axis, keepdims=True)


def log_softmax(x: Any, axis: Axes = -1) -> Array:
    logits = _inexact(x)
    shifted = logits - _largest(logits, axis)
    return shifted - xp.log(xp.sum(xp.exp(shifted), axis=axis, keepdims=True))


def logsumexp(x: Any, axis: Axes = None, *, keepdims: bool = False) -> Array:
    x = _inexact(x)
    largest = _largest(x, axis)
    shift = xp.where(xp.isfinite(largest), largest, 0)
    result = xp.log(xp.sum(xp.exp(x - shift), axis=axis, keepdims=True)) + shift
    return result if keepdims else xp.squeeze(result, checked_axes(axis, x.ndim))


def one_hot(x: Any, num_classes: int, *, dtype: Any = xp.float64) -> Array:
    """A new last axis, with 1 at index `x`. An index out of range gives all zeros."""
    return (as_array(x)[..., None] == xp.arange(num_classes)).astype(dtype)


def conv(
    x: Any,
    kernel: Any,
    stride: Sizes = 1,
    padding: Padding = "VALID",
    dilation: Sizes = 1,
    groups: int = 1,
) -> Array:
    """Slide kernels, unflipped, over any number of spatial axes.

    `x` is (batch, channels, *space) and `kernel` is (outputs, channels / groups, *window).
    `padding` is "VALID", "SAME", a number, or a number or a (low, high) pair for each axis.
    """
    x, kernel = as_array(x), as_array(kernel)
    if x.ndim != kernel.ndim or x.ndim < 3 or not all(kernel.shape[2:]):
        raise PlaitValueError(
            "conv takes (batch, channels, *space) and (outputs, channels, *window), "
            f"not shapes {x.shape} and {kernel.shape}"
        )
    strides = _sizes(stride, x.ndim - 2, "stride")
    dilations = _sizes(dilation, x.ndim - 2, "dilation")
    pairs = _pairs(padding, x.shape[2:], tuple(map(dilated, kernel.shape[2:], dilations)), strides)
    x, kernel = promoted(x, kernel)
    groups = integer(groups, "groups")
    return convolved(x, kernel, strides=strides, padding=pairs, dilations=dilations, groups=groups)


def max_pool(
    x: Any, window: Sizes, stride: Sizes | None = None, padding: Padding = "VALID"
) -> Array:
    """The maximum of each window over the last axes. The stride is the window unless given.

    A window that is one number spans every axis after the batch and the channels.
    """
    return _pool(as_array(x), hlo.MAXIMUM, window, stride, padding)


def avg_pool(
    x: Any, window: Sizes, stride: Sizes | None = None, padding: Padding = "VALID"
) -> Array:
    """As `max_pool`, with the mean. Padding does not count towards it."""
    x = _inexact(x)
    sizes = _window(x, window)
    ones = xp.ones(x.shape[-len(sizes) :], x.dtype)
    return _pool(x, hlo.ADD, sizes, stride, padding) / _pool(ones, hlo.ADD, sizes, stride, padding)


def _window(x: Array, window: Sizes) -> Shape:
    sizes = _sizes(window, len(window) if isinstance(window, Sequence) else x.ndim - 2, "window")
    if not 0 < len(sizes) <= x.ndim:
        raise PlaitValueError(f"cannot pool an array of shape {x.shape} with the window {window}")
    return sizes


def _pool(x: Array, kind: OpDef, window: Sizes, stride: Sizes | None, padding: Padding) -> Array:
    sizes = _window(x, window)
    strides = sizes if stride is None else _sizes(stride, len(sizes), "stride")
    others = x.ndim - len(sizes)
    return _reduce_windows(
        x,
        kind=kind,
        window=(1,) * others + sizes,
        strides=(1,) * others + strides,
        padding=((0, 0),) * others + _pairs(padding, x.shape[others:], sizes, strides),
    )


def _sizes(given: Sizes, count: int, what: str) -> Shape:
    sizes = integers(given, f"a {what}")
    sizes = sizes if isinstance(given, Sequence) else sizes * count
    if len(sizes) != count or min(sizes, default=1) < 1:
        raise PlaitValueError(f"the {what} must be {count} positive integers, not {given}")
    return sizes


def _pairs(padding: Padding, extents: Shape, window: Shape, strides: Shape) -> Pairs:
    if isinstance(padding, str):
        one_of(padding, "padding", ("VALID", "SAME"))
        same = tuple(map(_same, extents, window, strides))
        return same if padding == "SAME" else ((0, 0),) * len(extents)
    by_axis = padding if isinstance(padding, Sequence) else [padding] * len(extents)
    entries = [integers(entry, "padding") for entry in by_axis]
    if len(entries) != len(extents) or any(len(entry) not in (1, 2) for entry in entries):
        raise PlaitValueError(f"padding needs a number or a pair for each of {len(extents)} axes")
    return tuple([(entry[0], entry[-1]) for entry in entries])


def _same(extent: int, window: int, stride: int) -> tuple[int, int]:
    """The padding for ceil(extent / stride) windows. An odd element goes at the end."""
    total = max((extent - 1) // stride * stride + window - extent, 0)
    return total // 2, total - total // 2


def segment_sum(data: Any, segment_ids: Any, num_segments: int | None = None) -> Array:
    """Row i is the sum of the rows of `data` whose id is i. Ids out of range are dropped.

    Without `num_segments` the largest id decides, which is not possible inside `jit`.
    """
    return _by_segment(hlo.ADD, as_array(data), as_array(segment_ids), num_segments)


def segment_max(data: Any, segment_ids: Any, num_segments: int | None = None) -> Array:
    """As `segment_sum`. An empty segment gives the dtype's lowest value."""
    return _by_segment(hlo.MAXIMUM, as_array(data), as_array(segment_ids), num_segments)


def segment_min(data: Any, segment_ids: Any, num_segments: int | None = None) -> Array:
    """As `segment_sum`. An empty segment gives the dtype's highest value."""
    return _by_segment(hlo.MINIMUM, as_array(data), as_array(segment_ids), num_segments)


def _by_segment(kind: OpDef, data: Array, ids: Array, count: int | None) -> Array:
    if not is_integer(ids.dtype):
        raise PlaitTypeError(f"segment ids must be integers, not {ids.dtype}")
    if not data.ndim or ids.shape != data.shape[:1]:
        raise PlaitValueError(
            f"data of shape {data.shape} needs an id for each row, not {ids.shape}"
        )
    if count is None:
        count = max(int(xp.max(ids)) + 1, 0) if ids.size else 0
    shape = (*checked_shape(count), *data.shape[1:])
    empty = xp.full(shape, hlo.identity(kind, data.spec.type.element))
    if not count:
        return empty
    rows = xp.where(ids < 0, count, ids.astype(xp.int64))  # Or they would count from the end.
    return scattered(empty, data, rows, axes=(0,), position=0, combine=_COMBINATIONS[kind])
