"""Computes extents from the values of run-time lengths, for any target."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping

from plait.backend.codegen.llvm import Code, Val
from plait.index.extents import Factor, Length, Quotient, least, terms_of


def compute_extent(code: Code, extent: int, lengths: Mapping[Length, Val]) -> Val:
    """The extent as an `i64`."""

    def value(factor: Factor) -> Val:
        if isinstance(factor, Length):
            return lengths[factor]
        assert isinstance(factor, Quotient)
        dividend, divisor = (
            compute_extent(code, x, lengths) for x in (factor.dividend, factor.divisor)
        )
        if not least(factor.divisor):
            divisor = code.intrinsic("smax", divisor, 1)
        if least(factor.dividend) >= 0:
            return code.binary("udiv", dividend, divisor)
        # Signed division rounds towards zero, so a negative dividend is first moved down.
        lowered = code.select(dividend < 0, dividend - divisor + 1, dividend)
        return code.binary("sdiv", lowered, divisor)

    def term(factors: tuple[Factor, ...], weight: int) -> Val:
        scale = [code.constant(weight, "i64")] if weight != 1 or not factors else []
        product: Val = functools.reduce(operator.mul, [*map(value, factors), *scale])
        return product

    first, *others = [term(*entry) for entry in terms_of(extent)] or [code.constant(0, "i64")]
    return sum(others, first)
