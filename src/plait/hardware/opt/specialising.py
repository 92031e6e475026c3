"""Simplifies the arms of each select with what must be true when they are chosen.

An arm may then be a constant, or an inner select may have no choice left. And some of its bits may
equal those of another arm, which saves their multiplexers. With `x` a letter from a to z,

    sel(is_letter, cases=[x, sub(x, 32)])

differs from `x` only in bit 5, so it becomes a concat of two slices of `x` and one select of a bit.

The same goes for any op that matters only in some arms: its guards (`exclusion`) may settle a
select among its operands, make a factor constant, or bound the amount of a shift.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from plait.dialects import bits
from plait.dialects.bits import width
from plait.dialects.bits.layout import mask, trailing_zeros
from plait.hardware.analysis.assumptions import Assumption, Wire
from plait.hardware.analysis.facts import Facts, Knowledge, Range, infer, join
from plait.hardware.opt.exclusion import Choice, find_guards
from plait.hardware.opt.rules import RESHAPING
from plait.hardware.opt.sweeps import Sweep
from plait.ir import Op, Region, Value

# Each arm is studied under the assumption of each other, so the work is quadratic in the arms.
_MAX_ARMS = 12
_MAX_COMPARED_ARMS = 4
_MAX_COMPARED_BITS = 256
_MAX_GUARDS = 8  # The nearest selects around an op whose choices are assumed.
# Each bit of an operand costs these a row of gates, so their operands are followed further back.
_COSTLY = (bits.UMUL, bits.SMUL, *bits.DIVISIONS, *bits.SHIFTS)
_COSTLY_REACH = 16  # In ops.

_Condition = tuple[Choice, int]  # That the choice falls on one of the arms in a mask.


class _Source(NamedTuple):
    """Where an arm takes some of its bits from: those of an arm, or their known values there."""

    arm: int
    is_constant: bool


def specialise_selects(body: Region) -> Region:
    """Apply every local rule, and simplify each select's arms by when they are chosen."""
    return _Specialiser(body).run()


class _Specialiser(Sweep):
    """The assumptions, and the facts in `known`, are about the old body."""

    def __init__(self, body: Region) -> None:
        super().__init__(body, RESHAPING)
        self.known = Knowledge()
        self.guards = find_guards(body)
        self.assuming = functools.cache(self._assuming)
        # The values whose new form is right only while their guards hold. One of them must not
        # stand in for another arm.
        self.conditional: set[Value] = set()

    def _assuming(self, *conditions: _Condition) -> Assumption:
        assumption = Assumption(self.known)
        for choice, arms in conditions:
            assumption.assume(choice.selector, _selector_facts(choice, arms))
        return assumption

    def _cases(self, select: Op, *context: _Condition) -> list[Assumption]:
        """For each arm, what holds when it is chosen."""
        choice = Choice(select.kind, select.operands[0], len(select.operands) - 1)
        return [self.assuming(*context, (choice, 1 << arm)) for arm in range(choice.arms)]

    def replace(self, op: Op, operands: tuple[Value, ...]) -> Value | None:
        self.known.learn(op)
        is_select = op.kind in (bits.SEL, bits.PRIORITY_SEL) and len(operands) - 1 <= _MAX_ARMS
        guards = {} if op.has_effects() else self.guards.get(op.result, {})
        if context := tuple(itertools.islice(guards.items(), _MAX_GUARDS)):
            simpler = self._only_arm(op, context) if is_select else self._on_simpler(op, context)
            if simpler or not self.conditional.isdisjoint(op.operands):
                self.conditional.add(op.result)
            if simpler:
                return simpler
        return self._select(op, operands[0]) if is_select else None

    def _on_simpler(self, op: Op, context: Sequence[_Condition]) -> Value | None:
        """The op on simpler operands, where its guards settle a select, a factor or an amount."""
        is_costly = op.kind in _COSTLY
        if not is_costly and not any(v.made_by(bits.SEL, bits.PRIORITY_SEL) for v in op.operands):
            return None
        if (case := self.assuming(*context)).is_impossible:
            return None
        sharper = [case.facts(operand, _COSTLY_REACH) for operand in op.operands if is_costly]
        simpler = list(self.mapped(map(case.resolved, op.operands)))
        for index, (operand, facts) in enumerate(zip(op.operands, sharper, strict=False)):
            usual = self.known[operand]
            if usual.unknown and not facts.unknown:
                simpler[index] = self.builder.like(operand, facts.ones)
            elif facts.unsigned_bits < usual.unsigned_bits:
                narrow = self.builder.slice(simpler[index], 0, facts.unsigned_bits)
                simpler[index] = self.builder.resize(narrow, facts.width)
        operands = tuple(simpler)
        return None if operands == self.mapped(op.operands) else self.keep(op, operands)[0]

    def _only_arm(self, select: Op, context: Sequence[_Condition]) -> Value | None:
        """An arm that is right whenever the select's guards hold."""
        arms = select.operands[1:]
        pairs = zip(self._cases(select, *context), arms, strict=True)
        possible = [(case, arm) for case, arm in pairs if not case.is_impossible]
        if len(possible) == 1:
            return self.mapping[possible[0][1]]
        if len(possible) == 2 and self.conditional.isdisjoint(arms):
            for (case, arm), (_, other) in itertools.permutations(possible):
                if not case.facts(arm).unknown and case.facts(arm) == case.facts(other):
                    return self.mapping[other]
        return None

    def _select(self, select: Op, selector: Value) -> Value | None:
        """The select with simpler arms. It assumes no guard, so it is right for every input."""
        b, cases, arms = self.builder, self._cases(select), select.operands[1:]
        possible = [index for index, case in enumerate(cases) if not case.is_impossible]
        if not possible:
            return None
        facts = [case.facts(arm) for case, arm in zip(cases, arms, strict=True)]
        resolved = tuple(map(Assumption.resolved, cases, arms))
        self.known.sharpen(select.result, join([facts[index] for index in possible]))

        def piece(
            start: int, count: int, sources: Sequence[_Source], arms: Sequence[Value]
        ) -> Value:
            chosen = [
                b.literal(facts[arm].ones >> start, count)
                if is_constant
                else b.slice(self.mapping[arms[arm]], start, count)
                for arm, is_constant in sources
            ]
            return b.apply(select.kind, selector, *chosen)

        can_compare = len(possible) == len(arms) and self.conditional.isdisjoint(arms)
        if can_compare and (spans := _cheaper_spans(self.assuming(), cases, select)):
            return b.concat(*[piece(*span, arms) for span in reversed(spans)])
        # An arm that is never chosen may as well be like its neighbour.
        used = [next((j for j in possible if j >= i), possible[-1]) for i in range(len(arms))]
        sources = [_Source(index, not facts[index].unknown) for index in used]
        count = self.known[select.result].unsigned_bits
        is_narrower = count < max(self.known[arm].unsigned_bits for arm in arms)
        as_it_is = [_Source(i, not self.known[arm].unknown) for i, arm in enumerate(arms)]
        if not is_narrower and resolved == arms and sources == as_it_is:
            return None
        return b.resize(piece(0, count, sources, resolved), width(select.result))


