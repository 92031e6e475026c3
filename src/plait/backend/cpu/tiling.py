"""Cuts a matrix product into tiles for the registers, blocks for the cache, and tasks."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from plait.backend.costs import CpuCostModel
from plait.backend.cpu.sides import MOST_BLOCK_ROWS, Sides, is_consecutive, sides_of
from plait.backend.cpu.unit import MOST_TASK_CYCLES, Chunks
from plait.backend.kernel.analysis import slope, varying
from plait.backend.kernel.loops import TileCounter, as_stores, most_trips, trips
from plait.backend.kernel.nodes import (
    Kernel,
    Load,
    Loops,
    Node,
    Position,
    Reduce,
    Store,
    lookup,
    loops_over,
    substitute,
    walk,
)
from plait.index import Index, Var, ceil_div, delinearise
from plait.index.extents import bound, is_multiple, least, nominal, settled
from plait.ir.types import I64
from plait.records import record

FEWEST_PACKED_ROWS = 3  # With fewer, each result is best summed along its own row.
# A tile's height. Each row is a stream for the first cache, which has 8 to 12 ways; a row at an
# unrelated address takes a scalar register too; and rows within `_CLOSE_BYTES` cannot crowd a set.
_MOST_ROWS, _MOST_SCATTERED_ROWS, _MOST_CLOSE_ROWS = 12, 8, 24
_CLOSE_BYTES = 16 << 10
_MOST_PANEL_BYTES, _MOST_SUMS_BYTES = 256 << 10, 128 << 10  # Both live on the stack.
_MOST_TILES_UNPACKED = 4  # A panel that no more tiles read is not worth copying.
_STREAMED_ROWS = 8  # Of the right factor at a time: as many as the prefetcher follows well.
_PACKING_TILES = 1.5  # Packing a panel takes as long as multiplying this many tiles with it.
_OVERHEAD_SHARE = 0.23  # Of a load's price, what its address and its misses add to the arithmetic.
_ODD_WIDTH_PENALTY = 1.04  # On cycles, since such a tile's epilogue runs a vector at a time.
# Terms that are added one after another, before a sum starts afresh to keep its error small. This
# alone decides a product's last bits, so they are the same for any tile, cache and run-time length.
_LONGEST_RUN = 2048
_NO_LOOP = Var(0, 1)


class SumCut(NamedTuple):
    """Cuts a sum's loops into blocks: so many trips of one loop, and all of the loops inside it."""

    loop: int
    trips: int

    def most_terms(self, loops: Loops) -> int:
        return self.trips * most_trips(loops[self.loop + 1 :])


@record
class Tiling:
    """A product cut into tiles, panels and tasks.

    `stores` use the sum over `product.loops` of `left(row) * right(column)`.
    """

    stores: tuple[Store, ...]
    product: Reduce
    left: Node
    right: Node
    batch: Loops
    row: Var
    column: Var
    height: int  # A tile of sums, which stays in registers, has this many rows
    width: int  # and columns. A panel is that many columns of `right`.
    rows: Chunks  # What one task computes: one part of these rows
    columns: Chunks  # in one part of these columns, which is one panel if it is packed.
    runs: SumCut  # Each run of terms is summed by itself, and then added to the total.
    cut: SumCut  # Cuts each run further, so that a panel fits in the cache.
    packs: bool  # Whether a panel is first copied to consecutive memory.

    @property
    def depth(self) -> int:
        """The most rows in a panel."""
        return self.cut.most_terms(self.product.loops)

    @property
    def shortest_block(self) -> int:
        """The fewest trips of the loop that is cut, in any block."""
        spans = [self.product.loops[self.cut.loop].extent]
        if self.runs.loop == self.cut.loop and bound(spans[0]) > self.runs.trips:
            spans = [self.runs.trips, Chunks.of(spans[0], self.runs.trips).shortest]
        return min(Chunks.of(span, self.cut.trips).shortest for span in spans)

    @property
    def kernel(self) -> Kernel:
        loops = [v for v in (*self.batch, self.row, self.column) if v is not _NO_LOOP]
        return Kernel(tuple(loops), self.stores)

    def summary(self, name: Callable[..., str]) -> str:
        tile = f"{self.height} rows by {self.width} columns ({name(self.column)})"
        return f"tiles of {tile}, from {'packed ' * self.packs}panels {self.depth} deep"


