"""Looks for the fastest plan that fits: solve, partition, measure, correct the limit, and again.

The linear program only estimates memory, since the partitioner orders and shares some copies in
its own way. The limit that counts is on `peak_bytes` of the program that it really makes.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from plait.autoshard.decisions import Decisions
from plait.autoshard.solver import Solution, Solver
from plait.autoshard.timeline import Timeline
from plait.autoshard.writing import with_shardings
from plait.ir import Module
from plait.spmd.memory import peak_bytes
from plait.spmd.program import partition_propagated, propagated

_MOST_ROUNDS = 5
_SHRINKING_ROUNDS = 2
_STRETCHES = 6  # Memory is limited at the worst time in each of this many parts of the program.


class Plan(NamedTuple):
    module: Module
    solution: Solution
    peak: int


class Search:
    def __init__(self, timeline: Timeline, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds
        self._timeline = timeline
        self._decisions = Decisions(timeline)
        self._solver = Solver(self._decisions, timeline.space)
        self._plans: dict[tuple[int, ...], Plan] = {}

    def best_plan(self, limit: float) -> Plan:
        """The fastest plan found that fits; if none does, the smallest.

        The smallest does not depend on the limit, so asking for its peak always succeeds.
        """
        fastest = self._measured(self._solver.unlimited())
        if fastest.peak <= limit:
            return fastest
        for plan in self._approaching(limit, fastest):
            if plan.peak <= limit:
                return plan
        return min(self._shrinking(fastest), key=lambda plan: plan.peak)

    def _approaching(self, limit: float, plan: Plan) -> Iterator[Plan]:
        """Each round allows for how far the last estimate fell short."""
        times: set[int] = set()
        for round in range(_MOST_ROUNDS):
            if time.monotonic() > self._deadline:
                return
            times.update(_worst_times(plan.solution))
            # The margin grows, since a plan that is a little too large often comes back otherwise.
            margin = limit * (2**round - 1) / 100
            target = limit - (plan.peak - plan.solution.memory.max(initial=0)) - margin
            plan = self._measured(self._solver.within(target, times, plan.solution))
            yield plan
            if plan.solution.memory[list(times)].max(initial=0) > target + 1 and round:
                return

    def _shrinking(self, plan: Plan) -> Iterator[Plan]:
        yield plan
        times: set[int] = set()
        for _ in range(_SHRINKING_ROUNDS):
            times.update(_worst_times(plan.solution))
            plan = self._measured(self._solver.within(0, times, plan.solution))
            yield plan

    def _measured(self, solution: Solution) -> Plan:
        if solution.options not in self._plans:
            module = with_shardings(self._timeline, self._decisions, solution.options)
            peak = peak_bytes(partition_propagated(propagated(module)).module)
            self._plans[solution.options] = Plan(module, solution, peak)
        return self._plans[solution.options]


def _worst_times(solution: Solution) -> list[int]:
    stretches = np.array_split(np.arange(len(solution.memory)), _STRETCHES)
    return [int(times[solution.memory[times].argmax()]) for times in stretches if len(times)]
