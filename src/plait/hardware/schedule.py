"""Cuts a netlist into pipeline stages: first to meet a clock period, then for the fewest registers.

Given a count of stages in place of a period, it finds the shortest period that they allow. The
second step is a linear program whose constraints each bound the difference of two stages, so its
optimum is in integers (Cong and Zhang, "SDC scheduling").

A proc adds *feedback*: a state element is written in the stage that reads it, so that the next
activation can follow one cycle behind. The values on a loop of such constraints form a *group*,
which no register can cut. In a function, each value is a group of its own.
"""

from __future__ import annotations

import bisect
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from graphlib import TopologicalSorter
from typing import NamedTuple

import numpy as np

from plait.dialects import bits
from plait.dialects.bits.layout import bit_count
from plait.dialects.bits.procs import is_proc
from plait.errors import PlaitError
from plait.hardware.graphs import strong_components
from plait.hardware.netlist import delay
from plait.hardware.sources import source_line
from plait.ir import Function, Module, Op, Value
from plait.records import record

MAX_STAGES = 1_000
_MAX_PATHS = 2_000_000  # Past this many timed paths, each op stays in its earliest stage.


class Goal(NamedTuple):
    """What a schedule must meet. With neither, there is one block of logic."""

    stages: int = 0
    period: float | None = None  # In gate delays.


class Gap(NamedTuple):
    """One value is made at least so many stages after another."""

    earlier: Value
    later: Value
    stages: int = 0
    is_wish: bool = False  # Then it gives way to feedback, or to a lack of stages.


@record
class Stage:
    ops: tuple[Op, ...]
    register_bits: int  # At its end.
    delay: float  # Of its critical path, in gates.
    critical_path: tuple[Op, ...]


@record
class Schedule:
    """A value is made in one stage, and held in registers up to the last stage that reads it."""

    made: Mapping[Value, int]
    last_read: Mapping[Value, int]
    stages: tuple[Stage, ...]
    latency: int  # Of a function: the stage in which its result is read.


def schedule(module: Module, function: Function, goal: Goal, gaps: Sequence[Gap] = ()) -> Schedule:
    """Place each op of a netlist's function, or proc, in a stage.

    Logic that only assertions read is not hardware, so it changes no other op's stage and counts
    in no figure.
    """
    body, hardware, count = function.body, _hardware(function), goal.stages
    made: dict[Value, int] = {}
    if is_proc(function) or goal.stages > 1 or goal.period is not None:
        made, count = _Scheduler(module, function, hardware, gaps).place(goal)
    for value in [*body.arguments, *(op.result for op in body.ops)]:
        if value not in made:
            made[value] = max([made[operand] for operand in _operands(value)], default=0)

    def last_reads(ops: Iterable[Op]) -> dict[Value, int]:
        reads = [(operand, made[op.result]) for op in ops for operand in op.operands]
        reads += [(result, made[state]) for result, state in _feedback(function)]
        reads += [] if is_proc(function) else [(result, count) for result in body.results]
        last = dict(made)
        for value, stage in reads:
            if bits.constant(value) is None:  # A literal is written out wherever it is read.
                last[value] = max(last[value], stage)
        return last

    stages = _summaries(body.ops, set(hardware), made, last_reads(hardware), max(count, 1))
    return Schedule(made, last_reads(body.ops), tuple(stages), count)


def _hardware(function: Function) -> list[Op]:
    """The ops that a result or a channel needs."""
    needed = set(function.body.results)
    for op in reversed(function.body.ops):
        if op.result in needed or op.kind in bits.TRANSFERS:
            needed.update((op.result, *op.operands))
    return [op for op in function.body.ops if op.result in needed]


def _feedback(function: Function) -> list[tuple[Value, Value]]:
    """Each state element's next value, and the element."""
    body = function.body
    return list(zip(body.results, body.arguments, strict=True)) if is_proc(function) else []


def _operands(value: Value) -> tuple[Value, ...]:
    return value.op.operands if value.op else ()


