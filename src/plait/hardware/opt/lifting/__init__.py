"""Select lifting on bits: does it pay, and doing it.

Whether a lift is legal is in `legality`, which rests on `properties` and `analysis.hotness`.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Hashable, Sequence

from plait.dialects import bits
from plait.dialects.bits import width
from plait.dialects.bits.builder import BitsBuilder
from plait.dialects.bits.names import is_chosen
from plait.hardware.analysis.costs import Budget, Timing, area
from plait.hardware.analysis.hotness import hotness
from plait.hardware.opt.lifting.legality import Legality, legality
from plait.hardware.opt.lifting.properties import identity
from plait.ir import BitsType, Module, Op, Region, Value
from plait.opt.rewrite import count_uses
from plait.opt.select_lifting.candidates import Candidate, find_candidates
from plait.opt.select_lifting.decisions import Decision
from plait.opt.select_lifting.rounds import lift_in_rounds

_MAX_OPERANDS = 8  # In a wider op, only the first is tried, so that the search stays linear.
_WHOLE_RATE = 8  # A lift that saves a third of all the area may nearly double the longest path.
_PARTIAL_RATE = 2


def lift_selects(module: Module, log: list[Decision] | None = None) -> Module:
    """Lift like ops through XLS's three selects, where that is legal and pays.

    `log` receives each lift that was made, and each that was still refused at the end.
    """
    return module.map_bodies(lambda body: lift_in_body(body, log))


def lift_in_body(body: Region, log: list[Decision] | None, is_lowered: bool = False) -> Region:
    """`lift_selects`, for one function. All its lifts share one budget of delay.

    In a lowered body, selects must stay on bits, so no lift chooses among tuples or arrays.
    """
    lifter = functools.partial(CircuitLifter, budget=Budget(body), is_lowered=is_lowered)
    return lift_in_rounds(body, lifter, BitsBuilder, log)


class CircuitLifter:
    """Decides on the selects of one region."""

    def __init__(self, region: Region, budget: Budget, is_lowered: bool) -> None:
        self.region, self.budget, self.is_lowered = region, budget, is_lowered
        self.has_lifted = False
        self.hotness = functools.cache(hotness)

    @functools.cached_property
    def uses(self) -> Counter[Value]:
        return count_uses(self.region)

    @functools.cached_property
    def timing(self) -> Timing:
        return self.budget.timing(self.region)

    def candidates(self, op: Op) -> list[Candidate]:
        if self.has_lifted:  # Ops come in order, so each sees the delay of the lifts before it.
            self.timing.update(op)
        if op.kind not in bits.SELECTS:
            return []
        return find_candidates(op, self._likeness, lambda *place: identity(*place) is not None)

    def _likeness(self, op: Op, position: int) -> Hashable | None:
        """Equal for operands that one select can choose among; None for one that must stay."""
        type = op.operands[position].type
        if position and len(op.operands) > _MAX_OPERANDS:
            return None
        if self.is_lowered and not isinstance(type, BitsType):
            return None
        return "any width" if _can_widen(op, position) else type

    def decide(self, candidate: Candidate) -> Decision:
        if legality(candidate, self.hotness) is Legality.ILLEGAL:
            reason = "the selector can be multi-hot, and the op does not distribute over OR"
            return Decision.about(candidate, False, reason)
        return Decision.about(candidate, *self.pays(candidate))

    def pays(self, candidate: Candidate) -> tuple[bool, str]:
        """Try the lift aside, and weigh the ops that it makes against those that it frees."""
        trial, select = BitsBuilder(), candidate.select
        lifted = self.lift(trial, candidate)
        uses = Counter(candidate.replaced)
        freed = [arm.op for arm, count in uses.items() if arm.op and self.uses[arm] == count]
        saving = area([select, *freed]) - area(trial.ops)
        if saving < 1:
            all_freed = len(freed) == len(uses)
            return False, "it saves no area" if all_freed else "the arms have other users"
        ready = self.timing.ready_after(trial.ops, lifted)
        path = ready + self.timing.remaining[select.result]
        # A whole lift leaves no select behind it, so its saving is the surer.
        is_affordable = self.budget.affords(
            path, saving, _WHOLE_RATE if candidate.is_whole else _PARTIAL_RATE
        )
        if path > self.timing.longest and not is_affordable:
            growth = f"from {self.timing.longest:g} gates to {path:g}"
            return False, f"the longest path would grow {growth}"
        self.budget.saved += saving
        self.timing.ready[select.result], self.has_lifted = ready, True
        return True, f"it saves {saving / self.timing.area:.1%} of the area"

    def lift(self, builder: BitsBuilder, candidate: Candidate) -> Value:
        """Build what replaces the select."""
        model, choices = candidate.model, _choices(builder, candidate)
        if candidate.select.kind is bits.ONE_HOT_SEL:
            return self._lift_one_hot(builder, candidate, choices)
        kind, selector, arms = candidate.select.kind, candidate.selector, candidate.arms
        # Where another arm is chosen, any operand will do.
        filled, last = [], next(iter(choices.values()))
        for index in range(len(arms)):
            filled.append(last := choices.get(index, last))
        lifted = _remake(
            builder, model, candidate.operands_with(builder.apply(kind, selector, *filled))
        )
        if candidate.is_whole:
            return lifted
        return builder.apply(
            kind, selector, *[lifted if i in choices else arm for i, arm in enumerate(arms)]
        )

    def name_after(self, select: Op) -> str:
        return select.result.name if is_chosen(select.result.name) else ""

    def _lift_one_hot(
        self, builder: BitsBuilder, candidate: Candidate, choices: dict[int, Value]
    ) -> Value:
        selector = candidate.selector
        own = selector if candidate.is_whole else builder.gather(selector, list(choices))
        choice = builder.apply(bits.ONE_HOT_SEL, own, *choices.values())
        lifted = _remake(builder, candidate.model, candidate.operands_with(choice))
        if candidate.is_whole and legality(candidate, self.hotness) is Legality.PLAIN:
            return lifted
        others = {i: arm for i, arm in enumerate(candidate.arms) if i not in choices}
        outer = builder.concat(
            builder.any(own), *[builder.bit(selector, i) for i in reversed(others)]
        )
        return builder.apply(bits.ONE_HOT_SEL, outer, *others.values(), lifted)


def _can_widen(op: Op, position: int) -> bool:
    """Whether extending this operand leaves the result as it is."""
    if op.kind in (bits.UMUL, bits.SMUL):
        return True
    return position > 0 and op.kind in (*bits.SHIFTS, bits.DYNAMIC_BIT_SLICE, bits.ARRAY_INDEX)


def _choices(builder: BitsBuilder, candidate: Candidate) -> dict[int, Value]:
    """The operand of each arm, all of one type."""
    model, position = candidate.model, candidate.position
    operands = list(dict.fromkeys(v for v in candidate.alternatives.values() if v is not None))
    alike: dict[Value | None, Value] = {operand: operand for operand in operands}
    if isinstance(operands[0].type, BitsType):
        widest = max(map(width, operands))
        alike = {v: builder.resize(v, widest, model.kind is bits.SMUL) for v in operands}
        if None in candidate.alternatives.values():
            alike[None] = builder.literal(identity(model, position) or 0, widest)
    return {index: alike[operand] for index, operand in candidate.alternatives.items()}


def _remake(builder: BitsBuilder, model: Op, operands: Sequence[Value]) -> Value:
    # An index was known to be in bounds only for the model's own operands.
    attributes = {k: v for k, v in model.attributes.items() if k != "assumed_in_bounds"}
    return builder.create(model.kind, operands, attributes, types=model.types)[0]
