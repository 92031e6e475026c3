"""Rules for boolean ops, comparisons, the identities of arithmetic, and idle effects."""

from __future__ import annotations

import functools
import itertools
import operator

from plait.dialects import bits
from plait.dialects.bits import constant, width
from plait.dialects.bits.layout import mask, trailing_zeros
from plait.hardware.opt.builder import CircuitBuilder
from plait.ir import Op, Value
from plait.opt.rewrite import Rules

_OPERATORS = {bits.AND: operator.and_, bits.OR: operator.or_, bits.XOR: operator.xor}
_MAX_PIECES = 8  # Past this, a mask reads better than a concat.


def fewer_operands(b: CircuitBuilder, op: Op) -> Value | None:
    """Merge the literals, and drop operands that repeat or cancel."""
    ones = mask(width(op.result))
    neutral = ones if op.kind is bits.AND else 0
    numbers = [number for number in map(constant, op.operands) if number is not None]
    number = functools.reduce(_OPERATORS[op.kind], numbers, neutral)
    kept: dict[Value, None] = {}
    for operand in op.operands:
        if op.kind is bits.XOR and operand in kept:
            del kept[operand]
        elif constant(operand) is None:
            kept[operand] = None
    inverted = [negation.operands[0] for v in kept if (negation := v.made_by(bits.NOT))]
    if op.kind is not bits.XOR and any(value in kept for value in inverted):
        return b.like(op.result, ~neutral)
    if not kept:
        return b.like(op.result, number)
    if op.kind is bits.XOR and number == ones:
        return b.invert(b.combine(bits.XOR, list(kept)))
    if len(kept) + (number != neutral) == len(op.operands) > 1:
        return None
    literals = [] if number == neutral else [b.like(op.result, number)]
    return b.combine(op.kind, [*kept, *literals])


def absorption(b: CircuitBuilder, op: Op) -> Value | None:
    """`x & (x | y)` and `x | (x & y)` are `x`."""
    dual, operands = bits.OR if op.kind is bits.AND else bits.AND, set(op.operands)

    def is_absorbed(value: Value) -> bool:
        inner = value.made_by(dual)
        return inner is not None and not operands.isdisjoint(inner.operands)

    kept = [value for value in op.operands if not is_absorbed(value)]
    return b.combine(op.kind, kept) if len(kept) < len(op.operands) else None


def logic_as_wiring(b: CircuitBuilder, op: Op) -> Value | None:
    """Where no bit depends on two operands, as in masking and rotating, no gate is needed."""
    result = b.facts[op.result]
    sources: list[tuple[int, Value | None]] = [(mask(result.width) & ~result.unknown, None)]
    taken = 0
    for operand in op.operands:
        facts = b.facts[operand]
        matters = result.unknown & ~(facts.ones if op.kind is bits.AND else facts.zeros)
        if matters & taken:
            return None
        taken |= matters
        sources.append((matters, operand))
    runs = ((run, source) for positions, source in sources for run in _runs(positions))
    pieces = dict(itertools.islice(runs, _MAX_PIECES + 1))
    if len(pieces) > _MAX_PIECES:
        return None
    known = b.like(op.result, result.ones)
    return b.concat(*[b.slice(pieces[run] or known, *run) for run in sorted(pieces, reverse=True)])


def _runs(positions: int) -> list[tuple[int, int]]:
    """The start and the length of the first few runs of set bits."""
    runs: list[tuple[int, int]] = []
    while positions and len(runs) <= _MAX_PIECES:
        start = trailing_zeros(positions)
        count = trailing_zeros(~(positions >> start))
        runs.append((start, count))
        positions ^= mask(count) << start
    return runs


def equal_operands(b: CircuitBuilder, op: Op) -> Value | None:
    """`x == x`, `x < x` and `x - x`."""
    return b.like(op.result, op.kind is bits.EQ) if op.operands[0] is op.operands[1] else None


def constant_on_the_right(b: CircuitBuilder, op: Op) -> Value | None:
    left, right = op.operands
    return None if constant(left) is None else b.apply(op.kind, right, left, type=op.result.type)


def equality_of_bits(b: CircuitBuilder, op: Op) -> Value | None:
    left, right = op.operands
    return b.invert(b.apply(bits.XOR, left, right)) if width(left) == 1 else None


def less_than_constant(b: CircuitBuilder, op: Op) -> Value | None:
    """`c < x` becomes `not(x < c + 1)`. At the largest `c`, the facts have already folded it."""
    number, right = constant(op.operands[0]), op.operands[1]
    return None if number is None else b.invert(b.apply(op.kind, right, b.like(right, number + 1)))


def sign_test(b: CircuitBuilder, op: Op) -> Value | None:
    return b.sign(op.operands[0]) if constant(op.operands[1]) == 0 else None


def below_power_of_two(b: CircuitBuilder, op: Op) -> Value | None:
    value, bound = op.operands[0], constant(op.operands[1])
    if bound is None or bound.bit_count() != 1:
        return None
    return b.equals(b.above(value, trailing_zeros(bound)), 0)


def plus_zero(b: CircuitBuilder, op: Op) -> Value | None:
    return op.operands[0] if constant(op.operands[1]) == 0 else None


def zero_minus(b: CircuitBuilder, op: Op) -> Value | None:
    return b.apply(bits.NEG, op.operands[1]) if constant(op.operands[0]) == 0 else None


def times_power_of_two(b: CircuitBuilder, op: Op) -> Value | None:
    value, factor = op.operands
    is_signed = op.kind is bits.SMUL
    number = b.facts[factor].ranges[is_signed].low
    if constant(factor) is None or number <= 0 or number.bit_count() != 1:
        return None
    return b.shifted_left(b.resize(value, width(op.result), is_signed), trailing_zeros(number))


def passing_assertion(b: CircuitBuilder, op: Op) -> Value | None:
    return op.operands[0] if constant(op.operands[1]) == 1 else None


def silent_trace(b: CircuitBuilder, op: Op) -> Value | None:
    return op.operands[0] if constant(op.operands[1]) == 0 else None


def open_gate(b: CircuitBuilder, op: Op) -> Value | None:
    condition, data = op.operands
    if (is_open := constant(condition)) is None:
        return None
    return data if is_open else b.like(data, 0)


def single_token(b: CircuitBuilder, op: Op) -> Value | None:
    return op.operands[0] if len(set(op.operands)) == 1 else None


RULES: Rules[CircuitBuilder] = {
    **dict.fromkeys((bits.AND, bits.OR), (fewer_operands, absorption, logic_as_wiring)),
    bits.XOR: [fewer_operands, logic_as_wiring],
    bits.EQ: [equal_operands, constant_on_the_right, equality_of_bits],
    bits.ULT: [equal_operands, less_than_constant, below_power_of_two],
    bits.SLT: [equal_operands, less_than_constant, sign_test],
    bits.ADD: [constant_on_the_right, plus_zero],
    bits.SUB: [equal_operands, plus_zero, zero_minus],
    **dict.fromkeys((bits.UMUL, bits.SMUL), (constant_on_the_right, times_power_of_two)),
    bits.ASSERT: [passing_assertion],
    bits.TRACE: [silent_trace],
    bits.GATE: [open_gate],
    bits.AFTER_ALL: [single_token],
}
