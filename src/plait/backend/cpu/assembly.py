"""Makes a plan into an image: compiles its kernels and loop nests, and writes its launch lists."""

from __future__ import annotations

import functools
import math
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from plait.backend.abi import FrameWord, LaunchWord
from plait.backend.codegen.compilation import Source
from plait.backend.codegen.object_code import compile_all
from plait.backend.codegen.target import host_target
from plait.backend.control.buffer_plan import BufferPlan, plan_buffers
from plait.backend.control.instructions import (
    Block,
    Buffer,
    Copy,
    Instruction,
    KernelCall,
    LibraryCall,
)
from plait.backend.cpu import SYMBOL, KernelText, generate
from plait.backend.cpu.control_flow import emit_control_flow
from plait.backend.cpu.copying import copy_kernel
from plait.backend.cpu.dispatcher import dispatcher_source
from plait.backend.cpu.inlining import Inliner, Stretch
from plait.backend.cpu.library import has_routine, library_kernel, scratch_bytes
from plait.backend.cpu.pool import pool_sources
from plait.backend.host_calls import describe_call
from plait.backend.image import HostCall, Image
from plait.backend.kernel.plan import Plan
from plait.index import ceil_div
from plait.ir import Module
from plait.opt.dumps import dump, is_dumping

_CHUNKS_PER_THREAD = 8  # So that one slow thread holds up an eighth of its share at most.
_BATCH_CYCLES = 25_000_000  # For each thread. Rare paths take 50 times their estimate.

_generate = functools.lru_cache(512)(generate)


def assemble(module: Module, plan: Plan, donated: frozenset[int], threads: int) -> Image:
    """The image of a plan of the module's entry, which may overwrite the `donated` arguments."""
    return _Assembler(module, plan_buffers(plan, donated, scratch_bytes), threads).image()


class _Native(NamedTuple):
    """The function that runs an instruction, and what it is given."""

    kernel: KernelText
    source: Source
    buffers: tuple[Buffer, ...]
    lists: tuple[Block, ...] = ()
    has_hot_lists: bool = False


class _Assembler:
    def __init__(self, module: Module, buffers: BufferPlan, threads: int) -> None:
        self.module, self.buffers, self.threads = module, buffers, threads
        self.target = host_target()
        self.inliner = Inliner(self.target.costs)
        self.words: list[int] = []
        self.functions: dict[Source, int] = {}  # With the number of each.
        self.calls: list[HostCall] = []
        self.function_relocations: list[tuple[int, int]] = []
        self.call_relocations: list[tuple[int, int]] = []
        self.needs_pool = False

    def image(self) -> Image:
        code = compile_all(self._sources())
        return Image(
            self.buffers.memory,
            code[dispatcher_source()],
            tuple([code[source] for source in pool_sources()]) if self.needs_pool else (),
            tuple([code[source] for source in self.functions]),
            np.array(self.words, np.int64),
            tuple(self.calls),
            tuple(self.function_relocations),
            tuple(self.call_relocations),
            self.module.entry().location,
        )

    def _sources(self) -> Iterator[Source]:
        """Writes the words, and gives each function at once, to compile meanwhile."""
        yield dispatcher_source()
        yield from self._launch_list(self.buffers.body, is_hot=False)
        if self.needs_pool:
            yield from pool_sources()

    def _launch_list(self, block: Block, is_hot: bool) -> Iterator[Source]:
        for stretch in self.inliner.stretches(block, is_hot):
            if stretch.inline:
                yield from self._launch(self._control_flow(stretch))
            else:
                yield from self._launches(stretch.block)
        self.words += [0, 0]

    def _launches(self, block: Block) -> Iterator[Source]:
        for instruction in block:
            if (native := self._native(instruction)) is None:
                self._host_call(instruction)
            elif native.kernel.tasks:
                yield from self._launch(native)

    def _control_flow(self, stretch: Stretch) -> _Native:
        start = time.perf_counter()
        kernel, buffers, lists = emit_control_flow(stretch, self.buffers.lifetimes, self.target)
        if is_dumping():
            dump("emit-control-flow", "ll", kernel.text, time.perf_counter() - start)
        source = Source(kernel.text, SYMBOL, optimise=stretch.is_worth_optimising)
        return _Native(kernel, source, buffers, lists, stretch.has_hot_lists)

    def _native(self, instruction: Instruction) -> _Native | None:
        """None for a library op that has no native code."""
        imports: tuple[str, ...] = ()
        match instruction:
            case KernelCall():
                is_in_place = instruction.is_in_place()
                write = generate if is_dumping() else _generate  # A dump shows every kernel.
                kernel = write(
                    instruction.kernel, self.target, self.threads, is_in_place, instruction.lengths
                )
            case Copy():
                kernel = copy_kernel(
                    instruction.buffers[0].nbytes, self.target, instruction.lengths
                )
            case LibraryCall():
                if (written := library_kernel(instruction.step.op)) is None:
                    return None
                kernel, imports = written.text, written.imports
        return _Native(kernel, Source(kernel.text, SYMBOL, imports=imports), instruction.buffers)

    def _host_call(self, call: Instruction) -> None:
        assert isinstance(call, LibraryCall)
        is_routine, slots = has_routine(call.step.op), self.buffers.slots_of(call)
        self.needs_pool |= is_routine and self.threads > 1
        self.call_relocations.append((len(self.words) + 1, len(self.calls)))
        self.calls.append(describe_call(call.step, slots, self.module, is_routine))
        self.words += [0, 0]

    def _launch(self, native: _Native) -> Iterator[Source]:
        """Writes a launch's record. That of a loop nest ends with the nest's own lists."""
        yield native.source
        kernel, words, start = native.kernel, self.words, len(self.words)
        function = self.functions.setdefault(native.source, len(self.functions))
        self.function_relocations.append((start, function))
        batch = _tasks_at_a_time(kernel, self.threads)
        cycles = min(kernel.cycles * batch / kernel.tasks, 1 << 40)
        costs = self.target.costs
        is_shared = self.threads > 1 and batch > 1 and cycles >= costs.handover
        grain = _grain(batch, cycles / costs.handover, self.threads) if is_shared else 0
        self.needs_pool |= is_shared
        words += [0, kernel.tasks, batch, grain, int(cycles + costs.launch), len(kernel.sizes), 0]
        words += reversed(kernel.sizes)
        arguments = len(words)
        words += [FrameWord.END + self.buffers.slots[buffer.root] for buffer in native.buffers]
        distances = len(words)
        words += [0] * len(native.lists)
        for number, block in enumerate(native.lists):
            words[distances + number] = len(words) - arguments
            yield from self._launch_list(block, native.has_hot_lists)
        words[start + LaunchWord.LENGTH] = len(words) - start


def _tasks_at_a_time(kernel: KernelText, threads: int) -> int:
    """A long kernel runs in batches, since Ctrl-C is only noticed between them."""
    batches = max(1, int(kernel.cycles / threads / _BATCH_CYCLES))
    return min(kernel.tasks, ceil_div(kernel.tasks, batches * threads) * threads)


def _grain(tasks: int, handovers: float, threads: int) -> int:
    """How many tasks a thread takes at a time, of work that is worth so many `handovers`."""
    chunks = min(_CHUNKS_PER_THREAD, math.ceil(handovers / threads))
    return ceil_div(tasks, chunks * threads)
