"""Rewrites a proc into one that never waits, each run of which is an *attempt* at an activation.

Only tokens and data order a proc's ops. So when a receive finds nothing, whatever does not depend
on it must still go ahead: that may be the very send that it awaits the answer to. An attempt
computes the whole body, with zeros for what has not come, but fires only the effects whose receives
are all *settled*. New state elements remember which those are and what they gave, so that the next
attempt goes on from there. The proc's own state moves only once every receive is settled.

Where FIFOs are bounded a send can find no room, so it too has to be settled.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from plait.dialects import bits
from plait.dialects.bits.builder import BitsBuilder
from plait.dialects.bits.layout import members
from plait.dialects.bits.networks import Instance
from plait.dialects.bits.procs import proc_of, with_state
from plait.dialects.bits.rules import BIT
from plait.ir import TOKEN, Function, Op, OpDef, Rebuilder, Region, Trait, TupleType, Value

# The assertions and traces that follow, in loops too, fire only if its operand is 1.
GUARD = OpDef("simulation.guard", lambda op: (TOKEN,), (Trait.EFFECT,))
# Takes a token and whether a send is due, and gives whether that must wait for its `channel`.
BLOCKED = OpDef("simulation.blocked", lambda op: (BIT,), (Trait.EFFECT,))
# Ends an attempt. Its operand says whether the activation is complete.
FINISH = OpDef("simulation.finish", lambda op: (TOKEN,), (Trait.EFFECT,))


def as_attempt(instance: Instance, pure: frozenset[str], is_bounded: bool) -> Function:
    """An instance's proc, which must be lowered, with only non-blocking receives.

    Those that were blocking have the attribute `waits`.
    """
    return _Rewriter(instance, pure, is_bounded).proc(instance.proc)


class _Settled(NamedTuple):
    """Bits that say whether a receive has its answer, or a send has gone."""

    now: Value
    before: Value  # In an earlier attempt at this activation.


class _Rewriter(Rebuilder[BitsBuilder]):
    def __init__(self, instance: Instance, pure: frozenset[str], is_bounded: bool) -> None:
        super().__init__(BitsBuilder())
        self.instance, self.pure = instance, pure
        self.can_wait = bits.TRANSFERS if is_bounded else (bits.RECEIVE,)
        self.resumed = Value(BIT, "resumed")  # Whether this is not the first attempt.
        self.settled: dict[Value, _Settled] = {}  # By the result of each old op that can wait.
        self.latches: dict[Value, Value] = {}  # State elements, and their next values.
        # For each old value, those ops that it depends on other than through another of them.
        self.sources: dict[Value, frozenset[Value]] = defaultdict(frozenset)
        self.previous: dict[Hashable, Value] = {}  # The latest transfer on each end of a channel.

    def proc(self, proc: Function) -> Function:
        b, state = self.builder, [Value(v.type, v.name) for v in proc.body.arguments]
        following = self.inline(proc.body, state)
        complete = self.all(settled.now for settled in self.settled.values())
        b.apply(FINISH, complete)
        results = [b.choose(complete, new, old) for old, new in zip(state, following, strict=True)]
        added = {self.resumed: b.invert(complete), **self.latches}
        for now, before in self.settled.values():
            added[before] = self.all([now, b.invert(complete)])
        body = Region([*state, *added], b.ops, [*results, *added.values()])
        return with_state(proc, body, proc_of(proc).initial + (0,) * len(added))

    def all(self, conditions: Iterable[Value]) -> Value:
        return self.builder.combine(bits.AND, [*conditions] or [self.builder.literal(1, 1)])

    def visit(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        b, sources = self.builder, self.sources_of(op)
        self.sources[op.result] = frozenset([op.result]) if op.kind in self.can_wait else sources
        if not op.has_effects(self.pure) and op.kind is not bits.DYNAMIC_COUNTED_FOR:
            return self.keep(op, operands)
        awaited = [settled for result, settled in self.settled.items() if result in sources]
        ready = self.all(settled.now for settled in awaited)
        if op.kind is bits.RECEIVE:
            return [self.receive(op, operands, ready)]
        if op.kind in self.can_wait:
            return self.bounded_send(op, operands, ready)
        was_ready = self.all([self.resumed, *(settled.before for settled in awaited)])
        fires = self.all([ready, b.invert(was_ready)])
        if op.kind is bits.SEND:
            return self.keep(op, (*operands[:2], self.all([operands[2], fires])))
        if op.kind is bits.DYNAMIC_COUNTED_FOR:  # A count made of zeros could be anything.
            operands = operands[0], b.apply(bits.GATE, ready, operands[1]), *operands[2:]
        b.apply(GUARD, fires)
        return self.keep(op, operands)

    def sources_of(self, op: Op) -> frozenset[Value]:
        """Unless a channel's transfers exclude each other, each also follows the one before it."""
        inputs = list(op.operands)
        if op.kind in bits.TRANSFERS and not self.instance.is_exclusive(op):
            end = op.kind, op["channel"]
            inputs += [self.previous[end]] if end in self.previous else []
            self.previous[end] = op.result
        return frozenset[Value]().union(*[self.sources[value] for value in inputs])

    def receive(self, op: Op, operands: tuple[Value, ...], ready: Value) -> Value:
        b, (token, predicate), before = self.builder, operands, Value(BIT, "settled")
        type = TupleType((TOKEN, members(op.result.type)[1], BIT))
        wanted = self.all([ready, predicate, b.invert(before)])
        attributes = {"channel": op["channel"], "blocking": False, "waits": op["blocking"]}
        answer = b.apply(bits.RECEIVE, token, wanted, type=type, **attributes)
        data, valid = (b.apply(bits.TUPLE_INDEX, answer, index=index) for index in (1, 2))
        if op["blocking"]:
            ready = self.all([ready, b.apply(bits.OR, valid, b.invert(wanted))])
        self.settled[op.result] = _Settled(ready, before)
        parts = [data] if op["blocking"] else [data, valid]
        return b.apply(bits.TUPLE, token, *[self.latched(part, before) for part in parts])

    def bounded_send(self, op: Op, operands: tuple[Value, ...], ready: Value) -> Sequence[Value]:
        b, (token, data, predicate), before = self.builder, operands, Value(BIT, "settled")
        is_due = self.all([ready, predicate, b.invert(before)])
        is_free = b.invert(b.apply(BLOCKED, token, is_due, channel=op["channel"], waits=True))
        self.settled[op.result] = _Settled(self.all([ready, is_free]), before)
        return self.keep(op, (token, data, self.all([is_due, is_free])))

    def latched(self, value: Value, is_held: Value) -> Value:
        """The value, or if `is_held` the one that this gave in the attempt before."""
        latch = Value(value.type, "latch")
        self.latches[latch] = self.builder.choose(is_held, latch, value)
        return self.latches[latch]
