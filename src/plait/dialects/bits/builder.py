"""A builder with a short method for each common op on bits."""

from __future__ import annotations

from collections.abc import Sequence

from plait.dialects import bits
from plait.dialects.bits import width
from plait.dialects.bits.layout import mask
from plait.ir import BitsType, Builder, OpDef, Value


class BitsBuilder(Builder):
    """Its methods add no op where the answer is one of their operands."""

    def literal(self, number: int, width: int) -> Value:
        """`number`, wrapped to `width` bits."""
        return self.apply(bits.LITERAL, type=BitsType(width), value=number & mask(width))

    def like(self, value: Value, number: int) -> Value:
        return self.literal(number, width(value))

    def slice(self, value: Value, start: int, count: int) -> Value:
        if count == width(value):
            return value
        return self.apply(bits.BIT_SLICE, value, start=start, width=count)

    def above(self, value: Value, start: int) -> Value:
        """The bits from `start` up."""
        return self.slice(value, start, width(value) - start)

    def bit(self, value: Value, position: int) -> Value:
        return self.slice(value, position, 1)

    def sign(self, value: Value) -> Value:
        return self.bit(value, width(value) - 1)

    def concat(self, *parts: Value) -> Value:
        """The parts side by side, the most significant first."""
        present = [part for part in parts if width(part)]
        return present[0] if len(present) == 1 else self.apply(bits.CONCAT, *present)

    def gather(self, value: Value, positions: Sequence[int]) -> Value:
        """Some bits of a value; the first position becomes bit 0."""
        return self.concat(*[self.bit(value, position) for position in reversed(positions)])

    def resize(self, value: Value, to: int, signed: bool = False) -> Value:
        """A value truncated or extended."""
        if to <= width(value):
            return self.slice(value, 0, to)
        if signed and width(value):
            return self.apply(bits.SIGN_EXT, value, new_bit_count=to)
        return self.concat(self.literal(0, to - width(value)), value)

    def shifted_left(self, value: Value, places: int) -> Value:
        places = min(places, width(value))
        if not places:
            return value
        return self.concat(self.slice(value, 0, width(value) - places), self.literal(0, places))

    def shifted_right(self, value: Value, places: int, signed: bool = False) -> Value:
        places = min(places, width(value) - signed)
        return self.resize(self.above(value, places), width(value), signed)

    def invert(self, value: Value) -> Value:
        return self.apply(bits.NOT, value)

    def combine(self, kind: OpDef, operands: Sequence[Value]) -> Value:
        """`and`, `or` or `xor` of one or more values."""
        return operands[0] if len(operands) == 1 else self.apply(kind, *operands)

    def any(self, value: Value) -> Value:
        return value if width(value) == 1 else self.apply(bits.OR_REDUCE, value)

    def equals(self, value: Value, number: int) -> Value:
        if number >> width(value):
            return self.literal(0, 1)
        return self.apply(bits.EQ, value, self.like(value, number))

    def multiply(self, left: Value, right: Value, to: int, signed: bool = False) -> Value:
        return self.apply(bits.SMUL if signed else bits.UMUL, left, right, type=BitsType(to))

    def choose(self, condition: Value, if_true: Value, if_false: Value) -> Value:
        return self.select(condition, [if_false, if_true])

    def select(self, index: Value, arms: Sequence[Value]) -> Value:
        """The arm at `index`, or the last one if there is none there."""
        arms = arms[: 1 << min(width(index), len(arms))]
        return arms[0] if len(set(arms)) == 1 else self.apply(bits.SEL, index, *arms)
