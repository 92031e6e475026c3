"""Extents that are known only when a program runs: formulas over lengths with known ranges.

An `Extent` stands wherever an `int` can, in a shape, an offset or a stride. Arithmetic keeps it
canonical, and gives a plain `int` when the lengths cancel:

>>> n = Length("n", 1025, 2048)
>>> (n - 2) * 4 + 8, (n * n - 1) // n, (n + 1) - n, bound(n - 2)
((4*n), (n - 1), 1, 2046)

A comparison is answered only if the answer holds for every length in range. So code that knows
nothing of lengths is either right for all of them, or stops:

>>> n > 16
True
>>> n > 1500
Traceback (most recent call last):
plait.index.extents.UndecidedError: the ranges do not settle the sign of (n - 1501)

`==` asks whether two extents are the same formula. An estimate reads `bound(extent)`, and a choice
that changes how results are rounded reads `settled(extent)` or `nominal(extent)`.
"""

from __future__ import annotations

import math
import numbers
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from plait.index.interning import Interned

# To the type checker an extent is an `int`, so that shapes keep one type. At run time it is not,
# since `range` and NumPy would take its value without asking.
if TYPE_CHECKING:
    _Integer = int
else:
    _Integer = object

# Up to this many elements an axis may be written out, so rounding may depend on its exact extent.
_LONGEST_SHORT_AXIS = 16

Monomial = tuple["ExtentAtom", ...]  # A product, with its factors in descending order.
Terms = dict[Monomial, int]


class UndecidedError(Exception):
    """The answer differs within the ranges of the lengths.

    Knowing which of the `differences` are negative would settle it. With none, only values would.
    """

    def __init__(self, *differences: int) -> None:
        asked = f"the sign of {differences[0]}" if differences else "the value of an extent"
        super().__init__(f"the ranges do not settle {asked}")
        self.differences = differences


def _arithmetic(operate: Callable[[int, int], object]) -> tuple[Any, Any]:
    """An operator's method and its reflection. A float is refused, since it needs the value."""

    def apply(left: Any, right: Any) -> Any:
        if isinstance(left, _OPERANDS) and isinstance(right, _OPERANDS):
            return operate(*[x if isinstance(x, Extent) else int(x) for x in (left, right)])
        if isinstance(left, float) or isinstance(right, float):
            raise UndecidedError
        return NotImplemented

    return apply, lambda right, left: apply(left, right)


def _sum(left: int, right: int, sign: int = 1) -> int:
    terms = dict(terms_of(left))
    for monomial, weight in terms_of(right):
        terms[monomial] = terms.get(monomial, 0) + sign * weight
    return _canonical(terms)


def _product(left: int, right: int) -> int:
    terms: Terms = {}
    for first, a in terms_of(left):
        for second, b in terms_of(right):
            monomial = _monomial(first + second)
            terms[monomial] = terms.get(monomial, 0) + a * b
    return _canonical(terms)


