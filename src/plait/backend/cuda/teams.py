"""How a team's threads share out a loop, and bring their partial results together."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

from plait.backend.codegen.folding import State
from plait.backend.codegen.llvm import Val
from plait.backend.cuda.geometry import Geometry
from plait.backend.cuda.scope import ThreadScope
from plait.backend.cuda.unit import THREADS, WARP, WIDEST_ACCESS, ThreadCode
from plait.backend.kernel.loops import trips
from plait.backend.kernel.nodes import Loops
from plait.index.extents import is_fixed, is_multiple

# Given a trip's scope, whether the trip is real (None if it must be) and a state, the next state.
Body = Callable[[ThreadScope, Val | None, State], State]
Merge = Callable[[State, State], State]


class Team:
    """One thread's view of its team. Every thread of a block must make the same calls."""

    def __init__(self, code: ThreadCode, geometry: Geometry) -> None:
        self.code, self.geometry = code, geometry
        self.size, self.spacing = geometry.members, geometry.spacing
        rank, self._column = code.divide(code.thread, self.spacing)
        row, self.member = code.divide(rank, self.size)
        self.number = code.block_number * (THREADS // self.size) + row * self.spacing + self._column
        self._held: dict[Loops, list[tuple[ThreadScope, Val | None]]] = {}

    def share(self, scope: ThreadScope, loops: Loops, body: Body, state: State = ()) -> State:
        """Run this member's trips of the loops.

        A few trips are written out, and their scopes are kept. A later pass over the same row then
        finds in registers whatever an earlier one loaded or computed.
        """
        wanted = self.geometry.row_lanes
        lanes = wanted if loops and is_multiple(loops[-1].extent, wanted) else 1
        count = trips(loops) // lanes
        if not is_fixed(count) or -(-count // self.size) * lanes > self.geometry.most_held:

            def trip(position: Val, *state: Val) -> State:
                return body(scope.at(loops, position, lanes), None, state)

            return self.code.loop(self.member, count, self.size, trip, state, tight=True)
        if loops not in self._held:
            self._held[loops] = list(self._written_out(scope, loops, count, lanes))
        for inner, is_real in self._held[loops]:
            state = body(inner, is_real, state)
        return state

    def _written_out(
        self, scope: ThreadScope, loops: Loops, count: int, lanes: int
    ) -> Iterator[tuple[ThreadScope, Val | None]]:
        for start in range(0, count, self.size):
            position, is_real = self.member + start, None
            if start + self.size > count:
                position, is_real = clamped(position, self.code.index(count))
            yield scope.at(loops, position, lanes), is_real

    def merged(self, state: State, merge: Merge) -> State:
        """The whole team's result, in every member. The order is fixed, so the bits are too."""
        for distance in self._distances_in_warp():
            theirs, is_later = self._from_partner(state, distance)
            state = merge(chosen(is_later, theirs, state), chosen(is_later, state, theirs))
        if self.size * self.spacing <= WARP or self.size == 1:
            return state
        by_warp = zip(*map(self._from_each_warp, state), strict=True)
        return functools.reduce(merge, by_warp)

    def running_totals(self, state: State, merge: Merge) -> tuple[State, State]:
        """The fold of the members up to this one, and of all. The team must fit in a warp."""
        prefix = total = state
        for distance in self._distances_in_warp():
            theirs, is_later = self._from_partner(total, distance)
            prefix = chosen(is_later, merge(theirs, prefix), prefix)
            total = merge(chosen(is_later, theirs, total), chosen(is_later, total, theirs))
        return prefix, total

    def _distances_in_warp(self) -> list[int]:
        distances = [self.spacing << n for n in range(self.size.bit_length() - 1)]
        return [distance for distance in distances if distance < WARP]

    def _from_partner(self, state: State, distance: int) -> tuple[State, Val]:
        theirs = [self.code.exchange(value, distance) for value in state]
        return theirs, (self.code.thread & distance).ne(0)

    def _from_each_warp(self, value: Val) -> list[Val]:
        """The value in one member from each of the warps over which the team is spread."""
        code, span = self.code, self.size * self.spacing
        board = code.shared("board", THREADS * WIDEST_ACCESS)
        posted = value.resize(8) if value.bits == 1 else value
        code.store_aligned(posted, code.offset(board, code.thread, posted.scalar))
        code.barrier()
        first = code.offset(board, (code.thread & -span) + self._column, posted.scalar)
        places = [
            code.offset(first, n, posted.scalar) for n in range(0, span, max(WARP, self.spacing))
        ]
        found = [code.load_aligned(place, posted.scalar) for place in places]
        code.barrier()  # The next value uses the same board.
        return [x.cast("trunc", value.scalar) for x in found]


def clamped(position: Val, count: Val) -> tuple[Val, Val]:
    """The position, or the last one if it is past the end, and whether it is real.

    Spare threads repeat the last trip and discard it, since they must still meet the others.
    """
    return position.code.intrinsic("smin", position, count - 1), position < count


def chosen(condition: Val | None, if_true: State, if_false: State) -> State:
    if condition is None:
        return if_true
    return [condition.code.select(condition, a, b) for a, b in zip(if_true, if_false, strict=True)]
