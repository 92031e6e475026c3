"""Which device holds which tile of a tensor.

Number the devices in the mesh's row-major order. Every axis and sub-axis is then one digit of that
number in a mixed radix, so axes of different meshes compare by arithmetic, without names.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterable
from typing import NamedTuple

from plait.dialects.sdy.shardings import shape_of
from plait.index import ceil_div
from plait.ir import OpDef, TensorType, Type


class Digit(NamedTuple):
    """A mesh axis, or a part of one, as a digit of a device's position.

    The device at `position` has the coordinate `position // stride % size` along it.
    """

    stride: int
    size: int

    @property
    def end(self) -> int:
        """The stride of the next digit up."""
        return self.stride * self.size

    def split(self, major_size: int) -> tuple[Digit, Digit]:
        minor = Digit(self.stride, self.size // major_size)
        return Digit(minor.end, major_size), minor

    def is_independent_of(self, other: Digit) -> bool:
        """Whether every pair of coordinates occurs equally often."""
        return other.stride % self.end == 0 or self.stride % other.end == 0


# Major first. Read together they give a device's tile. Always in the form that `joined` gives.
Digits = tuple[Digit, ...]


class Layout(NamedTuple):
    """How a tensor is cut into tiles: the digits that split each dimension, and partial results.

    A dimension of extent n in k tiles has ceil(n / k) elements in each.

    What lies past the extent is padding. It may hold anything, and must never reach a result.
    """

    dims: tuple[Digits, ...]
    partial: Digits = ()  # The true value is the `reducer` of what devices along these hold.
    reducer: OpDef | None = None

    @staticmethod
    def replicated(type: Type) -> Layout:
        return Layout(((),) * len(shape_of(type)))

    @property
    def counts(self) -> tuple[int, ...]:
        """How many tiles each dimension has."""
        return tuple([count(digits) for digits in self.dims])

    @property
    def digits(self) -> Digits:
        """Those along which devices hold different data."""
        return (*itertools.chain(*self.dims), *self.partial)

    @property
    def reduced(self) -> Layout:
        return Layout(self.dims)

    def with_dim(self, dim: int, digits: Iterable[Digit]) -> Layout:
        return self._replace(dims=(*self.dims[:dim], joined(digits), *self.dims[dim + 1 :]))

    def with_partial(self, digits: Iterable[Digit], reducer: OpDef | None) -> Layout:
        partial = joined(sorted(digits, reverse=True))
        return Layout(self.dims, partial, reducer if partial else None)

    def local_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return tuple([ceil_div(n, k) for n, k in zip(shape, self.counts, strict=True)])

    def local_type(self, type: Type) -> Type:
        if isinstance(type, TensorType) and any(self.dims):
            return type.with_shape(self.local_shape(type.shape))
        return type


def count(digits: Iterable[Digit]) -> int:
    """How many devices the digits tell apart."""
    return math.prod([digit.size for digit in digits])


def joined(digits: Iterable[Digit]) -> Digits:
    """The one way to write a list of digits: neighbours merged, and none of size 1.

    >>> joined([Digit(4, 2), Digit(1, 4), Digit(8, 1)])
    (Digit(stride=1, size=8),)
    """
    result: list[Digit] = []
    for digit in digits:
        if digit.size == 1:
            continue
        if result and result[-1].stride == digit.end:
            digit = Digit(digit.stride, digit.size * result.pop().size)
        result.append(digit)
    return tuple(result)


def split(digits: Digits, major_count: int) -> tuple[Digits, Digits]:
    """The longest prefix whose count divides `major_count`, and the rest."""
    for index, digit in enumerate(digits):
        if major_count % digit.size:
            major, minor = digit.split(math.gcd(major_count, digit.size))
            return joined((*digits[:index], major)), (minor, *digits[index + 1 :])
        major_count //= digit.size
    return digits, ()


def after(prefix: Digits, digits: Digits) -> Digits | None:
    """What follows `prefix` in `digits`; None if they start otherwise."""
    major, minor = split(digits, count(prefix))
    return minor if major == prefix else None


def pick(digits: Digits, wanted: int) -> tuple[Digits, Digits]:
    """Take digits from anywhere until their count is `wanted`. Gives them, and the rest."""
    picked, rest = [], []
    for digit in digits:
        major, minor = digit.split(math.gcd(wanted, digit.size))
        wanted //= major.size
        picked.append(major)
        rest.append(minor)
    return joined(picked), joined(rest)


def boundaries(digits: Iterable[Digit]) -> list[int]:
    """The strides at which the digits start and end, in order."""
    return sorted({edge for digit in digits for edge in (digit.stride, digit.end)})


def refined(digits: Digits, cuts: Collection[int]) -> Digits:
    """The same digits, not joined but split at each of these strides that they have room for."""
    pieces = []
    for digit in digits:
        for cut in sorted(cuts, reverse=True):
            if digit.stride < cut < digit.end and cut % digit.stride == digit.end % cut == 0:
                major, digit = digit.split(digit.end // cut)
                pieces.append(major)
        pieces.append(digit)
    return tuple(pieces)


def unused(used: Iterable[Digit], devices: int) -> Digits:
    """The digits that, with `used`, tell all the devices apart."""
    gaps, top = [], devices
    for digit in sorted(used, reverse=True):
        gaps.append(Digit(digit.end, top // digit.end))
        top = digit.stride
    return joined([*gaps, Digit(1, top)])


def independent_prefix(digits: Digits, taken: Collection[Digit]) -> Digits:
    """The longest prefix that can split a tensor that `taken` split already."""
    pieces = refined(digits, boundaries(taken))
    return joined(itertools.takewhile(lambda d: all(map(d.is_independent_of, taken)), pieces))
