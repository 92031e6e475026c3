"""Loads and stores, each in the cheapest form that its stride across the lanes allows."""

from __future__ import annotations

from collections.abc import Sequence

from plait.codegen.cpu.schedule import LONGEST_SHUFFLED_STRIDE
from plait.codegen.cpu.scope import Row, Scope
from plait.codegen.elements import from_memory, memory_scalar, to_memory
from plait.codegen.llvm import Val
from plait.index import Index
from plait.ir import ElementType


def read(scope: Scope, buffer: int, address: Index, element: ElementType, guard: Val | None) -> Val:
    """The element in each lane. Where `guard` is false, no memory of the buffer is touched."""
    code, scalar, step = scope.code, memory_scalar(element), scope.slope(address)
    lanes, mask = (1, None) if step == 0 else (scope.lanes, scope.mask)
    if step in (0, 1, -1):
        pointer = _lowest(scope, buffer, address, scalar, step)
        if guard is not None and guard.lanes == 1:
            pointer, guard = code.select(guard, pointer, code.zeros()), None
        mask = _both(mask, guard, lanes)
        if step == -1:
            stored = _reversed(
                code.load(pointer, scalar, lanes, None if mask is None else _reversed(mask))
            )
        else:
            stored = code.load(pointer, scalar, lanes, mask)
    elif (
        step is not None and 0 < step <= LONGEST_SHUFFLED_STRIDE and mask is None and guard is None
    ):
        stored = _every_nth(_lowest(scope, buffer, address, scalar, 1), scalar, lanes, step)
    else:
        pointers = _each_lane(scope, buffer, address, scalar)
        stored = code.load(pointers, scalar, lanes, _both(mask, guard, lanes))
    return from_memory(stored, element)


def write(
    scope: Scope, buffer: int, address: Index, value: Val, element: ElementType, guard: Val | None
) -> None:
    code, step = scope.code, scope.slope(address)
    lanes, mask = (1, None) if step == 0 else (scope.lanes, scope.mask)
    stored = to_memory(value, element).splat(lanes)
    if guard is not None and guard.lanes == 1:
        with code.when(guard):
            write(scope, buffer, address, value, element, None)
        return
    mask = _both(mask, guard, lanes)
    if step == -1:
        stored, mask = _reversed(stored), None if mask is None else _reversed(mask)
    if step in (0, 1, -1):
        code.store(stored, _lowest(scope, buffer, address, stored.scalar, step), mask)
    else:
        code.store(stored, _each_lane(scope, buffer, address, stored.scalar), mask)


def write_interleaved(
    scope: Scope, buffer: int, address: Index, values: Sequence[Val], element: ElementType
) -> None:
    """Write `values[n]` at `address + n`, where the address moves by `len(values)` a lane."""
    code, lanes, count = scope.code, scope.lanes, len(values)
    parts = [to_memory(value, element).splat(lanes) for value in values]
    pointer = _lowest(scope, buffer, address, parts[0].scalar, 1)
    for n in range(count):
        picks = [i % count * lanes + i // count for i in range(n * lanes, (n + 1) * lanes)]
        code.store(_picked(parts, picks), code.offset(pointer, n * lanes, parts[0].scalar))


def read_row(scope: Scope, row: Row, element: ElementType) -> Val:
    scalar = memory_scalar(element)
    lanes, mask = (scope.lanes, scope.mask) if row.variable is scope.vector else (1, None)
    pointer = scope.code.offset(row.pointer, scope.counters[row.variable], scalar)
    return from_memory(scope.code.load(pointer, scalar, lanes, mask), element)


def write_row(scope: Scope, row: Row, value: Val, element: ElementType) -> None:
    stored = to_memory(value, element).splat(scope.lanes)
    pointer = scope.code.offset(row.pointer, scope.counters[row.variable], stored.scalar)
    scope.code.store(stored, pointer, scope.mask)


def pointer_to(scope: Scope, buffer: int, address: Index, scalar: str) -> Val:
    """The first lane's address. Neighbours share all of it but a constant displacement."""
    code = scope.code
    pointer = code.buffer(buffer)
    for part in scope.outer_and_inner(address):
        pointer = code.offset(pointer, scope.scalar(part), scalar)
    return code.offset(pointer, address.constant - code.origin(buffer), scalar)


def _lowest(scope: Scope, buffer: int, address: Index, scalar: str, step: int | None) -> Val:
    return pointer_to(scope, buffer, address - (scope.lanes - 1) if step == -1 else address, scalar)


def _each_lane(scope: Scope, buffer: int, address: Index, scalar: str) -> Val:
    code, step = scope.code, scope.slope(address)
    if step is not None and abs(step) * scope.lanes < 1 << 31:
        steps = code.vector([lane * step for lane in range(scope.lanes)], "i32")
        return code.offset(pointer_to(scope, buffer, address, scalar), steps, scalar)
    return code.offset(code.buffer(buffer), scope.lanewise(address - code.origin(buffer)), scalar)


def _both(mask: Val | None, guard: Val | None, lanes: int) -> Val | None:
    if guard is None:
        return mask
    return guard.splat(lanes) if mask is None else mask & guard


def _reversed(value: Val) -> Val:
    return value.code.shuffle(value, range(value.lanes)[::-1])


def _every_nth(pointer: Val, scalar: str, lanes: int, step: int) -> Val:
    """Whole vectors, shuffled. The last one is moved back so as not to read past the last lane."""
    code, last = pointer.code, (lanes - 1) * (step - 1)
    starts = [min(n * lanes, last) for n in range(step)]
    parts = [code.load(code.offset(pointer, start, scalar), scalar, lanes) for start in starts]
    holders = [min(lane * step // lanes, step - 1) for lane in range(lanes)]
    return _picked(parts, [n * lanes + lane * step - starts[n] for lane, n in enumerate(holders)])


def _picked(parts: Sequence[Val], picks: Sequence[int]) -> Val:
    """Lanes picked from the concatenation of equal vectors."""
    code, parts = parts[0].code, list(parts)
    while len(parts) > 2:
        parts += parts[-1:] * (len(parts) % 2)
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [code.shuffle(a, range(2 * a.lanes), b) for a, b in pairs]
    return code.shuffle(parts[0], picks, parts[-1])


def transposed(rows: Sequence[Val]) -> list[Val]:
    """The columns of a square of vectors, by swapping ever smaller blocks."""
    code, size, rows = rows[0].code, len(rows), list(rows)
    block = size // 2
    while block:
        upper = [size + lane - block if lane & block else lane for lane in range(size)]
        lower = [size + lane if lane & block else lane + block for lane in range(size)]
        for n in [n for n in range(size) if not n & block]:
            a, b = rows[n], rows[n + block]
            rows[n], rows[n + block] = code.shuffle(a, upper, b), code.shuffle(a, lower, b)
        block //= 2
    return rows
