"""Rules that spell an op in terms of others, so that later steps have fewer kinds to know."""

from __future__ import annotations

from plait.dialects import bits
from plait.dialects.bits import width
from plait.dialects.bits.layout import mask
from plait.hardware.opt.builder import CircuitBuilder
from plait.ir import Op, Value
from plait.opt.rewrite import Rules


def inverted_logic(b: CircuitBuilder, op: Op) -> Value:
    return b.invert(b.combine(bits.AND if op.kind is bits.NAND else bits.OR, op.operands))


def basic_comparison(b: CircuitBuilder, op: Op) -> Value:
    """`a >= b` becomes `not(a < b)`, so that it is shared with any `a < b`."""
    base, swapped, negated = bits.COMPARISONS[op.kind]
    test = b.apply(base, *(op.operands[::-1] if swapped else op.operands))
    return b.invert(test) if negated else test


def any_bit_set(b: CircuitBuilder, op: Op) -> Value:
    return b.invert(b.equals(op.operands[0], 0))


def every_bit_set(b: CircuitBuilder, op: Op) -> Value:
    return b.equals(op.operands[0], mask(width(op.operands[0])))


def zeros_on_top(b: CircuitBuilder, op: Op) -> Value:
    return b.resize(op.operands[0], width(op.result))


def shift_then_slice(b: CircuitBuilder, op: Op) -> Value:
    return b.slice(b.apply(bits.SHRL, *op.operands), 0, op["width"])


def shift_then_merge(b: CircuitBuilder, op: Op) -> Value:
    whole, start, part = op.operands
    hole = b.apply(bits.SHLL, b.like(whole, mask(width(part))), start)
    filling = b.apply(bits.SHLL, b.resize(part, width(whole)), start)
    return b.apply(bits.OR, b.apply(bits.AND, whole, b.invert(hole)), filling)


def shifted_one(b: CircuitBuilder, op: Op) -> Value:
    return b.apply(bits.SHLL, b.literal(1, op["width"]), op.operands[0])


def or_of_positions(b: CircuitBuilder, op: Op) -> Value:
    (hot,) = op.operands
    positions = [b.like(op.result, position) for position in range(width(hot))]
    if (first := hot.made_by(bits.ONE_HOT)) is None or not width(first.operands[0]):
        return b.apply(bits.ONE_HOT_SEL, hot, *positions)
    # This counts leading or trailing zeros. A `priority_sel` finds the first one by itself.
    (word,), (*found, none) = first.operands, positions
    if not first["lsb_prio"]:
        word, found = b.apply(bits.REVERSE, word), found[::-1]
    return b.apply(bits.PRIORITY_SEL, word, *found, none)


RULES: Rules[CircuitBuilder] = {
    bits.NAND: [inverted_logic],
    bits.NOR: [inverted_logic],
    **{
        kind: [basic_comparison] for kind, form in bits.COMPARISONS.items() if form.base is not kind
    },
    bits.OR_REDUCE: [any_bit_set],
    bits.AND_REDUCE: [every_bit_set],
    bits.ZERO_EXT: [zeros_on_top],
    bits.DYNAMIC_BIT_SLICE: [shift_then_slice],
    bits.BIT_SLICE_UPDATE: [shift_then_merge],
    bits.DECODE: [shifted_one],
    bits.ENCODE: [or_of_positions],
}
