"""The elements of `dense<...>` constants, from text to arrays and back."""

from __future__ import annotations

import binascii
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.errors import PlaitError
from plait.ir import Dense, ElementType, Kind, TensorType

_MOST_DECIMAL_ELEMENTS = 100  # MLIR, too, prints longer constants in hexadecimal.
_HEX_CHUNK = 1 << 20

_HEX = r"0x[0-9a-fA-F]{1,32}"
_SCALARS = {
    Kind.BOOL: re.compile(r"true|false|[01]"),
    Kind.SIGNED: re.compile(rf"-?(?:{_HEX}|[0-9]{{1,40}})"),
    Kind.UNSIGNED: re.compile(rf"{_HEX}|[0-9]{{1,40}}"),
    Kind.FLOAT: re.compile(rf"{_HEX}|-?[0-9]++(?:\.[0-9]*+)?(?:[eE][-+]?[0-9]++)?"),
}
_COMMENT = re.compile(r"//[^\n]*")
_WORD = re.compile(r"[^][(),\s]+")


class _EmptySplat(Dense):
    """A constant with no elements, written with a number to fill them. MLIR keeps the number."""

    __slots__ = ("filler",)

    def __init__(self, filler: NDArray[Any], shape: tuple[int, ...]) -> None:
        super().__init__(np.empty(shape, filler.dtype))
        self.filler = filler


def read_literal(text: str, type: TensorType) -> Dense:
    """The constant that nested lists of numbers denote, or one number that fills the tensor."""
    element = type.element
    scalar = _SCALARS[element.real.kind]
    if element.kind is not Kind.COMPLEX and scalar.fullmatch(text):
        return _filled(_numbers([text], element), type)
    text = _COMMENT.sub("", text)
    words = scalar.findall(text)
    outline = "".join(scalar.sub("0", text).split())
    item = "(0,0)" if element.kind is Kind.COMPLEX else "0"
    if outline == item:
        return _filled(_numbers(words, element), type)
    if len(words) == type.size * item.count("0") and _is_outline_of(outline, item, type.shape):
        return Dense(_numbers(words, element).reshape(type.shape))
    for word in _WORD.findall(text):
        if not scalar.fullmatch(word):
            raise PlaitError(f"{word[:40]!r} is not a value of type {element}")
    raise PlaitError(f"the elements of this constant are not arranged as {type}")


def _is_outline_of(outline: str, item: str, shape: tuple[int, ...]) -> bool:
    """Whether `outline` is the nested lists of that shape, with `item` for each element."""
    if 0 in shape:
        if not outline:
            return True
        item, shape = "[]", shape[: shape.index(0)]
    if math.prod(shape) > len(outline):
        return False
    for extent in reversed(shape):
        item = f"[{','.join([item] * extent)}]"
    return outline == item


def _filled(one: NDArray[Any], type: TensorType) -> Dense:
    size = type.size
    if size == 0:
        return _EmptySplat(one, type.shape)
    return Dense(one.reshape(type.shape)) if size == 1 else Dense.splat(one.reshape(()), type)


def _numbers(words: Sequence[str], element: ElementType) -> NDArray[Any]:
    if element.kind is Kind.BOOL:
        return np.array([word in ("true", "1") for word in words], bool)
    if element.is_integer:
        return _integers(words, element)
    return _floats(words, element.real).view(element.dtype)


def _integers(words: Sequence[str], element: ElementType) -> NDArray[Any]:
    """As in MLIR, a signed type also takes the unsigned spelling of its bits."""
    numbers = [int(word, 16 if "x" in word else 10) for word in words]
    limit = 1 << element.bits
    for number in (min(numbers, default=0), max(numbers, default=0)):
        if not -limit // 2 <= number < limit:
            raise PlaitError(f"{number} does not fit in {element}")
    return np.array([number % limit for number in numbers], _bits(element)).view(element.dtype)


