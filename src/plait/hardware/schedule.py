"""Cuts a netlist into pipeline stages: first the shortest clock period, then the fewest registers.

The second step is a linear program whose constraints each bound the difference of two stages, so
its optimum is in integers (Cong and Zhang, "SDC scheduling").
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from plait.dialects import bits
from plait.dialects.bits import width
from plait.hardware.analysis.costs import Timing, cost
from plait.ir import Op, Region, Value
from plait.records import record

_MAX_PATHS = 2_000_000  # Past this many timed paths, each op stays in its earliest stage.


@record
class Stage:
    ops: int
    register_bits: int  # At its end.
    delay: float  # Of its critical path, in gates, as `bit_analysis.costs` estimates.
    critical_path: tuple[Op, ...]


@record
class Schedule:
    """A value is made in one stage, and held in registers up to the last stage that reads it."""

    made: Mapping[Value, int]
    last_read: Mapping[Value, int]
    stages: tuple[Stage, ...]


def schedule(body: Region, stages: int) -> Schedule:
    """With no stages there is one block of logic. Otherwise each stage ends in registers."""
    made = dict.fromkeys([*body.arguments, *(op.result for op in body.ops)], 0)
    if stages > 1:
        delays = {op: cost(op).delay for op in body.ops}
        period = _shortest_period(body, delays, stages)
        made = _fewest_registers(body, delays, stages, period) or _earliest(body, delays, period)
    last_read = made | dict.fromkeys(body.results, stages)
    for op in body.ops:
        for operand in op.operands:
            last_read[operand] = max(last_read[operand], made[op.result])
    for op in body.ops:
        if op.kind is bits.LITERAL:  # It is written out wherever it is read.
            last_read[op.result] = made[op.result]
    return Schedule(made, last_read, tuple(_summaries(body, made, last_read, max(stages, 1))))


def _earliest(body: Region, delays: Mapping[Op, float], period: float) -> dict[Value, int]:
    ends = dict.fromkeys(body.arguments, (0, 0.0))  # The stage, and the time within it.
    for op in body.ops:
        stage, time = max([ends[operand] for operand in op.operands], default=(0, 0.0))
        fits = time + delays[op] <= period
        ends[op.result] = (stage, time + delays[op]) if fits else (stage + 1, delays[op])
    return {value: stage for value, (stage, _) in ends.items()}


def _shortest_period(body: Region, delays: Mapping[Op, float], stages: int) -> int:
    low, high = int(max(delays.values(), default=0)), int(Timing(body).longest)
    while low < high:
        middle = (low + high) // 2
        if max(_earliest(body, delays, middle).values()) < stages:
            high = middle
        else:
            low = middle + 1
    return low


def _too_far_apart(
    body: Region, delays: Mapping[Op, float], period: float
) -> list[tuple[Value, Value]] | None:
    """Pairs that a path longer than the period joins, leaving out those that others imply."""
    pairs, budget = [], _MAX_PATHS
    reach: dict[Value, dict[Value, float]] = {}  # The longest path from each op within the period.
    for op in body.ops:
        paths = {op.result: 0.0} if delays[op] else {}
        for operand in op.operands:
            for source, length in reach.get(operand, {}).items():
                paths[source] = max(paths.get(source, 0), length)
            if (budget := budget - len(reach.get(operand, ()))) < 0:
                return None
        room = period - delays[op]
        reach[op.result] = {s: length + delays[op] for s, length in paths.items() if length <= room}
        pairs += [(source, op.result) for source, length in paths.items() if length > room]
    return pairs


def _fewest_registers(
    body: Region, delays: Mapping[Op, float], stages: int, period: float
) -> dict[Value, int] | None:
    from scipy.optimize import linprog
    from scipy.sparse import coo_array

    apart = _too_far_apart(body, delays, period)
    values = [*body.arguments, *(op.result for op in body.ops)]
    if apart is None or not body.ops:
        return None
    # Two variables for each value: the stage that makes it, and the last that reads it.
    made = {value: index for index, value in enumerate(values)}
    read = {value: len(values) + index for value, index in made.items()}
    uses = [(operand, op.result) for op in body.ops for operand in op.operands]
    gaps = [  # `later - earlier >= gap`
        *((made[operand], made[user], 0) for operand, user in uses),
        *((made[user], read[operand], 0) for operand, user in uses),
        *((made[value], read[value], 0) for value in values),
        *((made[first], made[second], 1) for first, second in apart),
    ]
    earlier, later, gap = np.array(gaps).T
    rows = np.arange(len(gaps))
    entries = np.repeat([1, -1], len(gaps)), (np.tile(rows, 2), np.concatenate([earlier, later]))
    matrix = coo_array(entries, shape=(len(gaps), 2 * len(values)))
    bounds = [(0, 0 if value.op is None else stages - 1) for value in values]
    bounds += [(stages if value in body.results else 0, stages) for value in values]
    weights = np.array([width(value) * (bits.constant(value) is None) for value in values])
    solution = linprog(np.concatenate([-weights, weights]), matrix, -gap, bounds=bounds).x
    return {value: round(solution[index]) for value, index in made.items()}


def _summaries(
    body: Region, made: Mapping[Value, int], last_read: Mapping[Value, int], count: int
) -> Iterator[Stage]:
    ops_by_stage: list[list[Op]] = [[] for _ in range(count)]
    for op in body.ops:
        ops_by_stage[made[op.result]].append(op)
    growth: Counter[int] = Counter()  # Of the bits in registers, from one stage to the next.
    for value, stage in made.items():
        growth[stage] += width(value)
        growth[last_read[value]] -= width(value)
    held = 0
    for stage, ops in enumerate(ops_by_stage):
        held += growth[stage]
        path = _critical_path(ops)
        yield Stage(len(ops), held, sum(cost(op).delay for op in path), path)


def _critical_path(ops: Iterable[Op]) -> tuple[Op, ...]:
    """The slowest chain among these ops, without those that only rearrange wires."""
    ready: dict[Value, float] = {}
    for op in ops:
        ready[op.result] = cost(op).delay + max([ready.get(v, 0) for v in op.operands], default=0)
    path, candidates = [], list(ready)
    while candidates:
        last = max(candidates, key=ready.__getitem__).op
        assert last is not None
        path.append(last)
        candidates = [operand for operand in last.operands if operand in ready]
    return tuple(op for op in reversed(path) if cost(op).delay)