def _selector_facts(choice: Choice, arms: int) -> Facts:
    """What is true of a selector while it chooses one of the arms in a mask."""
    count, first, last = width(choice.selector), trailing_zeros(arms), arms.bit_length() - 1
    if choice.kind is bits.SEL:
        return infer(count, Range(first, last if last < choice.arms - 1 else mask(count)))
    return infer(count, zeros=mask(first), ones=arms if first == last else 0)


def _cheaper_spans(
    always: Assumption, cases: Sequence[Assumption], select: Op
) -> list[tuple[int, int, tuple[_Source, ...]]]:
    """The start, width and sources of each run of bits; nothing, if splitting them does not pay."""
    arms = select.operands[1:]
    if len(arms) > _MAX_COMPARED_ARMS or not 1 < width(select.result) <= _MAX_COMPARED_BITS:
        return []
    plain = [always.wires(arm) for arm in arms]
    views = [[case.wires(arm) for arm in arms] for case in cases]
    if all(view == plain for view in views):
        return []
    columns = zip(*[zip(*view, strict=True) for view in views], strict=True)
    choices = [_fewest_sources(_agreements(column)) for column in columns]
    # Synthesis sees for itself which bits are always equal.
    saved = sum(map(len, map(set, zip(*plain, strict=True)))) - sum(map(len, map(set, choices)))
    spans, start = [], 0
    for sources, run in itertools.groupby(choices):
        spans.append((start, count := len(list(run)), sources))
        start += count
    # A word in pieces is lost to lifting and sharing, so a few bits are not worth it.
    return spans if 2 * saved >= len(spans) and 4 * saved >= start else []


def _agreements(column: Sequence[Sequence[Wire]]) -> tuple[tuple[_Source, int], ...]:
    """Each source of one bit, with a mask of the arms that it can stand in for.

    `column[i][j]` is the bit of arm `j` while arm `i` is chosen.
    """
    own = [wires[index] for index, wires in enumerate(column)]
    served = {}
    for arm, wire in enumerate(own):
        if isinstance(wire, int) and own.index(wire) == arm:
            served[_Source(arm, True)] = sum(1 << i for i, w in enumerate(own) if w == wire)
    for arm in range(len(own)):
        served[_Source(arm, False)] = sum(1 << i for i, w in enumerate(own) if w == column[i][arm])
    return tuple(served.items())


@functools.lru_cache(maxsize=1024)
def _fewest_sources(agreements: tuple[tuple[_Source, int], ...]) -> tuple[_Source, ...]:
    """A source for each arm, with few different ones among them. Constants are preferred."""
    count = sum(not source.is_constant for source, _ in agreements)
    chosen: dict[int, _Source] = {}
    left = mask(count)
    while left:
        source, served = max(agreements, key=lambda option: (option[1] & left).bit_count())
        chosen |= {arm: source for arm in range(count) if (served & left) >> arm & 1}
        left &= ~served
    return tuple(chosen[arm] for arm in range(count))
