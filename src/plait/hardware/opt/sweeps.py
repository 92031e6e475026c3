"""The base of the steps that study a whole function and then rebuild it."""

from __future__ import annotations

from collections.abc import Sequence

from plait.hardware.opt.builder import CircuitBuilder
from plait.hardware.opt.rules import NARROWING
from plait.ir import Op, Region, Value
from plait.opt.dead_code import without_dead_ops
from plait.opt.rewrite import Rewriter, Rules


class Sweep(Rewriter[CircuitBuilder]):
    """Override `replace`, which sees each op of the old body. What it builds is simplified."""

    def __init__(self, body: Region, rules: Rules[CircuitBuilder] = NARROWING) -> None:
        super().__init__(CircuitBuilder(), rules)
        self.body = body

    def replace(self, op: Op, operands: tuple[Value, ...]) -> Value | None:
        raise NotImplementedError

    def visit(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        start = len(self.builder.ops)
        if (replacement := self.replace(op, operands)) is None:
            return self.keep(op, operands)
        self.builder.hand_on_name(op, replacement, start)
        return (replacement,)

    def run(self) -> Region:
        return without_dead_ops(self.region(self.body))
