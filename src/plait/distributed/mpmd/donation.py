"""Finds the operands whose memory a fragment may take over."""

from __future__ import annotations

from plait.dialects import mpmd
from plait.ir import Op, Region
from plait.ir.liveness import dead_after


def donated_operands(body: Region) -> dict[Op, frozenset[int]]:
    """For each op of a pipeline, the positions of the operands that it may overwrite.

    It is the last to read them, and another fragment made them. A transfer within a process makes
    no copy, so neither its operand nor its result is ever overwritten.
    """
    sent = [op.operands[0] for op in body.ops if op.kind is mpmd.TRANSFER]
    dead = dead_after([op.operands for op in body.ops], [*body.results, *sent])
    donated = {}
    for op, values in zip(body.ops, dead, strict=True):
        spare = [x for x in values if x.made_by(*mpmd.FRAGMENTS) and op.operands.count(x) == 1]
        donated[op] = frozenset(map(op.operands.index, spare))
    return donated
