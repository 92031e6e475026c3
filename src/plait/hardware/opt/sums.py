"""Reassociates sums, and turns multiplication by a constant into shifts and additions."""

from __future__ import annotations

import functools
import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from plait.dialects import bits
from plait.dialects.bits import width
from plait.dialects.bits.layout import mask, signed, trailing_zeros
from plait.hardware.analysis.costs import Timing
from plait.hardware.analysis.facts import Range
from plait.hardware.opt.builder import CircuitBuilder
from plait.hardware.opt.linear_forms import LinearForm, linear_forms
from plait.hardware.opt.sweeps import Sweep
from plait.ir import Op, Region, Value

_MAX_FACTORED_BITS = 40
_ADDER_DELAY = 3  # What one more adder in a chain adds, since their carries overlap.


def reassociate(body: Region) -> Region:
    """Rebuild each weighted sum as a tree of the fewest and narrowest adders that plait can find.

    Like terms merge, constants fold, and terms of equal weight are added before they are scaled.
    Early and narrow terms are added first, and a single bit becomes an adder's carry.
    """
    forms = linear_forms(body)
    return _Reassociator(body, forms).run() if forms else body


class _Term(NamedTuple):
    """The integer `sign * value * 2 ** shift`."""

    ready: float
    value: Value
    is_signed: bool
    shift: int = 0
    sign: int = 1

    def scaled(self, power_of_two: int) -> _Term:
        sign = self.sign if power_of_two > 0 else -self.sign
        return self._replace(shift=self.shift + trailing_zeros(power_of_two), sign=sign)


