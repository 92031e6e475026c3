"""Chooses a loop nest's form by estimated cost: what to unroll, and which loop fills the lanes."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import NamedTuple

from plait.backend.codegen.analysis import Neighbours, slope, varying
from plait.backend.cpu.estimates import LANES, load_cost, nest_cost, repeats
from plait.backend.cpu.interleaving import MOST_FIELDS, MOST_SHUFFLED_FIELDS
from plait.backend.cpu.unit import MOST_TASK_CYCLES
from plait.backend.kernel import costs
from plait.backend.kernel.loops import (
    reshaped_nests,
    several_at_once,
    simplify_loops,
    trips,
    unroll_last_loop,
    unroll_reductions,
)
from plait.backend.kernel.nodes import TRUE, Apply, Effect, Kernel, Load, Loops, Node, Reduce
from plait.index import Var

_TURN, _MOST_TRANSPOSED_LOADS = 5.0, 2
_LEAST_TUNED_COST = 2000.0
_LEAST_GAIN = 1.15  # Unrolling must win by this much, since it takes longer to compile.
_MOST_UNROLLED_TRIPS, _MOST_UNROLLED_NODES = 27, 400
_MOST_UNROLLED_SIZE = 900.0
_SIZE_OF_A_DOT, _MOST_SIDE_BY_SIDE_SIZE = 12.0, 240.0
_CYCLES_PER_INSTRUCTION = 600.0  # What a kernel must run for, to earn a longer compilation.
_FEWEST_ROWS, _LONG_ROW = 32, 128
_LEAST_KEPT_COST, _LONGEST_KEPT_ROW = 6.0, 8192


class NestSchedule(NamedTuple):
    kernel: Kernel
    vector: Var | None  # With none, reductions may still fill the lanes with their own loops.
    cycles: float
    transposed_along: Var | None = (
        None  # If tiles are transposed, the loop that their loads follow.
    )


@functools.lru_cache(16)  # Choosing an input's layout asks first.
def schedule_nest(kernel: Kernel) -> NestSchedule:
    best = _with_best_vector(kernel)
    for other in _alternatives(kernel) if best.cycles > _LEAST_TUNED_COST else ():
        if other.cycles * _LEAST_GAIN < best.cycles:
            best = other
    return _with_rows_side_by_side(best)


def _with_rows_side_by_side(schedule: NestSchedule) -> NestSchedule:
    """Each step of a short row's reduction, or of a running total, waits for the one before."""
    kernel, nodes = schedule.kernel, schedule.kernel.nodes()
    reduces = [x for x in nodes if isinstance(x, Reduce) and schedule.vector not in x.variables]
    rows = [v for v in kernel.loops if reduces and all(v in x.variables for x in reduces)]
    effects = {store.effect for store in kernel.stores}
    if not rows or rows[-1].extent < _FEWEST_ROWS or kernel.ordered or Effect.COMBINE in effects:
        return schedule
    size, longest = sum(map(_size, nodes)), max(trips(reduce.loops) for reduce in reduces)
    if Effect.SCAN in effects or (size <= _SIZE_OF_A_DOT and longest < 4 * _LONG_ROW):
        count = 4
    else:
        count = 2 if longest < _LONG_ROW else 1
    pays = schedule.cycles > size * _CYCLES_PER_INSTRUCTION
    if count == 1 or not pays or count * size > _MOST_SIDE_BY_SIDE_SIZE:
        return schedule
    return schedule._replace(kernel=several_at_once(kernel, rows[-1], count))


def _alternatives(kernel: Kernel) -> Iterator[NestSchedule]:
    flat = unroll_reductions(kernel, _MOST_UNROLLED_TRIPS, _MOST_UNROLLED_NODES)
    if flat != kernel:
        flat = simplify_loops(flat)
        yield _with_best_vector(flat)
    nodes = flat.nodes()
    unrolled = flat
    while unrolled.loops and _can_unroll(unrolled, flat.loops[len(unrolled.loops) - 1 :]):
        unrolled = unroll_last_loop(unrolled)
        yield _with_best_vector(simplify_loops(unrolled))
    is_plain = all(store.effect is Effect.WRITE for store in flat.stores)
    if (
        is_plain
        and flat.loops
        and not flat.ordered
        and not any(isinstance(node, Reduce) for node in nodes)
    ):
        for nest in (flat, *reshaped_nests(flat)):
            yield from _transposings(nest)


