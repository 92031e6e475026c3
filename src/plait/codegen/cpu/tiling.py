"""Sees a kernel as a matrix product with an epilogue, and chooses its tiles.

Nothing here knows of `dot_general` or `convolution`. A loop that only one factor depends on is a
row or a column, one that both do is a batch, and the factors' own indices do the rest.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from plait.codegen.analysis import slope, varying
from plait.codegen.target import Target
from plait.index import Index, Var, delinearise
from plait.kernel.loops import as_stores, merge_last_loops, trips
from plait.kernel.nodes import (
    TRUE,
    Kernel,
    Load,
    Loops,
    Node,
    Reduce,
    Store,
    loops_over,
    substitute,
    walk,
)
from plait.records import record
from plait.system import cache_bytes

_MOST_ROWS, _MOST_SCATTERED_ROWS, _MOST_CLOSE_ROWS = 12, 8, 24
FEWEST_PACKED_ROWS = 3  # With fewer, each result is best summed along its own row.
_MOST_BLOCK_ROWS = 512
_MOST_PANEL_BYTES, _MOST_SUMS_BYTES = 256 << 10, 128 << 10  # Both live on the stack.
_MOST_TILES_UNPACKED = 4
_CLOSE_BYTES = 16 << 10
_COPY_COST, _TURN_COST, _GATHER_COST, _SCATTER_COST = 3.0, 8.0, 20.0, 60.0  # For one vector.
_INNER_LOOP_COST = 0.5
_FEWEST_COLUMNS = 8
_STREAMED_ROWS = 8


@record
class Tiling:
    """`stores` use the sum over `product.loops` of `left(row) * right(column)`."""

    stores: tuple[Store, ...]
    product: Reduce
    left: Node
    right: Node
    batch: Loops
    row: Var
    column: Var
    height: int  # A tile of sums, which stays in registers, has this many rows
    width: int  # and columns. A panel is that many columns of `right`.
    block_rows: int  # What one task computes: these rows
    block_columns: int  # of these columns, which are one panel if it is packed.
    cut: int  # Which of the product's loops is cut so that a panel fits in the cache,
    cut_trips: int  # and into blocks of how many trips.
    packs: bool  # Whether a panel is first copied to consecutive memory.

    @property
    def depth(self) -> int:
        """The most rows in a panel."""
        return self.cut_trips * trips(self.product.loops[self.cut + 1 :])


class Sides(NamedTuple):
    product: Reduce
    rows: Loops
    columns: Loops
    right_side: int  # Which of the two factors depends on the columns.

    @property
    def left(self) -> Node:
        return self.product.inputs[0].operands[1 - self.right_side]

    @property
    def right(self) -> Node:
        return self.product.inputs[0].operands[self.right_side]


def tile_product(kernel: Kernel, target: Target, threads: int) -> Tiling | None:
    """None if the kernel is better off as an ordinary loop nest."""
    sides = sides_of(kernel, target)
    if sides is None:
        return None
    rows, columns = sides.rows, sides.columns
    taken = [*kernel.loops, *sides.product.loops]
    row, row_indices = _flattened(rows, taken)
    column, column_indices = _flattened(columns, [*taken, row])
    stores = as_stores(substitute(kernel.stores, row_indices | column_indices))
    (product,) = [node for node in walk(stores) if isinstance(node, Reduce)]
    left, right = product.inputs[0].operands[:: 1 if sides.right_side else -1]
    if row.extent < FEWEST_PACKED_ROWS and not is_consecutive(right, column):
        return None

    height, width = tile_of(sides, target)
    batch = tuple([v for v in kernel.loops if v not in rows + columns])
    panels = trips(batch) * -(-column.extent // width)
    block_rows = _block_rows(row.extent, height, panels, threads)
    itemsize = product.element.dtype.itemsize
    panel_bytes = min(_MOST_PANEL_BYTES, cache_bytes(2) // 4)
    cut, cut_trips = _cut(product.loops, panel_bytes // (width * itemsize))
    in_place = is_consecutive(right, column) and column.extent >= width
    is_dense = (
        in_place and isinstance(right, Load) and slope(right.address, product.loops[-1]) == width
    )
    packs = not (is_dense or (in_place and row.extent <= _MOST_TILES_UNPACKED * height))
    block_columns = width
    is_large = trips([column, *product.loops]) * itemsize > 2 * cache_bytes(2)
    if is_large and not (packs or is_dense):
        # With few rows, the time goes to reading `right`, which is quickest a few rows at a time.
        cut, cut_trips = _cut(product.loops, _STREAMED_ROWS * (1 if height <= 2 else 2))
        block_rows = -(-row.extent // height) * height
        most = max(1, _MOST_SUMS_BYTES // (block_rows * width * itemsize))
        across = -(-column.extent // width)
        block_columns = width * -(-across // (threads * -(-across // (threads * most))))
    sizes = height, width, block_rows, block_columns, cut, cut_trips
    return Tiling(stores, product, left, right, batch, row, column, *sizes, packs)


def is_consecutive(factor: Node, variable: Var) -> bool:
    loads = [node for node in varying([factor], variable) if isinstance(node, Load)]
    return bool(loads) and all(x.guard is TRUE and slope(x.address, variable) == 1 for x in loads)


def _lanes(product: Reduce, target: Target) -> int:
    return target.vector_bytes // product.element.dtype.itemsize


def sides_of(kernel: Kernel, target: Target) -> Sides | None:
    """The cheapest way to see the kernel as a product. Its columns will fill the lanes."""
    reduces = [node for node in kernel.nodes() if isinstance(node, Reduce)]
    if len(reduces) != 1 or not reduces[0].is_product or kernel.ordered:
        return None
    (product,), loops = reduces, kernel.loops
    lanes = _lanes(product, target)
    first, second = (factor.variables for factor in product.inputs[0].operands)
    own = [tuple([v for v in loops if v in ours]) for ours in (first - second, second - first)]
    options = []
    for position in reversed(range(len(loops))):
        for side in (0, 1):
            run = tuple(itertools.takewhile(own[side].__contains__, loops[position::-1]))[::-1]
            is_worthwhile = position == len(loops) - 1 or trips(own[1 - side]) >= 4
            options += [
                Sides(product, own[1 - side], columns, side)
                for columns in dict.fromkeys([run[-1:], run])
                if trips(columns) >= _FEWEST_COLUMNS and is_worthwhile
            ]
    return min(options, key=lambda sides: _cost(kernel, sides, lanes), default=None)


def _cost(kernel: Kernel, sides: Sides, lanes: int) -> float:
    """Cycles for each vector of the result: multiplying, packing and storing."""
    loops, last = sides.product.loops, sides.columns[-1]
    rows, columns, depth = trips(sides.rows), trips(sides.columns), trips(loops)
    vectors = -(-columns // lanes)
    step = 0.6 + 0.25 / min(vectors, 4) + 0.5 / min(rows, 6)
    step += _INNER_LOOP_COST / merge_last_loops(sides.left, loops, kernel.loops)[1][-1].extent
    if is_consecutive(sides.right, last):
        packing = _COPY_COST * (1 if len(sides.columns) == 1 else 3)
    elif is_consecutive(sides.right, loops[-1]) and 2 * loops[-1].extent >= lanes:
        packing = _TURN_COST * len(sides.columns)
    else:
        packing = _GATHER_COST
    is_in_order = all(slope(store.address, last) in (0, 1) for store in kernel.stores)
    storing = _COPY_COST if is_in_order else _SCATTER_COST
    return (depth * (step + packing / min(rows, _MOST_BLOCK_ROWS)) + storing) * vectors / columns


def _flattened(loops: Loops, taken: list[Var]) -> tuple[Var, dict[Var, Index]]:
    """One loop that stands for several, and their counters in terms of its own."""
    if not loops:
        return Var(0, 1), {}
    (flat,), (position,) = loops_over([trips(loops)], taken)
    return flat, dict(zip(loops, delinearise(position, [v.extent for v in loops]), strict=True))


def tile_rows(left: Node, row: Var, height: int) -> tuple[Var | None, list[Node]]:
    """The left factor in each row of a tile, in terms of its top row, or else of its number.

    Tiles that divide the rows are numbered, which shows when each lies within one line of an image.
    """
    number = Var(-1, row.extent // height) if row.extent % height == 0 else None
    top = Index(0, {row: 1}) if number is None else Index.of(number) * height
    # `top + n` is a row, so the bounds that simplified the indices still hold.
    return number, [substitute([left], {row: top + n})[0] for n in range(height)]


def tile_of(sides: Sides, target: Target) -> tuple[int, int]:
    """The height and the width of the tile that wastes least."""
    row, indices = _flattened(sides.rows, [*sides.product.variables, *sides.product.loops])
    (left,), lanes = substitute([sides.left], indices), _lanes(sides.product, target)
    columns, registers = -(-trips(sides.columns) // lanes), target.registers
    options = []
    for vectors in [v for v in (16, 8, 6, 5, 4, 3, 2, 1) if v <= columns]:
        # Some registers are left for a row of the panel and a factor.
        for height in _heights(left, row, (registers - vectors - 2) // vectors):
            # Each cycle has two multiplications or two loads, and a sum waits four for the last.
            cycles = max(height * vectors, 1.3 * (height + vectors), 8) / 2
            cycles += 0.15 * (height + 2 * vectors) + 0.5
            tiles = -(-row.extent // height) * -(-columns // vectors)
            # An odd width runs the epilogue a vector at a time.
            cycles *= 1.04 if vectors.bit_count() > 1 else 1
            options.append((tiles * cycles, height, vectors * lanes))
    return min(options, key=lambda option: option[0])[1:]


def _heights(left: Node, row: Var, most: int) -> list[int]:
    """The heights worth trying. Rows at unrelated addresses each take a scalar register."""
    if most < 1:
        return []
    addresses = [node.address for node in varying([left], row) if isinstance(node, Load)]
    steps = [slope(address, row) for address in addresses]
    limit = min(most, _MOST_SCATTERED_ROWS if None in steps else _MOST_ROWS)
    heights = [-(-row.extent // -(-row.extent // limit))]
    # Rows that lie close together cannot crowd one set of the cache, so there may be more.
    for height in range(limit + 1, min(most, _MOST_CLOSE_ROWS) + 1):
        if row.extent % height == 0 and _lie_close(tile_rows(left, row, height)[1]):
            heights.append(height)
    return heights


def _lie_close(factors: Sequence[Node]) -> bool:
    first, last = factors[0], factors[-1]
    if not (isinstance(first, Load) and isinstance(last, Load)):
        return False
    gap = last.address - first.address
    return not gap.terms and abs(gap.constant) * first.element.dtype.itemsize < _CLOSE_BYTES


def _block_rows(rows: int, height: int, panels: int, threads: int) -> int:
    """Few blocks, since each packs the panels again, but enough to keep the threads even."""
    tiles, fewest = -(-rows // height), -(-rows // _MOST_BLOCK_ROWS)

    def time(blocks: int) -> float:
        return -(-blocks * panels // threads) * (-(-tiles // blocks) + 1.5)

    blocks = min(range(fewest, max(fewest, min(tiles, fewest + 2 * threads)) + 1), key=time)
    return -(-tiles // blocks) * height


def _cut(loops: Loops, most_depth: int) -> tuple[int, int]:
    cut = next(n for n in range(len(loops)) if trips(loops[n + 1 :]) <= most_depth)
    blocks = -(-loops[cut].extent // (most_depth // trips(loops[cut + 1 :])))
    return cut, -(-loops[cut].extent // blocks)
