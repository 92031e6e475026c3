"""Single StableHLO ops on arrays. They check nothing, and their results are not views."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.dialects.stablehlo.linear_algebra import LAYOUTS
from plait.frontend.lazy.nodes import concrete, spec_of
from plait.frontend.lazy.traces import Trace
from plait.ir import Kind, OpDef, Region, TensorType, Value
from plait.ir.types import F32, I32, I64, U64, element_of
from plait.numpy.arguments import Pairs, Shape
from plait.numpy.arrays import Array
from plait.numpy.binding import bind, built
from plait.numpy.data_types import BOOL, DType, is_complex
from plait.numpy.operands import to_numpy
from plait.numpy.windows import Broadcast


def scalar(number: Any, dtype: DType) -> Array:
    return Array(concrete(to_numpy(number, dtype)))


def converted(x: Array, dtype: DType) -> Array:
    """`x` with a dtype that is not weak; `x` itself if it has it already."""
    spec = x.spec
    return x if spec.dtype == dtype and not spec.weak else _convert(x, dtype=dtype)


@built
def _convert(builder: TensorBuilder, x: Value, *, dtype: DType) -> Value:
    if is_complex(x.tensor.element.dtype) and not is_complex(dtype):
        x = builder.compare("NE", x, 0) if dtype == BOOL else builder.apply(hlo.REAL, x)
    if x.tensor.element.kind is Kind.FLOAT and dtype.kind in "iu":
        x = _truncated(builder, x, dtype)
    return builder.convert(x, element_of(dtype))


def _truncated(builder: TensorBuilder, x: Value, dtype: DType) -> Value:
    """Floats as integers that then wrap into `dtype`, as NumPy's do on x86-64.

    StableHLO's conversion saturates, so -1.0 would be the byte 0 and not 255. NumPy goes through
    32 or 64 signed bits, where NaN and whatever is out of range become the least integer.
    """
    x = builder.convert(x, F32) if x.tensor.element.is_narrow_float else x
    signed = I32 if np.can_cast(dtype, np.int32) else I64
    limit = 2 ** (signed.bits - 1)
    whole = builder.convert(x, signed)
    fits = builder.compare("LT", x, float(limit))
    whole = builder.select(fits, whole, builder.full(whole.tensor, -limit))
    if dtype != np.uint64:
        return whole
    upper = builder.convert(x, U64)
    upper = builder.select(builder.compare("LT", x, 2.0**64), upper, builder.full(upper.tensor, 0))
    is_upper = builder.compare("GE", x, float(limit))
    return builder.select(is_upper, upper, builder.convert(whole, U64))


def expanded(x: Array, shape: Shape) -> Array:
    """`x` broadcast as NumPy does it; `x` itself if it has the shape already."""
    return x if x.shape == shape else _broadcast(x, shape=shape)


@built
def _broadcast(builder: TensorBuilder, x: Value, *, shape: Shape) -> Value:
    return Broadcast(shape).read(builder, x)


@built
def iota(builder: TensorBuilder, *, shape: Shape, dtype: DType, axis: int) -> Value:
    return builder.iota(TensorType(shape, element_of(dtype)), axis)


@built
def bitcast(builder: TensorBuilder, x: Value, *, dtype: DType) -> Value:
    return builder.apply(hlo.BITCAST_CONVERT, x, type=x.tensor.with_element(element_of(dtype)))


@built
def joined(builder: TensorBuilder, *parts: Value, axis: int) -> Value:
    return builder.concatenate(parts, axis)


@built
def padded(builder: TensorBuilder, x: Value, filler: Value, *, low: Shape, high: Shape) -> Value:
    return builder.pad(x, filler, low, high)


def lengthened(x: Array, length: int) -> Array:
    """`x` with zeros at the end of its last axis, so that it has this length."""
    nothing = (0,) * x.ndim
    return padded(x, scalar(0, x.dtype), low=nothing, high=(*nothing[1:], length - x.shape[-1]))


@built
def reduced(builder: TensorBuilder, x: Value, *, kind: OpDef, axes: Shape, shape: Shape) -> Value:
    """The reduction over sorted `axes`, reshaped."""
    return builder.reshape(builder.reduce(x, kind, axes) if axes else x, shape)


def reduce_windows(
    builder: TensorBuilder, x: Value, *, kind: OpDef, window: Shape, strides: Shape, padding: Pairs
) -> Value:
    element, ones = x.tensor.element, (1,) * x.tensor.rank
    attributes = {
        "window_dimensions": window,
        "window_strides": strides,
        "base_dilations": ones,
        "window_dilations": ones,
        "padding": padding,
    }
    start, body = builder.constant(hlo.identity(kind, element)), builder.combiner(kind, element)
    return builder.create(hlo.REDUCE_WINDOW, [x, start], attributes, [body])[0]


def convolved(
    x: Array, kernel: Array, *, strides: Shape, padding: Pairs, dilations: Shape, groups: int = 1
) -> Array:
    """Of (batch, channels, *space) with (outputs, channels, *window), in the first layout."""
    space = tuple(range(2, x.ndim))
    layout = {n: d for names in LAYOUTS.values() for n, d in zip(names, (0, 1, space), strict=True)}
    attributes = {
        "window_strides": strides,
        "padding": padding,
        "lhs_dilation": (1,) * len(space),
        "rhs_dilation": dilations,
        "window_reversal": (False,) * len(space),
        "feature_group_count": groups,
        "batch_group_count": 1,
    }
    return bind(hlo.CONVOLUTION, [x, kernel], {**layout, **attributes})[0]


def scalar_region(function: Callable[..., Sequence[Array]], dtypes: Sequence[DType]) -> Region:
    """The body of a reduction, a scatter or a sort, written as a function of arrays."""
    with Trace(function.__name__, bake=True, locate=False) as trace:
        arguments = [Array(trace.argument(spec_of((), np.dtype(d), False))) for d in dtypes]
        return trace.region([result.node for result in function(*arguments)])[0]
