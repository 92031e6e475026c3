"""Rules for reductions over whole dimensions."""

from __future__ import annotations

import math

from plait.autodiff.batching import apply_to_elements, shifted, widened
from plait.autodiff.forward import tangents_by_expansion
from plait.autodiff.rulebook import Batch, Derivatives, Flags, RuleBuilder, Rules, Values
from plait.autodiff.terms import Term
from plait.dialects import stablehlo as hlo
from plait.ir import Op, Value


def _reduce_tangent(builder: RuleBuilder, op: Op, tangents: Derivatives) -> Value | Derivatives:
    kind, (tangent, *others) = hlo.combining_kind(op.regions[0]), tangents
    if tangent and not any(others) and kind in (hlo.ADD, hlo.MAXIMUM, hlo.MINIMUM):
        tangent = builder.convert(tangent, op.result.tensor.element)
        if kind is hlo.ADD:
            return builder.reduce(tangent, hlo.ADD, op["dimensions"])
        return _mean_over_ties(builder, op, Term(builder, tangent))
    return tangents_by_expansion(builder, op, tangents, lambda *xs: _by_halves(builder, op, xs))


def _mean_over_ties(builder: RuleBuilder, op: Op, tangent: Term) -> Value:
    x = Term(builder, op.operands[0]).typed_as(tangent)
    is_chosen = x.compare("EQ", x.wrap(_spread_back(builder, op, op.result)))
    total, ties = (
        x.wrap(builder.reduce(term.value, hlo.ADD, op["dimensions"]))
        for term in (tangent.where(is_chosen), is_chosen.typed_as(x))
    )
    return (total / ties.nonzero()).value


def _kept_dimensions(op: Op) -> list[int]:
    return [d for d in range(op.operands[0].tensor.rank) if d not in op["dimensions"]]


def _spread_back(builder: RuleBuilder, op: Op, reduced: Value) -> Value:
    return builder.broadcast(reduced, op.operands[0].shape, _kept_dimensions(op))


def promoted_operands(builder: RuleBuilder, op: Op, operands: Values) -> tuple[Values, Values]:
    """A reduction's inputs and its initial values, in the types of its results."""
    elements = [result.tensor.element for result in op.results]
    converted = list(map(builder.convert, operands, elements * 2))
    return converted[: len(elements)], converted[len(elements) :]


def _by_halves(builder: RuleBuilder, op: Op, operands: Values) -> Values:
    """The reduction as a tree of elementwise ops, whose derivatives need no division."""
    inputs, initial = promoted_operands(builder, op, operands)
    shape, order = op.results[0].shape, [*op["dimensions"], *_kept_dimensions(op)]
    count = math.prod(inputs[0].shape[d] for d in op["dimensions"])
    rows = [builder.reshape(builder.transpose(x, order), (count, *shape)) for x in inputs]
    totals: Values = [builder.broadcast(x, (1, *shape), ()) for x in initial]

    def cut(start: int, limit: int) -> Values:
        return [builder.slice_along(x, 0, start, limit) for x in rows]

    while count:
        count, is_odd = divmod(count, 2)
        if is_odd:
            last = cut(2 * count, 2 * count + 1)
            totals = apply_to_elements(builder, op.regions[0], [*totals, *last])
        halves = [*cut(0, count), *cut(count, 2 * count)]
        rows = list(apply_to_elements(builder, op.regions[0], halves))
    return [builder.reshape(total, shape) for total in totals]


def _transpose_sum(builder: RuleBuilder, op: Op, linear: Flags, ct: Value) -> Derivatives:
    return _spread_back(builder, op, ct), None


def batched_inputs(builder: RuleBuilder, op: Op, batch: Batch) -> Values | None:
    """A reduction's operands with its inputs batched, unless an initial value is batched too."""
    count = len(op.results)
    if any(batch.flags[count:]):
        return None
    return widened(builder, batch, [True] * count + [False] * count)


def _batch_reduce(builder: RuleBuilder, op: Op, batch: Batch) -> Values | None:
    operands = batched_inputs(builder, op, batch)
    return operands and builder.like(op, *operands, dimensions=shifted(op["dimensions"]))


RULES = Rules(
    tangent={hlo.REDUCE: _reduce_tangent},
    transpose={hlo.REDUCE: _transpose_sum},
    batch={hlo.REDUCE: _batch_reduce},
)
