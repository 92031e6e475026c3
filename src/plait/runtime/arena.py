"""Packs a program's temporary buffers into one block, where those never live together overlap."""

from __future__ import annotations

import bisect
from collections.abc import Container, Sequence

from plait.runtime.buffers import ALIGNMENT
from plait.runtime.instructions import Buffer, Instruction, Jump, Swap


def pack(
    instructions: Sequence[Instruction], outside: Container[Buffer]
) -> tuple[dict[Buffer, int], int]:
    """The offset of each buffer that is not `outside` the arena, and the arena's size."""
    lives = {b: life for b, life in _lifetimes(instructions).items() if b not in outside}
    offsets: dict[Buffer, int] = {}
    live: list[tuple[int, int, int]] = []  # Start, end and last use, in order of address.
    size = 0
    for buffer, (first, last) in sorted(lives.items(), key=lambda item: item[1][0]):
        live = [block for block in live if block[2] >= first]
        nbytes = -(-buffer.nbytes // ALIGNMENT) * ALIGNMENT
        ends = [0, *(end for _, end, _ in live)]
        gaps = [(block[0] - end, end) for block, end in zip(live, ends, strict=False)]
        _, offset = min((gap for gap in gaps if gap[0] >= nbytes), default=(0, ends[-1]))
        bisect.insort(live, (offset, offset + nbytes, last))
        offsets[buffer], size = offset, max(size, offset + nbytes)
    return offsets, size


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
