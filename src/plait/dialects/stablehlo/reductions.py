"""Type rules of the ops that combine or order elements by a region, and of batch norms."""

from __future__ import annotations

from plait.dialects.stablehlo.constraints import (
    PREDICATE,
    Shape,
    accumulated_elements,
    check,
    check_dimension,
    check_dimensions,
    check_kind,
    check_lengths,
    check_positive,
    check_region,
    check_same_element,
    check_scalar,
    common_shape,
    common_type,
    scalars,
    window_count,
    without,
)
from plait.dialects.stablehlo.elementwise import REAL
from plait.ir import ElementType, Signature, TensorType
from plait.ir.types import shapes_agree

WINDOW = ("window_dimensions", "window_strides")
DILATIONS = ("base_dilations", "window_dilations")


def _reduced(op: Signature, operands: tuple[TensorType, ...]) -> tuple[Shape, list[ElementType]]:
    """The shape of a reduction's inputs, and the element types of its results."""
    count, odd = divmod(len(operands), 2)
    check(not odd, "it takes an initial value for each input")
    inputs = operands[:count]
    for x, initial in zip(inputs, operands[count:], strict=True):
        check_scalar("an initial value", initial)
        check_same_element(x, initial)
    elements = accumulated_elements("the body", op.regions[0], inputs)
    return common_shape(inputs, "the inputs"), elements


def reduce(op: Signature, *operands: TensorType) -> list[TensorType]:
    shape, elements = _reduced(op, operands)
    dimensions = op.attributes["dimensions"]
    check_dimensions("dimensions", dimensions, len(shape))
    return [TensorType(without(shape, dimensions), element) for element in elements]


def _windows(op: Signature, shape: Shape, dilations: tuple[str, ...]) -> Shape:
    names = (*WINDOW, "padding", *dilations)
    check_lengths(op, names, len(shape))
    check_positive(op, WINDOW + dilations)
    return tuple(map(window_count, shape, *[op.attributes[name] for name in names]))


def reduce_window(op: Signature, *operands: TensorType) -> list[TensorType]:
    shape, elements = _reduced(op, operands)
    windows = _windows(op, shape, DILATIONS)
    return [TensorType(windows, element) for element in elements]


def select_and_scatter(
    op: Signature, x: TensorType, source: TensorType, initial: TensorType
) -> TensorType:
    check_same_element(x, source, initial)
    check_scalar("the initial value", initial)
    windows = _windows(op, x.shape, ())
    is_matched = shapes_agree(source.shape, windows)
    check(is_matched, "the source must have shape {}, not type {}", windows, source)
    select, scatter = op.regions
    check_region("select", select, scalars([x.element] * 2), (PREDICATE,))
    return x.with_element(accumulated_elements("scatter", scatter, [x])[0])


def sort(op: Signature, *inputs: TensorType) -> list[TensorType]:
    shape, dimension = common_shape(inputs), op.attributes["dimension"]
    rank = len(shape)
    check(-rank <= dimension < rank, "dimension is {}, out of range for rank {}", dimension, rank)
    pairs = scalars(x.element for x in inputs for _ in range(2))
    check_region("the comparator", op.regions[0], pairs, (PREDICATE,))
    return [x.with_shape(shape) for x in inputs]


def _per_feature(op: Signature, x: TensorType, *vectors: TensorType) -> TensorType:
    """The type of a batch norm's statistics, which all the vectors must have."""
    check_kind(x, REAL)
    feature = op.attributes["feature_index"]
    check_dimension("feature_index", feature, x.rank)
    expected = x.with_shape([x.shape[feature]])
    for vector in vectors:
        check(expected.admits(vector), "a {} needs vectors like {}, not {}", x, expected, vector)
    return expected


def batch_norm_inference(op: Signature, x: TensorType, *vectors: TensorType) -> TensorType:
    _per_feature(op, x, *vectors)
    return x


def batch_norm_training(op: Signature, x: TensorType, *vectors: TensorType) -> list[TensorType]:
    statistic = _per_feature(op, x, *vectors)
    return [x, statistic, statistic]


def batch_norm_grad(op: Signature, x: TensorType, *others: TensorType) -> list[TensorType]:
    *vectors, gradient = others
    statistic = _per_feature(op, x, *vectors)
    return [common_type((x, gradient)), statistic, statistic]
