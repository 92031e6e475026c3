"""Shares one unit between two ops whose results are never needed together."""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from plait.dialects import bits
from plait.dialects.bits import width
from plait.dialects.bits.builder import BitsBuilder
from plait.hardware.analysis.costs import Budget, Timing, area, cost
from plait.hardware.opt.exclusion import Choice, find_guards
from plait.hardware.opt.sweeps import Sweep
from plait.hardware.opt.units import RECASTS, family
from plait.ir import BitsType, Op, Region, Trait, Value

_MAX_ROUNDS = 6  # Each merges pairs, so this many can merge 64 ops.
_PARTNERS_TRIED = 6
_MAX_ARMS = 64
_MAX_SEARCH = 200_000  # Ops visited in a round, looking for cycles.
# Ops visited in a round, passing on the delay of each merge. Further merges leave the timing be.
_MAX_RETIMED = 50_000


class _Pair(NamedTuple):
    first: Op
    second: Op
    choice: Choice
    first_arms: int  # A mask of the arms in which `first` is needed.
    second_arms: int

    @property
    def inputs(self) -> tuple[Value, ...]:
        return self.choice.selector, *self.first.operands, *self.second.operands


def share_units(body: Region) -> Region:
    """Merge exclusive adders, multipliers, shifters and the like, where that pays.

    Unlike select lifting, this reaches ops at any distance from the select, with no operand in
    common, of different widths, and of related kinds, such as an `add` and a `sub`.
    """
    budget = Budget(body)
    for _ in range(_MAX_ROUNDS):
        pairs = _Planner(body, budget).plan()
        if not pairs:
            break
        body = _Merger(body, pairs).run()
    return body


def _merge(b: BitsBuilder, pair: _Pair, inputs: Sequence[Value]) -> tuple[Value, Value]:
    """Build the shared unit, and give the result of each op."""
    first, second, recast = pair.first, pair.second, RECASTS[pair.first.kind]
    selector, *operands = inputs
    ours, theirs = operands[: len(first.operands)], operands[len(first.operands) :]
    if _fits_better_swapped(pair):
        theirs.reverse()
    jobs = recast(b, first, ours, second), recast(b, second, theirs, first)
    steer = _steering(b, pair, selector)
    chosen = [
        _choice(b, steer, *both) for both in zip(jobs[0].operands, jobs[1].operands, strict=True)
    ]
    output = b.apply(jobs[0].kind, *chosen, type=BitsType(jobs[0].width))
    return jobs[0].read(b, output, first), jobs[1].read(b, output, second)


def _choice(b: BitsBuilder, steer: Value, first: Value, second: Value) -> Value:
    """Of two extensions of one value, only the added bits need choosing."""
    extensions = [value.made_by(bits.SIGN_EXT, bits.CONCAT) for value in (first, second)]
    ours, theirs = (op.operands[-1] if op else None for op in extensions)
    if ours is None or ours is not theirs or first is second:
        return b.select(steer, [first, second])
    return b.concat(b.select(steer, [b.above(v, width(ours)) for v in (first, second)]), ours)


def _fits_better_swapped(pair: _Pair) -> bool:
    ours, theirs = pair.first.operands, pair.second.operands
    can_swap = Trait.COMMUTATIVE in pair.second.kind.traits and theirs[0].type == theirs[-1].type
    return can_swap and (ours[0] is theirs[-1] or ours[-1] is theirs[0])


def _steering(b: BitsBuilder, pair: _Pair, selector: Value) -> Value:
    """A bit that is 0 when the first op is needed, and 1 when the second is."""
    kind, _, count = pair.choice
    if kind is bits.SEL and width(selector) <= count.bit_length():  # One of its bits may tell.
        wanted = _wanted_steering(pair)
        for position in range(width(selector)):
            differences = {(code >> position & 1) != steer for code, steer in wanted.items()}
            if len(differences) == 1:
                bit = b.bit(selector, position)
                return b.invert(bit) if differences.pop() else bit
    return b.apply(kind, selector, *[b.literal(pair.second_arms >> i, 1) for i in range(count)])


def _wanted_steering(pair: _Pair) -> dict[int, int]:
    """For each value of a `sel`'s selector at which it matters."""
    _, selector, count = pair.choice
    wanted = {}
    for code in range(1 << width(selector)):
        arm = min(code, count - 1)
        if (pair.first_arms | pair.second_arms) >> arm & 1:
            wanted[code] = pair.second_arms >> arm & 1
    return wanted


class _Trial(NamedTuple):
    """A merge, built aside."""

    ops: list[Op]
    output: Value
    saving: float  # Of area.
    shortcut: float  # The delay of a multiplexer between the two results, which goes too.


