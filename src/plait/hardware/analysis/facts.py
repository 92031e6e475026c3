"""Known bits and ranges: what is true of a value for every input."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from plait.dialects import bits
from plait.dialects.bits import constant, width
from plait.dialects.bits.layout import mask, signed, split, trailing_zeros
from plait.ir import Op, OpDef, Type, Value

# Results kept by each cache. Most values have the same few facts, and each sweep asks again.
_REMEMBERED = 4_096
_Arm = TypeVar("_Arm")


class Range(NamedTuple):
    """The integers from `low` to `high`, both included."""

    low: int
    high: int

    def plus(self, other: Range) -> Range:
        return Range(self.low + other.low, self.high + other.high)

    def times(self, other: Range) -> Range:
        corners = [a * b for a in self for b in other]
        return Range(min(corners), max(corners))

    def scaled(self, factor: int) -> Range:
        return self.times(Range(factor, factor))

    def within(self, other: Range) -> bool:
        return other.low <= self.low and self.high <= other.high


def full_range(width: int, is_signed: bool) -> Range:
    low = -(1 << width >> 1) if is_signed else 0
    return Range(low, low + mask(width))


def hull(ranges: Iterable[Range]) -> Range:
    lows, highs = zip(*ranges, strict=True)
    return Range(min(lows), max(highs))


class Facts(NamedTuple):
    width: int
    zeros: int  # A mask of the bits that are known to be 0.
    ones: int
    unsigned: Range
    signed: Range

    @property
    def unknown(self) -> int:
        return mask(self.width) & ~(self.zeros | self.ones)

    @property
    def ranges(self) -> tuple[Range, Range]:
        """Indexed by whether the value is read as signed."""
        return self.unsigned, self.signed

    @property
    def unsigned_bits(self) -> int:
        """The fewest bits that zero-extend to the value."""
        return self.unsigned.high.bit_length()

    @property
    def signed_bits(self) -> int:
        """The fewest bits that sign-extend to the value."""
        return max(self.signed.high, ~self.signed.low).bit_length() + 1

    @property
    def low_zeros(self) -> int:
        return trailing_zeros(~self.zeros)

    @property
    def is_natural(self) -> bool:
        """Whether it is the same number signed and unsigned."""
        return self.signed.low >= 0

    @property
    def is_contradictory(self) -> bool:
        """Whether no value fits, as can happen under an assumption that never holds."""
        return bool(self.zeros & self.ones) or any(low > high for low, high in self.ranges)


def infer(width: int, *ranges: Range, zeros: int = 0, ones: int = 0) -> Facts:
    """The facts about a value that, modulo `2 ** width`, lies in each of the ranges."""
    full, half = mask(width), 1 << width >> 1
    zeros, ones = zeros & full, ones & full
    low, high = ones, full & ~zeros
    # Adding `half` orders signed numbers as unsigned ones.
    biased_low, biased_high = low & ~half | zeros & half, (high | half) & ~(ones & half)
    for first, last in ranges:
        if first >> width == last >> width:
            low, high = max(low, first & full), min(high, last & full)
        if (first + half) >> width == (last + half) >> width:
            biased_low = max(biased_low, (first + half) & full)
            biased_high = min(biased_high, (last + half) & full)
    if not (biased_low ^ biased_high) & half:
        low, high = max(low, biased_low ^ half), min(high, biased_high ^ half)
    if not (low ^ high) & half:
        biased_low, biased_high = max(biased_low, low ^ half), min(biased_high, high ^ half)
    settled = full & ~mask((low ^ high).bit_length())
    zeros, ones = zeros | settled & ~low, ones | settled & low
    return Facts(width, zeros, ones, Range(low, high), Range(biased_low - half, biased_high - half))


@functools.lru_cache(maxsize=_REMEMBERED)
def exactly(number: int, width: int) -> Facts:
    negative = signed(number, width)
    ranges = Range(number, number), Range(negative, negative)
    return Facts(width, mask(width) & ~number, number, *ranges)


def join(cases: Sequence[Facts]) -> Facts:
    """What is true of a value that fits one of the cases."""
    return infer(
        cases[0].width,
        hull(case.unsigned for case in cases),
        hull(case.signed for case in cases),
        zeros=functools.reduce(operator.and_, [case.zeros for case in cases]),
        ones=functools.reduce(operator.and_, [case.ones for case in cases]),
    )


@functools.lru_cache(maxsize=_REMEMBERED)
def meet(a: Facts, b: Facts) -> Facts:
    """What is true of a value that fits both."""
    return infer(a.width, *a.ranges, *b.ranges, zeros=a.zeros | b.zeros, ones=a.ones | b.ones)


def possible_arms(select: Op, selector: Facts) -> Sequence[Value]:
    """The arms that a `sel` or a `priority_sel` can choose."""
    return _reachable(select.kind, selector, select.operands[1:])


def _reachable(kind: OpDef, selector: Facts, arms: Sequence[_Arm]) -> Sequence[_Arm]:
    if kind is bits.SEL:
        return arms[min(selector.unsigned.low, len(arms) - 1) : selector.unsigned.high + 1]
    last = trailing_zeros(selector.ones) if selector.ones else len(arms) - 1
    return [arm for i, arm in enumerate(arms[: last + 1]) if not selector.zeros >> i & 1]


class _Form(NamedTuple):
    """All that a transfer function needs to know of an op."""

    kind: OpDef
    width: int
    start: int  # Of a slice.


def transfer(op: Op, operands: Sequence[Facts]) -> Facts:
    """The facts about an op's result, given those about its operands. See `TRANSFERS`."""
    return _transfer(_Form(op.kind, width(op.result), op.attributes.get("start", 0)), *operands)


