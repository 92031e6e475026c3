"""Properties of an op whose operands are all fixed but one.

Each function is about `f(a)`: the op with `a` as its operand at `position`. What it claims holds
for every value of the other operands, or, where those are literals, for their values.
"""

from __future__ import annotations

from plait.dialects import bits
from plait.dialects.bits import constant, width
from plait.dialects.bits.layout import mask
from plait.interp.bits import evaluate_bits
from plait.ir import Op, OpDef

_LEFT, _RIGHT, _EITHER = (0,), (1,), (0, 1)

# Each bit of the result is zero, or an OR of bits of the operand; so both properties hold.
_ROUTES_BITS: dict[OpDef, tuple[int, ...]] = {
    bits.AND: _EITHER,
    bits.GATE: _EITHER,
    **dict.fromkeys((*bits.SHIFTS, bits.BIT_SLICE, bits.DYNAMIC_BIT_SLICE, bits.REVERSE), _LEFT),
    **dict.fromkeys((bits.ZERO_EXT, bits.SIGN_EXT, bits.OR_REDUCE, bits.ENCODE), _LEFT),
    **dict.fromkeys((bits.ARRAY_INDEX, bits.ARRAY_SLICE, bits.TUPLE_INDEX), _LEFT),
}

_ALSO_KEEPS_ZERO: dict[OpDef, tuple[int, ...]] = {
    **dict.fromkeys((bits.UMUL, bits.SMUL, bits.UMOD, bits.SMOD), _EITHER),
    **dict.fromkeys((bits.NEG, bits.XOR_REDUCE, bits.UGT), _LEFT),
    bits.ULT: _RIGHT,
}

_IDENTITIES: dict[OpDef, tuple[int, tuple[int, ...]]] = {
    **dict.fromkeys((bits.ADD, bits.OR, bits.XOR), (0, _EITHER)),
    **dict.fromkeys((bits.SUB, *bits.SHIFTS), (0, _RIGHT)),
    **dict.fromkeys((bits.UMUL, bits.SMUL), (1, _EITHER)),
    **dict.fromkeys((bits.UDIV, bits.SDIV), (1, _RIGHT)),
    bits.AND: (-1, _EITHER),
}


def identity(op: Op, position: int) -> int | None:
    """The `a` for which `f(a)` is the other operand, if there is one."""
    number, positions = _IDENTITIES.get(op.kind, (0, ()))
    if position not in positions or len(op.operands) != 2:
        return None
    sign_bits = op.kind in (bits.SMUL, bits.SDIV)
    fits = width(op.operands[position]) > sign_bits
    return number if fits and op.operands[1 - position].type == op.result.type else None


def maps_zero_to_zero(op: Op, position: int) -> bool:
    """Whether `f(0) == 0`."""
    operands = [0 if i == position else constant(value) for i, value in enumerate(op.operands)]
    known = [number for number in operands if number is not None]
    if len(known) == len(operands):
        return evaluate_bits(op, known) == 0
    return _routes_bits(op, position) or position in _ALSO_KEEPS_ZERO.get(op.kind, ())


def distributes_over_or(op: Op, position: int) -> bool:
    """Whether `f(a | b) == f(a) | f(b)`."""
    if op.kind is bits.OR or op.kind is bits.CONCAT or _routes_bits(op, position):
        return True
    fixed = constant(op.operands[1 - position]) if len(op.operands) == 2 else None
    if fixed is None:
        return False
    if op.kind in bits.COMPARISONS:
        return _tests_any_bit(op, position, fixed)
    if op.kind is bits.SMUL and width(op.result) > width(op.operands[1 - position]):
        return fixed.bit_count() <= 1 and fixed.bit_length() < width(op.operands[1 - position])
    if op.kind in (bits.UMUL, bits.SMUL):  # By a power of two, it is a shift.
        return fixed.bit_count() <= 1
    return fixed == 0 and identity(op, 1 - position) == 0


def _routes_bits(op: Op, position: int) -> bool:
    return op.kind is bits.AND or position in _ROUTES_BITS.get(op.kind, ())


def _tests_any_bit(op: Op, position: int, fixed: int) -> bool:
    """Whether a comparison with a constant asks if any of some bits is set."""
    base, swapped, negated = bits.COMPARISONS[op.kind]
    if base is bits.EQ:
        return negated and fixed == 0
    is_lesser = position == swapped  # It is `a < fixed` or its negation; else `fixed < a`.
    if base is bits.SLT:  # The sign bit: `a < 0`, or not `-1 < a`.
        ones = mask(width(op.operands[position]))
        return (fixed, negated) == ((0, False) if is_lesser else (ones, True))
    # The bits from k up: not `a < 2 ** k`, or `2 ** k - 1 < a`.
    return negated == is_lesser and (fixed if is_lesser else fixed + 1).bit_count() == 1
