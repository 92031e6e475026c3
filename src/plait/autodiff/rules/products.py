"""Rules for `dot_general` and the Fourier transforms."""

from __future__ import annotations

import math

from plait.autodiff.batching import shifted
from plait.autodiff.rulebook import Batch, Derivatives, Flags, RuleBuilder, Rules, bilinear, linear
from plait.autodiff.rules.elementwise import batch_elementwise
from plait.autodiff.rules.views import inverse
from plait.autodiff.terms import Term
from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.constraints import Shape, without
from plait.dialects.stablehlo.linear_algebra import DOT_DIMENSIONS
from plait.ir import Op, Value
from plait.ir.types import I64


def _free(x: Value, paired: Shape) -> Shape:
    return without(tuple(range(x.tensor.rank)), paired)


def _partners(dimensions: Shape, partners: Shape) -> list[int]:
    """The partner of each dimension, in the order in which a product leaves the dimensions."""
    return [partner for _, partner in sorted(zip(dimensions, partners, strict=True))]


def _transpose_dot(builder: RuleBuilder, op: Op, linear: Flags, ct: Value) -> Derivatives:
    x, y = (builder.convert(operand, ct.tensor.element) for operand in op.operands)
    x_batch, y_batch, x_summed, y_summed = (op[name] for name in DOT_DIMENSIONS)
    x_free, y_free = _free(x, x_batch + x_summed), _free(y, y_batch + y_summed)
    batch, y_start = range(len(x_batch)), len(x_batch) + len(x_free)
    if linear[0]:
        product = builder.dot(ct, y, (range(y_start, ct.tensor.rank), y_free), (batch, y_batch))
        order = [*x_batch, *x_free, *_partners(y_summed, x_summed)]
    else:
        product = builder.dot(x, ct, (x_free, range(len(batch), y_start)), (x_batch, batch))
        order = [*y_batch, *_partners(x_summed, y_summed), *y_free]
    operand = Term(builder, op.operands[linear.index(True)])
    term = Term(builder, builder.transpose(product, inverse(order)))
    result = (term if operand.is_complex else term.real).typed_as(operand).value
    return [result if flag else None for flag in linear]


def _batch_dot(builder: RuleBuilder, op: Op, batch: Batch) -> Value:
    (x, y), (has_x, has_y) = batch.values, batch.flags
    x_batch, y_batch, x_summed, y_summed = (op[name] for name in DOT_DIMENSIONS)
    x_batch, x_summed = shifted(x_batch, has_x), shifted(x_summed, has_x)
    y_batch, y_summed = shifted(y_batch, has_y), shifted(y_summed, has_y)
    if has_x and has_y:
        x_batch, y_batch, position = (0, *x_batch), (0, *y_batch), 0
    else:
        position = len(x_batch) + (0 if has_x else len(_free(x, x_batch + x_summed)))
    shape = op.result.shape
    type = op.result.tensor.with_shape((*shape[:position], batch.size, *shape[position:]))
    product = builder.dot(x, y, (x_summed, y_summed), (x_batch, y_batch), type)
    return builder.transpose(product, (position, *_free(product, (position,))))


def _transpose_fft(builder: RuleBuilder, op: Op, linear: Flags, ct: Value) -> Derivatives:
    """The matrix of a complex transform is symmetric. The real ones keep half of a spectrum."""
    lengths, last = op["fft_length"], ct.tensor.rank - 1
    if op["fft_type"] == "RFFT":
        missing = [0] * last + [lengths[-1] - ct.shape[-1]]
        whole = builder.pad(ct, builder.scalar(0, ct.tensor.element), [0] * (last + 1), missing)
        return [builder.apply(hlo.REAL, *builder.like(op, whole, fft_type="FFT"))]
    if op["fft_type"] == "IRFFT":
        spectrum = Term(builder, *builder.like(op, ct, fft_type="RFFT")).conj()
        frequency = Term(builder, builder.iota(spectrum.value.tensor.with_element(I64), last))
        is_mirrored = frequency.compare("GT", 0) & (frequency * 2).compare("LT", lengths[-1])
        return [((spectrum * 2).where(is_mirrored, spectrum) / math.prod(lengths)).value]
    return builder.repeat(op, ct)


RULES = Rules(
    tangent={hlo.DOT_GENERAL: bilinear, hlo.FFT: linear},
    transpose={hlo.DOT_GENERAL: _transpose_dot, hlo.FFT: _transpose_fft},
    batch={hlo.DOT_GENERAL: _batch_dot, hlo.FFT: batch_elementwise},
)