@functools.lru_cache(maxsize=_REMEMBERED)
def _transfer(op: _Form, *operands: Facts) -> Facts:
    return TRANSFERS[op.kind](op, *operands)


class Knowledge:
    """The facts about each value. Show it each op in order; of others it assumes nothing."""

    def __init__(self) -> None:
        self._facts: dict[Value, Facts] = {}

    def __getitem__(self, value: Value) -> Facts:
        if (facts := self._facts.get(value)) is None:
            facts = self._facts[value] = _evident(value)
        return facts

    def learn(self, op: Op) -> None:
        if op.kind in TRANSFERS:
            self._facts[op.result] = transfer(op, [self[operand] for operand in op.operands])

    def sharpen(self, value: Value, facts: Facts) -> None:
        """Add facts that were found in some other way."""
        self._facts[value] = meet(self[value], facts)


def _evident(value: Value) -> Facts:
    """The facts about a literal or an entry of a constant table. Of other values there are none."""
    if (number := constant(value)) is not None:
        return exactly(number, width(value))
    read = value.made_by(bits.ARRAY_INDEX)
    if read and len(read.operands) == 2 and (table := constant(read.operands[0])) is not None:
        return _entries(table, read.operands[0].type, width(value))
    return infer(width(value))


@functools.lru_cache(maxsize=16)
def _entries(table: int, type: Type, count: int) -> Facts:
    return join([exactly(entry, count) for entry in set(split(table, type))])


def _not(op: _Form, x: Facts) -> Facts:
    ranges = [Range(~high, ~low) for low, high in x.ranges]
    return infer(x.width, *ranges, zeros=x.ones, ones=x.zeros)


def _sign_bits_survive(operands: Iterable[Facts]) -> Range:
    return full_range(max(x.signed_bits for x in operands), True)


def _and(op: _Form, *operands: Facts) -> Facts:
    return infer(
        operands[0].width,
        Range(0, min(x.unsigned.high for x in operands)),
        _sign_bits_survive(operands),
        zeros=functools.reduce(operator.or_, [x.zeros for x in operands]),
        ones=functools.reduce(operator.and_, [x.ones for x in operands]),
    )


def _or(op: _Form, *operands: Facts) -> Facts:
    return infer(
        operands[0].width,
        _sign_bits_survive(operands),
        zeros=functools.reduce(operator.and_, [x.zeros for x in operands]),
        ones=functools.reduce(operator.or_, [x.ones for x in operands]),
    )


def _xor(op: _Form, *operands: Facts) -> Facts:
    known = ~functools.reduce(operator.or_, [x.unknown for x in operands])
    ones = functools.reduce(operator.xor, [x.ones for x in operands])
    range = _sign_bits_survive(operands)
    return infer(operands[0].width, range, zeros=known & ~ones, ones=known & ones)


def _sum(x: Facts, y: Facts, carry: int) -> Facts:
    """A bit of a sum is known if its operands are, and the least and most sums carry alike."""
    least, most = x.ones + y.ones + carry, (x.ones | x.unknown) + (y.ones | y.unknown) + carry
    known = ~(x.unknown | y.unknown | least ^ most)
    ranges = [a.plus(b).plus(Range(carry, carry)) for a, b in zip(x.ranges, y.ranges, strict=True)]
    return infer(x.width, *ranges, zeros=known & ~least, ones=known & least)


def _neg(op: _Form, x: Facts) -> Facts:
    return infer(x.width, *[range.scaled(-1) for range in x.ranges], zeros=mask(x.low_zeros))


