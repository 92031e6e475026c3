"""The matrix kernel.

A task multiplies a block of rows with a panel of columns. The panel is packed once, and stays in
the cache while the rows stream past it, a tile at a time. The epilogue runs on each tile of sums
before they leave the cache. At the edges, a tile or a panel moves back to overlap its neighbour,
so the inner loop never needs a mask.
"""

from __future__ import annotations

from collections.abc import Callable

from plait.codegen.cpu import memory
from plait.codegen.cpu.analysis import slope
from plait.codegen.cpu.scope import Row, Scope
from plait.codegen.cpu.stores import emit_stores
from plait.codegen.cpu.tiling import Tiling, is_consecutive
from plait.codegen.cpu.unit import KernelCode, KernelText
from plait.codegen.cpu.values import evaluate, hoist
from plait.codegen.cpu.vectors import Run, State, Width, choose_width, vector_loop
from plait.codegen.elements import register_scalar
from plait.codegen.llvm import Val
from plait.codegen.target import Target
from plait.index import Index, Var
from plait.kernel.loops import trips
from plait.kernel.nodes import Load, Loops, Reduced, substitute

# Runs one step of the sum: given the scope, the panel's row and the state, it gives the next state.
Step = Callable[[Scope, Val, State], State]
Bounds = tuple[Val, Val]

_ROWS_AHEAD = 8  # How far ahead of a panel's reader its rows are fetched.


def emit_matrix_kernel(tiling: Tiling, target: Target) -> KernelText:
    return _Matrix(tiling, target).emit()


