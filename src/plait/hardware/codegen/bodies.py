"""LLVM IR for the body of a lowered function.

Bits live in registers, and a large array in memory. The IR's arrays never change, so an
`array_update` means a copy. The copy is saved when nothing reads the old array afterwards, which is
the usual case: the new array then takes over its memory.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence

from plait.backend.codegen.llvm import Code, Val
from plait.dialects import bits
from plait.dialects.bits import width
from plait.dialects.bits.calls import callee_name, invariants
from plait.dialects.bits.columns import container_bits
from plait.dialects.bits.layout import is_aggregate, leaf_types, mask, members
from plait.errors import PlaitError
from plait.hardware.codegen.memory import (
    Allocator,
    Datum,
    Memory,
    blocks_of,
    from_leaves,
    member,
    overwrite,
    size_of,
    table,
)
from plait.hardware.codegen.ops import LOWERINGS, clamped, constant, contained, sign_extended
from plait.hardware.opt.aggregates import is_large
from plait.ir import ArrayType, Function, Module, Op, Region, Type, Value

# LLVM writes wide arithmetic out word by word, in time that grows with the square of the width.
_MAX_WIDTH = 8_192
_MAX_PRODUCT_WIDTH = 2_048


class BodyEmitter:
    """Writes functions of a lowered module into `code`.

    `fail_if` is given the condition under which each assertion fails, and `allocate` provides the
    memory for arrays. With more than one lane, the only arrays in memory can be constant tables.
    """

    def __init__(
        self,
        code: Code,
        module: Module,
        lanes: int,
        fail_if: Callable[[Val], None],
        allocate: Allocator,
    ) -> None:
        self.code, self.module, self.lanes = code, module, lanes
        self.fail_if, self.allocate = fail_if, allocate

    def run(
        self, function: Function, arguments: Sequence[Datum], donated: Sequence[Memory] = ()
    ) -> list[Datum]:
        """Emit the function's ops, and give its results. It may overwrite what is `donated`."""
        ops = _writes_last(function.body)
        frame = Activation(ops, function.body.results, donated, self.allocate)
        for parameter, argument in zip(function.body.arguments, arguments, strict=True):
            frame.bind(parameter, argument)
        for frame.now, op in enumerate(ops):
            frame.bind(op.result, self.op(op, frame))
        return [frame.values[result] for result in function.body.results]

    def number(self, number: int, count: int) -> Val:
        if count > _MAX_WIDTH:
            raise PlaitError(_too_wide("a value", _MAX_WIDTH))
        return constant(self.code.constant(0, f"i{container_bits(count)}", self.lanes), number)

    def op(self, op: Op, frame: Activation) -> Datum:
        """Emit one op. Its operands are in `frame.values`."""
        operands, type = [frame.values[operand] for operand in op.operands], op.result.type
        if op.kind in LOWERINGS:
            _check_width(op)
            return contained(LOWERINGS[op.kind](op, *operands), width(op.result))
        if op.kind is bits.LITERAL:
            if is_aggregate(type):
                return table(self.code, op["value"], type, self.lanes)
            return self.number(op["value"], width(op.result))
        if op.kind in (bits.TUPLE, bits.ARRAY):
            return operands
        if op.kind is bits.TUPLE_INDEX:
            return member(operands[0], op["index"])
        if op.kind is bits.ARRAY_INDEX:
            return self._read(op, frame)
        if op.kind is bits.ARRAY_UPDATE:
            return self._write(op, frame)
        if op.kind in bits.LOOPS:
            return self._loop(op, frame)
        if op.kind is bits.ASSERT:
            self.fail_if(frame.register(op.operands[1]).eq(0))
        return from_leaves((self.number(0, 0) for _ in leaf_types(type)), type)  # No data.

    def _read(self, op: Op, frame: Activation) -> Datum:
        array, index = op.operands
        assert isinstance(array.type, ArrayType)
        whole, last = frame.values[array], array.type.length - 1
        if (number := bits.constant(index)) is not None:
            return member(whole, min(number, last))
        position = clamped(frame.register(index), last, 32 if self.lanes > 1 else 64)
        rows = [row for row in whole if isinstance(row, Memory)] if isinstance(whole, list) else []
        if len(rows) == array.type.length:
            return _one_of(rows, position)
        return frame.stored(array).part(position).read()

    def _write(self, op: Op, frame: Activation) -> Datum:
        array, new, index = op.operands
        assert isinstance(array.type, ArrayType)
        element, position = frame.values[new], frame.register(index)
        memory = frame.writable(frame.values[array], array.type, beside=[element])
        in_range = self.code.constant(1, "i1")
        if mask(width(index)) >= array.type.length:
            in_range = self.code.compare("ult", position, array.type.length)
        with self.code.when(in_range):
            memory.part(position.resize(64)).write(element)
        return memory

    def _loop(self, op: Op, frame: Activation) -> Datum:
        """Bits go round the loop in registers, and each large array in a home of its own."""
        body, type = self.module.functions[callee_name(op)], op.result.type
        # An array is stored once before the loop, since the body might store it on each trip.
        fixed = [
            frame.stored(v) if self.lanes == 1 and is_large(v.type) else frame.values[v]
            for v in op.operands[invariants(op)]
        ]
        registers, arrays = _separated(frame.values[op.operands[0]], type)
        homes: list[Memory] = []
        for index, (array, array_type) in enumerate(arrays):
            others = [*fixed, *homes, *(other for other, _ in arrays[index + 1 :])]
            homes.append(frame.writable(array, array_type, beside=others))
        counter_width = width(body.body.arguments[0])
        trips, stride = self._trips_and_stride(op, frame, counter_width)

        def trip(left: Val, counter: Val, *carried: Val) -> list[Val]:
            state = _combined(iter(carried), iter(homes), type)
            (following,) = self.run(body, [counter, state, *fixed], homes)
            registers, arrays = _separated(following, type)
            overwrite(homes, [array for array, _ in arrays], self.allocate)
            return [left - 1, contained(counter + stride, counter_width), *registers]

        initial = [trips, self.number(0, counter_width), *registers]
        final = self.code.repeat(initial, lambda left, *_: left.ne(0), trip)
        return _combined(iter(final[2:]), iter(homes), type)

    def _trips_and_stride(self, loop: Op, frame: Activation, counter_width: int) -> tuple[Val, Val]:
        zero = self.number(0, counter_width)
        if loop.kind is bits.COUNTED_FOR:
            trips = self.code.constant(min(loop["trip_count"], mask(64)), "i64")
            return trips, constant(zero, loop["stride"])
        trips, stride = map(frame.register, loop.operands[1:3])
        extended = sign_extended(stride, width(loop.operands[2])).resize(zero.bits, signed=True)
        return self.code.select(stride.eq(0), trips.like(0), trips), extended


