"""A number as the unrounded sum of two floats, for the few steps that need twice the precision."""

from __future__ import annotations

from typing import NamedTuple

from plait.backend.codegen.elements.intrinsics import fused, multiply_add
from plait.backend.codegen.llvm import Val


class Pair(NamedTuple):
    high: Val
    low: Val

    def plus(self, other: Pair) -> Pair:
        total = exact_sum(self.high, other.high)
        return Pair(total.high, total.low + (self.low + other.low))

    def times(self, other: Pair) -> Pair:
        high, low = exact_product(self.high, other.high)
        low = multiply_add(self.low, other.high, low)
        return Pair(high, multiply_add(self.high, other.low, low))

    def rounded(self) -> Val:
        return self.high + self.low


def exact_sum(a: Val, b: Val) -> Pair:
    high = a + b
    from_b = high - a
    return Pair(high, (a - (high - from_b)) + (b - from_b))


def ordered_sum(larger: Val, smaller: Val) -> Pair:
    """`exact_sum` in half the steps, given which is larger in size."""
    high = larger + smaller
    return Pair(high, (larger - high) + smaller)


def exact_product(a: Val, b: Val) -> Pair:
    high = a * b
    return Pair(high, fused(a, b, -high))
