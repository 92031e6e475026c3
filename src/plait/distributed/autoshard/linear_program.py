"""The decisions as a mixed-integer linear program.

Each option of a class of decisions is a variable that is 0 or 1. Where a value goes from one class
to another, each pair of layouts has a variable too, whose sums by row and by column are the
options of the two sides. The relaxation of this form is so tight that little branching is needed.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from plait.distributed.autoshard.decisions import Decisions, Floats, Placement, Supply
from plait.distributed.autoshard.strategies import reshard_cost
from plait.distributed.spmd.grid import Integers
from plait.distributed.spmd.layout import Layout
from plait.distributed.spmd.memory import bytes_of
from plait.ir import Type


class LinearSum(NamedTuple):
    """A sum of variables times weights."""

    variables: Integers
    weights: Floats


class Constraint(NamedTuple):
    """The sum of some terms lies between two bounds."""

    terms: LinearSum
    lowest: float
    highest: float


class Link(NamedTuple):
    """Variables of which just one is 1, and the layouts that each stands for at the two ends."""

    variables: Integers
    sources: Integers  # Indices of distinct layouts.
    targets: Integers


class StandardForm(NamedTuple):
    """Minimise `costs @ x`, where `lowest <= matrix @ x <= highest` and `x >= 0`."""

    costs: Floats
    matrix: Any  # One of SciPy's sparse arrays.
    lowest: Floats
    highest: Floats


class LinearProgram:
    """The choice of an option for each decision, as costs and constraints on variables."""

    def __init__(self, decisions: Decisions, classes: Sequence[int], devices: int) -> None:
        self.size = 0
        self._decisions, self.classes, self._devices = decisions, classes, devices
        self._rows: list[Constraint] = []
        self._costs: list[LinearSum] = []
        self._held: list[tuple[int, int, LinearSum]] = []  # Bytes, from one time to another.
        self._links: dict[Hashable, Link] = {}
        self.options: dict[int, Integers] = {}  # By class.
        for decision, costs in enumerate(decisions.costs):
            self._add_decision(classes[decision], costs)
        self.integers = self.size  # The options come first.
        self._add_supplies(decisions.supplies)
        for type, placement, start, end in decisions.lifetimes:
            sizes = _tile_bytes(type, placement.layouts)
            self._held.append((start, end, LinearSum(self._options_of(placement), sizes)))

    def _variables(self, count: int) -> Integers:
        self.size += count
        return np.arange(self.size - count, self.size)

    def _options_of(self, placement: Placement) -> Integers:
        return self.options[self.classes[placement.decision]]

    def _add_decision(self, class_: int, costs: Floats) -> None:
        if class_ not in self.options:
            self.options[class_] = self._variables(len(costs))
            self._rows.append(
                Constraint(LinearSum(self.options[class_], np.ones(len(costs))), 1, 1)
            )
        # What no option can save would only make the gap mean less.
        self._costs.append(LinearSum(self.options[class_], costs - costs.min()))

    def _add_supplies(self, supplies: list[Supply]) -> None:
        repeats = Counter[Hashable]()
        examples: dict[Hashable, Supply] = {}
        for supply in supplies:
            ends = [supply.placement, *(need.placement for need in supply.needs)]
            source, *targets = [(self.classes[end.decision], end.layouts) for end in ends]
            key = supply.type, source, frozenset(targets)
            examples.setdefault(key, supply)
            repeats[key] += supply.needs[0].repeats
            self._add_copies(supply)
        for example, count in zip(examples.values(), repeats.values(), strict=True):
            self._add_reshards(example, count)

    def _add_copies(self, supply: Supply) -> None:
        """Count the memory of a value's copies.

        A copy lives at its need, and since the need before, for which it may have been made.
        """
        start = supply.needs[0].time
        for need in supply.needs:
            link = self._link(supply.placement, need.placement)
            sizes = _copy_bytes(supply.type, supply.placement.layouts, need.placement.layouts)
            terms = LinearSum(link.variables, sizes[link.sources, link.targets])
            self._held.append((start, need.time, terms))
            start = need.time + 1

    def _add_reshards(self, supply: Supply, repeats: int) -> None:
        """Add the cost of making a value's copies.

        Needs that want the same layout pay for it once, so each layout costs their maximum.
        """
        targets = {
            (self.classes[need.placement.decision], need.placement.layouts): need.placement
            for need in supply.needs
        }
        paid: dict[Layout, Integers] = {}
        for target in targets.values():
            link = self._link(supply.placement, target)
            costs = _reshard_costs(
                supply.type, supply.placement.layouts, target.layouts, self._devices
            )[link.sources, link.targets]
            if len(targets) == 1:
                self._costs.append(LinearSum(link.variables, repeats * costs))
                continue
            whole = bytes_of(supply.type)
            for index, layout in enumerate(_distinct(target.layouts)[0]):
                if layout not in paid:
                    paid[layout] = self._variables(1)
                    self._costs.append(LinearSum(paid[layout], np.array([repeats * whole], float)))
                chosen = link.targets == index
                due = LinearSum(link.variables[chosen], costs[chosen] / whole)
                self._rows.append(Constraint(_minus(due, paid[layout]), -math.inf, 0))

    def _link(self, source: Placement, target: Placement) -> Link:
        before, after = self._options_of(source), self._options_of(target)
        sources, targets = _distinct(source.layouts)[1], _distinct(target.layouts)[1]
        if before is after:
            return Link(before, sources, targets)
        if not sources.any():
            return Link(after, np.zeros_like(targets), targets)
        if not targets.any():
            return Link(before, sources, np.zeros_like(sources))
        key = before[0], sources.tobytes(), after[0], targets.tobytes()
        if key not in self._links:
            rows, columns = np.indices((sources.max() + 1, targets.max() + 1)).reshape(2, -1)
            link = self._links[key] = Link(self._variables(len(rows)), rows, columns)
            self._match(link.variables, rows, before, sources)
            self._match(link.variables, columns, after, targets)
        return self._links[key]

    def _match(self, pairs: Integers, ends: Integers, options: Integers, layouts: Integers) -> None:
        for index in range(layouts.max() + 1):
            chosen = pairs[ends == index]
            terms = LinearSum(chosen, np.ones(len(chosen)))
            self._rows.append(Constraint(_minus(terms, options[layouts == index]), 0, 0))

    def memory(self, values: Floats) -> Floats:
        """The bytes that a device holds at each time."""
        changes = np.zeros(self._decisions.duration + 1)
        for start, end, terms in self._held:
            held = values[terms.variables] @ terms.weights
            changes[start] += held
            changes[end + 1] -= held
        return changes.cumsum()[:-1]

    def held_at(self, time: int) -> Floats:
        """The weights that give the bytes held at one time."""
        return self._dense([terms for start, end, terms in self._held if start <= time <= end])

    def _dense(self, sums: list[LinearSum]) -> Floats:
        variables, weights = _joined(sums)
        return np.bincount(variables, weights, self.size).astype(float)

    def arrays(self) -> StandardForm:
        from scipy.sparse import csr_array

        sums = [row.terms for row in self._rows]
        lowest, highest = np.reshape([row[1:] for row in self._rows], (-1, 2)).T
        variables, weights = _joined(sums)
        starts = np.cumsum([0, *(len(terms.variables) for terms in sums)])
        matrix = csr_array((weights, variables, starts), (len(sums), self.size))
        return StandardForm(self._dense(self._costs), matrix, lowest, highest)


def _minus(terms: LinearSum, variables: Integers) -> LinearSum:
    return _joined([terms, LinearSum(variables, -np.ones(len(variables)))])


def _joined(sums: Sequence[LinearSum]) -> LinearSum:
    variables = np.concatenate([np.zeros(0, np.int64), *(terms.variables for terms in sums)])
    return LinearSum(variables, np.concatenate([np.zeros(0), *(terms.weights for terms in sums)]))


@lru_cache(maxsize=4096)
def _distinct(layouts: tuple[Layout, ...]) -> tuple[tuple[Layout, ...], Integers]:
    """The different layouts, and each layout's index among them."""
    indices = {layout: index for index, layout in enumerate(dict.fromkeys(layouts))}
    return tuple(indices), np.array([indices[layout] for layout in layouts])


@lru_cache(maxsize=4096)
def _tile_bytes(type: Type, layouts: tuple[Layout, ...]) -> Floats:
    return np.array([bytes_of(layout.local_type(type)) for layout in layouts], float)


@lru_cache(maxsize=4096)
def _copy_bytes(type: Type, sources: tuple[Layout, ...], targets: tuple[Layout, ...]) -> Floats:
    """The bytes of the copy that each pair of distinct layouts needs."""
    before, after = _distinct(sources)[0], _distinct(targets)[0]
    return np.where([[a != b for b in after] for a in before], _tile_bytes(type, after), 0.0)


@lru_cache(maxsize=4096)
def _reshard_costs(
    type: Type, sources: tuple[Layout, ...], targets: tuple[Layout, ...], devices: int
) -> Floats:
    """The cost of resharding between each pair of distinct layouts."""
    before, after = _distinct(sources)[0], _distinct(targets)[0]
    return np.array([[reshard_cost(type, a, b, devices) for b in after] for a in before], float)