def tile_product(kernel: Kernel, costs: CpuCostModel, threads: int) -> Tiling | None:
    """The kernel's tiling as a matrix product; None if it is better off as an ordinary nest."""
    sides = sides_of(kernel, costs)
    if sides is None:
        return None
    rows, columns = sides.rows, sides.columns
    taken = [*kernel.loops, *sides.product.loops]
    row, row_indices = _flattened(rows, taken)
    column, column_indices = _flattened(columns, [*taken, row])
    stores = as_stores(substitute(kernel.stores, row_indices | column_indices))
    (product,) = [node for node in walk(stores) if isinstance(node, Reduce)]
    left, right = product.inputs[0].operands[:: 1 if sides.right_side else -1]
    if not is_consecutive(right, column) and settled(row.extent) < FEWEST_PACKED_ROWS:
        return None

    height, width = tile_of(sides, costs)
    batch = tuple([v for v in kernel.loops if v not in rows + columns])
    panels = most_trips(batch) * ceil_div(column.bound, width)
    itemsize = product.element.dtype.itemsize
    panel_bytes = min(_MOST_PANEL_BYTES, costs.l2_bytes // 4)
    runs = _runs(product.loops)
    in_place = is_consecutive(right, column) and least(column.extent) >= width
    stride = slope(right.address, product.loops[-1]) if isinstance(right, Load) else None
    is_dense = in_place and stride == width
    is_read_seldom = in_place and row.bound <= _MOST_TILES_UNPACKED * height
    tiling = Tiling(
        stores=stores,
        product=product,
        left=left,
        right=right,
        batch=batch,
        row=row,
        column=column,
        height=height,
        width=width,
        rows=Chunks.even(row.extent, _row_blocks(row.bound, height, panels, threads), height),
        columns=Chunks.of(column.extent, width),
        runs=runs,
        cut=_cut(product.loops, runs, panel_bytes // (width * itemsize)),
        packs=not (is_dense or is_read_seldom),
    )
    is_large = most_trips([column, *product.loops]) * itemsize > 2 * costs.l2_bytes
    return (
        _streaming(tiling, costs, threads)
        if is_large and is_read_seldom and not is_dense
        else tiling
    )


def _streaming(t: Tiling, costs: CpuCostModel, threads: int) -> Tiling:
    """The tiling for a large right factor that is read once: wide blocks of a few rows.

    With few rows, the time goes to reading `right`, which is quickest a few rows at a time.
    """
    cut = _cut(t.product.loops, t.runs, _STREAMED_ROWS * (1 if t.height <= 2 else 2))
    rows, panels = ceil_div(t.row.bound, t.height) * t.height, ceil_div(t.column.bound, t.width)
    most_panels = max(1, _MOST_SUMS_BYTES // (rows * t.width * t.product.element.dtype.itemsize))
    panel_cycles = rows * t.width * most_trips(t.product.loops) // costs.lanes(t.product.element)
    most_panels = min(most_panels, ceil_div(MOST_TASK_CYCLES, panel_cycles))
    tasks = threads * ceil_div(panels, threads * most_panels)
    columns = Chunks.even(t.column.extent, tasks, t.width)
    return replace(t, rows=Chunks.even(t.row.extent, 1, t.height), columns=columns, cut=cut)


def _flattened(loops: Loops, taken: list[Var]) -> tuple[Var, dict[Var, Index]]:
    """One loop that stands for several, and their counters in terms of its own."""
    if not loops:
        return _NO_LOOP, {}
    (flat,), (position,) = loops_over([trips(loops)], taken)
    return flat, dict(zip(loops, delinearise(position, [v.extent for v in loops]), strict=True))


def tile_rows(left: Node, row: Var, height: int) -> tuple[Var | None, list[Node]]:
    """The left factor in each row of a tile, in terms of its top row, or else of its number.

    Tiles that divide the rows are numbered, which shows when each lies within one row of an image.
    """
    number = TileCounter(row.extent // height) if is_multiple(row.extent, height) else None
    top = Index(0, {row: 1}) if number is None else Index.of(number) * height
    # `top + n` is a row, so the bounds that simplified the indices still hold.
    rows = [top + n for n in range(height)]
    if number is None:  # Where there turn out to be fewer rows than a tile has, the last repeats.
        sure = max(1, least(row.extent))
        rows[sure:] = [lookup(Position(I64, index), 0, row.high, 0) for index in rows[sure:]]
    return number, [substitute([left], {row: index})[0] for index in rows]


def tile_of(sides: Sides, costs: CpuCostModel) -> tuple[int, int]:
    """The height and the width of the tile that wastes least."""
    row, indices = _flattened(sides.rows, [*sides.product.variables, *sides.product.loops])
    (left,), lanes = substitute([sides.left], indices), sides.lanes
    columns, registers = ceil_div(most_trips(sides.columns), lanes), costs.registers
    options = []
    for vectors in [v for v in (16, 8, 6, 5, 4, 3, 2, 1) if v <= columns]:
        # Some registers are left for a row of the panel and a factor.
        for height in _heights(left, row, (registers - vectors - 2) // vectors):
            tiles = ceil_div(row.bound, height) * ceil_div(columns, vectors)
            options.append((tiles * _step_cycles(height, vectors, costs), height, vectors * lanes))
    return min(options, key=lambda option: option[0])[1:]


def _step_cycles(height: int, vectors: int, costs: CpuCostModel) -> float:
    """The cycles of one step of a tile's sums: its arithmetic, its loads or a sum's latency."""
    arithmetic, loads = height * vectors * costs.multiply_add, (height + vectors) * costs.tile_load
    overhead = _OVERHEAD_SHARE * costs.tile_load * (height + 2 * vectors) + costs.multiply_add
    cycles = max(arithmetic, loads, costs.latency) + overhead
    return cycles * (_ODD_WIDTH_PENALTY if vectors.bit_count() > 1 else 1)


def _heights(left: Node, row: Var, most: int) -> list[int]:
    """The heights worth trying. Rows at unrelated addresses each take a scalar register."""
    if most < 1:
        return []
    addresses = [node.address for node in varying([left], row) if isinstance(node, Load)]
    steps = [slope(address, row) for address in addresses]
    limit = min(most, _MOST_SCATTERED_ROWS if None in steps else _MOST_ROWS)
    tiles = ceil_div(row.bound, limit)
    heights = [ceil_div(row.bound, tiles)]
    # Rows that lie close together cannot crowd one set of the cache, so there may be more.
    for height in range(limit + 1, min(most, _MOST_CLOSE_ROWS) + 1):
        if is_multiple(row.extent, height) and _lie_close(tile_rows(left, row, height)[1]):
            heights.append(height)
    return heights


def _lie_close(factors: Sequence[Node]) -> bool:
    first, last = factors[0], factors[-1]
    if not (isinstance(first, Load) and isinstance(last, Load)):
        return False
    gap = last.address - first.address
    return not gap.terms and gap.magnitude * first.element.dtype.itemsize < _CLOSE_BYTES


def _row_blocks(rows: int, height: int, panels: int, threads: int) -> int:
    """Into how many blocks the rows are cut, one for each task.

    Few blocks, since each packs the panels again, but enough to keep the threads even.
    """
    tiles, fewest = ceil_div(rows, height), ceil_div(rows, MOST_BLOCK_ROWS)

    def time(blocks: int) -> float:
        return ceil_div(blocks * panels, threads) * (ceil_div(tiles, blocks) + _PACKING_TILES)

    return min(range(fewest, max(fewest, min(tiles, fewest + 2 * threads)) + 1), key=time)


def _runs(loops: Loops) -> SumCut:
    """The runs of a sum, which are the same for every size in the range of each inner loop."""
    inner = [math.prod(nominal(v.extent) for v in loops[n + 1 :]) for n in range(len(loops))]
    loop = next(n for n, terms in enumerate(inner) if terms <= _LONGEST_RUN)
    return SumCut(loop, min(_LONGEST_RUN // inner[loop], loops[loop].bound))


def _cut(loops: Loops, runs: SumCut, most_depth: int) -> SumCut:
    """Even blocks of at most so many terms, none of which lies in two runs."""
    loop = next(n for n in range(runs.loop, len(loops)) if most_trips(loops[n + 1 :]) <= most_depth)
    span = runs.trips if loop == runs.loop else loops[loop].bound
    blocks = ceil_div(span, most_depth // most_trips(loops[loop + 1 :]))
    return SumCut(loop, ceil_div(span, blocks))
