"""Packs a program's temporary buffers into one block, where those never live together overlap."""

from __future__ import annotations

import bisect
import heapq
from collections.abc import Mapping

from plait.backend.abi import ALIGNMENT
from plait.backend.control.instructions import Buffer
from plait.backend.control.lifetimes import Span
from plait.index import ceil_div


def pack(lives: Mapping[Buffer, Span]) -> tuple[dict[Buffer, int], int]:
    """The offset of each buffer in the arena, and the arena's size."""
    offsets: dict[Buffer, int] = {}
    live: list[tuple[int, int, int]] = []  # A heap of last use, start and end.
    space, size = _Space(), 0
    for buffer, (first, last) in sorted(lives.items(), key=lambda item: item[1][0]):
        while live and live[0][0] < first:
            space.give(*heapq.heappop(live)[1:])
        nbytes = ceil_div(buffer.nbytes, ALIGNMENT) * ALIGNMENT
        offset = offsets[buffer] = space.take(nbytes) if nbytes else 0
        if nbytes:
            heapq.heappush(live, (last, offset, offset + nbytes))
        size = max(size, space.top)
    return offsets, size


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
