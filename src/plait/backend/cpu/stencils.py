"""Runs several launches together, row by row, so that only the last one's results go to memory.

The steps of a stencil are the usual case: each reads a few rows, around its own, of those before
it. All but the last launch become stages, which keep just their latest rows, in rings that stay in
the cache. The rows where two threads' shares meet are computed twice.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from plait.backend.codegen.llvm import Val
from plait.backend.codegen.target import Target
from plait.backend.costs import CpuCostModel
from plait.backend.cpu.nest import emit_loops
from plait.backend.cpu.rings import Rings, RingShape, in_rings, plan_rings
from plait.backend.cpu.schedule import NestSchedule, schedule_nest, worth_keeping
from plait.backend.cpu.scope import Scope
from plait.backend.cpu.unit import Chunks, KernelCode, KernelText
from plait.backend.kernel.loops import most_trips, simplify_loops, with_nodes_replaced
from plait.backend.kernel.nodes import (
    BufferId,
    Effect,
    Kernel,
    LengthBuffers,
    Load,
    Node,
    Reduce,
    RingBuffer,
    Store,
)
from plait.backend.kernel.plan import Alias, Launch, Plan, PlanStep, map_steps, reads
from plait.index.extents import bound, least
from plait.ir import Value

_MOST_JOINED = 12  # Steps. The search for a run to join takes the square of this.
_MOST_RING_BYTES = 768 << 10  # They live on the stack.
_SHORTEST_ROW = 64  # In elements. Starting a shorter one costs more than its traffic saves.
_LEAST_ROWS_PER_EXTRA = 12  # Of a task's own rows, for each that it repeats of its neighbour's.
_MOST_TASKS_PER_THREAD = 8  # Enough to even out the threads, since each task repeats some rows.


def join_stencils(plan: Plan, costs: CpuCostModel) -> Plan:
    """Join launches that each read a few rows of the one before, so that those stay in the cache.

    >>> from plait.report.examples import show_pass
    >>> def two_steps(x):
    ...     y = (x[:-1] / x[1:]) ** 1.5
    ...     return y[:-1] - y[1:]
    >>> show_pass("join-stencils", two_steps, (1002, 1000))
    before:
      plan(v0: f32[1002, 1000]):
          v1: f32[1001, 1000] = launch:  # computing it at each use would cost more
              for i in range(1001):
                  for j in range(1000):
                      v1[1000 * i + j] = power(v0[1000 * i + j] / v0[1000 * i + j + 1000], 1.5)
          v2: f32[1000, 1000] = launch:  # it is a result, or a step outside kernels reads it
              for i in range(1000):
                  for j in range(1000):
                      v2[1000 * i + j] = v1[1000 * i + j] - v1[1000 * i + j + 1000]
          return v2
    after:
      plan(v0: f32[1002, 1000]):
          v1: f32[1000, 1000] = launch:  # it is a result, or a step outside kernels reads it
              stage:
                  for i in range(1001):  # in order
                      for j in range(1000):
                          ring0[1000 * i + j] = power(v0[1000 * i + j] / v0[1000 * i + j + 1000],
                              1.5)
              stage:
                  for i in range(1000):  # in order
                      for j in range(1000):
                          v1[1000 * i + j] = ring0[1000 * i + j] - ring0[1000 * i + j + 1000]
          return v1
    """
    return map_steps(plan, lambda steps, results: _joined_steps(steps, results, costs))


def _joined_steps(
    steps: Sequence[PlanStep], results: Sequence[Value], costs: CpuCostModel
) -> Iterator[PlanStep]:
    """The steps, with the longest run that pays joined from each one on."""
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
    """Whether each trip of its first loop computes and writes one row."""
    kernel = launch.kernel
    if (
        most_trips(kernel.loops[1:]) < _SHORTEST_ROW
        or kernel.loops[0].bound < _LEAST_ROWS_PER_EXTRA
    ):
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
    shared = sum(bound(value.tensor.nbytes) for value, count in touches.items() if count > 1)
    return 2 * costs.l2_bytes <= shared <= launches[-1].kernel.loops[0].bound * costs.l2_bytes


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
    return nbytes <= room and kernel.loops[0].bound >= _LEAST_ROWS_PER_EXTRA * planned.overlap


class StencilSchedule(NamedTuple):
    """The schedule of each stage, whose loads and stores are now in rings, and of the last nest."""

    nests: tuple[NestSchedule, ...]
    rings: Rings
    tasks: Chunks  # Of the last nest's rows.

    @property
    def kernel(self) -> Kernel:
        *stages, last = [nest.kernel for nest in self.nests]
        return last._replace(stages=tuple(stages))

    def summary(self, name: Callable[..., str]) -> str:
        ahead = ", ".join(str(reach.after) for reach in self.rings.reaches)
        return f"the stages advance together, {ahead} rows ahead; {self.tasks.size} rows to a task"


def schedule_stencil(kernel: Kernel, costs: CpuCostModel, threads: int) -> StencilSchedule:
    """Put the stages in rings, schedule each nest, and cut the rows into tasks."""
    planned, extent = plan_rings(kernel), kernel.loops[0].extent
    assert planned is not None
    nests = [schedule_nest(in_rings(x, planned.rings), costs) for x in (*kernel.stages, kernel)]
    least_rows = max(1, _LEAST_ROWS_PER_EXTRA * planned.overlap)
    rounds = min(_MOST_TASKS_PER_THREAD, least(extent) // (threads * least_rows))
    tasks = Chunks.even(extent, threads * max(1, rounds))
    return StencilSchedule(tuple(nests), planned, tasks)


def emit_stencil(
    stencil: StencilSchedule, target: Target, is_in_place: bool, lengths: LengthBuffers
) -> KernelText:
    """The function that advances all the nests together, over a range of rows."""
    schedules, planned, cut = stencil
    code = KernelCode(target, stencil.kernel.nodes(), lengths, is_in_place=is_in_place)
    for number, ring in planned.rings.items():
        code.place(number, code.stack(ring.nbytes()))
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
