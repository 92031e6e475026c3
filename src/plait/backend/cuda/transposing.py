"""Transposes through shared memory, so that both the loads and the stores are coalesced.

A block takes a square tile. Its warps first read along the tile's columns, where the transposed
loads are consecutive, and then compute and write along its rows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from plait.backend.codegen.elements import from_memory, memory_scalar, to_memory
from plait.backend.codegen.llvm import Val
from plait.backend.cuda.geometry import is_elementwise
from plait.backend.cuda.scope import ThreadScope
from plait.backend.cuda.teams import clamped
from plait.backend.cuda.unit import THREADS, WARP, GpuKernelText, ThreadCode, index_bits
from plait.backend.cuda.values import evaluate, store_all
from plait.backend.kernel.analysis import distance, slope
from plait.backend.kernel.group import SHORT_LOOP
from plait.backend.kernel.loops import reshaped_nests, trips
from plait.backend.kernel.nodes import Kernel, LengthBuffers, Load, walk
from plait.index import Var, ceil_div
from plait.index.extents import bound, is_fixed

_SIDE = WARP
_PITCH = _SIDE + 1  # Puts a column's elements in different banks.
_SHORTEST_SIDE = 16  # In trips. With fewer, over half of a tile would be idle.
_MOST_LOADS = 4  # At 8 bytes an element, their tiles fit in the 48 KiB that any block may have.
_MOST_NODES = 400  # Of the kernel, which each thread repeats four times. It bounds compile time.


class TransposeSchedule(NamedTuple):
    kernel: Kernel
    row: Var  # The loop along which the loads lie close. The stores follow the last loop.
    loads: tuple[Load, ...]

    def summary(self, name: Callable[..., str]) -> str:
        return f"tiles of {name(self.row, self.kernel.loops[-1])} are transposed in shared memory"


def find_transposition(kernel: Kernel) -> TransposeSchedule | None:
    """The schedule that tiles the most loads; None if no load runs across the stores."""
    if not kernel.loops or not is_elementwise(kernel) or len(kernel.nodes()) > _MOST_NODES:
        return None
    schedules = (t for form in (kernel, *reshaped_nests(kernel)) for t in _schedules(form))
    return max(schedules, key=lambda schedule: len(schedule.loads), default=None)


def _schedules(kernel: Kernel) -> Iterator[TransposeSchedule]:
    *rows, column = kernel.loops
    if any(store.variables != frozenset(kernel.loops) for store in kernel.stores):
        return
    for row in rows:
        loads = [
            node
            for node in kernel.nodes()
            if isinstance(node, Load)
            and node.element.bits <= 64
            and 0 < distance(slope(node.address, row)) <= SHORT_LOOP
            and distance(slope(node.address, column)) >= _SHORTEST_SIDE
        ]
        if loads and min(row.bound, column.bound) >= _SHORTEST_SIDE:
            yield TransposeSchedule(kernel, row, tuple(loads[:_MOST_LOADS]))


def emit_transposition(schedule: TransposeSchedule, lengths: LengthBuffers) -> GpuKernelText:
    kernel, row, loads = schedule
    column = kernel.loops[-1]
    others = tuple([v for v in kernel.loops if v not in (row, column)])
    down, across = (ceil_div(variable.extent, _SIDE) for variable in (row, column))
    tiles = trips(others) * down * across
    threads = bound(tiles) * THREADS
    code = ThreadCode(index_bits(kernel, threads), lengths)
    if not is_fixed(tiles):
        code.leave_unless(code.block_number < tiles)
    rest, tile_column = code.divide(code.block_number, across)
    rest, tile_row = code.divide(rest, down)
    outer = ThreadScope(code).at(others, rest)
    warp, lane = code.divide(code.thread, WARP)
    steps = [warp + n for n in range(0, _SIDE, THREADS // WARP)]

    def enter(i: Val, j: Val) -> tuple[ThreadScope, Val]:
        """The scope of a place in the tile, and whether that lies inside the loops."""
        i, is_real_row = clamped(tile_row * _SIDE + i, code.index(row.extent))
        j, is_real_column = clamped(tile_column * _SIDE + j, code.index(column.extent))
        return ThreadScope(code, {row: i, column: j}, outer), is_real_row & is_real_column

    def cell(load: Load, i: Val, j: Val) -> Val:
        tile = code.shared(f"tile{loads.index(load)}", _SIDE * _PITCH * load.element.dtype.itemsize)
        return code.offset(tile, i * _PITCH + j, memory_scalar(load.element))

    # Every load that can come first does, since none could be moved up past a barrier or a store.
    readers = [enter(lane, step)[0] for step in steps]
    writers = [enter(step, lane) for step in steps]
    plain = [x for x in kernel.nodes() if isinstance(x, Load) and _is_apart(x, loads)]
    for reader, (writer, _) in zip(readers, writers, strict=True):
        evaluate(reader, loads)
        evaluate(writer, plain[:_MOST_LOADS])
    for step, scope in zip(steps, readers, strict=True):
        for load in loads:
            code.store_aligned(to_memory(scope.value(load), load.element), cell(load, lane, step))
    code.barrier()
    for step, (scope, is_real) in zip(steps, writers, strict=True):
        for load in loads:
            stored = code.load_aligned(cell(load, step, lane), memory_scalar(load.element))
            scope[load] = [from_memory(stored, load.element)]
        store_all(scope, kernel.stores, [is_real])
    return code.done(threads, 0)


def _is_apart(load: Load, tiled: tuple[Load, ...]) -> bool:
    return bool(load.variables) and not any(node in tiled for node in walk([load]))
