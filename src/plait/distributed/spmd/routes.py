"""Finds the cheapest series of collectives that takes a tensor from one layout to another.

It is a shortest-path search over layouts. No step leaves a device with more of the tensor than it
holds at the start or at the end, so the whole tensor is built only if it is asked for. A route
always exists (Rink et al., "Memory-efficient array redistribution through portable collective
communication"): slice, exchange until each dimension has enough tiles, permute once, gather.
"""

from __future__ import annotations

import enum
import heapq
import itertools
import math
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from plait.distributed.spmd.layout import (
    Digits,
    Layout,
    after,
    boundaries,
    count,
    joined,
    pick,
    refined,
    split,
    unused,
)
from plait.index import ceil_div

# Steps to try in search of the cheapest route, before settling for the most direct one. Only moves
# of many axes at once need more.
_PATIENCE = 1000


class Move(enum.Enum):
    """What one step of a route does."""

    SLICE = "each device keeps a part of its tile"
    ALL_GATHER = "tiles are joined"
    ALL_TO_ALL = "tiles are joined along one dimension and split along another"
    PERMUTE = "devices swap whole tiles"
    ALL_REDUCE = "partial results are combined"
    REDUCE_SCATTER = "partial results are combined, and each device keeps a part"


class ReshardStep(NamedTuple):
    """One move, along some digits."""

    move: Move
    layout: Layout  # What it leaves.
    digits: Digits = ()  # Along which devices talk, or differ in the part that they keep.
    joins: int = -1  # The dimension that loses the digits.
    splits: int = -1  # The dimension that gains them.


class ReshardRoute(NamedTuple):
    """The moves that take a tensor from one layout to another."""

    shape: tuple[int, ...]  # Padded, so that every layout on the way divides it.
    steps: tuple[ReshardStep, ...]
    sent: float  # Elements, by each device.


def elements_sent(move: Move, tile: float, group: int) -> float:
    """What a device sends on a ring, given the size of its tile before the step."""
    others = (group - 1) / group
    shares = {
        Move.SLICE: 0,
        Move.ALL_GATHER: group - 1,
        Move.PERMUTE: 1,
        Move.ALL_REDUCE: 2 * others,
    }
    return tile * shares.get(move, others)


@lru_cache(maxsize=8192)
def find_route(
    shape: tuple[int, ...], source: Layout, target: Layout, devices: int, held: Digits = ()
) -> ReshardRoute:
    """The route that sends least, then has fewest steps. No data moves along `held`.

    >>> from plait.distributed.spmd.layout import Digit
    >>> x, y = (Digit(2, 4),), (Digit(1, 2),)
    >>> route = find_route((8, 8, 8), Layout((y, (), x)), Layout(((), joined(x + y), ())), 8)
    >>> [step.move.name for step in route.steps], route.sent
    (['ALL_TO_ALL', 'ALL_TO_ALL'], 80.0)
    """
    multiples = map(math.lcm, source.counts, target.counts)
    padded = tuple([ceil_div(n, k) * k for n, k in zip(shape, multiples, strict=True)])
    search = _RouteSearch(padded, source, target, devices, held)
    route = search.run(lambda _: (), _PATIENCE) or search.run(search.work_left, math.inf)
    assert route is not None
    return route


