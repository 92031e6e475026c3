"""Rules that simplify the three selects."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from plait.dialects import bits
from plait.dialects.bits import constant, width
from plait.dialects.bits.layout import trailing_zeros
from plait.hardware.analysis.hotness import hotness
from plait.hardware.opt.builder import CircuitBuilder
from plait.interp.bits import evaluate_bits
from plait.ir import Op, Value
from plait.opt.rewrite import Rules

_MAX_CODE_BITS = 6
_MAX_BOOLEAN_ARMS = 4  # A longer chain of gates would be deeper than the select's tree.
_DECODING = (bits.EQ, bits.ULT, bits.SLT, bits.SHLL)
_GLUE = (bits.CONCAT, bits.BIT_SLICE, bits.NOT, bits.AND, bits.OR)
_MAX_GLUE_DEPTH = 4


def unreachable_cases(b: CircuitBuilder, op: Op) -> Value | None:
    """Drop the arms that the selector cannot reach, and cases that equal the default after them."""
    selector, *arms = op.operands
    low, high = b.facts[selector].unsigned
    if low >= min(high, len(arms) - 1):
        return arms[min(low, len(arms) - 1)]
    del arms[high + 1 :]
    while len(arms) > 1 and arms[-1] is arms[-2]:
        arms.pop()
    if len(arms) == len(op.operands) - 1 and high.bit_length() == width(selector):
        return None
    return b.select(b.slice(selector, 0, high.bit_length()), arms)


def two_way(b: CircuitBuilder, op: Op) -> Value | None:
    """A choice between two arms takes one bit, which is not a negation."""
    selector, *arms = op.operands
    if len(arms) != 2:
        return None
    if width(selector) > 1:
        return b.choose(b.equals(selector, 0), *arms)
    negation = selector.made_by(bits.NOT)
    return b.choose(negation.operands[0], *arms) if negation else None


def repeated_selector(b: CircuitBuilder, op: Op) -> Value | None:
    """Inside an arm, a like select on the same selector makes the same choice."""
    selector, *arms = op.operands

    def chosen(index: int, arm: Value) -> Value:
        inner = arm.made_by(op.kind)
        alike = inner and inner.operands[0] is selector and len(inner.operands) == len(op.operands)
        return inner.operands[1 + index] if inner and alike else arm

    known = [chosen(index, arm) for index, arm in enumerate(arms)]
    return None if known == arms else b.apply(op.kind, selector, *known)


def boolean_select(b: CircuitBuilder, op: Op) -> Value | None:
    """A choice between a bit and a constant is an `and` or an `or`."""
    if len(op.operands) != 3 or width(op.result) != 1:
        return None
    condition, if_false, if_true = op.operands
    for fixed, other, is_true_arm in ((if_true, if_false, True), (if_false, if_true, False)):
        if (number := constant(fixed)) is not None:
            test = condition if number == is_true_arm else b.invert(condition)
            return b.apply(bits.OR if number else bits.AND, test, other)
    return None


def one_comparator(b: CircuitBuilder, op: Op) -> Value | None:
    """In a minimum or a maximum, `y < x` does as well as `not(x < y)`: equal arms are the same."""
    condition, *arms = op.operands
    test = condition.made_by(bits.ULT, bits.SLT)
    if test is None or set(test.operands) != set(arms):
        return None
    first = b.orderings.setdefault((test.kind, frozenset(arms)), test)
    return None if first is test else b.choose(first.result, *arms)


def settled_priorities(b: CircuitBuilder, op: Op) -> Value | None:
    """Drop the cases that cannot win, or that equal the default after them."""
    selector, *arms, default = op.operands
    facts, kept = b.facts[selector], []
    for index, arm in enumerate(arms):
        if facts.ones >> index & 1:
            default = arm
            break
        if not facts.zeros >> index & 1:
            kept.append(index)
    while kept and arms[kept[-1]] is default:
        kept.pop()
    if len(kept) == len(arms) > 1:
        return None
    if not kept:
        return default
    return prioritised(b, b.gather(selector, kept), [*(arms[i] for i in kept), default])


def equal_neighbours(b: CircuitBuilder, op: Op) -> Value | None:
    """Cases of a `priority_sel` that are equal and side by side become one."""
    selector, *arms, default = op.operands
    if all(before is not after for before, after in itertools.pairwise(arms)):
        return None
    runs = [list(run) for _, run in itertools.groupby(range(len(arms)), arms.__getitem__)]
    tests = [b.any(b.slice(selector, run[0], len(run))) for run in reversed(runs)]
    return prioritised(b, b.concat(*tests), [*(arms[run[0]] for run in runs), default])


def settled_first_case(b: CircuitBuilder, op: Op) -> Value | None:
    """On single bits, a constant first case is an `and` or an `or` with the rest."""
    selector, first, *others = op.operands
    if width(first) != 1 or constant(first) is None or len(others) > _MAX_BOOLEAN_ARMS:
        return None
    return b.choose(b.bit(selector, 0), first, prioritised(b, b.above(selector, 1), others))


def prioritised(b: CircuitBuilder, selector: Value, arms: Sequence[Value]) -> Value:
    if width(selector) == 1:
        return b.choose(selector, *arms)
    return b.apply(bits.PRIORITY_SEL, selector, *arms)


def fewer_cases(b: CircuitBuilder, op: Op) -> Value | None:
    """Drop the cases of a `one_hot_sel` that add nothing, and merge those that are equal."""
    selector, *arms = op.operands
    positions: dict[Value, list[int]] = {}
    for index, arm in enumerate(arms):
        if constant(arm) != 0 and not b.facts[selector].zeros >> index & 1:
            positions.setdefault(arm, []).append(index)
    if positions and constant(selector) is not None:
        return b.combine(bits.OR, list(positions))
    if len(positions) == len(arms) > 1:
        return None
    tests = [b.any(b.gather(selector, indices)) for indices in positions.values()]
    if len(tests) > 1:
        return b.apply(bits.ONE_HOT_SEL, b.concat(*reversed(tests)), *positions)
    zero = b.like(op.result, 0)
    return b.choose(tests[0], next(iter(positions)), zero) if tests else zero


def exclusive_cases(b: CircuitBuilder, op: Op) -> Value | None:
    """With at most one case chosen, a tree of multiplexers has half the gates of AND and OR."""
    selector, *arms = op.operands
    if all(constant(arm) is not None for arm in arms):
        return None
    hot = hotness(selector)
    if hot.can_be_multi_hot:
        return None
    if hot.can_be_zero_hot:
        return prioritised(b, selector, [*arms, b.like(op.result, 0)])
    return prioritised(b, b.slice(selector, 0, len(arms) - 1), arms)


def priority_of_one_hot(b: CircuitBuilder, op: Op) -> Value | None:
    """A `priority_sel` already takes the lowest set bit, so it needs no `one_hot` to find it."""
    selector, *arms = op.operands
    part = selector.made_by(bits.BIT_SLICE)
    hot = part.operands[0].made_by(bits.ONE_HOT) if part and part["start"] == 0 else None
    if hot is None or not hot["lsb_prio"]:
        return None
    return prioritised(b, b.slice(hot.operands[0], 0, width(selector)), arms)


def decoded_selector(b: CircuitBuilder, op: Op) -> Value | None:
    """Tests of one short code, as a `match` makes, become a `sel` on the code itself."""
    selector, *arms = op.operands
    logic: dict[Op, None] = {}
    codes = _find_codes(selector, logic, _MAX_GLUE_DEPTH)
    if len(codes) != 1 or width(code := codes.pop()) > _MAX_CODE_BITS:
        return None
    table = []
    for number in range(1 << width(code)):
        values = {code: number}
        for step in logic:
            operands = [values[operand] for operand in step.operands]
            values[step.result] = evaluate_bits(step, operands)
        table.append(arms[trailing_zeros(values[selector])])
    changes = sum(before is not after for before, after in itertools.pairwise(table))
    return b.select(code, table) if changes < len(arms) else None


def _find_codes(value: Value, logic: dict[Op, None], depth: int) -> set[Value]:
    """The values that `value` is worked out from. `logic` receives the ops between, in order."""
    op = value.made_by(bits.LITERAL, *_DECODING, *_GLUE)
    if op is None or (depth <= 0 and op.operands):
        return {value}
    inner = 0 if op.kind in _DECODING else depth - 1
    codes = set().union(*[_find_codes(operand, logic, inner) for operand in op.operands])
    logic[op] = None
    return codes


RULES: Rules[CircuitBuilder] = {
    bits.SEL: [unreachable_cases, two_way, repeated_selector, boolean_select, one_comparator],
    bits.PRIORITY_SEL: [
        settled_priorities,
        equal_neighbours,
        repeated_selector,
        settled_first_case,
    ],
    bits.ONE_HOT_SEL: [fewer_cases],
}

# These analyse the selector, which takes longer.
SELECTOR_RULES: Rules[CircuitBuilder] = {
    bits.PRIORITY_SEL: [priority_of_one_hot, decoded_selector],
    bits.ONE_HOT_SEL: [exclusive_cases],
}
