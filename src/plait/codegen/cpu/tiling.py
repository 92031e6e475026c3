"""Sees a kernel as a matrix product with an epilogue, and chooses its tiles.

Nothing here knows of `dot_general` or `convolution`. A loop that only one factor depends on is a
row or a column, one that both do is a batch, and the factors' own indices do the rest.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

from plait.codegen.analysis import slope, varying
from plait.codegen.target import Target
from plait.index import Index, Var, delinearise
from plait.kernel.loops import as_stores, trips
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

_MOST_ROWS = 12
_MOST_BLOCK_ROWS = 512
_MOST_PANEL_BYTES = 128 << 10  # The panel and the sums live on the stack.
_MOST_TILES_UNPACKED = 4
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


def tile_product(kernel: Kernel, target: Target, threads: int) -> Tiling | None:
    """None if the kernel is better off as an ordinary loop nest."""
    sides = sides_of(kernel, target)
    if sides is None:
        return None
    rows, columns, lanes = sides.rows, sides.columns, _lanes(sides.product, target)
    taken = [*kernel.loops, *sides.product.loops]
    row, row_indices = _flattened(rows, taken)
    column, column_indices = _flattened(columns, [*taken, row])
    stores = as_stores(substitute(kernel.stores, row_indices | column_indices))
    (product,) = [node for node in walk(stores) if isinstance(node, Reduce)]
    left, right = product.inputs[0].operands[:: 1 if sides.right_side else -1]
    if row.extent <= 2 and not is_consecutive(right, column):
        return None

    height, width = _tile(row.extent, column.extent, lanes, target.registers, len(rows) > 1)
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
        most = max(1, _MOST_PANEL_BYTES // (block_rows * width * itemsize))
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
    """The columns fill the lanes, so they are the result's last loops where those are enough."""
    reduces = [node for node in kernel.nodes() if isinstance(node, Reduce)]
    if len(reduces) != 1 or not reduces[0].is_product or kernel.ordered:
        return None
    (product,), loops = reduces, kernel.loops
    if product.variables != frozenset(loops):
        return None
    lanes = _lanes(product, target)
    factors = product.inputs[0].operands
    own = [
        tuple([v for v in loops if v in factors[n].variables - factors[1 - n].variables])
        for n in (0, 1)
    ]
    for position in reversed(range(len(loops))):
        for side in (0, 1):
            run = tuple(itertools.takewhile(own[side].__contains__, loops[position::-1]))[::-1]
            columns = run[-1:] if run and run[-1].extent % (4 * lanes) == 0 else run
            is_worthwhile = position == len(loops) - 1 or trips(own[1 - side]) >= 4
            if trips(columns) >= _FEWEST_COLUMNS and is_worthwhile:
                return Sides(product, own[1 - side], columns, side)
    return None


def _flattened(loops: Loops, taken: list[Var]) -> tuple[Var, dict[Var, Index]]:
    """One loop that stands for several, and their counters in terms of its own."""
    if not loops:
        return Var(0, 1), {}
    (flat,), (position,) = loops_over([trips(loops)], taken)
    return flat, dict(zip(loops, delinearise(position, [v.extent for v in loops]), strict=True))


def _tile(rows: int, columns: int, lanes: int, registers: int, scattered: bool) -> tuple[int, int]:
    """The tile that wastes least. It leaves registers for a row of the panel and a factor."""
    options = []
    for vectors in (16, 8, 4, 2, 1):
        # Rows at unrelated addresses each take a register of the other kind.
        most = min((registers - vectors - 2) // vectors, 8 if scattered else _MOST_ROWS)
        if most < 1 or (vectors > 1 and vectors * lanes > columns + lanes // 2):
            continue
        tiles, panels = -(-rows // most), -(-columns // (vectors * lanes))
        height = -(-rows // tiles)
        # Each cycle has two multiplications or two loads, and a sum waits four for the last.
        cycles = max(height * vectors, 1.3 * (height + vectors), 8) / 2 + 0.15 * (
            height + 2 * vectors
        )
        options.append((tiles * panels * cycles, height, vectors * lanes))
    return min(options, key=lambda option: option[0])[1:]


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
