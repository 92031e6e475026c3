"""How one hardware unit can do the work of either of two ops.

Each function recasts `op`, knowing its partner, so that the two come out as the same kind of op on
operands of the same types.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from plait.dialects import bits
from plait.dialects.bits import width
from plait.dialects.bits.builder import BitsBuilder
from plait.ir import Op, OpDef, Value


class Job(NamedTuple):
    """What a unit must compute for an op, and where the op's result lies in the unit's."""

    kind: OpDef
    operands: Sequence[Value]
    width: int
    start: int = 0
    is_reversed: bool = False

    def read(self, b: BitsBuilder, output: Value, op: Op) -> Value:
        result = b.slice(output, self.start, width(op.result))
        return b.apply(bits.REVERSE, result) if self.is_reversed else result


Recast = Callable[[BitsBuilder, Op, Sequence[Value], Op], Job]


def _widest(op: Op, partner: Op, position: int) -> int:
    return max(width(op.operands[position]), width(partner.operands[position]))


def _adder(b: BitsBuilder, op: Op, operands: Sequence[Value], partner: Op) -> Job:
    wide = _widest(op, partner, 0)
    left, right = (b.resize(operand, wide) for operand in operands)
    if op.kind is partner.kind:
        return Job(op.kind, [left, right], wide)
    # `x - y` is `x + not(y) + 1`. An extra low bit carries the 1 in.
    subtracts = op.kind is bits.SUB
    right = b.concat(b.invert(right) if subtracts else right, b.literal(subtracts, 1))
    return Job(bits.ADD, [b.concat(left, b.literal(1, 1)), right], wide + 1, start=1)


def _multiplier(b: BitsBuilder, op: Op, operands: Sequence[Value], partner: Op) -> Job:
    mixed = op.kind is not partner.kind
    factors = [
        b.resize(operand, _widest(op, partner, position) + mixed, op.kind is bits.SMUL)
        for position, operand in enumerate(operands)
    ]
    wide = max(width(op.result), width(partner.result))
    return Job(bits.SMUL if mixed else op.kind, factors, wide)


def _comparator(b: BitsBuilder, op: Op, operands: Sequence[Value], partner: Op) -> Job:
    mixed = op.kind is not partner.kind
    wide = _widest(op, partner, 0) + mixed
    sides = [b.resize(operand, wide, op.kind is bits.SLT) for operand in operands]
    return Job(bits.SLT if mixed else op.kind, sides, 1)


def _shifter(b: BitsBuilder, op: Op, operands: Sequence[Value], partner: Op) -> Job:
    kinds, (value, places) = {op.kind, partner.kind}, operands
    is_reversed = op.kind is bits.SHLL and len(kinds) > 1  # It is a right shift in a mirror.
    if is_reversed:
        value = b.apply(bits.REVERSE, value)
    wide = _widest(op, partner, 0) + (len(kinds) > 1 and bits.SHRA in kinds)
    kind = next(kind for kind in (bits.SHRA, bits.SHRL, bits.SHLL) if kind in kinds)
    value = b.resize(value, wide, op.kind is bits.SHRA)
    return Job(kind, [value, b.resize(places, _widest(op, partner, 1))], wide, 0, is_reversed)


def _twin(b: BitsBuilder, op: Op, operands: Sequence[Value], partner: Op) -> Job:
    return Job(op.kind, operands, width(op.result))


RECASTS: dict[OpDef, Recast] = {
    **dict.fromkeys((bits.ADD, bits.SUB), _adder),
    **dict.fromkeys((bits.UMUL, bits.SMUL), _multiplier),
    **dict.fromkeys((bits.ULT, bits.SLT), _comparator),
    **dict.fromkeys(bits.SHIFTS, _shifter),
    **dict.fromkeys((*bits.DIVISIONS, bits.NEG, bits.EQ, bits.AND, bits.OR, bits.XOR), _twin),
    bits.SEL: _twin,  # Two reads of one table.
}


def family(op: Op) -> Hashable:
    """Equal for ops that one unit can serve."""
    recast = RECASTS[op.kind]
    if op.kind is bits.SEL:
        return op.operands[0].type, op.operands[1:]
    return (op.kind, *[v.type for v in op.operands]) if recast is _twin else recast
