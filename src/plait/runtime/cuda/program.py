"""A compiled function on the GPU. A call returns as soon as its work is queued."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from plait.codegen.cuda.ops import GEMM
from plait.errors import PlaitError
from plait.ir import Module, TensorType
from plait.kernel.plan import Plan
from plait.runtime import arena
from plait.runtime.assignment import assign_buffers
from plait.runtime.cuda import cublas
from plait.runtime.cuda.arrays import DeviceArray, empty, on_device, upload
from plait.runtime.cuda.batches import Batch
from plait.runtime.cuda.device import Gpu
from plait.runtime.cuda.kernels import Enqueue, launcher
from plait.runtime.cuda.library import library_call
from plait.runtime.instructions import Call, Copy, Instruction, Jump, Label, Run, Swap, Switch

_BYTE = np.dtype(np.uint8)


class Program:
    """It takes arrays on either side, and gives `DeviceArray`s."""

    def __init__(self, gpu: Gpu, module: Module, plan: Plan, donated: frozenset[int]) -> None:
        instructions, results = assign_buffers(plan, donated)
        self._gpu, self._donated, self._location = gpu, donated, module.entry().location
        used = dict.fromkeys(b.root for instruction in instructions for b in instruction.buffers)
        self._slots = {buffer: number for number, buffer in enumerate(used)}
        types = [value.tensor for value in plan.region.results]
        self._results = [(b.root.argument, type) for b, type in zip(results, types, strict=True)]
        constants = [buffer for buffer in used if buffer.constant is not None]

        # A call's arrays are its arguments, its results, the constants and the arena, in a row.
        first = len(plan.region.arguments)
        homes = {b.root: n for n, b in enumerate([*results, *constants], first)}
        homes |= {buffer: buffer.argument for buffer in used if buffer.argument is not None}
        offsets, self.temporary_bytes = arena.pack(instructions, homes)
        self._places = [(homes.get(buffer, -1), offsets.get(buffer, 0)) for buffer in used]
        with gpu.active():
            self._constants = [upload(buffer.constant) for buffer in constants]
            self._steps = list(self._batched(instructions))
        self._labels = {step: n for n, step in enumerate(self._steps) if isinstance(step, Label)}
        calls = [step for step in self._steps if isinstance(step, Call)]
        self._calls = {call: library_call(gpu, call.op, module) for call in calls}

    def _batched(self, instructions: Sequence[Instruction]) -> Iterator[Batch | Instruction]:
        for is_queued, group in itertools.groupby(instructions, _is_queued):
            if is_queued:
                yield Batch(self._gpu, [(self._enqueuer(i), self._slots_of(i)) for i in group])
            else:
                yield from group

    def _enqueuer(self, instruction: Instruction) -> Enqueue:
        gpu = self._gpu
        match instruction:
            case Run():
                return launcher(gpu, instruction.kernel)
            case Call():
                return cublas.product(gpu, instruction.op)
        nbytes = instruction.buffers[0].nbytes
        return lambda addresses, stream: gpu.copy(addresses[0], addresses[1], nbytes, stream)

    def _slots_of(self, instruction: Instruction) -> list[int]:
        return [self._slots[buffer.root] for buffer in instruction.buffers]

    def __call__(self, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        gpu = self._gpu
        try:
            with gpu.active():
                given = [on_device(x, n not in self._donated) for n, x in enumerate(arguments)]
                results = [
                    self._result(t, None if n is None else given[n]) for n, t in self._results
                ]
                scratch = empty(gpu, (self.temporary_bytes,), _BYTE)
                arrays = [*given, *results, *self._constants, scratch]
                self._run([arrays[home].address + offset for home, offset in self._places])
        except PlaitError as error:
            raise error.at(self._location) from None
        return tuple(results)

    def _result(self, type: TensorType, home: DeviceArray | None) -> DeviceArray:
        """A result that lies in a donated argument is a view of it."""
        if home is None:
            return empty(self._gpu, type.shape, type.element.dtype)
        return DeviceArray(self._gpu, home.address, type.shape, type.element.dtype, home.owner)

    def _run(self, frame: list[int]) -> None:
        position = 0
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
                case Switch():
                    position = self._labels[self._choice(step, frame)]

    def _choice(self, switch: Switch, frame: Sequence[int]) -> Label:
        """The host decides, so it waits for the GPU here."""
        (slot,), nbytes = self._slots_of(switch), switch.buffers[0].nbytes
        number = int(self._gpu.read(frame[slot], np.empty((), f"u{nbytes}")))
        return switch.targets[min(number, len(switch.targets) - 1)]


def _is_queued(instruction: Instruction) -> bool:
    if isinstance(instruction, Call):
        return instruction.op.kind is GEMM
    return isinstance(instruction, (Run, Copy))
