"""Writes a nest of loops and branches as one native function.

Small kernels are written inline, and the scalars that they pass to one another stay in registers.
Each run of other instructions (large kernels, library calls, collectives) becomes a launch list,
which the function hands to the dispatcher, and through it to the thread pool or to Python:

    while i < n:                     i = *home
        if a[i] > 0:                 while i < n:
            b = large(b, i)    =>        if a[i] > 0:
        i += 1                               *home = i; run(list 0)
                                         i += 1

A long loop counts its cycles, and now and then runs an empty list. The dispatcher then gives Python
a turn, so that Ctrl-C is noticed.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from typing import NamedTuple

from plait.backend.abi import FrameWord
from plait.backend.codegen.llvm import Val
from plait.backend.codegen.target import Target
from plait.backend.control.instructions import (
    Block,
    Branch,
    Buffer,
    Copy,
    Instruction,
    KernelCall,
    Swap,
    WhileLoop,
    all_instructions,
)
from plait.backend.control.lifetimes import Lifetimes, LiveRange
from plait.backend.cpu.dispatcher import CYCLES_BETWEEN_POLLS, read_word, write_word
from plait.backend.cpu.inlining import Stretch
from plait.backend.cpu.nest import emit_loops
from plait.backend.cpu.schedule import worth_keeping
from plait.backend.cpu.scope import Scope
from plait.backend.cpu.unit import KernelCode, KernelText

_MOST_VARIABLE_BYTES = 128  # A buffer of up to 4 by 4 doubles may be kept in registers.
_CYCLES_PER_TRIP = 4.0  # Beside those of its kernels.


class ControlFunction(NamedTuple):
    """A nest's code. After its slots, it is given the distance in words to each of its lists."""

    text: KernelText
    buffers: tuple[Buffer, ...]
    lists: tuple[Block, ...]


def emit_control_flow(stretch: Stretch, lifetimes: Lifetimes, target: Target) -> ControlFunction:
    """The function that runs a stretch, such as a loop and the instructions that lead to it."""
    return _Emitter(stretch, lifetimes, target).finished()


