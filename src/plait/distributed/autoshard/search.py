"""Looks for the fastest plan that fits: solve, partition, measure, correct the limit, and again.

The linear program only estimates memory, since it foresees neither fusion nor how the partitioner
orders and shares its copies. The limit that counts is on the peak of the compiled program.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from plait.distributed.autoshard.decisions import Decisions
from plait.distributed.autoshard.solver import Solution, Solver
from plait.distributed.autoshard.timeline import Timeline
from plait.distributed.autoshard.writing import with_shardings
from plait.ir import Module

PeakMeter = Callable[[Module], int]  # The most bytes that a device holds while it runs a module.

_MOST_ROUNDS = 5
_SHRINKING_ROUNDS = 2
_NEAR = 0.01  # A share of the cost or of the limit that is not worth another round.
_STRETCHES = 6  # Memory is limited at the worst time in each of this many parts of the program.


class MeasuredPlan(NamedTuple):
    """A solution, its sharded module, and the peak memory of that when it is compiled."""

    module: Module
    solution: Solution
    peak: int

    @property
    def error(self) -> float:
        """By how much the solver's estimate of the peak fell short."""
        return self.peak - float(self.solution.memory.max(initial=0))


class ShardingSearch:
    """Finds shardings for one function. It measures each solution once."""

    def __init__(self, timeline: Timeline, peak_of: PeakMeter, seconds: float) -> None:
        self._deadline = time.process_time() + seconds  # So a busy machine gets the same plan.
        self._timeline = timeline
        self._peak_of = peak_of
        self._decisions = Decisions(timeline)
        self._solver = Solver(self._decisions, timeline.space)
        self._plans: dict[tuple[int, ...], MeasuredPlan] = {}

    def fastest_module(self) -> Module:
        return self._written(self._solver.unlimited())

    def best_plan(self, limit: float) -> MeasuredPlan:
        """The fastest plan found that fits; if none does, the smallest.

        The smallest does not depend on the limit, so asking for its peak always succeeds.
        """
        fastest = self._measured(self._solver.unlimited())
        if fastest.peak <= limit:
            return fastest
        if fitting := [plan for plan in self._approaching(limit, fastest) if plan.peak <= limit]:
            return min(fitting, key=lambda plan: plan.solution.cost)
        smallest = fastest
        for plan in self._shrinking(fastest):
            if plan.peak <= limit:
                return plan
            smallest = min(smallest, plan, key=lambda plan: plan.peak)
        return smallest

    def _approaching(self, limit: float, fastest: MeasuredPlan) -> Iterator[MeasuredPlan]:
        """Yield plans that come ever nearer the limit.

        Each round allows for how wrong the last estimate was.
        """
        times: set[int] = set()
        plan, margin = fastest, 0.0
        for _ in range(_MOST_ROUNDS):
            if time.process_time() > self._deadline:
                return
            times.update(_worst_times(plan.solution))
            target = limit - plan.error - margin
            previous, plan = plan, self._measured(self._solver.within(target, times, plan.solution))
            yield plan
            could_rise = previous.error + margin - plan.error > _NEAR * limit
            if plan.peak <= limit:
                if not could_rise or plan.solution.cost <= (1 + _NEAR) * fastest.solution.cost:
                    return
                margin /= 2
            elif plan.solution.memory[list(times)].max(initial=0) <= target + 1:
                # Without a margin, a plan that is slightly too large could keep coming back.
                margin = 2 * margin + _NEAR * limit / 2
            elif not could_rise:
                return  # The target is out of reach.

    def _shrinking(self, plan: MeasuredPlan) -> Iterator[MeasuredPlan]:
        times: set[int] = set()
        for _ in range(_SHRINKING_ROUNDS):
            times.update(_worst_times(plan.solution))
            plan = self._measured(self._solver.within(0, times, plan.solution))
            yield plan

    def _measured(self, solution: Solution) -> MeasuredPlan:
        if solution.options not in self._plans:
            module = self._written(solution)
            self._plans[solution.options] = MeasuredPlan(module, solution, self._peak_of(module))
        return self._plans[solution.options]

    def _written(self, solution: Solution) -> Module:
        return with_shardings(self._timeline, self._decisions, solution.options)


def _worst_times(solution: Solution) -> list[int]:
    stretches = np.array_split(np.arange(len(solution.memory)), _STRETCHES)
    return [int(times[solution.memory[times].argmax()]) for times in stretches if len(times)]