class _Scheduler:
    def __init__(
        self, module: Module, function: Function, ops: Sequence[Op], gaps: Sequence[Gap]
    ) -> None:
        self.module, self.function, self.ops = module, function, ops
        self.values = [*function.body.arguments, *(op.result for op in ops)]
        self.delays = {value: delay(value.op) if value.op else 0.0 for value in self.values}
        self.uses = [(operand, op.result) for op in ops for operand in op.operands]
        self.uses += _feedback(function)
        pauses = [op for op in ops if op.kind is bits.MIN_DELAY]
        self.gaps = [*gaps, *(Gap(op.operands[0], op.result, op["delay"]) for op in pauses)]
        self.edges = [*self.uses, *((gap.earlier, gap.later) for gap in self.gaps)]
        self.group_of = strong_components(self.values, self.edges if is_proc(function) else ())
        self.groups = self._ordered_groups()

    def _ordered_groups(self) -> list[list[Value]]:
        """Each group follows those that it depends on, and its values are in the body's order."""
        members: dict[int, list[Value]] = defaultdict(list)
        for value in self.values:
            members[self.group_of[value]].append(value)
        sorter: TopologicalSorter[int] = TopologicalSorter(dict.fromkeys(members, ()))
        for earlier, later in self.edges:
            if self.group_of[earlier] != self.group_of[later]:
                sorter.add(self.group_of[later], self.group_of[earlier])
        return [members[group] for group in sorter.static_order()]

    def place(self, goal: Goal) -> tuple[dict[Value, int], int]:
        """The stage of each value, and the count of stages."""
        self._drop_gaps_within_groups()
        shortest = self._shortest_possible_period(goal.period)
        period, most = goal.period or math.inf, goal.stages or (MAX_STAGES if goal.period else 1)
        if self._stages_needed(period) > most:
            self.gaps = [gap for gap in self.gaps if not gap.is_wish]
        if (needed := self._stages_needed(period)) > most:
            cause = f"a period of {period:g} gate delays" if goal.period else "its min_delay ops"
            message = f"{self.function.name} needs {needed:,} stages for {cause}, not {most:,}"
            raise PlaitError(message, self.function.location)
        count = goal.stages or needed
        if count == 1:
            return dict.fromkeys(self.values, 0), 1
        if goal.period is None:
            periods = range(math.ceil(shortest), math.ceil(_length(_critical_path(self.ops))) + 1)
            first = bisect.bisect(periods, False, key=lambda p: self._stages_needed(p) <= count)
            period = periods[first]
        return self._fewest_registers(count, period) or self._earliest(period), count

    def _drop_gaps_within_groups(self) -> None:
        """A wish for a register on a loop is dropped, and a need for one is an error."""
        within = {g for g in self.gaps if self.group_of[g.earlier] == self.group_of[g.later]}
        for gap in self.gaps:
            if gap in within and gap.stages and not gap.is_wish:
                cause = f"a min_delay of {gap.stages} lies on it"
                raise self._feedback_error(self._loop_through(gap.later), cause)
        self.gaps = [gap for gap in self.gaps if gap not in within or not gap.stages]

    def _shortest_possible_period(self, wanted: float | None) -> float:
        """The delay of the slowest group. It is an error if that passes the period wanted."""
        paths = [_critical_path([v.op for v in group if v.op]) for group in self.groups]
        slowest = max(paths, key=_length, default=())
        if wanted is None or _length(slowest) <= wanted:
            return _length(slowest)
        cause = f"takes {_length(slowest):g} gate delays, more than the period of {wanted:g}"
        values = [op.result for op in slowest]
        if len(self._group(values[0])) > 1:
            raise self._feedback_error(values, f"it {cause}")
        message = f"{self._shown(values[0])} {cause}, and one op is never cut in two"
        raise PlaitError(message, slowest[0].location)

    def _stages_needed(self, period: float) -> int:
        return max(self._earliest(period).values(), default=0) + 1

    def _earliest(self, period: float) -> dict[Value, int]:
        """Each value's first possible stage."""
        waits: dict[Value, list[Gap]] = defaultdict(list)
        for gap in [*self.gaps, *(Gap(*pair) for pair in _feedback(self.function))]:
            waits[gap.later].append(gap)
        made: dict[Value, int] = {}
        ready: dict[Value, float] = {}  # The time within its stage.
        for group in self.groups:
            floors = [made.get(operand, 0) for value in group for operand in _operands(value)]
            floors += [made.get(g.earlier, 0) + g.stages for v in group for g in waits.get(v, ())]
            first = max(floors, default=0)
            for stage in (first, first + 1):
                for value in group:
                    inputs = [ready[v] for v in _operands(value) if made[v] == stage]
                    made[value], ready[value] = stage, max(inputs, default=0) + self.delays[value]
                if all(ready[value] <= period for value in group):
                    break
        return made

    def _too_far_apart(self, period: float) -> list[Gap] | None:
        """Pairs that a path longer than the period joins, leaving out those that others imply."""
        gaps, budget = [], _MAX_PATHS
        reach: dict[Value, dict[Value, float]] = {}  # The longest path from each op in the period.
        for op in self.ops:
            own = self.delays[op.result]
            paths = {op.result: 0.0} if own else {}
            for operand in op.operands:
                for source, length in reach.get(operand, {}).items():
                    paths[source] = max(paths.get(source, 0), length)
                if (budget := budget - len(reach.get(operand, ()))) < 0:
                    return None
            reach[op.result] = {s: t + own for s, t in paths.items() if t + own <= period}
            gaps += [Gap(s, op.result, 1) for s, t in paths.items() if t + own > period]
        return gaps

    def _fewest_registers(self, count: int, period: float) -> dict[Value, int] | None:
        from scipy.optimize import linprog
        from scipy.sparse import coo_array

        apart, values = self._too_far_apart(period), self.values
        if apart is None or not self.ops:
            return None
        # Two variables for each value: the stage that makes it, and the last that reads it.
        made = {value: index for index, value in enumerate(values)}
        read = {value: len(values) + index for value, index in made.items()}
        differences = [  # `later - earlier >= least`
            *((made[operand], made[user], 0) for operand, user in self.uses),
            *((made[user], read[operand], 0) for operand, user in self.uses),
            *((made[value], read[value], 0) for value in values),
            *((made[gap.earlier], made[gap.later], gap.stages) for gap in [*self.gaps, *apart]),
        ]
        earlier, later, least = np.array(differences).T
        rows, columns = np.tile(np.arange(len(least)), 2), np.concatenate([earlier, later])
        entries = np.repeat([1, -1], len(least)), (rows, columns)
        matrix = coo_array(entries, shape=(len(least), 2 * len(values)))
        bounds = [(0, count - 1)] * len(values) + [(0, count)] * len(values)
        if not is_proc(self.function):  # Its ports are at the two ends.
            for parameter in self.function.body.arguments:
                bounds[made[parameter]] = (0, 0)
            for result in self.function.body.results:
                bounds[read[result]] = (count, count)
        weights = np.array([bit_count(v.type) * (bits.constant(v) is None) for v in values])
        solution = linprog(np.concatenate([-weights, weights]), matrix, -least, bounds=bounds).x
        return {value: round(solution[index]) for value, index in made.items()}

    def _group(self, member: Value) -> list[Value]:
        return [value for value in self.values if self.group_of[value] == self.group_of[member]]

    def _loop_through(self, start: Value) -> list[Value]:
        """A shortest loop of constraints from a value back to itself."""
        sources: dict[Value, list[Value]] = defaultdict(list)
        for earlier, later in self.edges:
            sources[later].append(earlier)
        onward: dict[Value, Value] = {}
        frontier = [start]
        for value in frontier:
            found = [source for source in sources[value] if source not in onward]
            onward |= dict.fromkeys(found, value)
            frontier += found
        loop = [start]
        while onward[loop[-1]] is not start:
            loop.append(onward[loop[-1]])
        return loop

    def _feedback_error(self, path: Sequence[Value], cause: str) -> PlaitError:
        state = [value.name for value in self._group(path[0]) if value.op is None]
        through = f"the state {', '.join(state[:5])}{', ...' * (len(state) > 5)}"
        message = (
            f"in {self.function.name}, the feedback through {through if state else 'channels'} "
            f"must fit in one stage, but {cause}. The path is:"
        )
        steps = "".join(f"\n  {self._shown(v)}: {self.delays[v]:g}" for v in path)
        return PlaitError(message + steps, self.function.location)

    def _shown(self, value: Value) -> str:
        if value.op is None:
            return f"the state {value.name}"
        op, line = bits.mnemonic(value.op.kind), source_line(value.op, self.module)
        return (f"{value.name} = {op}" if value.name else op) + (f" at {line}" if line else "")


