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
_MAX_TESTED_ARMS = 66  # Enough for a count of the zeros in 64 bits.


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


def range_test(b: CircuitBuilder, op: Op) -> Value | None:
    """`low <= x & x < stop` tests the high bits that the ends share once, and for equality.

    Tests of several ranges, such as those of capital and small letters, then often share the rest.
    """
    starts: dict[Value, tuple[Value, int]] = {}  # For each value, its test and the bound.
    stops: dict[Value, tuple[Value, int]] = {}
    for operand in op.operands:
        negation = operand.made_by(bits.NOT)
        test = (negation.operands[0] if negation else operand).made_by(bits.ULT)
        if test and (bound := constant(test.operands[1])) is not None:
            (starts if negation else stops)[test.operands[0]] = operand, bound
    for value in (value for value in starts if value in stops):
        (first, low), (second, stop) = starts[value], stops[value]
        if low < stop and (count := (low ^ stop - 1).bit_length()) < width(value):
            rest = b.slice(value, 0, count)
            tests = [
                b.equals(b.above(value, count), low >> count),
                b.invert(b.apply(bits.ULT, rest, b.like(rest, low))),
                b.invert(b.apply(bits.ULT, b.like(rest, stop - 1), rest)),
            ]
            return b.apply(bits.AND, *tests, *[v for v in op.operands if v not in (first, second)])
    return None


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


def low_mask(b: CircuitBuilder, op: Op) -> Value | None:
    """`(1 << n) - 1` is `not(-1 << n)`, since `x - 1` is `not(-x)`."""
    minus_one = 1 if op.kind is bits.SUB else mask(width(op.result))
    negated = _negated_shift(b, op.operands[0]) if constant(op.operands[1]) == minus_one else None
    return negated and b.invert(negated)


def negated_shift(b: CircuitBuilder, op: Op) -> Value | None:
    """`-(c << n)` is `-c << n`."""
    return _negated_shift(b, op.operands[0])


def _negated_shift(b: CircuitBuilder, value: Value) -> Value | None:
    """`-value` with no adder, if it is a shifted constant, perhaps cut short or extended."""
    inner, parts = value, value.op.operands if value.op else ()
    if value.op and value.op.kind is bits.BIT_SLICE and value.op["start"] == 0:
        inner = parts[0]
    elif value.made_by(bits.CONCAT) and len(parts) == 2 and constant(parts[0]) == 0:
        inner = parts[1]
    shift = inner.made_by(bits.SHLL)
    if shift is None or (number := constant(shift.operands[0])) is None:
        return None
    places = shift.operands[1]
    spare = width(inner) - number.bit_length()
    if width(inner) < width(value) and b.facts[places].unsigned.high > spare:
        return None  # The narrower shift loses bits that a wider one would keep.
    return b.apply(bits.SHLL, b.like(value, -number), places)


def offset_equality(b: CircuitBuilder, op: Op) -> Value | None:
    """`x + c == d` is `x == d - c`, which does not wait for the sum."""
    total, wanted = op.operands[0].made_by(bits.ADD, bits.SUB), constant(op.operands[1])
    if total is None or wanted is None or (offset := constant(total.operands[1])) is None:
        return None
    value = total.operands[0]
    return b.apply(
        bits.EQ, value, b.like(value, wanted - (offset if total.kind is bits.ADD else -offset))
    )


def zero_product(b: CircuitBuilder, op: Op) -> Value | None:
    """A product that cannot overflow is zero just when a factor is, so it needs no multiplier."""
    product = op.operands[0].made_by(bits.UMUL, bits.SMUL)
    if product is None or constant(op.operands[1]) != 0:
        return None
    left, right = (b.facts[v].ranges[product.kind is bits.SMUL] for v in product.operands)
    if max(map(abs, left.times(right))) >> width(product.result):
        return None
    return b.apply(bits.OR, *[b.equals(factor, 0) for factor in product.operands])


