"""Loads and stores, each in the cheapest form that its stride across the lanes allows."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from plait.backend.codegen.elements import from_memory, memory_scalar, to_memory
from plait.backend.codegen.elements.intrinsics import has_avx512
from plait.backend.codegen.llvm import Val, bits_of
from plait.backend.cpu.interleaving import (
    MOST_FIELDS,
    MOST_SHUFFLED_FIELDS,
    read_fields,
    read_pixels,
    write_fields,
)
from plait.backend.cpu.scope import SavedRow, Scope
from plait.backend.cpu.unit import ZERO_BYTES
from plait.backend.kernel.analysis import distance
from plait.backend.kernel.nodes import BufferId, Load
from plait.index import Index
from plait.index.extents import constant_term, is_fixed
from plait.ir import ElementType


def read_record(scope: Scope, load: Load, guard: Val | None) -> dict[Load, Val]:
    """The load's value, and those of its neighbours if they come at little more cost."""
    code, element, slope = scope.code, load.element, scope.slope(load.address)
    step = abs(slope) if slope is not None and is_fixed(slope) else 0
    record = code.neighbours.around(load, min(step, scope.lanes, MOST_FIELDS))
    is_masked = scope.mask is not None or (guard is not None and guard.lanes > 1)
    fits = guard is None or scope.lanes * step * element.dtype.itemsize <= ZERO_BYTES
    is_transposed = step > MOST_SHUFFLED_FIELDS and len(record) > 1 and not is_masked
    if not (fits and (1 < step <= MOST_SHUFFLED_FIELDS or is_transposed)):
        return {load: read(scope, load.buffer, load.address, element, guard)}
    fields = [field.address.constant - record[0].address.constant for field in record]
    if slope == 3 and guard is None and _is_widened_pixel(scope, load):
        pointer = pointer_to(scope, load.buffer, record[0].address, "i8")
        values = [from_memory(x, element) for x in read_pixels(pointer, scope.lanes, fields)]
    else:
        values = _read_along(scope, load.buffer, record[0].address, element, guard, fields)
    return dict(zip(record, values, strict=True))


def _is_widened_pixel(scope: Scope, load: Load) -> bool:
    fits = load.element.bits == 8 and scope.lanes >= 8 and scope.mask is None
    users = (node for node in scope.code.nodes if load in node.operands)
    return fits and not has_avx512(scope.code) and all(x.element.bits >= 32 for x in users)


def _read_along(
    scope: Scope,
    buffer: BufferId,
    address: Index,
    element: ElementType,
    guard: Val | None,
    fields: Sequence[int],
) -> list[Val]:
    """Fields from `address` on, which moves evenly from lane to lane, forwards or backwards."""
    scalar, step = memory_scalar(element), scope.slope(address)
    assert step
    pointer, mask = _guarded(
        scope, _lowest(scope, buffer, address, scalar, step), scope.mask, guard
    )
    if step < 0 and mask is not None:
        mask = _reversed(mask)
    values = read_fields(pointer, scalar, scope.lanes, abs(step), fields, mask)
    return [from_memory(_reversed(x) if step < 0 else x, element) for x in values]


def read(
    scope: Scope, buffer: BufferId, address: Index, element: ElementType, guard: Val | None
) -> Val:
    """The element in each lane. Where `guard` is false, no memory of the buffer is touched."""
    code, scalar, step = scope.code, memory_scalar(element), scope.slope(address)
    if step in (1, -1):
        return _read_along(scope, buffer, address, element, guard, [0])[0]
    if step == 0:
        pointer, _ = _guarded(scope, pointer_to(scope, buffer, address, scalar), None, guard)
        return from_memory(code.load(pointer, scalar), element)
    mask = _both(scope.mask, guard, scope.lanes)
    if places := _lane_by_lane(scope, buffer, address, scalar, mask):
        return from_memory(code.gathered([code.load(place, scalar) for place in places]), element)
    pointers = _each_lane(scope, buffer, address, scalar)
    return from_memory(code.load(pointers, scalar, scope.lanes, mask), element)


