"""What is true of values while a select takes one of its arms.

In `sel(ult(x, 10), cases=[y, add(x, 1)])`, the sum matters only while `x` is below 10. So the test
is followed back to the values that it is about, and their facts forward again to the arms.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence

from plait.dialects import bits
from plait.dialects.bits import constant, width
from plait.dialects.bits.layout import mask
from plait.hardware.analysis.facts import (
    TRANSFERS,
    Facts,
    Knowledge,
    Range,
    exactly,
    full_range,
    infer,
    meet,
    possible_arms,
    transfer,
)
from plait.ir import Op, Value

# In ops, back from a test and back from an arm. Looking further found nothing more in XLS's
# examples, and the work doubles with each.
_REACH = 5

# Where a bit comes from: it is a constant, or a value's bit at some position.
Wire = int | tuple[Value, int]


class Relation(enum.Flag):
    """How one value may compare with another, as unsigned numbers."""

    LESS = enum.auto()
    EQUAL = enum.auto()
    GREATER = enum.auto()


_ANY_RELATION = Relation.LESS | Relation.EQUAL | Relation.GREATER
_MIRRORED = {
    Relation.LESS: Relation.GREATER,
    Relation.EQUAL: Relation.EQUAL,
    Relation.GREATER: Relation.LESS,
}


class Assumption:
    """The facts in `known`, sharpened by what is assumed. Assume everything before asking."""

    def __init__(self, known: Knowledge) -> None:
        self.known = known
        self.is_impossible = False
        self._assumed: dict[Value, Facts] = {}
        self._relations: dict[tuple[Value, ...], Relation] = {}
        self._derived: dict[Value, Facts] = {}

    def assume(self, value: Value, facts: Facts, reach: int = _REACH) -> None:
        """Take `facts` to hold of `value`, and work out what that means for its operands."""
        before = self._given(value)
        facts = meet(before, facts)
        self.is_impossible |= facts.is_contradictory
        if self.is_impossible or facts == before:
            return
        self._assumed[value] = facts
        if value.op is not None and reach:
            for operand, implied in self._implications(value.op, facts):
                self.assume(operand, implied, reach - 1)

    def _given(self, value: Value) -> Facts:
        return self._assumed.get(value) or self.known[value]

    def _implications(self, op: Op, result: Facts) -> list[tuple[Value, Facts]]:
        count, operands = result.width, op.operands
        if op.kind is bits.NOT:
            return [(operands[0], transfer(op, [result]))]
        if op.kind is bits.AND and result.ones:
            return [(operand, infer(count, ones=result.ones)) for operand in operands]
        if op.kind is bits.OR and result.zeros:
            return [(operand, infer(count, zeros=result.zeros)) for operand in operands]
        if op.kind is bits.BIT_SLICE:
            zeros, ones = result.zeros << op["start"], result.ones << op["start"]
            return [(operands[0], infer(width(operands[0]), zeros=zeros, ones=ones))]
        if op.kind is bits.SIGN_EXT:
            return [(operands[0], infer(width(operands[0]), result.signed))]
        if op.kind is bits.CONCAT:
            return _facts_of_parts(operands, result)
        if op.kind is bits.SEL and len(operands) == 3 and width(operands[0]) == 1:
            return _facts_of_choice(op, result)
        if op.kind in (bits.EQ, bits.ULT, bits.SLT):
            return self._compared(op, holds=bool(result.ones))
        return []

    def _compared(self, test: Op, holds: bool) -> list[tuple[Value, Facts]]:
        left, right = test.operands
        if test.kind is not bits.SLT:
            relation = Relation.EQUAL if test.kind is bits.EQ else Relation.LESS
            self._relate(left, right, relation if holds else ~relation)
        if test.kind is bits.EQ:
            x, y = self._given(left), self._given(right)
            return [(left, y), (right, x)] if holds else [(left, _other_than(x, y))]
        is_signed, count = test.kind is bits.SLT, width(left)
        lesser, greater = (left, right) if holds else (right, left)
        least, most = full_range(count, is_signed)
        below = Range(least, self._given(greater).ranges[is_signed].high - holds)
        above = Range(self._given(lesser).ranges[is_signed].low + holds, most)
        self.is_impossible |= below.high < least or above.low > most
        return [(lesser, infer(count, below)), (greater, infer(count, above))]

    def _relate(self, left: Value, right: Value, relation: Relation) -> None:
        relation &= self._relations.get((left, right), _ANY_RELATION)
        self.is_impossible |= not relation
        self._relations[left, right] = relation
        self._relations[right, left] = Relation(sum(_MIRRORED[case].value for case in relation))

    def facts(self, value: Value, reach: int = _REACH) -> Facts:
        """Looks `reach` ops back, or as far as it did when it first met each value."""
        if (facts := self._derived.get(value)) is None:
            facts, op = self._given(value), value.op
            if op is not None and reach and facts.unknown and op.kind in TRANSFERS:
                facts = self._sharpened(op, facts, [self.facts(v, reach - 1) for v in op.operands])
            self._derived[value] = facts
        return facts

    def _sharpened(self, op: Op, facts: Facts, operands: Sequence[Facts]) -> Facts:
        sharper = facts
        if any(x is not self.known[v] for x, v in zip(operands, op.operands, strict=True)):
            sharper = meet(facts, transfer(op, operands))
        if relation := self._relations.get(op.operands):
            sharper = meet(sharper, _by_relation(op, relation, *operands))
        # After a contradiction any answer is right, but the rules expect one that could be.
        return facts if sharper == facts or sharper.is_contradictory else sharper

    def resolved(self, value: Value) -> Value:
        """The value, or if it is a select whose choice is settled, what that passes on."""
        for _ in range(_REACH):
            select = value.made_by(bits.SEL, bits.PRIORITY_SEL)
            arms = possible_arms(select, self.facts(select.operands[0])) if select else ()
            if len(arms) != 1:
                break
            value = arms[0]
        return value

    def wires(self, value: Value, reach: int = _REACH) -> list[Wire]:
        """Where each bit comes from, the lowest first. Bits with equal wires are equal."""
        facts, wires = self.facts(value), self._passed_on(self.resolved(value), reach)
        if not facts.zeros | facts.ones:
            return wires
        unknown, ones = facts.unknown, facts.ones
        return [wire if unknown >> i & 1 else ones >> i & 1 for i, wire in enumerate(wires)]

    def _passed_on(self, value: Value, reach: int) -> list[Wire]:
        op, wires = value.op if reach else None, list[Wire]()
        if op is not None and op.kind is bits.CONCAT:
            wires = [w for part in reversed(op.operands) for w in self.wires(part, reach - 1)]
        elif op is not None and op.kind is bits.BIT_SLICE:
            start, stop = op["start"], op["start"] + op["width"]
            if width(op.operands[0]) <= 4 * op["width"]:  # Else most of the work would be wasted.
                return self.wires(op.operands[0], reach - 1)[start:stop]
            return [(op.operands[0], position) for position in range(start, stop)]
        elif op is not None and op.kind in (bits.ADD, bits.SUB):
            untouched = self.facts(op.operands[1]).low_zeros
            wires = self.wires(op.operands[0], reach - 1)[:untouched] if untouched else []
        return wires + [(value, position) for position in range(len(wires), width(value))]


def _facts_of_parts(parts: Sequence[Value], whole: Facts) -> list[tuple[Value, Facts]]:
    found, start = [], whole.width
    for part in parts:
        start -= width(part)
        span = Range(whole.unsigned.low >> start, whole.unsigned.high >> start)
        facts = infer(width(part), span, zeros=whole.zeros >> start, ones=whole.ones >> start)
        if facts.unsigned != (0, mask(facts.width)):
            found.append((part, facts))
    return found


def _facts_of_choice(select: Op, result: Facts) -> list[tuple[Value, Facts]]:
    """If one arm is a constant that the result cannot be, the other arm is the chosen one."""
    condition, *arms = select.operands
    for index, arm in enumerate(arms):
        number = constant(arm)
        if number is not None and meet(exactly(number, result.width), result).is_contradictory:
            return [(condition, exactly(1 - index, 1)), (arms[1 - index], result)]
    return []


def _other_than(facts: Facts, excluded: Facts) -> Facts:
    """The facts without one number. A range can only lose it from either end."""
    if excluded.unknown or not facts.unknown:
        return facts
    (low, high), number = facts.unsigned, excluded.ones
    return infer(facts.width, Range(low + (low == number), high - (high == number)))


def _by_relation(op: Op, relation: Relation, left: Facts, right: Facts) -> Facts:
    """What follows for an op from how its two operands compare."""
    if op.kind is bits.SUB and Relation.LESS not in relation:
        most = left.unsigned.high - right.unsigned.low if Relation.GREATER in relation else 0
        return infer(left.width, Range(0, max(most, 0)))
    if op.kind in (bits.EQ, bits.ULT):
        tested = Relation.EQUAL if op.kind is bits.EQ else Relation.LESS
        if relation == tested or tested not in relation:
            return exactly(relation == tested, 1)
    return infer(width(op.result))
