"""Loads, stores and atomic updates. A run of elements moves as one."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from plait.backend.codegen.elements import from_memory, memory_scalar, to_memory
from plait.backend.codegen.folding import combine
from plait.backend.codegen.llvm import Val, bits_of
from plait.backend.cuda.accesses import is_wide, vector_loads
from plait.backend.cuda.scope import Lanes, ThreadScope
from plait.backend.cuda.unit import ThreadCode
from plait.backend.kernel.nodes import TRUE, Apply, BufferId, Load, Order, Store
from plait.dialects import stablehlo as hlo
from plait.ir import ElementType, Kind

_WORD_BITS = 32
# The updates that are one instruction, for elements of 32 and 64 bits.
_ATOMIC_OPERATIONS = {
    (hlo.ADD, Kind.SIGNED): "add",
    (hlo.ADD, Kind.UNSIGNED): "add",
    (hlo.MAXIMUM, Kind.SIGNED): "max",
    (hlo.MAXIMUM, Kind.UNSIGNED): "umax",
    (hlo.MINIMUM, Kind.SIGNED): "min",
    (hlo.MINIMUM, Kind.UNSIGNED): "umin",
}


def read(scope: ThreadScope, loads: Sequence[Load]) -> None:
    """Give the loads values. A run may overhang its buffer, but never leaves the buffer's page."""
    code, found = scope.code, {}
    for length, parts in vector_loads(loads, scope.vector, scope.lanes):
        load, lane, place = parts[0]
        index, scalar = scope.index(load.address - place, lane), memory_scalar(load.element)
        if load.guard is not TRUE:  # Anything may be read then, and the first element exists.
            index = code.select(scope.value(load.guard, lane), index, 0)
        pointer = code.offset(code.buffer(load.buffer), index, scalar)
        stored = _load_run(code, pointer, scalar, length)
        for load, lane, place in parts:
            found[load, lane] = from_memory(stored[place], load.element)
    for load in loads:
        scope[load] = [found[load, lane] for lane in scope.lanes_of(load)]


def write(
    scope: ThreadScope, store: Store, values: Sequence[Lanes], allowed: Sequence[Val]
) -> None:
    """Write each buffer's values, where the store's guard and all that is `allowed` hold."""
    code, is_whole = scope.code, is_wide(store, scope.vector, scope.lanes)
    for buffer, node, lanes in zip(store.buffers, store.values, values, strict=True):
        stored = [to_memory(value, node.element) for value in lanes]
        for lane in range(1) if is_whole else range(len(lanes)):
            pointer = pointer_to(scope, store, buffer, node.element, lane)
            with code.when(permission(scope, store, allowed, lane)):
                _store_run(code, stored if is_whole else [stored[lane]], pointer)


def pointer_to(
    scope: ThreadScope, store: Store, buffer: BufferId, element: ElementType, lane: int = 0
) -> Val:
    index = scope.index(store.address, lane)
    return scope.code.offset(scope.code.buffer(buffer), index, memory_scalar(element))


def permission(scope: ThreadScope, store: Store, allowed: Sequence[Val], lane: int = 0) -> Val:
    return functools.reduce(Val.__and__, allowed, scope.value(store.guard, lane))


def _word_for(scalar: str, count: int) -> tuple[str, int]:
    """The registers in which a run of elements travels, and how many elements each one holds."""
    each = min(count, _WORD_BITS // bits_of(scalar))
    return (scalar, 1) if each <= 1 else (f"i{each * bits_of(scalar)}", each)


def _load_run(code: ThreadCode, pointer: Val, scalar: str, count: int) -> list[Val]:
    word, each = _word_for(scalar, count)
    words, bits = code.scalars_of(code.load_aligned(pointer, word, count // each)), bits_of(scalar)
    if each == 1:
        return words
    return [(packed >> n * bits).resize(bits) for packed in words for n in range(each)]


def _store_run(code: ThreadCode, values: Sequence[Val], pointer: Val) -> None:
    word, each = _word_for(values[0].scalar, len(values))
    if each > 1:
        placed = [x.resize(bits_of(word)) << n % each * x.bits for n, x in enumerate(values)]
        starts = range(0, len(values), each)
        values = [functools.reduce(Val.__or__, placed[n : n + each]) for n in starts]
    code.store_aligned(code.vector_of(values), pointer)


def updates_atomically(store: Store) -> bool:
    """Whether updates that collide give the same bits in any order, and so may take any."""
    combiner, element = store.combiner, store.element
    if combiner is None or combiner.order is not Order.ANY or element.bits > 64:
        return False
    assert isinstance(combiner.results[0], Apply)
    rounds = element.kind in (Kind.FLOAT, Kind.COMPLEX)
    return not rounds or combiner.results[0].kind in (hlo.MAXIMUM, hlo.MINIMUM)


def update(scope: ThreadScope, store: Store, values: Sequence[Val], may_collide: bool) -> None:
    """Combine the values with what the buffers hold."""
    code, elements = scope.code, [node.element for node in store.values]
    assert store.combiner is not None
    pointers = [
        pointer_to(scope, store, *pair) for pair in zip(store.buffers, elements, strict=True)
    ]
    with code.when(scope.value(store.guard)):
        if may_collide:
            _update_atomically(code, store, pointers[0], values[0])
            return
        places = list(zip(pointers, elements, strict=True))
        olds = [from_memory(code.load_aligned(p, memory_scalar(e)), e) for p, e in places]
        for (pointer, element), new in zip(
            places, combine(store.combiner, olds, values), strict=True
        ):
            code.store_aligned(to_memory(new, element), pointer)


def _update_atomically(code: ThreadCode, store: Store, pointer: Val, value: Val) -> None:
    combiner, element, scalar = store.combiner, store.element, memory_scalar(store.element)
    assert combiner is not None and isinstance(combiner.results[0], Apply)
    operation = _ATOMIC_OPERATIONS.get((combiner.results[0].kind, element.kind))
    if operation and element.bits >= _WORD_BITS:
        code.emit(f'atomicrmw {operation} {pointer}, {value} syncscope("device") monotonic', scalar)
        return

    def attempt(seen: Val, _: Val) -> list[Val]:
        old = from_memory(seen.reinterpret(scalar), element)
        new = to_memory(combine(combiner, [old], [value])[0], element).reinterpret(seen.scalar)
        swap = f'cmpxchg {pointer}, {seen}, {new} syncscope("device") monotonic monotonic'
        outcome = code.emit(swap, f"{{{seen.type}, i1}}")
        found = code.emit(f"extractvalue {outcome}, 0", seen.scalar)
        return [found, found.ne(seen)]

    first = code.load_aligned(pointer, f"i{bits_of(scalar)}")
    code.repeat([first, code.constant(True, "i1")], lambda _, has_failed: has_failed, attempt)
