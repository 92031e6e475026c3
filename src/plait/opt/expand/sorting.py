"""Sorts as kernels: keys become integers, which give an order, which gathers the operands."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.ir import Kind, Op, Region, TensorType, Value
from plait.ir.types import F32, I32, I64
from plait.opt.dead_code import without_dead_ops
from plait.opt.expand.aliases import take
from plait.opt.expand.regions import apply_to_elements, works_on_any_shape

# Given integer keys, the most significant first, the positions that sort their rows stably.
Ordering = Callable[[TensorBuilder, Sequence[Value]], Value | None]

_POSITION_BITS = 32
_LANES = 16


def sort(b: TensorBuilder, op: Op, ordering: Ordering) -> Sequence[Value] | None:
    """Needs a comparator that orders by keys."""
    from plait.interp.comparators import sort_keys  # The interpreter is slow to import.

    comparator, rank = op.regions[0], op.operands[0].tensor.rank
    keys = sort_keys(comparator) if all(map(works_on_any_shape, comparator.ops)) else None
    if keys is None or any(key.value.tensor.element.kind is Kind.COMPLEX for key in keys):
        return None
    along = op["dimension"] % rank
    layout = [*(d for d in range(rank) if d != along), along]
    inputs, columns = [b.transpose(x, layout) for x in op.operands], []
    for key in keys:
        formula = without_dead_ops(Region(comparator.arguments[::2], comparator.ops, [key.value]))
        columns.append(_ranks(b, apply_to_elements(b, formula, inputs), *key[1:]))
    order = ordering(b, columns)
    if order is None:
        return None
    return [b.transpose(permuted(b, x, order), map(layout.index, range(rank))) for x in inputs]


def top_k(b: TensorBuilder, op: Op, ordering: Ordering) -> Sequence[Value] | None:
    (x,) = op.operands
    order = ordering(b, [_ranks(b, x, is_descending=True, is_total_order=True)])
    if order is None:
        return None
    first = b.slice_along(order, x.tensor.rank - 1, 0, op["k"])
    return permuted(b, x, first), b.convert(first, I32)


def by_counting(b: TensorBuilder, keys: Sequence[Value]) -> Value:
    """An element's place is the number that precede it. That takes no branch, but n² steps."""
    *_, length = shape = keys[0].shape
    rows = keys[0].tensor.size // length
    pairs = TensorType((length, length, rows), I32)
    other, own = b.iota(pairs, 0), b.iota(pairs, 1)
    precedes = b.compare("LT", other, own)
    for key in reversed(keys):
        key = b.reshape(key, (rows, length))
        if rows >= _LANES:  # A lane for each row, which needs the rows side by side in memory.
            (columns,) = b.create(hlo.OPTIMIZATION_BARRIER, [b.transpose(key, (1, 0))])
            theirs, ours = (b.broadcast(columns, pairs.shape, (d, 2)) for d in (0, 1))
        else:
            theirs, ours = (b.broadcast(key, pairs.shape, (2, d)) for d in (0, 1))
        wins_tie = b.binary(hlo.AND, b.compare("EQ", theirs, ours), precedes)
        precedes = b.binary(hlo.OR, b.compare("LT", theirs, ours), wins_tie)
    places = b.reduce(b.convert(precedes, I32), hlo.ADD, [0])
    lands_here = b.compare("EQ", b.broadcast(places, pairs.shape, (0, 2)), own)
    order = b.reduce(b.select(lands_here, other, b.full(pairs, 0)), hlo.ADD, [0])
    return b.reshape(b.transpose(order, (1, 0)), shape)


def by_packing(b: TensorBuilder, keys: Sequence[Value]) -> Value | None:
    """With its position in the same word, a key needs only a plain sort of integers."""
    key, last = keys[0], keys[0].tensor.rank - 1
    if len(keys) > 1 or key.tensor.element is not I32 or key.shape[last] >> _POSITION_BITS - 1:
        return None
    high = b.binary(hlo.SHIFT_LEFT, b.convert(key, I64), _POSITION_BITS)
    words = b.binary(hlo.OR, high, b.iota(high.tensor, last))
    less = b.region([TensorType((), I64)] * 2, lambda x, y: [b.compare("LT", x, y)])
    (words,) = b.create(hlo.SORT, [words], {"dimension": last, "is_stable": False}, [less])
    return b.convert(b.binary(hlo.AND, words, (1 << _POSITION_BITS) - 1), I32)


def permuted(b: TensorBuilder, x: Value, order: Value) -> Value:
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