def _summaries(
    ops: Sequence[Op],
    hardware: set[Op],
    made: Mapping[Value, int],
    last_read: Mapping[Value, int],
    count: int,
) -> Iterator[Stage]:
    ops_by_stage: list[list[Op]] = [[] for _ in range(count)]
    for op in ops:
        ops_by_stage[made[op.result]].append(op)
    growth: Counter[int] = Counter()  # Of the bits in registers, from one stage to the next.
    for value, stage in made.items():
        growth[stage] += bit_count(value.type)
        growth[last_read[value]] -= bit_count(value.type)
    held = 0
    for stage, stage_ops in enumerate(ops_by_stage):
        held += growth[stage]
        path = _critical_path([op for op in stage_ops if op in hardware])
        yield Stage(tuple(stage_ops), held, _length(path), path)


def _critical_path(ops: Iterable[Op]) -> tuple[Op, ...]:
    """The slowest chain among these ops, without those that only rearrange wires."""
    ready: dict[Value, float] = {}
    for op in ops:
        ready[op.result] = delay(op) + max([ready.get(v, 0) for v in op.operands], default=0)
    path, candidates = [], list(ready)
    while candidates:
        last = max(candidates, key=ready.__getitem__).op
        assert last is not None
        path.append(last)
        candidates = [operand for operand in last.operands if operand in ready]
    return tuple(op for op in reversed(path) if delay(op))


def _length(path: Iterable[Op]) -> float:
    return sum(map(delay, path))