class _Matrix:
    def __init__(self, tiling: Tiling, target: Target) -> None:
        self.tiling = t = tiling
        self.code = code = KernelCode(target)
        self.scalar = register_scalar(t.product.element)
        self.itemsize = t.product.element.dtype.itemsize
        self.lanes = target.vector_bytes // self.itemsize
        self.is_cut = t.depth < trips(t.product.loops)
        row_bytes = t.width * self.itemsize
        self.sums = code.stack((t.block_rows if self.is_cut else t.height) * row_bytes)
        self.panel = code.stack((t.depth + self.lanes) * row_bytes) if t.packs else None

    def emit(self) -> KernelText:
        t, code = self.tiling, self.code
        counts = [v.extent for v in t.batch]
        counts += [-(-t.row.extent // t.block_rows), -(-t.column.extent // t.width)]
        if self.panel is not None and t.column.extent < t.width:
            self._clear(self.panel, code.size(t.depth))  # Stray subnormals would be slow.

        def task(number: Val) -> None:
            counters = []
            for count in reversed(counts[1:]):
                counters.append(code.binary("urem", number, code.size(count)))
                number = code.binary("udiv", number, code.size(count))
            panel, block, *batch = *counters, number
            scope = Scope(code)
            for variable, counter in zip(t.batch, reversed(batch), strict=True):
                scope = scope.inside(variable, counter)
            rows = self._part(block, t.block_rows, t.row.extent)
            self._task(scope, rows, self._part(panel, t.width, t.column.extent))

        code.loop(code.first_task, code.end_task, 1, task)
        work = trips([*t.batch, t.row, t.column, *t.product.loops])
        tasks = trips(t.batch) * counts[-2] * counts[-1]
        return code.done(tasks, work / self.lanes / (2 if t.height > 2 else 0.5))

    def _part(self, number: Val, size: int, extent: int) -> Bounds:
        start = number * self.code.size(size)
        return start, self.code.intrinsic(
            "smin", start + self.code.size(size), self.code.size(extent)
        )

    def _moved_back(self, start: Val, size: int, extent: int) -> Val:
        if extent % size == 0:
            return start
        return self.code.intrinsic("smin", start, self.code.size(max(0, extent - size)))

    def _task(self, scope: Scope, rows: Bounds, columns: Bounds) -> None:
        t, code = self.tiling, self.code
        left_edge = self._moved_back(columns[0], t.width, t.column.extent)

        def each_tile(action: Callable[[Val, Val, Val], None]) -> None:
            def tile(start: Val) -> None:
                place = (start - rows[0]) * t.width if self.is_cut else 0
                top = self._moved_back(start, t.height, t.row.extent)
                action(start, top, code.offset(self.sums, place, self.scalar))

            code.loop(*rows, t.height, tile)

        def finish(start: Val, top: Val, sums: Val) -> None:
            origin = code.offset(sums, -(top * t.width + left_edge), self.scalar)
            self._epilogue(scope, (start, top + t.height), columns, origin)

        def block(scope: Scope, part: Bounds) -> None:
            def multiply(start: Val, top: Val, sums: Val) -> None:
                self._multiply(scope, part, top, left_edge, sums)
                if not self.is_cut:
                    finish(start, top, sums)

            if t.packs:
                self._pack(scope, part, left_edge)
            each_tile(multiply)

        if self.is_cut:
            self._clear(self.sums, code.size(t.block_rows))
        self._each_block(scope, t.product.loops[: t.cut], block)
        if self.is_cut:
            each_tile(finish)

    def _each_block(
        self, scope: Scope, outer: Loops, body: Callable[[Scope, Bounds], None]
    ) -> None:
        t, code = self.tiling, self.code
        extent = t.product.loops[t.cut].extent
        if outer:

            def trip(counter: Val) -> None:
                self._each_block(scope.inside(outer[0], counter), outer[1:], body)

            code.loop(0, code.size(outer[0].extent), 1, trip)
        elif t.cut_trips == extent:
            body(scope, (code.size(0), code.size(extent)))
        else:
            blocks = code.size(-(-extent // t.cut_trips))
            code.loop(0, blocks, 1, lambda n: body(scope, self._part(n, t.cut_trips, extent)))

    def _each_step(
        self,
        scope: Scope,
        loops: Loops,
        part: Bounds,
        step: Step,
        state: State = (),
        row: Val | None = None,
    ) -> State:
        """Run over a block of the sum's loops. `part` bounds the first of them."""
        code, row = self.code, self.code.size(0) if row is None else row
        if not loops:
            return step(scope, row, state)
        variable, inner = loops[0], loops[1:]
        whole = self._whole(inner[0]) if inner else part

        def trip(counter: Val, *state: Val) -> State:
            number = row * variable.extent + (counter - part[0])
            return self._each_step(
                scope.inside(variable, counter), inner, whole, step, state, number
            )

        return code.loop(*part, 1, trip, state)

    def _whole(self, variable: Var) -> Bounds:
        return self.code.size(0), self.code.size(variable.extent)

    def _panel_row(self, row: Val) -> Val:
        assert self.panel is not None
        return self.code.offset(self.panel, row * self.tiling.width, self.scalar)

    def _clear(self, pointer: Val, rows: Val) -> None:
        code, width = self.code, self.tiling.width
        zeros = code.constant(0, self.scalar, width)
        code.loop(
            0, rows, 1, lambda n: code.store(zeros, code.offset(pointer, n * width, self.scalar))
        )

    def _pack(self, scope: Scope, part: Bounds, left_edge: Val) -> None:
        t, code = self.tiling, self.code
        loops = t.product.loops[t.cut :]
        if not is_consecutive(t.right, t.column) and is_consecutive(t.right, loops[-1]):
            if loops[-1].extent >= self.lanes // 2:
                self._pack_transposed(scope, part, left_edge)
                return
        count = min(t.width, t.column.extent)
        width = Width(t.width if count == t.width else 0, self.lanes)

        def step(scope: Scope, row: Val, state: State) -> State:
            target = Row(t.column, code.offset(self._panel_row(row), -left_edge, self.scalar))

            def copy(scope: Scope) -> None:
                memory.write_row(scope, target, evaluate(scope, [t.right])[0], t.right.element)

            hoist(scope, [t.right], t.column)
            if width.wide and is_consecutive(t.right, t.column):
                scope = scope.across(t.column, left_edge, t.width)
                self._fetch_ahead(scope)
                copy(scope)
            else:
                run = Run(scope, t.column, left_edge, left_edge + count, {})
                vector_loop(run, Width(self.lanes, self.lanes), [t.right], copy, ragged=True)
            return state

        self._each_step(scope, loops, part, step)

    def _fetch_ahead(self, scope: Scope) -> None:
        """A panel's rows lie far apart, where the processor does not look ahead by itself."""
        t = self.tiling
        if isinstance(t.right, Load) and (stride := slope(t.right.address, t.product.loops[-1])):
            evaluate(scope, t.right.children)
            for column in range(0, t.width, 64 // self.itemsize):
                ahead = t.right.address + (stride * _ROWS_AHEAD + column)
                self.code.prefetch(memory.pointer_to(scope, t.right.buffer, ahead, self.scalar))

    def _pack_transposed(self, scope: Scope, part: Bounds, left_edge: Val) -> None:
        """Pack a factor that is stored with the sum's loop last, a square of vectors at a time."""
        t, code, lanes = self.tiling, self.code, self.lanes
        *outer, last = t.product.loops[t.cut :]
        start, stop = self._whole(last) if outer else part

        def strip(column: Val) -> None:
            def step(scope: Scope, row: Val, state: State) -> State:
                def square(scope: Scope, state: State) -> State:
                    rows = [self._column(scope, left_edge + column + n) for n in range(lanes)]
                    corner = self._panel_row(row * last.extent + (scope.counters[last] - start))
                    for n, vector in enumerate(memory.transposed(rows)):
                        code.store(vector, code.offset(corner, column + n * t.width, self.scalar))
                    return state

                return Run(scope, last, start, stop, {}).masked_trips(lanes, square)

            self._each_step(scope, tuple(outer), part, step)

        code.loop(0, min(t.width, t.column.extent), lanes, strip)

    def _column(self, scope: Scope, column: Val) -> Val:
        t = self.tiling
        if t.column.extent < t.width:
            column = self.code.intrinsic("smin", column, t.column.high)
        return evaluate(scope.inside(t.column, column), [t.right])[0]

    def _multiply(self, scope: Scope, part: Bounds, top: Val, left_edge: Val, sums: Val) -> None:
        """The inner loop: a tile of sums in registers, each step adding a column times a row."""
        t, code = self.tiling, self.code
        # `top + n` is a row, so the bounds that simplified the indices still hold.
        rows = [substitute([t.left], {t.row: Index(n, {t.row: 1})})[0] for n in range(t.height)]
        scope = scope.inside(t.row, top)
        for variable in t.product.loops[t.cut :][:1]:
            hoist(scope, rows, variable)

        def step(scope: Scope, row: Val, totals: State) -> State:
            if t.packs:
                right = code.load(self._panel_row(row), self.scalar, t.width)
            else:
                across = scope.across(t.column, left_edge, t.width)
                self._fetch_ahead(across)
                (right,) = evaluate(across, [t.right])
            return [
                _multiply_add(evaluate(scope, [left])[0], right, total)
                for left, total in zip(rows, totals, strict=True)
            ]

        zeros = [code.constant(0, self.scalar, t.width)] * t.height
        for n, total in enumerate(
            self._each_step(scope, t.product.loops[t.cut :], part, step, zeros)
        ):
            place = code.offset(sums, n * t.width, self.scalar)
            code.store(
                total + code.load(place, self.scalar, t.width) if self.is_cut else total, place
            )

    def _epilogue(self, scope: Scope, rows: Bounds, columns: Bounds, origin: Val) -> None:
        """`origin` is where the sum of row 0 and column 0 would be, if the tile reached so far."""
        t, code = self.tiling, self.code
        total = Reduced(t.product, 0)
        width = choose_width(t.stores, t.column, code.target, is_hot=True)
        width = Width(min(width.wide, t.width), width.narrow)

        def row(counter: Val) -> None:
            inner = scope.inside(t.row, counter)
            inner.rows[total] = Row(t.column, code.offset(origin, counter * t.width, self.scalar))
            hoist(inner, t.stores, t.column)
            run = Run(inner, t.column, *columns, {})
            vector_loop(run, width, t.stores, lambda scope: emit_stores(scope, t.stores))

        code.loop(*rows, 1, row)


def _multiply_add(left: Val, right: Val, total: Val) -> Val:
    return (
        total.code.intrinsic("fmuladd", left, right, total)
        if total.is_float
        else left * right + total
    )
