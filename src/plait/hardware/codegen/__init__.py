"""Compiles a function on bits to a loop over a batch, with one row in each vector lane.

`bodies` writes the function itself, with `ops` for bits and `memory` for arrays.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple

from plait.backend.codegen.llvm import Code, Val
from plait.dialects import bits
from plait.dialects.bits.calls import with_models
from plait.dialects.bits.columns import Column, cells, columns
from plait.dialects.bits.layout import leaf_types, mask
from plait.errors import PlaitError
from plait.hardware.codegen.bodies import BodyEmitter
from plait.hardware.codegen.memory import Datum, Memory, from_leaves, leaves, member
from plait.hardware.codegen.ops import constant, contained
from plait.hardware.opt.aggregates import holds_large_array
from plait.hardware.opt.lowering import lower
from plait.ir import BitsType, Module, Op, TupleType, Type

SYMBOL = "batch"

_LANES = 16
LOOP_LIMIT = 2_000  # Ops; a longer loop stays a loop.
_MOST_VECTOR_OPS = 4_000  # Past this, vector code would take too long to compile.
_MOST_VECTOR_PORTS = 96  # Leaves of the arguments and the result, each of which is a shuffle.


class BatchKernel(NamedTuple):
    """LLVM IR for `i64 batch(ptr columns, i64 start, i64 stop, ptr scratch)`.

    `columns` holds the address of each argument's columns and then the result's. The kernel does
    `lanes` rows at a time, so `stop - start` is a multiple of that. It gives `stop`, or else the
    first row of a group in which an assertion failed or an argument was too large for its type.
    Its own arrays lie in the `scratch_bytes` at `scratch`, since they may not fit on a stack.
    """

    text: str
    lanes: int
    scratch_bytes: int


def batch_kernel(module: Module) -> BatchKernel:
    """For the module's entry function."""
    module = lower(with_models(module), LOOP_LIMIT)
    try:
        return _BatchEmitter(module, _LANES if _suits_vectors(module) else 1).kernel()
    except PlaitError as error:
        raise error.at(module.entry().location) from None


def _suits_vectors(module: Module) -> bool:
    ops, type = list(module.walk()), module.entry().type
    ports = TupleType(type.arguments + type.results)
    return (
        len(ops) <= _MOST_VECTOR_OPS
        and sum(column.row_elements for column in columns(ports)) <= _MOST_VECTOR_PORTS
        and all(c.width <= 64 for t in (ports, *(op.result.type for op in ops)) for c in columns(t))
        and not any(map(_needs_one_lane, ops))
    )


def _needs_one_lane(op: Op) -> bool:
    """Whether lanes could take different numbers of trips, or need arrays of their own."""
    if op.kind is bits.COUNTED_FOR:
        return holds_large_array(op.result.type)
    if op.kind is bits.ARRAY_INDEX and bits.constant(op.operands[1]) is None:
        array = op.operands[0]
        while part := array.made_by(bits.ARRAY_INDEX, bits.TUPLE_INDEX):
            array = part.operands[0]
        return bits.constant(array) is None
    return op.kind in (bits.DYNAMIC_COUNTED_FOR, bits.ARRAY_UPDATE)