class Activation:
    """The values of one run of a function, and which of its memory is free to be overwritten."""

    def __init__(
        self,
        ops: Sequence[Op],
        results: Sequence[Value],
        donated: Sequence[Memory],
        allocate: Allocator,
    ) -> None:
        self.values: dict[Value, Datum] = {}
        self.now = 0  # The position of the op that is being emitted.
        self._allocate = allocate
        self._last_use = {v: position for position, op in enumerate(ops) for v in op.operands}
        self._last_use |= dict.fromkeys(results, len(ops))
        self._allocated: list[Memory] = []
        # For each block that this run may write to, the last op that reads what is now in it.
        self._needed_until = dict.fromkeys(blocks_of(list(donated)), -1)

    def bind(self, value: Value, datum: Datum) -> None:
        self.values[value] = datum
        if not isinstance(datum, Val):
            self._keep(datum, self._last_use.get(value, -1))

    def _keep(self, datum: Datum, until: int) -> None:
        for block in blocks_of(datum) & self._needed_until.keys():
            self._needed_until[block] = max(self._needed_until[block], until)

    def register(self, value: Value) -> Val:
        datum = self.values[value]
        assert isinstance(datum, Val)
        return datum

    def stored(self, array: Value) -> Memory:
        """The array in memory. One that is in registers is stored the first time."""
        if not isinstance(datum := self.values[array], Memory):
            self.bind(array, datum := self._copy(datum, array.type))
        return datum

    def writable(self, array: Datum, type: Type, beside: list[Datum]) -> Memory:
        """The array in memory that the present op may change while it still reads `beside`."""
        if not isinstance(array, Memory) or array.blocks & blocks_of(beside):
            return self._copy(array, type)
        return array if self._is_done(array, self.now) else self._copy(array, type)

    def _is_done(self, memory: Memory, position: int) -> bool:
        """Whether it is ours, and no op after `position` reads it."""
        return all(self._needed_until.get(b, position + 1) <= position for b in memory.blocks)

    def _copy(self, datum: Datum, type: Type) -> Memory:
        free = (m for m in self._allocated if m.type == type and self._is_done(m, self.now - 1))
        if (memory := next(free, None)) is None:
            memory = Memory.at(type, self._allocate(size_of(type)))
            self._allocated.append(memory)
        self._needed_until |= dict.fromkeys(memory.blocks, self.now)
        memory.write(datum)
        return memory


