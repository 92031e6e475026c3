"""How a value of any hardware type lies in one string of bits.

Constants, the interpreter's values and Verilog's ports share this layout: element 0 of a tuple is
the most significant, and element 0 of an array the least. A token has no bits.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from itertools import accumulate

from plait.ir import ArrayType, BitsType, TupleType, Type


def mask(width: int) -> int:
    return (1 << width) - 1


def signed(number: int, width: int) -> int:
    """The two's-complement reading of `width` bits."""
    return number - (1 << width) if width and number >> (width - 1) else number


def trailing_zeros(number: int) -> int:
    """The position of the lowest set bit; -1 for zero."""
    return (number & -number).bit_length() - 1


def bit_count(type: Type) -> int:
    if isinstance(type, BitsType):
        return type.width
    if isinstance(type, ArrayType):
        return type.length * bit_count(type.element)
    return _table(type).bits_in_last[-1] if isinstance(type, TupleType) else 0


def members(type: Type) -> Sequence[Type]:
    """The types of a tuple's or an array's elements."""
    if isinstance(type, ArrayType):
        return [type.element] * type.length
    return type.members if isinstance(type, TupleType) else ()


def is_aggregate(type: Type) -> bool:
    return isinstance(type, (ArrayType, TupleType))


def leaf_types(type: Type) -> list[Type]:
    """The bits and tokens inside a type, in the order in which they are written."""
    if isinstance(type, ArrayType):
        return leaf_types(type.element) * type.length
    if isinstance(type, TupleType):
        return [leaf for member in type.members for leaf in leaf_types(member)]
    return [type]


def offset_of(type: Type, index: int) -> int:
    """The lowest bit of one of an aggregate's elements."""
    if isinstance(type, ArrayType):
        return index * bit_count(type.element)
    return _table(type).bits_in_last[len(members(type)) - 1 - index]


class _Table:
    """Running totals over a tuple's members, so that finding one need not walk them all.

    Two are equal only for the very same type, since comparing wide tuples is such a walk.
    """

    def __init__(self, type: Type) -> None:
        self.type = type

    def __hash__(self) -> int:
        return id(self.type)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Table) and self.type is other.type

    @cached_property
    def bits_in_last(self) -> list[int]:
        return [0, *accumulate(map(bit_count, reversed(members(self.type))))]


@lru_cache(maxsize=256)
def _first_equal(table: _Table) -> _Table:
    return table


def _table(type: Type) -> _Table:
    return _first_equal(_Table(type))


def split(number: int, type: Type) -> list[int]:
    """The elements of an aggregate. Shifting each out of a long number would be quadratic."""
    widths = _widths_from_top(type)
    digits = f"{number:b}".zfill(sum(widths))
    spans = itertools.pairwise(itertools.accumulate(widths, initial=len(digits) - sum(widths)))
    elements = [int(digits[start:end] or "0", 2) for start, end in spans]
    return elements[::-1] if isinstance(type, ArrayType) else elements


def join(elements: Iterable[int], type: Type) -> int:
    """The aggregate with these elements."""
    from_top = reversed(list(elements)) if isinstance(type, ArrayType) else elements
    pairs = zip(from_top, _widths_from_top(type), strict=True)
    return int("".join([f"{element:0{width}b}" for element, width in pairs if width]) or "0", 2)


def _widths_from_top(type: Type) -> list[int]:
    if isinstance(type, ArrayType):
        return [bit_count(type.element)] * type.length
    return [bit_count(member) for member in members(type)]


def type_text(type: Type) -> str:
    """A type as XLS writes it."""
    if isinstance(type, ArrayType):
        return f"{type_text(type.element)}[{type.length}]"
    if isinstance(type, TupleType):
        return f"({', '.join(map(type_text, type.members))})"
    return str(type) if isinstance(type, BitsType) else "token"
