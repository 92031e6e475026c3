"""Packs a program's temporary buffers into one block, where those never live together overlap."""

from __future__ import annotations

import bisect
import heapq
from collections.abc import Container, Sequence

from plait.index import ceil_div
from plait.runtime.buffers import ALIGNMENT
from plait.runtime.instructions import Buffer, Instruction, Jump, Swap


def pack(
    instructions: Sequence[Instruction], outside: Container[Buffer]
) -> tuple[dict[Buffer, int], int]:
    """The offset of each buffer that is not `outside` the arena, and the arena's size."""
    lives = {b: life for b, life in _lifetimes(instructions).items() if b not in outside}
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


def _lifetimes(instructions: Sequence[Instruction]) -> dict[Buffer, tuple[int, int]]:
    """When each buffer is first and last needed. Those that trade addresses share one life."""
    times = {instruction: time for time, instruction in enumerate(instructions)}
    loop_ends = {
        times[i.target]: t for i, t in times.items() if isinstance(i, Jump) and times[i.target] < t
    }
    traders = _traders(instructions)
    lives: dict[Buffer, tuple[int, int]] = {}
    loops: list[int] = []  # The starts of the loops around this instruction, outermost first.
    for time, instruction in enumerate(instructions):
        loops = [start for start in loops if loop_ends[start] >= time] + [time] * (
            time in loop_ends
        )
        for buffer in instruction.buffers:
            circle = traders.get(buffer.root, [buffer.root])
            first, last = lives.get(circle[0], (time, time))
            # What a loop finds in a buffer must still be there on its last trip.
            needed = next((loop_ends[start] for start in loops if start > first), time)
            lives[circle[0]] = first, max(last, needed)
    return lives | {buffer: lives[circle[0]] for buffer, circle in traders.items()}


def _traders(instructions: Sequence[Instruction]) -> dict[Buffer, list[Buffer]]:
    """For each swapped buffer, all of those whose memory it may come to hold."""
    circles: dict[Buffer, list[Buffer]] = {}
    for swap in instructions:
        if isinstance(swap, Swap):
            ours, theirs = (circles.setdefault(b.root, [b.root]) for b in swap.buffers)
            if ours is not theirs:
                ours += theirs
                circles.update(dict.fromkeys(theirs, ours))
    return circles
