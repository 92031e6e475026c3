"""Runs a stencil's steps together, row by row, so that only the last one goes to memory.

Where a launch's results are read by the next launch alone, a few rows around each of its own, the
first becomes a stage of the second. A stage keeps just its latest rows, in rings that stay in the
cache. The rows where two threads' shares meet are computed twice.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from plait.codegen.cpu.nest import emit_loops
from plait.codegen.cpu.schedule import schedule_nest, worth_keeping
from plait.codegen.cpu.scope import Scope
from plait.codegen.cpu.streams import LINE_BYTES
from plait.codegen.cpu.unit import KernelCode, KernelText
from plait.codegen.llvm import Val
from plait.codegen.target import Target
from plait.index import Index, ceil_div
from plait.ir import Value
from plait.kernel.loops import simplify_loops, trips, with_nodes_replaced
from plait.kernel.nodes import TRUE, Effect, Kernel, Load, Node, Reduce, Store, walk, write
from plait.kernel.plan import Launch, Step, reads
from plait.system import cache_bytes

_MOST_RING_BYTES = 768 << 10  # They live on the stack.
_SHORTEST_ROW = 64
_LEAST_ROWS_PER_EXTRA = 12  # Of a task's own rows, for each that it repeats of its neighbour's.
_MOST_TASKS_PER_THREAD = 8


class _Reach(NamedTuple):
    """Row r of a step reads rows `r + before` to `r + after` of the stage before it."""

    before: int
    after: int


class _Ring(NamedTuple):
    rows: int
    row_size: int
    itemsize: int

    @property
    def stride(self) -> int:
        """Each row starts a cache line."""
        return self.row_size + -self.row_size % (LINE_BYTES // self.itemsize)

    @property
    def nbytes(self) -> int:
        return self.rows * self.stride * self.itemsize

    def place(self, address: Index) -> Index:
        return address // self.row_size % self.rows * self.stride + address % self.row_size


def join_stencils(steps: Sequence[Step], results: Sequence[Value]) -> list[Step]:
    readers = Counter([*results, *(value for step in steps for value in reads(step))])
    joined: list[Step] = []
    for step in steps:
        last = joined[-1] if joined else None
        if (
            isinstance(last, Launch)
            and isinstance(step, Launch)
            and (both := _joined(last, step, readers))
        ):
            joined[-1] = both
        else:
            joined.append(step)
    return joined


def _joined(first: Launch, second: Launch, readers: Counter[Value]) -> Launch | None:
    between = first.makes
    is_private = all(readers[x] == 1 and x in second.buffers for x in between)
    if not is_private or sum(x.tensor.nbytes for x in between) < 2 * cache_bytes(2):
        return None
    buffers = tuple([x for x in dict.fromkeys(second.buffers + first.buffers) if x not in between])
    taken = sum(len(stage.stores) for stage in first.kernel.stages)
    numbers = {x: n for n, x in enumerate(buffers)} | {x: ~n for n, x in enumerate(between, taken)}

    def as_step(kernel: Kernel, launch: Launch) -> Kernel:
        by_rows = simplify_loops(kernel._replace(ordered=frozenset(kernel.loops[:1]), stages=()))
        return _renumbered(by_rows, [numbers[x] for x in launch.buffers])

    stages = [as_step(kernel, first) for kernel in (*first.kernel.stages, first.kernel)]
    kernel = as_step(second.kernel, second)._replace(stages=tuple(stages))
    if len(first.kernel.stores) != len(between) or not _pays(kernel):
        return None
    return replace(second, kernel=kernel, buffers=buffers, ops=first.ops + second.ops)


def _renumbered(kernel: Kernel, numbers: Sequence[int]) -> Kernel:
    def new(number: int) -> int:
        return numbers[number] if number >= 0 else number

    def renumber(node: Node) -> Node:
        if isinstance(node, Load):
            return Load(node.element, new(node.buffer), node.address, node.guard)
        return node.to(tuple(map(new, node.buffers))) if isinstance(node, Store) else node

    return with_nodes_replaced(kernel, renumber)


def _layout(kernel: Kernel) -> tuple[list[_Reach], dict[int, _Ring]] | None:
    """Each stage's reach and each buffer's ring; None if some step is no stencil."""
    steps = [*kernel.stages, kernel]
    if not all(map(_is_by_rows, steps)):
        return None
    reaches, rings = [], {}
    for stage, reader in zip(kernel.stages, steps[1:], strict=True):
        sizes = {store.buffers[0]: store.address.weight(stage.loops[0]) for store in stage.stores}
        loads = [x for x in walk(reader.stores) if isinstance(x, Load) and x.buffer in sizes]
        if not loads or min(sizes.values()) <= 0:
            return None
        rows = [_row_offset(x.address, reader, sizes[x.buffer]) for x in loads]
        before, after = min(row.low for row in rows), max(row.high for row in rows)
        reaches.append(_Reach(before, after))
        for store, (number, size) in zip(stage.stores, sizes.items(), strict=True):
            if _row_offset(store.address, stage, size) != Index():
                return None
            rings[number] = _Ring(after - before + 1, size, store.element.dtype.itemsize)
    return reaches, rings


def _row_offset(address: Index, step: Kernel, row_size: int) -> Index:
    return (address - Index.of(step.loops[0]) * row_size) // row_size


def _is_by_rows(kernel: Kernel) -> bool:
    stores = kernel.stores
    return (
        trips(kernel.loops[1:]) >= _SHORTEST_ROW
        and all(x.effect is Effect.WRITE and kernel.loops[0] in x.address.variables for x in stores)
        and not any(
            isinstance(x, Reduce) and (x.is_product or kernel.loops[0] not in x.variables)
            for x in walk(stores)
        )
    )


def _pays(kernel: Kernel) -> bool:
    """Whether the rings fit in the cache, and few rows are computed twice."""
    if (layout := _layout(kernel)) is None:
        return False
    reaches, rings = layout
    nbytes = sum(ring.nbytes for ring in rings.values())
    fits = nbytes <= min(_MOST_RING_BYTES, cache_bytes(2) * 3 // 4)
    return fits and kernel.loops[0].extent >= _least_rows(reaches)


def _overlap(reaches: Sequence[_Reach]) -> int:
    return sum(reach.after - reach.before for reach in reaches)


def _least_rows(reaches: Sequence[_Reach]) -> int:
    return _LEAST_ROWS_PER_EXTRA * max(1, _overlap(reaches))


def _in_rings(step: Kernel, rings: Mapping[int, _Ring]) -> Kernel:
    """Any address in a ring is safe to read, so loads need no guard."""

    def moved(node: Node) -> Node:
        if isinstance(node, Load) and node.buffer < 0:
            return Load(node.element, node.buffer, rings[node.buffer].place(node.address), TRUE)
        if isinstance(node, Store) and (number := node.buffers[0]) < 0:
            return write(number, rings[number].place(node.address), node.values[0])
        return node

    return with_nodes_replaced(step, moved)


def emit_stencil(kernel: Kernel, target: Target, threads: int) -> KernelText:
    layout, extent = _layout(kernel), kernel.loops[0].extent
    assert layout is not None
    reaches, rings = layout
    schedules = [schedule_nest(_in_rings(step, rings)) for step in (*kernel.stages, kernel)]
    code = KernelCode(target, [node for schedule in schedules for node in schedule.kernel.nodes()])
    for number, ring in rings.items():
        code.place(number, code.stack(ring.nbytes))

    rounds = min(_MOST_TASKS_PER_THREAD, extent // (threads * _least_rows(reaches)))
    rows = ceil_div(extent, threads * max(1, rounds))
    start = code.first_task * code.size(rows)
    stop = code.intrinsic("smin", code.end_task * code.size(rows), code.size(extent))

    def advance(last_row: Val) -> None:
        """Each step computes the one new row that the last step's row needs."""
        for n, schedule in enumerate(schedules):
            variable = schedule.kernel.loops[0]
            row = last_row + sum(reach.after for reach in reaches[n:])
            first = code.intrinsic("smax", start + sum(reach.before for reach in reaches[n:]), 0)
            with code.when((row >= first) & (row < code.size(variable.extent))):
                scope = Scope(code, worth_keeping(schedule.kernel))
                emit_loops(scope.inside(variable, row), schedule)

    code.loop(start - _overlap(reaches), stop, 1, advance)
    return code.done(ceil_div(extent, rows), sum(schedule.cycles for schedule in schedules))
