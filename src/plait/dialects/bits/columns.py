"""How a batch of values of one hardware type lies in NumPy arrays.

Each place where `bits` occurs in the type's text has one array, a *column*. Its axes are the batch,
then one for each enclosing array, then, past 64 bits, the 64-bit words with the lowest first.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from plait.dialects.bits.layout import bit_count, members, offset_of
from plait.ir import ArrayType, BitsType, Type


def container_bits(count: int) -> int:
    """The size of the smallest unsigned integer, or run of words, that holds so many bits."""
    return max(8, 1 << (count - 1).bit_length()) if count <= 64 else -(-count // 64) * 64


class Column(NamedTuple):
    width: int
    extents: tuple[int, ...]

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(f"uint{min(container_bits(self.width), 64)}")

    @property
    def row_shape(self) -> tuple[int, ...]:
        return (
            (*self.extents, container_bits(self.width) // 64) if self.width > 64 else self.extents
        )

    @property
    def element_bytes(self) -> int:
        return container_bits(self.width) // 8

    @property
    def row_elements(self) -> int:
        return math.prod(self.extents)

    @property
    def row_bytes(self) -> int:
        return self.row_elements * self.element_bytes


class Cell(NamedTuple):
    """Where one leaf of a value is."""

    column: int
    element: int  # Within the column's row.
    bit: int  # Within the value as one integer.


def columns(type: Type) -> list[Column]:
    if isinstance(type, BitsType):
        return [Column(type.width, ())]
    if isinstance(type, ArrayType):
        return [Column(c.width, (type.length, *c.extents)) for c in columns(type.element)]
    return [column for member in members(type) for column in columns(member)]


def cells(type: Type) -> Iterator[Cell]:
    """One for each leaf that is bits, in the order of `layout.leaf_types`."""
    if isinstance(type, BitsType):
        yield Cell(0, 0, 0)
    elif isinstance(type, ArrayType):
        inner, strides = list(cells(type.element)), [c.row_elements for c in columns(type.element)]
        for index in range(type.length):
            offset = offset_of(type, index)
            yield from (Cell(c, at + index * strides[c], bit + offset) for c, at, bit in inner)
    else:
        first, offset = 0, bit_count(type)
        for member in members(type):
            offset -= bit_count(member)
            yield from (Cell(first + c, at, bit + offset) for c, at, bit in cells(member))
            first += len(columns(member))
