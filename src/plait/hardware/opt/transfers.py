"""What the optimiser may and may not do to sends and receives."""

from __future__ import annotations

import functools
import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence

from plait.dialects import bits
from plait.dialects.bits import constant
from plait.dialects.bits.layout import members
from plait.hardware.opt.lowering import lower
from plait.ir import Builder, Module, Op, Rebuilder, Region, Value


def without_new_waits(change: Callable[[Region], Region], body: Region) -> Region:
    """`change(body)`, unless that reorders effects or makes one wait for another receive.

    Sharing a multiplier between two sends makes each wait for the operands of both. The values stay
    the same, but if one operand is the reply to the other send, the proc is then deadlocked.
    """
    changed = change(body)
    if not any(op.kind is bits.RECEIVE for op in body.ops):
        return changed
    before, after = _waits(body), _waits(changed)
    stays = [key for key in before if key in after] == list(after)
    return changed if stays and all(after[key] <= before[key] for key in after) else body


def _waits(body: Region) -> dict[Hashable, frozenset[Hashable]]:
    """For each send and receive in order, the receives that it depends on.

    A pass may copy an op, so each is known by its channel and its place in the text.
    """
    sources: dict[Value, frozenset[Hashable]] = defaultdict(frozenset)
    counts: Counter[Hashable] = Counter()
    waits: dict[Hashable, frozenset[Hashable]] = {}
    for op in body.ops:
        distinct = {sources[operand] for operand in op.operands} - {frozenset()}
        sources[op.result] = functools.reduce(operator.or_, distinct or [frozenset()])
        if op.kind in bits.TRANSFERS:
            counts[origin := (_end(op), op.location)] += 1
            waits[key := (origin, counts[origin])] = sources[op.result]
            if op.kind is bits.RECEIVE:
                sources[op.result] |= {key}
    return waits


def drop_idle_transfers(module: Module) -> Module:
    """Remove the sends and receives that never fire, and fold the zeros that such a receive gives.

    One stays if it is the last on its end of a channel, since XLS demands that.
    """
    if not any(map(_is_idle, module.walk())):
        return module
    return lower(module.map_bodies(lambda body: _IdleDropper(body).region(body)))


def _is_idle(op: Op) -> bool:
    return op.kind in bits.TRANSFERS and constant(op.operands[-1]) == 0


def _end(transfer: Op) -> Hashable:
    return transfer.kind, transfer["channel"]


class _IdleDropper(Rebuilder[Builder]):
    def __init__(self, body: Region) -> None:
        super().__init__(Builder())
        self.left = Counter(_end(op) for op in body.ops if op.kind in bits.TRANSFERS)

    def visit(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        if not _is_idle(op):
            return self.keep(op, operands)
        self.left[_end(op)] -= 1
        if not self.left[_end(op)]:
            self.keep(op, operands)
        if op.kind is bits.SEND:
            return operands[:1]
        b, data_types = self.builder, members(op.result.type)[1:]
        zeros = [b.apply(bits.LITERAL, type=type, value=0) for type in data_types]
        return [b.apply(bits.TUPLE, operands[0], *zeros)]