class _RouteSearch:
    """A best-first search over layouts, for the route from one to another."""

    def __init__(
        self, shape: tuple[int, ...], source: Layout, target: Layout, devices: int, held: Digits
    ) -> None:
        self.shape = shape
        self.source = source
        self.target = target
        self.devices = devices
        self.held = held
        self.cuts = boundaries(source.digits + target.digits)
        self.changing = [d for d in range(len(shape)) if source.dims[d] != target.dims[d]]
        self.largest_tile = max(self._tile(source), self._tile(target))

    def run(
        self, urgency: Callable[[Layout], tuple[int, ...]], patience: float
    ) -> ReshardRoute | None:
        """Take up the most urgent layout first, and among equals the one that promises least cost.

        The promise is a lower bound: gathering must send whatever the tile has yet to grow by.
        """
        queue: list[tuple[Any, int, tuple[ReshardStep, ...]]] = [((), 0, ())]
        seen: set[Layout] = set()
        tried = 0
        while tried < patience:
            _, sent, steps = heapq.heappop(queue)
            layout = steps[-1].layout if steps else self.source
            if layout == self.target:
                return ReshardRoute(
                    self.shape, steps, sent * math.prod(self.shape) / self.devices**2
                )
            if layout in seen:
                continue
            seen.add(layout)
            tile = self._tile(layout)
            for step in filter(self._fits, dict.fromkeys(self._steps(layout))):
                total = sent + round(elements_sent(step.move, tile, count(step.digits)))
                promise = total + max(0, self._tile(self.target) - self._tile(step.layout))
                tried += 1
                rank = urgency(step.layout), promise, len(steps), tried
                heapq.heappush(queue, (rank, total, (*steps, step)))
        return None

    def work_left(self, layout: Layout) -> tuple[int, ...]:
        """Tiles to gain, sums to finish, tiles to put in order, and tiles to gather."""
        lacking = math.prod(self._lacking(layout, dim) for dim in self.changing)
        if lacking > 1 or layout.partial:
            return lacking, count(layout.partial)
        is_ordered = all(
            after(self.target.dims[d], layout.dims[d]) is not None for d in self.changing
        )
        return 0, not is_ordered, math.prod(layout.counts) * is_ordered

    def _tile(self, layout: Layout) -> int:
        """A tile's size, in units that make every cost a whole number, so that ties are exact."""
        return self.devices**2 // math.prod(layout.counts)

    def _fits(self, step: ReshardStep) -> bool:
        divides = all(n % k == 0 for n, k in zip(self.shape, step.layout.counts, strict=True))
        return divides and self._tile(step.layout) <= self.largest_tile

    def _steps(self, layout: Layout) -> Iterator[ReshardStep]:
        yield from self._slices(layout)
        if layout.partial:
            yield from self._reductions(layout)
            return
        for dim in self.changing:
            yield from self._exchanges(layout, dim)
        yield from self._last_permutation(layout)

    def _lacking(self, layout: Layout, dim: int) -> int:
        """The factor by which a dimension has too few tiles."""
        wanted = count(self.target.dims[dim])
        return wanted // math.gcd(wanted, count(layout.dims[dim]))

    def _spare(self, layout: Layout, dim: int) -> int:
        """The factor by which a dimension has too many tiles."""
        present = count(layout.dims[dim])
        return present // math.gcd(present, count(self.target.dims[dim]))

    def _additions(self, layout: Layout, dim: int, available: Digits) -> Iterator[Digits]:
        """Ways to give a dimension more of the tiles that it lacks, from the `available` digits."""
        pieces = refined(available, self.cuts)
        wanted = refined(after(layout.dims[dim], self.target.dims[dim]) or (), self.cuts)
        if exact := joined(itertools.takewhile(pieces.__contains__, wanted)):
            yield exact
        for piece in pieces:
            if part := pick((piece,), self._lacking(layout, dim))[0]:
                yield part

    def _slices(self, layout: Layout) -> Iterator[ReshardStep]:
        free = unused(layout.digits + self.held, self.devices)
        for dim in self.changing:
            for digits in self._additions(layout, dim, free):
                yield ReshardStep(Move.SLICE, _extended(layout, dim, digits), digits, splits=dim)

    def _reductions(self, layout: Layout) -> Iterator[ReshardStep]:
        yield ReshardStep(Move.ALL_REDUCE, layout.reduced, layout.partial)
        for dim in self.changing:
            for digits in self._additions(layout, dim, layout.partial):
                taken = refined(digits, boundaries(layout.partial))
                rest = [d for d in refined(layout.partial, boundaries(taken)) if d not in taken]
                left = _extended(layout, dim, digits).with_partial(rest, layout.reducer)
                yield ReshardStep(Move.REDUCE_SCATTER, left, digits, splits=dim)

    def _exchanges(self, layout: Layout, dim: int) -> Iterator[ReshardStep]:
        """Take minor digits off a dimension: drop them, or hand them to another dimension."""
        digits, others = layout.dims[dim], [d for d in self.changing if d != dim]
        for size in self._suffix_sizes(layout, dim):
            kept, moved = split(digits, count(digits) // size)
            if count(moved) != size:
                # Digits of sizes 2 and 3 end in no digit of size 2 until they are reordered.
                moved, kept = pick(digits, size)
                yield ReshardStep(Move.PERMUTE, layout.with_dim(dim, kept + moved), digits)
                continue
            left = layout.with_dim(dim, kept)
            yield ReshardStep(Move.ALL_GATHER, left, moved, joins=dim)
            for other in others:
                yield ReshardStep(Move.ALL_TO_ALL, _extended(left, other, moved), moved, dim, other)

    def _suffix_sizes(self, layout: Layout, dim: int) -> list[int]:
        pieces, spare = refined(layout.dims[dim], self.cuts), self._spare(layout, dim)
        sizes = {spare, *(count(pieces[start:]) for start in range(len(pieces)))}
        sizes.update(math.gcd(spare, self._lacking(layout, other)) for other in self.changing)
        return sorted(sizes - {1})

    def _last_permutation(self, layout: Layout) -> Iterator[ReshardStep]:
        """Once no dimension lacks tiles, put them in order; only gathering remains after that."""
        if any(self._lacking(layout, dim) > 1 for dim in self.changing):
            return
        ordered, free = self.target, unused(self.target.digits + self.held, self.devices)
        for dim in self.changing:
            extra, free = pick(free, self._spare(layout, dim))
            ordered = _extended(ordered, dim, extra)
        involved = joined(digit for dim in self.changing for digit in ordered.dims[dim])
        yield ReshardStep(Move.PERMUTE, ordered, involved)


def _extended(layout: Layout, dim: int, digits: Digits) -> Layout:
    return layout.with_dim(dim, layout.dims[dim] + digits)
