"""Rewrites sorts as kernels around one library call, a stable sort of integers."""

from __future__ import annotations

from collections.abc import Sequence

from plait.codegen.cuda.ops import ARGSORT, take
from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.interp.comparators import sort_keys
from plait.ir import Kind, Op, Region, Value
from plait.ir.types import F32, I32, I64
from plait.kernel.combiners import combiner_of
from plait.opt.dead_code import without_dead_ops
from plait.opt.expand.regions import apply_to_elements


def sort(b: TensorBuilder, op: Op) -> Sequence[Value] | None:
    """Needs a comparator that orders by keys. They are sorted by in turn, the least first."""
    comparator, rank = op.regions[0], op.operands[0].tensor.rank
    keys = sort_keys(comparator) if combiner_of(comparator) else None
    if keys is None or any(key.value.tensor.element.kind is Kind.COMPLEX for key in keys):
        return None
    if not op.operands[0].tensor.size:
        return op.operands
    along = op["dimension"] % rank
    layout = [*(d for d in range(rank) if d != along), along]
    inputs = [b.transpose(x, layout) for x in op.operands]
    order = None
    for key in reversed(keys):
        formula = without_dead_ops(Region(comparator.arguments[::2], comparator.ops, [key.value]))
        ranks = _ranks(b, apply_to_elements(b, formula, inputs), *key[1:])
        if order is None:
            order = _argsort(b, ranks)
        else:
            order = _permuted(b, order, _argsort(b, _permuted(b, ranks, order)))
    assert order is not None
    return [b.transpose(_permuted(b, x, order), map(layout.index, range(rank))) for x in inputs]


def top_k(b: TensorBuilder, op: Op) -> Sequence[Value] | None:
    (x,) = op.operands
    if not op.results[0].tensor.size:
        return None
    order = _argsort(b, _ranks(b, x, is_descending=True, is_total_order=True))
    first = b.slice_along(order, x.tensor.rank - 1, 0, op["k"])
    return _permuted(b, x, first), b.convert(first, I32)


def _argsort(b: TensorBuilder, ranks: Value) -> Value:
    return b.apply(ARGSORT, ranks, type=ranks.tensor.with_element(I64))


def _permuted(b: TensorBuilder, x: Value, order: Value) -> Value:
    last = x.tensor.rank - 1
    return take(b, x, order, last, batch=last)


def _ranks(b: TensorBuilder, x: Value, is_descending: bool, is_total_order: bool) -> Value:
    """Integers of 32 or 64 bits that ascend in the order wanted."""
    is_float = x.tensor.element.kind is Kind.FLOAT
    if x.tensor.element.bits < 32:
        x = b.convert(x, F32 if is_float else I32)
    if is_float:
        element = I64 if x.tensor.element.bits == 64 else I32
        type, magnitude = x.tensor.with_element(element), (1 << element.bits - 1) - 1
        bits = b.apply(hlo.BITCAST_CONVERT, x, type=type)
        ranks = b.select(b.compare("LT", bits, 0), b.binary(hlo.XOR, bits, magnitude), bits)
        if not is_total_order:  # Zeros are equal, and NaNs come last.
            ranks = b.select(b.compare("EQ", x, 0), b.full(type, 0), ranks)
            ranks = b.select(b.compare("NE", x, x), b.full(type, magnitude), ranks)
        x = ranks
    return b.apply(hlo.NOT, x) if is_descending else x
