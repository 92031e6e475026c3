"""Compiles a program's kernels and writes its instructions as the dispatcher's words."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from plait.codegen.cpu import SYMBOL, KernelText, generate
from plait.codegen.target import Target, host_target
from plait.kernel.nodes import Kernel
from plait.runtime.dispatcher import Opcode, copy_kernel
from plait.runtime.instructions import (
    Buffer,
    Call,
    Copy,
    Instruction,
    Jump,
    Label,
    Run,
    Swap,
    Switch,
)
from plait.runtime.machine_code import MachineCode, load
from plait.runtime.threads import pool, thread_count

_LEAST_SHARED_CYCLES = 12_000  # Less work than this is done sooner than it is handed over.
_LEAST_CHUNK_CYCLES = 12_000
_CHUNKS_PER_THREAD = 8
_LAUNCH_CYCLES = 32


class Compiled(NamedTuple):
    code: MachineCode
    words: tuple[int, ...]  # Of its RUN instruction, up to the count of slots.
    sizes: tuple[int, ...]


class Assembly:
    """The words, the code that they point at, and the ops that Python runs between them."""

    def __init__(
        self, instructions: Sequence[Instruction], slots: Mapping[Buffer, int], start: int
    ) -> None:
        self.code: set[MachineCode] = set()
        self.calls: dict[int, Call] = {}  # By the word at which the dispatcher stops for them.
        words: list[int | Label] = []
        labels: dict[Label, int] = {}
        for instruction in instructions:
            words += self._encode(instruction, [slots[b.root] for b in instruction.buffers])
            if isinstance(instruction, Label):
                labels[instruction] = start + len(words)
            elif isinstance(instruction, Call):
                self.calls[start + len(words)] = instruction
        self.words = [labels[w] if isinstance(w, Label) else w for w in words] + [Opcode.RETURN]

    def _encode(self, instruction: Instruction, slots: list[int]) -> Sequence[int | Label]:
        match instruction:
            case Run():
                return self._run(_compiled_kernel(instruction.kernel, host_target()), slots)
            case Copy() if nbytes := instruction.buffers[0].nbytes:
                return self._run(_compiled(copy_kernel(nbytes, host_target())), slots)
            case Jump():
                return [Opcode.JUMP, instruction.target]
            case Switch():
                targets = instruction.targets
                return [
                    Opcode.SWITCH,
                    *slots,
                    instruction.buffers[0].nbytes,
                    len(targets),
                    *targets,
                ]
            case Swap():
                return [Opcode.SWAP, *slots]
            case Call():
                return [Opcode.RETURN]
        return []

    def _run(self, kernel: Compiled, slots: list[int]) -> list[int]:
        self.code.add(kernel.code)
        return [*kernel.words, len(kernel.sizes), len(slots), *reversed(kernel.sizes), *slots]


@functools.lru_cache(512)
def _compiled_kernel(kernel: Kernel, target: Target) -> Compiled:
    return _compiled(generate(kernel, target, thread_count()))


def _compiled(kernel: KernelText) -> Compiled:
    code, threads = load(kernel.text, SYMBOL), thread_count()
    grain, share, memory = kernel.tasks, 0, 0
    if threads > 1 and kernel.tasks > 1 and kernel.cycles >= _LEAST_SHARED_CYCLES:
        per_thread = min(
            _CHUNKS_PER_THREAD, math.ceil(kernel.cycles / _LEAST_CHUNK_CYCLES / threads)
        )
        grain, share, memory = (
            -(-kernel.tasks // (per_thread * threads)),
            pool().share,
            pool().memory,
        )
    cycles = int(min(kernel.cycles, 1 << 40)) + _LAUNCH_CYCLES
    return Compiled(
        code, (Opcode.RUN, code.address, kernel.tasks, grain, share, memory, cycles), kernel.sizes
    )
