"""The layouts that are searched: which parts of the mesh are dealt out, and their names."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from plait.dialects import sdy
from plait.distributed.spmd.division import Assignment
from plait.distributed.spmd.grid import axes_of, digits_of
from plait.distributed.spmd.layout import Digits, Layout, count, joined, unused

_MOST_PARTS = 2  # Each further part makes the problem some twenty times as large.


class SearchSpace(NamedTuple):
    """The layouts that the search may choose among."""

    mesh: sdy.Mesh
    cuts: tuple[tuple[Digits, ...], ...]  # Ways to cut the mesh into parts that move as one.

    def dealings(self, factors: int) -> Iterator[Assignment]:
        """Each way to give each part to one factor, or to none."""
        for parts in self.cuts:
            for takers in itertools.product(range(-1, factors), repeat=len(parts)):
                pairs = list(zip(parts, takers, strict=True))
                yield tuple(
                    joined(digit for part, taker in pairs if taker == factor for digit in part)
                    for factor in range(factors)
                )

    def sharding(self, layout: Layout) -> sdy.Sharding:
        return sdy.Sharding.of(self.mesh, map(self._axes, layout.dims))

    def can_name(self, layout: Layout) -> bool:
        """Not every layout is a sharding: the first third of a mesh of 2 by 3 has no name."""
        return all(digits_of(self.mesh, self._axes(digits)) == digits for digits in layout.dims)

    def _axes(self, digits: Digits) -> sdy.Axes:
        return tuple([part for part in axes_of(self.mesh, digits) if isinstance(part, sdy.Axis)])


def space_of(mesh: sdy.Mesh, written: Iterable[sdy.Sharding]) -> SearchSpace:
    """The mesh's own axes, and whatever other groups of them the user's shardings have."""
    cuts = [_few_parts([digits_of(mesh, [axis]) for axis in mesh.axes if axis.size > 1])]
    for sharding in dict.fromkeys(written):
        parts = [digits for dim in sharding.dims if (digits := digits_of(mesh, dim.axes))]
        rest = unused(itertools.chain(*parts), mesh.size)
        cut = [*parts, rest] if rest else parts
        if parts:
            # Whatever joins an open dimension must come after the axes that it has.
            cuts.append(tuple(sorted(cut, reverse=True) if sharding.is_closed else cut))
    return SearchSpace(mesh, tuple(dict.fromkeys(cuts)))


def _few_parts(parts: list[Digits]) -> tuple[Digits, ...]:
    """Join the smallest neighbours until few enough are left."""
    while len(parts) > _MOST_PARTS:
        at = min(range(len(parts) - 1), key=lambda i: count(parts[i] + parts[i + 1]))
        parts[at : at + 2] = [joined(parts[at] + parts[at + 1])]
    return tuple(parts)
