"""A compiled function on the GPU. A call returns as soon as its work is queued."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from plait.backend.cuda import bitonic
from plait.backend.cuda.ops import ARGSORT, COUNTDOWN, GEMM
from plait.backend.cuda.sequences import emit_sequence
from plait.backend.kernel.plan import Plan
from plait.checks.failures import unsettled
from plait.errors import PlaitError
from plait.ir import Module
from plait.runtime import arena
from plait.runtime.assignment import assign_buffers
from plait.runtime.cuda import cublas
from plait.runtime.cuda.arguments import MOST_PACKED_BYTES, Packed
from plait.runtime.cuda.arrays import DeviceArray, upload
from plait.runtime.cuda.batches import Batch
from plait.runtime.cuda.device import Enqueue, Gpu
from plait.runtime.cuda.kernels import kernel_launcher, launcher
from plait.runtime.cuda.library import library_call
from plait.runtime.cuda.merging import Merged, merge_small
from plait.runtime.instructions import Call, Copy, Instruction, Jump, Label, Run, Swap, Switch


class _Countdown(NamedTuple):
    """A loop's test, where its trips are known."""

    trips: int
    done: Label


class _Layout(NamedTuple):
    """Where a call finds its buffers, given which of its arguments are on the host."""

    packed: Packed
    uploaded: list[int]  # The positions of the other arguments on the host.
    resident: list[int]  # Those and the rest that are used: all that have memory of their own.
    # For each slot, which of the call's blocks of memory it lies in, and where. The blocks are the
    # resident arguments, the new memory, and last the address zero.
    places: list[tuple[int, int]]


class Program:
    """It takes arrays on either side, and gives `DeviceArray`s."""

    def __init__(self, gpu: Gpu, module: Module, plan: Plan, donated: frozenset[int]) -> None:
        instructions, results = assign_buffers(plan, donated)
        self._gpu, self._location, self._donated = gpu, module.entry().location, donated
        used = dict.fromkeys(b.root for instruction in instructions for b in instruction.buffers)
        self._slots = {buffer: number for number, buffer in enumerate(used)}
        self._results = [
            (buffer.root.argument, value.shape, value.tensor.element.dtype)
            for buffer, value in zip(results, plan.region.results, strict=True)
        ]
        roots = [*used, *(buffer.root for buffer in results)]
        self._arguments = {b.argument: b for b in roots if b.argument is not None}
        self._new = [buffer.root for buffer in results if buffer.root.argument is None]
        constants = [buffer for buffer in used if buffer.constant is not None]
        outside = {*self._new, *constants, *self._arguments.values()}
        self._offsets, arena_bytes = arena.pack(instructions, outside)
        self._new_bytes = [b.nbytes for b in self._new] + [arena_bytes] * bool(self._offsets)
        self._layouts: dict[tuple[type, ...], _Layout] = {}
        with gpu.active():
            self._constants = {buffer: upload(buffer.constant) for buffer in constants}
            self._steps = list(self._batched(merge_small(instructions, self._slots)))
        self._labels = {step: n for n, step in enumerate(self._steps) if isinstance(step, Label)}
        self._decides = any(isinstance(step, Switch) for step in self._steps)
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
                return kernel_launcher(gpu, instruction.kernel, slots)
            case Merged():
                return launcher(gpu, emit_sequence(instruction.parts), range(len(self._slots)))
            case Call(op=op) if op.kind is ARGSORT:
                return launcher(gpu, bitonic.emit_argsort(op.operands[0].tensor), slots)
            case Call():
                return cublas.product(gpu, instruction.op, slots)
        (target, source), nbytes = slots, instruction.buffers[0].nbytes
        return lambda frame, stream: gpu.copy(frame[target], frame[source], nbytes, stream)

    def _slots_of(self, instruction: Instruction) -> list[int]:
        return [self._slots[buffer.root] for buffer in instruction.buffers]

    def _layout(self, kinds: tuple[type, ...]) -> _Layout:
        on_host = {n: b.nbytes for n, b in self._arguments.items() if kinds[n] is not DeviceArray}
        small = {
            n: nbytes
            for n, nbytes in on_host.items()
            if kinds[n] is np.ndarray and nbytes <= MOST_PACKED_BYTES and n not in self._donated
        }
        packed, resident = Packed(self._gpu, small), [n for n in self._arguments if n not in small]
        blocks = [*map(self._arguments.__getitem__, resident), *self._new]
        places = {buffer: (number, 0) for number, buffer in enumerate(blocks)}
        places |= {buffer: (len(blocks), offset) for buffer, offset in self._offsets.items()}
        places |= {buffer: (-1, array.address) for buffer, array in self._constants.items()}
        places |= {self._arguments[n]: (-1, address) for n, address in packed.addresses.items()}
        uploaded = [n for n in on_host if n not in small]
        layout = _Layout(packed, uploaded, resident, [places[buffer] for buffer in self._slots])
        return self._layouts.setdefault(kinds, layout)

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
                self._run([blocks[number] + offset for number, offset in places])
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

    def _run(self, frame: list[int]) -> None:
        position = 0
        trips_made: dict[Label, int] = {}
        while position < len(self._steps):
            step = self._steps[position]
            position += 1
            if type(step) is Batch:  # Quicker than `match`, for what most steps are.
                step.run(frame)
                continue
            match step:
                case Call():
                    self._call(step, frame)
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

    def _call(self, call: Call, frame: Sequence[int]) -> None:
        self._calls[call]([frame[slot] for slot in self._slots_of(call)])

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
    if not isinstance(instruction, Call):
        return isinstance(instruction, (Run, Merged, Copy))
    if instruction.op.kind is ARGSORT:
        keys = instruction.op.operands[0].tensor
        return keys.shape[-1] <= bitonic.longest_row(keys)
    return instruction.op.kind is GEMM
