"""The lengths of a module that is being generalised, with ranges that narrow as its ops demand.

A length starts with the range that `length_range` gives. If the module slices `table[:n]` from
1,500 rows, the type rule cannot tell whether `n <= 1500`. It holds in the sample at hand, so the
range becomes the part in which it always does.
"""

from __future__ import annotations

import math
from typing import Any

from plait.index.extents import Length, bound, divide, evaluate, least, length_range, lengths_in
from plait.index.narrowing import narrowed

Column = tuple[Any, ...]  # What one number is in each sample. The last sample is the one at hand.


class Unknowns:
    """With a `modulus`, a length is taken to keep the remainder that all the samples leave."""

    def __init__(self, modulus: int) -> None:
        self._modulus = modulus
        self._ranges: dict[str, tuple[int, int]] = {}  # By name. A top may be another's formula.
        self._sizes: dict[str, int] = {}  # In the sample at hand.

    def new(self, name: str, column: Column) -> tuple[int, Length, int]:
        """For a column that nothing explains: its formula, the length in that, and its factor."""
        modulus = math.gcd(self._modulus, *[number - column[-1] for number in column])
        sign = -1 if column[-1] < 0 else 1  # A padding may be negative.
        size, rest = divmod(column[-1], sign * modulus)
        low, high = (end - abs(rest) for end in length_range(abs(column[-1])))
        self._ranges.setdefault(name, (max(0, -(-low // modulus)), high // modulus))
        self._sizes[name] = size
        length = self._length(name)
        return sign * modulus * length + rest, length, sign * modulus

    def _length(self, name: str) -> Length:
        low, high = self._ranges[name]
        others = {other: self._length(other.name) for other in lengths_in(high)}
        return Length(name, low, evaluate(high, others))

    def settle(self, difference: int) -> bool:
        """Narrow ranges so that a formula keeps its present sign. Tells whether that was done."""
        sizes = {self._length(name): size for name, size in self._sizes.items()}
        if not lengths_in(difference) <= sizes.keys():
            return False
        slack = difference if evaluate(difference, sizes) >= 0 else -difference - 1
        before = dict(self._ranges)
        for length in sorted(lengths_in(slack), key=lambda length: length.name):
            if (top := _top_for(length, slack)) is None:
                continue
            if least(length.high - top) >= 0:
                self._ranges[length.name] = length.low, top
                return self._ranges != before
            # As for `x[k:]` of `n + 1` elements. First keep the top within the range, or above it.
            slack = bound(length) - top
            break
        for length in (narrowed(sizes, [slack]) or {}).values():
            self._ranges[length.name] = length.low, length.high
        return self._ranges != before


def _top_for(length: Length, slack: int) -> int | None:
    """The formula `n` in other lengths, if the slack is `n - length`."""
    weight, top = divide(slack, length)
    others = lengths_in(top)
    is_plain = length not in others and all(type(x.high) is int for x in others)
    return top if weight == -1 and others and is_plain else None
