"""Boils a timeline down to a few decisions, and the costs and bytes that follow from them.

Only products, arguments and the like get a decision of their own. Any other op *follows* one: it
runs in the layout that its operand has or, if it makes more than it reads, that its user needs.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from plait.dialects import sdy
from plait.dialects import stablehlo as hlo
from plait.distributed.autoshard.space import SearchSpace
from plait.distributed.autoshard.strategies import Strategy, Task, all_strategies, matching_strategy
from plait.distributed.autoshard.timeline import Computation, Handover, Timeline
from plait.distributed.sharding.editing import Use
from plait.distributed.spmd.layout import Layout
from plait.distributed.spmd.memory import bytes_of
from plait.distributed.spmd.partitioner import PRODUCTS
from plait.distributed.spmd.store import GATHERED_BYTES_KEPT
from plait.ir import TensorType, Trait, Type, Value

Floats = NDArray[np.float64]

_DECIDING = (*PRODUCTS, hlo.GATHER, hlo.SCATTER, hlo.SORT, hlo.FFT)
_PRODUCTS_SHARING_A_COPY = 4  # However large it is, as the three of an attention layer do.


class Placement(NamedTuple):
    """A layout that depends on a decision."""

    decision: int
    layouts: tuple[Layout, ...]  # For each of its options.


class LayoutUse(NamedTuple):
    """A value is needed in a layout, which may not be the one that it has."""

    placement: Placement
    time: int
    repeats: int
    use: Use | None  # Where to ask for the layout. Handovers and constraints ask for themselves.


class Supply(NamedTuple):
    """A value, and needs of it that come so close together that they can share a copy."""

    type: Type
    placement: Placement
    needs: list[LayoutUse]


class Lifetime(NamedTuple):
    """A value that is in memory from the time `start` to the time `end`."""

    type: Type
    placement: Placement
    start: int
    end: int


class Decisions:
    """The decisions of a timeline, and how each value's layout depends on one of them."""

    def __init__(self, timeline: Timeline) -> None:
        self.options: list[tuple[Strategy, ...]] = []  # By decision: its leading op's strategies,
        self.costs: list[Floats] = []  # and what each costs that op and its followers.
        self.placements: dict[Value, Placement] = {}
        self.duration = len(timeline.events)
        self._timeline = timeline
        self._needs: defaultdict[Value, list[LayoutUse]] = defaultdict(list)
        self._births: dict[Value, int] = {}
        self._follow_users(self._follow_operands())
        self.supplies = self._supplies()
        self.lifetimes = [
            Lifetime(value.type, self.placements[value], start, end)
            for value, start in self._births.items()
            if (end := timeline.last_uses.get(value, -1)) >= start
        ]

    def _follow_operands(self) -> list[tuple[int, Computation | Handover]]:
        """Place what can be placed going forward, and give the events that are left."""
        waiting: list[tuple[int, Computation | Handover]] = []
        moments = _optimiser_state(self._timeline)
        updated_sizes = {_largest((value,)) for value in self._timeline.replaced.values()}
        for time, event in enumerate(self._timeline.events):
            if isinstance(event, Handover) or not moments.isdisjoint(event.results):
                waiting.append((time, event))
            elif _has_own_choices(event, updated_sizes):
                self._decide(time, event)
            elif (position := self._operand_to_follow(event)) is not None:
                self._follow(time, event, position, self.placements[event.operands[position]])
            elif _largest(event.results) >= _largest(event.operands):
                waiting.append((time, event))
            else:
                self._decide(time, event)
        return waiting

    def _operand_to_follow(self, step: Computation) -> int | None:
        """The newest of the largest operands, among those that have a choice of layouts."""
        largest = _largest(step.operands + step.results)
        births = {
            position: self._births[value]
            for position, value in enumerate(step.operands)
            if value in self.placements
            and len(self.placements[value].layouts) > 1
            and value.tensor.size == largest
        }
        return max(births, key=births.__getitem__, default=None)

    def _follow_users(self, waiting: list[tuple[int, Computation | Handover]]) -> None:
        late: list[tuple[int, Handover]] = []
        for time, event in reversed(waiting):
            if isinstance(event, Handover):
                if event.target in self.placements:
                    self._hand_over(time, event)
                else:
                    late.append((time, event))
            elif needs := self._needs[event.results[0]]:
                last = max(needs, key=lambda need: need.time)
                self._follow(time, event, len(event.operands), last.placement)
            else:
                self._decide(time, event)
        for time, handover in late:
            if handover.target in self.placements:
                self._hand_over(time, handover)

    def _hand_over(self, time: int, handover: Handover) -> None:
        need = LayoutUse(self.placements[handover.target], time, handover.repeats, None)
        self._needs[handover.source].append(need)

    def _decide(self, time: int, step: Computation) -> None:
        strategies = all_strategies(step.task, self._timeline.space)
        self.options.append(strategies)
        self.costs.append(np.zeros(len(strategies)))
        self._place(time, step, len(self.options) - 1, strategies)

    def _follow(self, time: int, step: Computation, position: int, lead: Placement) -> None:
        strategies = _following(step.task, position, lead.layouts, self._timeline.space)
        self._place(time, step, lead.decision, strategies)

    def _place(
        self, time: int, step: Computation, decision: int, options: Sequence[Strategy]
    ) -> None:
        self.costs[decision] += step.repeats * np.array([option.cost for option in options])
        for position, value in enumerate(step.operands):
            placement = Placement(decision, tuple([o.operands[position] for o in options]))
            use = Use(step.op, position) if step.op and step.op.kind not in sdy.IDENTITIES else None
            self._needs[value].append(LayoutUse(placement, time, step.repeats, use))
        for position, value in enumerate(step.results):
            if isinstance(value.type, TensorType):
                layouts = tuple([option.results[position] for option in options])
                self.placements[value], self._births[value] = Placement(decision, layouts), time

    def _supplies(self) -> list[Supply]:
        """The copies that values need in other layouts.

        Values that have no placement are made on demand, and cost nothing to supply.
        """
        supplies: list[Supply] = []
        clock = _copy_clock(self._timeline)
        for value, placement in self.placements.items():
            needs = [need for need in self._needs[value] if need.placement != placement]
            supplies += [Supply(value.type, placement, run) for run in _sharing(needs, clock)]
        return supplies