def _multiply(op: _Form, x: Facts, y: Facts) -> Facts:
    is_signed, wide = op.kind is bits.SMUL, op.width
    ranges = [x.ranges[is_signed].times(y.ranges[is_signed])]
    if wide <= min(x.width, y.width):  # Then the other reading gives the same bits.
        ranges.append(x.ranges[not is_signed].times(y.ranges[not is_signed]))
    return infer(wide, *ranges, zeros=mask(x.low_zeros + y.low_zeros))


def _udiv(op: _Form, x: Facts, y: Facts) -> Facts:
    if y.unsigned.low == 0:
        return infer(x.width)
    low, high = x.unsigned.low // y.unsigned.high, x.unsigned.high // y.unsigned.low
    return infer(x.width, Range(low, high))


def _umod(op: _Form, x: Facts, y: Facts) -> Facts:
    return infer(x.width, Range(0, min(x.unsigned.high, max(y.unsigned.high - 1, 0))))


def _shll(op: _Form, x: Facts, places: Facts) -> Facts:
    least, most = (min(count, x.width) for count in places.unsigned)
    ranges = [range.times(Range(1 << least, 1 << most)) for range in x.ranges]
    return infer(x.width, *ranges, zeros=mask(x.low_zeros + least))


def _shift_right(op: _Form, x: Facts, places: Facts) -> Facts:
    corners = [end >> count for end in x.ranges[op.kind is bits.SHRA] for count in places.unsigned]
    return infer(x.width, Range(min(corners), max(corners)))


def _verdict(always: bool, never: bool) -> Facts:
    return infer(1, ones=always, zeros=never)


def _eq(op: _Form, x: Facts, y: Facts) -> Facts:
    apart = any(a.high < b.low or b.high < a.low for a, b in zip(x.ranges, y.ranges, strict=True))
    is_same_number = not x.unknown and x == y
    return _verdict(is_same_number, apart or bool(x.ones & y.zeros or x.zeros & y.ones))


def _less(op: _Form, x: Facts, y: Facts) -> Facts:
    left, right = x.ranges[op.kind is bits.SLT], y.ranges[op.kind is bits.SLT]
    return _verdict(left.high < right.low, left.low >= right.high)


def _slice(op: _Form, x: Facts) -> Facts:
    start = op.start
    ranges = [Range(low >> start, high >> start) for low, high in x.ranges]
    return infer(op.width, *ranges, zeros=x.zeros >> start, ones=x.ones >> start)


def _concat(op: _Form, *parts: Facts) -> Facts:
    zeros = ones = low = high = 0
    for part in parts:
        zeros, ones = zeros << part.width | part.zeros, ones << part.width | part.ones
        low, high = low << part.width | part.unsigned.low, high << part.width | part.unsigned.high
    ranges = [Range(low, high)]
    if parts:
        below = op.width - parts[0].width
        rest = Range(low & mask(below), high & mask(below))
        ranges.append(parts[0].signed.scaled(1 << below).plus(rest))
    return infer(op.width, *ranges, zeros=zeros, ones=ones)


def _sign_ext(op: _Form, x: Facts) -> Facts:
    zeros, ones = signed(x.zeros, x.width), signed(x.ones, x.width)
    return infer(op.width, x.signed, zeros=zeros, ones=ones)


def _either(op: _Form, selector: Facts, *arms: Facts) -> Facts:
    return join(_reachable(op.kind, selector, arms))


def _one_hot_sel(op: _Form, selector: Facts, *arms: Facts) -> Facts:
    return _or(op, *[join([arm, exactly(0, arm.width)]) for arm in arms])


TRANSFERS: dict[OpDef, Callable[..., Facts]] = {
    bits.NOT: _not,
    bits.AND: _and,
    bits.OR: _or,
    bits.XOR: _xor,
    bits.NEG: _neg,
    bits.ADD: lambda op, x, y: _sum(x, y, 0),
    bits.SUB: lambda op, x, y: _sum(x, _not(op, y), 1),
    bits.UMUL: _multiply,
    bits.SMUL: _multiply,
    bits.UDIV: _udiv,
    bits.UMOD: _umod,
    bits.SHLL: _shll,
    bits.SHRL: _shift_right,
    bits.SHRA: _shift_right,
    bits.EQ: _eq,
    bits.ULT: _less,
    bits.SLT: _less,
    bits.BIT_SLICE: _slice,
    bits.CONCAT: _concat,
    bits.SIGN_EXT: _sign_ext,
    bits.SEL: _either,
    bits.PRIORITY_SEL: _either,
    bits.ONE_HOT_SEL: _one_hot_sel,
    bits.GATE: _one_hot_sel,
}