def comparison_of_choice(b: CircuitBuilder, op: Op) -> Value | None:
    """A test of `c ? 0 : x` against a constant is a test of `x`, and does not wait for `c`.

    A test of a choice among constants, such as the tag of an enumeration, is one of the selector.
    """
    select, bound = op.operands[0].made_by(bits.SEL, bits.PRIORITY_SEL), op.operands[1]
    if select is None or constant(bound) is None or len(select.operands) > _MAX_TESTED_ARMS:
        return None
    selector, *arms = select.operands
    variables = [arm for arm in arms if constant(arm) is None]
    # One level only: along a chain of selects, this would recurse as deeply as the chain is long.
    if len(variables) > (len(arms) == 2) or any(v.made_by(*bits.SELECTS) for v in variables):
        return None
    tests = [b.apply(op.kind, arm, bound) for arm in arms]
    return (
        b.select(selector, tests)
        if select.kind is bits.SEL
        else b.apply(select.kind, selector, *tests)
    )


def none_of(b: CircuitBuilder, op: Op) -> Value | None:
    """A test that a few conditions, put side by side, are all zero is `not(or(...))` of them."""
    concat = op.operands[0].made_by(bits.CONCAT)
    if concat is None or constant(op.operands[1]) != 0 or len(concat.operands) > _MAX_PIECES:
        return None
    is_conditions = len(concat.operands) == width(concat.result)
    return b.invert(b.combine(bits.OR, concat.operands)) if is_conditions else None


def sum_with_sign(b: CircuitBuilder, op: Op) -> Value | None:
    """`y + (c ? -x : x)` is `y + (c ? ~x : x) + c`, where `c` can be the adder's carry."""
    for other, term in itertools.permutations(op.operands):
        extension = term.made_by(bits.SIGN_EXT)
        signed_choice = _choice_of_sign(b, extension.operands[0] if extension else term)
        if signed_choice is None or constant(other) is not None:
            continue
        negates, x = signed_choice
        facts, wide = b.facts[x], width(op.result)
        if extension and facts.signed.low == -(1 << facts.width >> 1):
            continue  # The most negative number is its own negation, until it is extended.
        digits = b.above(x, facts.low_zeros)
        flipped = b.resize(b.choose(negates, b.invert(digits), digits), wide, signed=True)
        for part in (flipped, b.resize(negates, wide)):
            other = b.apply(bits.ADD, other, b.shifted_left(part, facts.low_zeros))
        return other
    return None


def _choice_of_sign(b: CircuitBuilder, value: Value) -> tuple[Value, Value] | None:
    """`c` and `x`, if the value is `c ? -x : x`."""
    if (select := value.made_by(bits.SEL)) is None or len(select.operands) != 3:
        return None
    condition, if_false, if_true = select.operands
    for x, other in ((if_false, if_true), (if_true, if_false)):
        if (negation := other.made_by(bits.NEG)) and negation.operands[0] is x:
            return condition if x is if_false else b.invert(condition), x
    return None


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
    bits.EQ: [
        equal_operands,
        constant_on_the_right,
        equality_of_bits,
        offset_equality,
        zero_product,
        none_of,
        comparison_of_choice,
    ],
    bits.ULT: [equal_operands, less_than_constant, below_power_of_two, comparison_of_choice],
    bits.SLT: [equal_operands, less_than_constant, sign_test, comparison_of_choice],
    bits.ADD: [constant_on_the_right, plus_zero, low_mask, sum_with_sign],
    bits.SUB: [equal_operands, plus_zero, zero_minus, low_mask],
    **dict.fromkeys((bits.UMUL, bits.SMUL), (constant_on_the_right, times_power_of_two)),
    bits.NEG: [negated_shift],
    bits.ASSERT: [passing_assertion],
    bits.TRACE: [silent_trace],
    bits.GATE: [open_gate],
    bits.AFTER_ALL: [single_token],
}

# Assumptions learn more from the two comparisons, so this waits until they have been made.
LATE_RULES: Rules[CircuitBuilder] = {bits.AND: [range_test]}