class _BatchEmitter:
    def __init__(self, module: Module, lanes: int) -> None:
        self.function, self.lanes = module.entry(), lanes
        self.code = code = Code(SYMBOL)
        self.table, self.start, self.stop, self.scratch = map(
            code.parameter, ("ptr", "i64", "i64", "ptr noalias")
        )
        self.scratch_bytes = 0
        self.failures = code.stack(lanes)  # A byte for each lane.
        self.bodies = BodyEmitter(code, module, lanes, self.fail_if, self.allocate)
        self.number = self.bodies.number

    def kernel(self) -> BatchKernel:
        code, function = self.code, self.function
        inputs, (output,) = TupleType(function.type.arguments), function.type.results
        count = len(columns(inputs))
        bases = [
            code.load(code.offset(self.table, index, "ptr"), "ptr")
            for index in range(count + len(columns(output)))
        ]
        code.store(self.number(0, 8), self.failures)

        def group(row: Val) -> list[Val]:
            whole = self.load(self.row_of(inputs, bases[:count], row))
            arguments = [member(whole, index) for index in range(len(inputs.members))]
            (result,) = self.bodies.run(function, arguments)
            self.store(result, self.row_of(output, bases[count:], row))
            return [code.select(self.all_passed(), row + self.lanes, row)]

        (end,) = code.repeat([self.start], lambda row: (row < self.stop) & self.all_passed(), group)
        return BatchKernel(code.finish(end), self.lanes, self.scratch_bytes)

    def allocate(self, size: int) -> Val:
        start, self.scratch_bytes = self.scratch_bytes, self.scratch_bytes + size
        return self.code.offset(Val(self.code, self.scratch.text, "ptr"), start)

    def all_passed(self) -> Val:
        return self.code.load(self.failures, f"i{8 * self.lanes}").eq(0)

    def fail_if(self, condition: Val) -> None:
        earlier = self.code.load(self.failures, "i8", self.lanes)
        self.code.store(earlier | condition.resize(8), self.failures)

    def row_of(self, type: Type, bases: Sequence[Val], row: Val) -> Memory:
        pairs = zip(bases, columns(type), strict=True)
        addresses = [self.code.offset(base, row * column.row_bytes) for base, column in pairs]
        return Memory(self.code, type, addresses, frozenset([object()]))

    def load(self, row: Memory) -> Datum:
        """The arguments, checked. One row is read where it lies, and several into vectors."""
        pairs = list(zip(columns(row.type), row.addresses, strict=True))
        if self.lanes == 1:
            for column, address in pairs:
                self.check_in_place(column, address)
            return row
        blocks = [self.load_column(column, address) for column, address in pairs]
        values = (blocks[cell.column][cell.element] for cell in cells(row.type))
        is_bits = [isinstance(leaf, BitsType) for leaf in leaf_types(row.type)]
        return from_leaves(
            (next(values) if data else self.number(0, 0) for data in is_bits), row.type
        )

    def check_in_place(self, column: Column, address: Val) -> None:
        code, zero = self.code, self.number(0, column.width)

        def gather(offset: Val, seen: Val) -> list[Val]:
            return [seen | code.load(code.offset(address, offset), zero.scalar)]

        if column.width < zero.bits:
            (seen,) = code.loop(0, column.row_bytes, column.element_bytes, gather, [zero], True)
            self.check(seen, column)

    def check(self, seen: Val, column: Column) -> None:
        """Fail if a bit is set that the column's type does not have."""
        self.fail_if((seen & constant(seen, ~mask(column.width))).ne(0))

    def load_column(self, column: Column, address: Val) -> list[Val]:
        """Each element of a row, from as many rows as there are lanes."""
        code, count, zero = self.code, column.row_elements, self.number(0, column.width)
        # One wide load and some shuffles take much less time than gathers.
        block = code.load(address, zero.scalar, count * self.lanes)
        values = [code.shuffle(block, range(i, block.lanes, count)) for i in range(count)]
        if column.width < zero.bits:
            self.check(functools.reduce(operator.or_, values), column)
        return [contained(value, column.width) for value in values]

    def store(self, result: Datum, row: Memory) -> None:
        if self.lanes == 1:
            row.write(result)
            return
        typed = zip(leaves(result, row.type), leaf_types(row.type), strict=True)
        values = [value for value, leaf in typed if isinstance(leaf, BitsType)]
        blocks: list[list[Val]] = [[] for _ in row.addresses]
        for value, cell in zip(values, cells(row.type), strict=True):
            blocks[cell.column].append(value)
        for address, block in zip(row.addresses, blocks, strict=True):
            self.code.store(self.interleaved(block), address)

    def interleaved(self, vectors: Sequence[Val]) -> Val:
        """One vector, with lane 0 of each of these, then lane 1 of each, and so on."""
        count = len(vectors)
        while len(vectors) > 1:
            pairs = [vectors[i : i + 2] for i in range(0, len(vectors), 2)]
            vectors = [self.code.shuffle(p[0], range(2 * p[0].lanes), p[-1]) for p in pairs]
        order = [i * self.lanes + lane for lane in range(self.lanes) for i in range(count)]
        return self.code.shuffle(vectors[0], order)
