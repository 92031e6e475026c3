"""Rules that make one rotation of two shifts that are ORed together."""

from __future__ import annotations

import itertools

from plait.dialects import bits
from plait.dialects.bits import constant, width
from plait.dialects.bits.layout import mask
from plait.hardware.opt.builder import CircuitBuilder
from plait.ir import Op, OpDef, Value
from plait.opt.rewrite import Rules

_WIDEST = 1_024  # In bits. Twice this is well within what generated code can hold.


def opposite_shifts(b: CircuitBuilder, op: Op) -> Value | None:
    """`high << n | low >> (width - n)` is one shift of the two words side by side.

    That takes half the gates, and does not wait for the subtraction.
    """
    shifts = {v.op.kind: v.op for v in op.operands if v.op}
    wide = width(op.result)
    if len(op.operands) != 2 or shifts.keys() != {bits.SHLL, bits.SHRL} or wide > _WIDEST:
        return None
    high, low = shifts[bits.SHLL].operands[0], shifts[bits.SHRL].operands[0]
    if constant(high) is not None or constant(low) is not None:
        return None
    for shift, opposite in itertools.permutations(shifts.values()):
        places, rest = shift.operands[1], opposite.operands[1]
        if not _is_difference(b, rest, wide, places):
            continue
        least, most = b.facts[places].unsigned
        # If the difference wraps to zero, both words come through whole.
        fits = wide - least <= mask(width(rest)) or (high is low and wide == 1 << width(rest))
        # Past the width, it wraps the other way, and must then shift everything out.
        if fits and (most <= wide or max(most, wide) <= mask(width(rest))):
            too_far = b.apply(bits.ULT, b.like(places, min(wide, most)), places)
            return b.choose(too_far, b.like(low, 0), _funnel(b, shift.kind, high, low, places))
    return None


def _is_difference(b: CircuitBuilder, value: Value, total: int, term: Value) -> bool:
    """Whether `value` is `total - term`, modulo its width."""
    if (op := value.made_by(bits.SUB, bits.NEG)) is None:
        return False
    first = constant(op.operands[0]) if op.kind is bits.SUB else 0
    return first == total & mask(width(value)) and op.operands[-1] is b.resize(term, width(value))


def _funnel(b: CircuitBuilder, kind: OpDef, high: Value, low: Value, places: Value) -> Value:
    """Shifts `high` left with `low` coming in behind it, or `low` right with `high` behind it."""
    shifted = b.apply(kind, b.concat(high, low), places)
    return b.slice(shifted, width(low) if kind is bits.SHLL else 0, width(low))


def field_insertion(b: CircuitBuilder, op: Op) -> Value | None:
    """In `word & ~(ones << n) | field << n`, the field need only be rotated within its own width.

    Copies of it side by side then have the right bit at every position of the hole.
    """
    for kept, filling in itertools.permutations(op.operands) if len(op.operands) == 2 else ():
        masking, shift = kept.made_by(bits.AND), filling.made_by(bits.SHLL)
        if masking is None or shift is None or constant(shift.operands[0]) is not None:
            continue
        padded, places = shift.operands
        for hole in (v.op.operands[0] for v in masking.operands if v.op and v.made_by(bits.NOT)):
            count = _field_width(hole, places)
            steps = (count - 1).bit_length()
            if count and 2 << steps <= width(hole) and b.facts[padded].unsigned_bits <= count:
                field = b.slice(padded, 0, 1 << steps)
                copies = _funnel(b, bits.SHLL, field, field, b.resize(places, steps))
                while width(copies) < width(hole):
                    copies = b.concat(copies, copies)
                return b.apply(
                    bits.OR, kept, b.apply(bits.AND, hole, b.resize(copies, width(hole)))
                )
    return None


def _field_width(hole: Value, places: Value) -> int:
    """The number of ones, if `hole` is a run of them shifted left by `places`, and else zero."""
    shift = hole.made_by(bits.SHLL)
    ones = constant(shift.operands[0]) if shift and shift.operands[1] is places else None
    return ones.bit_length() if ones and not ones & ones + 1 else 0


RULES: Rules[CircuitBuilder] = {bits.OR: [opposite_shifts, field_insertion]}
