"""Switches checks off for the examples of a batch that would not have run them.

A batched branch runs both arms for every example, and a batched loop runs until its last example
is done. In `cond(i < n, lambda: x[i], ...)`, an example whose `i` is too large must raise nothing.
"""

from __future__ import annotations

from collections.abc import Sequence

from plait.checks.ops import CHECK, checks_in, has_checks
from plait.dialects import sdy
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.ir import Op, Rebuilder, Region, TensorType, Trait, Value
from plait.ir.types import BOOL


def guarded(region: Region, position: int | None = None) -> Region:
    """The region with one more argument, by default its last: whether its checks count."""
    guard, arguments = Value(TensorType((), BOOL)), list(region.arguments)
    arguments.insert(len(arguments) if position is None else position, guard)
    if checks_in(region):
        region = _Guarder(guard).region(region)
    return Region(arguments, region.ops, region.results)


class _Guarder(Rebuilder[TensorBuilder]):
    def __init__(self, guard: Value) -> None:
        super().__init__(TensorBuilder())
        self.guard = guard

    def visit(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        builder = self.builder
        if op.kind is CHECK:
            value, witness = operands
            harmless = builder.full(witness.tensor, max(op["check"].low, 0))
            operands = value, builder.select(self.guard, witness, harmless)
        elif Trait.ISOLATED in op.kind.traits and has_checks(op):
            return self._pass_guard_to(op, operands)
        return self.keep(op, operands)

    def _pass_guard_to(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        """Its regions cannot capture the guard. Each of them takes the op's operands first."""
        regions = [guarded(region, len(operands)) for region in op.regions]
        attributes = dict(op.attributes)
        if op.kind is sdy.MANUAL_COMPUTATION:
            everywhere = sdy.Sharding(op["out_shardings"][0].mesh, ())
            attributes["in_shardings"] = sdy.PerValue([*op["in_shardings"], everywhere])
        return self.builder.create(op.kind, [*operands, self.guard], attributes, regions, op.types)
