"""Gives one thread several trips of a loop, where they share loads or arithmetic."""

from __future__ import annotations

from plait.backend.cuda.geometry import (
    ENOUGH_THREADS,
    MOST_COPIED_WEIGHT,
    is_elementwise,
    only_writes,
    outer_reductions,
    weight_of,
)
from plait.backend.kernel.analysis import slope
from plait.backend.kernel.group import SHORT_LOOP
from plait.backend.kernel.loops import (
    as_stores,
    is_short,
    most_trips,
    simplify_loops,
    unroll_last_loop,
)
from plait.backend.kernel.nodes import (
    Kernel,
    Load,
    Position,
    all_of,
    lookup,
    loops_over,
    substitute,
    within,
)
from plait.index import ceil_div
from plait.index.extents import is_multiple, least
from plait.ir.types import I64

# For one thread. A 3 x 3 stencil then loads half as much; more rows need more registers.
_BAND_ROWS = 4
_MOST_LOADS_LEFT = 0.8  # The share of a band's loads above which it does not pay.


def unrolled(kernel: Kernel) -> Kernel:
    """The kernel with several trips to each thread, if that saves loads or passes."""
    if len(kernel.loops) < 2 or not only_writes(kernel):
        return kernel
    return _in_bands(kernel) if is_elementwise(kernel) else _with_last_loop_written_out(kernel)


def with_fields_together(kernel: Kernel) -> Kernel:
    """The kernel with a whole record, such as a pixel's channels, to each thread.

    Each record is then read once, where it would be read again for each field.
    """
    if len(kernel.loops) < 2 or not is_elementwise(kernel):
        return kernel
    loads = [node for node in kernel.nodes() if isinstance(node, Load)]
    for field in kernel.loops:
        if (
            not is_short([field], SHORT_LOOP)
            or field.extent * weight_of(kernel) > MOST_COPIED_WEIGHT
        ):
            continue
        *others, last = [v for v in kernel.loops if v is not field]
        along = others if field is kernel.loops[-1] else [*others, last]
        records = [x.address for x in loads if slope(x.address, field) in (1, -1)]
        if any(slope(address, v) == field.extent for address in records for v in along):
            return unroll_last_loop(kernel._replace(loops=(*others, last, field)))
    return kernel


def _with_last_loop_written_out(kernel: Kernel) -> Kernel:
    """The kernel without its short last loop, so that the reductions inside it run together."""
    copies = kernel.loops[-1].extent
    fits = (
        is_short(kernel.loops[-1:], SHORT_LOOP) and copies * weight_of(kernel) <= MOST_COPIED_WEIGHT
    )
    if not fits or not outer_reductions(kernel.stores):
        return kernel
    return simplify_loops(unroll_last_loop(kernel))


def _in_bands(kernel: Kernel) -> Kernel:
    """The stencil with a few rows to each thread, which reads the rows around them only once."""
    *outer, row, column = kernel.loops
    is_large = (
        most_trips(kernel.loops) >= _BAND_ROWS * ENOUGH_THREADS
        and least(row.extent) >= 4 * _BAND_ROWS
    )
    if not is_large or 2 * _BAND_ROWS * weight_of(kernel) > MOST_COPIED_WEIGHT:
        return kernel
    bands, (band,) = loops_over([ceil_div(row.extent, _BAND_ROWS)], kernel.loops)
    own = first = band * _BAND_ROWS
    # The last band moves up, and writes only the rows that are left.
    if not is_multiple(row.extent, _BAND_ROWS):
        first = lookup(Position(I64, own), 0, row.extent - _BAND_ROWS, 0)
    stores = []
    for n in range(_BAND_ROWS):
        is_own = within(first + n - own, _BAND_ROWS)
        for store in as_stores(substitute(kernel.stores, {row: first + n})):
            guard = all_of([store.guard, is_own])
            stores.append(store.rebuilt((guard, *store.values), store.indices))
    banded = Kernel((*outer, *bands, column), as_stores(stores))
    is_everywhere = all(row in store.variables for store in kernel.stores)
    pays = _streams(banded) < _MOST_LOADS_LEFT * _BAND_ROWS * _streams(kernel)
    return banded if is_everywhere and pays else kernel


def _streams(kernel: Kernel) -> int:
    """How many loads move with both the row and the column."""
    loads = [node for node in kernel.nodes() if isinstance(node, Load)]
    return sum(load.variables.issuperset(kernel.loops[-2:]) for load in loads)
