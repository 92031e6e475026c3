"""A compiled function on the GPU. A call returns as soon as its work is queued."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from plait.codegen.cuda.ops import COUNTDOWN, GEMM
from plait.errors import PlaitError
from plait.ir import Module
from plait.kernel.plan import Plan
from plait.runtime import arena
from plait.runtime.assignment import assign_buffers
from plait.runtime.cuda import cublas
from plait.runtime.cuda.arrays import DeviceArray, empty, on_device, upload
from plait.runtime.cuda.batches import Batch
from plait.runtime.cuda.device import Enqueue, Gpu
from plait.runtime.cuda.kernels import launcher
from plait.runtime.cuda.library import library_call
from plait.runtime.instructions import Call, Copy, Instruction, Jump, Label, Run, Swap, Switch

_BYTE = np.dtype(np.uint8)


class _Countdown(NamedTuple):
    """A loop's test, where its trips are known."""

    trips: int
    done: Label


class Program:
    """It takes arrays on either side, and gives `DeviceArray`s."""

    def __init__(self, gpu: Gpu, module: Module, plan: Plan, donated: frozenset[int]) -> None:
        instructions, results = assign_buffers(plan, donated)
        self._gpu, self._location = gpu, module.entry().location
        self._may_be_shared = [n not in donated for n in range(len(plan.region.arguments))]
        used = dict.fromkeys(b.root for instruction in instructions for b in instruction.buffers)
        self._slots = {buffer: number for number, buffer in enumerate(used)}
        self._results = [
            (buffer.root.argument, value.shape, value.tensor.element.dtype, buffer.nbytes)
            for buffer, value in zip(results, plan.region.results, strict=True)
        ]
        constants = [buffer for buffer in used if buffer.constant is not None]

        # A call's arrays are its arguments, its results, the constants and the arena, in a row.
        first = len(plan.region.arguments)
        homes = {b.root: n for n, b in enumerate([*results, *constants], first)}
        homes |= {buffer: buffer.argument for buffer in used if buffer.argument is not None}
        offsets, self._arena_bytes = arena.pack(instructions, homes)
        self._places = [(homes.get(buffer, -1), offsets.get(buffer, 0)) for buffer in used]
        self._has_arena = bool(offsets)
        with gpu.active():
            self._constants = [upload(buffer.constant) for buffer in constants]
            self._steps = list(self._batched(instructions))
        self._labels = {step: n for n, step in enumerate(self._steps) if isinstance(step, Label)}
        calls = [step for step in self._steps if isinstance(step, Call)]
        self._calls = {call: library_call(gpu, call.op, module) for call in calls}

    def _batched(
        self, instructions: Sequence[Instruction]
    ) -> Iterator[Batch | _Countdown | Instruction]:
        for is_queued, group in itertools.groupby(instructions, _is_queued):
            if is_queued:
                queued = list(group)
                slots = [slot for instruction in queued for slot in self._slots_of(instruction)]
                yield Batch(self._gpu, list(map(self._enqueuer, queued)), slots)
            else:
                yield from _with_countdowns(group)

    def _enqueuer(self, instruction: Instruction) -> Enqueue:
        gpu, slots = self._gpu, self._slots_of(instruction)
        match instruction:
            case Run():
                return launcher(gpu, instruction.kernel, slots)
            case Call():
                return cublas.product(gpu, instruction.op, slots)
        (target, source), nbytes = slots, instruction.buffers[0].nbytes
        return lambda frame, stream: gpu.copy(frame[target], frame[source], nbytes, stream)

    def _slots_of(self, instruction: Instruction) -> list[int]:
        return [self._slots[buffer.root] for buffer in instruction.buffers]

    def __call__(self, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        gpu = self._gpu
        try:
            with gpu.active():
                arrays = list(map(on_device, arguments, self._may_be_shared))
                results = self._result_arrays(arrays)
                arrays += results
                arrays += self._constants
                if self._has_arena:
                    arrays.append(empty(gpu, (self._arena_bytes,), _BYTE))
                self._run([arrays[home].address + offset for home, offset in self._places])
        except PlaitError as error:
            raise error.at(self._location) from None
        return tuple(results)

    def _result_arrays(self, arguments: Sequence[DeviceArray]) -> list[DeviceArray]:
        """A result that lies in a donated argument is a view of it."""
        gpu, results = self._gpu, []
        for home, shape, dtype, nbytes in self._results:
            if home is None:
                owner = gpu.allocate(nbytes)
                address = owner.ptr
            else:
                owner, address = arguments[home].owner, arguments[home].address
            results.append(DeviceArray(gpu, address, shape, dtype, owner))
        return results

    def _run(self, frame: list[int]) -> None:
        position = 0
        trips_made: dict[Label, int] = {}
        while position < len(self._steps):
            step = self._steps[position]
            position += 1
            match step:
                case Batch():
                    step.run(frame)
                case Call():
                    self._calls[step]([frame[slot] for slot in self._slots_of(step)])
                case Swap():
                    a, b = self._slots_of(step)
                    frame[a], frame[b] = frame[b], frame[a]
                case Jump():
                    position = self._labels[step.target]
                case _Countdown(trips, done):
                    if (made := trips_made.pop(done, 0)) < trips:
                        trips_made[done] = made + 1
                    else:
                        position = self._labels[done]
                case Switch():
                    position = self._labels[self._choice(step, frame)]

    def _choice(self, switch: Switch, frame: Sequence[int]) -> Label:
        """The host decides, so it waits for the GPU here."""
        (slot,), nbytes = self._slots_of(switch), switch.buffers[0].nbytes
        number = int(self._gpu.read(frame[slot], np.empty((), f"u{nbytes}")))
        return switch.targets[min(number, len(switch.targets) - 1)]


def _with_countdowns(instructions: Iterator[Instruction]) -> Iterator[_Countdown | Instruction]:
    """A countdown also stands for the switch after it, which goes on to the body or is done."""
    for instruction in instructions:
        if isinstance(instruction, Call) and instruction.op.kind is COUNTDOWN:
            switch = next(instructions)
            assert isinstance(switch, Switch)
            yield _Countdown(instruction.op["trips"], switch.targets[0])
        else:
            yield instruction


def _is_queued(instruction: Instruction) -> bool:
    if isinstance(instruction, Call):
        return instruction.op.kind is GEMM
    return isinstance(instruction, (Run, Copy))
