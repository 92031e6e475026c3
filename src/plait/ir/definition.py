"""The record that says what an op is: its name, its traits and its type rule."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from plait.errors import PlaitError
from plait.ir.attributes import Attributes
from plait.ir.types import Type
from plait.records import unique_record

if TYPE_CHECKING:
    from plait.ir.nodes import Region


class Trait(enum.Enum):
    ELEMENTWISE = "each element of the result depends only on the operands' at the same index"
    VIEW = "each element of the result is a copy of one element of an operand"
    CONSTANT = "it has no operands, and its result is its attribute `value`"
    COMMUTATIVE = "its operands may be swapped"
    ASSOCIATIVE = "a chain of it may be regrouped"
    EFFECT = "it keeps its order among ops with effects, and is never dropped or shared"
    ISOLATED = "its regions use no value from outside"


class Signature(NamedTuple):
    """What a type rule sees of an op."""

    operands: tuple[Type, ...]
    attributes: Attributes
    regions: tuple[Region, ...]
    declared: tuple[Type, ...] | None  # The result types, if the op's maker gave them.

    def declared_types(self) -> tuple[Type, ...]:
        """The result types, for an op whose operands do not settle them."""
        if self.declared is None:
            raise PlaitError("its result types must be given")
        return self.declared


# Checks an op's constraints and gives its result types. Raises `PlaitError`, with no location.
TypeRule = Callable[[Signature], Sequence[Type]]


@unique_record
class OpDef:
    """One kind of op. There is one instance of each, so compare with `is`."""

    name: str
    rule: TypeRule
    traits: tuple[Trait, ...] = ()

    def __repr__(self) -> str:
        return self.name


def require(condition: object, message: str) -> None:
    if not condition:
        raise PlaitError(message)
