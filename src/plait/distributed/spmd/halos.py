"""Gives each device a window of a split dimension, fetching only what it does not hold.

Halos, shifted slices, padding, concatenation, reversal and uneven tiles all come down to this.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from plait.distributed.spmd.builder import DeviceBuilder, Need, Tile, with_extent
from plait.distributed.spmd.grid import Integers
from plait.distributed.spmd.layout import Digits, count
from plait.ir import Value


class Windows(NamedTuple):
    """The part of a dimension that each device wants.

    The devices of tile i want `width` elements of `dim`, from index `start + i * step`.
    """

    dim: int
    digits: Digits
    start: int
    step: int
    width: int

    @property
    def span(self) -> tuple[int, int]:
        """The lowest index that any device wants, and the limit of the highest."""
        first, last = sorted((self.start, self.start + self.step * (count(self.digits) - 1)))
        return first, last + self.width


class _Segments(NamedTuple):
    """Columns of a table. Tile `target` needs indices `low` to `high` from tile `source`."""

    source: Integers
    target: Integers
    low: Integers
    high: Integers

    def rows(self, chosen: NDArray[np.bool_]) -> _Segments:
        return _Segments(*(column[chosen] for column in self))

    def grouped_by(self, keys: Integers) -> list[_Segments]:
        return [self.rows(keys == key) for key in np.unique(keys)]

    @property
    def longest(self) -> int:
        return int((self.high - self.low).max())


def fetch_windows(
    builder: DeviceBuilder,
    tile: Tile,
    windows: Windows,
    filler: Value | None = None,
    used: range | None = None,
) -> Value:
    """Each device's window. The dimension must be whole, or split along the windows' digits.

    Only the indices in `used`, by default all, are sure to be right. Those outside the tensor hold
    `filler`, if there is one.
    """
    dim, digits, start, step, width = windows
    extent = tile.shape[dim]
    used = range(extent) if used is None else range(max(used.start, 0), min(used.stop, extent))
    if not tile.layout.dims[dim]:
        return _cut_from_whole(builder, tile.value, windows, filler)
    exchange = _Exchange(builder, tile, windows, used)
    result = exchange.shift() if step == exchange.block else exchange.scatter()
    first, limit = windows.span
    if filler is None or (first >= 0 and limit <= extent):
        return result
    indices = builder.positions(builder.offset(digits, step, start), width)
    return builder.select_along(dim, builder.within(indices, 0, extent), result, filler)


def _cut_from_whole(
    builder: DeviceBuilder, x: Value, windows: Windows, filler: Value | None
) -> Value:
    dim, digits, start, step, width = windows
    first, limit = windows.span
    # A window that lies wholly outside is clamped into the margin, so one width is enough.
    low, high = (min(max(over, 0), width) for over in (-first, limit - x.shape[dim]))
    padded = builder.pad_along(x, dim, low, high, filler)
    return builder.dynamic_slice_along(
        padded, dim, builder.offset(digits, step, start + low), width
    )


class _Exchange:
    def __init__(self, builder: DeviceBuilder, tile: Tile, windows: Windows, used: range) -> None:
        self.builder = builder
        self.tile = tile
        self.windows = windows
        self.block = tile.value.shape[windows.dim]
        self.starts = windows.start + windows.step * np.arange(count(windows.digits))
        self.segments = self._segments(used)

    def _segments(self, used: range) -> _Segments:
        low = np.maximum(self.starts, used.start)
        high = np.minimum(self.starts + self.windows.width, used.stop)
        block = max(self.block, 1)
        first = low // block
        spans = np.where(low < high, (high - 1) // block - first + 1, 0)
        target = np.repeat(np.arange(len(low)), spans)
        source = first[target] + _rank_among_equals(target)
        return _Segments(
            source,
            target,
            np.maximum(low[target], source * block),
            np.minimum(high[target], (source + 1) * block),
        )

    def shift(self) -> Value:
        """Windows lie alike over their tiles, so all devices cut and join at the same places."""
        builder = self.builder
        dim, _, start, _, width = self.windows
        parts, filled = [], 0
        for group in self.segments.grouped_by(self.segments.source - self.segments.target):
            low = int((group.low - group.source * self.block).min())
            high = int((group.high - group.source * self.block).max())
            part = self._send(builder.slice_along(self.tile.value, dim, low, high), group)
            place = int(group.source[0] - group.target[0]) * self.block + low - start
            parts.append(builder.pad_along(part, dim, place - filled, 0))
            filled = place + high - low
        if not parts:
            return self._blank(width)
        return builder.pad_along(builder.concatenate(parts, dim), dim, 0, width - filled)

    def scatter(self) -> Value:
        """Each device looks up what to cut and where to put it.

        All parts of one round have one length, so they may stick out into a margin. A device with
        nothing to receive writes there too.
        """
        builder = self.builder
        dim, digits, _, _, width = self.windows
        rounds = self._rounds()
        margin = max((group.longest for group in rounds), default=0)
        result = self._blank(width + 2 * margin)
        for group in rounds:
            cut = np.minimum(group.low - group.source * self.block, self.block - group.longest)
            cuts, places = np.zeros_like(self.starts), np.zeros_like(self.starts)
            cuts[group.source] = cut
            places[group.target] = (
                margin + group.source * self.block + cut - self.starts[group.target]
            )
            part = builder.dynamic_slice_along(
                self.tile.value, dim, builder.per_tile(digits, cuts), group.longest
            )
            starts = builder.starts_along(result, dim, builder.per_tile(digits, places))
            result = builder.dynamic_update_slice(result, self._send(part, group), starts)
        return builder.slice_along(result, dim, margin, margin + width)

    def _rounds(self) -> list[_Segments]:
        """Groups in which each tile sends once and receives once: by distance, or by turn."""
        is_local = self.segments.source == self.segments.target
        local, remote = self.segments.rows(is_local), self.segments.rows(~is_local)
        tiles = len(self.starts)
        receiving = _rank_among_equals(remote.target)
        turns = receiving * tiles + _rank_among_equals(receiving * tiles + remote.source)
        choices = [remote.source - remote.target, turns]
        keys = min(choices, key=lambda keys: _total_of_longest(keys, remote.high - remote.low))
        rounds = remote.grouped_by(keys)
        return [local, *rounds] if is_local.any() else rounds

    def _send(self, part: Value, group: _Segments) -> Value:
        if group.source[0] == group.target[0]:
            return part
        digits = self.windows.digits
        pairs = self.builder.grid.pairs(digits, group.source, group.target)
        return self.builder.permute(part, digits, pairs, Need.within(self.tile))

    def _blank(self, width: int) -> Value:
        x = self.tile.value
        return self.builder.full(
            x.tensor.with_shape(with_extent(x.shape, self.windows.dim, width)), 0
        )


def _rank_among_equals(keys: Integers) -> Integers:
    """For each key, how many equal ones come before it."""
    order = np.argsort(keys, kind="stable")
    ranks = np.empty_like(keys)
    ranks[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return ranks


def _total_of_longest(keys: Integers, lengths: Integers) -> int:
    distinct, groups = np.unique(keys, return_inverse=True)
    longest = np.zeros_like(distinct)
    np.maximum.at(longest, groups, lengths)
    return int(longest.sum())


def fetch_rolled(builder: DeviceBuilder, tile: Tile, dim: int, start: int) -> Value:
    """The tiles of an evenly split dimension, read from index `start` and round the end."""
    x, digits = tile.value, tile.layout.dims[dim]
    targets = np.arange(count(digits))
    nearest, cut = divmod(start, x.shape[dim])
    parts = []
    for distance, low, high in ((nearest, cut, x.shape[dim]), (nearest + 1, 0, cut)):
        if low < high:
            part, sources = builder.slice_along(x, dim, low, high), np.roll(targets, -distance)
            if sources[0]:
                pairs = builder.grid.pairs(digits, sources, targets)
                part = builder.permute(part, digits, pairs, Need.within(tile))
            parts.append(part)
    return builder.concatenate(parts, dim)


def dilated(builder: DeviceBuilder, tile: Tile, dim: int, factor: int, filler: Value) -> Tile:
    """The tensor with `factor - 1` fillers between neighbours along a dimension."""
    if factor == 1 or not tile.shape[dim]:
        return tile
    x, zeros = tile.value, (0,) * len(tile.shape)
    holes = with_extent(zeros, dim, factor - 1)
    # A tile ends with the holes that part it from the next.
    value = builder.pad(x, filler, zeros, holes if tile.layout.dims[dim] else zeros, holes)
    shape = with_extent(tile.shape, dim, (tile.shape[dim] - 1) * factor + 1)
    return Tile(value, x.tensor.with_shape(shape), tile.layout)
