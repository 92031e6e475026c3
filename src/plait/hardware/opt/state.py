"""Takes a proc's state apart, and removes the bits that are dead, constant or copies of a sign."""

from __future__ import annotations

import heapq
import re
from collections import defaultdict
from collections.abc import Callable, Iterator

from plait.dialects import bits
from plait.dialects.bits import width
from plait.dialects.bits.builder import BitsBuilder
from plait.dialects.bits.layout import bit_count, is_aggregate, mask, members, split
from plait.dialects.bits.procs import is_proc, proc_of, with_state
from plait.hardware.analysis.facts import Facts
from plait.hardware.analysis.invariants import state_invariants
from plait.hardware.opt.aggregates import is_large
from plait.hardware.opt.builder import CircuitBuilder
from plait.hardware.opt.rules import NARROWING
from plait.hardware.opt.unused_bits import needed_bits
from plait.ir import ArrayType, BitsType, Function, Module, Rebuilder, Region, Type, Value
from plait.opt.dead_code import pure_functions, without_dead_ops
from plait.opt.rewrite import Rewriter

_MAX_ROUNDS = 4  # A narrower element may let another narrow in the next round.


def split_state(module: Module) -> Module:
    """Make each member of a tuple or small array a state element. It comes before `lower`."""
    return _on_procs(module, _split)


def narrow_state(module: Module) -> Module:
    """Keep only the bits of state that can change and that some effect depends on."""
    pure = pure_functions(module)

    def narrowed(proc: Function) -> Function:
        for _ in range(_MAX_ROUNDS):
            before, proc = proc, _narrowed_once(proc, pure)
            if proc is before:
                break
        return proc

    return _on_procs(module, narrowed)


def _on_procs(module: Module, change: Callable[[Function], Function]) -> Module:
    return module.with_functions(change(f) if is_proc(f) else f for f in module.functions.values())


def _split(proc: Function) -> Function:
    b, state = BitsBuilder(), dict[Value, int]()
    b.location = proc.location

    def assembled(name: str, type: Type, initial: int) -> Value:
        if not _splits(type):
            state[element := Value(type, name)] = initial
            return element
        parts = enumerate(zip(members(type), split(initial, type), strict=True))
        kind = bits.ARRAY if isinstance(type, ArrayType) else bits.TUPLE
        return b.apply(kind, *[assembled(f"{name}_{i}", *part) for i, part in parts])

    def parts(value: Value) -> Iterator[Value]:
        if not _splits(value.type):
            yield value
            return
        for i in range(len(members(value.type))):
            if isinstance(value.type, ArrayType):
                yield from parts(b.apply(bits.ARRAY_INDEX, value, b.literal(i, i.bit_length())))
            else:
                yield from parts(b.apply(bits.TUPLE_INDEX, value, index=i))

    old = zip(proc.body.arguments, proc_of(proc).initial, strict=True)
    arguments = [assembled(element.name, element.type, initial) for element, initial in old]
    results = [part for v in Rebuilder(b).inline(proc.body, arguments) for part in parts(v)]
    return with_state(proc, Region(state, b.ops, results), tuple(state.values()))


def _splits(type: Type) -> bool:
    return is_aggregate(type) and not is_large(type)


def _narrowed_once(proc: Function, pure: frozenset[str]) -> Function:
    body, initial = proc.body, proc_of(proc).initial
    live, facts = _live_bits(body, pure), state_invariants(body, initial)
    stores = [
        _Packed(element, first, live[element], facts[element])
        if isinstance(element.type, BitsType)
        else _Whole(element, first, is_needed=bool(live[element]) and following is not element)
        for element, first, following in zip(body.arguments, initial, body.results, strict=True)
    ]
    if all(s.element and s.element.type == s.type for s in stores):
        return proc
    rewriter = Rewriter(CircuitBuilder(), NARROWING)
    b = rewriter.builder
    b.location = proc.location
    following = rewriter.inline(body, [store.read(b) for store in stores])
    kept = {s: s.written(b, value) for s, value in zip(stores, following, strict=True) if s.element}
    body = Region([s.element for s in kept if s.element], b.ops, kept.values())
    return with_state(proc, without_dead_ops(body, pure), tuple([s.initial for s in kept]))


class _Whole:
    """How a token or a large array is kept: as it is, or not at all."""

    def __init__(self, old: Value, initial: int, is_needed: bool) -> None:
        self.type, self.initial = old.type, initial
        self.element = Value(old.type, old.name) if is_needed else None

    def read(self, b: BitsBuilder) -> Value:
        """The old element's value."""
        if self.element or is_aggregate(self.type):
            return self.element or b.apply(bits.LITERAL, type=self.type, value=self.initial)
        return b.apply(bits.AFTER_ALL)

    def written(self, b: BitsBuilder, value: Value) -> Value:
        """The new element's next value, given the old one's."""
        return value


class _Packed:
    """How bits are kept: some runs of them, side by side. The rest keep their initial values.

    Where the top bits are all copies of the sign, one that is live stands for them all.
    """

    def __init__(self, old: Value, initial: int, live: int, facts: Facts) -> None:
        self.type, self.old_initial, self.width = old.type, initial, width(old)
        varying = live & facts.unknown
        self.has_sign = varying >> facts.signed_bits > 0
        self.below_sign = facts.signed_bits - 1 if self.has_sign else self.width
        digits = f"{varying & mask(self.below_sign):b}"[::-1]
        self.runs = [range(*found.span()) for found in re.finditer("1+", digits)]
        sign = [range(varying.bit_length() - 1, varying.bit_length())] * self.has_sign
        self.stored = [*sign, *reversed(self.runs)]  # From the top.
        count = sum(map(len, self.stored))
        self.element = Value(BitsType(count), old.name) if count else None
        self.initial = 0
        for run in self.stored:
            self.initial = self.initial << len(run) | initial >> run.start & mask(len(run))

    def read(self, b: BitsBuilder) -> Value:
        if self.element is None:
            return b.literal(self.old_initial, self.width)
        parts: list[Value] = []  # From the lowest.
        position = used = 0
        for run in self.runs:
            parts.append(b.literal(self.old_initial >> position, run.start - position))
            parts.append(b.slice(self.element, used, len(run)))
            position, used = run.stop, used + len(run)
        parts.append(b.literal(self.old_initial >> position, self.below_sign - position))
        parts += [b.sign(self.element)] if self.has_sign else []
        return b.resize(b.concat(*reversed(parts)), self.width, signed=True)

    def written(self, b: BitsBuilder, value: Value) -> Value:
        return b.concat(*[b.slice(value, run.start, len(run)) for run in self.stored])


def _live_bits(body: Region, pure: frozenset[str]) -> dict[Value, int]:
    """For each value, a mask of the bits that can reach an effect, now or in a later activation."""
    following = dict(zip(body.arguments, body.results, strict=True))
    positions = {op: position for position, op in enumerate(body.ops)}
    live: dict[Value, int] = defaultdict(int)
    pending = [-positions[op] for op in reversed(body.ops) if op.has_effects(pure)]  # A heap.
    queued = set(pending)
    while pending:
        queued.remove(key := heapq.heappop(pending))
        op = body.ops[-key]
        needs = list(zip(op.operands, needed_bits(op, live[op.result]), strict=True))
        for value, need in needs:
            if new := need & mask(bit_count(value.type) or 1) & ~live[value]:
                live[value] |= new
                if value.op is None:
                    needs.append((following[value], new))
                elif (key := -positions[value.op]) not in queued:
                    queued.add(key)
                    heapq.heappush(pending, key)
    return live