def write(
    scope: Scope,
    buffer: BufferId,
    address: Index,
    value: Val,
    element: ElementType,
    guard: Val | None,
) -> None:
    """Store each lane of the value where the guard holds, by the cheapest instructions."""
    code, step = scope.code, scope.slope(address)
    lanes, mask = (1, None) if step == 0 else (scope.lanes, scope.mask)
    stored = to_memory(value, element).splat(lanes)
    is_uniform = guard is not None and guard.lanes == 1
    mask = mask if is_uniform else _both(mask, guard, lanes)
    if step == -1:
        stored, mask = _reversed(stored), None if mask is None else _reversed(mask)
    if step is not None and distance(step) <= 1:
        places = [_lowest(scope, buffer, address, stored.scalar, step)]
    else:
        places = _lane_by_lane(scope, buffer, address, stored.scalar, mask)
        places = places or [_each_lane(scope, buffer, address, stored.scalar)]
    is_whole = mask is None and step == 1 and lanes * stored.bits >= 8 * code.target.vector_bytes
    with code.when(guard) if guard is not None and is_uniform else contextlib.nullcontext():
        if len(places) > 1:
            for lane, place in enumerate(places):
                code.store(code.shuffle(stored, [lane]), place)
        elif is_whole and buffer in code.uncached:
            code.store_past_caches(stored, places[0], code.target.vector_bytes)
        else:
            code.store(stored, places[0], mask)


def write_record(
    scope: Scope, buffer: BufferId, address: Index, values: Sequence[Val], element: ElementType
) -> None:
    """Write `values[n]` at `address + n`, where the address moves by `len(values)` a lane."""
    fields = [to_memory(value, element).splat(scope.lanes) for value in values]
    write_fields(pointer_to(scope, buffer, address, fields[0].scalar), fields, scope.mask)


def read_row(scope: Scope, row: SavedRow, element: ElementType) -> Val:
    """The scope's lanes of a saved row."""
    scalar = memory_scalar(element)
    lanes, mask = (scope.lanes, scope.mask) if row.variable is scope.vector else (1, None)
    pointer = scope.code.offset(row.pointer, scope.counters[row.variable], scalar)
    return from_memory(scope.code.load(pointer, scalar, lanes, mask), element)


def write_row(scope: Scope, row: SavedRow, value: Val, element: ElementType) -> None:
    """Save the scope's lanes of a row."""
    stored = to_memory(value, element).splat(scope.lanes)
    pointer = scope.code.offset(row.pointer, scope.counters[row.variable], stored.scalar)
    scope.code.store(stored, pointer, None if row.is_padded else scope.mask)


def pointer_to(scope: Scope, buffer: BufferId, address: Index, scalar: str) -> Val:
    """The first lane's address. Neighbours share all of it but a constant displacement."""
    code = scope.code
    displacement = constant_term(address.constant)
    pointer = code.offset(code.buffer(buffer), address.constant - displacement, scalar)
    for part in scope.outer_and_inner(address):
        pointer = code.offset(pointer, scope.scalar(part), scalar)
    return code.offset(pointer, displacement - code.origin(buffer), scalar)


def _lowest(scope: Scope, buffer: BufferId, address: Index, scalar: str, step: int) -> Val:
    return pointer_to(scope, buffer, address + min(0, step) * (scope.lanes - 1), scalar)


def _lane_by_lane(
    scope: Scope, buffer: BufferId, address: Index, scalar: str, mask: Val | None
) -> list[Val]:
    """Each lane's address, if they are evenly spaced and no instruction takes them all at once.

    LLVM would work them out in a vector, and then take that apart.
    """
    step, is_native = scope.slope(address), has_avx512(scope.code) and bits_of(scalar) >= 32
    if step is None or mask is not None or is_native:
        return []
    first = pointer_to(scope, buffer, address, scalar)
    return [scope.code.offset(first, lane * step, scalar) for lane in range(scope.lanes)]


def _each_lane(scope: Scope, buffer: BufferId, address: Index, scalar: str) -> Val:
    code, step = scope.code, scope.slope(address)
    if step is not None and distance(step) * scope.lanes < 1 << 31:
        steps = scope.lane_offsets(step, 32)
        return code.offset(pointer_to(scope, buffer, address, scalar), steps, scalar)
    return code.offset(code.buffer(buffer), scope.lanewise(address - code.origin(buffer)), scalar)


def _guarded(
    scope: Scope, pointer: Val, mask: Val | None, guard: Val | None
) -> tuple[Val, Val | None]:
    """A guard that is the same in all lanes redirects the pointer. Any other joins the mask."""
    if guard is not None and guard.lanes == 1:
        return scope.code.select(guard, pointer, scope.code.zeros()), mask
    return pointer, _both(mask, guard, scope.lanes)


def _both(mask: Val | None, guard: Val | None, lanes: int) -> Val | None:
    if guard is None:
        return mask
    return guard.splat(lanes) if mask is None else mask & guard


def _reversed(value: Val) -> Val:
    return value.code.shuffle(value, range(value.lanes)[::-1])
