"""When each buffer of a control tree is needed, on a clock that ticks through it in order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from plait.backend.control.instructions import Block, Buffer, Instruction, Swap, WhileLoop
from plait.ir.liveness import last_uses


class LiveRange(NamedTuple):
    first: int
    last: int


class Lifetimes:
    """`of_buffer` has the span in which a root's contents matter, and `of_instruction` its ticks.

    The arms of a branch count as following one another. That can only make a span longer.
    """

    def __init__(self, body: Block, results: Iterable[Buffer]) -> None:
        self.of_instruction: dict[Instruction, LiveRange] = {}
        self._uses: list[list[Buffer]] = []  # For each tick.
        self._first: dict[Buffer, int] = {}
        self._visit(body)
        last = last_uses(self._uses, [buffer.root for buffer in results])
        self.of_buffer = {
            buffer: LiveRange(time, last[buffer]) for buffer, time in self._first.items()
        }

    def of_memory(self) -> dict[Buffer, LiveRange]:
        """How long each buffer's memory must be kept. Those that trade addresses share one span."""
        partners: dict[Buffer, list[Buffer]] = defaultdict(list)
        for a, b in [swap.roots for swap in self.of_instruction if isinstance(swap, Swap)]:
            partners[a].append(b)
            partners[b].append(a)
        spans = dict(self.of_buffer)
        while partners:
            circle = [next(iter(partners))]
            for buffer in circle:
                circle += partners.pop(buffer, [])
            firsts, lasts = zip(*[spans[buffer] for buffer in circle], strict=True)
            spans |= dict.fromkeys(circle, LiveRange(min(firsts), max(lasts)))
        return spans

    def _visit(self, block: Block) -> None:
        for instruction in block:
            start = len(self._uses)
            if isinstance(instruction, WhileLoop):
                self._visit_loop(instruction)
            else:
                self._tick(instruction.roots)
                for inner in instruction.blocks:
                    self._visit(inner)
            self.of_instruction[instruction] = LiveRange(start, len(self._uses) - 1)

    def _visit_loop(self, loop: WhileLoop) -> None:
        start = len(self._uses)
        self._visit(loop.test)
        self._tick(loop.roots)
        self._visit(loop.body)
        # What a loop finds in a buffer must still be there for its next trip.
        found = {b: None for uses in self._uses[start:] for b in uses if self._first[b] < start}
        self._tick(list(found))

    def _tick(self, buffers: list[Buffer]) -> None:
        for buffer in buffers:
            is_given = buffer.argument is not None or buffer.constant is not None
            self._first.setdefault(buffer, -1 if is_given else len(self._uses))
        self._uses.append(buffers)
