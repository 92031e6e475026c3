"""The loops of an ordinary kernel, and how its outer ones are cut into tasks."""

from __future__ import annotations

from collections.abc import Sequence

from plait.codegen.cpu.schedule import Schedule, worth_keeping
from plait.codegen.cpu.scope import Scope
from plait.codegen.cpu.stores import emit_stores
from plait.codegen.cpu.streams import ALONG_ROWS, fetch_for
from plait.codegen.cpu.unit import Bounds, KernelCode, KernelText
from plait.codegen.cpu.values import hoist
from plait.codegen.cpu.vectors import MOST_LANES, Run, choose_width, vector_loop
from plait.codegen.llvm import Val
from plait.codegen.target import Target
from plait.kernel.loops import trips
from plait.kernel.nodes import Effect, Loops, Reduce, Store

_ENOUGH_TASKS = 256
_LEAST_HOT_CYCLES = 1000.0  # A kernel that takes less is compiled to be short, not to be quick.
_LEAST_WORK_PER_REPEAT = 64


def emit_nest(schedule: Schedule, target: Target) -> KernelText:
    return _Nest(schedule, target).emit()


class _Nest:
    def __init__(self, schedule: Schedule, target: Target) -> None:
        self.kernel, self.vector, self.cycles, _ = schedule
        self.code = KernelCode(target, self.kernel.nodes(), is_hot=self.cycles > _LEAST_HOT_CYCLES)

    def emit(self) -> KernelText:
        scope = Scope(self.code, worth_keeping(self.kernel))
        shared = self._shared_loops()
        if not shared:
            self._level(scope, self.kernel.loops, self.kernel.stores)
            return self.code.done(1, self.cycles)
        return self.code.done(self._tasks(scope, shared), self.cycles)

    def _shared_loops(self) -> Loops:
        """The outer loops whose trips make the tasks."""
        loops = self.kernel.loops
        reduces = [node for node in self.kernel.nodes() if isinstance(node, Reduce)]
        for depth, variable in enumerate(loops):
            # Each task that takes a part of this loop would repeat the reductions above it.
            above = [r for r in reduces if r.variables <= frozenset(loops[:depth])]
            repeated = sum(trips(reduce.loops) for reduce in above)
            if variable in self.kernel.ordered or repeated * _LEAST_WORK_PER_REPEAT > self._work(
                depth
            ):
                return loops[:depth]
            if variable is self.vector or trips(loops[: depth + 1]) >= _ENOUGH_TASKS:
                return loops[: depth + 1]
        return loops

    def _work(self, depth: int) -> float:
        """Roughly how many operations on elements one trip of the first `depth` loops takes."""
        return 4 * self.cycles / trips(self.kernel.loops[:depth])

    def _tasks(self, scope: Scope, shared: Loops) -> int:
        """A task is a trip of the last shared loop, or a block of trips if it fills the lanes."""
        code, (*outer, last) = self.code, shared
        block = MOST_LANES if last is self.vector else 1
        blocks = -(-last.extent // block)
        hoist(scope, self.kernel.stores, last)

        def neighbours(task: Val) -> list[Val]:
            """Run this task and those after it that differ only in the last loop."""
            inner, rest, first = scope, code.binary("udiv", task, code.size(blocks)), task
            count = code.end_task - task
            if outer:
                first = task - rest * code.size(blocks)
                count = code.intrinsic("smin", count, code.size(blocks) - first)
            for n, variable in enumerate(outer):
                counter = code.binary("udiv", rest, trips(outer[n + 1 :]))
                inner = inner.inside(
                    variable, code.binary("urem", counter, variable.extent) if n else counter
                )
            stop = code.intrinsic("smin", (first + count) * block, code.size(last.extent))
            loops = self.kernel.loops[len(outer) :]
            self._level(inner, loops, self.kernel.stores, (first * block, stop))
            return [task + count]

        code.repeat([code.first_task], lambda task: task < code.end_task, neighbours)
        return trips(outer) * blocks

    def _level(
        self,
        scope: Scope,
        loops: Loops,
        stores: Sequence[Store],
        bounds: Bounds | None = None,
    ) -> None:
        """Emit the stores that need none of `loops`, and then the first loop around the others."""
        inner = [s for s in stores if loops and _is_inside(s, loops)]
        if inner:
            hoist(scope, stores, loops[0])
        emit_stores(scope, [store for store in stores if store not in inner])
        if not inner:
            return
        variable, code = loops[0], self.code
        start, stop = bounds or code.whole(variable.extent)

        def body(scope: Scope) -> None:
            if variable is self.vector and len(loops) == 1:
                fetch_for(scope, inner, ALONG_ROWS)
            self._level(scope, loops[1:], inner)

        if variable is self.vector:
            width = choose_width(inner, variable, code.target, code.is_hot)
            vector_loop(Run(scope, variable, start, stop, {}), width, inner, body)
        else:
            code.loop(start, stop, 1, lambda counter: body(scope.inside(variable, counter)))


def _is_inside(store: Store, loops: Loops) -> bool:
    """A store that accumulates runs on every trip, even on those that it cannot tell apart."""
    return store.effect is Effect.COMBINE or not store.variables.isdisjoint(loops)
