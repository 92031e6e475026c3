"""Cuts a control tree into native functions, and chooses what each of them holds inline.

As a rule, a nest of loops and branches is one function, with the small kernels of its loops inline.
But LLVM's time grows faster than its input, so a nest that is too large keeps only its outermost
loop or branch, and the blocks in that are cut into functions in turn. Inner loops so stay whole.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from plait.backend.control.instructions import Block, Copy, Instruction, KernelCall, Swap, WhileLoop
from plait.backend.costs import CpuCostModel
from plait.backend.cpu.schedule import NestSchedule, schedule_nest
from plait.backend.kernel.loops import is_short, most_trips, simplify_loops, trips, unroll_last_loop
from plait.backend.kernel.nodes import Effect, Kernel, Reduce

_MOST_LAUNCHES = 6  # A kernel that takes longer than so many launches gains little inline.
_MOST_ELEMENTS = 256  # A kernel with more is not even scheduled to find how long it takes.
_MOST_COPY_BYTES = 256  # So few take no longer to copy than a launch takes.
_MOST_UNROLLED_TRIPS = 9  # Those of a 3 by 3 matrix.
# The size of one function, in kernels' nodes. Optimising 22 times as much took 40 times as long.
_MOST_NODES = 1500
_NODES_PER_BLOCK = 10  # What the jumps and the calls around a block count for.
_LEAST_INLINE_PER_LAUNCH = 8  # Below this, optimising gained 13% at most, and mostly nothing.

Inline = dict[Instruction, NestSchedule | None]  # With the schedule of each kernel.


class Stretch(NamedTuple):
    """Instructions that follow one another. If any is `inline`, they make up one function."""

    block: Block
    inline: Inline
    has_hot_lists: bool = False  # Whether it leaves out loops' small kernels, for lack of room.
    # Whether it repeats code that is nearly all inline. LLVM's optimiser makes such code two or
    # three times as fast, and doubles the time to compile it.
    is_worth_optimising: bool = False


class Inliner:
    def __init__(self, costs: CpuCostModel) -> None:
        self._costs = costs
        self._sizes: dict[Instruction, int] = {}

    def stretches(self, block: Block, is_hot: bool = False) -> Iterator[Stretch]:
        """Cuts a block, which `is_hot` if it lies in a loop. Otherwise each nest ends a stretch."""
        if not is_hot and not any(instruction.blocks for instruction in block):
            yield Stretch(block, {})
            return
        start = size = 0
        for time, instruction in enumerate(block):
            own = self._size(instruction)
            if size + own > _MOST_NODES and start < time:
                yield self._stretch(block[start:time], is_hot)
                start, size = time, 0
            size += own
            if instruction.blocks and own > _MOST_NODES:
                is_loop = isinstance(instruction, WhileLoop)
                yield Stretch((instruction,), {instruction: None}, is_hot or is_loop)
                start, size = time + 1, 0
            elif instruction.blocks and not is_hot:
                yield self._stretch(block[start : time + 1], is_hot)
                start, size = time + 1, 0
        if start < len(block):
            yield self._stretch(block[start:], is_hot)

    def _stretch(self, block: Block, is_hot: bool) -> Stretch:
        """If a nest has kernels inline, the scalars before it join them.

        LLVM then knows where each counter starts, and can drop the clamps from its indices.
        """
        inline = self._inline_in(block, is_hot)
        if any(inline.values()):
            scalars = [x for x in block if x not in inline and _may_start_a_counter(x)]
            inline |= self._inline_in(tuple(scalars), is_hot=True)
        repeated = [x.test + x.body for x in inline if isinstance(x, WhileLoop)] + [block] * is_hot
        return Stretch(block, inline, False, any(_is_mostly_inline(x, inline) for x in repeated))

    def _inline_in(self, block: Block, is_hot: bool) -> Inline:
        inline: Inline = {}
        for instruction in block:
            is_copy = isinstance(instruction, Copy) and is_hot
            if is_hot and (schedule := self._schedule(instruction)):
                inline[instruction] = schedule
            elif is_copy and instruction.buffers[0].fits_in(_MOST_COPY_BYTES):
                inline[instruction] = None
            elif instruction.blocks or isinstance(instruction, Swap):
                inline[instruction] = None
                for inner in instruction.blocks:
                    inline |= self._inline_in(inner, is_hot or isinstance(instruction, WhileLoop))
        return inline

    def _size(self, instruction: Instruction) -> int:
        """The nodes that the instruction may add to a function, with all that is nested in it."""
        if isinstance(instruction, KernelCall):
            kernel = instruction.kernel
            return len(kernel.nodes()) if _has_few_elements(kernel) else 0
        if instruction not in self._sizes:
            sizes = [_NODES_PER_BLOCK + sum(map(self._size, x)) for x in instruction.blocks]
            self._sizes[instruction] = sum(sizes)
        return self._sizes[instruction]

    def _schedule(self, call: Instruction) -> NestSchedule | None:
        """None unless it is a kernel, and so small that launching it would show."""
        if not isinstance(call, KernelCall) or not _has_few_elements(call.kernel):
            return None
        for form in _forms(simplify_loops(call.kernel)):
            schedule = schedule_nest(form, self._costs)
            if schedule.cycles <= _MOST_LAUNCHES * self._costs.launch or not call.kernel.loops:
                return schedule
        return None


def _may_start_a_counter(instruction: Instruction) -> bool:
    if isinstance(instruction, KernelCall):
        return not instruction.kernel.loops
    return isinstance(instruction, Copy)


def _is_mostly_inline(block: Block, inline: Inline) -> bool:
    launches = sum(instruction not in inline for instruction in block)
    return len(block) - launches >= _LEAST_INLINE_PER_LAUNCH * launches


def _has_few_elements(kernel: Kernel) -> bool:
    if kernel.stages or most_trips(kernel.loops) > _MOST_ELEMENTS:
        return False
    inner = [most_trips(node.loops) for node in kernel.nodes() if isinstance(node, Reduce)]
    return most_trips(kernel.loops) * max(inner, default=1) <= _MOST_ELEMENTS


def _forms(kernel: Kernel) -> Iterator[Kernel]:
    """The ways to write a kernel, best first.

    A few elements that do not fill a vector are best as scalars. Their stores would need a mask,
    which keeps the buffer out of registers, and makes the next trip's loads wait.
    """
    count = trips(kernel.loops)
    is_plain = not kernel.ordered and all(store.effect is Effect.WRITE for store in kernel.stores)
    if is_plain and is_short(kernel.loops, _MOST_UNROLLED_TRIPS) and count > 1 and count % 4:
        unrolled = kernel
        while unrolled.loops:
            unrolled = unroll_last_loop(unrolled)
        yield unrolled
    yield kernel
