"""Compiles a network of procs, and runs it in rounds until nothing more can happen."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from plait.backend.codegen.compilation import Source
from plait.backend.codegen.object_code import compile_all
from plait.dialects import bits
from plait.dialects.bits.calls import with_models
from plait.dialects.bits.layout import split
from plait.dialects.bits.networks import Instance, Network
from plait.dialects.bits.procs import Channel, is_proc, proc_of
from plait.errors import CheckError, OutOfMemoryError, PlaitTypeError, PlaitValueError
from plait.hardware.codegen import LOOP_LIMIT
from plait.hardware.opt.lowering import lower
from plait.hardware.opt.state import split_state
from plait.hardware.simulation.attempts import BLOCKED, as_attempt
from plait.hardware.simulation.kernels import (
    OUT_OF_MEMORY,
    SYMBOL,
    WORD,
    ProcKernel,
    ProcRecord,
    record_size,
    rounds_kernel,
    trace_type,
)
from plait.hardware.simulation.numerals import Records
from plait.hardware.simulation.queues import NO_LIMIT, Queue, make_room_kernel
from plait.ir import Module, Op, OpDef
from plait.opt.dead_code import pure_functions
from plait.runtime.machine_code import link
from plait.system import on_large_stack
from plait.text.xls import format_trace

Tracer = Callable[[str], object]

_SECONDS_PER_CALL = 0.02  # Between calls Python notices Ctrl-C, and shows the traces.
_ROUNDS = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)


class Outcome(NamedTuple):
    outputs: dict[str, list[str]]  # The values sent on each output channel.
    deadlock: CheckError | None  # If that is how the run ended.


class Simulator:
    """A compiled network. Each `run` starts from the initial state."""

    def __init__(self, module: Module, network: Network, is_traced: bool, is_bounded: bool) -> None:
        self.network = network
        self.limits = _limits(network, is_bounded)
        self.records = functools.cache(Records)
        examples = {instance.proc.name: instance for instance in network.instances}
        self.attempts = _as_attempts(module, examples, is_bounded)
        self.kernels = {
            name: ProcKernel(self.attempts, self.attempts.functions[name], one.channels, is_traced)
            for name, one in examples.items()
        }
        sources = {name: Source(k.text, SYMBOL, optimise=True) for name, k in self.kernels.items()}
        compiled = on_large_stack(compile_all, sources.values())
        self.machine_code = {name: link(compiled[source]) for name, source in sources.items()}

    def run(self, inputs: Mapping[str, Sequence[str]], ticks: int, tracer: Tracer) -> Outcome:
        """Run until nothing more can happen. A failed assertion raises `CheckError`."""
        with contextlib.closing(_Simulation(self, ticks)) as simulation:
            simulation.fill(inputs)
            return simulation.run(tracer)


def _limits(network: Network, is_bounded: bool) -> dict[Channel, int]:
    """The bytes that each channel's queue holds when it is full."""
    counts = network.capacities() if is_bounded else {}
    counts |= {channel: 1 for channel in network.channels if channel.is_single_value}
    sizes = {
        c: max(count, 1) * record_size(c.type) for c, count in counts.items() if not c.is_output
    }
    return {channel: min(sizes.get(channel, NO_LIMIT), NO_LIMIT) for channel in network.channels}


def _as_attempts(module: Module, instances: Mapping[str, Instance], is_bounded: bool) -> Module:
    """The module with each instance's proc as an attempt, lowered.

    Lowering comes first too, since it tells apart what a tuple only carries side by side.
    """

    def lowered(module: Module) -> Module:
        return lower(split_state(module), LOOP_LIMIT)

    functions = [
        f if is_proc(f) else replace(f, visibility="private")
        for name, f in with_models(module).functions.items()
        if name in instances or not is_proc(f)
    ]
    module = lowered(module.with_functions(functions))
    pure = pure_functions(module)
    return lowered(
        module.with_functions(
            as_attempt(replace(instances[name], proc=f), pure, is_bounded) if is_proc(f) else f
            for name, f in module.functions.items()
        )
    )