def _writes_last(body: Region) -> list[Op]:
    """The ops, with each write to an array put off until its result is needed.

    Reads of the old array then come before the write, which can be done in place.
    """
    order: list[Op] = []
    waiting: dict[Op | None, int] = {}  # With each one's position in the body.

    def release(values: Sequence[Value]) -> None:
        due, pending = [], list(values)
        while pending:
            if (op := pending.pop().op) and op in waiting:
                due.append((waiting.pop(op), op))
                pending += op.operands
        order.extend(op for _, op in sorted(due))

    for position, op in enumerate(body.ops):
        if op.kind is bits.ARRAY_UPDATE:
            waiting[op] = position
        else:
            release(op.operands if waiting else ())
            order.append(op)
    release(body.results)
    return order


def _one_of(rows: Sequence[Memory], position: Val) -> Memory:
    """Choose among values in memory by choosing their addresses."""
    addresses = rows[0].addresses
    for index, row in enumerate(rows[1:], 1):
        pairs, is_chosen = zip(row.addresses, addresses, strict=True), position.eq(index)
        addresses = [position.code.select(is_chosen, new, old) for new, old in pairs]
    return dataclasses.replace(rows[0], addresses=addresses, blocks=blocks_of(list(rows)))


def _separated(datum: Datum, type: Type) -> tuple[list[Val], list[tuple[Datum, Type]]]:
    """The large arrays in a value, after all its other bits and tokens in registers."""
    if isinstance(datum, Val):
        return [datum], []
    if is_large(type):
        return [], [(datum, type)]
    parts = [_separated(member(datum, i), inner) for i, inner in enumerate(members(type))]
    return [x for part in parts for x in part[0]], [x for part in parts for x in part[1]]


def _combined(registers: Iterator[Val], arrays: Iterator[Memory], type: Type) -> Datum:
    """The reverse of `_separated`."""
    if is_large(type):
        return next(arrays)
    if is_aggregate(type):
        return [_combined(registers, arrays, inner) for inner in members(type)]
    return next(registers)


def _check_width(op: Op) -> None:
    is_product = op.kind in (bits.UMUL, bits.SMUL, *bits.DIVISIONS)
    limit = _MAX_PRODUCT_WIDTH if is_product else _MAX_WIDTH
    if width(op.result) > limit:
        raise PlaitError(_too_wide(op.kind.name, limit), op.location)


def _too_wide(what: str, limit: int) -> str:
    return f"{what} is wider than the cpu back end's limit of {limit:,} bits; use the interpreter"
