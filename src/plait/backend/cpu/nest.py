"""Writes the loops of an ordinary kernel, and cuts its outer ones into tasks."""

from __future__ import annotations

from collections.abc import Sequence

from plait.backend.codegen.llvm import Val
from plait.backend.codegen.target import Target
from plait.backend.cpu.estimates import MOST_LANES
from plait.backend.cpu.schedule import NestSchedule, worth_keeping
from plait.backend.cpu.scope import Scope
from plait.backend.cpu.stores import emit_stores
from plait.backend.cpu.streams import ALONG_ROWS, fetch_for, uncached_results
from plait.backend.cpu.unit import MOST_TASK_CYCLES, Bounds, Chunks, KernelCode, KernelText
from plait.backend.cpu.values import hoist
from plait.backend.cpu.vectors import Segment, store_width, vector_loop
from plait.backend.kernel.loops import most_trips
from plait.backend.kernel.nodes import LengthBuffers, Loops, Reduce, Store
from plait.index import ceil_div
from plait.index.extents import least

# For a few dozen threads to finish together. More would only shorten inner loops.
_ENOUGH_TASKS = 256
_MANY_BLOCKS = 12  # From here on, a longer last task hardly unbalances the threads.
_LEAST_HOT_CYCLES = 400.0  # A kernel that takes less is compiled to be short, not to be quick.
# Of shared work, for each step of a reduction that every task would repeat.
_LEAST_CYCLES_PER_REPEAT = 16


def emit_nest(
    schedule: NestSchedule, target: Target, is_in_place: bool, lengths: LengthBuffers
) -> KernelText:
    """The function that runs a range of the nest's tasks."""
    kernel = schedule.kernel
    is_hot = schedule.cycles > _LEAST_HOT_CYCLES
    code = KernelCode(target, kernel.nodes(), lengths, is_in_place=is_in_place, is_hot=is_hot)
    if target.writes_past_caches and not is_in_place:
        code.uncached = uncached_results(kernel, schedule.vector, schedule.cycles, target.costs)
    scope = Scope(code, worth_keeping(kernel, target.costs))
    if shared := _shared_loops(schedule):
        return code.done(_emit_tasks(scope, schedule, shared), schedule.cycles)
    emit_loops(scope, schedule)
    return code.done(1, schedule.cycles)


def _shared_loops(schedule: NestSchedule) -> Loops:
    """The outer loops whose trips make the tasks."""
    kernel, loops = schedule.kernel, schedule.kernel.loops
    reduces = [node for node in kernel.nodes() if isinstance(node, Reduce)]
    enough = max(_ENOUGH_TASKS, schedule.cycles / MOST_TASK_CYCLES)
    for depth, variable in enumerate(loops):
        # Each task that takes a part of this loop would repeat the reductions above it.
        repeated = sum(
            most_trips(r.loops) for r in reduces if r.variables <= frozenset(loops[:depth])
        )
        cycles = schedule.cycles / most_trips(loops[:depth])
        if variable in kernel.ordered or repeated * _LEAST_CYCLES_PER_REPEAT > cycles:
            return loops[:depth]
        # A loop that turns out to be empty makes no tasks, so no store may lie outside it.
        if not least(variable.extent) and any(variable not in x.variables for x in kernel.stores):
            return loops[:depth]
        if variable is schedule.vector or most_trips(loops[: depth + 1]) >= enough:
            return loops[: depth + 1]
    return loops


def _emit_tasks(scope: Scope, schedule: NestSchedule, shared: Loops) -> int:
    """Write the loop over tasks, and give their number.

    A task is a trip of the last shared loop, or a block of trips if it fills the lanes.
    """
    code, (*outer, last) = scope.code, shared
    block = MOST_LANES if last is schedule.vector else 1
    # To end without a mask, the last block must fill a whole trip, or at least one register.
    fewest = block if last.bound >= _MANY_BLOCKS * block else ceil_div(block, 4)
    cut = Chunks.of(last.extent, block, fewest)
    counts = [*(variable.extent for variable in outer), cut.parts]
    tasks = code.deal_tasks(counts)
    hoist(scope, schedule.kernel.stores, last)

    def neighbours(task: Val) -> list[Val]:
        """Run this task and those after it that differ only in the last loop."""
        inner, first, count = scope, task, code.end_task - task
        if outer:
            *counters, first = code.digits(task, counts)
            count = code.intrinsic("smin", count, code.size(cut.parts) - first)
            for variable, counter in zip(outer, counters, strict=True):
                inner = inner.inside(variable, counter)
        emit_loops(inner, schedule, cut.bounds(code, first, count), cut.shortest)
        return [task + count]

    code.repeat([code.first_task], lambda task: task < code.end_task, neighbours)
    return tasks


def emit_loops(
    scope: Scope, schedule: NestSchedule, bounds: Bounds | None = None, shortest: int = 0
) -> None:
    """Write the loops that `scope` is not inside yet.

    `bounds` cuts the first of them to a range of `shortest` trips or more.
    """
    code, vector = scope.code, schedule.vector

    def level(scope: Scope, loops: Loops, stores: Sequence[Store], bounds: Bounds | None) -> None:
        """Emit the stores that need none of `loops`, and then the first loop around the others."""
        inner = [store for store in stores if store.is_inside(loops)]
        if inner:
            hoist(scope, stores, loops[0])
        emit_stores(scope, [store for store in stores if store not in inner])
        if not inner:
            return
        variable = loops[0]
        start, stop = bounds or code.whole(variable.extent)

        def body(scope: Scope) -> None:
            if variable is vector and len(loops) == 1:
                fetch_for(scope, inner, ALONG_ROWS)
            level(scope, loops[1:], inner, None)

        if variable is vector:
            fewest = shortest if bounds else least(variable.extent)
            width = store_width(scope, inner, variable, fewest)
            vector_loop(Segment(scope, variable, start, stop, {}), width, inner, body)
        else:
            code.loop(start, stop, 1, lambda counter: body(scope.inside(variable, counter)))

    level(scope, schedule.kernel.loops[len(scope.known) :], schedule.kernel.stores, bounds)