def _floor_quotient(dividend: int, divisor: int) -> int:
    if least(divisor) < 0:
        return -dividend // -divisor if bound(divisor) < 0 else int(dividend) // int(divisor)
    whole, rest = divide(dividend, divisor)
    if isinstance(divisor, Extent):
        for carry in (0, -1):
            left = rest - carry * divisor
            if not terms_of(left) or (least(left) >= 0 and least(divisor - left) > 0):
                return whole + carry
        quotient = Quotient(rest, divisor)
        return whole + (quotient.least if quotient.least == quotient.bound else quotient)
    if least(rest) // divisor == bound(rest) // divisor:
        return whole + least(rest) // divisor
    common = math.gcd(divisor, *[weight for monomial, weight in terms_of(rest) if monomial])
    return _sum(whole, Quotient(divide(rest, common)[0], divisor // common))


def _is_nonnegative(gap: int) -> bool:
    if least(gap) < 0 <= bound(gap):
        raise UndecidedError(gap)
    return least(gap) >= 0


class Extent(_Integer, metaclass=Interned):
    """A polynomial in lengths and in quotients of them. It is never a constant."""

    def __init__(self, terms: tuple[tuple[Monomial, int], ...]) -> None:
        self.terms = terms  # The leading term first.

    @cached_property
    def lengths(self) -> frozenset[Length]:
        """The lengths that its value is computed from."""
        return frozenset().union(*[x.lengths for monomial, _ in self.terms for x in monomial])

    @cached_property
    def least(self) -> int:
        return -bound(-self)

    @cached_property
    def bound(self) -> int:
        """Taken one factor at a time: with the others fixed, the greatest value lies at an end."""
        factor = max([x for monomial, _ in self.terms for x in monomial], key=lambda x: x.order)
        slope, rest = divide(self, factor)
        sides = [1] if least(slope) >= 0 else [0] if bound(slope) <= 0 else [0, 1]
        return min(
            max(bound(slope * ends[side] + rest * scale) // scale for side in sides)
            for ends, scale in factor.limits()
        )

    __add__, __radd__ = _arithmetic(_sum)
    __sub__, __rsub__ = _arithmetic(lambda a, b: _sum(a, b, -1))
    __mul__, __rmul__ = _arithmetic(_product)
    __floordiv__, __rfloordiv__ = _arithmetic(_floor_quotient)
    __mod__, __rmod__ = _arithmetic(lambda a, b: a - a // b * b)
    __truediv__, __rtruediv__ = _arithmetic(lambda a, b: float(a) / float(b))
    __lt__, __gt__ = _arithmetic(lambda a, b: _is_nonnegative(b - a - 1))
    __le__, __ge__ = _arithmetic(lambda a, b: _is_nonnegative(b - a))

    def __bool__(self) -> bool:
        if self.least <= 0 <= self.bound:
            raise UndecidedError(self, -self)
        return True

    def __index__(self) -> int:
        raise UndecidedError

    def __neg__(self) -> int:
        return _product(self, -1)

    def __abs__(self) -> int:
        return self if self.least >= 0 else -self if self <= 0 else self

    def __divmod__(self, divisor: int) -> tuple[int, int]:
        return self // divisor, self % divisor

    def __rdivmod__(self, dividend: int) -> tuple[int, int]:
        return dividend // self, dividend % self

    def __reduce__(self) -> tuple[Any, ...]:
        return Extent, (self.terms,)

    def __repr__(self) -> str:
        return f"({formula(self)})"


_OPERANDS = (int, Extent, numbers.Integral)


class ExtentAtom(Extent):
    """An extent that arithmetic does not take apart."""

    # Sorts factors the same way in every process, each after those that its limits mention.
    order: tuple[int, str]

    def __init__(self, text: str, *limits: int) -> None:
        super().__init__((((self,), 1),))
        inner = [x for limit in limits for monomial, _ in terms_of(limit) for x in monomial]
        self.order = (1 + max([x.order[0] for x in inner], default=0), text)

    def limits(self) -> list[tuple[tuple[int, int], int]]:
        """Pairs `(low, high), scale` for which `low <= scale * self <= high`."""
        raise NotImplementedError


class Length(ExtentAtom):
    """An integer from `low` to `high`, which is not negative. `high` may be an extent.

    The program's caller gives its value.
    """

    def __init__(self, name: str, low: int, high: int) -> None:
        assert 0 <= low <= bound(high), (name, low, high)
        super().__init__(f"{name} {low} {high}", high)
        self.name, self.low, self.high = name, low, high
        self.lengths, self.least = frozenset([self]), low

    def limits(self) -> list[tuple[tuple[int, int], int]]:
        return [((self.low, self.high), 1)]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.name, self.low, self.high)


class ComputedLength(Length):
    """A length whose value the program computes, such as a loop's counter."""


class Quotient(ExtentAtom):
    """`dividend // divisor`, rounded down. If the divisor turns out to be 0, it is arbitrary."""

    def __init__(self, dividend: int, divisor: int) -> None:
        super().__init__(f"{dividend} // {divisor}", dividend, divisor)
        self.dividend, self.divisor = dividend, divisor
        self.lengths = lengths_in(dividend) | lengths_in(divisor)

    def limits(self) -> list[tuple[tuple[int, int], int]]:
        dividend, divisor = self.dividend, self.divisor
        ends = [max(1, end) for end in (least(divisor), bound(divisor))]
        fixed = min(least(dividend) // x for x in ends), max(bound(dividend) // x for x in ends)
        if isinstance(divisor, Extent):
            return [(fixed, 1)]
        return [(fixed, 1), ((dividend - divisor + 1, dividend), divisor)]

    def __reduce__(self) -> tuple[Any, ...]:
        return Quotient, (self.dividend, self.divisor)


def terms_of(extent: int) -> Sequence[tuple[Monomial, int]]:
    return extent.terms if isinstance(extent, Extent) else [((), extent)] if extent else []


def _monomial(factors: Iterable[ExtentAtom]) -> Monomial:
    return tuple(sorted(factors, key=lambda factor: factor.order, reverse=True))


def _canonical(terms: Terms) -> int:
    kept = [term for term in terms.items() if term[1]]
    kept.sort(key=lambda term: (len(term[0]), [x.order for x in term[0]]), reverse=True)
    match kept:
        case []:
            return 0
        case [((), constant)]:
            return constant
        case [((factor,), 1)]:
            return factor
    return Extent(tuple(kept))


def divide(dividend: int, divisor: int) -> tuple[int, int]:
    """`whole` and `rest`, where `dividend` is `whole * divisor + rest`, by long division.

    For two `int`s this is `divmod`. Otherwise `rest` is 0 if the formulas divide, and need not be
    smaller than the divisor if they do not.
    """
    if not isinstance(divisor, Extent):
        if not isinstance(dividend, Extent):
            return divmod(dividend, divisor)
        whole = _canonical({monomial: w // divisor for monomial, w in dividend.terms})
        return whole, dividend - whole * divisor
    (leading, scale), whole = divisor.terms[0], 0
    needed = Counter(leading)
    while found := [
        (m, w) for m, w in terms_of(dividend) if not w % scale and Counter(m) >= needed
    ]:
        monomial, weight = found[0]
        step = _canonical({_monomial((Counter(monomial) - needed).elements()): weight // scale})
        whole, dividend = whole + step, dividend - step * divisor
    return whole, dividend


def is_multiple(extent: int, divisor: int) -> bool:
    """Whether `divisor` divides `extent` whatever the lengths are."""
    return divide(extent, divisor)[1] == 0


def common_divisor(first: int, second: int) -> int:
    """A divisor of both. For two `int`s it is the greatest."""
    if not (isinstance(first, Extent) or isinstance(second, Extent)):
        return math.gcd(first, second)
    contents = [math.gcd(*[weight for _, weight in terms_of(x)]) for x in (first, second)]
    parts = [x // max(1, content) for x, content in zip((first, second), contents, strict=True)]
    shared = [x for x in parts if isinstance(x, Extent) and all(is_multiple(y, x) for y in parts)]
    positive = [x for part in shared for x in (part, -part) if least(x) >= 0]
    return math.gcd(*contents) * (positive[0] if positive else 1)


def bound(extent: int) -> int:
    """An integer that the extent never exceeds."""
    return extent.bound if isinstance(extent, Extent) else extent


def least(extent: int) -> int:
    """An integer that the extent never falls below."""
    return extent.least if isinstance(extent, Extent) else extent


def constant_term(extent: int) -> int:
    return dict(extent.terms).get((), 0) if isinstance(extent, Extent) else extent


def is_fixed(extent: int) -> bool:
    """Whether it is a plain integer."""
    return not isinstance(extent, Extent)


def sort_key(extent: int) -> int:
    """An integer that stands for the extent, and is the same in every process."""
    return zlib.crc32(repr(extent).encode()) << 32 if isinstance(extent, Extent) else extent


def lengths_in(extent: int) -> frozenset[Length]:
    return extent.lengths if isinstance(extent, Extent) else frozenset()


def length_range(size: int) -> tuple[int, int]:
    """The least and the greatest of the sizes that share a program with this one."""
    if size <= _LONGEST_SHORT_AXIS:
        return (size, size) if size < 2 else (2, _LONGEST_SHORT_AXIS)
    high = 1 << (size - 1).bit_length()
    return high // 2 + 1, high


def settled(extent: int) -> int:
    """The extent, as a choice that changes how results are rounded must see it.

    Such a choice has to fall as it does in the static program for each size, so it compares the
    formula itself. But a length that the program computes is taken at the end of its range.
    """
    while computed := [x for x in lengths_in(extent) if isinstance(x, ComputedLength)]:
        last = max(computed, key=lambda length: length.order)
        extent = max([evaluate(extent, {last: end}) for end in (last.high, last.low)], key=bound)
    return extent


def nominal(extent: int) -> int:
    """The `settled` extent as an integer: a short one itself, and else the top of its range."""

    def rounded(size: int) -> int:
        return size if size <= _LONGEST_SHORT_AXIS else length_range(size)[1]

    if not isinstance(extent := settled(extent), Extent):
        return rounded(extent)
    tops = [rounded(extent.least)]
    while tops[-1] < extent.bound:
        tops.append(rounded(tops[-1] + 1))
    if len(tops) > 1:
        raise UndecidedError(*[top - extent for top in tops[:-1]])
    return tops[0]


def evaluate(extent: int, values: Mapping[Length, int]) -> int:
    """The extent with some lengths replaced, by integers or by other extents."""

    def value(factor: ExtentAtom) -> int:
        if isinstance(factor, Length):
            return values.get(factor, factor)
        assert isinstance(factor, Quotient)
        divisor = evaluate(factor.divisor, values)
        return evaluate(factor.dividend, values) // (divisor if terms_of(divisor) else 1)

    if not isinstance(extent, Extent):
        return extent
    return sum(weight * math.prod(map(value, monomial)) for monomial, weight in extent.terms)


def formula(extent: int, names: Mapping[Length, str] | None = None) -> str:
    """The extent as a Python expression. Each length has its own name, or that in `names`."""

    def text(factor: ExtentAtom) -> str:
        if isinstance(factor, Length):
            return factor.name if names is None else names[factor]
        assert isinstance(factor, Quotient)
        dividend, divisor = (formula(x, names) for x in (factor.dividend, factor.divisor))
        dividend = f"({dividend})" if " " in dividend else dividend
        return f"({dividend} // {divisor if is_fixed(factor.divisor) else f'max(1, {divisor})'})"

    terms = [
        "*".join([str(weight)] * (weight != 1 or not monomial) + list(map(text, monomial[::-1])))
        for monomial, weight in terms_of(extent)
    ]
    return " + ".join(terms).replace("-1*", "-").replace("+ -", "- ") or "0"


def evaluator(lengths: Sequence[Length], extents: Iterable[int]) -> Callable[..., tuple[int, ...]]:
    """A quick function from a size for each of the lengths to the values of the extents."""
    names = {length: f"n{number}" for number, length in enumerate(lengths)}
    values = "".join(f"{formula(extent, names)}, " for extent in extents)
    function: Callable[..., tuple[int, ...]] = eval(
        f"lambda {', '.join(names.values())}: ({values})"
    )
    return function
