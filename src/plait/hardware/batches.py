"""Batches of hardware values: as callers give them, as columns, and as the interpreter's rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.dialects.bits.columns import Column, cells, columns
from plait.dialects.bits.layout import mask, type_text
from plait.errors import PlaitTypeError, PlaitValueError
from plait.ir import ArrayType, BitsType, TupleType, Type

Array = NDArray[Any]


def named_columns(argument: Any, type: Type, name: str) -> Iterator[tuple[str, Any]]:
    """What a caller gave for each column of a type, with a name for messages."""
    if isinstance(type, ArrayType):
        yield from named_columns(argument, type.element, name)
    elif isinstance(type, TupleType):
        if not isinstance(argument, tuple) or len(argument) != len(type.members):
            count = len(type.members)
            raise PlaitTypeError(f"{name} is {type_text(type)}, so it needs a tuple of {count}")
        for index, (item, member) in enumerate(zip(argument, type.members, strict=True)):
            yield from named_columns(item, member, f"{name}[{index}]")
    elif isinstance(type, BitsType):
        yield name, argument


def checked_column(name: str, given: Any, column: Column) -> Array:
    """A contiguous array of the column's dtype. Other integers will do if they fit in that."""
    try:
        array = _integers(given) if isinstance(given, list) else np.asarray(given)
    except (TypeError, ValueError) as error:
        raise PlaitTypeError(f"{name} is not an array: {error}") from None
    if array.dtype.kind not in "bui":
        raise PlaitTypeError(f"{name} has dtype {array.dtype}, but needs {column.dtype}")
    if array.ndim == 0 or array.shape[1:] != column.row_shape:
        wanted = ", ".join(["batch", *map(str, column.row_shape)])
        raise PlaitValueError(f"{name} has shape {array.shape}, but needs ({wanted})")
    if array.size and not np.can_cast(array.dtype, column.dtype):
        for number in (int(array.min()), int(array.max())):
            if not 0 <= number <= np.iinfo(column.dtype).max:
                raise PlaitValueError(_misfit(name, number, column))
    return np.ascontiguousarray(array, column.dtype)


def _integers(items: list[Any]) -> Array:
    """NumPy would make floats of an empty list, or of small integers beside one past 2**63."""
    array = np.asarray(items)
    if array.dtype.kind == "f":
        exact = np.asarray(items, object)
        if all(isinstance(item, int) and item >= 0 for item in exact.flat):
            return exact.astype(np.uint64)
    return array


def _misfit(name: str, number: int, column: Column) -> str:
    return f"{name} holds {number:#x}, which does not fit in bits[{column.width}]"


def new_columns(type: Type, rows: int) -> list[Array]:
    return [np.empty((rows, *column.row_shape), column.dtype) for column in columns(type)]


def nested(type: Type, arrays: Iterator[Array]) -> Any:
    """A type's columns as callers get them: in tuples, with None for a token."""
    if isinstance(type, ArrayType):
        return nested(type.element, arrays)
    if isinstance(type, TupleType):
        return tuple([nested(member, arrays) for member in type.members])
    return next(arrays) if isinstance(type, BitsType) else None


class Rows:
    """Reads and writes the rows of a type's columns as integers."""

    def __init__(self, type: Type, arrays: Sequence[Array], names: Sequence[str] = ()) -> None:
        self._layout, self._cells = columns(type), list(cells(type))
        self._bytes = [array.reshape(-1).view(np.uint8).data for array in arrays]
        self._names = names

    def _places(self, row: int) -> Iterator[tuple[int, slice, int]]:
        for index, element, bit in self._cells:
            column = self._layout[index]
            start = row * column.row_bytes + element * column.element_bytes
            yield index, slice(start, start + column.element_bytes), bit

    def __getitem__(self, row: int) -> int:
        whole = 0
        for index, span, bit in self._places(row):
            number = int.from_bytes(self._bytes[index][span], "little")
            if number >> self._layout[index].width:
                name = f"row {row} of {self._names[index]}"
                raise PlaitValueError(_misfit(name, number, self._layout[index]))
            whole |= number << bit
        return whole

    def __setitem__(self, row: int, whole: int) -> None:
        for index, span, bit in self._places(row):
            column = self._layout[index]
            number = whole >> bit & mask(column.width)
            self._bytes[index][span] = number.to_bytes(column.element_bytes, "little")