@np.errstate(over="ignore")
def _floats(words: Sequence[str], element: ElementType) -> NDArray[Any]:
    """A word in hexadecimal gives the bits of its number."""
    array = np.array([0.0 if "x" in word else float(word) for word in words], element.dtype)
    for index, word in enumerate(words):
        if "x" in word:
            if int(word, 16) >> element.bits:
                raise PlaitError(f"{word} has more bits than {element}")
            array.view(_bits(element))[index] = int(word, 16)
    return array


def _bits(element: ElementType) -> str:
    return f"u{element.dtype.itemsize}"


def read_hex(text: str, start: int, end: int) -> NDArray[np.uint8]:
    """The bytes that `text[start:end]` spells, decoded in pieces so that it is never copied."""
    data = np.empty((end - start) // 2, np.uint8)
    try:
        for at in range(start, end, _HEX_CHUNK):
            piece = binascii.a2b_hex(text[at : min(at + _HEX_CHUNK, end)])
            data[(at - start) // 2 :][: len(piece)] = np.frombuffer(piece, np.uint8)
    except ValueError:
        raise PlaitError("this constant's data are not pairs of hexadecimal digits") from None
    return data


def from_bytes(data: NDArray[np.uint8], type: TensorType) -> Dense:
    """The constant stored in `data`: all its elements, or one that fills it."""
    element = type.element
    if element.kind is Kind.BOOL:
        data = _booleans(data, type.size)
    elif element.bits < 8:
        data = data & np.uint8((1 << element.bits) - 1)
    if data.size == type.nbytes:
        return Dense(data.view(element.dtype).reshape(type.shape))
    if data.size == element.dtype.itemsize:
        return _filled(data.view(element.dtype), type)
    raise PlaitError(f"this constant has {data.size} bytes, but {type} needs {type.nbytes}")


def _booleans(data: NDArray[np.uint8], count: int) -> NDArray[np.uint8]:
    """Newer MLIR stores a byte for each boolean, and older MLIR a bit."""
    if data.size != count and data.size == (count + 7) // 8:
        return np.unpackbits(data, count=count, bitorder="little")
    return np.minimum(data, 1)


def write_literal(dense: Dense) -> str:
    """What goes between `dense<` and `>`."""
    array, element = dense.array, dense.type.element
    if array.size == 0:
        return _words(dense.filler, element)[0] if isinstance(dense, _EmptySplat) else ""
    if dense.is_splat:
        return _words(array[(slice(1),) * array.ndim + (...,)].flatten(), element)[0]
    if array.size > _MOST_DECIMAL_ELEMENTS and element.bits >= 8:
        return f'"0x{array.tobytes().hex().upper()}"'
    items = _words(array.flatten(), element)
    for extent in reversed(array.shape):
        items = [f"[{', '.join(items[i : i + extent])}]" for i in range(0, len(items), extent)]
    return items[0]


def _words(flat: NDArray[Any], element: ElementType) -> list[str]:
    if element.kind is Kind.BOOL:
        return ["true" if item else "false" for item in flat.tolist()]
    if element.is_integer:
        return [str(item) for item in flat.tolist()]
    if element.kind is Kind.COMPLEX:
        parts = _words(flat.view(element.real.dtype), element.real)
        return [f"({real},{imag})" for real, imag in zip(parts[::2], parts[1::2], strict=True)]
    with np.errstate(all="ignore"):
        return [_float_word(number, element) for number in flat]


def _float_word(number: Any, element: ElementType) -> str:
    """Seven digits if they are enough, as MLIR has it. Infinities and NaNs go by their bits."""
    wide = float(number)
    if not math.isfinite(wide):
        return f"0x{int.from_bytes(number.tobytes(), 'little'):0{element.bits // 4}X}"
    short = f"{wide:.6e}"
    if element.dtype.type(float(short)) == number:
        return short
    return f"{wide:.16e}" if element.bits == 64 else f"{wide:.8e}"
