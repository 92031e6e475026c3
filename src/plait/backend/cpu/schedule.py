"""Chooses a loop nest's form by estimated cost: what to unroll, and which loop fills the lanes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from plait.backend.costs import CpuCostModel, weight
from plait.backend.cpu.estimates import MOST_LANES, load_cost, nest_cost, vectorised
from plait.backend.cpu.interleaving import MOST_FIELDS, MOST_SHUFFLED_FIELDS
from plait.backend.cpu.unit import MOST_TASK_CYCLES
from plait.backend.kernel.analysis import Neighbours, distance, slope, varying
from plait.backend.kernel.loops import (
    is_short,
    most_trips,
    reshaped_nests,
    several_at_once,
    simplify_loops,
    unroll_last_loop,
    unroll_reductions,
)
from plait.backend.kernel.nodes import TRUE, Apply, Effect, Kernel, Load, Loops, Node, Reduce
from plait.index import Var
from plait.index.extents import least

_LEAST_TUNED_CYCLES = 2000.0  # A quicker kernel never earns back the search for a better form.
_LEAST_GAIN = 1.15  # Unrolling must be this many times quicker, since it takes longer to compile.
_LEAST_SERIAL_GAIN = 1.5  # A form that makes one task must be so many times quicker on one core.
# A reduction is written out if it has at most the trips of a 3 x 3 x 3 window, and then at most so
# many nodes. They and the next limit bound compile time.
_MOST_UNROLLED_TRIPS, _MOST_UNROLLED_NODES = 27, 400
_MOST_UNROLLED_WEIGHT = 900.0  # Of a kernel whose last loops are written out.
_FEWEST_TRIPS_LEFT = 16  # Outside those loops. Fewer would starve the lanes and the threads.
_MOST_TRANSPOSED_LOADS = 2  # Each takes a tile on the stack, and the tiles must stay in the cache.
_SHORTEST_TILE_SIDE = 8  # In trips. With fewer, most of a transposed square would be masked.
# Rows run side by side if there are so many, and if they are shorter than so many trips. A longer
# row has enough partial sums of its own in flight.
_FEWEST_ROWS, _LONG_ROW = 32, 128
_WEIGHT_OF_A_DOT = 12.0  # A body as light as a dot product's mostly waits, so four rows share it.
_MOST_SIDE_BY_SIDE_WEIGHT = 240.0  # Of all the rows together, so that their values fit registers.
_LEAST_CYCLES_PER_WEIGHT = 600.0  # What a kernel must run for, to earn a longer compilation.
_LEAST_KEEPING_GAIN = 2  # How many times dearer a node must be than storing it and loading it.
_LONGEST_KEPT_ROW = 8192  # In elements. So many floats fill a first cache of 32 KiB.


class NestSchedule(NamedTuple):
    """A loop nest in its final form, and the loop that fills its lanes."""

    kernel: Kernel
    vector: Var | None  # With none, reductions may still fill the lanes with their own loops.
    cycles: float
    transposed_along: Var | None = (
        None  # If tiles are transposed, the loop that their loads follow.
    )

    def summary(self, name: Callable[..., str]) -> str:
        lanes = (
            f"{name(self.vector)} fills the lanes" if self.vector else "only reductions have lanes"
        )
        tiles = (
            f", from tiles read along {name(self.transposed_along)}"
            if self.transposed_along
            else ""
        )
        return f"{lanes}{tiles}; about {self.cycles:,.0f} cycles"


@functools.lru_cache(16)  # Choosing an input's layout asks first.
def schedule_nest(kernel: Kernel, costs: CpuCostModel) -> NestSchedule:
    """The cheapest form of a nest that is no product and no stencil."""
    best = _with_best_vector(kernel, costs)
    for other in _alternatives(kernel, costs) if best.cycles > _LEAST_TUNED_CYCLES else ():
        if other.cycles * _LEAST_GAIN < best.cycles:
            best = other
    return _with_rows_side_by_side(best)


def _with_rows_side_by_side(schedule: NestSchedule) -> NestSchedule:
    """The schedule with several rows to a trip, if that fills their waits.

    Each step of a short row's reduction, or of a running total, waits for the one before.
    """
    kernel, nodes = schedule.kernel, schedule.kernel.nodes()
    reduces = [x for x in nodes if isinstance(x, Reduce) and schedule.vector not in x.variables]
    rows = [v for v in kernel.loops if reduces and all(v in x.variables for x in reduces)]
    effects = {store.effect for store in kernel.stores}
    if (
        not rows
        or least(rows[-1].extent) < _FEWEST_ROWS
        or kernel.ordered
        or Effect.COMBINE in effects
    ):
        return schedule
    size, longest = sum(map(_weight, nodes)), max(most_trips(reduce.loops) for reduce in reduces)
    if Effect.SCAN in effects or (size <= _WEIGHT_OF_A_DOT and longest < 4 * _LONG_ROW):
        count = 4
    else:
        count = 2 if longest < _LONG_ROW else 1
    pays = schedule.cycles > size * _LEAST_CYCLES_PER_WEIGHT
    if count == 1 or not pays or count * size > _MOST_SIDE_BY_SIDE_WEIGHT:
        return schedule
    return schedule._replace(kernel=several_at_once(kernel, rows[-1], count))


def _alternatives(kernel: Kernel, costs: CpuCostModel) -> Iterator[NestSchedule]:
    """Other forms to price: with reductions or last loops written out, or with transposed tiles."""
    flat = unroll_reductions(kernel, _MOST_UNROLLED_TRIPS, _MOST_UNROLLED_NODES)
    if flat != kernel:
        flat = simplify_loops(flat)
        yield _with_best_vector(flat, costs)
    nodes = flat.nodes()
    unrolled = flat
    while unrolled.loops and _can_unroll(unrolled, flat.loops[len(unrolled.loops) - 1 :]):
        unrolled = unroll_last_loop(unrolled)
        yield _with_best_vector(simplify_loops(unrolled), costs)
    is_plain = all(store.effect is Effect.WRITE for store in flat.stores)
    if (
        is_plain
        and flat.loops
        and not flat.ordered
        and not any(isinstance(node, Reduce) for node in nodes)
    ):
        for nest in (flat, *reshaped_nests(flat)):
            yield from _transposings(nest, costs)


def _can_unroll(kernel: Kernel, unrolled: Loops) -> bool:
    """Whether the last loop can be written out, which would make it all of the `unrolled` ones."""
    last = kernel.loops[-1]
    if not is_short(unrolled, MOST_FIELDS) or last in kernel.ordered:
        return False
    if most_trips(kernel.loops[:-1]) < _FEWEST_TRIPS_LEFT:
        return False
    sizes = [_weight(x) * (last.extent if last in x.variables else 1) for x in kernel.nodes()]
    return sum(sizes) <= _MOST_UNROLLED_WEIGHT


def _weight(node: Node) -> float:
    return max(1.0, weight(node.kind, node.element)) if isinstance(node, Apply) else 1.0


def _transposings(kernel: Kernel, costs: CpuCostModel) -> Iterator[NestSchedule]:
    """A schedule for each loop along which tiles could be read, and then transposed."""
    *rows, column = kernel.loops
    if any(store.variables != frozenset(kernel.loops) for store in kernel.stores):
        return
    for row in rows:
        loads = transposed_loads(kernel, column, row)
        if loads and min(row.bound, column.bound) >= _SHORTEST_TILE_SIDE:
            vector, neighbours = vectorised(kernel.stores, column, costs), Neighbours(loads)
            gathers = sum(load_cost(load, vector, (), neighbours, costs) for load in loads)
            saved = (gathers - len(loads) * costs.transpose) * vector.repeats(kernel.loops)
            cycles = nest_cost(kernel.stores, kernel.loops, vector, costs) - saved
            yield NestSchedule(kernel, column, cycles, row)


def transposed_loads(kernel: Kernel, column: Var, row: Var) -> list[Load]:
    """The loads that jump as `column` moves, and are consecutive as `row` does."""
    loads = [
        node
        for node in kernel.nodes()
        if isinstance(node, Load)
        and node.guard is TRUE
        and node.variables == frozenset(kernel.loops)
        if slope(node.address, row) == 1
        and distance(slope(node.address, column)) > MOST_SHUFFLED_FIELDS
    ]
    return [load for load in loads if load.element.bits <= 64][:_MOST_TRANSPOSED_LOADS]


def _with_best_vector(kernel: Kernel, costs: CpuCostModel) -> NestSchedule:
    """The nest as it is, with the cheapest of its last three loops, or none, in the lanes."""
    choices = [*[v for v in reversed(kernel.loops) if _may_fill_lanes(kernel, v)][:3], None]
    options = [
        NestSchedule(
            kernel,
            v,
            nest_cost(kernel.stores, kernel.loops, vectorised(kernel.stores, v, costs), costs),
        )
        for v in choices
    ]
    best, trip_by_trip = min(options, key=lambda option: option.cycles), options[-1]
    # A task has at least `MOST_LANES` trips of the vector loop. Single trips stop sooner at Ctrl-C,
    # and can be shared among threads where there are few.
    if best.cycles > costs.handover and most_trips(kernel.loops) <= MOST_LANES:
        least_gain = _LEAST_SERIAL_GAIN
    elif best.cycles > MOST_TASK_CYCLES / 4 * most_trips(kernel.loops):
        least_gain = _LEAST_GAIN
    else:
        return best
    return trip_by_trip if trip_by_trip.cycles < least_gain * best.cycles else best


def _may_fill_lanes(kernel: Kernel, variable: Var) -> bool:
    """Whether a loop may be the vector loop.

    An ordered loop may, if it is the last and no two of its trips write to one place.
    """
    if variable not in kernel.ordered:
        return True
    is_last = variable is kernel.loops[-1]
    return is_last and all(slope(store.address, variable) == 1 for store in kernel.stores)


def worth_keeping(kernel: Kernel, costs: CpuCostModel) -> frozenset[Node]:
    """The costly parts of a reduction's row that a later loop over the same row needs again.

    In a softmax this is the exponential: the loop that sums it also saves it for the division.
    """
    reduces = [node for node in kernel.nodes() if isinstance(node, Reduce)]
    kept: set[Node] = set()
    for n, reduce in enumerate(reduces):
        if len(reduce.loops) != 1 or reduce.loops[0].bound > _LONGEST_KEPT_ROW:
            continue
        (row,) = reduce.loops
        own = set(varying(reduce.inputs, row))
        later = [x for other in reduces[n + 1 :] if other.loops == (row,) for x in other.inputs]
        users = [x for x in varying([*later, *kernel.stores], row) if x not in own]
        for node in {*later, *(child for user in users for child in user.children)} & own:
            vector = vectorised([node], row, costs)
            cycles = nest_cost([node], (row,), vector, costs, inner=True) / vector.repeats((row,))
            if cycles >= _LEAST_KEEPING_GAIN * (costs.store + costs.load):
                kept.add(node)
    return frozenset(kept)
