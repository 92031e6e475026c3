"""Compiles a function on bits to a loop over a batch, with one row in each vector lane."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from plait.codegen.bits_ops import LOWERINGS, constant, contained, sign_extended
from plait.codegen.llvm import Code, Val
from plait.dialects import bits
from plait.dialects.bits import width
from plait.dialects.bits.calls import callee_name, invariants
from plait.dialects.bits.columns import Cell, Column, cells, columns, container_bits
from plait.dialects.bits.layout import leaf_range, leaf_types, mask
from plait.errors import PlaitError
from plait.ir import BitsType, Function, Module, Op, TupleType, Type
from plait.opt.bits.lowering import lower

SYMBOL = "batch"

_LANES = 16
_LOOP_LIMIT = 2_000  # Ops; a longer loop stays a loop.
_MOST_VECTOR_OPS = 4_000  # Past this, vector code would take too long to compile.
_MOST_STRIDED_LEAVES = 256
# LLVM writes wide arithmetic out word by word, in time that grows with the square of the width.
_MAX_WIDTH = 8_192
_MAX_PRODUCT_WIDTH = 2_048

Leaves = list[Val]  # As in `opt.bits.lowering`. A token is a placeholder.


class BatchKernel(NamedTuple):
    """LLVM IR for `i64 batch(ptr columns, i64 start, i64 stop)`.

    `columns` holds the address of each argument's columns and then the result's. The kernel does
    `lanes` rows at a time, so `stop - start` is a multiple of that. It gives `stop`, or else the
    first row of a group in which an assertion failed or an argument was too large for its type.
    """

    text: str
    lanes: int


def batch_kernel(module: Module) -> BatchKernel:
    """For the module's entry function."""
    module = lower(module, _LOOP_LIMIT)
    lanes = _LANES if _suits_vectors(module) else 1
    return BatchKernel(_Emitter(module, lanes).kernel(), lanes)


def _suits_vectors(module: Module) -> bool:
    ops, type = list(module.walk()), module.entry().type
    ports = leaf_types(TupleType(type.arguments + type.results))
    leaves = [*ports, *(leaf for op in ops for leaf in leaf_types(op.result.type))]
    return (
        len(ops) <= _MOST_VECTOR_OPS
        and len(ports) <= _MOST_STRIDED_LEAVES
        and all(leaf.width <= 64 for leaf in leaves if isinstance(leaf, BitsType))
        and all(op.kind is not bits.DYNAMIC_COUNTED_FOR for op in ops)
    )