class _Planner:
    def __init__(self, body: Region, budget: Budget) -> None:
        self.body, self.budget = body, budget
        self.pairs: dict[Op, _Pair] = {}
        self.positions = {op: position for position, op in enumerate(body.ops)}
        self.earliest = len(body.ops)  # No op before this depends on a merged one.
        self.visits_left = _MAX_SEARCH
        self.multiplexers = {op.operands: op for op in body.ops if op.kind is bits.SEL}

    @functools.cached_property
    def timing(self) -> Timing:
        return self.budget.timing(self.body)

    def plan(self) -> dict[Op, _Pair]:
        """The pairs to merge, by each of their ops. The largest savings are taken first."""
        trials = {pair: self._trial(pair) for pair in self._exclusive_pairs()}
        for pair, trial in sorted(trials.items(), key=lambda item: -item[1].saving):
            if trial.saving > 0 and self._is_free(pair) and self._accepts(pair, trial):
                self.pairs[pair.first] = self.pairs[pair.second] = pair
        return self.pairs

    def _exclusive_pairs(self) -> Iterator[_Pair]:
        guards = find_guards(self.body)
        groups: dict[tuple[Hashable, Choice], list[Op]] = defaultdict(list)
        for op in self.body.ops:
            if op.kind in RECASTS and width(op.operands[-1]) > 1:
                # Steering takes logic for each arm, which only a large enough op repays.
                most_arms = min(cost(op).area, _MAX_ARMS)
                for choice in guards.get(op.result, ()):
                    if choice.arms <= most_arms:
                        groups[family(op), choice].append(op)
        seen = set()
        for (_, choice), ops in groups.items():
            by_arms: dict[int, list[Op]] = defaultdict(list)
            for op in ops:
                by_arms[guards[op.result][choice]].append(op)
            for first, second in _nearby_pairs(by_arms):
                if (first, second) not in seen:
                    seen.update([(first, second), (second, first)])
                    arms = guards[first.result][choice], guards[second.result][choice]
                    yield _Pair(first, second, choice, *arms)

    def _trial(self, pair: _Pair) -> _Trial:
        aside = BitsBuilder(folder=self._existing)
        output, _ = _merge(aside, pair, pair.inputs)
        arms = pair.first.result, pair.second.result
        selects = [self.multiplexers.get((pair.choice.selector, *arms[::way])) for way in (1, -1)]
        freed = [select for select in selects if select]
        saving = area([pair.first, pair.second, *freed]) - area(aside.ops)
        return _Trial(aside.ops, output, saving, sum(cost(select).delay for select in freed))

    def _accepts(self, pair: _Pair, trial: _Trial) -> bool:
        """Whether the merge is worth its delay. If so, later ones see that delay."""
        timing, results = self.timing, (pair.first.result, pair.second.result)
        ready = timing.ready_after(trial.ops, trial.output) - trial.shortcut
        path = ready + max(timing.remaining[result] for result in results)
        if path > timing.longest and not self.budget.affords(path, trial.saving):
            return False
        if self._makes_cycle(pair):
            return False
        self.budget.saved += trial.saving
        if len(self.pairs) // 2 * len(self.body.ops) < _MAX_RETIMED:
            timing.postpone(results, pair.inputs, ready)
        return True

    def _existing(self, op: Op) -> Sequence[Value] | None:
        """A multiplexer that the design already has costs nothing."""
        same = self.multiplexers.get(op.operands) if op.kind is bits.SEL else None
        return same.results if same else None

    def _is_free(self, pair: _Pair) -> bool:
        return pair.first not in self.pairs and pair.second not in self.pairs

    def _makes_cycle(self, pair: _Pair) -> bool:
        """Whether the unit's inputs could depend on its output, given the pairs so far."""
        self.earliest = min(self.earliest, self.positions[pair.first], self.positions[pair.second])
        pending, seen = list(pair.inputs), set()
        while pending:
            op, self.visits_left = pending.pop().op, self.visits_left - 1
            if op is pair.first or op is pair.second or self.visits_left < 0:
                return True
            if op is not None and op not in seen and self.positions[op] >= self.earliest:
                seen.add(op)
                pending += self.pairs[op].inputs if op in self.pairs else op.operands
        return False


def _nearby_pairs(by_arms: dict[int, list[Op]]) -> Iterable[tuple[Op, Op]]:
    """Pairs of ops from disjoint sets of arms. Only a few are tried for each, to stay linear."""
    masks = list(by_arms)
    for index, ours in enumerate(masks):
        disjoint = (mask for mask in itertools.islice(masks, index + 1, None) if not mask & ours)
        for theirs in itertools.islice(disjoint, _PARTNERS_TRIED):
            for rank, first in enumerate(by_arms[ours]):
                start = max(rank - _PARTNERS_TRIED // 2, 0)
                yield from ((first, op) for op in by_arms[theirs][start : start + _PARTNERS_TRIED])


class _Merger(Sweep):
    def __init__(self, body: Region, pairs: dict[Op, _Pair]) -> None:
        super().__init__(Region(body.arguments, _in_order(body.ops, pairs), body.results))
        self.pairs = pairs
        self.merged: dict[Op, Value] = {}

    def replace(self, op: Op, operands: tuple[Value, ...]) -> Value | None:
        if (pair := self.pairs.get(op)) and op not in self.merged:
            results = _merge(self.builder, pair, self.mapped(pair.inputs))
            self.merged[pair.first], self.merged[pair.second] = results
        return self.merged.get(op)


def _in_order(ops: Sequence[Op], pairs: dict[Op, _Pair]) -> Iterable[Op]:
    """The ops, with all the inputs of a pair before either of its ops."""
    placed: dict[Op, None] = {}
    pending = list(reversed(ops))
    while pending:
        op = pending[-1]
        if op in placed:
            pending.pop()
            continue
        inputs = pairs[op].inputs if op in pairs else op.operands
        if waiting := [value.op for value in inputs if value.op and value.op not in placed]:
            pending += reversed(waiting)
        else:
            placed[pending.pop()] = None
    return placed
