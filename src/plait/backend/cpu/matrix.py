"""Writes the matrix kernel: a product, with the elementwise epilogue that uses it.

A task multiplies a block of rows with a panel of columns. The panel is packed once, and stays in
the cache while the rows stream past it, a tile at a time. The epilogue runs on each tile of sums
before they leave the cache. At the edges, a tile or a panel moves back to overlap its neighbour, so
the inner loop never needs a mask.

A sum that is too deep for one panel carries on from where the last panel left it. So only the fixed
runs of `tiling.py` group its terms, and the panels' depth is free to suit the cache.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from plait.backend.codegen.elements import register_scalar
from plait.backend.codegen.folding import State
from plait.backend.codegen.llvm import Val
from plait.backend.codegen.target import Target
from plait.backend.costs import LINE_BYTES
from plait.backend.cpu import memory
from plait.backend.cpu.scope import SavedRow, Scope
from plait.backend.cpu.sides import is_consecutive
from plait.backend.cpu.stores import emit_stores
from plait.backend.cpu.streams import LONG_STRIDE_BYTES, fetch, streams_of
from plait.backend.cpu.tiling import FEWEST_PACKED_ROWS, SumCut, Tiling, tile_rows
from plait.backend.cpu.transposing import square_size, transpose_strip
from plait.backend.cpu.unit import Bounds, Chunks, KernelCode, KernelText
from plait.backend.cpu.values import evaluate, hoist
from plait.backend.cpu.vectors import Segment, Width, store_width, vector_loop
from plait.backend.kernel.analysis import distance, slope
from plait.backend.kernel.loops import is_short, merge_last_loops, most_trips, trips
from plait.backend.kernel.nodes import LengthBuffers, Load, Loops, Node, Reduced, walk
from plait.index import Var
from plait.index.extents import bound, is_fixed, is_multiple, least

# One step of the sum: given the scope, the panel's row and the state, it gives the next state.
SumStep = Callable[[Scope, Val, State], State]

# Trips of a loop that packs a panel: the side of a convolution's largest usual window.
_LONGEST_UNROLLED = 7
_BYTES_AHEAD = 4096  # How much of a panel is fetched before its reader comes to it.


class _Tile(NamedTuple):
    top: Val
    left: Val
    rows: Bounds  # The part that no neighbour has.
    columns: Bounds
    sums: Val


def emit_matrix_kernel(
    tiling: Tiling, target: Target, is_in_place: bool, lengths: LengthBuffers
) -> KernelText:
    code = KernelCode(target, walk(tiling.stores), lengths, is_in_place=is_in_place)
    return _MatrixEmitter(tiling, code).emit()


class _MatrixEmitter:
    def __init__(self, tiling: Tiling, code: KernelCode) -> None:
        self.tiling = t = tiling
        self.code, self.costs = code, code.target.costs
        self.scalar = register_scalar(t.product.element)
        self.itemsize = t.product.element.dtype.itemsize
        self.lanes = self.costs.lanes(t.product.element)
        terms = most_trips(t.product.loops)
        self.is_cut, self.has_runs = t.depth < terms, t.runs.most_terms(t.product.loops) < terms
        # A sum that is cut waits in `sums` for its next block, and in `totals` for its next run.
        self.sums_rows = t.rows.size * (t.columns.size // t.width) if self.is_cut else t.height
        nbytes = bound(self.sums_rows) * t.width * self.itemsize
        self.sums = code.stack(nbytes)
        self.totals = code.stack(nbytes) if self.has_runs else self.sums
        self.panel = code.stack((t.depth + self.lanes) * t.width * self.itemsize * t.packs)

    def emit(self) -> KernelText:
        t, code = self.tiling, self.code
        if t.packs and least(t.column.extent) < t.width:
            self._fill(self.panel, t.depth, 0)  # Stray subnormals would be slow.

        def task(*counters: Val) -> None:
            scope = Scope(code)
            for variable, counter in zip(t.batch, counters, strict=False):
                scope = scope.inside(variable, counter)
            *_, down, across = counters
            self._task(scope, t.rows.bounds(code, down), t.columns.bounds(code, across))

        counts = [*(v.extent for v in t.batch), t.rows.parts, t.columns.parts]
        work = most_trips([*t.batch, t.row, t.column, *t.product.loops]) / self.lanes
        # With so few rows, each vector of the right factor is loaded for hardly any arithmetic.
        price = self.costs.multiply_add if t.height >= FEWEST_PACKED_ROWS else self.costs.l2_line
        return code.done(code.each_task(counts, task), work * price)

    def _task(self, scope: Scope, rows: Bounds, columns: Bounds) -> None:
        """Compute a block of the result, a panel of the sum at a time."""
        t, code = self.tiling, self.code

        def each_tile(sums: Val, action: Callable[[_Tile], None]) -> None:
            def tile(y: Val, x: Val) -> None:
                top = self._moved_back(y, t.height, t.row.extent)
                left = self._moved_back(x, t.width, t.column.extent)
                bottom = top + self._at_most(t.height, t.row.extent)
                own = (y, bottom), (x, code.intrinsic("smin", x + t.width, columns[1]))
                place = (y - rows[0]) * t.width + (x - columns[0]) * t.rows.size
                held = code.offset(sums, place, self.scalar) if self.is_cut else sums
                action(_Tile(top, left, *own, held))

            def panel(x: Val) -> None:
                code.loop(*rows, t.height, lambda y: tile(y, x))

            code.loop(*columns, t.width, panel)

        def block(scope: Scope, part: Bounds) -> None:
            def multiply(tile: _Tile) -> None:
                self._multiply(scope, part, tile)
                if not self.is_cut:
                    self._epilogue(scope, tile)

            if t.packs:
                self._pack(scope, part, self._moved_back(columns[0], t.width, t.column.extent))
            each_tile(self.sums, multiply)

        def run(scope: Scope, part: Bounds) -> None:
            if self.is_cut:
                self._fill(self.sums, self.sums_rows, 0)
            self._each_block(scope, t.runs, part, t.cut, block)
            if self.has_runs:
                code.loop(0, code.size(self.sums_rows), 1, self._add_to_totals)

        first = t.product.loops[0]
        if self.has_runs:  # With no terms, the sum is a positive zero.
            self._fill(self.totals, self.sums_rows, -0.0 if least(trips(t.product.loops)) else 0)
        self._each_block(scope, SumCut(0, first.bound), code.whole(first.extent), t.runs, run)
        if self.is_cut:
            each_tile(self.totals, lambda tile: self._epilogue(scope, tile))

    def _moved_back(self, start: Val, size: int, extent: int) -> Val:
        """Where a tile starts, so that it ends inside the loop."""
        if is_multiple(extent, size):
            return start
        last = self.code.size(extent) - self._at_most(size, extent)
        return self.code.intrinsic("smin", start, last)

    def _at_most(self, size: int, extent: int) -> Val:
        """A tile's side, or the whole extent if that is shorter."""
        if least(extent) < size and not is_fixed(extent):
            return self.code.intrinsic("smin", self.code.size(extent), size)
        return self.code.constant(min(size, least(extent)), "i64")

    def _row(self, memory: Val, number: Val | int) -> Val:
        """A row of the panel or of the sums."""
        return self.code.offset(memory, number * self.tiling.width, self.scalar)

    def _fill(self, memory: Val, rows: int, number: float) -> None:
        code = self.code
        row = code.constant(number, self.scalar, self.tiling.width)
        code.loop(0, code.size(rows), 1, lambda n: code.store(row, self._row(memory, n)))

    def _add_to_totals(self, row: Val) -> None:
        places = self._row(self.totals, row), self._row(self.sums, row)
        total, run = (self.code.load(place, self.scalar, self.tiling.width) for place in places)
        self.code.store(total + run, places[0])

    # The loops of the sum

    def _each_block(
        self,
        scope: Scope,
        outer: SumCut,
        part: Bounds,
        cut: SumCut,
        body: Callable[[Scope, Bounds], None],
    ) -> None:
        """Run over the blocks into which `cut` divides one of `outer`'s, whose trips are `part`."""
        code, loops = self.code, self.tiling.product.loops

        def trip(counter: Val) -> None:
            inner = loops[outer.loop + 1]
            whole = SumCut(outer.loop + 1, inner.bound), code.whole(inner.extent)
            self._each_block(scope.inside(loops[outer.loop], counter), *whole, cut, body)

        def block(first: Val) -> None:
            body(scope, (first, code.intrinsic("smin", first + code.size(cut.trips), part[1])))

        if outer.loop < cut.loop:
            code.loop(*part, 1, trip)
        elif outer == cut:
            body(scope, part)
        else:
            code.loop(*part, code.size(cut.trips), block)

    def _each_step(
        self, scope: Scope, loops: Loops, part: Bounds, step: SumStep, state: State = ()
    ) -> State:
        """Run over a block of the sum's loops. `part` bounds the first of them."""

        def nest(scope: Scope, depth: int, row: Val, state: State) -> State:
            if depth == len(loops):
                return step(scope, row, state)
            variable = loops[depth]
            start, stop = self.code.whole(variable.extent) if depth else part

            def trip(counter: Val, *state: Val) -> State:
                number = row * variable.extent + (counter - start)
                return nest(scope.inside(variable, counter), depth + 1, number, state)

            if (
                depth == len(loops) - 1 > 0
                and is_short([variable], _LONGEST_UNROLLED)
                and not state
            ):
                for counter in range(variable.extent):
                    trip(self.code.size(counter))
                return state
            return self.code.loop(start, stop, 1, trip, state, tight=bool(state))

        return nest(scope, 0, self.code.size(0), state)

    # The panel

    def _pack(self, scope: Scope, part: Bounds, left: Val) -> None:
        """Copy the columns of the right factor from `left` on into the panel."""
        t, code = self.tiling, self.code
        loops, count = t.product.loops[t.cut.loop :], self._at_most(t.width, t.column.extent)
        is_plain = is_consecutive(t.right, t.column)
        is_deep = 2 * loops[-1].bound >= self.lanes

        def copy(scope: Scope, row: Val, state: State) -> State:
            target = SavedRow(t.column, code.offset(self._row(self.panel, row), -left, self.scalar))
            memory.write_row(scope, target, evaluate(scope, [t.right])[0], t.right.element)
            return state

        def copy_row(scope: Scope, row: Val, state: State) -> State:
            return copy(self._across_panel(scope, left), row, state)

        def copy_strip(scope: Scope) -> None:
            self._each_step(scope, loops, part, copy)

        if is_plain and count.known == t.width:
            self._each_step(scope, loops, part, copy_row)
        elif not is_plain and is_deep and is_consecutive(t.right, loops[-1]):
            self._pack_transposed(scope, part, left)
        else:  # The columns are irregular, as an image's pixels are, so each strip is found once.
            hoist(scope, [t.right], t.column)
            segment = Segment(scope, t.column, left, left + count, {})
            vector_loop(segment, Width(0, self.lanes), [t.right], copy_strip)

    def _pack_transposed(self, scope: Scope, part: Bounds, left: Val) -> None:
        t, code = self.tiling, self.code
        *outer, last = t.product.loops[t.cut.loop :]
        start, stop = code.whole(last.extent) if outer else part
        shortest = least(last.extent) if outer else t.shortest_block

        def strip(column: Val) -> None:
            def step(scope: Scope, row: Val, state: State) -> State:
                def place(counter: Val) -> Val:
                    target = self._row(self.panel, row * last.extent + (counter - start))
                    return code.offset(target, column, self.scalar)

                rows = Segment(scope, last, start, stop, {})
                transpose_strip(rows, shortest, t.right, t.column, left + column, place)
                return state

            self._each_step(scope, tuple(outer), part, step)

        code.loop(
            0, self._at_most(t.width, t.column.extent), square_size(t.right, code.target), strip
        )

    def _across_panel(self, scope: Scope, left: Val) -> Scope:
        """The scope of a whole row of the right factor. Rows lie far apart, so it fetches ahead."""
        t = self.tiling
        scope = scope.across(t.column, left, t.width)
        stride = slope(t.right.address, t.product.loops[-1]) if isinstance(t.right, Load) else None
        if stride is not None and stride != 0:
            evaluate(scope, t.right.children)
            is_streamed = bound(t.columns.size) > t.width
            ahead = _BYTES_AHEAD // 8 if is_streamed else _BYTES_AHEAD // t.width * stride
            fetch(scope, streams_of([t.right], self.costs), ahead)
        return scope

    # A tile

    def _multiply(self, scope: Scope, part: Bounds, tile: _Tile) -> None:
        """The inner loop: a tile of sums in registers, each step adding a column times a row."""
        t, code = self.tiling, self.code
        left, loops = t.left, t.product.loops[t.cut.loop :]
        if t.packs:  # The panel is consecutive, so only the left factor keeps loops apart.
            left, merged = merge_last_loops(left, loops, [*scope.known, t.row, t.column])
            scale = merged[0].extent // loops[0].extent
            loops, part = merged, (part[0] * scale, part[1] * scale)
        number, rows = tile_rows(left, t.row, t.height)
        if number is None:
            scope = scope.inside(t.row, tile.top)
        else:
            scope = scope.inside(number, code.binary("udiv", tile.top, t.height))
        hoist(scope, rows, loops[0])
        starts = range(0, t.width, self.lanes)

        def step(scope: Scope, row: Val, totals: State) -> State:
            if t.packs:
                right = code.load(self._row(self.panel, row), self.scalar, t.width)
            else:
                (right,) = evaluate(self._across_panel(scope, tile.left), [t.right])
            rights = [code.shuffle(right, range(x, x + self.lanes)) for x in starts]
            self._fetch_below(scope, rows, loops[-1])
            lefts = (evaluate(scope, [x])[0].splat(self.lanes) for x in rows)
            pairs = ((x, y) for x in lefts for y in rights)
            return [_multiply_add(x, y, total) for (x, y), total in zip(pairs, totals, strict=True)]

        code.free_vector_registers()
        vectors = range(0, t.height * t.width, self.lanes)
        places = [code.offset(tile.sums, first, self.scalar) for first in vectors]
        zero = code.constant(0, self.scalar, self.lanes)
        before = [code.load(x, self.scalar, self.lanes) if self.is_cut else zero for x in places]
        totals = self._each_step(scope, loops, part, step, before)
        for total, place in zip(totals, places, strict=True):
            code.store(total, place)

    def _fetch_below(self, scope: Scope, rows: Sequence[Node], last: Var) -> None:
        """Prefetch a later tile's left factor, if each step of the sum reads a new cache line."""
        if isinstance(lowest := rows[-1], Load) and self.tiling.height < self.tiling.row.bound:
            stride = distance(slope(lowest.address, last)) * self.itemsize
            if stride >= LONG_STRIDE_BYTES and streams_of([lowest], self.costs):
                ahead = lowest.address + LINE_BYTES // self.itemsize
                self.code.prefetch(memory.pointer_to(scope, lowest.buffer, ahead, self.scalar))

    def _fetch_tile(self, scope: Scope, top: Val, left: Val) -> None:
        """Fetch the memory that a tile's epilogue will touch."""
        t = self.tiling
        epilogue = walk(t.stores, lambda x: () if isinstance(x, Reduced) else x.children)
        streams = streams_of(epilogue, self.costs)

        def row(counter: Val) -> None:
            fetch(scope.inside(t.row, counter).across(t.column, left, t.width), streams)

        if streams and t.height < t.row.bound:
            self.code.loop(top, top + t.height, 1, row)

    def _epilogue(self, scope: Scope, tile: _Tile) -> None:
        """Run the kernel's stores on the part of a tile that no neighbour has."""
        t, code = self.tiling, self.code
        self._fetch_tile(scope, tile.top + t.height, tile.left)
        # Where the sum of row 0 and column 0 would be, if the tile reached so far.
        origin = code.offset(self._row(tile.sums, -tile.top), -tile.left, self.scalar)
        shortest = Chunks.of(t.column.extent, t.width).shortest

        def row(counter: Val) -> None:
            inner = scope.inside(t.row, counter)
            inner.rows[Reduced(t.product, 0)] = SavedRow(t.column, self._row(origin, counter))
            hoist(inner, t.stores, t.column)
            width = store_width(inner, t.stores, t.column, shortest).dividing(t.width)
            segment = Segment(inner, t.column, *tile.columns, {})
            vector_loop(segment, width, t.stores, lambda scope: emit_stores(scope, t.stores))

        code.loop(*tile.rows, 1, row)


def _multiply_add(left: Val, right: Val, total: Val) -> Val:
    if total.is_float:
        return total.code.intrinsic("fmuladd", left, right, total)
    return left * right + total
