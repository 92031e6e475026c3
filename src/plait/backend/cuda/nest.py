"""One thread's part of an ordinary kernel: it finds its trip of the grid, computes and stores."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from plait.backend.codegen.folding import Accumulators, State
from plait.backend.codegen.llvm import Val
from plait.backend.cuda import memory
from plait.backend.cuda.geometry import SCAN_STEPS, Geometry, choose_geometry
from plait.backend.cuda.scope import ThreadScope
from plait.backend.cuda.teams import Team, clamped
from plait.backend.cuda.unit import THREADS, GpuKernelText, ThreadCode, index_bits
from plait.backend.cuda.values import evaluate, hoist, store_all
from plait.backend.kernel.loops import trips
from plait.backend.kernel.nodes import Effect, Kernel, LengthBuffers, Load, Store
from plait.index import ceil_div
from plait.index.extents import bound, is_fixed, is_multiple


class ThreadSchedule(NamedTuple):
    """An ordinary kernel, and how its loops are shared among threads."""

    kernel: Kernel
    geometry: Geometry

    def summary(self, name: Callable[..., str]) -> str:
        grid, lanes, members = self.geometry.grid, self.geometry.lanes, self.geometry.members
        whole = f"each trip of {name(*grid)}" if grid else "the kernel"
        lanes = max(lanes, self.geometry.row_lanes)
        return (
            f"a team of {members} for {whole}, {lanes} lanes each, {self.geometry.threads} threads"
        )


def emit_nest(kernel: Kernel, geometry: Geometry, lengths: LengthBuffers) -> GpuKernelText:
    code = ThreadCode(index_bits(kernel, geometry.threads), lengths)
    length = trips(geometry.grid[:1])
    _Nest(code, kernel, geometry).emit(code.length if is_fixed(length) else code.index(length))
    return code.done(geometry.threads, bound(length))


def run_nest(code: ThreadCode, kernel: Kernel) -> None:
    """Write the kernel as one part of a launch. The length of its outermost loop is a constant."""
    geometry = choose_geometry(kernel)
    _Nest(code, kernel, geometry).emit(code.index(trips(geometry.grid[:1])))


class _Nest:
    def __init__(self, code: ThreadCode, kernel: Kernel, geometry: Geometry) -> None:
        self.code, self.kernel, self.geometry = code, kernel, geometry
        self.team = Team(code, geometry)
        self.rest = tuple([v for v in kernel.loops if v not in geometry.grid])

    def emit(self, length: Val) -> None:
        code, team, grid, lanes = self.code, self.team, self.geometry.grid, self.geometry.lanes
        total = length * trips(grid[1:])
        whole, left_over = code.divide(total, lanes)
        if not is_fixed(trips(grid)):  # The launch has blocks enough for the bound.
            teams = THREADS // team.size * self.geometry.repeats
            code.leave_unless(code.block_number * (teams * lanes) < total)
        if team.size > 1:
            position, is_real = clamped(team.number, whole)
            self._trip(ThreadScope(code).at(grid, position, lanes), [is_real])
            return
        if self.geometry.repeats > 1:
            self._repeated_trips(whole)
        else:
            with code.when(team.number < whole):
                self._trip(ThreadScope(code).at(grid, team.number, lanes), [])
        # The first threads also take the trips that fill no lanes.
        if not is_multiple(trips(grid), lanes):
            with code.when(team.number < left_over):
                self._trip(ThreadScope(code).at(grid, team.number + whole * lanes), [])

    def _repeated_trips(self, count: Val) -> None:
        """Write a thread's several trips.

        Every load comes first, since none could be moved up past a store.
        """
        code, geometry = self.code, self.geometry
        first = code.block_number * (THREADS * geometry.repeats) + code.thread
        places = [clamped(first + n * THREADS, count) for n in range(geometry.repeats)]
        scopes = [
            ThreadScope(code).at(geometry.grid, position, geometry.lanes) for position, _ in places
        ]
        for scope in scopes:
            evaluate(scope, [node for node in self.kernel.nodes() if isinstance(node, Load)])
        for scope, (_, is_real) in zip(scopes, places, strict=True):
            self._trip(scope, [is_real])

    def _trip(self, scope: ThreadScope, allowed: Sequence[Val]) -> None:
        stores, team = self.kernel.stores, self.team
        if stores[0].effect is Effect.SCAN:
            self._scan(scope, stores[0], allowed)
            return
        hoist(scope, stores, self.rest, team)
        inner = [store for store in stores if store.is_inside(self.rest)]
        outer = [store for store in stores if store not in inner]
        self._store(scope, outer, [*allowed, team.member.eq(0)])

        def body(scope: ThreadScope, is_real: Val | None, state: State) -> State:
            self._store(scope, inner, allowed if is_real is None else [*allowed, is_real])
            return state

        if inner:
            team.share(scope, self.rest, body)

    def _store(self, scope: ThreadScope, stores: Sequence[Store], allowed: Sequence[Val]) -> None:
        store_all(scope, stores, allowed, not self.kernel.ordered.isdisjoint(self.geometry.grid))

    def _scan(self, scope: ThreadScope, store: Store, allowed: Sequence[Val]) -> None:
        """Write a running total.

        The team moves along its row in step, a member to an element, and carries the total.
        """
        code, team, scan = self.code, self.team, store.scan
        length, combined = trips(scan.loops), Accumulators([scan]).combined
        evaluate(scope, [store.guard, *scan.initial], team)
        hoist(scope, scan.inputs, scan.loops, team)

        steps = min(SCAN_STEPS, ceil_div(bound(length), team.size))

        def advance(start: Val, *carried: Val) -> State:
            first, end = start + team.member, code.index(length)
            places = [clamped(first + n * team.size, end) for n in range(steps)]
            scopes = [scope.at(scan.loops, position) for position, _ in places]
            for inner in scopes:  # Every load comes first, since none could pass a store.
                evaluate(inner, scan.inputs)
            state: State = carried
            for inner, (_, is_real) in zip(scopes, places, strict=True):
                prefix, total = team.running_totals(list(map(inner.value, scan.inputs)), combined)
                totals = [[x] for x in combined(state, prefix)]
                memory.write(inner, store, totals, [*allowed, is_real])
                state = combined(state, total)
            return state

        initial = list(map(scope.value, scan.initial))
        code.loop(code.index(0), code.index(length), team.size * steps, advance, initial)
