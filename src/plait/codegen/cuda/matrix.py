"""The matrix kernel: a product of float32 on tensor cores, and its epilogue, in one launch.

A block takes a tile of the result, and each warp some squares of that. While the warps multiply one
step of the sum, the next is put in the other half of shared memory, and the one after is fetched.
The sums then pass through shared memory too, so that the epilogue reads and writes along rows.

Nothing here knows of `dot_general` or `convolution`. A loop that only one factor depends on is a
row or a column, any other is a batch, and the factors' own indices do the rest.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from plait.codegen.cuda import tensor_cores
from plait.codegen.cuda.geometry import only_writes
from plait.codegen.cuda.panels import Panel
from plait.codegen.cuda.scope import Scope
from plait.codegen.cuda.teams import clamped
from plait.codegen.cuda.tensor_cores import SIDE, SUMS_EACH
from plait.codegen.cuda.unit import THREADS, WARP, KernelText, ThreadCode, index_bits
from plait.codegen.cuda.values import evaluate, hoist, store_all
from plait.codegen.elements.machine import is_finite
from plait.codegen.folding import State
from plait.codegen.llvm import Val
from plait.index import ceil_div
from plait.ir.types import F32
from plait.kernel.loops import trips
from plait.kernel.nodes import Kernel, Loops, Node, Reduce, Reduced

_SHORT_SUM = 256  # Takes one block about as long as a launch for the epilogue would.
_SHORTEST_SIDE = 24  # With fewer rows, columns or terms, most of a tile's work would be wasted.
_PADDING = 8  # After each row of sums, so that a warp writes to every bank.
_MULTIPROCESSORS = 132  # An H100's.


class Tile(NamedTuple):
    rows: int
    columns: int
    depth: int  # Of a step of the sum.
    warps_across: int
    resident: int  # How many blocks a multiprocessor runs at once.
    speed: float  # In TFLOP/s on an H100, for a large product.

    def count(self, rows: int, columns: int) -> int:
        return ceil_div(rows, self.rows) * ceil_div(columns, self.columns)

    def time(self, batches: int, rows: int, columns: int) -> float:
        """Of the busiest multiprocessor, for each term of the sum, in picoseconds."""
        turns = ceil_div(batches * self.count(rows, columns), _MULTIPROCESSORS)
        return turns * _MULTIPROCESSORS * 2 * self.rows * self.columns / self.speed


TILES = [Tile(128, 128, 32, 4, 1, 80), Tile(128, 64, 32, 2, 2, 75), Tile(64, 64, 32, 2, 2, 60)]


def pays(batches: int, rows: int, columns: int, depth: int) -> bool:
    """Whether this kernel beats cuBLAS, which also shares a long sum among idle multiprocessors."""
    is_wide = batches * TILES[-1].count(rows, columns) >= _MULTIPROCESSORS // 2
    return min(rows, columns, depth) >= _SHORTEST_SIDE and (is_wide or depth <= _SHORT_SUM)


class Product(NamedTuple):
    kernel: Kernel
    reduce: Reduce
    left: Node
    right: Node
    rows: Loops
    columns: Loops

    @property
    def batch(self) -> Loops:
        return tuple([v for v in self.kernel.loops if v not in self.rows + self.columns])


def find_product(kernel: Kernel) -> Product | None:
    """The kernel as a product, if it suits the tensor cores. Its stores run along the columns."""
    reduces = [node for node in kernel.nodes() if isinstance(node, Reduce)]
    if len(reduces) != 1 or kernel.ordered or not only_writes(kernel) or not kernel.loops:
        return None
    (reduce,) = reduces
    if not reduce.is_product or reduce.element is not F32:
        return None
    left, right = sorted(reduce.inputs[0].operands, key=lambda x: kernel.loops[-1] in x.variables)
    rows, columns = (
        tuple([v for v in kernel.loops if v in ours.variables - theirs.variables])
        for ours, theirs in ((left, right), (right, left))
    )
    is_large = min(map(trips, (rows, columns, reduce.loops))) >= _SHORTEST_SIDE
    return Product(kernel, reduce, left, right, rows, columns) if is_large else None


def emit_product(product: Product) -> KernelText:
    batches, rows, columns = map(trips, (product.batch, product.rows, product.columns))
    tile = min(TILES, key=lambda tile: tile.time(batches, rows, columns))
    threads = batches * tile.count(rows, columns) * THREADS
    code = ThreadCode(index_bits(product.kernel, threads))
    block = _Block(code, product, tile)
    block.post(block.sums())
    code.barrier()
    block.finish()
    return code.done(threads, 0, tile.resident)


class _Block:
    def __init__(self, code: ThreadCode, product: Product, tile: Tile) -> None:
        self.code, self.product, self.tile = code, product, tile
        rest, column = code.divide(
            code.block_number, ceil_div(trips(product.columns), tile.columns)
        )
        rest, row = code.divide(rest, ceil_div(trips(product.rows), tile.rows))
        self.scope = scope = Scope(code).at(product.batch, rest)
        self.top, self.left = row * tile.rows, column * tile.columns
        summed = product.reduce.loops
        self.panels = (
            Panel(scope, product.left, product.rows, summed, self.top, (tile.rows, tile.depth)),
            Panel(
                scope, product.right, product.columns, summed, self.left, (tile.columns, tile.depth)
            ),
        )
        self.stage_bytes = sum(panel.nbytes for panel in self.panels)
        self.pitch = tile.columns + _PADDING
        self.memory = code.large_shared(max(2 * self.stage_bytes, 4 * tile.rows * self.pitch))

        warp, self.lane = code.divide(code.thread, WARP)
        down, across = code.divide(warp, tile.warps_across)
        height, width = (
            tile.rows * tile.warps_across * WARP // THREADS,
            tile.columns // tile.warps_across,
        )
        self.corner = down * height, across * width  # Of this warp's squares, which lie at:
        self.square_rows, self.square_columns = range(0, height, SIDE), range(0, width, SIDE)

    def sums(self) -> State:
        """This thread's share of each of its warp's squares, row by row."""
        code, last = self.code, ceil_div(trips(self.product.reduce.loops), self.tile.depth) - 1
        count = len(self.square_rows) * len(self.square_columns) * SUMS_EACH

        def step(number: Val, *state: Val) -> State:
            sums = self._multiplied(number, state[:count])
            self._put(number + 1, state[count:])
            fetched = self._fetched(number + 2)
            code.barrier()
            return [*sums, *fetched]

        first, second = (self._fetched(code.index(number)) for number in (0, 1))
        self._put(code.index(0), first)
        code.barrier()
        zeros = [code.constant(0, "float")] * count
        state = code.loop(code.index(0), last, 1, step, [*zeros, *second], tight=True)
        return self._multiplied(code.index(last), state[:count])

    def _fetched(self, step: Val) -> list[Val]:
        return [x for panel in self.panels for x in panel.fetch(step * self.tile.depth)]

    def _stages(self, step: Val) -> tuple[Val, Val]:
        """Where each panel lies for a step."""
        first = self.code.offset(self.memory, (step & 1) * self.stage_bytes)
        return first, self.code.offset(first, self.panels[0].nbytes)

    def _put(self, step: Val, values: State) -> None:
        cut = self.tile.rows * self.tile.depth // THREADS
        for panel, memory, own in zip(
            self.panels, self._stages(step), (values[:cut], values[cut:]), strict=True
        ):
            panel.put(memory, own)

    def _multiplied(self, step: Val, sums: State) -> State:
        (left, right), (left_memory, right_memory) = self.panels, self._stages(step)
        top, first = self.corner
        for k in range(0, self.tile.depth, SIDE):
            rights = [right.square(right_memory, first, j, k, False) for j in self.square_columns]
            earlier, sums = iter(sums), []
            for i in self.square_rows:
                square = left.square(left_memory, top, i, k, True)
                sums += [
                    next(earlier) + x for x in tensor_cores.multiply(self.code, square, rights)
                ]
        return sums

    def post(self, sums: State) -> None:
        """Put the sums in shared memory, once every warp is done with the panels there."""
        code = self.code
        code.barrier()
        row, pair = code.divide(self.lane, 4)
        first = self._cell(self.corner[0] + row, self.corner[1] + pair * 2)
        halves = (0, SIDE // 2)
        places = itertools.product(self.square_rows, self.square_columns, halves, halves)
        for n, (i, j, right, down) in enumerate(places):
            cell = code.offset(first, (i + down) * self.pitch + j + right, "float")
            code.store_aligned(code.vector_of(sums[2 * n : 2 * n + 2]), cell)

    def _cell(self, row: Val, column: Val) -> Val:
        return self.code.offset(self.memory, row * self.pitch + column, "float")

    def finish(self) -> None:
        """Run the epilogue. A thread keeps to its columns, and goes down the tile's rows."""
        code, product, tile = self.code, self.product, self.tile
        lanes = next(n for n in (4, 2, 1) if product.columns[-1].extent % n == 0)
        first_row, run = code.divide(code.thread, tile.columns // lanes)
        position, is_real = clamped(
            code.divide(self.left, lanes)[0] + run, code.index(trips(product.columns) // lanes)
        )
        columns = self.scope.at(product.columns, position, lanes)
        end = code.intrinsic("smin", trips(product.rows) - self.top, tile.rows)

        def trip(row: Val) -> None:
            scope = columns.at(product.rows, self.top + row)
            sums = code.scalars_of(code.load_aligned(self._cell(row, run * lanes), "float", lanes))
            scope[Reduced(product.reduce, 0)] = self._mended(scope, sums)
            store_all(scope, product.kernel.stores, [])

        with code.when(is_real):
            hoist(columns, [x for s in product.kernel.stores for x in s.children], product.rows)
            code.loop(first_row, end, THREADS * lanes // tile.columns, trip, tight=True)

    def _mended(self, scope: Scope, scaled: Sequence[Val]) -> list[Val]:
        """The sums. Any that is not finite is computed again in the ordinary way."""
        sums, are_finite = list(map(tensor_cores.unscaled, scaled)), list(map(is_finite, scaled))

        def again() -> list[Val]:
            inner, result = Scope(self.code, outer=scope), Reduced(self.product.reduce, 0)
            evaluate(inner, [result])
            pairs = enumerate(zip(are_finite, sums, strict=True))
            return [self.code.select(ok, x, inner.value(result, n)) for n, (ok, x) in pairs]

        return self.code.either(functools.reduce(Val.__and__, are_finite), lambda: sums, again)
