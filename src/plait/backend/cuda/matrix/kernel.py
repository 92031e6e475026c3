"""Writes the matrix kernel: a product of float32 on tensor cores, and its epilogue, in one launch.

A block takes a tile of the result, and each warp some squares of that. While the warps multiply one
step of the sum, the next is put in the other half of shared memory, and the one after is fetched.
The sums then pass through shared memory too, so that the epilogue reads and writes along rows.

Nothing here knows of `dot_general` or `convolution`. A loop that only one factor depends on is a
row or a column, any other is a batch, and the factors' own indices do the rest.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from plait.backend.codegen.elements.intrinsics import is_finite
from plait.backend.codegen.folding import State
from plait.backend.codegen.llvm import Val
from plait.backend.costs import HOPPER, BlockTile, GpuCostModel
from plait.backend.cuda.geometry import only_writes
from plait.backend.cuda.matrix.panels import DEPTH, RUN, Panel
from plait.backend.cuda.matrix.parts import unscaled
from plait.backend.cuda.matrix.tensor_cores import (
    SIDE,
    WarpPanel,
    by_warpgroups,
    by_warps,
    publish_to_warpgroups,
)
from plait.backend.cuda.matrix.tiles import SHORTEST_SIDE, ProductShape
from plait.backend.cuda.scope import ThreadScope
from plait.backend.cuda.teams import clamped
from plait.backend.cuda.unit import THREADS, WARP, GpuKernelText, ThreadCode, index_bits
from plait.backend.cuda.values import evaluate, hoist, store_all
from plait.backend.kernel.loops import trips
from plait.backend.kernel.nodes import Kernel, Loops, Node, Reduce, Reduced
from plait.index import ceil_div
from plait.ir.types import F32

_PADDING = 8  # After each row of sums, so that a warp writes to every bank.


class Product(NamedTuple):
    """A kernel whose one reduction sums `left * right`. All else in it is the epilogue."""

    kernel: Kernel
    reduce: Reduce
    left: Node
    right: Node
    rows: Loops
    columns: Loops

    @property
    def batch(self) -> Loops:
        return tuple([v for v in self.kernel.loops if v not in self.rows + self.columns])

    @property
    def shape(self) -> ProductShape:
        return ProductShape(*map(trips, (self.batch, self.rows, self.columns, self.reduce.loops)))


class ProductSchedule(NamedTuple):
    """A product, and the tile of it that each block of threads takes."""

    product: Product
    tile: BlockTile

    @property
    def kernel(self) -> Kernel:
        return self.product.kernel

    def summary(self, name: Callable[..., str]) -> str:
        rows, columns = name(*self.product.rows), name(*self.product.columns)
        return f"a block takes {self.tile.rows} rows ({rows}) by {self.tile.columns} ({columns})"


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
    is_large = min(map(trips, (rows, columns, reduce.loops))) >= SHORTEST_SIDE
    return Product(kernel, reduce, left, right, rows, columns) if is_large else None


def emit_product(product: Product, tile: BlockTile, costs: GpuCostModel) -> GpuKernelText:
    threads = product.shape.blocks(tile) * THREADS
    code = ThreadCode(index_bits(product.kernel, threads))
    block = _ThreadBlock(code, product, tile, costs.architecture == HOPPER.architecture)
    block.post(block.sums())
    code.barrier()
    block.finish()
    return code.done(threads, 0, tile.resident)


class _ThreadBlock:
    """One thread's code for its block's tile: `sums`, then `post`, then `finish`."""

    def __init__(
        self, code: ThreadCode, product: Product, tile: BlockTile, is_hopper: bool
    ) -> None:
        self.code, self.product, self.tile, self.is_hopper = code, product, tile, is_hopper
        across = ceil_div(trips(product.columns), tile.columns)
        rest, column = code.divide(code.block_number, across)
        rest, row = code.divide(rest, ceil_div(trips(product.rows), tile.rows))
        self.scope = scope = ThreadScope(code).at(product.batch, rest)
        self.top, self.left = row * tile.rows, column * tile.columns
        summed = product.reduce.loops
        self.panels = (
            Panel(scope, product.left, product.rows, summed, self.top, tile.rows),
            Panel(scope, product.right, product.columns, summed, self.left, tile.columns),
        )
        self.runs = [(panel, run) for panel in self.panels for run in panel.runs]
        self.stage_bytes = sum(panel.nbytes for panel in self.panels)
        self.pitch = tile.columns + _PADDING
        code.reserve_large_shared(max(2 * self.stage_bytes, 4 * tile.rows * self.pitch))

        # This warp's part of the tile.
        warp, self.lane = code.divide(code.thread, WARP)
        right, down = code.divide(warp, tile.warps_down)
        self.height = tile.rows // tile.warps_down
        self.width = tile.columns * tile.warps_down * WARP // THREADS
        self.corner = down * self.height, right * self.width

    def sums(self) -> State:
        """This thread's share of each of its warp's squares, row by row."""
        code, last = self.code, ceil_div(trips(self.product.reduce.loops), DEPTH) - 1
        count = self.height * self.width // WARP

        def step(number: Val, *state: Val) -> State:
            fetched = list(state[count:])
            refilling = self._refilling(number + 1, fetched, fetches=last > 1)
            sums = self._multiplied(number, state[:count], refilling)
            self._meet()
            return [*sums, *fetched]

        # The first two steps wait for memory together, while no sums need the registers yet.
        start = code.index(0)
        first, second = (
            [x for panel, run in self.runs for x in panel.fetch(code.index(number), run)]
            for number in (0, 1)
        )
        list(self._refilling(start, first, fetches=False))
        self._meet()
        zeros = [code.constant(0, "float")] * count
        state = code.loop(start, last, 1, step, [*zeros, *second], tight=True)
        return self._multiplied(code.index(last), state[:count], iter(()))

    def _stage(self, step: Val, panel: Panel) -> Val:
        """Where in shared memory a panel lies for a step."""
        before = 0 if panel is self.panels[0] else self.panels[0].nbytes
        return (step & 1) * self.stage_bytes + before

    def _refilling(self, step: Val, fetched: list[Val], fetches: bool) -> Iterator[None]:
        """Put each run that was fetched for a step in shared memory, and fetch the next step's."""
        for n, (panel, run) in enumerate(self.runs):
            own = slice(n * RUN, (n + 1) * RUN)
            memory = self.code.offset(self.code.large_shared, self._stage(step, panel))
            panel.put(memory, run, fetched[own])
            if fetches:
                fetched[own] = panel.fetch(step + 1, run)
            yield

    def _multiplied(self, step: Val, sums: State, other_work: Iterator[None]) -> State:
        """The sums after a step. The other work is done while the tensor cores are busy."""
        left, right = (
            WarpPanel(panel, self._stage(step, panel), start, extent)
            for panel, start, extent in zip(
                self.panels, self.corner, (self.height, self.width), strict=True
            )
        )
        sums = list(sums)
        for found in (by_warpgroups if self.is_hopper else by_warps)(self.code, left, right):
            next(other_work, None)
            if found is not None:
                row, terms = found
                for n, term in enumerate(terms, row * len(terms)):
                    sums[n] += term
        list(other_work)
        return sums

    def _meet(self) -> None:
        if self.is_hopper:
            publish_to_warpgroups(self.code)
        self.code.barrier()

    def post(self, sums: State) -> None:
        """Put the sums in shared memory, once every warp is done with the panels there."""
        code = self.code
        code.barrier()
        row, pair = code.divide(self.lane, 4)
        first = self._cell(self.corner[0] + row, self.corner[1] + pair * 2)
        halves = (0, SIDE // 2)
        places = itertools.product(
            *(range(0, n, SIDE) for n in (self.height, self.width)), halves, halves
        )
        for n, (i, j, right, down) in enumerate(places):
            cell = code.offset(first, (i + down) * self.pitch + j + right, "float")
            code.store_aligned(code.vector_of(sums[2 * n : 2 * n + 2]), cell)

    def _cell(self, row: Val, column: Val) -> Val:
        return self.code.offset(self.code.large_shared, row * self.pitch + column, "float")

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

    def _mended(self, scope: ThreadScope, scaled: Sequence[Val]) -> list[Val]:
        """The sums. Any that is not finite is computed again in the ordinary way."""
        sums, are_finite = list(map(unscaled, scaled)), list(map(is_finite, scaled))

        def again() -> list[Val]:
            inner, result = ThreadScope(self.code, outer=scope), Reduced(self.product.reduce, 0)
            evaluate(inner, [result])
            pairs = enumerate(zip(are_finite, sums, strict=True))
            return [self.code.select(ok, x, inner.value(result, n)) for n, (ok, x) in pairs]

        return self.code.either(functools.reduce(Val.__and__, are_finite), lambda: sums, again)
