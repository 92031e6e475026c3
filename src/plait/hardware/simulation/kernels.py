"""LLVM IR for one attempt at a proc's activation, and for the loop that runs the attempts.

All instances of a proc share its code. What differs lies in each one's *block* of memory: a
`ProcRecord`, the address of each channel's queue, then its state and its scratch space.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Mapping

from plait.backend.codegen.llvm import Code, Val
from plait.dialects import bits
from plait.dialects.bits.layout import is_aggregate
from plait.dialects.bits.procs import Channel
from plait.hardware.codegen.bodies import Activation, BodyEmitter
from plait.hardware.codegen.memory import Datum, Memory, from_leaves, leaves, overwrite, size_of
from plait.hardware.opt.aggregates import holds_large_array
from plait.hardware.simulation.attempts import BLOCKED, FINISH, GUARD
from plait.hardware.simulation.queues import QueueCode, pointer
from plait.ir import BitsType, Function, Module, Op, TupleType, Type
from plait.runtime.machine_code import MachineCode, load

SYMBOL = "attempt"
WORD = 8  # Bytes.
OUT_OF_MEMORY = -1  # As a `Header.failure`.


class ProcRecord(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_int64)
        for name in ("attempt", "make_room", "traces", "number", "ticks_left", "failure")
    )
    attempt: int  # The addresses of the proc's code, of `make_room`, and of the queue of traces.
    make_room: int
    traces: int
    number: int  # The instance's, with which each of its traces starts.
    ticks_left: int
    failure: int  # The first assertion that failed, counted from 1.


def record_size(type: Type) -> int:
    """The bytes that one value takes in a queue. Even a value with no bits must be counted."""
    return max(size_of(type), WORD)


def trace_type(trace: Op) -> TupleType:
    """A trace's record: the instance's number, the trace's, and then the data."""
    return TupleType((BitsType(64), BitsType(64), *[value.type for value in trace.operands[2:]]))


