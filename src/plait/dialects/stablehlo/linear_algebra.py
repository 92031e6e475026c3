"""Type rules of products, convolutions, factorisations and Fourier transforms."""

from __future__ import annotations

import re

from plait.dialects.stablehlo.constraints import (
    Shape,
    agree,
    check,
    check_dimensions,
    check_indices,
    check_kind,
    check_lengths,
    check_positive,
    check_same_element,
    declared_element,
    divides,
    quotient,
    window_count,
    without,
)
from plait.dialects.stablehlo.elementwise import COMPLEX_OF, INEXACT
from plait.errors import PlaitError
from plait.ir import DYNAMIC, Attributes, Kind, Signature, TensorType
from plait.ir.types import shapes_agree

DOT_DIMENSIONS = (
    "lhs_batching_dimensions",
    "rhs_batching_dimensions",
    "lhs_contracting_dimensions",
    "rhs_contracting_dimensions",
)
# For each side of a convolution, the attributes that give its dimensions their roles.
LAYOUTS = {
    "input": ("input_batch_dimension", "input_feature_dimension", "input_spatial_dimensions"),
    "kernel": (
        "kernel_output_feature_dimension",
        "kernel_input_feature_dimension",
        "kernel_spatial_dimensions",
    ),
    "output": ("output_batch_dimension", "output_feature_dimension", "output_spatial_dimensions"),
}
CONVOLUTION_STEPS = ("window_strides", "lhs_dilation", "rhs_dilation")


def _check_precision(op: Signature) -> None:
    precision = op.attributes.get("precision_config", ())
    is_valid = isinstance(precision, tuple) and len(precision) <= 2
    check(is_valid, "precision_config must have at most one entry for each operand")


def contracted_shape(x: TensorType, y: TensorType, attributes: Attributes) -> Shape:
    """The batch dimensions, then the free ones of `x`, then those of `y`."""
    x_batch, y_batch, x_summed, y_summed = [attributes[name] for name in DOT_DIMENSIONS]
    check_dimensions("the left batching and contracting dimensions", x_batch + x_summed, x.rank)
    check_dimensions("the right batching and contracting dimensions", y_batch + y_summed, y.rank)
    for role, left, right in (("batching", x_batch, y_batch), ("contracting", x_summed, y_summed)):
        check(
            shapes_agree(tuple([x.shape[d] for d in left]), tuple([y.shape[d] for d in right])),
            "the {} dimensions {} of {} and {} of {} must have the same sizes",
            *(role, left, x, right, y),
        )
    batch = tuple([max(x.shape[i], y.shape[j]) for i, j in zip(x_batch, y_batch, strict=True)])
    return batch + without(x.shape, x_batch + x_summed) + without(y.shape, y_batch + y_summed)


def dot_general(op: Signature, x: TensorType, y: TensorType) -> TensorType:
    """The element types may all differ, as JAX lets them: operands convert to the result's."""
    _check_precision(op)
    return TensorType(contracted_shape(x, y, op.attributes), declared_element(op, x.element))


def dot(op: Signature, x: TensorType, y: TensorType) -> TensorType:
    _check_precision(op)
    check({x.rank, y.rank} <= {1, 2}, "it takes vectors and matrices, not {} and {}", x, y)
    check(agree(x.shape[-1], y.shape[0]), "{} and {} differ in their inner dimension", x, y)
    return TensorType(x.shape[:-1] + y.shape[1:], declared_element(op, x.element))


def einsum(op: Signature, *operands: TensorType) -> TensorType:
    config = op.attributes["einsum_config"]
    parts = re.fullmatch(r"([a-zA-Z,]*)->([a-zA-Z]*)", config.replace(" ", ""))
    if parts is None:
        raise PlaitError(f"einsum_config must be like 'ab,bc->ac', not {config!r:.80}")
    inputs, output = parts[1].split(","), parts[2]
    is_matched = [len(labels) for labels in inputs] == [x.rank for x in operands]
    check(is_matched, "'{}' does not label each dimension of {}", config, operands)
    extents: dict[str, int] = {}
    for labels, x in zip(inputs, operands, strict=True):
        for label, extent in zip(labels, x.shape, strict=True):
            known = extents.get(label, DYNAMIC)
            check(agree(known, extent), "'{}' has sizes {} and {}", label, known, extent)
            extents[label] = max(known, extent)
    is_selection = len(extents.keys() & set(output)) == len(output)
    check(is_selection, "the result of '{}' must have distinct labels of the operands", config)
    shape = tuple([extents[label] for label in output])
    return TensorType(shape, declared_element(op, operands[0].element))


def convolution_layout(attributes: Attributes, side: str) -> Shape:
    """A side's dimensions in the order of its `LAYOUTS`, the spatial ones last."""
    first, second, spatial = [attributes[name] for name in LAYOUTS[side]]
    return (first, second, *spatial)


