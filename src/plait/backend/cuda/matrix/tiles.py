"""Chooses the matrix kernel's tile, and into how many parts to cut its sum, by their cycles."""

from __future__ import annotations

import math
from typing import NamedTuple

from plait.backend.costs import BlockTile, GpuCostModel
from plait.index import ceil_div

SHORTEST_SIDE = 24  # With fewer rows, columns or terms, most of a tile's work would be wasted.
_SHORTEST_PART = 128  # In terms. Starting and finishing a tile would be most of a shorter one.
_MOST_PARTS = 256  # So many fill a large GPU even if each is a single tile.


class ProductShape(NamedTuple):
    batches: int
    rows: int
    columns: int
    depth: int

    def blocks(self, tile: BlockTile) -> int:
        return self.batches * ceil_div(self.rows, tile.rows) * ceil_div(self.columns, tile.columns)


def best_tile(shape: ProductShape, costs: GpuCostModel) -> BlockTile:
    return min(costs.tiles, key=lambda tile: _tile_cycles(shape, tile, costs))


def best_parts(shape: ProductShape, costs: GpuCostModel) -> int:
    """Into how many equal parts to cut the sum. That pays for few tiles with a long one."""
    most = min(_MOST_PARTS, max(1, shape.depth // _SHORTEST_PART))
    divisors = [n for n in range(1, most + 1) if shape.depth % n == 0]
    return min(divisors, key=lambda parts: _cycles(shape, parts, costs))


def beats_cublas(shape: ProductShape, costs: GpuCostModel) -> bool:
    """Whether the matrix kernel is quicker, as it is unless a side is short or a sum is uncut."""
    if min(shape[1:]) < SHORTEST_SIDE:
        return False
    cublas = math.prod(shape) * costs.cublas_multiply_add + costs.cublas_call
    return _cycles(shape, best_parts(shape, costs), costs) <= cublas


def _cycles(shape: ProductShape, parts: int, costs: GpuCostModel) -> float:
    cut = shape._replace(batches=shape.batches * parts, depth=shape.depth // parts)
    adding = costs.launch + cut.batches * cut.rows * cut.columns * costs.partial_sum
    return _tile_cycles(cut, best_tile(cut, costs), costs) + adding * (parts > 1)


def _tile_cycles(shape: ProductShape, tile: BlockTile, costs: GpuCostModel) -> float:
    """The cycles of all the multiprocessors, until the busiest is done."""
    blocks = ceil_div(shape.blocks(tile), costs.cores) * costs.cores
    return blocks * tile.rows * tile.columns * (shape.depth + tile.overhead) * tile.multiply_add
