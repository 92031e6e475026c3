"""Runs several launches together, row by row, so that only the last one's results go to memory.

The steps of a stencil are the usual case: each reads a few rows, around its own, of those before
it. All but the last launch become stages, which keep just their latest rows, in rings that stay in
the cache. The rows where two threads' shares meet are computed twice.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from plait.backend.codegen.llvm import Val
from plait.backend.codegen.target import Target
from plait.backend.costs import CpuCostModel
from plait.backend.cpu.nest import emit_loops
from plait.backend.cpu.rings import RingShape, in_rings, plan_rings
from plait.backend.cpu.schedule import schedule_nest, worth_keeping
from plait.backend.cpu.scope import Scope
from plait.backend.cpu.unit import Chunks, KernelCode, KernelText
from plait.backend.kernel.loops import simplify_loops, trips, with_nodes_replaced
from plait.backend.kernel.nodes import (
    BufferId,
    Effect,
    Kernel,
    Load,
    Node,
    Reduce,
    RingBuffer,
    Store,
)
from plait.backend.kernel.plan import Alias, Launch, PlanStep, reads
from plait.index import ceil_div
from plait.ir import Value

_MOST_JOINED = 12
_MOST_RING_BYTES = 768 << 10  # They live on the stack.
_SHORTEST_ROW = 64
_LEAST_ROWS_PER_EXTRA = 12  # Of a task's own rows, for each that it repeats of its neighbour's.
_MOST_TASKS_PER_THREAD = 8


def join_stencils(
    steps: Sequence[PlanStep], results: Sequence[Value], costs: CpuCostModel
) -> Iterator[PlanStep]:
    """From each step on, the longest run that pays is joined."""
    readers = Counter([*results, *(value for step in steps for value in reads(step))])
    may_join = [isinstance(x, Alias) or (isinstance(x, Launch) and _is_by_rows(x)) for x in steps]
    start = 0
    while start < len(steps):
        most = len(list(itertools.takewhile(bool, may_join[start : start + _MOST_JOINED])))
        runs = ((n, _joined(steps[start : start + n], readers, costs)) for n in range(most, 1, -1))
        count, joined = next((run for run in runs if run[1]), (1, [steps[start]]))
        yield from joined
        start += count


def _is_by_rows(launch: Launch) -> bool:
    kernel = launch.kernel
    if trips(kernel.loops[1:]) < _SHORTEST_ROW or kernel.loops[0].extent < _LEAST_ROWS_PER_EXTRA:
        return False
    row, reduces = kernel.loops[0], [x for x in kernel.nodes() if isinstance(x, Reduce)]
    writes_rows = all(
        x.effect is Effect.WRITE and row in x.address.variables for x in kernel.stores
    )
    return writes_rows and all(row in x.variables and not x.is_product for x in reduces)


def _joined(
    run: Sequence[PlanStep], readers: Counter[Value], costs: CpuCostModel
) -> list[PlanStep]:
    """One launch that does the run's work, after the aliases that it needs; or nothing."""
    last, launches = run[-1], [step for step in run if isinstance(step, Launch)]
    stages = launches[:-1]
    if not isinstance(last, Launch) or any(len(x.makes) != len(x.kernel.stores) for x in stages):
        return []
    made = [value for stage in stages for value in stage.makes]
    numbers: dict[Value, BufferId] = {value: RingBuffer(n) for n, value in enumerate(made)}
    aliases: list[PlanStep] = []
    for alias in [step for step in run if isinstance(step, Alias)]:
        if alias.source in numbers:
            numbers[alias.value] = numbers[alias.source]
        else:
            aliases.append(alias)
    inside = Counter(value for step in run for value in reads(step))
    is_closed = all(readers[x] == inside[x] for x in numbers)
    if not (numbers and is_closed and _saves_traffic(launches, costs)):
        return []

    buffers = dict.fromkeys(x for step in launches[::-1] for x in step.buffers if x not in numbers)
    numbers |= {value: n for n, value in enumerate(buffers)}
    *earlier, final = [_as_stage(launch, numbers) for launch in launches]
    kernel = final._replace(stages=tuple(earlier))
    ops = tuple([op for launch in launches for op in launch.ops])
    joined = Launch(kernel, tuple(buffers), last.makes, ops, last.reasons)
    return [*aliases, joined] if _fits(kernel, costs) else []


def _saves_traffic(launches: Sequence[Launch], costs: CpuCostModel) -> bool:
    """Whether much that several of them touch would else leave the cache, and now would not."""
    touches = Counter(value for launch in launches for value in launch.buffers)
    shared = sum(value.tensor.nbytes for value, count in touches.items() if count > 1)
    return 2 * costs.l2_bytes <= shared <= launches[-1].kernel.loops[0].extent * costs.l2_bytes


def _as_stage(launch: Launch, numbers: Mapping[Value, BufferId]) -> Kernel:
    """The launch's kernel with new numbers for its buffers, and its first loop left as it is."""

    def renumber(node: Node) -> Node:
        if isinstance(node, Load):
            return Load(
                node.element, numbers[launch.value_of(node.buffer)], node.address, node.guard
            )
        if isinstance(node, Store):
            return node.to(tuple([numbers[launch.value_of(old)] for old in node.buffers]))
        return node

    by_rows = launch.kernel._replace(ordered=frozenset(launch.kernel.loops[:1]))
    return with_nodes_replaced(simplify_loops(by_rows), renumber)


def _fits(kernel: Kernel, costs: CpuCostModel) -> bool:
    """Whether the rings fit in the cache, and few rows are computed twice."""
    if (planned := plan_rings(kernel)) is None:
        return False
    nbytes = sum(map(RingShape.nbytes, planned.rings.values()))
    room = min(_MOST_RING_BYTES, costs.l2_bytes * 3 // 4)
    return nbytes <= room and kernel.loops[0].extent >= _LEAST_ROWS_PER_EXTRA * planned.overlap


def emit_stencil(kernel: Kernel, target: Target, threads: int, is_in_place: bool) -> KernelText:
    planned, extent = plan_rings(kernel), kernel.loops[0].extent
    assert planned is not None
    schedules = [
        schedule_nest(in_rings(step, planned.rings), target.costs)
        for step in (*kernel.stages, kernel)
    ]
    nodes = [node for schedule in schedules for node in schedule.kernel.nodes()]
    code = KernelCode(target, nodes, is_in_place=is_in_place)
    for number, ring in planned.rings.items():
        code.place(number, code.stack(ring.nbytes()))

    least_rows = max(1, _LEAST_ROWS_PER_EXTRA * planned.overlap)
    rounds = min(_MOST_TASKS_PER_THREAD, extent // (threads * least_rows))
    cut = Chunks(extent, ceil_div(extent, threads * max(1, rounds)))
    start, stop = cut.bounds(code, code.first_task, code.end_task - code.first_task)

    def advance(last_row: Val) -> None:
        """Each step computes the one new row that the last step's row needs."""
        for schedule, reach in zip(schedules, planned.reaches, strict=True):
            variable, row = schedule.kernel.loops[0], last_row + reach.after
            first = code.intrinsic("smax", start + reach.before, 0)
            with code.when((row >= first) & (row < code.size(variable.extent))):
                scope = Scope(code, worth_keeping(schedule.kernel, target.costs))
                emit_loops(scope.inside(variable, row), schedule)

    code.loop(start - planned.overlap, stop, 1, advance)
    return code.done(cut.parts, sum(schedule.cycles for schedule in schedules))
