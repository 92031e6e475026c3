"""Compiles a function on bits to a loop over a batch, with one row in each vector lane."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple

from plait.backend.codegen.llvm import Code, Val
from plait.dialects import bits
from plait.dialects.bits import width
from plait.dialects.bits.calls import callee_name, invariants, with_models
from plait.dialects.bits.columns import Column, cells, columns, container_bits
from plait.dialects.bits.layout import leaf_range, leaf_types, mask
from plait.errors import PlaitError
from plait.hardware.codegen.ops import LOWERINGS, constant, contained, sign_extended
from plait.hardware.opt.lowering import lower
from plait.ir import BitsType, Function, Module, Op, TupleType, Type

SYMBOL = "batch"

_LANES = 16
_LOOP_LIMIT = 2_000  # Ops; a longer loop stays a loop.
_MOST_VECTOR_OPS = 4_000  # Past this, vector code would take too long to compile.
_MOST_VECTOR_PORTS = 96  # Leaves of the arguments and the result, each of which is a shuffle.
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
    module = lower(with_models(module), _LOOP_LIMIT)
    lanes = _LANES if _suits_vectors(module) else 1
    return BatchKernel(_Emitter(module, lanes).kernel(), lanes)


def _suits_vectors(module: Module) -> bool:
    ops, type = list(module.walk()), module.entry().type
    ports = leaf_types(TupleType(type.arguments + type.results))
    leaves = [*ports, *(leaf for op in ops for leaf in leaf_types(op.result.type))]
    return (
        len(ops) <= _MOST_VECTOR_OPS
        and len(ports) <= _MOST_VECTOR_PORTS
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

    def load(self, type: Type, bases: Sequence[Val], row: Val) -> Leaves:
        blocks = list(map(functools.partial(self.load_column, row), columns(type), bases))
        values = (blocks[cell.column][cell.element] for cell in cells(type))
        is_bits = [isinstance(leaf, BitsType) for leaf in leaf_types(type)]
        return [next(values) if has_data else self.number(0, 0) for has_data in is_bits]

    def load_column(self, row: Val, column: Column, base: Val) -> list[Val]:
        """Each element of a row, from as many rows as there are lanes."""
        code, count, zero = self.code, column.row_elements, self.number(0, column.width)
        first = code.offset(base, row * column.row_bytes)
        if self.lanes == 1:
            offsets = range(0, column.row_bytes, column.element_bytes)
            values = [code.load(code.offset(first, offset), zero.scalar) for offset in offsets]
        else:  # One wide load and some shuffles take much less time than gathers.
            block = code.load(first, zero.scalar, count * self.lanes)
            values = [code.shuffle(block, range(i, block.lanes, count)) for i in range(count)]
        if column.width < zero.bits:
            excess = functools.reduce(operator.or_, values) & constant(zero, ~mask(column.width))
            self.fail_if(excess.ne(0))
        return [contained(value, column.width) for value in values]

    def store(self, type: Type, bases: Sequence[Val], row: Val, leaves: Leaves) -> None:
        typed = zip(leaves, leaf_types(type), strict=True)
        values = [value for value, leaf in typed if isinstance(leaf, BitsType)]
        blocks: list[list[Val]] = [[] for _ in bases]
        for value, cell in zip(values, cells(type), strict=True):
            blocks[cell.column].append(value)
        for column, base, block in zip(columns(type), bases, blocks, strict=True):
            first = self.code.offset(base, row * column.row_bytes)
            for index, value in enumerate(block if self.lanes == 1 else [self.interleaved(block)]):
                self.code.store(value, self.code.offset(first, index * column.element_bytes))

    def interleaved(self, vectors: Sequence[Val]) -> Val:
        """One vector, with lane 0 of each of these, then lane 1 of each, and so on."""
        count = len(vectors)
        while len(vectors) > 1:
            pairs = [vectors[i : i + 2] for i in range(0, len(vectors), 2)]
            vectors = [self.code.shuffle(p[0], range(2 * p[0].lanes), p[-1]) for p in pairs]
        order = [i * self.lanes + lane for lane in range(self.lanes) for i in range(count)]
        return self.code.shuffle(vectors[0], order)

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