class _Emitter:
    def __init__(self, module: Module, lanes: int) -> None:
        self.module, self.lanes = module, lanes
        self.code = Code(SYMBOL)
        self.failures = self.code.stack(lanes)  # A byte for each lane.

    def kernel(self) -> str:
        code, function = self.code, self.module.entry()
        table, start, stop = code.parameter("ptr"), code.parameter("i64"), code.parameter("i64")
        inputs, (output,) = TupleType(function.type.arguments), function.type.results
        count = len(columns(inputs))
        bases = [
            code.load(code.offset(table, index, "ptr"), "ptr")
            for index in range(count + len(columns(output)))
        ]
        code.store(self.number(0, 8), self.failures)

        def group(row: Val) -> list[Val]:
            leaves = self.load(inputs, bases[:count], row)
            arguments = [leaves[leaf_range(inputs, i)] for i in range(len(inputs.members))]
            self.store(output, bases[count:], row, self.run(function, arguments))
            return [code.select(self.all_passed(), row + self.lanes, row)]

        (end,) = code.repeat([start], lambda row: (row < stop) & self.all_passed(), group)
        return code.finish(end)

    def number(self, number: int, count: int) -> Val:
        if count > _MAX_WIDTH:
            raise PlaitError(_too_wide("a value", _MAX_WIDTH), self.module.entry().location)
        return constant(self.code.constant(0, f"i{container_bits(count)}", self.lanes), number)

    def all_passed(self) -> Val:
        return self.code.load(self.failures, f"i{8 * self.lanes}").eq(0)

    def fail_if(self, condition: Val) -> None:
        earlier = self.code.load(self.failures, "i8", self.lanes)
        self.code.store(earlier | condition.resize(8), self.failures)

    def address(self, column: Column, base: Val, row: Val, cell: Cell) -> Val:
        """One address if the lanes are side by side, and else one for each."""
        first = self.code.offset(base, row * column.row_bytes + cell.byte)
        if column.row_bytes == column.element_bytes:
            return first
        strides = [lane * column.row_bytes for lane in range(self.lanes)]
        return self.code.offset(first, self.code.vector(strides, "i32"))

    def load(self, type: Type, bases: Sequence[Val], row: Val) -> Leaves:
        layout, places, leaves = columns(type), cells(type), []
        for leaf in leaf_types(type):
            value = self.number(0, leaf.width if isinstance(leaf, BitsType) else 0)
            if isinstance(leaf, BitsType):
                cell = next(places)
                address = self.address(layout[cell.column], bases[cell.column], row, cell)
                value = self.code.load(address, value.scalar, self.lanes)
                if leaf.width < value.bits:
                    self.fail_if((value & constant(value, ~mask(leaf.width))).ne(0))
                    value = contained(value, leaf.width)
            leaves.append(value)
        return leaves

    def store(self, type: Type, bases: Sequence[Val], row: Val, leaves: Leaves) -> None:
        layout, typed = columns(type), zip(leaves, leaf_types(type), strict=True)
        values = [value for value, leaf in typed if isinstance(leaf, BitsType)]
        for value, cell in zip(values, cells(type), strict=True):
            self.code.store(value, self.address(layout[cell.column], bases[cell.column], row, cell))

    def run(self, function: Function, arguments: Sequence[Leaves]) -> Leaves:
        values = dict(zip(function.body.arguments, arguments, strict=True))
        for op in function.body.ops:
            values[op.result] = self.op(op, [values[operand] for operand in op.operands])
        return values[function.body.results[0]]

    def op(self, op: Op, operands: Sequence[Leaves]) -> Leaves:
        if op.kind in LOWERINGS:
            _check_width(op)
            result = LOWERINGS[op.kind](op, *[leaf for (leaf,) in operands])
            return [contained(result, width(op.result))]
        if op.kind is bits.LITERAL:
            return [self.number(op["value"], width(op.result))]
        if op.kind in (bits.TUPLE, bits.ARRAY):
            return [leaf for operand in operands for leaf in operand]
        if op.kind in (bits.TUPLE_INDEX, bits.ARRAY_INDEX):
            index = op["index"] if op.kind is bits.TUPLE_INDEX else bits.constant(op.operands[1])
            return operands[0][leaf_range(op.operands[0].type, index or 0)]
        if op.kind in bits.LOOPS:
            return self.loop(op, operands)
        if op.kind is bits.ASSERT:
            self.fail_if(operands[1][0].eq(0))
        return [self.number(0, 0) for _ in leaf_types(op.result.type)]  # A token, or nothing.

    def loop(self, op: Op, operands: Sequence[Leaves]) -> Leaves:
        body = self.module.functions[callee_name(op)]
        counter_width = width(body.body.arguments[0])
        zero = self.number(0, counter_width)
        if op.kind is bits.COUNTED_FOR:
            trips = self.code.constant(min(op["trip_count"], mask(64)), "i64")
            stride = constant(zero, op["stride"])
        else:
            (trips,), (stride,) = operands[1:3]
            trips = self.code.select(stride.eq(0), trips.like(0), trips)
            stride = sign_extended(stride, width(op.operands[2])).resize(zero.bits, signed=True)

        def trip(left: Val, counter: Val, *state: Val) -> Leaves:
            following = self.run(body, [[counter], list(state), *operands[invariants(op)]])
            return [left - 1, contained(counter + stride, counter_width), *following]

        return self.code.repeat([trips, zero, *operands[0]], lambda left, *_: left.ne(0), trip)[2:]


def _check_width(op: Op) -> None:
    is_product = op.kind in (bits.UMUL, bits.SMUL, *bits.DIVISIONS)
    limit = _MAX_PRODUCT_WIDTH if is_product else _MAX_WIDTH
    if width(op.result) > limit:
        raise PlaitError(_too_wide(op.kind.name, limit), op.location)


def _too_wide(what: str, limit: int) -> str:
    return f"{what} is wider than the cpu back end's limit of {limit:,} bits; use the interpreter"