class _Block:
    """The memory of one instance."""

    def __init__(self, simulator: Simulator, instance: Instance) -> None:
        self.instance, self.kernel = instance, simulator.kernels[instance.proc.name]
        self.words = np.zeros(self.kernel.size // WORD + 1, np.int64)
        self.address: int = self.words.ctypes.data
        self.header = ProcRecord.from_address(self.address)
        self.header.attempt = simulator.machine_code[instance.proc.name].address
        self.header.make_room = make_room_kernel().address
        proc = simulator.attempts.functions[instance.proc.name]
        state = zip(
            proc.type.arguments, proc_of(proc).initial, self.kernel.state_offsets, strict=True
        )
        for type, initial, offset in state:
            if initial:
                simulator.records(type).store(initial, self.address + offset)

    def waits(self) -> list[tuple[Op, Channel]]:
        """The receives, and the sends that are blocked, at which it stands."""
        waiting = [op for op, at in self.kernel.wait_offsets.items() if self.words[at // WORD]]
        return [(op, self.instance.channels[op["channel"]]) for op in waiting]


class _Simulation:
    def __init__(self, simulator: Simulator, ticks: int) -> None:
        self.records, self.ticks = simulator.records, ticks
        self.queues = {channel: Queue(limit=limit) for channel, limit in simulator.limits.items()}
        self.traces = Queue()
        self.blocks = [_Block(simulator, instance) for instance in simulator.network.instances]
        for number, block in enumerate(self.blocks):
            header = block.header
            header.number, header.ticks_left = number, ticks
            header.traces = ctypes.addressof(self.traces)
            for name, offset in block.kernel.queue_offsets.items():
                queue = self.queues[block.instance.channels[name]]
                block.words[offset // WORD] = ctypes.addressof(queue)

    def close(self) -> None:
        for queue in (*self.queues.values(), self.traces):
            queue.release()

    def fill(self, inputs: Mapping[str, Sequence[str]]) -> None:
        for channel, queue in self.queues.items():
            records = self.records(channel.type)
            for value in channel.initial_values:
                records.store(value, queue.extend(records.size))
            if texts := inputs.get(channel.name):
                try:
                    records.parse(texts, queue.extend(len(texts) * records.size))
                except PlaitValueError as error:
                    raise PlaitValueError(f"the input {channel.name}, {error.message}") from None
                except TypeError:
                    message = f"each value of the input {channel.name} must be a string"
                    raise PlaitTypeError(message) from None

    def run(self, tracer: Tracer) -> Outcome:
        outputs: dict[Channel, list[str]] = {c: [] for c in self.queues if c.is_output}
        addresses = (ctypes.c_void_p * len(self.blocks))(*[b.address for b in self.blocks])
        run_rounds, rounds, goes_on = _ROUNDS(rounds_kernel().address), 16, True
        while goes_on:
            start = time.perf_counter()
            goes_on = run_rounds(addresses, len(addresses), rounds)
            self.show_traces(tracer)
            for channel, texts in outputs.items():
                self.records(channel.type).append_texts(self.queues[channel].drain(), texts)
            is_quick = time.perf_counter() - start < _SECONDS_PER_CALL
            rounds = rounds * 2 if is_quick else max(rounds // 2, 1)
        for block in self.blocks:
            self.check_assertions(block)
        return Outcome({c.name: texts for c, texts in outputs.items()}, _deadlock(self.blocks))

    def show_traces(self, tracer: Tracer) -> None:
        held = self.traces.drain()
        address = held.start
        while address < held.stop:
            instance, number = (ctypes.c_int64 * 2).from_address(address)
            op = self.blocks[instance].kernel.traces[number]
            records = self.records(trace_type(op))
            tracer(format_trace(op, split(records.load(address), records.type)[2:]))
            address += records.size

    def check_assertions(self, block: _Block) -> None:
        name, failure = block.instance.name, block.header.failure
        if failure == OUT_OF_MEMORY:
            raise OutOfMemoryError(f"there is no memory for the values that {name} has sent")
        if failure:
            op = block.kernel.assertions[failure - 1]
            done = self.ticks - block.header.ticks_left - (not block.waits())
            place = f"in activation {done} of {name}"
            raise CheckError(f"assertion failed: {op['message']} ({place})", op.location)


def _deadlock(blocks: Sequence[_Block]) -> CheckError | None:
    """An error if some instances wait only for each other, or at a channel with no other user.

    It is no deadlock to wait for an input that has run out, for an instance that has had all its
    ticks, or for one that waits for either.
    """
    waiters: dict[tuple[Channel, OpDef], list[_Block]] = {}  # By the op that would end the wait.
    for block in blocks:
        for op, channel in block.waits():
            remedy = bits.RECEIVE if op.kind is BLOCKED else bits.SEND
            waiters.setdefault((channel, remedy), []).append(block)
    stuck = {block for block in blocks if block.waits()}
    excused = [block for block in blocks if block not in stuck]
    excused += [block for end in waiters if end[0].is_input for block in waiters[end]]
    while excused:
        stuck.discard(block := excused.pop())
        for op, channel in block.instance.transfers():
            excused += waiters.pop((channel, op.kind), [])
    if waits := [(b.instance.name, *wait) for b in blocks if b in stuck for wait in b.waits()]:
        story = dict.fromkeys(
            f"{name} waits for {'room in ' * (op.kind is BLOCKED)}{channel.name}"
            for name, op, channel in waits
        )
        return CheckError(f"deadlock: {'; '.join(story)}", waits[0][1].location)
    return None
