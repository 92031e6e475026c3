"""Plans of reductions, and of the ops that can work on partial sums."""

from __future__ import annotations

import numpy as np

from plait.dialects import stablehlo as hlo
from plait.dialects.sdy import FactorKind
from plait.distributed.spmd.builder import Need, Tile
from plait.distributed.spmd.division import Division, keeping_whole
from plait.distributed.spmd.layout import Digits
from plait.distributed.spmd.partitioner import Partitioner, ResultTiles
from plait.distributed.spmd.plans.by_rule import by_rule, rule_of, without_summed_padding
from plait.interp import evaluate_op
from plait.ir import Op, OpDef, Region, Trait, Value

_IDEMPOTENT = (hlo.MAXIMUM, hlo.MINIMUM, hlo.AND, hlo.OR)


def combiner_of(body: Region) -> OpDef | None:
    """The associative op that is all that a region does to its two arguments."""
    if len(body.ops) != 1 or Trait.ASSOCIATIVE not in (op := body.ops[0]).kind.traits:
        return None
    is_plain = set(op.operands) == set(body.arguments) and op.results == body.results
    return op.kind if is_plain else None


def linear(p: Partitioner, op: Op) -> ResultTiles:
    """The sum of two partial sums is a partial sum, and so is the transpose of one."""
    layout, *others = [p.store.layouts(value)[0] for value in op.operands]
    if layout.reducer is not hlo.ADD or any(other != layout for other in others):
        return by_rule(p, op)
    order = op.attributes.get("permutation", range(len(layout.dims)))
    result = layout._replace(dims=tuple([layout.dims[dim] for dim in order]))
    return p.emit(op, [p.store.fetch(value, layout) for value in op.operands], [result])


def reduce(p: Partitioner, op: Op) -> ResultTiles:
    rule, reducer = rule_of(op), combiner_of(op.regions[0])
    if reducer is None and not _may_repeat_initial(p, op):
        rule = keeping_whole(rule, lambda _, factor: factor.kind is FactorKind.REDUCTION)
    division = p.divide(op, rule, reducer)
    *inputs, initial = operands = p.fetch_all(op.operands, division.operands)
    if not (digits := division.results[0].partial):
        return p.emit(op, operands, division.results)
    if reducer is None:
        return _reduce_twice(p, op, operands, division)
    inputs = without_summed_padding(p, inputs, rule, division, reducer)
    start = _counted_once(p, op.operands[1], initial.value, digits, reducer)
    return p.emit(op, [*inputs, start], division.results)


def _may_repeat_initial(p: Partitioner, op: Op) -> bool:
    """Whether every device may start from the initial values, because those absorb themselves.

    That is true of argmax's. Otherwise all but one would need an identity, and none is known.
    """
    initial = [value for value in map(p.known, op.operands[len(op.results) :]) if value is not None]
    captured = [value for value in map(p.known, op.regions[0].captures()) if value is not None]
    if len(initial) + len(captured) < len(op.inputs()) - len(op.results):
        return False
    scalars = [Value(value.type) for value in op.operands[len(op.results) :]]
    types = [result.tensor.with_shape(()) for result in op.results]
    once_more = Op(hlo.REDUCE, (*scalars, *scalars), types, {"dimensions": ()}, op.regions)
    twice = evaluate_op(once_more, [*initial, *initial, *captured])
    return all(np.array_equal(a, b) for a, b in zip(initial, twice, strict=True))


def _counted_once(
    p: Partitioner, initial: Value, local: Value, digits: Digits, reducer: OpDef
) -> Value:
    known = p.known(initial)
    is_identity = known is not None and known == hlo.identity(reducer, initial.tensor.element)
    if is_identity or reducer in _IDEMPOTENT:
        return local
    return p.builder.on_first_only(local, digits, reducer)


def _reduce_twice(p: Partitioner, op: Op, operands: list[Tile], division: Division) -> ResultTiles:
    """Any other body, such as argmax's: reduce each tile, gather the outcomes and reduce those."""
    builder, count = p.builder, len(op.results)
    inputs, initials = operands[:count], [tile.value for tile in operands[count:]]
    for dim in op["dimensions"]:
        inputs = [builder.masked(x, dim, start) for x, start in zip(inputs, initials, strict=True)]
    outcomes = []
    for x, type, layout in p.emit(op, [*inputs, *initials], division.results):
        row = builder.reshape(x, (1, *x.shape))
        outcomes.append(
            builder.all_gather(row, layout.partial, 0, Need(type, layout, layout.reduced))
        )
    starts = [builder.convert(i, x.tensor.element) for i, x in zip(initials, outcomes, strict=True)]
    layouts = [layout.reduced for layout in division.results]
    return p.emit(op, [*outcomes, *starts], layouts, dimensions=(0,))
