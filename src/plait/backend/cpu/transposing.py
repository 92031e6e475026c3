"""Kernels that read some input across its rows, done in tiles that are transposed in registers."""

from __future__ import annotations

from collections.abc import Callable

from plait.backend.codegen.elements import memory_scalar, to_memory
from plait.backend.codegen.folding import State
from plait.backend.codegen.llvm import Val
from plait.backend.codegen.target import Target
from plait.backend.cpu.interleaving import transposed_square
from plait.backend.cpu.schedule import NestSchedule, transposed_loads
from plait.backend.cpu.scope import SavedRow, Scope
from plait.backend.cpu.stores import emit_stores
from plait.backend.cpu.streams import fetch, streams_of
from plait.backend.cpu.unit import Chunks, KernelCode, KernelText
from plait.backend.cpu.values import evaluate, hoist
from plait.backend.cpu.vectors import Segment, store_width, vector_loop
from plait.backend.kernel.nodes import LengthBuffers, Node
from plait.index import Var

# In elements. So many floats stay in the second cache, and their rows are long enough to stream.
_TILE_ROWS, _TILE_COLUMNS = 128, 256
_LARGEST_SQUARE = 16  # In lanes: the floats of the widest register.
_LEAST_SIDE = _LARGEST_SQUARE  # A narrower remainder widens the last tile.
_TILE_STRIDE = _TILE_COLUMNS + _LEAST_SIDE
_ROWS_AHEAD = 4  # Of a tile, to prefetch for its other loads and its stores.


def square_size(node: Node, target: Target) -> int:
    """The side of the squares in which the node is transposed."""
    return min(_LARGEST_SQUARE, target.vector_bytes // max(4, node.element.dtype.itemsize))


def transpose_strip(
    rows: Segment, shortest: int, node: Node, column: Var, left: Val, place: Callable[[Val], Val]
) -> None:
    """Copy a square's width of columns, from `left` on, of a node that is consecutive down them.

    There are `shortest` rows or more, and `place(row)` is where that row's part goes. Up to a
    square's height past the last is written.
    """
    code, size = rows.scope.code, square_size(node, rows.scope.code.target)
    columns = [code.intrinsic("smin", left + n, code.size(column.high)) for n in range(size)]

    def square(scope: Scope, state: State) -> State:
        # The next strip's cache lines lie too far apart for the processor to guess.
        for x in columns:
            fetch(scope.inside(column, x + size), streams_of([node], code.target.costs))
        values = [evaluate(scope.inside(column, x), [node])[0] for x in columns]
        vectors = [to_memory(value, node.element) for value in values]
        for n, vector in enumerate(transposed_square(vectors)):
            code.store(vector, place(scope.counters[rows.variable] + n))
        return state

    (rows.overlapping_trips if shortest >= size else rows.masked_trips)(size, square)


def emit_transposing(
    schedule: NestSchedule, target: Target, is_in_place: bool, lengths: LengthBuffers
) -> KernelText:
    """The function whose tasks each transpose a tile onto the stack, and then compute its rows."""
    kernel, column, row = schedule.kernel, schedule.vector, schedule.transposed_along
    assert column is not None and row is not None
    code = KernelCode(target, kernel.nodes(), lengths, is_in_place=is_in_place)
    down, across = (
        Chunks.of(row.extent, _TILE_ROWS, _LEAST_SIDE),
        Chunks.of(column.extent, _TILE_COLUMNS, _LEAST_SIDE),
    )
    outer = [v for v in kernel.loops if v not in (row, column)]
    tiles: dict[Node, Val] = {
        node: code.stack((_TILE_ROWS + _LEAST_SIDE) * _TILE_STRIDE * node.element.dtype.itemsize)
        for node in transposed_loads(kernel, column, row)
    }
    streams = streams_of([node for node in kernel.nodes() if node not in tiles], target.costs)

    def task(*counters: Val) -> None:
        scope = Scope(code)
        for variable, counter in zip(outer, counters, strict=False):
            scope = scope.inside(variable, counter)
        top, bottom = down.bounds(code, counters[-2])
        left, right = across.bounds(code, counters[-1])

        def place(node: Node, y: Val, x: Val) -> Val:
            position = (y - top) * _TILE_STRIDE + (x - left)
            return code.offset(tiles[node], position, memory_scalar(node.element))

        def fill(node: Node) -> None:
            def strip(x: Val) -> None:
                rows = Segment(scope, row, top, bottom, {})
                transpose_strip(rows, down.shortest, node, column, x, lambda y: place(node, y, x))

            code.loop(left, right, square_size(node, target), strip)

        def emit_row(y: Val) -> None:
            inner = scope.inside(row, y)
            inner.rows |= {node: SavedRow(column, place(node, y, code.size(0))) for node in tiles}
            hoist(inner, kernel.stores, column)
            fetch(scope.inside(row, y + _ROWS_AHEAD).across(column, left, _TILE_COLUMNS), streams)
            width = store_width(inner, kernel.stores, column, across.shortest)
            segment = Segment(inner, column, left, right, {})
            vector_loop(segment, width, kernel.stores, lambda at: emit_stores(at, kernel.stores))

        for node in tiles:
            fill(node)
        code.loop(top, bottom, 1, emit_row)

    counts = [v.extent for v in outer] + [down.parts, across.parts]
    return code.done(code.each_task(counts, task), schedule.cycles)
