"""Computes extents from the values of run-time lengths, for any target."""

from __future__ import annotations

import functools
import operator

from plait.backend.codegen.llvm import Code, Val, bits_of
from plait.index.extents import Extent, ExtentAtom, Length, Quotient, least, terms_of


class CodeWithLengths(Code):
    """A function in which an extent may stand wherever a constant does."""

    def __init__(self, name: str, features: frozenset[str]) -> None:
        super().__init__(name, features)
        self.lengths: dict[Length, Val] = {}  # Each one's value, as an `i64`.
        self._extents: dict[int, Val] = {}

    def constant(self, number: float, scalar: str, lanes: int = 1) -> Val:
        if isinstance(number, Extent):
            return self.extent(number).resize(bits_of(scalar)).splat(lanes)
        return super().constant(number, scalar, lanes)

    def extent(self, extent: int) -> Val:
        """The extent as an `i64`. It is computed once, before any loop."""
        if extent not in self._extents:
            with self.at_entry():
                self._extents[extent] = self.extent_here(extent)
        return self._extents[extent]

    def extent_here(self, extent: int) -> Val:
        """The extent, computed at this place from the lengths' present values."""
        terms = [self._term(*term) for term in terms_of(extent)] or [self.constant(0, "i64")]
        return sum(terms[1:], terms[0])

    def _term(self, factors: tuple[ExtentAtom, ...], weight: int) -> Val:
        scale = [self.constant(weight, "i64")] if weight != 1 or not factors else []
        product: Val = functools.reduce(operator.mul, [*map(self._factor, factors), *scale])
        return product

    def _factor(self, factor: ExtentAtom) -> Val:
        if isinstance(factor, Length):
            return self.lengths[factor]
        assert isinstance(factor, Quotient)
        dividend, divisor = self.extent_here(factor.dividend), self.extent_here(factor.divisor)
        if not least(factor.divisor):
            divisor = self.intrinsic("smax", divisor, 1)
        if least(factor.dividend) >= 0:
            return self.binary("udiv", dividend, divisor)
        # Signed division rounds towards zero, so a negative dividend is first moved down.
        lowered = self.select(dividend < 0, dividend - divisor + 1, dividend)
        return self.binary("sdiv", lowered, divisor)
