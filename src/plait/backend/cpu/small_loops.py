"""A whole `while` as one function, where its kernels take little longer than calling them would."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from plait.backend.codegen.llvm import Val
from plait.backend.codegen.target import Target
from plait.backend.cpu.nest import emit_loops
from plait.backend.cpu.schedule import NestSchedule, schedule_nest, worth_keeping
from plait.backend.cpu.scope import Scope
from plait.backend.cpu.unit import KernelCode, KernelText
from plait.backend.kernel.loops import simplify_loops, trips
from plait.backend.kernel.nodes import Kernel, Reduce

_MOST_KERNELS = 16
_MOST_ELEMENTS = 256
_MOST_CYCLES_PER_KERNEL = 80.0
_TRIPS_AT_A_TIME = 4096  # Then the dispatcher gets a turn, so that Ctrl-C is noticed.

Part = tuple[Kernel, tuple[int, ...]]  # A kernel, and the loop's number for each of its buffers.


class SmallLoop(NamedTuple):
    """While `test` leaves true in buffer `flag`, run `body` and let `swaps` trade addresses."""

    buffers: int
    test: tuple[Part, ...]
    flag: int
    body: tuple[Part, ...]
    swaps: tuple[tuple[int, ...], ...]


def emit_small_loop(loop: SmallLoop, target: Target) -> KernelText | None:
    """None if the loop is not small. The function may return early, with the flag still true."""
    kernels = [kernel for kernel, _ in loop.test + loop.body]
    if len(kernels) > _MOST_KERNELS or not all(map(_is_small, kernels)):
        return None
    schedules = {kernel: schedule_nest(simplify_loops(kernel)) for kernel in kernels}
    cycles = sum(schedules[kernel].cycles for kernel in kernels)
    if cycles > _MOST_CYCLES_PER_KERNEL * len(kernels):
        return None
    code = KernelCode(target, is_in_place=True, is_hot=False)

    def run(steps: Sequence[Part], addresses: Sequence[Val]) -> None:
        for kernel, numbers in steps:
            _emit(code, schedules[kernel], [addresses[number] for number in numbers])

    def goes_on(count: Val, *addresses: Val) -> Val:
        run(loop.test, addresses)
        return code.load(addresses[loop.flag], "i8").ne(0) & (count < _TRIPS_AT_A_TIME)

    def trip(count: Val, *addresses: Val) -> list[Val]:
        run(loop.body, addresses)
        traded = list(addresses)
        for a, b in loop.swaps:
            traded[a], traded[b] = traded[b], traded[a]
        return [count + 1, *traded]

    slots = [code.slot(number) for number in range(loop.buffers)]
    first = [code.size(0), *(code.load(slot, "ptr") for slot in slots)]
    last = code.repeat(first, goes_on, trip)[1:]
    for number in sorted({number for pair in loop.swaps for number in pair}):
        code.store(last[number], slots[number])
    return code.done(1, (cycles + len(kernels)) * _TRIPS_AT_A_TIME)


def _is_small(kernel: Kernel) -> bool:
    inner = [trips(node.loops) for node in kernel.nodes() if isinstance(node, Reduce)]
    return trips(kernel.loops) * max(inner, default=1) <= _MOST_ELEMENTS


def _emit(code: KernelCode, schedule: NestSchedule, addresses: Sequence[Val]) -> None:
    for number, address in enumerate(addresses):
        code.place(number, address)
    emit_loops(Scope(code, worth_keeping(schedule.kernel)), schedule)
