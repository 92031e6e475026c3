"""Finds the accesses that one instruction can serve: those within the same 16 aligned bytes."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from plait.backend.cuda.unit import WIDEST_ACCESS
from plait.backend.kernel.loops import TileCounter
from plait.backend.kernel.nodes import TRUE, Load, Rewriting, Store, Within
from plait.index import Index, Var, ceil_div
from plait.index.extents import common_divisor, constant_term, is_multiple


class LoadedLane(NamedTuple):
    """One lane of a load, and where it lies in a `VectorLoad`."""

    load: Load
    lane: int
    place: int


class VectorLoad(NamedTuple):
    """One instruction for a run of adjacent elements, from a multiple of their number on.

    Some of them may not be wanted.
    """

    length: int
    parts: list[LoadedLane]


def vector_loads(loads: Iterable[Load], variable: Var | None, lanes: int) -> list[VectorLoad]:
    """The instructions that hold every lane of the loads, where the lanes lie along `variable`."""
    found: dict[Hashable, list[LoadedLane]] = defaultdict(list)
    for load in loads:
        for key, part in _keyed_lanes(load, variable, lanes if variable in load.variables else 1):
            found[key].append(part)
    return list(map(_shortest_load, found.values()))


def _keyed_lanes(
    load: Load, variable: Var | None, lanes: int
) -> Iterator[tuple[Hashable, LoadedLane]]:
    """Each lane, after what tells its run from others."""
    if load.guard is TRUE and (addresses := _in_each_lane(load.address, variable, lanes)):
        longest = WIDEST_ACCESS // load.element.dtype.itemsize
        for lane, address in enumerate(addresses):
            offset = constant_term(address.constant)
            steps = [address.constant - offset, *[weight for _, weight in address.terms]]
            place = offset % functools.reduce(common_divisor, steps, longest)
            yield (load.buffer, address - place), LoadedLane(load, lane, place)
    elif is_wide(load, variable, lanes):
        yield from ((load, LoadedLane(load, lane, lane)) for lane in range(lanes))
    else:
        yield from (((load, lane), LoadedLane(load, lane, 0)) for lane in range(lanes))


def _shortest_load(parts: list[LoadedLane]) -> VectorLoad:
    places = [part.place for part in parts]
    length = 1 << (min(places) ^ max(places)).bit_length()
    return VectorLoad(length, [part._replace(place=part.place % length) for part in parts])


def is_wide(access: Load | Store, variable: Var | None, lanes: int) -> bool:
    """Whether an access's own lanes are exactly one run, and are guarded alike."""
    guard = access.guard
    is_guarded_alike = variable not in guard.variables or (
        isinstance(guard, Within)
        and is_multiple(guard.limit, lanes)
        and _is_aligned_run(guard.index, variable, lanes)
    )
    moved = access.values if isinstance(access, Store) else [access]
    fits = all(lanes * x.element.dtype.itemsize <= WIDEST_ACCESS for x in moved)
    return fits and is_guarded_alike and _is_aligned_run(access.address, variable, lanes)


def _is_aligned_run(index: Index, variable: Var | None, lanes: int) -> bool:
    """Whether the lanes' indices count up by one from a multiple of their number."""
    each = _in_each_lane(index, variable, lanes)
    is_aligned = bool(each) and each[0] % lanes == Index()
    return is_aligned and all(x == each[0] + lane for lane, x in enumerate(each))


@functools.lru_cache(1024)
def _in_each_lane(index: Index, variable: Var | None, lanes: int) -> tuple[Index, ...]:
    """The index in terms of the number of its group of lanes. Empty if only the data can tell."""
    if variable is None or lanes == 1:
        return (index,)
    if any(variable in lookup.variables for lookup in index.lookups):
        return ()
    group = Index.of(TileCounter(ceil_div(variable.extent, lanes)))
    return tuple([Rewriting({variable: group * lanes + n}).index(index) for n in range(lanes)])
