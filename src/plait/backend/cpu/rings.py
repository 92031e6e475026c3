"""Sizes a stencil's ring buffers: how far each stage runs ahead, and how many rows it keeps.

A stage's rows are needed only until the last nest has passed them, so a few slots serve them all:

    for i in range(n):                      for i in range(-1, n - 1):
        y[i] = f(x[i])             =>           ring[(i + 1) % 2] = f(x[i + 1])
    for i in range(n - 1):                      if i >= 0:
        z[i] = y[i] - y[i + 1]                      z[i] = ring[i % 2] - ring[(i + 1) % 2]
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from plait.backend.costs import LINE_BYTES
from plait.backend.kernel.loops import with_nodes_replaced
from plait.backend.kernel.nodes import TRUE, BufferId, Kernel, Load, Node, Store, walk, write
from plait.index import Index
from plait.index.extents import bound, is_fixed, least


class Reach(NamedTuple):
    """The rows of a stage that row r of the last nest needs: `r + before` to `r + after`."""

    before: int
    after: int


class RingShape(NamedTuple):
    """The memory of one ring: the latest `rows` rows, of `row_size` elements each."""

    rows: int
    row_size: int
    itemsize: int

    def stride(self) -> int:
        """The elements from one row to the next, so that each starts a cache line."""
        # A bound is a power of two, and rows so far apart would crowd the same sets of the cache.
        longest = self.row_size if is_fixed(self.row_size) else bound(self.row_size) * 17 // 16
        return longest + -longest % (LINE_BYTES // self.itemsize)

    def nbytes(self) -> int:
        return self.rows * self.stride() * self.itemsize

    def place(self, address: Index) -> Index:
        """Where in the ring an element of the whole array lies."""
        return address // self.row_size % self.rows * self.stride() + address % self.row_size


class Rings(NamedTuple):
    reaches: list[Reach]  # Of the stages, and then of the last stage.
    rings: dict[BufferId, RingShape]

    @property
    def overlap(self) -> int:
        """How many rows are computed before the last stage can start."""
        return max(reach.after - reach.before for reach in self.reaches)


def plan_rings(kernel: Kernel) -> Rings | None:
    """The reach of each stage and the shape of each ring; None unless they work row by row."""
    readers, rings = [(kernel, Reach(0, 0))], {}
    for stage in reversed(kernel.stages):
        sizes = {store.buffers[0]: store.address.weight(stage.loops[0]) for store in stage.stores}
        if min(map(least, sizes.values())) <= 0:
            return None
        uses = [
            (node.buffer, reach, _row_offset(node.address, reader, sizes[node.buffer]))
            for reader, reach in readers
            for node in walk(reader.stores)
            if isinstance(node, Load) and node.buffer in sizes
        ]
        if not uses:
            return None
        before = min(reach.before + least(offset.low) for _, reach, offset in uses)
        after = max(reach.after + bound(offset.high) for _, reach, offset in uses)
        for store, (number, size) in zip(stage.stores, sizes.items(), strict=True):
            if _row_offset(store.address, stage, size) != Index():
                return None
            oldest = [
                reach.after + least(offset.low) for used, reach, offset in uses if used == number
            ]
            rows = after - min(oldest, default=after) + 1
            rings[number] = RingShape(rows, size, store.element.dtype.itemsize)
        readers.insert(0, (stage, Reach(before, after)))
    return Rings([reach for _, reach in readers], rings)


def _row_offset(address: Index, stage: Kernel, row_size: int) -> Index:
    return (address - Index.of(stage.loops[0]) * row_size) // row_size


def in_rings(stage: Kernel, rings: Mapping[BufferId, RingShape]) -> Kernel:
    """The nest with its addresses in rings wrapped round, after which they need no guard."""

    def moved(node: Node) -> Node:
        if isinstance(node, Load) and node.buffer in rings:
            return Load(node.element, node.buffer, rings[node.buffer].place(node.address), TRUE)
        if isinstance(node, Store) and (number := node.buffers[0]) in rings:
            return write(number, rings[number].place(node.address), node.values[0])
        return node

    return with_nodes_replaced(stage, moved)
