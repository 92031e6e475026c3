"""Tuples and arrays in generated code: in registers member by member, or in memory.

Memory has the layout of one row of a batch (`dialects.bits.columns`), so that an argument is read
where it lies.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from plait.backend.codegen.llvm import Code, Val
from plait.dialects.bits.columns import cells, columns, container_bits
from plait.dialects.bits.layout import is_aggregate, members, split
from plait.hardware.codegen.ops import contained
from plait.ir import ArrayType, BitsType, Type

Allocator = Callable[[int], Val]  # Gives the address of so many bytes, aligned to 8.


@dataclass(frozen=True, eq=False)
class Memory:
    """A value of `type` that lies in memory, with an address for each of its columns.

    `blocks` tells what it may overlap: it holds a tag for each allocation that it may be part of.
    In vector code, the addresses may differ from lane to lane.
    """

    code: Code
    type: Type
    addresses: Sequence[Val]
    blocks: frozenset[object]
    lanes: int = 1

    @staticmethod
    def at(type: Type, address: Val, lanes: int = 1) -> Memory:
        """A value in a block of its own, of `size_of(type)` bytes."""
        code = address.code
        addresses = [code.offset(address, start) for start in column_offsets(type)[:-1]]
        return Memory(code, type, addresses, frozenset([object()]), lanes)

    def part(self, index: int | Val) -> Memory:
        """One member. The index of an array's element may be computed, and must be in range."""
        if isinstance(self.type, ArrayType):
            type, addresses = self.type.element, []
            for address, column in zip(self.addresses, columns(type), strict=True):
                addresses.append(self.code.offset(address, index * column.row_bytes))
        else:
            assert isinstance(index, int)
            *before, type = members(self.type)[: index + 1]
            first = sum(len(columns(member)) for member in before)
            addresses = list(self.addresses[first : first + len(columns(type))])
        return Memory(self.code, type, addresses, self.blocks, self.lanes)

    def read(self) -> Datum:
        """Load bits into a register. A tuple or an array stays where it is."""
        if is_aggregate(self.type):
            return self
        if not isinstance(self.type, BitsType):
            return self.code.constant(0, "i8", self.lanes)
        (address,) = self.addresses
        scalar = f"i{container_bits(self.type.width)}"
        # An argument may be too large for its type, and must not then index out of bounds.
        value = contained(self.code.load(address, scalar, address.lanes), self.type.width)
        return value.splat(self.lanes)

    def write(self, datum: Datum) -> None:
        """Store a value, no part of which lies here."""
        if isinstance(datum, Memory):
            pairs = zip(self.addresses, datum.addresses, columns(self.type), strict=True)
            for target, source, column in pairs:
                size = self.code.constant(column.row_bytes, "i64")
                is_volatile = self.code.constant(False, "i1")
                self.code.call("llvm.memcpy.p0.p0.i64", [target, source, size, is_volatile], "void")
        elif isinstance(datum, list):
            for index, member in enumerate(datum):
                self.part(index).write(member)
        elif isinstance(self.type, BitsType):
            self.code.store(datum, self.addresses[0])


# Bits or a token (a placeholder) in a register, the members of an aggregate, or one in memory.
Datum = Val | list["Datum"] | Memory


def size_of(type: Type) -> int:
    """The bytes that `Memory.at` needs."""
    return column_offsets(type)[-1]


def column_offsets(type: Type) -> list[int]:
    """The byte at which each column starts in a block of its own, and then the block's size."""
    return [0, *itertools.accumulate(-(-column.row_bytes // 8) * 8 for column in columns(type))]


def table(code: Code, number: int, type: Type, lanes: int) -> Memory:
    """A literal, as constant data."""
    layout = columns(type)
    entries: list[list[bytes]] = [[] for _ in layout]
    for cell, leaf in zip(cells(type), _leaf_numbers(number, type), strict=True):
        entries[cell.column].append(leaf.to_bytes(layout[cell.column].element_bytes, "little"))
    addresses = [code.table(code.fresh("table"), b"".join(column), "i8") for column in entries]
    return Memory(code, type, addresses, frozenset([object()]), lanes)


def _leaf_numbers(number: int, type: Type) -> Iterator[int]:
    if isinstance(type, BitsType):
        yield number
    else:
        for member, member_type in zip(split(number, type), members(type), strict=True):
            yield from _leaf_numbers(member, member_type)


def member(whole: Datum, index: int) -> Datum:
    assert not isinstance(whole, Val)
    return whole[index] if isinstance(whole, list) else whole.part(index).read()


def leaves(datum: Datum, type: Type) -> Iterator[Val]:
    """The bits and tokens of a value, in registers, in the order of `layout.leaf_types`."""
    if isinstance(datum, Val):
        yield datum
    else:
        for index, member_type in enumerate(members(type)):
            yield from leaves(member(datum, index), member_type)


def from_leaves(values: Iterator[Val], type: Type) -> Datum:
    """The reverse of `leaves`."""
    return [from_leaves(values, t) for t in members(type)] if is_aggregate(type) else next(values)


def blocks_of(datum: Datum) -> frozenset[object]:
    """The allocations that any part of a value may lie in."""
    if isinstance(datum, list):
        return frozenset().union(*map(blocks_of, datum))
    return datum.blocks if isinstance(datum, Memory) else frozenset()


def overwrite(homes: Sequence[Memory], data: Sequence[Datum], allocate: Allocator) -> None:
    """Store each value in its home, all as if at once. One that is already there costs nothing."""
    moves = [(home, new) for home, new in zip(homes, data, strict=True) if new is not home]
    changing = blocks_of([home for home, _ in moves])
    for index, (home, new) in enumerate(moves):
        if blocks_of(new) & changing:
            saved = Memory.at(home.type, allocate(size_of(home.type)))
            saved.write(new)
            moves[index] = home, saved
    for home, new in moves:
        home.write(new)
