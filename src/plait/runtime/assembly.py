"""Compiles a program's kernels and writes its instructions as the dispatcher's words."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping, Sequence

from plait.backend.codegen.compilation import Source
from plait.backend.codegen.target import host_target
from plait.backend.cpu import SYMBOL, KernelText, generate
from plait.backend.cpu.copying import copy_kernel
from plait.index import ceil_div
from plait.runtime.dispatcher import Opcode, dispatcher_source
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
from plait.runtime.library import library_kernel
from plait.runtime.machine_code import load_all
from plait.runtime.threads import pool, pool_sources, thread_count
from plait.runtime.whole_loops import Trips, with_whole_loops

_LEAST_SHARED_CYCLES = 12_000  # Less work than this is done sooner than it is handed over.
_LEAST_CHUNK_CYCLES = 12_000
_CHUNKS_PER_THREAD = 8
_LAUNCH_CYCLES = 32
_LAUNCH_LIMIT_CYCLES = 25_000_000  # For each thread. Rare paths take 50 times their estimate.
_MOST_LAUNCHES = 1 << 16

_generate = functools.lru_cache(512)(generate)


class Assembly:
    """The words, the code that they point at, and the ops that Python runs between them."""

    def __init__(
        self, instructions: Sequence[Instruction], slots: Mapping[Buffer, int], start: int
    ) -> None:
        instructions = with_whole_loops(instructions, host_target())
        self._kernels: dict[Instruction, KernelText] = {}
        self._code = load_all(self._sources(instructions))
        self.calls: dict[int, Call] = {}  # By the word at which the dispatcher stops for them.
        words: list[int | Label] = []
        labels: dict[Label, int] = {}
        for instruction in instructions:
            words += self._encode(instruction, [slots[b.root] for b in instruction.buffers])
            if isinstance(instruction, Label):
                labels[instruction] = start + len(words)
            elif isinstance(instruction, Call) and instruction not in self._kernels:
                self.calls[start + len(words)] = instruction
        self.words = [labels[w] if isinstance(w, Label) else w for w in words] + [Opcode.RETURN]
        self._kernels.clear()

    def _sources(self, instructions: Sequence[Instruction]) -> Iterator[Source]:
        """All the code that running needs, so that it is compiled together."""
        yield dispatcher_source()
        target, threads = host_target(), thread_count()
        for instruction in instructions:
            if isinstance(instruction, Run):
                kernel = _generate(instruction.kernel, target, threads, instruction.is_in_place())
            elif isinstance(instruction, Trips):
                kernel = instruction.kernel
            elif isinstance(instruction, Copy) and (nbytes := instruction.buffers[0].nbytes):
                kernel = copy_kernel(nbytes, target)
            elif isinstance(instruction, Call) and (written := library_kernel(instruction.op)):
                kernel = written
            else:
                continue
            self._kernels[instruction] = kernel
            yield Source(kernel.text, SYMBOL)
        if any(map(_is_shared, self._kernels.values())):
            yield from pool_sources()

    def _encode(self, instruction: Instruction, slots: list[int]) -> Sequence[int | Label]:
        match instruction:
            case _ if instruction in self._kernels:
                return self._run(self._kernels[instruction], slots)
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

    def _run(self, kernel: KernelText, slots: list[int]) -> list[int]:
        address = self._code[Source(kernel.text, SYMBOL)].address
        arguments = [len(kernel.sizes), len(slots), *reversed(kernel.sizes), *slots]
        words, count = [], _tasks_at_a_time(kernel)
        part = kernel._replace(tasks=count, cycles=kernel.cycles * count / max(1, kernel.tasks))
        sharing = (_grain(part), pool().share, pool().memory) if _is_shared(kernel) else (0, 0, 0)
        cycles = int(min(part.cycles, 1 << 40)) + _LAUNCH_CYCLES
        for first in range(0, kernel.tasks, count):
            end = min(first + count, kernel.tasks)
            words += [Opcode.RUN, address, first, end, *sharing, cycles, *arguments]
        return words


def _tasks_at_a_time(kernel: KernelText) -> int:
    """A long kernel is launched in parts, since Ctrl-C is only noticed between launches."""
    threads = thread_count()
    launches = min(_MOST_LAUNCHES, max(1, int(kernel.cycles / threads / _LAUNCH_LIMIT_CYCLES)))
    if launches == 1:
        return max(1, kernel.tasks)
    return min(kernel.tasks, ceil_div(kernel.tasks, launches * threads) * threads)


def _is_shared(kernel: KernelText) -> bool:
    return thread_count() > 1 and kernel.tasks > 1 and kernel.cycles >= _LEAST_SHARED_CYCLES


def _grain(kernel: KernelText) -> int:
    """How many tasks a thread takes at a time."""
    threads = thread_count()
    chunks = min(_CHUNKS_PER_THREAD, math.ceil(kernel.cycles / _LEAST_CHUNK_CYCLES / threads))
    return ceil_div(kernel.tasks, chunks * threads)
