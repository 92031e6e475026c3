"""A function's control tree, and the place in memory of each of its buffers."""

from __future__ import annotations

import time
from collections.abc import Callable

import numpy as np

from plait.backend.abi import LEAST_ALIGNED_RESULT
from plait.backend.control.arena import pack
from plait.backend.control.assignment import assign_buffers
from plait.backend.control.instructions import Block, Buffer, Instruction
from plait.backend.control.lifetimes import Lifetimes
from plait.backend.control.printer import control_text
from plait.backend.host_calls import array_spec
from plait.backend.image import MemoryMap, ResultSpec
from plait.backend.kernel.plan import Plan
from plait.index.extents import UndecidedError, bound, is_fixed, least, settled
from plait.ir import Op, Value
from plait.opt.dumps import dump, is_dumping
from plait.records import unique_record

# A larger buffer's bound is at most so many times its true size. Filling such a buffer a few times
# takes as long as compiling one more program.
_MOST_LOOSE_BYTES, _MOST_GROWTH = 256 << 20, 1.25


@unique_record
class BufferPlan:
    body: Block
    lifetimes: Lifetimes
    slots: dict[Buffer, int]  # For each root that an instruction uses.
    memory: MemoryMap

    @property
    def temporary_bytes(self) -> int:
        """The size of the arena, which holds all but the arguments, constants and results."""
        return self.memory.temporary_bytes

    def slots_of(self, instruction: Instruction) -> tuple[int, ...]:
        return tuple([self.slots[buffer] for buffer in instruction.roots])


def plan_buffers(
    plan: Plan,
    donated: frozenset[int] = frozenset(),
    scratch_bytes: Callable[[Op], int] = lambda op: 0,
) -> BufferPlan:
    """Assigns a plan's buffers and lays them out. It generates no code.

    The `donated` arguments may be overwritten. `scratch_bytes` gives a library op's workspace.
    """
    start = time.perf_counter()
    body, results = assign_buffers(plan, donated, scratch_bytes)
    lifetimes = Lifetimes(body, results)
    lives = lifetimes.of_memory()
    for buffer in lives:
        _check_spare_room(buffer)
    constants = {b: b.constant.reshape(-1).view(np.uint8) for b in lives if b.constant is not None}
    fresh = [buffer.root for buffer in results if buffer.root.argument is None]

    arguments = len(plan.region.arguments)
    places = {b: (b.argument, 0) for b in lives if b.argument is not None}
    places |= {b: (arguments + n, 0) for n, b in enumerate([*constants, *fresh])}
    hosts = {b: lives[b].first for b in fresh if b.most_bytes >= LEAST_ALIGNED_RESULT}
    packed, temporary_bytes = pack({b: life for b, life in lives.items() if b not in places}, hosts)
    arena = arguments + len(constants) + len(fresh)
    places |= {b: (places[host][0] if host else arena, at) for b, (host, at) in packed.items()}

    returned = zip(plan.region.results, results, strict=True)
    memory = MemoryMap(
        arguments,
        tuple(constants.values()),
        tuple([_result_spec(value, b.root.argument) for value, b in returned]),
        temporary_bytes,
        tuple([places[buffer] for buffer in lives]),
    )
    slots = {buffer: slot for slot, buffer in enumerate(lives)}
    if is_dumping():
        dump("assign-buffers", "txt", control_text(body, slots), time.perf_counter() - start)
    return BufferPlan(body, lifetimes, slots, memory)


def _check_spare_room(buffer: Buffer) -> None:
    """Ask for narrower ranges where a bound would reserve much more memory than a call may need."""
    if buffer.argument is not None or buffer.most_bytes <= _MOST_LOOSE_BYTES:
        return
    nbytes = settled(buffer.nbytes)
    limits = [max(_MOST_LOOSE_BYTES, int(least(nbytes) * _MOST_GROWTH))]
    while limits[-1] < bound(nbytes):
        limits.append(int(limits[-1] * _MOST_GROWTH))
    if len(limits) > 1:
        raise UndecidedError(*[limit - nbytes for limit in limits[:-1]])


def _result_spec(value: Value, argument: int | None) -> ResultSpec:
    """A result of run-time lengths is flat: a block of its bound's size, or a whole argument."""
    spec, size = array_spec(value), value.tensor.size
    if not all(map(is_fixed, value.shape)):
        spec = spec._replace(shape=(bound(size) if argument is None else -1,))
    return ResultSpec(spec, argument)
