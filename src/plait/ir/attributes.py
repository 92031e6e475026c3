"""What attributes hold.

An attribute that its op's dialect knows is a plain hashable Python value: an `int`, a `bool`, a
`str` (enumerations too), a tuple, a record or a `Dense`. It goes by the name that the
dialect's specification gives it. Any other is kept in a form that prints back as it was read.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.ir.types import TensorType, element_of
from plait.records import record

Attributes = Mapping[str, Any]
NO_ATTRIBUTES: Attributes = MappingProxyType({})

_HASHED_ELEMENTS = 64


class Dense:
    """A constant tensor, compared by its bits. A splat has zero strides and takes no memory."""

    __slots__ = ("array",)

    def __init__(self, array: NDArray[Any]) -> None:
        self.array: NDArray[Any] = array.view()
        self.array.setflags(write=False)

    @staticmethod
    def splat(value: Any, type: TensorType) -> Dense:
        return Dense(np.broadcast_to(np.asarray(value, type.element.dtype), type.shape))

    @property
    def type(self) -> TensorType:
        return TensorType(self.array.shape, element_of(self.array.dtype))

    @property
    def is_splat(self) -> bool:
        """Whether one stored element stands for all of them."""
        array = self.array
        return array.size > 0 and all(
            n == 1 or stride == 0 for n, stride in zip(array.shape, array.strides, strict=True)
        )

    @property
    def first(self) -> Any:
        return self.array[(0,) * self.array.ndim]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Dense) or self.type != other.type:
            return False
        if self.is_splat and other.is_splat:
            return bool(self.first.tobytes() == other.first.tobytes())
        bits = f"V{self.array.itemsize}"
        return self is other or np.array_equal(self.array.view(bits), other.array.view(bits))

    def __hash__(self) -> int:
        step = max(1, self.array.size // _HASHED_ELEMENTS)
        return hash((self.type, self.array.flat[::step].tobytes()))

    def __repr__(self) -> str:
        return f"Dense({self.array!r})"


@record
class SymbolRef:
    """The name of a function or a mesh in the same module."""

    name: str


@record
class Typed:
    """A number with the type that it was written with, as in `1 : i32`."""

    value: int | float
    type: str


@record
class Opaque:
    """An attribute that plait does not look into, as text."""

    text: str


def attribute_key(value: Any) -> Hashable:
    """A key that is equal for equal attributes. Floats compare by their bits."""
    if isinstance(value, float):
        return np.float64(value).tobytes()
    if isinstance(value, Typed):
        return attribute_key(value.value), value.type
    if isinstance(value, tuple):
        return tuple([item if type(item) is int else attribute_key(item) for item in value])
    if isinstance(value, (dict, MappingProxyType)):
        return frozenset([(name, attribute_key(item)) for name, item in value.items()])
    key: Hashable = value
    return key
