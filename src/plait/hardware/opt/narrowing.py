"""Rules that do an op in as few bits as the facts allow."""

from __future__ import annotations

from collections.abc import Sequence

from plait.dialects import bits
from plait.dialects.bits import width
from plait.dialects.bits.layout import mask, trailing_zeros
from plait.hardware.opt.builder import CircuitBuilder
from plait.ir import Op, OpDef, Value
from plait.opt.rewrite import Rules

_EVERY, _FIRST, _ARMS = slice(None), slice(1), slice(1, None)

# For these ops, a bit of the result depends only on the same bit of these operands.
BY_COLUMN: dict[OpDef, slice] = {
    **dict.fromkeys((bits.NOT, bits.AND, bits.OR, bits.XOR), _EVERY),
    **dict.fromkeys((*bits.SELECTS, bits.GATE), _ARMS),
}
# For these, it also depends on the bits below.
FROM_BELOW: dict[OpDef, slice] = {
    **dict.fromkeys((bits.NEG, bits.ADD, bits.SUB, bits.UMUL, bits.SMUL), _EVERY),
    bits.SHLL: _FIRST,
}
DATA_OPERANDS = BY_COLUMN | FROM_BELOW


def some_bits(b: CircuitBuilder, op: Op, operands: Sequence[Value], start: int, stop: int) -> Value:
    """The op, making only these bits of its result. Only `BY_COLUMN` ops can start above 0."""
    narrowed, data = list(operands), DATA_OPERANDS[op.kind]
    narrowed[data] = [b.slice(v, start, min(stop, width(v)) - start) for v in operands[data]]
    if op.kind in (bits.UMUL, bits.SMUL):
        return b.multiply(narrowed[0], narrowed[1], stop, signed=op.kind is bits.SMUL)
    return b.apply(op.kind, *narrowed)


def narrow_result(b: CircuitBuilder, op: Op) -> Value | None:
    """Leave out the bits at either end that are known, or that copy the sign."""
    facts = b.facts[op.result]
    start = trailing_zeros(facts.unknown) if op.kind in BY_COLUMN else 0
    stop = min(facts.unknown.bit_length(), facts.signed_bits)
    if (start, stop) == (0, facts.width):
        return None
    known = b.like(op.result, facts.ones)
    low = b.concat(some_bits(b, op, op.operands, start, stop), b.slice(known, 0, start))
    if stop == facts.unknown.bit_length():
        return b.concat(b.above(known, stop), low)
    return b.resize(low, facts.width, signed=True)


def narrow_factors(b: CircuitBuilder, op: Op) -> Value | None:
    """Multiply the significant bits, signed only if that takes fewer."""
    wide, is_signed = width(op.result), op.kind is bits.SMUL
    facts = [b.facts[factor] for factor in op.operands]
    if all(x.is_natural for x in facts) or all(x.width >= wide for x in facts):
        is_signed = sum(x.signed_bits for x in facts) < sum(x.unsigned_bits for x in facts)
    counts = [min(x.signed_bits if is_signed else x.unsigned_bits, wide) for x in facts]
    if counts == [x.width for x in facts] and is_signed == (op.kind is bits.SMUL):
        return None
    left, right = map(b.resize, op.operands, counts)
    return b.multiply(left, right, wide, is_signed)


def narrow_comparison(b: CircuitBuilder, op: Op) -> Value | None:
    left, right = (b.facts[operand] for operand in op.operands)
    agreed = left.zeros & right.zeros | left.ones & right.ones
    differing = mask(left.width) & ~agreed
    start, stop = trailing_zeros(differing), differing.bit_length()
    if not differing:
        return b.literal(op.kind is bits.EQ, 1)
    # Below bits that agree, the order is that of unsigned numbers.
    kind = bits.ULT if op.kind is bits.SLT and stop < left.width else op.kind
    if (copies_above := max(left.signed_bits, right.signed_bits)) < stop:
        kind, stop = op.kind, copies_above
    if op.kind is not bits.EQ:  # Below the zeros that end the right operand, nothing matters.
        start = max(start, right.low_zeros)
    start = min(start, stop - 1)
    if (start, stop) == (0, left.width):
        return None
    return b.apply(kind, *[b.slice(operand, start, stop - start) for operand in op.operands])


def narrow_amount(b: CircuitBuilder, op: Op) -> Value | None:
    value, places = op.operands
    count, signed_count = b.facts[places].unsigned_bits, b.facts[places].signed_bits
    # Without the copies of its sign, a negative amount still shifts everything out.
    count = min(count, max(signed_count, (width(value) - 1).bit_length() + 1))
    return b.apply(op.kind, value, b.slice(places, 0, count)) if count < width(places) else None


def narrow_right_shift(b: CircuitBuilder, op: Op) -> Value | None:
    value, places = op.operands
    facts = b.facts[value]
    is_signed = op.kind is bits.SHRA and not facts.is_natural
    count = facts.signed_bits if is_signed else facts.unsigned_bits
    if count == facts.width:
        return None
    shifted = b.apply(bits.SHRA if is_signed else bits.SHRL, b.slice(value, 0, count), places)
    return b.resize(shifted, facts.width, is_signed)


def narrow_division(b: CircuitBuilder, op: Op) -> Value | None:
    facts = [b.facts[operand] for operand in op.operands]
    is_quotient = op.kind in (bits.UDIV, bits.SDIV)
    if is_quotient and facts[1].unsigned.low == 0:  # Dividing by zero fills the whole width.
        return None
    is_signed = op.kind in (bits.SDIV, bits.SMOD) and not all(x.is_natural for x in facts)
    # The extra bit is for the most negative number divided by -1.
    count = max(x.signed_bits + 1 if is_signed else x.unsigned_bits for x in facts)
    if count >= width(op.result):
        return None
    unsigned_kind = bits.UDIV if is_quotient else bits.UMOD
    kind = op.kind if is_signed else unsigned_kind
    narrow = b.apply(kind, *[b.slice(operand, 0, count) for operand in op.operands])
    return b.resize(narrow, width(op.result), is_signed)


def carry_free_sum(b: CircuitBuilder, op: Op) -> Value | None:
    """A sum of values that share no bit is an `or`."""
    left, right = (b.facts[operand] for operand in op.operands)
    return b.apply(bits.OR, *op.operands) if left.zeros | right.zeros == mask(left.width) else None


RULES: Rules[CircuitBuilder] = {
    **dict.fromkeys(DATA_OPERANDS, (narrow_result,)),
    bits.ADD: [carry_free_sum, narrow_result],
    **dict.fromkeys((bits.UMUL, bits.SMUL), (narrow_result, narrow_factors)),
    **dict.fromkeys((bits.EQ, bits.ULT, bits.SLT), (narrow_comparison,)),
    bits.SHLL: [narrow_amount, narrow_result],
    **dict.fromkeys((bits.SHRL, bits.SHRA), (narrow_amount, narrow_right_shift)),
    **dict.fromkeys(bits.DIVISIONS, (narrow_division,)),
}
