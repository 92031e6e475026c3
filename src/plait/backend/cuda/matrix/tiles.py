"""Chooses the matrix kernel's tile, and into how many parts to cut its sum, by estimated time.

The figures were measured on an H100.
"""

from __future__ import annotations

from typing import NamedTuple

from plait.backend.cuda.unit import HOPPER
from plait.index import ceil_div

SHORTEST_SIDE = 24  # With fewer rows, columns or terms, most of a tile's work would be wasted.
_MULTIPROCESSORS = 132
_SHORTEST_PART, _MOST_PARTS = 128, 256
_LAUNCH_TIME, _PARTIAL_SUM_TIME = 2e6, 2.7  # Picoseconds. A partial sum is written and read back.
_CUBLAS_SPEED, _CUBLAS_TIME = 45, 8e6  # With a launch for the epilogue.


class Shape(NamedTuple):
    batches: int
    rows: int
    columns: int
    depth: int


class BlockTile(NamedTuple):
    rows: int
    columns: int
    warps_down: int
    resident: int  # How many blocks a multiprocessor runs at once.
    speed: float  # In TFLOP/s, for a large product.
    overhead: int  # Starting and finishing a tile take as long as so many terms of its sum.

    def blocks(self, shape: Shape) -> int:
        across = ceil_div(shape.columns, self.columns)
        return shape.batches * ceil_div(shape.rows, self.rows) * across

    def time(self, shape: Shape) -> float:
        """Of the busiest multiprocessor, in picoseconds."""
        waves = ceil_div(self.blocks(shape), _MULTIPROCESSORS)
        work = 2 * self.rows * self.columns * (shape.depth + self.overhead)
        return waves * work / (self.speed / _MULTIPROCESSORS)


WARP_TILES = [
    BlockTile(128, 128, 4, 1, 55, 45),
    BlockTile(128, 64, 4, 2, 53, 40),
    BlockTile(64, 64, 4, 2, 48, 30),
]
WARPGROUP_TILES = [
    BlockTile(128, 128, 8, 1, 99, 100),
    BlockTile(128, 64, 8, 2, 82, 55),
    BlockTile(64, 64, 4, 2, 57, 55),
]


def best_tile(shape: Shape, architecture: str) -> BlockTile:
    tiles = WARPGROUP_TILES if architecture == HOPPER else WARP_TILES
    return min(tiles, key=lambda tile: tile.time(shape))


def best_parts(shape: Shape) -> int:
    """A product with few tiles and a long sum is cut into equal parts, which are added later."""
    most = min(_MOST_PARTS, max(1, shape.depth // _SHORTEST_PART))
    return min(
        (n for n in range(1, most + 1) if shape.depth % n == 0), key=lambda n: _time(shape, n)
    )


def beats_cublas(shape: Shape) -> bool:
    """It mostly does, unless a side is short or a long sum has no equal parts."""
    if min(shape[1:]) < SHORTEST_SIDE:
        return False
    work = 2 * shape.batches * shape.rows * shape.columns * shape.depth
    return _time(shape, best_parts(shape)) <= work / _CUBLAS_SPEED + _CUBLAS_TIME


def _time(shape: Shape, parts: int) -> float:
    cut = shape._replace(batches=shape.batches * parts, depth=shape.depth // parts)
    adding = _LAUNCH_TIME + cut.batches * cut.rows * cut.columns * _PARTIAL_SUM_TIME
    return best_tile(cut, HOPPER).time(cut) + adding * (parts > 1)
