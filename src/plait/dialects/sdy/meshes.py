"""Meshes of devices, and the arithmetic of their axes and sub-axes."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from plait.errors import PlaitError
from plait.records import record

_NEEDS_ESCAPE = re.compile(r'["\\\x00-\x1f\udc80-\udcff]')


def quoted(name: str) -> str:
    """A name as an MLIR string."""
    return '"' + _NEEDS_ESCAPE.sub(lambda found: f"\\{ord(found[0]) & 0xFF:02X}", name) + '"'


class Axis(NamedTuple):
    """A mesh axis, or a part of one.

    See the whole axis as reshaped to `[pre_size, size, rest]`: this is the middle dimension.

    >>> print(Axis("x", 8, 1, 8).split(2)[1])
    "x":(2)4
    """

    name: str
    size: int
    pre_size: int
    whole_size: int

    @property
    def is_whole(self) -> bool:
        return self.size == self.whole_size

    @property
    def end(self) -> int:
        """The pre-size of the part that would come next."""
        return self.pre_size * self.size

    def between(self, start: int, end: int) -> Axis:
        """The part of the same whole axis that runs from one pre-size to another."""
        return Axis(self.name, end // start, start, self.whole_size)

    def split(self, major_size: int) -> tuple[Axis, Axis]:
        middle = self.pre_size * major_size
        return self.between(self.pre_size, middle), self.between(middle, self.end)

    def contains(self, other: Axis) -> bool:
        return self.name == other.name and self.pre_size <= other.pre_size and other.end <= self.end

    def is_prefix_of(self, other: Axis) -> bool:
        return self.pre_size == other.pre_size and other.contains(self)

    def overlaps(self, other: Axis) -> bool:
        return self.name == other.name and (
            self.is_whole or (self.pre_size < other.end and other.pre_size < self.end)
        )

    def can_coexist(self, other: Axis) -> bool:
        """Whether one reshaping of the whole axis has room for both: 6 is not 2x3 and 3x2."""
        if self.name != other.name:
            return True
        a, b, c, d = sorted((self.pre_size, self.end, other.pre_size, other.end))
        return b % a == c % b == d % c == 0

    def prefix_before(self, other: Axis) -> Axis | None:
        """The longest major part of this axis that can shard a tensor together with `other`."""
        if not self.can_coexist(other):
            return None
        if not self.overlaps(other):
            return self
        starts_first = self.pre_size < other.pre_size
        return self.between(self.pre_size, other.pre_size) if starts_first else None

    def around(self, other: Axis) -> list[Axis]:
        """The parts of this axis that lie before and after `other`."""
        if not self.overlaps(other):
            return [self]
        spans = (self.pre_size, other.pre_size), (other.end, self.end)
        return [self.between(a, b) for a, b in spans if a < b and self.can_coexist(other)]

    def common_prefix(self, other: Axis) -> Axis | None:
        if self.name != other.name or self.pre_size != other.pre_size:
            return None
        return min(self, other) if self.can_coexist(other) else None

    def is_followed_by(self, other: Axis) -> bool:
        """Whether the two are consecutive parts of one axis, and so can be written as one."""
        return self.name == other.name and not self.is_whole and self.end == other.pre_size

    def __str__(self) -> str:
        name = quoted(self.name)
        return name if self.is_whole else f"{name}:({self.pre_size}){self.size}"


Axes = tuple[Axis, ...]  # Major first.


def size_of(axes: Iterable[Axis]) -> int:
    """Into how many pieces the axes cut a dimension."""
    return math.prod([axis.size for axis in axes])


def merged(axes: Iterable[Axis]) -> Axes:
    """The same axes, with consecutive parts of one axis joined."""
    joined: list[Axis] = []
    for axis in axes:
        if joined and joined[-1].is_followed_by(axis):
            joined[-1] = axis.between(joined[-1].pre_size, axis.end)
        else:
            joined.append(axis)
    return tuple(joined)


def common_prefix(first: Axes, second: Axes) -> Axes:
    """The longest list of axes that both start with; its last may be only a part of theirs."""
    for index, (a, b) in enumerate(zip(first, second, strict=False)):
        if a != b:
            part = a.common_prefix(b)
            return (*first[:index], part) if part else first[:index]
    return min(first, second, key=len)


def is_prefix(first: Axes, second: Axes) -> bool:
    last = len(first) - 1
    return not first or (
        last < len(second)
        and first[:last] == second[:last]
        and first[last].is_prefix_of(second[last])
    )


def prefix_avoiding(axes: Axes, taken: Iterable[Axis]) -> Axes:
    """The longest prefix of `axes` that can shard a tensor on which `taken` are in use."""
    for other in taken:
        for index, axis in enumerate(axes):
            if axis.name == other.name and (part := axis.prefix_before(other)) != axis:
                axes = (*axes[:index], part) if part else axes[:index]
                break
    return axes


def difference(axes: Iterable[Axis], removed: Iterable[Axis]) -> Axes:
    """What is left of `axes`, in their order, without the parts that overlap `removed`."""
    left = list(axes)
    for other in removed:
        left = [part for axis in left for part in axis.around(other)]
    return tuple(left)


def format_axes(axes: Iterable[Axis]) -> str:
    return "{" + ", ".join(map(str, axes)) + "}"


@record
class Mesh:
    """Devices laid out along named axes, in row-major order unless `device_ids` gives another.

    A mesh with a `name` is a symbol of its module; one without is written inline.
    """

    shape: tuple[tuple[str, int], ...] = ()  # The name and size of each axis, major first.
    device_ids: tuple[int, ...] = ()
    name: str = ""

    @property
    def axes(self) -> Axes:
        return tuple([Axis(name, size, 1, size) for name, size in self.shape])

    @property
    def size(self) -> int:
        return math.prod([size for _, size in self.shape])

    @property
    def is_empty(self) -> bool:
        """An empty mesh is a placeholder, which propagation may replace with any other."""
        return not self.shape and not self.device_ids

    @property
    def is_maximal(self) -> bool:
        """A maximal mesh puts a whole tensor on one device."""
        return not self.shape and len(self.device_ids) == 1

    def axis(self, name: str) -> Axis:
        for known, size in self.shape:
            if known == name:
                return Axis(name, size, 1, size)
        names = ", ".join(map(str, self.axes)) or "no axes"
        raise PlaitError(f'unknown axis "{name}": the mesh has {names}')

    def sub_axis(self, name: str, pre_size: int, size: int) -> Axis:
        whole = self.axis(name).size
        written = f'sub-axis "{name}":({pre_size}){size}'
        if pre_size < 1 or size < 2:
            raise PlaitError(f"{written} needs a pre-size of at least 1 and a size of at least 2")
        if whole % (pre_size * size):
            raise PlaitError(f"{written} does not divide the axis, whose size is {whole}")
        if size == whole:
            raise PlaitError(f'{written} is the whole axis; write "{name}"')
        return Axis(name, size, pre_size, whole)

    def in_order(self, axes: Iterable[Axis]) -> Axes:
        """The axes, sorted as the mesh has them."""
        names = [name for name, _ in self.shape]
        return tuple(sorted(axes, key=lambda a: (names.index(a.name), a.pre_size, a.size)))

    def named(self, name: str) -> Mesh:
        return replace(self, name=name)

    def same_layout(self, other: Mesh) -> bool:
        """Whether the two differ in no more than their names."""
        return self.shape == other.shape and self.device_ids == other.device_ids

    def __str__(self) -> str:
        """The layout, without the name."""
        axes = ", ".join(f"{axis}={axis.size}" for axis in self.axes)
        order = f", device_ids={list(self.device_ids)}" if self.device_ids else ""
        return f"<[{axes}]{order}>"