def _sharing(needs: list[LayoutUse], clock: Floats) -> list[list[LayoutUse]]:
    """The needs in order of time, in runs that can share a copy."""

    def can_share(first: LayoutUse, later: LayoutUse) -> bool:
        is_kept = clock[later.time] - clock[first.time] <= GATHERED_BYTES_KEPT
        return bool(is_kept) and later.repeats == first.repeats

    runs: list[list[LayoutUse]] = []
    for need in sorted(needs, key=lambda need: need.time):
        if runs and can_share(runs[-1][0], need):
            runs[-1].append(need)
        else:
            runs.append([need])
    return runs


@lru_cache(maxsize=8192)
def _following(
    task: Task, position: int, layouts: tuple[Layout, ...], space: SearchSpace
) -> tuple[Strategy, ...]:
    return tuple([matching_strategy(task, position, layout, space) for layout in layouts])


def _has_own_choices(step: Computation, updated_sizes: set[int]) -> bool:
    """Whether the op needs a decision, as a gradient's sum does, since it could be scattered."""
    if step.op is None or step.op.kind in _DECIDING or any(step.task.written):
        return True
    return step.op.kind is hlo.REDUCE and _largest(step.results) in updated_sizes


def _largest(values: tuple[Value, ...]) -> int:
    return max((v.type.size for v in values if isinstance(v.type, TensorType)), default=0)


def _optimiser_state(timeline: Timeline) -> set[Value]:
    """Arguments that are only updated element by element. They lie as their updates do."""
    state = {value for value in timeline.replaced.values() if timeline.table[value] is None}
    for event in timeline.events:
        if isinstance(event, Computation) and event.op:
            kind = event.op.kind
            if Trait.ELEMENTWISE not in kind.traits or kind is hlo.CONVERT:
                state.difference_update(event.operands)
    return state


def _copy_clock(timeline: Timeline) -> Floats:
    """By each time, how many bytes may have been gathered, pushing older copies out."""
    gathered = [
        sum(bytes_of(value.type) for value in event.operands)
        if isinstance(event, Computation) and event.task.problem.is_product
        else 0
        for event in timeline.events
    ]
    return np.minimum(gathered, GATHERED_BYTES_KEPT / _PRODUCTS_SHARING_A_COPY).cumsum()