def _can_unroll(kernel: Kernel, unrolled: Loops) -> bool:
    """Whether the last loop can be written out, which would make it all of the `unrolled` ones."""
    last = kernel.loops[-1]
    if trips(unrolled) > MOST_FIELDS or last in kernel.ordered:
        return False
    if trips(kernel.loops[:-1]) < LANES:  # Too little would be left for the lanes and the threads.
        return False
    sizes = [_size(x) * (last.extent if last in x.variables else 1) for x in kernel.nodes()]
    return sum(sizes) <= _MOST_UNROLLED_SIZE


def _size(node: Node) -> float:
    return max(1.0, costs.op_cost(node.kind, node.element)) if isinstance(node, Apply) else 1.0


def _transposings(kernel: Kernel) -> Iterator[NestSchedule]:
    *rows, column = kernel.loops
    if any(store.variables != frozenset(kernel.loops) for store in kernel.stores):
        return
    for row in rows:
        loads = transposed_loads(kernel, column, row)
        if loads and min(row.extent, column.extent) >= LANES // 2:
            cycles = nest_cost(kernel.stores, kernel.loops, column)
            saved = sum(load_cost(x, column, (), Neighbours(loads)) - _TURN for x in loads)
            yield NestSchedule(kernel, column, cycles - saved * repeats(kernel.loops, column), row)


def transposed_loads(kernel: Kernel, column: Var, row: Var) -> list[Load]:
    """The loads that jump as `column` moves, and are consecutive as `row` does."""
    loads = [
        node
        for node in kernel.nodes()
        if isinstance(node, Load)
        and node.guard is TRUE
        and node.variables == frozenset(kernel.loops)
        if slope(node.address, row) == 1
        and abs(slope(node.address, column) or 0) > MOST_SHUFFLED_FIELDS
    ]
    return [load for load in loads if load.element.bits <= 64][:_MOST_TRANSPOSED_LOADS]


def _with_best_vector(kernel: Kernel) -> NestSchedule:
    choices = [*[v for v in reversed(kernel.loops) if _may_fill_lanes(kernel, v)][:3], None]
    options = [NestSchedule(kernel, v, nest_cost(kernel.stores, kernel.loops, v)) for v in choices]
    best, trip_by_trip = min(options, key=lambda option: option.cycles), options[-1]
    # A task has at least a vector of trips. If those are very long, single trips stop sooner.
    is_long = best.cycles > MOST_TASK_CYCLES / 4 * trips(kernel.loops)
    return trip_by_trip if is_long and trip_by_trip.cycles < _LEAST_GAIN * best.cycles else best


def _may_fill_lanes(kernel: Kernel, variable: Var) -> bool:
    """An ordered loop may, if it is the last and no two of its trips write to one place."""
    if variable not in kernel.ordered:
        return True
    is_last = variable is kernel.loops[-1]
    return is_last and all(slope(store.address, variable) == 1 for store in kernel.stores)


def worth_keeping(kernel: Kernel) -> frozenset[Node]:
    """The costly parts of a reduction's row that a later loop over the same row needs again.

    In a softmax this is the exponential: the loop that sums it also saves it for the division.
    """
    reduces = [node for node in kernel.nodes() if isinstance(node, Reduce)]
    kept: set[Node] = set()
    for n, reduce in enumerate(reduces):
        if len(reduce.loops) != 1 or reduce.loops[0].extent > _LONGEST_KEPT_ROW:
            continue
        (row,) = reduce.loops
        own = set(varying(reduce.inputs, row))
        later = [x for other in reduces[n + 1 :] if other.loops == (row,) for x in other.inputs]
        users = [x for x in varying([*later, *kernel.stores], row) if x not in own]
        for node in {*later, *(child for user in users for child in user.children)} & own:
            cost = nest_cost([node], (row,), row, inner=True)
            if cost >= _LEAST_KEPT_COST * repeats((row,), row):
                kept.add(node)
    return frozenset(kept)
