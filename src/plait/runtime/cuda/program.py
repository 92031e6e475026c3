"""Loads a GPU image, and runs it. A call returns as soon as its work is queued."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from plait.backend.image import (
    GpuBlock,
    GpuBranch,
    GpuCopy,
    GpuImage,
    GpuInstruction,
    GpuLaunch,
    GpuLoop,
    GpuSwap,
    HostCall,
)
from plait.checks.failures import unsettled
from plait.errors import PlaitError
from plait.runtime.cuda import cublas
from plait.runtime.cuda.arguments import MOST_PACKED_BYTES, Packed
from plait.runtime.cuda.arrays import DeviceArray, upload
from plait.runtime.cuda.batches import QueuedWork
from plait.runtime.cuda.device import Enqueue, Gpu
from plait.runtime.cuda.kernels import launcher
from plait.runtime.cuda.library import library_routine
from plait.runtime.library.calls import LoadedCall, tensor_type

Action = Callable[[list[int]], None]  # Runs instructions, given the address in each slot.


class _Layout(NamedTuple):
    """Where a call finds its buffers, given which of its arguments are on the host."""

    packed: Packed
    uploaded: list[int]  # The positions of the other arguments on the host.
    resident: list[int]  # Those and the rest that are used: all that have memory of their own.
    # For each slot, which of the call's blocks of memory it lies in, and where. The blocks are the
    # resident arguments, the new memory, and last the address zero.
    places: list[tuple[int, int]]


class GpuProgram:
    """It takes arrays on either side, and gives `DeviceArray`s."""

    def __init__(self, gpu: Gpu, image: GpuImage) -> None:
        self.image, memory = image, image.memory
        self._gpu, self._location = gpu, image.location
        results = [(argument, tensor_type(spec)) for spec, argument in memory.results]
        self._results = [(argument, t.shape, t.element.dtype) for argument, t in results]
        self._new_bytes = [type.nbytes for argument, type in results if argument is None]
        arena = memory.arguments + len(memory.constants) + len(self._new_bytes)
        self._new_bytes += [memory.temporary_bytes] * any(n == arena for n, _ in memory.slots)
        used = {block for block, _ in memory.slots}.union(argument for argument, _ in results)
        self._arguments = {n: x for n, x in enumerate(image.argument_bytes) if n in used}
        self._layouts: dict[tuple[type, ...], _Layout] = {}
        self._decides = False  # Whether the host reads a loop's or a branch's choice from the GPU.
        with gpu.active():
            self._constants = list(map(upload, memory.constants))
            self._body = self._block(image.body)

    def _block(self, block: GpuBlock) -> Action:
        actions: list[Action] = []
        for is_queued, group in itertools.groupby(block, _is_queued):
            if is_queued:
                work, slots = zip(*map(self._enqueuer, group), strict=True)
                actions.append(QueuedWork(self._gpu, work, itertools.chain(*slots)).run)
            else:
                actions += map(self._action, group)

        def run(frame: list[int]) -> None:
            for action in actions:
                action(frame)

        return run

    def _enqueuer(self, instruction: GpuInstruction) -> tuple[Enqueue, tuple[int, ...]]:
        """What puts the instruction on a stream, and the slots that this uses."""
        gpu = self._gpu
        if isinstance(instruction, GpuLaunch):
            return launcher(gpu, instruction), instruction.slots
        if isinstance(instruction, HostCall):
            return cublas.product(gpu, LoadedCall(instruction)), instruction.slots
        assert isinstance(instruction, GpuCopy)
        (to, source), nbytes = instruction
        return lambda frame, on: gpu.copy(frame[to], frame[source], nbytes, on), instruction.slots

    def _action(self, instruction: GpuInstruction) -> Action:
        if isinstance(instruction, GpuLoop):
            return self._loop(instruction)
        if isinstance(instruction, GpuBranch):
            return self._branch(instruction)
        if isinstance(instruction, GpuSwap):
            return _swap(*instruction.slots)
        assert isinstance(instruction, HostCall)
        routine, slots = library_routine(self._gpu, LoadedCall(instruction)), instruction.slots
        return lambda frame: routine([frame[slot] for slot in slots])

    def _loop(self, loop: GpuLoop) -> Action:
        gpu, test, body = self._gpu, self._block(loop.test), self._block(loop.body)
        self._decides |= loop.trips is None

        def goes_on(frame: list[int]) -> bool:
            test(frame)
            return bool(_read_number(gpu, frame[loop.flag], 1))

        def run(frame: list[int]) -> None:
            trips = iter(lambda: goes_on(frame), False) if loop.trips is None else range(loop.trips)
            for _ in trips:
                body(frame)

        return run

    def _branch(self, branch: GpuBranch) -> Action:
        gpu, arms = self._gpu, list(map(self._block, branch.arms))
        self._decides = True

        def run(frame: list[int]) -> None:
            number = _read_number(gpu, frame[branch.selector], branch.selector_bytes)
            arms[min(number, len(arms) - 1)](frame)

        return run

    def _layout(self, kinds: tuple[type, ...]) -> _Layout:
        on_host = {n: size for n, size in self._arguments.items() if kinds[n] is not DeviceArray}
        small = {
            n: nbytes
            for n, nbytes in on_host.items()
            if kinds[n] is np.ndarray and nbytes <= MOST_PACKED_BYTES
            if n not in self.image.donated
        }
        packed, resident = Packed(self._gpu, small), [n for n in self._arguments if n not in small]
        # For each of the image's blocks of memory, which of the call's it lies in, and where.
        first_new = len(kinds) + len(self._constants)
        new = range(first_new, first_new + len(self._new_bytes))
        starts = {block: (n, 0) for n, block in enumerate([*resident, *new])}
        starts |= {block: (-1, address) for block, address in packed.addresses.items()}
        starts |= {n: (-1, x.address) for n, x in enumerate(self._constants, len(kinds))}
        places = [(starts[n][0], starts[n][1] + offset) for n, offset in self.image.memory.slots]
        uploaded = [n for n in on_host if n not in small]
        return self._layouts.setdefault(kinds, _Layout(packed, uploaded, resident, places))

    def __call__(self, arguments: Sequence[Any]) -> tuple[Any, ...]:
        """All that can wait comes after the launches, while the GPU is busy with them."""
        gpu, kinds = self._gpu, tuple(map(type, arguments))
        if self._decides:  # It waits anyway, and a loop might never end on a bad index's value.
            for argument in arguments:
                if type(argument) is DeviceArray:
                    argument.settle()
        try:
            with gpu.active():
                packed, uploaded, resident, places = self._layouts.get(kinds) or self._layout(kinds)
                packed.send(arguments)
                if uploaded:
                    arguments = [upload(x) if n in uploaded else x for n, x in enumerate(arguments)]
                memory = list(map(gpu.allocate, self._new_bytes))
                blocks = [arguments[n].address for n in resident] + [m.ptr for m in memory] + [0]
                self._body([blocks[number] + offset for number, offset in places])
        except PlaitError as error:
            raise error.at(self._location) from None
        return tuple(self._result_arrays(arguments, iter(memory)))

    def _result_arrays(self, arguments: Sequence[Any], new: Iterator[Any]) -> Iterator[DeviceArray]:
        """A result that lies in a donated argument is a view of it."""
        doubted = [x.doubts for x in arguments if type(x) is DeviceArray and x.doubts]
        doubts = unsettled(doubted) if doubted else ()
        for home, shape, dtype in self._results:
            owner = next(new) if home is None else arguments[home].owner
            address = owner.ptr if home is None else arguments[home].address
            yield DeviceArray(self._gpu, address, shape, dtype, owner, doubts)


def _is_queued(instruction: GpuInstruction) -> bool:
    """Whether it goes on the stream with no word from the host, and so can be part of a graph."""
    if isinstance(instruction, HostCall):
        return instruction.name == "cuda.gemm"
    return isinstance(instruction, (GpuLaunch, GpuCopy))


def _swap(a: int, b: int) -> Action:
    def swap(frame: list[int]) -> None:
        frame[a], frame[b] = frame[b], frame[a]

    return swap


def _read_number(gpu: Gpu, address: int, nbytes: int) -> int:
    """The unsigned integer at an address. The host waits for the GPU here."""
    return int(gpu.read(address, np.empty((), f"u{nbytes}")))