def convolution(op: Signature, x: TensorType, kernel: TensorType) -> TensorType:
    _check_convolution(op, x, kernel)
    check_lengths(op, ["padding"], x.rank - 2)
    attributes = op.attributes
    extents = [x.shape[d] for d in attributes["input_spatial_dimensions"]]
    window = [kernel.shape[d] for d in attributes["kernel_spatial_dimensions"]]
    strides, *dilations = [attributes[name] for name in CONVOLUTION_STEPS]
    spatial = map(window_count, extents, window, strides, attributes["padding"], *dilations)
    return _convolved(op, x, kernel, tuple(spatial))


def dynamic_conv(
    op: Signature, x: TensorType, kernel: TensorType, padding: TensorType
) -> TensorType:
    _check_convolution(op, x, kernel)
    check_indices("the padding", padding)
    shape = (x.rank - 2, 2)
    check(padding.shape == shape, "the padding must have shape {}", shape)
    return _convolved(op, x, kernel, (DYNAMIC,) * (x.rank - 2))


def _check_convolution(op: Signature, x: TensorType, kernel: TensorType) -> None:
    check(x.rank == kernel.rank >= 2, "{} and {} must have one rank of at least 2", x, kernel)
    if not all(t.element.kind is Kind.FLOAT and t.element.bits <= 8 for t in (x, kernel)):
        check_same_element(x, kernel)
    _check_precision(op)
    for side in LAYOUTS:
        layout = convolution_layout(op.attributes, side)
        message = "the {} dimensions {} must name each of {} dimensions once"
        check(sorted(layout) == list(range(x.rank)), message, side, layout, x.rank)
    check_lengths(op, (*CONVOLUTION_STEPS, "window_reversal"), x.rank - 2)
    check_positive(op, CONVOLUTION_STEPS)
    _check_groups(op.attributes, x, kernel)


def _check_groups(attributes: Attributes, x: TensorType, kernel: TensorType) -> None:
    groups, batch_groups = attributes["feature_group_count"], attributes["batch_group_count"]
    check(min(groups, batch_groups) == 1, "one group count must be 1, and the other positive")
    batch, features = [x.shape[attributes[name]] for name in LAYOUTS["input"][:2]]
    outputs, inputs = [kernel.shape[attributes[name]] for name in LAYOUTS["kernel"][:2]]
    message = "{} groups do not divide the {} of {}"
    check(divides(batch_groups, batch), message, batch_groups, "batch", x)
    check(divides(groups, features), message, groups, "features", x)
    count = groups * batch_groups
    check(divides(count, outputs), message, count, "output features", kernel)
    wanted = quotient(features, groups)
    check(agree(wanted, inputs), "for a {}, {} must have {} input features", x, kernel, wanted)


def _convolved(op: Signature, x: TensorType, kernel: TensorType, spatial: Shape) -> TensorType:
    attributes = op.attributes
    batch = quotient(x.shape[attributes["input_batch_dimension"]], attributes["batch_group_count"])
    features = kernel.shape[attributes["kernel_output_feature_dimension"]]
    placed = zip(convolution_layout(attributes, "output"), (batch, features, *spatial), strict=True)
    shape = tuple([extent for _, extent in sorted(placed)])
    return TensorType(shape, declared_element(op, x.element))


def _check_square(a: TensorType) -> None:
    check_kind(a, INEXACT)
    check(a.rank >= 2 and agree(*a.shape[-2:]), "it needs square matrices, not a {}", a)


def cholesky(op: Signature, a: TensorType) -> TensorType:
    _check_square(a)
    return a


def triangular_solve(op: Signature, a: TensorType, b: TensorType) -> TensorType:
    _check_square(a)
    check_same_element(a, b)
    is_matched = (
        a.rank == b.rank
        and shapes_agree(a.shape[:-2], b.shape[:-2])
        and agree(a.shape[-1], b.shape[-2 if op.attributes["left_side"] else -1])
    )
    check(is_matched, "the matrices, a {}, do not match the right-hand sides, a {}", a, b)
    return b


def fft(op: Signature, x: TensorType) -> TensorType:
    how, lengths = op.attributes["fft_type"], op.attributes["fft_length"]
    count = len(lengths)
    check(1 <= count <= min(3, x.rank), "fft_length must have 1 to 3 entries, for a {}", x)
    check(min(lengths) >= 0, "fft_length {} must not be negative", lengths)
    halved = (*lengths[:-1], lengths[-1] // 2 + 1 if lengths[-1] else 0)
    if how == "RFFT":
        check(x.element in COMPLEX_OF, "an RFFT needs f32 or f64 elements, not {}", x)
        taken, given, element = lengths, halved, COMPLEX_OF[x.element]
    else:
        check_kind(x, [Kind.COMPLEX])
        if how != "IRFFT":
            return x
        taken, given, element = halved, lengths, x.element.real
    check(shapes_agree(x.shape[-count:], taken), "the shape of {} must end in {}", x, taken)
    return TensorType(x.shape[:-count] + given, element)
