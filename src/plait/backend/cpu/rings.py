"""How far each stage of a kernel must run ahead of the last, and how many rows it must keep."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from plait.backend.costs import LINE_BYTES
from plait.backend.kernel.loops import with_nodes_replaced
from plait.backend.kernel.nodes import TRUE, BufferId, Kernel, Load, Node, Store, walk, write
from plait.index import Index


class Reach(NamedTuple):
    """Row r of the last stage depends on rows `r + before` to `r + after` of this one."""

    before: int
    after: int


class RingShape(NamedTuple):
    rows: int
    row_size: int
    itemsize: int

    def stride(self) -> int:
        """Each row starts a cache line."""
        return self.row_size + -self.row_size % (LINE_BYTES // self.itemsize)

    def nbytes(self) -> int:
        return self.rows * self.stride() * self.itemsize

    def place(self, address: Index) -> Index:
        return address // self.row_size % self.rows * self.stride() + address % self.row_size


class Rings(NamedTuple):
    reaches: list[Reach]  # Of the stages, and then of the last stage.
    rings: dict[BufferId, RingShape]

    @property
    def overlap(self) -> int:
        """How many rows are computed before the last stage can start."""
        return max(reach.after - reach.before for reach in self.reaches)


def plan_rings(kernel: Kernel) -> Rings | None:
    """None if a stage's trips do not write its results row by row."""
    readers, rings = [(kernel, Reach(0, 0))], {}
    for stage in reversed(kernel.stages):
        sizes = {store.buffers[0]: store.address.weight(stage.loops[0]) for store in stage.stores}
        if min(sizes.values()) <= 0:
            return None
        uses = [
            (node.buffer, reach, _row_offset(node.address, reader, sizes[node.buffer]))
            for reader, reach in readers
            for node in walk(reader.stores)
            if isinstance(node, Load) and node.buffer in sizes
        ]
        if not uses:
            return None
        before = min(reach.before + offset.low for _, reach, offset in uses)
        after = max(reach.after + offset.high for _, reach, offset in uses)
        for store, (number, size) in zip(stage.stores, sizes.items(), strict=True):
            if _row_offset(store.address, stage, size) != Index():
                return None
            oldest = [reach.after + offset.low for used, reach, offset in uses if used == number]
            rows = after - min(oldest, default=after) + 1
            rings[number] = RingShape(rows, size, store.element.dtype.itemsize)
        readers.insert(0, (stage, Reach(before, after)))
    return Rings([reach for _, reach in readers], rings)


def _row_offset(address: Index, stage: Kernel, row_size: int) -> Index:
    return (address - Index.of(stage.loops[0]) * row_size) // row_size


def in_rings(stage: Kernel, rings: Mapping[BufferId, RingShape]) -> Kernel:
    """Any address in a ring is safe to read, so loads need no guard."""

    def moved(node: Node) -> Node:
        if isinstance(node, Load) and node.buffer in rings:
            return Load(node.element, node.buffer, rings[node.buffer].place(node.address), TRUE)
        if isinstance(node, Store) and (number := node.buffers[0]) in rings:
            return write(number, rings[number].place(node.address), node.values[0])
        return node

    return with_nodes_replaced(stage, moved)
