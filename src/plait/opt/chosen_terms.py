"""Keeps the last bits of a sum from depending on which constants the optimiser knows.

A sum adds a product's terms before they are rounded. If its terms come from a `select`, a branch or
a loop, a known condition or count may leave just a product there. So may a factor that is computed
from constants and turns out to be 1. The same program with those constants as arguments must give
the same bits, so such a sum is told to round its terms.

A sum also rounds a product that has another use, and equal numbers can give it one: `x * a` and
`x * b` are merged if `a == b`. `may_merge_products` finds the modules in which that can happen.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import permutations
from typing import Any

from numpy.typing import NDArray

from plait.dialects import chlo
from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.rounding import rounds_as_it_folds
from plait.ir import Builder, Module, Op, Rebuilder, Trait, Value
from plait.opt.tensor.constants import splat_of

_PRODUCTS = (hlo.MULTIPLY, chlo.SQUARE)
_DEEPEST_FOLD = 6  # Ops. A factor such as `(k > 0).astype(float) / n` takes three.


def round_chosen_terms(module: Module) -> Module:
    """Have each sum round its terms if a known constant could leave just a product there.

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


def may_merge_products(module: Module) -> bool:
    """Whether a sum adds a product that differs from another only in constants or attributes."""
    classes: dict[Value, Hashable] = {}
    numbering: dict[Hashable, int] = {}
    for op in module.walk():
        operands = frozenset([classes.get(x, x) for x in op.operands])
        number = numbering.setdefault((op.kind, operands), len(numbering))
        classes.update(dict.fromkeys(op.results, number))
    counts = Counter(classes.values())
    summed = filter(None, map(_source_of_terms, module.walk()))
    return any(op.kind in _PRODUCTS and counts[classes[op.result]] > 1 for op in summed)


def _source_of_terms(op: Op) -> Op | None:
    """The op that gives the terms, if this is a sum that may yet leave them unrounded."""
    if op.kind is not hlo.REDUCE or "contracts" in op.attributes or not rounds_as_it_folds(op):
        return None
    return _behind_views(op.operands[0])


def _behind_views(x: Value) -> Op | None:
    source = x.op
    while source is not None and Trait.VIEW in source.kind.traits:
        source = source.operands[0].op
    return source


def _sums_a_choice(op: Op) -> bool:
    if (source := _source_of_terms(op)) is None:
        return False
    if source.kind not in (hlo.ADD, hlo.SUBTRACT, hlo.MULTIPLY, hlo.DIVIDE):
        return source.kind in (hlo.SELECT, hlo.IF, hlo.CASE, hlo.WHILE)
    return any(
        product and product.kind in _PRODUCTS and _is_computed_identity(other)
        for product, other in permutations(map(_behind_views, source.operands))
    )


def _is_computed_identity(op: Op | None) -> bool:
    """Whether it gives 0 or 1, from scalar constants. One that is written so is never passed."""
    is_computed = op is not None and op.kind is not hlo.CONSTANT
    return is_computed and (value := _folded(op, _DEEPEST_FOLD)) is not None and value in (0, 1)


def _folded(op: Op | None, depth: int) -> NDArray[Any] | None:
    """Every element of the op's result, if elementwise ops give that from scalar constants."""
    if op is not None and op.kind is hlo.CONSTANT:
        return splat_of(op.result)
    if op is None or not depth or Trait.ELEMENTWISE not in op.kind.traits:
        return None
    arrays = []
    for x in op.operands:
        if (array := _folded(_behind_views(x), depth - 1)) is None:
            return None
        arrays.append(array)
    from plait.interp import evaluate_op  # Only now, since most programs have nothing to fold.

    scalars = [Value(x.tensor.with_shape(())) for x in op.operands]
    scalar_op = Op(op.kind, tuple(scalars), (op.result.tensor.with_shape(()),), op.attributes)
    value: NDArray[Any] = evaluate_op(scalar_op, arrays)[0]
    return value


class _Rounder(Rebuilder[Builder]):
    def visit(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        if not _sums_a_choice(op):
            return self.keep(op, operands)
        attributes = {**op.attributes, "contracts": False}
        return self.builder.create(op.kind, operands, attributes, op.regions, op.types)