class _Emitter(KernelCode):
    """A small buffer is a variable on the stack, which LLVM turns into registers.

    Its place in memory, its *home*, is written only when something outside this function needs it,
    and only during its lifetime, since at other times another buffer may be there.
    """

    largest_fixed_size = math.inf  # LLVM needs to see an index's bounds to drop its clamp.

    def __init__(self, stretch: Stretch, lifetimes: Lifetimes, target: Target) -> None:
        super().__init__(target, is_in_place=True, is_hot=False)
        self._whole, self._inline, self._lifetimes = stretch.block, stretch.inline, lifetimes
        inline = [x for x in all_instructions(stretch.block) if x in stretch.inline]
        used = dict.fromkeys(buffer for instruction in inline for buffer in instruction.roots)
        self._changed = {buffer for instruction in inline for buffer in instruction.written}
        self._numbers = {buffer: number for number, buffer in enumerate(used)}
        self._variables = {b: self._variable(b) for b in used if b.fits_in(_MOST_VARIABLE_BYTES)}
        self._fuel = self.stack(8)
        self._homes: dict[Buffer, Val] = {}
        self._lists: list[Block] = [()]  # The first is the one that polls.
        self._trip_cycles: dict[Instruction, float] = {}

    def finished(self) -> ControlFunction:
        cycles = self._count_cycles(self._whole)
        span = self._span(self._whole)
        self._reload(b for b in self._variables if self._life(b).first < span.first)
        self._take_fuel()
        self._block(self._whole)
        self._give_fuel()
        self._spill(b for b in self._variables if self._life(b).last > span.last)
        buffers, lists = tuple(self._numbers), tuple(self._lists)
        return ControlFunction(self.done(1, cycles), buffers, lists)

    def _count_cycles(self, block: Block) -> float:
        """The cycles of a block that nothing in it counts. Notes those of each long loop's trip."""
        total = 0.0
        for instruction in filter(self._inline.__contains__, block):
            inner = [self._count_cycles(x) for x in instruction.blocks]
            if isinstance(instruction, WhileLoop):
                trip, count = sum(inner) + _CYCLES_PER_TRIP, instruction.trips
                if count is None or count * trip > CYCLES_BETWEEN_POLLS:
                    self._trip_cycles[instruction] = trip
                else:
                    total += count * trip
            elif schedule := self._inline[instruction]:
                total += schedule.cycles
            else:
                total += max(inner, default=0.0)
        return total

    def extent(self, extent: int) -> Val:
        """It is computed where it is used, since a length may change from trip to trip."""
        return self.extent_here(extent)

    # Instructions

    def _block(self, block: Block) -> None:
        for is_inline, group in itertools.groupby(block, self._inline.__contains__):
            if not is_inline:
                self._launch_list(tuple(group))
                continue
            for instruction in group:
                self._instruction(instruction)

    def _instruction(self, instruction: Instruction) -> None:
        match instruction:
            case WhileLoop():
                self._while(instruction)
            case Branch():
                self._branch(instruction)
            case Swap():
                self._swap(*instruction.roots)
            case Copy():
                target, source = map(self._address, instruction.roots)
                self._move(target, source, instruction.buffers[0].nbytes)
            case KernelCall() if schedule := self._inline[instruction]:
                for number, buffer in enumerate(instruction.roots):
                    self.place(number, self._address(buffer))
                self.read_lengths(instruction.lengths)
                emit_loops(Scope(self, worth_keeping(schedule.kernel, self.target.costs)), schedule)

    def _while(self, loop: WhileLoop) -> None:
        def goes_on() -> Val:
            self._block(loop.test)
            return self.load(self._address(loop.roots[0]), "i8").ne(0)

        def trip() -> list[Val]:
            self._block(loop.body)
            if loop in self._trip_cycles:
                self._burn(self._trip_cycles[loop])
            return []

        self.repeat([], goes_on, trip)

    def _branch(self, branch: Branch) -> None:
        (selector,), after = branch.roots, self.fresh("b")
        labels = [self.fresh("b") for _ in branch.arms]
        choice = self.load(self._address(selector), f"i{8 * selector.nbytes}")
        cases = " ".join(f"{choice.like(n)}, label %{x}" for n, x in enumerate(labels[:-1]))
        self.do(f"switch {choice}, label %{labels[-1]} [{cases}]")
        for label, arm in zip(labels, branch.arms, strict=True):
            self.start(label)
            self._block(arm)
            self.jump(after)
        self.start(after)

    def _swap(self, a: Buffer, b: Buffer) -> None:
        """Variables trade their values, and other buffers their addresses in the frame."""
        if a in self._variables:
            first, second, spare = self._variables[a], self._variables[b], self._variable(a)
            for target, source in ((spare, first), (first, second), (second, spare)):
                self._move(target, source, a.nbytes)
        else:
            for buffer, address in ((a, self._address(b)), (b, self._address(a))):
                self.store(address, self.slot(self._numbers[buffer]))

    # Launch lists

    def _launch_list(self, block: Block) -> None:
        span, inside = self._span(block), list(all_instructions(block))
        used = {b: None for x in inside for b in x.roots if b in self._variables}
        written = {b: None for x in inside for b in x.written if b in self._variables}
        self._spill(b for b in used if self._life(b).first < span.first)
        self._lists.append(block)
        self._run_list(len(self._lists) - 1)
        self._reload(b for b in written if self._life(b).last > span.last)

    def _run_list(self, number: int) -> None:
        """Has the dispatcher run a list, and returns from this function if Python raises."""
        start = self.offset(self._arguments, self._argument(len(self._numbers) + number), "i64")
        self._give_fuel()
        self.call_at(read_word(self._frame, FrameWord.RUN), self._frame, start)
        failed, after = self.fresh("b"), self.fresh("b")
        self._branch_seldom(read_word(self._frame, FrameWord.FAILED).ne(0), failed, after)
        self.start(failed)
        self.do("ret void")
        self.start(after)
        self._take_fuel()

    def _burn(self, cycles: float) -> None:
        """Counts a trip's cycles, and polls once enough have passed."""
        left = self.load(self._fuel, "i64") - int(cycles)
        self.store(left, self._fuel)
        empty, after = self.fresh("b"), self.fresh("b")
        self._branch_seldom(left < 0, empty, after)
        self.start(empty)
        self._run_list(0)
        self.jump(after)
        self.start(after)

    def _take_fuel(self) -> None:
        self.store(read_word(self._frame, FrameWord.FUEL), self._fuel)

    def _give_fuel(self) -> None:
        write_word(self._frame, FrameWord.FUEL, self.load(self._fuel, "i64"))

    def _branch_seldom(self, condition: Val, rare: str, usual: str) -> None:
        weights = '!prof !{!"branch_weights", i32 1, i32 100000}'
        self.do(f"br {condition}, label %{rare}, label %{usual}, {weights}")

    # Buffers

    def _variable(self, buffer: Buffer) -> Val:
        with self.at_entry():
            return self.emit(f"alloca [{buffer.nbytes} x i8], align 16", "ptr")

    def _address(self, buffer: Buffer) -> Val:
        """Where inline code finds a buffer."""
        if buffer in self._variables:
            return self._variables[buffer]
        if buffer.is_swapped:
            return self._home(buffer)
        if buffer not in self._homes:
            with self.at_entry():
                self._homes[buffer] = self._home(buffer)
        return self._homes[buffer]

    def _home(self, buffer: Buffer) -> Val:
        return self.load(self.slot(self._numbers[buffer]), "ptr")

    def _spill(self, buffers: Iterable[Buffer]) -> None:
        for buffer in buffers:
            if buffer in self._changed:
                self._move(self._home(buffer), self._variables[buffer], buffer.nbytes)

    def _reload(self, buffers: Iterable[Buffer]) -> None:
        for buffer in buffers:
            self._move(self._variables[buffer], self._home(buffer), buffer.nbytes)

    def _move(self, target: Val, source: Val, nbytes: int) -> None:
        size, is_volatile = self.constant(nbytes, "i64"), self.constant(0, "i1")
        self.call("llvm.memcpy.p0.p0.i64", [target, source, size, is_volatile], "void")

    def _life(self, buffer: Buffer) -> LiveRange:
        return self._lifetimes.of_buffer[buffer]

    def _span(self, block: Block) -> LiveRange:
        spans = self._lifetimes.of_instruction
        return LiveRange(spans[block[0]].first, spans[block[-1]].last)
