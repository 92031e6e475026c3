"""How a value of any hardware type lies in one string of bits.

Constants, the interpreter's values and Verilog's ports share this layout: element 0 of a tuple is
the most significant, and element 0 of an array the least. A token has no bits.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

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
    return sum(map(bit_count, members(type)))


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


def leaf_range(type: Type, index: int) -> slice:
    """Which of an aggregate's leaves belong to one of its elements."""
    if isinstance(type, ArrayType):
        count = len(leaf_types(type.element))
        return slice(index * count, (index + 1) * count)
    counts = [len(leaf_types(member)) for member in members(type)[: index + 1]]
    return slice(sum(counts[:-1]), sum(counts))


def offset_of(type: Type, index: int) -> int:
    """The lowest bit of one of an aggregate's elements."""
    if isinstance(type, ArrayType):
        return index * bit_count(type.element)
    return sum(map(bit_count, members(type)[index + 1 :]))


def split(number: int, type: Type) -> list[int]:
    """The elements of an aggregate."""
    return [
        (number >> offset_of(type, i)) & mask(bit_count(member))
        for i, member in enumerate(members(type))
    ]


def join(elements: Iterable[int], type: Type) -> int:
    """The aggregate with these elements."""
    return sum(element << offset_of(type, i) for i, element in enumerate(elements))


def type_text(type: Type) -> str:
    """A type as XLS writes it."""
    if isinstance(type, ArrayType):
        return f"{type_text(type.element)}[{type.length}]"
    if isinstance(type, TupleType):
        return f"({', '.join(map(type_text, type.members))})"
    return str(type) if isinstance(type, BitsType) else "token"