class _Reassociator(Sweep):
    def __init__(self, body: Region, forms: dict[Op, LinearForm]) -> None:
        super().__init__(body)
        self.forms = forms
        self.ready = Timing(body).ready

    def replace(self, op: Op, operands: tuple[Value, ...]) -> Value | None:
        form = self.forms.get(op)
        if form is None:
            return None
        adder = _Adder(self.builder, width(op.result))
        groups = self._by_odd_factor(form, adder.width)
        terms = [term for factor, like in groups.items() for term in adder.times(like, factor)]
        return adder.total(terms, form.offset)

    def _by_odd_factor(self, form: LinearForm, wide: int) -> dict[int, list[_Term]]:
        groups = defaultdict(list)
        for (value, is_signed), weight in form.weights.items():
            if weight := signed(weight & mask(wide), wide):
                factor = abs(weight) >> trailing_zeros(weight)
                term = _Term(self.ready[value], self.mapping[value], is_signed)
                groups[factor].append(term.scaled(weight // factor))
        return groups


class _Adder:
    """Adds terms modulo `2 ** width`."""

    def __init__(self, builder: CircuitBuilder, width: int) -> None:
        self.builder = builder
        self.width = width

    def total(self, terms: list[_Term], offset: int) -> Value:
        b = self.builder
        terms = [term for term in terms if term.shift < self.width]
        offset = signed(offset & mask(self.width), self.width)
        # Each bit of sign extension costs an adder cell. A constant can do its work for nothing.
        if len(terms) > 2 and offset:
            naturals = [self._natural(term) for term in terms]
            terms = [term for term, _ in naturals]
            offset = (offset + sum(rest for _, rest in naturals)) & mask(self.width)
        if offset:
            shift = trailing_zeros(offset)
            magnitude = abs(offset) >> shift
            term = _Term(0, b.literal(magnitude, magnitude.bit_length()), False)
            terms.append(term.scaled(offset // magnitude))
        if not terms:
            return b.literal(0, self.width)
        result = self.tree(terms)
        value = self._aligned(result, 0, self.width)
        return value if result.sign > 0 else b.apply(bits.NEG, value)

    def _natural(self, term: _Term) -> tuple[_Term, int]:
        """A term that is never negative, and the constant that makes up the difference."""
        b, rest = self.builder, 0
        count = min(width(term.value), self.width - term.shift)
        value = b.slice(term.value, 0, count)
        if term.is_signed and count + term.shift < self.width:
            value = b.concat(b.invert(b.sign(value)), b.slice(value, 0, count - 1))
            rest -= term.sign << count - 1
        if term.sign < 0:
            value, rest = b.invert(value), rest - mask(count)
        return _Term(term.ready, value, False, term.shift), rest << term.shift

    def times(self, terms: Sequence[_Term], factor: int) -> Sequence[_Term]:
        """Terms whose sum is `factor`, which is odd, times that of these."""
        if factor == 1:
            return terms
        term = self.tree(terms)
        *inner, last = _cheapest_factors(factor)
        for part in inner:
            term = self.tree([term.scaled(digit) for digit in _signed_digits(part)])
        return [term.scaled(digit) for digit in _signed_digits(last)]

    def tree(self, terms: Sequence[_Term]) -> _Term:
        order = itertools.count()

        def entry(term: _Term) -> tuple[float, int, int, _Term]:
            return term.ready, width(term.value) + term.shift, next(order), term

        heap, carries = sorted(map(entry, terms)), list[_Term]()
        # An adder takes in one more bit for next to nothing. The latest bits are kept for that.
        for item in reversed(heap[:]):
            if len(heap) > len(carries) + 2 and self._range(item[-1], item[-1].shift) == (0, 1):
                heap.remove(item)
                carries.append(item[-1])
        while len(heap) + len(carries) > 1:
            if len(heap) == 1:
                heapq.heappush(heap, entry(carries.pop()))
            first, second = heapq.heappop(heap)[-1], heapq.heappop(heap)[-1]
            heapq.heappush(heap, entry(self._add(first, second, carries)))
        return heap[0][-1]

    def _add(self, first: _Term, second: _Term, carries: list[_Term]) -> _Term:
        """The sum of two terms, and of one of the `carries` if it fits, which is then removed."""
        if (first.sign, -first.shift) < (second.sign, -second.shift):
            first, second = second, first
        b, shift = self.builder, min(first.shift, second.shift)
        fitting = (c for c in reversed(carries) if (c.shift, c.sign) == (second.shift, second.sign))
        carry = next(fitting, None) if second.shift >= first.shift else None
        added = self._range(second, shift).plus(self._range(carry, shift) if carry else Range(0, 0))
        low, high = self._range(first, shift).plus(added.scaled(first.sign * second.sign))
        needed = max(high, ~low).bit_length() + (low < 0)
        count = max(min(needed, self.width - shift), 1)
        kind = bits.ADD if first.sign == second.sign else bits.SUB
        left, right = (self._aligned(term, shift, count) for term in (first, second))
        untouched = second.shift - shift  # These bits of `left` need no adder.
        if untouched >= count:
            return first._replace(value=left, is_signed=low < 0, shift=shift)
        sides = b.above(left, untouched), b.above(right, untouched)
        if carry:  # Through one more bit at the low end.
            carries.remove(carry)
            extra = b.literal(kind is bits.ADD, 1), b.bit(carry.value, 0)
            total = b.above(b.apply(kind, *map(b.concat, sides, extra)), 1)
        else:
            total = b.apply(kind, *sides)
        ready = max(term.ready for term in (first, second, carry) if term) + _ADDER_DELAY
        return _Term(
            ready, b.concat(total, b.slice(left, 0, untouched)), low < 0, shift, first.sign
        )

    def _range(self, term: _Term, shift: int) -> Range:
        return self.builder.facts[term.value].ranges[term.is_signed].scaled(1 << term.shift - shift)

    def _aligned(self, term: _Term, shift: int, count: int) -> Value:
        extended = self.builder.resize(term.value, count, term.is_signed)
        return self.builder.shifted_left(extended, term.shift - shift)


def _signed_digits(number: int) -> Iterator[int]:
    """The fewest positive and negative powers of two that sum to a positive number."""
    while number:
        digit = number & -number
        if number & digit << 1 and number != 3 * digit:
            digit = -digit
        number -= digit
        yield digit


@functools.lru_cache(maxsize=1024)
def _cheapest_factors(number: int) -> tuple[int, ...]:
    """Factors to multiply by in turn. One of the form `2 ** k ± 1` takes a single adder."""
    options: list[tuple[int, ...]] = [(number,)]
    if number.bit_length() <= _MAX_FACTORED_BITS:
        simple = {(1 << k) + step for k in range(2, number.bit_length()) for step in (-1, 1)}
        divisors = sorted(d for d in simple if d < number and number % d == 0)
        options += [(d, *_cheapest_factors(number // d)) for d in divisors]
    return min(options, key=lambda parts: sum(len(list(_signed_digits(p))) - 1 for p in parts))
