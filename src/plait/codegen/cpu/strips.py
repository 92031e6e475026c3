"""Runs a stencil's steps a strip of rows at a time, so that only the last one goes to memory.

Where a launch's only result is read by the next launch alone, a few rows around each of its own,
the first becomes a stage of the second. Its rows then live in a scratch area that stays in the
cache. The rows between two strips are computed twice.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from plait.codegen.cpu.nest import emit_loops
from plait.codegen.cpu.schedule import schedule_nest, worth_keeping
from plait.codegen.cpu.scope import Scope
from plait.codegen.cpu.unit import KernelCode, KernelText
from plait.codegen.llvm import Val
from plait.codegen.target import Target
from plait.index import Index
from plait.ir import Value
from plait.kernel.loops import as_stores, simplify_loops, trips
from plait.kernel.nodes import Effect, Kernel, Load, Reduce, Rewriting, Store, walk
from plait.kernel.plan import Launch, Step, reads
from plait.system import cache_bytes

_MOST_SCRATCH_BYTES = 512 << 10  # It lives on the stack.
_MOST_ROWS = 48
_LEAST_ROWS_PER_EXTRA = 4
_SHORTEST_ROW = 64
_FEWEST_STRIPS = 8


class _Reach(NamedTuple):
    """Row r of a kernel reads rows `r + before` to `r + after` of the stage before it."""

    before: int
    after: int
    row_bytes: int


def in_strips(steps: Sequence[Step], results: Sequence[Value]) -> list[Step]:
    readers = Counter([*results, *(value for step in steps for value in reads(step))])
    joined: list[Step] = []
    for step in steps:
        last = joined[-1] if joined else None
        is_private = isinstance(last, Launch) and [readers[x] for x in last.makes] == [1]
        if (
            is_private
            and isinstance(last, Launch)
            and isinstance(step, Launch)
            and (both := _joined(last, step))
        ):
            joined[-1] = both
        else:
            joined.append(step)
    return joined


def _joined(first: Launch, second: Launch) -> Launch | None:
    (between,) = first.makes
    if between not in second.buffers or between.tensor.nbytes < 2 * cache_bytes(2):
        return None
    scratch = -1 - len(first.kernel.stages)
    buffers = tuple([x for x in dict.fromkeys(second.buffers + first.buffers) if x is not between])

    def renumbered(kernel: Kernel, launch: Launch) -> Kernel:
        numbers = [scratch if x is between else buffers.index(x) for x in launch.buffers]
        return _renumbered(simplify_loops(kernel), lambda n: numbers[n] if n >= 0 else n)

    stages = [renumbered(kernel, first) for kernel in (*first.kernel.stages, first.kernel)]
    kernel = renumbered(second.kernel, second)._replace(stages=tuple(stages))
    if len(stages[-1].stores) != 1 or _strip_rows(kernel) is None:
        return None
    return replace(second, kernel=kernel, buffers=buffers, ops=first.ops + second.ops)


def _renumbered(kernel: Kernel, number: Callable[[int], int]) -> Kernel:
    rewriting = Rewriting()
    for node in walk(kernel.stores):
        new = rewriting.rebuild(node)
        if isinstance(new, Load):
            new = Load(new.element, number(new.buffer), new.address, new.guard)
        elif isinstance(new, Store):
            new = new.to(tuple(map(number, new.buffers)))
        rewriting.done[node] = new
    return Kernel(kernel.loops, as_stores(rewriting.done[x] for x in kernel.stores), kernel.ordered)


def _reaches(kernel: Kernel) -> list[_Reach] | None:
    """How far each step reaches into the one before; None if some step is no stencil."""
    steps, reaches = [*kernel.stages, kernel], []
    if not all(map(_is_by_rows, steps)):
        return None
    for stage, reader in zip(kernel.stages, steps[1:], strict=True):
        (store,) = stage.stores
        stride = store.address.weight(stage.loops[0])
        loads = [
            x for x in walk(reader.stores) if isinstance(x, Load) and x.buffer == store.buffers[0]
        ]
        own, *read = [
            address - Index.of(step.loops[0]) * stride
            for step, address in [(stage, store.address), *((reader, x.address) for x in loads)]
        ]
        if not read or own.low != 0 or own.high != stride - 1:
            return None
        before, after = min(x.low for x in read) // stride, max(x.high for x in read) // stride
        reaches.append(_Reach(before, after, stride * store.element.dtype.itemsize))
    return reaches


def _is_by_rows(kernel: Kernel) -> bool:
    stores = kernel.stores
    return (
        trips(kernel.loops[1:]) >= _SHORTEST_ROW
        and all(x.effect is Effect.WRITE and kernel.loops[0] in x.address.variables for x in stores)
        and not any(
            isinstance(x, Reduce) and (x.is_product or kernel.loops[0] in x.loops)
            for x in walk(stores)
        )
    )


def _strip_rows(kernel: Kernel) -> int | None:
    """The height of a strip, if one fits in the cache and repeats little."""
    if (reaches := _reaches(kernel)) is None:
        return None
    extra = sum(reach.after - reach.before for reach in reaches)
    room = min(_MOST_SCRATCH_BYTES, cache_bytes(2) // 2)
    fitting = room // sum(reach.row_bytes for reach in reaches) - extra
    rows = min(_MOST_ROWS, fitting, kernel.loops[0].extent // _FEWEST_STRIPS)
    return rows if rows >= max(1, _LEAST_ROWS_PER_EXTRA * extra) else None


def emit_strips(kernel: Kernel, target: Target) -> KernelText:
    reaches, rows = _reaches(kernel), _strip_rows(kernel)
    assert reaches is not None and rows is not None
    steps = [*kernel.stages, kernel._replace(stages=())]
    schedules = [schedule_nest(step._replace(ordered=frozenset(step.loops[:1]))) for step in steps]
    code = KernelCode(target, [node for schedule in schedules for node in schedule.kernel.nodes()])

    def strip(number: Val) -> None:
        bounds = [code.part(number, rows, kernel.loops[0].extent)]
        height = rows
        for stage, reach in reversed(list(zip(kernel.stages, reaches, strict=True))):
            (start, stop), height = bounds[0], height + reach.after - reach.before
            start = code.intrinsic("smax", start + reach.before, 0)
            stop = code.intrinsic("smin", stop + reach.after, code.size(stage.loops[0].extent))
            bounds.insert(0, (start, stop))
            scratch = code.stack(height * reach.row_bytes)
            code.place(stage.stores[0].buffers[0], code.offset(scratch, start * -reach.row_bytes))
        for schedule, own in zip(schedules, bounds, strict=True):
            emit_loops(Scope(code, worth_keeping(schedule.kernel)), schedule, own)

    tasks = code.each_task([-(-kernel.loops[0].extent // rows)], strip)
    return code.done(tasks, sum(schedule.cycles for schedule in schedules))