class ProcKernel(BodyEmitter):
    """`i8 attempt(ptr block)`, which gives 0 if the instance is waiting just as it was.

    The proc must be as `attempts` leaves it. Offsets here are in bytes, within the block.
    """

    def __init__(
        self, module: Module, proc: Function, channels: Mapping[str, Channel], is_traced: bool
    ) -> None:
        super().__init__(Code(SYMBOL), module, 1, self._assertion_fails_if, self._allocate)
        self.block, self.size = self.code.parameter("ptr"), ctypes.sizeof(ProcRecord)
        self.channels, self.is_traced = channels, is_traced
        transfers = [op for op in proc.body.ops if op.kind in bits.TRANSFERS]
        names = dict.fromkeys(op["channel"] for op in transfers)
        self.queue_offsets = {name: self._reserve(WORD) for name in names}
        # Of a byte for each op that can wait, which says whether it is waiting.
        waiters = [op for op in proc.body.ops if op.attributes.get("waits")]
        self.wait_offsets = {op: self._reserve(1) for op in waiters}
        self.state_offsets = [self._reserve(size_of(type)) for type in proc.type.arguments]
        self.assertions: list[Op] = []
        self.traces: list[Op] = []
        self._guard = self.code.constant(1, "i1")
        self.text = self._function(proc)

    def _function(self, proc: Function) -> str:
        code = self.code
        is_waiting = is_answered = code.constant(0, "i1")
        for op, offset in self.wait_offsets.items():
            waits = code.load(self._at(offset), "i8").ne(0)
            is_waiting |= waits
            queue = self._queue(op)
            is_answered |= waits & (~queue.is_full() if op.kind is BLOCKED else queue.has_any())
        runs = ~is_waiting | is_answered
        with code.when(runs):
            homes = list(map(Memory.at, proc.type.arguments, map(self._at, self.state_offsets)))
            arrays = [home for home in homes if is_aggregate(home.type)]
            overwrite(homes, self.run(proc, [home.read() for home in homes], arrays), self.allocate)
        return code.finish(runs.resize(8))

    def _reserve(self, size: int) -> int:
        offset = self.size
        self.size += -(-size // WORD) * WORD
        return offset

    def _at(self, offset: int) -> Val:
        return self.code.offset(self.block, offset)

    def _allocate(self, size: int) -> Val:
        return self._at(self._reserve(size))

    def _header(self, field: str) -> Val:
        return self.code.load(_field(self.block, field), "i64")

    def _queue(self, transfer: Op) -> QueueCode:
        return QueueCode(self.code.load(self._at(self.queue_offsets[transfer["channel"]]), "ptr"))

    def op(self, op: Op, frame: Activation) -> Datum:
        if op.kind is bits.RECEIVE:
            return self._receive(op, frame.register(op.operands[1]).ne(0))
        if op.kind is BLOCKED:
            return self._blocked(op, frame.register(op.operands[1]).ne(0))
        if op.kind is bits.SEND:
            self._send(op, frame)
        elif op.kind is GUARD:
            self._guard = frame.register(op.operands[0]).ne(0)
        elif op.kind is FINISH:
            left = self._header("ticks_left") - frame.register(op.operands[0]).resize(64)
            self.code.store(left, _field(self.block, "ticks_left"))
        elif op.kind is bits.ASSERT:
            self.assertions.append(op)
        elif op.kind is bits.TRACE and self.is_traced:
            self._trace(op, frame)
        return super().op(op, frame)

    def _receive(self, op: Op, is_wanted: Val) -> Datum:
        code, queue, channel = self.code, self._queue(op), self.channels[op["channel"]]
        type, size = channel.type, record_size(channel.type)
        head, tail = queue["head"], queue["tail"]
        is_valid = is_wanted & head.ne(tail)
        pops = is_valid & (head + size).ne(tail) if channel.is_single_value else is_valid
        queue["head"] = code.select(pops, head + size, head)
        if op in self.wait_offsets:
            code.store((is_wanted & ~is_valid).resize(8), self._at(self.wait_offsets[op]))
        zeros = self._allocate(size)
        record = Memory.at(type, code.select(is_valid, pointer(head), zeros))
        return [self.number(0, 0), self._copy(record), is_valid.resize(8)]

    def _copy(self, record: Memory) -> Datum:
        """A later send may move the queue, so nothing can be left in it to be read later."""
        if not holds_large_array(record.type):
            return from_leaves(leaves(record.read(), record.type), record.type)
        copy = Memory.at(record.type, self._allocate(size_of(record.type)))
        copy.write(record)
        return copy

    def _blocked(self, op: Op, is_due: Val) -> Val:
        if self.channels[op["channel"]].is_single_value:
            return self.number(0, 1)
        waits = (is_due & self._queue(op).is_full()).resize(8)
        self.code.store(waits, self._at(self.wait_offsets[op]))
        return waits

    def _send(self, op: Op, frame: Activation) -> None:
        channel = self.channels[op["channel"]]
        with self.code.when(frame.register(op.operands[2]).ne(0)):
            queue = self._queue(op)
            if channel.is_single_value:  # An output has no limit, and so keeps every value.
                queue["tail"] = self.code.select(queue.is_full(), queue["head"], queue["tail"])
            self._push(queue, channel.type, frame.values[op.operands[1]])

    def _trace(self, op: Op, frame: Activation) -> None:
        fires = self._guard & frame.register(op.operands[1]).ne(0) & self._header("failure").eq(0)
        with self.code.when(fires):
            numbers: list[Datum] = [self._header("number"), self.number(len(self.traces), 64)]
            data = [frame.values[value] for value in op.operands[2:]]
            self._push(QueueCode(pointer(self._header("traces"))), trace_type(op), numbers + data)
        self.traces.append(op)

    def _push(self, queue: QueueCode, type: Type, datum: Datum) -> None:
        def write(address: Val) -> None:
            Memory.at(type, address).write(datum)

        fits = queue.push(record_size(type), write, self._header("make_room"))
        self._fail_if(~fits, OUT_OF_MEMORY)

    def _assertion_fails_if(self, condition: Val) -> None:
        self._fail_if(self._guard & condition, len(self.assertions))

    def _fail_if(self, condition: Val, failure: int) -> None:
        with self.code.when(condition), self.code.when(self._header("failure").eq(0)):
            self.code.store(self.code.constant(failure, "i64"), _field(self.block, "failure"))


def _field(block: Val, name: str) -> Val:
    return block.code.offset(block, getattr(ProcRecord, name).offset)


@functools.cache
def rounds_kernel() -> MachineCode:
    """`i8 rounds(ptr blocks, i64 count, i64 rounds)`, which gives 0 once there is no more to do.

    In a round each instance that has ticks left makes one attempt. A failure ends it at once.
    """
    code = Code("rounds")
    blocks, count, rounds = code.parameter("ptr"), code.parameter("i64"), code.parameter("i64")
    no, yes = code.constant(0, "i1"), code.constant(1, "i1")

    def attempt(index: Val, has_moved: Val, is_sound: Val) -> list[Val]:
        block = code.load(code.offset(blocks, index, "ptr"), "ptr")
        (moves,) = code.either(
            code.load(_field(block, "ticks_left"), "i64") > 0,
            lambda: [code.call_at(code.load(block, "i64"), block, returns="i8").ne(0)],
            lambda: [no],
        )
        return [index + 1, has_moved | moves, code.load(_field(block, "failure"), "i64").eq(0)]

    def round(left: Val, _: Val) -> list[Val]:
        first = [count.like(0), no, yes]
        _, has_moved, is_sound = code.repeat(first, lambda i, _, ok: ok & (i < count), attempt)
        return [left - 1, has_moved & is_sound]

    _, goes_on = code.repeat([rounds, yes], lambda left, goes_on: goes_on & (left > 0), round)
    return load(code.finish(goes_on.resize(8)), code.name, optimise=True)
