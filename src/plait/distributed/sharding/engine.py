"""Runs steps until no sharding changes. It knows rules and directions, and no op."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from plait.dialects.sdy import Sharding
from plait.distributed.sharding.priorities import OpPriority, Role, direction_at
from plait.distributed.sharding.steps import Behaviour, PropagationStep
from plait.distributed.sharding.strategies import ConflictStrategy, Direction, StepPolicy, step
from plait.ir import Value

Shardings = tuple[Sharding | None, ...]


class Change(NamedTuple):
    """A step that saw `before` gave `after` to its tensor at `position`."""

    step: PropagationStep
    before: Shardings
    position: int
    after: Sharding


class _Outcomes(dict[Shardings, Sequence[tuple[int, Sharding]]]):
    """What steps with one policy do, worked out once for each set of shardings.

    Models repeat their layers, so nearly every step is a look-up.
    """

    def __init__(
        self, strategy: ConflictStrategy, policy: StepPolicy, known: dict[Sharding, Sharding]
    ) -> None:
        self.strategy, self.policy, self.known = strategy, policy, known

    def __missing__(self, shardings: Shardings) -> Sequence[tuple[int, Sharding]]:
        # Equal shardings are made one object, so that comparing them is comparing addresses.
        changes = step(self.strategy, self.policy, shardings)
        outcome = self[shardings] = [(i, self.known.setdefault(new, new)) for i, new in changes]
        return outcome


class Engine:
    """Takes propagation steps until none changes a sharding.

    Grows `shardings` in place. Steps only add axes, so this ends.
    """

    def __init__(
        self,
        shardings: dict[Value, Sharding],
        steps: Sequence[PropagationStep],
        result_steps: Sequence[PropagationStep],
        groups: Mapping[Value, Sequence[Value]],
        *,
        conservative: bool,
        allow_sideways: bool,
    ) -> None:
        self.shardings = shardings
        self.history: list[Change] = []
        self._steps, self._result_steps, self._groups = steps, result_steps, groups
        self._conservative, self._allow_sideways = conservative, allow_sideways
        self._known: dict[Sharding, Sharding] = {}
        self._outcomes: dict[tuple[ConflictStrategy, StepPolicy], _Outcomes] = {}
        self._alike: defaultdict[Behaviour, list[PropagationStep]] = defaultdict(list)
        for each in (*steps, *result_steps):
            self._alike[each.behaviour].append(each)
        self._affected = _affected_steps(steps)

    def run(self, strategy: ConflictStrategy, stage: OpPriority) -> None:
        """Reach a fixed point, taking steps in program order and following each change first."""
        active: dict[PropagationStep, _Outcomes] = {}
        for behaviour, steps in self._alike.items():
            policy = self._policy(behaviour, stage)
            if any(policy.directions):
                fresh = _Outcomes(strategy, policy, self._known)
                active |= dict.fromkeys(steps, self._outcomes.setdefault((strategy, policy), fresh))
        self._tie_results(active)
        # A dict is a stack on which each step stands at most once.
        pending = {each: active[each] for each in reversed(self._steps) if each in active}
        while pending:
            current, outcomes = pending.popitem()
            for value in self._take(current, outcomes):
                for other in self._affected.get(value, ()):
                    if other is not current and other in active:
                        pending[other] = active[other]
        self._tie_results(active)

    def _tie_results(self, active: Mapping[PropagationStep, _Outcomes]) -> None:
        for each in self._result_steps:
            self._take(each, active[each])

    def _policy(self, behaviour: Behaviour, stage: OpPriority) -> StepPolicy:
        rule, role, shares_operands, only_direction, is_edge = behaviour
        if only_direction is None:
            directions = [direction_at(stage, role, shares_operands, f) for f in rule.factors]
        else:
            directions = [only_direction] * len(rule.factors)
        pairs = zip(rule.factors, directions, strict=True)
        unblocked = tuple([Direction.NONE if factor.is_blocked else way for factor, way in pairs])
        conservative = self._conservative and not is_edge
        return StepPolicy(
            rule, unblocked, role is Role.ELEMENTWISE, conservative, self._allow_sideways
        )

    def _take(self, current: PropagationStep, outcomes: _Outcomes) -> Sequence[Value]:
        """Take a step, and give the values that it changed."""
        before = seen_by(current, self.shardings)
        changed: list[Value] = []
        for position, sharding in outcomes[before]:
            self.history.append(Change(current, before, position, sharding))
            if current.boundary and position == len(before) - 1:
                sharding = current.boundary.to_owner(sharding)
            value = current.tensors[position]
            for member in self._groups.get(value, (value,)):
                self.shardings[member] = sharding
                changed.append(member)
        return changed


def seen_by(current: PropagationStep, shardings: Mapping[Value, Sharding]) -> Shardings:
    """The shardings of a step's tensors, all in the terms of its operands."""
    seen = tuple(map(shardings.get, current.tensors))
    if current.boundary and seen[-1]:
        return (*seen[:-1], current.boundary.to_sources(seen[-1]))
    return seen


def _affected_steps(steps: Iterable[PropagationStep]) -> dict[Value, list[PropagationStep]]:
    """What to put on the stack when a value changes: its maker, then its users, last to first."""
    makers: dict[Value, PropagationStep] = {}
    users: defaultdict[Value, list[PropagationStep]] = defaultdict(list)
    for each in steps:
        operand_count = len(each.behaviour.rule.operands)
        for value in each.tensors[:operand_count]:
            users[value].append(each)
        for value in each.tensors[operand_count:]:
            makers[value] = each
    for value, maker in makers.items():
        users[value].append(maker)
    return {value: found[::-1] for value, found in users.items()}
