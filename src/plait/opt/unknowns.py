"""The lengths of a module that is being generalised, with ranges that narrow as its ops demand.

A length starts with the range that `length_range` gives. If the module slices `table[:n]` from
1,500 rows, the type rule cannot tell whether `n <= 1500`. It holds in the sample at hand, so the
range becomes the part in which it always does.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from typing import Any

from plait.index.extents import Length, bound, divide, evaluate, length_range, lengths_in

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
        """Narrow a range so that a formula keeps its present sign. Tells whether that was done."""
        sizes = {length: self._sizes[length.name] for length in lengths_in(difference)}
        slack = difference if evaluate(difference, sizes) >= 0 else -difference - 1
        for length in sorted(sizes, key=lambda length: length.name):
            narrower = self._related(length, slack) or self._searched(length, slack, sizes)
            if narrower != self._ranges[length.name]:
                self._ranges[length.name] = narrower
                return True
        return False

    def _related(self, length: Length, slack: int) -> tuple[int, int] | None:
        """The range of `k` whose top is `n`, where the slack is `n - k`."""
        weight, top = divide(slack, length)
        others = lengths_in(top)
        is_plain = length not in others and all(type(x.high) is int for x in (length, *others))
        if weight == -1 and others and is_plain and bound(top) <= length.high:
            return length.low, top
        return None

    def _searched(self, length: Length, slack: int, sizes: dict[Length, int]) -> tuple[int, int]:
        """The range in which the slack is not negative, if it depends on this length alone."""
        (low, high), size = self._ranges[length.name], sizes[length]
        if len(sizes) > 1:
            return low, high

        def holds(candidate: int) -> bool:
            return evaluate(slack, {length: candidate}) >= 0

        low += bisect_left(range(low, size), True, key=holds)
        above = range(size + 1, bound(length) + 1)
        count = bisect_left(above, True, key=lambda candidate: not holds(candidate))
        return low, high if count == len(above) else size + count
