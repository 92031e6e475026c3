"""Finds a place for each of a program's temporaries, where those never live together overlap.

A result's memory is free until it is first written, so temporaries go there if they can. The others
go into one block, the arena.
"""

from __future__ import annotations

import bisect
import heapq
from collections.abc import Mapping
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from plait.backend.abi import ALIGNMENT
from plait.backend.control.instructions import Buffer
from plait.backend.control.lifetimes import LiveRange
from plait.index import ceil_div

# Buffers. Placing them by size takes quadratic time, about 40 ms for this many.
_MOST_PLACED_BY_SIZE = 1000
_FOR_EVER = 1 << 62


class Placements(NamedTuple):
    # For each temporary, the result that it lies in (None for the arena) and its offset there.
    places: dict[Buffer, tuple[Buffer | None, int]]
    arena_bytes: int


def pack(lives: Mapping[Buffer, LiveRange], results: Mapping[Buffer, int]) -> Placements:
    """Place the temporaries. Each of `results` may hold some until the tick that is given for it.

    Taking the largest first leaves the fewest gaps. If there are too many for that, the rest are
    stacked above them in order of time; or all are taken in that order, if it needs less.
    """
    by_size = sorted(lives, key=lambda buffer: -buffer.most_bytes)
    large = [buffer for buffer in by_size[:_MOST_PLACED_BY_SIZE] if buffer.most_bytes]
    places, top = _largest_first({buffer: lives[buffer] for buffer in large}, results)
    rest = _in_order_of_time({b: life for b, life in lives.items() if b not in places}, top)
    mixed = Placements(places | rest.places, rest.arena_bytes)
    return min(_in_order_of_time(lives, 0), mixed, key=lambda packing: packing.arena_bytes)


def _aligned(nbytes: int) -> int:
    return ceil_div(nbytes, ALIGNMENT) * ALIGNMENT


def _largest_first(lives: Mapping[Buffer, LiveRange], results: Mapping[Buffer, int]) -> Placements:
    """Give each buffer in turn the lowest place that is free throughout its life.

    The results and the arena are laid end to end, with a wall between each two.
    """
    homes = [*results, None]
    bases = list(accumulate([_aligned(b.most_bytes) + ALIGNMENT for b in results], initial=0))
    # Each row is a start, an end, and the first and last ticks in which that memory is taken.
    rows = [(0, 0, -1, _FOR_EVER), (_FOR_EVER, _FOR_EVER, -1, _FOR_EVER)]
    for (result, written), base, end in zip(results.items(), bases, bases[1:], strict=False):
        wall = base + result.most_bytes // ALIGNMENT * ALIGNMENT
        rows += [(base, wall, written, _FOR_EVER), (wall, end, -1, _FOR_EVER)]
    taken = np.array(rows + [rows[0]] * len(lives), np.int64)
    places, top = {}, 0
    for count, (buffer, (first, last)) in enumerate(lives.items(), len(rows)):
        nbytes, known = _aligned(buffer.most_bytes), taken[:count]
        others = known[(known[:, 2] <= last) & (known[:, 3] >= first)]
        # Memory is free from the nth lowest end up to the next start after the nth lowest.
        starts, ends = np.sort(others[:, 0]), np.sort(others[:, 1])
        start = int(ends[np.argmax(starts[1:] - ends[:-1] >= nbytes)])
        taken[count] = start, start + nbytes, first, last
        home = bisect.bisect_right(bases, start) - 1
        places[buffer] = homes[home], start - bases[home]
        top = max(top, start + nbytes - bases[-1])
    return Placements(places, top)


def _in_order_of_time(lives: Mapping[Buffer, LiveRange], base: int) -> Placements:
    """Place the buffers in the arena from `base` up, as an allocator would while they are made."""
    offsets: dict[Buffer, int] = {}
    live: list[tuple[int, int, int]] = []  # A heap of last use, start and end.
    space, size = _Space(), 0
    for buffer, (first, last) in sorted(lives.items(), key=lambda item: item[1][0]):
        while live and live[0][0] < first:
            space.give(*heapq.heappop(live)[1:])
        nbytes = _aligned(buffer.most_bytes)
        offset = offsets[buffer] = space.take(nbytes) if nbytes else 0
        if nbytes:
            heapq.heappush(live, (last, offset, offset + nbytes))
        size = max(size, space.top)
    return Placements({b: (None, base + offset) for b, offset in offsets.items()}, base + size)


class _Space:
    """The free memory: everything from `top` on, and some gaps below it."""

    def __init__(self) -> None:
        self.top = 0
        self._gaps: list[tuple[int, int]] = []  # Size and start, in order.
        self._ends: dict[int, int] = {}  # By start.
        self._starts: dict[int, int] = {}  # By end.

    def take(self, nbytes: int) -> int:
        """The start of the smallest gap that is large enough."""
        place = bisect.bisect_left(self._gaps, (nbytes, 0))
        if place == len(self._gaps):
            self.top += nbytes
            return self.top - nbytes
        start, end = self._close(self._gaps[place][1])
        if start + nbytes < end:
            self.give(start + nbytes, end)
        return start

    def give(self, start: int, end: int) -> None:
        if start in self._starts:
            start, _ = self._close(self._starts[start])
        if end in self._ends:
            _, end = self._close(end)
        if end == self.top:
            self.top = start
        else:
            self._ends[start], self._starts[end] = end, start
            bisect.insort(self._gaps, (end - start, start))

    def _close(self, start: int) -> tuple[int, int]:
        end = self._ends.pop(start)
        del self._starts[end], self._gaps[bisect.bisect_left(self._gaps, (end - start, start))]
        return start, end
