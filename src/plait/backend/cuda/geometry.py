"""Shares a kernel's loops among threads.

Each trip of the `grid` loops goes to a *team* of threads. The team shares out the trips of its
reductions, and those of the kernel's other loops. An elementwise kernel has teams of one; a softmax
has a team for each row. A thread may take several consecutive trips of a loop at once, its *lanes*,
so that it moves 16 bytes with one instruction.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from plait.backend.costs import weight
from plait.backend.cuda.accesses import is_wide, vector_loads
from plait.backend.cuda.memory import updates_atomically
from plait.backend.cuda.unit import THREADS, WARP, WIDEST_ACCESS
from plait.backend.kernel.analysis import needed_before, slope, varying
from plait.backend.kernel.loops import most_trips, trips
from plait.backend.kernel.nodes import (
    Apply,
    Effect,
    Kernel,
    Load,
    Loops,
    Node,
    Order,
    Reduce,
    Reduced,
    Store,
    walk,
)
from plait.index import Var
from plait.index.extents import is_multiple, least

ENOUGH_THREADS = 1 << 18  # About as many as a large GPU runs at once.
_BYTES_IN_FLIGHT = 32  # What each of them must be waiting for, to keep the memory busy.
_MOST_REPEATS = 4  # Trips of one thread. The loads of each hold registers until all have come.
_TRIPS_EACH = 16  # What a member takes of its row where there are plenty of rows.
_FEWEST_TRIPS_EACH = 4  # With fewer, a member spends most of its time meeting the others.
_FEWEST_COLUMNS = 8  # Threads that read side by side, so as to fill whole sectors of memory.
SCAN_STEPS = 4  # How many steps of a running total wait for memory together.
MOST_COPIED_WEIGHT = 3000.0  # Of a body times the copies that lanes and unrolling make of it.


class Geometry(NamedTuple):
    """How a kernel's loops are shared among teams, their members and their lanes."""

    grid: Loops
    lanes: int = 1  # Along the last of the grid's loops.
    members: int = 1  # Of a team: a power of two, up to a block.
    spacing: int = 1  # Between the thread numbers of a team's members: 1, or as wide as can be.
    row_lanes: int = 1  # Along the loops that a team shares.
    most_held: int = 0  # The most trips of such a loop that a member keeps in registers.
    repeats: int = 1  # How many teams' trips a thread takes, a block apart. Only for teams of one.

    @property
    def threads(self) -> int:
        teams = max(1, most_trips(self.grid) // self.lanes)
        return -(-teams // self.repeats) * self.members


def outer_reductions(stores: Sequence[Store]) -> list[Reduce]:
    """The reductions that are computed outside all others, and that are not scans."""

    def children(node: Node) -> Sequence[Node]:
        if isinstance(node, Store) and node.effect is Effect.SCAN:
            return needed_before(node.scan)
        return needed_before(node.reduce) if isinstance(node, Reduced) else node.children

    found = [node.reduce for node in walk(stores, children) if isinstance(node, Reduced)]
    return list(dict.fromkeys(found))


def only_writes(kernel: Kernel) -> bool:
    return all(store.effect is Effect.WRITE for store in kernel.stores)


def grid_loops(kernel: Kernel) -> Loops:
    """The loops that the reductions depend on, or else all whose trips may run in any order."""
    if only_writes(kernel) and (reduces := outer_reductions(kernel.stores)):
        return tuple([v for v in kernel.loops if any(v in r.variables for r in reduces)])
    is_unordered = all(map(updates_atomically, kernel.stores))
    return tuple([v for v in kernel.loops if is_unordered or v not in kernel.ordered])


def choose_geometry(kernel: Kernel) -> Geometry:
    """The geometry in which neighbouring threads read neighbouring elements."""
    grid, stores = grid_loops(kernel), kernel.stores
    if stores[0].effect is Effect.SCAN:
        return _scan_geometry(grid, stores[0])
    if not only_writes(kernel):
        return Geometry(grid)
    most_copies = int(MOST_COPIED_WEIGHT / max(1.0, weight_of(kernel)))
    rows = _shared_loops(kernel, grid)
    if not rows:
        lanes = _lanes([(grid[-1], stores)], most_copies, len(grid) == 1) if grid else 1
        return Geometry(grid, lanes, repeats=_repeats(kernel, lanes, most_copies // lanes))
    length = max(most_trips(loops) for loops, _ in rows)
    along = sum(_streams(roots, loops[-1], grid[-1:]) * most_trips(loops) for loops, roots in rows)
    down = sum(
        _streams(roots, v, loops) * most_trips(loops) for v in grid[-1:] for loops, roots in rows
    )
    if down > along and grid[-1].bound >= _FEWEST_COLUMNS:
        lanes = _lanes([(grid[-1], stores)], most_copies)
        # If there are several passes, a block takes few enough columns to find them in its cache.
        wanted = min(length // _TRIPS_EACH, THREADS // WARP) if len(rows) > 1 else 1
        members = _members(most_trips(grid) // lanes, length, wanted, THREADS // _FEWEST_COLUMNS)
        return Geometry(grid, lanes, members, THREADS // members)
    lanes = _lanes([(loops[-1], roots) for loops, roots in rows], most_copies)
    wanted = max(length // _TRIPS_EACH, min(length // lanes // 2, _FEWEST_COLUMNS)) if along else 1
    members = _members(most_trips(grid), length, wanted, THREADS)
    return Geometry(grid, 1, members, 1, lanes, min(2 * _TRIPS_EACH, most_copies))


def is_elementwise(kernel: Kernel) -> bool:
    return only_writes(kernel) and not any(isinstance(node, Reduce) for node in kernel.nodes())


def _repeats(kernel: Kernel, lanes: int, most_copies: int) -> int:
    """How many trips each thread takes.

    A thread that reads little takes several trips, whose loads it then waits for together.
    """
    if not is_elementwise(kernel):
        return 1
    loads = [node for node in kernel.nodes() if isinstance(node, Load)]
    streams = [load for load in loads if load.variables.issuperset(kernel.loops)]
    nbytes = lanes * sum(load.element.dtype.itemsize for load in streams)
    waves = least(trips(kernel.loops)) // lanes // ENOUGH_THREADS
    return max(1, min(_BYTES_IN_FLIGHT // max(1, nbytes), waves, most_copies, _MOST_REPEATS))


def _scan_geometry(grid: Loops, store: Store) -> Geometry:
    """The geometry of a running total.

    A warp takes a running total along a row together. Down columns, each thread is alone.
    """
    along = store.scan.loops  # Several, if it reads a transposed array as one row.
    is_row = slope(store.address, along[-1]) in (1, -1) or most_trips(grid) < _FEWEST_COLUMNS
    is_shared = is_row and store.scan.combiner.order is Order.ANY
    members = min(WARP, _power_of_two(most_trips(along) // SCAN_STEPS))
    return Geometry(grid, members=members if is_shared else 1)


def _shared_loops(kernel: Kernel, grid: Loops) -> list[tuple[Loops, Sequence[Node]]]:
    """Each nest of loops that a team would share, and what is computed inside it."""
    rest = tuple([v for v in kernel.loops if v not in grid])
    rows: list[tuple[Loops, Sequence[Node]]] = [
        (reduce.loops, reduce.inputs)
        for reduce in outer_reductions(kernel.stores)
        if reduce.combiner.order is not Order.FIXED
    ]
    return [(loops, roots) for loops, roots in [*rows, (rest, kernel.stores)] if loops]


def _members(teams: int, length: int, wanted: int, most: int) -> int:
    """The size of a team: about as many as are wanted, and more if the GPU would be idle."""
    filling = min(ENOUGH_THREADS // teams, length // _FEWEST_TRIPS_EACH)
    return min(most, _power_of_two(max(wanted, filling)))


def _power_of_two(number: int) -> int:
    return 1 << max(0, number - 1).bit_length()


def _accesses(roots: Iterable[Node], variable: Var) -> list[Load | Store]:
    return [node for node in varying(roots, variable) if isinstance(node, (Load, Store))]


def _streams(roots: Iterable[Node], variable: Var, others: Loops) -> int:
    """How many accesses are consecutive along `variable`, and are not repeated along `others`."""
    return sum(
        slope(access.address, variable) in (1, -1) and access.variables.issuperset(others)
        for access in _accesses(roots, variable)
    )


def _lanes(
    sweeps: Sequence[tuple[Var, Sequence[Node]]], most_copies: int, may_leave_tail: bool = False
) -> int:
    """The most lanes that save nearly half of the instructions that move memory."""
    accesses = [(variable, _accesses(roots, variable)) for variable, roots in sweeps]

    def instructions(lanes: int) -> int:
        return sum(
            _moves(moved, variable, lanes)
            if may_leave_tail or is_multiple(variable.extent, lanes)
            else _moves(moved, variable, 1) * lanes
            for variable, moved in accesses
        )

    sizes = [x.element.dtype.itemsize for _, moved in accesses for x in moved]
    lanes = WIDEST_ACCESS // max(sizes, default=WIDEST_ACCESS)
    while lanes > 1 and (
        lanes > most_copies or 2 * instructions(lanes) > (lanes + 1) * instructions(1)
    ):
        lanes //= 2
    return lanes


def _moves(accesses: Sequence[Load | Store], variable: Var, lanes: int) -> int:
    """How many instructions the accesses take."""
    runs = vector_loads([x for x in accesses if isinstance(x, Load)], variable, lanes)
    stores = [x for x in accesses if isinstance(x, Store)]
    return len(runs) + sum(1 if is_wide(x, variable, lanes) else lanes for x in stores)


def weight_of(kernel: Kernel) -> float:
    """Roughly how many instructions one trip takes, leaving out the trips of its reductions."""
    nodes = kernel.nodes()
    return sum(weight(x.kind, x.element) if isinstance(x, Apply) else 1.0 for x in nodes)
