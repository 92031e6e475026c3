"""Solves the linear program within a limit on memory, with SciPy's `milp`.

A large program is solved for one part of the mesh at a time, while the others stay as they are.
Each solve relaxes the integers first, and then branches only among the options that came up.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Hashable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from plait.distributed.autoshard.decisions import Decisions, Floats
from plait.distributed.autoshard.likeness import classes_of_decisions, numbered
from plait.distributed.autoshard.linear_program import LinearProgram
from plait.distributed.autoshard.space import SearchSpace
from plait.distributed.autoshard.strategies import Strategy
from plait.distributed.spmd.grid import Integers
from plait.distributed.spmd.layout import Digits, Layout, boundaries, joined, refined
from plait.errors import PlaitError

Mask = NDArray[np.bool_]

_MOST_AT_ONCE = 8_000  # Variables that are worth solving for together.
_MOST_VARIABLES = 10 * _MOST_AT_ONCE  # One part of a mesh of two takes about a tenth.
_MOST_TURNS = 4
_GAP = 0.002  # An answer this near to the best is good enough.
_ROUNDING_ERROR = 1e-6
_MOST_NODES = 50  # Not a time, so that the answer is the same on any machine.
_LARGEST_COST = 1e4  # Costs are scaled to suit the solver's tolerances.
_PENALTY = 1e3 * _LARGEST_COST  # For going over the limit by as much as the largest tensor.


class Solution(NamedTuple):
    """An option for each decision, with the cost and the memory that they are estimated to have."""

    options: tuple[int, ...]  # By decision.
    cost: float
    memory: Floats  # By time.


class Solver:
    """Solves the linear program, one part of the mesh at a time if the whole is too large."""

    def __init__(self, decisions: Decisions, space: SearchSpace) -> None:
        self._decisions, self._space = decisions, space
        self._program = _finest_program(decisions, space)
        self._arrays = self._program.arrays()
        self._held_at = lru_cache(maxsize=None)(self._program.held_at)

    def unlimited(self) -> Solution:
        start = (0,) * len(self._decisions.options)
        orders = itertools.permutations(self._parts())
        found = [self._descend(start, order, math.inf, ()) for order in orders]
        return min(found, key=lambda solution: solution.cost)

    def within(self, limit: float, times: Collection[int], start: Solution) -> Solution:
        """The cheapest solution that holds at most `limit` bytes at these times, or the nearest."""
        return self._descend(start.options, self._parts(), limit, times)

    def _parts(self) -> tuple[Digits, ...]:
        parts = self._space.cuts[0]
        if self._program.size > _MOST_AT_ONCE and parts:
            return parts
        return (joined(itertools.chain(*parts)),)

    def _descend(
        self,
        options: tuple[int, ...],
        parts: tuple[Digits, ...],
        limit: float,
        times: Collection[int],
    ) -> Solution:
        """Take the parts in turn, until one has nothing to gain."""
        held = np.array([self._held_at(time) for time in sorted(times)])
        held = held.reshape(len(times), self._program.size)
        best = math.inf
        turns = _MOST_TURNS if len(parts) > 1 else 1
        for part in itertools.islice(itertools.cycle(parts), turns):
            near = self._options_near(options, part)
            values, objective = self._solve(near, held, limit, is_integral=False)
            came_up = values[: self._program.integers] > _ROUNDING_ERROR
            if came_up.sum() > len(self._program.options):
                current = self._options_near(options, ())
                values, objective = self._solve(came_up | current, held, limit, is_integral=True)
            options = self._options_in(values)
            if objective >= best * (1 - _GAP):
                break
            best = objective
        cost = float(self._arrays.costs @ values)
        return Solution(options, cost, self._program.memory(values.round()))

    def _options_near(self, options: tuple[int, ...], part: Digits) -> Mask:
        """Those that differ from the given ones only along one part of the mesh."""
        near = np.zeros(self._program.integers, bool)
        for class_, option, strategies in zip(
            self._program.classes, options, self._decisions.options, strict=True
        ):
            rest = _apart_from(strategies, part)
            near[self._program.options[class_]] = rest == rest[option]
        return near

    def _options_in(self, values: Floats) -> tuple[int, ...]:
        program = self._program
        return tuple([int(values[program.options[class_]].argmax()) for class_ in program.classes])

    def _solve(
        self, options: Mask, held: Floats, limit: float, *, is_integral: bool
    ) -> tuple[Floats, float]:
        """Solve with only some options allowed. One more variable pays for going over the limit."""
        from scipy.optimize import LinearConstraint, milp
        from scipy.sparse import block_array

        costs, matrix, lowest, highest = self._arrays
        kept = self._variables_left(options).nonzero()[0]
        unit = held.max(initial=1)
        rows = block_array(
            [[matrix[:, kept], None], [held[:, kept] / unit, -np.ones((len(held), 1))]]
        )
        lowest = np.append(lowest, np.full(len(held), -math.inf))
        highest = np.append(highest, np.full(len(held), limit / unit))
        answer = milp(
            np.append(costs[kept] * _LARGEST_COST / costs.max(initial=1), _PENALTY),
            integrality=np.append(kept < len(options), False) & is_integral,
            constraints=LinearConstraint(rows, lowest, highest),
            options={"mip_rel_gap": _GAP, "node_limit": _MOST_NODES},
        )
        if answer.x is None:
            raise PlaitError(f"the solver found no plan: {answer.message}")
        values = np.zeros(len(costs))
        values[kept] = answer.x[:-1]
        return values, answer.fun

    def _variables_left(self, options: Mask) -> Mask:
        """Which variables these options leave in play.

        A pair of layouts is ruled out if it is to sum to options that all are.
        """
        _, matrix, lowest, _ = self._arrays
        left = np.append(options, np.ones(self._program.size - len(options), bool))
        sums_to_nothing = (lowest == 0) & ((matrix < 0) @ left == 0)
        return np.asarray(left & (sums_to_nothing @ (matrix > 0) == 0))


def _finest_program(decisions: Decisions, space: SearchSpace) -> LinearProgram:
    """The linear program that makes as many decisions apart as the solver can afford."""
    most = _MOST_VARIABLES if len(space.cuts[0]) > 1 else _MOST_AT_ONCE
    *finer, coarsest = classes_of_decisions(decisions)
    classes = next((each for each in finer if _size(decisions, each) <= most), coarsest)
    return LinearProgram(decisions, classes, space.mesh.size)


def _size(decisions: Decisions, classes: list[int]) -> int:
    """About how many variables the program would have."""
    links = {
        (classes[a.decision], classes[b.decision]): len({*a.layouts}) * len({*b.layouts})
        for _, a, needs in decisions.supplies
        for b, *_ in needs
    }
    return sum(size for (source, target), size in links.items() if source != target)


@lru_cache(maxsize=4096)
def _apart_from(strategies: tuple[Strategy, ...], part: Digits) -> Integers:
    """A number for each strategy, equal for those that differ only along the part."""

    def rest(layout: Layout) -> Hashable:
        pieces = [refined(digits, boundaries(part)) for digits in layout.dims]
        return tuple(
            joined(d for d in dim if all(map(d.is_independent_of, part))) for dim in pieces
        )

    return np.array(numbered(tuple(map(rest, s.operands + s.results)) for s in strategies))
