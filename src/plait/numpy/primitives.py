"""Single StableHLO ops on arrays. They check nothing, and their results are not views."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.ir import OpDef, Region, TensorType, Value
from plait.ir.types import element_of
from plait.lazy.nodes import concrete, spec_of
from plait.lazy.traces import Trace
from plait.numpy.arguments import Shape
from plait.numpy.arrays import Array
from plait.numpy.binding import built
from plait.numpy.conversion import to_numpy
from plait.numpy.data_types import BOOL, DType, is_complex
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
    return builder.convert(x, element_of(dtype))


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


@built
def reduced(builder: TensorBuilder, x: Value, *, kind: OpDef, axes: Shape, shape: Shape) -> Value:
    """The reduction over sorted `axes`, reshaped."""
    return builder.reshape(builder.reduce(x, kind, axes) if axes else x, shape)


def scalar_region(function: Callable[..., Sequence[Array]], dtypes: Sequence[DType]) -> Region:
    """The body of a reduction, a scatter or a sort, written as a function of arrays."""
    with Trace(function.__name__, bake=True, locate=False) as trace:
        arguments = [Array(trace.argument(spec_of((), np.dtype(d), False))) for d in dtypes]
        return trace.region([result.node for result in function(*arguments)])[0]
