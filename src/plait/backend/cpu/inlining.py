"""Chooses the kernels that a nest of loops and branches holds inline, and the form of each."""

from __future__ import annotations

from collections.abc import Iterator

from plait.backend.control.instructions import Block, Instruction, KernelCall, WhileLoop
from plait.backend.costs import CpuCostModel
from plait.backend.cpu.schedule import NestSchedule, schedule_nest
from plait.backend.kernel.loops import simplify_loops, trips, unroll_last_loop
from plait.backend.kernel.nodes import Effect, Kernel, Reduce

_MOST_LAUNCHES = 6  # A kernel that takes longer than so many launches gains little inline.
_MOST_ELEMENTS = 256  # A kernel with more is not even scheduled to find how long it takes.
_MOST_NODES = 2000  # In one function, since LLVM's time grows faster than its input.
_MOST_UNROLLED_TRIPS = 9  # Those of a 3 by 3 matrix.


def inline_kernels(block: Block, costs: CpuCostModel) -> dict[Instruction, NestSchedule]:
    """The small kernels in the block's loops, or if they are too many, those in the deepest loops.

    If there are any, the scalars before the loops join them. LLVM then knows where each counter
    starts, and can drop the clamps from the indices that it makes.
    """
    chosen: dict[Instruction, NestSchedule] = {}
    room = _MOST_NODES
    for depth, call in sorted(_kernel_calls(block, 0), key=lambda found: -found[0]):
        kernel = call.kernel
        is_wanted = depth or (chosen and not kernel.loops)
        if not is_wanted or not _has_few_elements(kernel) or len(kernel.nodes()) > room:
            continue
        for form in _forms(simplify_loops(kernel)):
            schedule = schedule_nest(form, costs)
            if schedule.cycles <= _MOST_LAUNCHES * costs.launch or not kernel.loops:
                chosen[call] = schedule
                room -= len(form.nodes())
                break
    return chosen


def _kernel_calls(block: Block, depth: int) -> Iterator[tuple[int, KernelCall]]:
    """Each one, with the number of loops around it."""
    for instruction in block:
        if isinstance(instruction, KernelCall):
            yield depth, instruction
        for inner in instruction.blocks:
            yield from _kernel_calls(inner, depth + isinstance(instruction, WhileLoop))


def _has_few_elements(kernel: Kernel) -> bool:
    inner = [trips(node.loops) for node in kernel.nodes() if isinstance(node, Reduce)]
    return trips(kernel.loops) * max(inner, default=1) <= _MOST_ELEMENTS and not kernel.stages


def _forms(kernel: Kernel) -> Iterator[Kernel]:
    """The ways to write a kernel, best first.

    A few elements that do not fill a vector are best as scalars. Their stores would need a mask,
    which keeps the buffer out of registers, and makes the next trip's loads wait.
    """
    count = trips(kernel.loops)
    is_plain = not kernel.ordered and all(store.effect is Effect.WRITE for store in kernel.stores)
    if is_plain and 1 < count <= _MOST_UNROLLED_TRIPS and count % 4:
        unrolled = kernel
        while unrolled.loops:
            unrolled = unroll_last_loop(unrolled)
        yield unrolled
    yield kernel
