"""Carries out a kernel's stores at one place in its loops."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from plait.backend.codegen.elements.intrinsics import any_lane
from plait.backend.codegen.folding import State, combine
from plait.backend.codegen.llvm import Val, suffix
from plait.backend.cpu import memory
from plait.backend.cpu.interleaving import MOST_SHUFFLED_FIELDS
from plait.backend.cpu.scope import Scope
from plait.backend.cpu.values import Fold, evaluate, guard_of
from plait.backend.kernel.analysis import needed_before
from plait.backend.kernel.nodes import TRUE, Effect, Loops, Store
from plait.index.extents import bound


def emit_stores(scope: Scope, stores: Sequence[Store]) -> None:
    """Compute the stores' values, and then write them, neighbours together."""
    # Everything is computed before anything is written, so an output may reuse an input's memory.
    evaluate(scope, [x for s in stores if s.effect is not Effect.SCAN for x in s.children])
    neighbours: dict[object, list[Store]] = defaultdict(list)
    scans: dict[tuple[Loops, int], list[Store]] = defaultdict(list)
    for store in stores:
        if store.effect is Effect.SCAN:
            scans[store.scan.loops, scope.lanes_of(store.scan)].append(store)
        elif store.effect is Effect.RAISE:
            _emit_raise(scope, store)
        else:
            neighbours[store.buffers, store.address.terms].append(store)
    for group in scans.values():
        _emit_scans(scope, group)
    for group in neighbours.values():
        group.sort(key=lambda store: bound(store.address.constant))
        if _are_interleaved(scope, group):
            first, values = group[0], [scope.values[store.values[0]] for store in group]
            memory.write_record(scope, first.buffers[0], first.address, values, first.element)
        else:
            for store in group:
                _emit_store(scope, store)


def _are_interleaved(scope: Scope, group: Sequence[Store]) -> bool:
    """Whether together the stores fill consecutive addresses, as the channels of a pixel do."""
    first = group[0].address
    return (
        (scope.mask is None or len(group) <= MOST_SHUFFLED_FIELDS)
        and scope.slope(first) == len(group) > 1
        and all(store.effect is Effect.WRITE and store.guard is TRUE for store in group)
        and all(store.address == first + n for n, store in enumerate(group))
    )


def _emit_scans(scope: Scope, stores: Sequence[Store]) -> None:
    """Write running totals that share their loops."""

    def write_totals(inner: Scope, totals: State) -> None:
        remaining = iter(totals)
        for store in stores:
            _write(inner, store, [next(remaining) for _ in store.values])

    places = [lookup.source for store in stores for lookup in store.address.lookups]
    evaluate(scope, [*places, *(x for s in stores for x in (s.guard, *needed_before(s.scan)))])
    Fold(scope, tuple([store.scan for store in stores]), write_totals).run()


def _emit_raise(scope: Scope, store: Store) -> None:
    """Raise a maximum in memory, atomically, where the guard holds.

    The guard seldom holds in any lane, so only its test needs to be quick.
    """
    code, value, guard = scope.code, scope.values[store.values[0]], scope.values[store.guard]
    if scope.mask is not None and scope.vector in store.variables:
        guard &= scope.mask
    pointer = memory.pointer_to(scope, store.buffers[0], store.address, value.scalar)
    with code.when(any_lane(guard)):
        most = code.select(guard, value, 0)
        if most.lanes > 1:
            most = code.call(f"llvm.vector.reduce.umax.{suffix(most)}", [most], most.scalar)
        code.emit(f"atomicrmw umax {pointer}, {most} monotonic", most.scalar)


def _emit_store(scope: Scope, store: Store) -> None:
    values = [scope.values[node] for node in store.values]
    if store.combiner is not None:
        places = zip(store.buffers, store.values, strict=True)
        olds = [memory.read(scope, n, store.address, node.element, None) for n, node in places]
        values = combine(store.combiner, olds, values)
    _write(scope, store, values)


def _write(scope: Scope, store: Store, values: Sequence[Val]) -> None:
    for buffer, node, value in zip(store.buffers, store.values, values, strict=True):
        memory.write(
            scope, buffer, store.address, value, node.element, guard_of(scope, store.guard)
        )
