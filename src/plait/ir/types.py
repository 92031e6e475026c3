"""The types of values, and the element types of tensors."""

from __future__ import annotations

import enum
import math
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import ml_dtypes
import numpy as np

from plait.records import record, unique_record

DYNAMIC = -1  # The extent that MLIR writes as `?`.


class Kind(enum.Enum):
    BOOL = "boolean"
    SIGNED = "signed integer"
    UNSIGNED = "unsigned integer"
    FLOAT = "floating-point"
    COMPLEX = "complex"

    __hash__ = object.__hash__  # `Enum`'s own is written in Python, and slow.


@unique_record
class ElementType:
    """What a tensor holds. There is one instance of each, so compare with `is`."""

    name: str  # As MLIR spells it.
    kind: Kind
    bits: int
    dtype: np.dtype[Any]

    @cached_property
    def is_integer(self) -> bool:
        return self.kind in (Kind.SIGNED, Kind.UNSIGNED)

    @cached_property
    def is_inexact(self) -> bool:
        return self.kind in (Kind.FLOAT, Kind.COMPLEX)

    @cached_property
    def is_narrow_float(self) -> bool:
        return self.kind is Kind.FLOAT and self.bits < 32

    @cached_property
    def real(self) -> ElementType:
        """The type of each part of a complex number; any other type is its own."""
        return ELEMENTS[f"f{self.bits // 2}"] if self.kind is Kind.COMPLEX else self

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return element_of, (self.dtype,)


def _element_types() -> Iterable[ElementType]:
    yield ElementType("i1", Kind.BOOL, 1, np.dtype(bool))
    for bits in (2, 4, 8, 16, 32, 64):
        home = np if bits >= 8 else ml_dtypes
        yield ElementType(f"i{bits}", Kind.SIGNED, bits, np.dtype(getattr(home, f"int{bits}")))
        yield ElementType(f"ui{bits}", Kind.UNSIGNED, bits, np.dtype(getattr(home, f"uint{bits}")))
    for bits in (16, 32, 64):
        yield ElementType(f"f{bits}", Kind.FLOAT, bits, np.dtype(f"float{bits}"))
    yield ElementType("bf16", Kind.FLOAT, 16, np.dtype(ml_dtypes.bfloat16))
    float8 = ("E3M4", "E4M3", "E4M3FN", "E4M3FNUZ", "E4M3B11FNUZ", "E5M2", "E5M2FNUZ", "E8M0FNU")
    for bits, forms in ((8, float8), (6, ("E2M3FN", "E3M2FN")), (4, ("E2M1FN",))):
        for form in forms:
            dtype = np.dtype(getattr(ml_dtypes, f"float{bits}_{form.lower()}"))
            yield ElementType(f"f{bits}{form}", Kind.FLOAT, bits, dtype)
    for bits in (32, 64):
        yield ElementType(f"complex<f{bits}>", Kind.COMPLEX, 2 * bits, np.dtype(f"c{bits // 4}"))


ELEMENTS = {element.name: element for element in _element_types()}
ELEMENT_OF_DTYPE = {element.dtype: element for element in ELEMENTS.values()}

BOOL = ELEMENTS["i1"]
I8, I16, I32, I64 = (ELEMENTS[f"i{bits}"] for bits in (8, 16, 32, 64))
U8, U16, U32, U64 = (ELEMENTS[f"ui{bits}"] for bits in (8, 16, 32, 64))
BF16, F16, F32, F64 = (ELEMENTS[name] for name in ("bf16", "f16", "f32", "f64"))
C64, C128 = ELEMENTS["complex<f32>"], ELEMENTS["complex<f64>"]


def element_of(dtype: np.dtype[Any]) -> ElementType:
    return ELEMENT_OF_DTYPE[dtype]


class Type:
    """The base of all types. A dialect may add its own, as records."""

    __slots__ = ()

    @property
    def plain(self) -> Type:
        """The type without any word on where its values live."""
        return self

    @property
    def is_static(self) -> bool:
        """Whether every extent in it is known."""
        return True

    def admits(self, other: Type) -> bool:
        """Whether the two could be one type, once everything about them is known."""
        return self == other


@record
class TensorType(Type):
    shape: tuple[int, ...]
    element: ElementType
    encoding: str = ""  # Kept as text, such as StableHLO's bounds on dynamic dimensions.

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.element.dtype.itemsize

    @property
    def is_static(self) -> bool:
        return DYNAMIC not in self.shape

    def with_shape(self, shape: Iterable[int]) -> TensorType:
        return TensorType(tuple(shape), self.element)

    def with_element(self, element: ElementType) -> TensorType:
        return TensorType(self.shape, element, self.encoding)

    def admits(self, other: Type) -> bool:
        return (
            isinstance(other, TensorType)
            and self.element is other.element
            and shapes_agree(self.shape, other.shape)
        )

    def __str__(self) -> str:
        extents = "".join("?x" if n == DYNAMIC else f"{n}x" for n in self.shape)
        return f"tensor<{extents}{self.element}{self.encoding and ', '}{self.encoding}>"


def shapes_agree(first: tuple[int, ...], second: tuple[int, ...]) -> bool:
    """Whether the shapes are equal wherever both are known."""
    return first == second or (
        len(first) == len(second)
        and all(a == b or DYNAMIC in (a, b) for a, b in zip(first, second, strict=True))
    )


@record
class TupleType(Type):
    members: tuple[Type, ...]

    @property
    def is_static(self) -> bool:
        return all(member.is_static for member in self.members)

    def admits(self, other: Type) -> bool:
        return isinstance(other, TupleType) and all_admit(self.members, other.members)

    def __str__(self) -> str:
        return f"tuple<{', '.join(map(str, self.members))}>"


def all_admit(first: tuple[Type, ...], second: tuple[Type, ...]) -> bool:
    return first == second or (
        len(first) == len(second) and all(a.admits(b) for a, b in zip(first, second, strict=True))
    )


@record
class TokenType(Type):
    """Orders effects and holds no data."""

    def __str__(self) -> str:
        return "!stablehlo.token"


TOKEN = TokenType()


@record
class BitsType(Type):
    width: int

    def __str__(self) -> str:
        return f"bits[{self.width}]"


@record
class ArrayType(Type):
    """A hardware array. Unlike a tensor, it may hold values of any type."""

    element: Type
    length: int

    def __str__(self) -> str:
        return f"{self.element}[{self.length}]"


@record
class FunctionType(Type):
    arguments: tuple[Type, ...]
    results: tuple[Type, ...]

    def __str__(self) -> str:
        return f"({', '.join(map(str, self.arguments))}) -> ({', '.join(map(str, self.results))})"
