"""Keeps the last bits of a sum from depending on which constants the optimiser knows.

A sum adds a product's terms before they are rounded. If its terms come from a `select`, a branch or
a loop, a known condition or count may leave just a product there. The same program with that
constant as an argument must give the same bits, so such a sum is told to round its terms.
"""

from __future__ import annotations

from collections.abc import Sequence

from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.rounding import rounds_as_it_folds
from plait.ir import Builder, Module, Op, Rebuilder, Trait, Value


def round_chosen_terms(module: Module) -> Module:
    """Have each sum round its terms if a select, a branch or a loop gives them.

    >>> import plait.numpy as xp
    >>> from plait.report.examples import show_pass
    >>> show_pass("round-chosen-terms", lambda x: xp.where(x > x, x * x, x).sum(), (100,))
    before:
      ... applies stablehlo.add across dimensions = [0] : ...
    after:
      ... applies stablehlo.add across dimensions = [0] {contracts = false} : ...
    """
    if not any(map(_sums_a_choice, module.walk())):
        return module
    return module.map_bodies(_Rounder(Builder()).region)


def _sums_a_choice(op: Op) -> bool:
    if op.kind is not hlo.REDUCE or "contracts" in op.attributes or not rounds_as_it_folds(op):
        return False
    source = op.operands[0].op
    while source is not None and Trait.VIEW in source.kind.traits:
        source = source.operands[0].op
    return source is not None and source.kind in (hlo.SELECT, hlo.IF, hlo.CASE, hlo.WHILE)


class _Rounder(Rebuilder[Builder]):
    def visit(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        if not _sums_a_choice(op):
            return self.keep(op, operands)
        attributes = {**op.attributes, "contracts": False}
        return self.builder.create(op.kind, operands, attributes, op.regions, op.types)
