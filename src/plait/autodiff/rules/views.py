"""Rules for ops that move elements to places known beforehand. All are linear."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise

from plait.autodiff.batching import shifted, widened
from plait.autodiff.rulebook import Batch, Derivatives, Flags, RuleBuilder, Rules, Values, linear
from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.constraints import dilated
from plait.dialects.stablehlo.shapes import PADDINGS
from plait.ir import Op, Value
from plait.ir.types import BOOL


def inverse(permutation: Sequence[int]) -> list[int]:
    return sorted(range(len(permutation)), key=permutation.__getitem__)


def _transpose_reshape(builder: RuleBuilder, op: Op, linear: Flags, ct: Value) -> Derivatives:
    return [builder.reshape(ct, op.operands[0].shape)]


def _transpose_transpose(builder: RuleBuilder, op: Op, linear: Flags, ct: Value) -> Derivatives:
    return [builder.transpose(ct, inverse(op["permutation"]))]


def _transpose_reverse(builder: RuleBuilder, op: Op, linear: Flags, ct: Value) -> Derivatives:
    return builder.repeat(op, ct)


def _transpose_broadcast(builder: RuleBuilder, op: Op, linear: Flags, ct: Value) -> Derivatives:
    shape = op.operands[0].shape
    kept = [d for d, n in zip(op["broadcast_dimensions"], shape, strict=True) if ct.shape[d] == n]
    if summed := [d for d in range(ct.tensor.rank) if d not in kept]:
        ct = builder.reduce(ct, hlo.ADD, summed)
    return [builder.reshape(builder.transpose(ct, map(sorted(kept).index, kept)), shape)]


def _transpose_slice(builder: RuleBuilder, op: Op, linear: Flags, ct: Value) -> Derivatives:
    starts, strides = op["start_indices"], op["strides"]
    spans = zip(op.operands[0].shape, starts, map(dilated, ct.shape, strides), strict=True)
    after = [extent - start - span for extent, start, span in spans]
    zero = builder.scalar(0, ct.tensor.element)
    return [builder.pad(ct, zero, starts, after, [stride - 1 for stride in strides])]


def _transpose_pad(builder: RuleBuilder, op: Op, linear: Flags, ct: Value) -> Derivatives:
    low, high, interior = (op[name] for name in PADDINGS)
    zero = builder.scalar(0, ct.tensor.element)
    inner = builder.pad(ct, zero, [-n for n in low], [-n for n in high])
    of_operand = builder.slice(inner, [0] * len(low), inner.shape, [n + 1 for n in interior])
    if not linear[1]:
        return of_operand, None
    (is_filler,) = builder.repeat(op, builder.zeros_like(op.operands[0]), builder.add(zero, 1))
    on_filler = builder.select(builder.compare("NE", is_filler, 0), ct, builder.zeros_like(ct))
    return of_operand, builder.reduce(on_filler, hlo.ADD, range(len(low)))


def _transpose_concatenate(builder: RuleBuilder, op: Op, linear: Flags, ct: Value) -> Derivatives:
    d = op["dimension"]
    edges = accumulate([part.shape[d] for part in op.operands], initial=0)
    return [builder.slice_along(ct, d, start, limit) for start, limit in pairwise(edges)]


def _barrier_tangent(builder: RuleBuilder, op: Op, tangents: Derivatives) -> Derivatives:
    return tangents


def _batch_barrier(builder: RuleBuilder, op: Op, batch: Batch) -> Values:
    return builder.like(op, *widened(builder, batch))


def _batch_reshape(builder: RuleBuilder, op: Op, batch: Batch) -> Value:
    return builder.reshape(batch.values[0], (batch.size, *op.result.shape))


def _batch_transpose(builder: RuleBuilder, op: Op, batch: Batch) -> Value:
    return builder.transpose(batch.values[0], (0, *shifted(op["permutation"])))


def _batch_reverse(builder: RuleBuilder, op: Op, batch: Batch) -> Value:
    return builder.reverse(batch.values[0], shifted(op["dimensions"]))


def _batch_concatenate(builder: RuleBuilder, op: Op, batch: Batch) -> Value:
    return builder.concatenate(widened(builder, batch), op["dimension"] + 1)


def _batch_broadcast(builder: RuleBuilder, op: Op, batch: Batch) -> Value:
    dimensions = (0, *shifted(op["broadcast_dimensions"]))
    return builder.broadcast(batch.values[0], (batch.size, *op.result.shape), dimensions)


def _batch_slice(builder: RuleBuilder, op: Op, batch: Batch) -> Value:
    starts, limits = (0, *op["start_indices"]), (batch.size, *op["limit_indices"])
    return builder.slice(batch.values[0], starts, limits, (1, *op["strides"]))


def _batch_pad(builder: RuleBuilder, op: Op, batch: Batch) -> Value:
    x, filler = widened(builder, batch, [True, False])
    amounts = [(0, *op[name]) for name in PADDINGS]
    if not batch.flags[1]:
        return builder.pad(x, filler, *amounts)
    padded = builder.pad(x, builder.scalar(0, x.tensor.element), *amounts)
    everywhere = builder.full(x.tensor.with_element(BOOL), True)
    is_inside = builder.pad(everywhere, builder.scalar(False, BOOL), *amounts)
    return builder.select(is_inside, padded, builder.broadcast(filler, padded.shape, [0]))


_TRANSPOSES = {
    hlo.RESHAPE: _transpose_reshape,
    hlo.TRANSPOSE: _transpose_transpose,
    hlo.REVERSE: _transpose_reverse,
    hlo.BROADCAST_IN_DIM: _transpose_broadcast,
    hlo.SLICE: _transpose_slice,
    hlo.PAD: _transpose_pad,
    hlo.CONCATENATE: _transpose_concatenate,
}

RULES = Rules(
    tangent={**dict.fromkeys(_TRANSPOSES, linear), hlo.OPTIMIZATION_BARRIER: _barrier_tangent},
    transpose=_TRANSPOSES,
    batch={
        hlo.RESHAPE: _batch_reshape,
        hlo.TRANSPOSE: _batch_transpose,
        hlo.REVERSE: _batch_reverse,
        hlo.BROADCAST_IN_DIM: _batch_broadcast,
        hlo.SLICE: _batch_slice,
        hlo.PAD: _batch_pad,
        hlo.CONCATENATE: _batch_concatenate,
        hlo.OPTIMIZATION_BARRIER: _batch_barrier,
    },
)
