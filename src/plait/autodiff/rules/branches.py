"""Rules for `if` and `case`. The backward pass computes the branch that was taken again."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial

from plait.autodiff.batching import map_region, widened
from plait.autodiff.dependence import (
    call,
    closed_regions,
    dependent_results,
    either,
    is_batchable,
    is_differentiable,
    spread,
)
from plait.autodiff.forward import push_forward
from plait.autodiff.markers import STOP_GRADIENT
from plait.autodiff.reverse import Tape
from plait.autodiff.rulebook import Batch, Derivatives, Flags, Pullback, RuleBuilder, Rules, Values
from plait.checks.guards import guarded
from plait.dialects import stablehlo as hlo
from plait.ir import Op, Region, Value
from plait.ir.types import BOOL
from plait.opt.tensor.constants import array_of


def _branch(
    builder: RuleBuilder, op: Op, selector: Value, build: Callable[[Region], Iterable[Value]]
) -> Values:
    """An op like `op`, with `build(branch)` in place of each branch."""
    regions = [builder.region((), partial(build, branch)) for branch in closed_regions(op)]
    return builder.create(op.kind, [selector], regions=regions)


def _forward(
    builder: RuleBuilder, op: Op, inputs: Values, tangents: Derivatives
) -> tuple[Values, Derivatives]:
    active = dependent_results(op, list(map(bool, tangents)), is_differentiable)

    def build(branch: Region) -> Values:
        results, found = push_forward(builder, branch, inputs[1:], tangents[1:])
        return [*results, *builder.written_out(found, results, active)]

    results = _branch(builder, op, inputs[0], build)
    return results[: len(active)], spread(results[len(active) :], active)


def _reverse(
    builder: RuleBuilder, op: Op, inputs: Values, active: Flags
) -> tuple[Values, Pullback]:
    selector, *captures = inputs

    def pullback(cotangents: Derivatives) -> Derivatives:
        def build(branch: Region) -> Iterable[Value]:
            found = Tape(builder, branch, captures, active[1:]).pull(cotangents)
            return builder.written_out(found, captures, active[1:])

        return spread(_branch(builder, op, selector, build), active)

    return _branch(builder, op, selector, lambda branch: call(builder, branch, captures)), pullback


def _batch(builder: RuleBuilder, op: Op, batch: Batch) -> Values:
    selector, captures = batch.values[0], Batch(batch.values[1:], batch.flags[1:], batch.size)
    if batch.flags[0]:
        return _select_among_all(builder, op, selector, captures)
    wanted = dependent_results(op, batch.flags, is_batchable)
    return _branch(
        builder, op, selector, lambda r: widened(builder, map_region(builder, r, captures), wanted)
    )


def select_examples(builder: RuleBuilder, mask: Value, chosen: Value, other: Value) -> Value:
    return builder.select(builder.broadcast(mask, chosen.shape, [0]), chosen, other)


def map_where(builder: RuleBuilder, mask: Value, region: Region, batch: Batch) -> Batch:
    """`map_region`, when only the results of the examples in the mask will be used."""
    masked = Batch([*batch.values, mask], [*batch.flags, True], batch.size)
    return map_region(builder, guarded(region), masked)


def _select_among_all(builder: RuleBuilder, op: Op, selector: Value, captures: Batch) -> Values:
    """When examples differ in the branch that they take, all branches run for all of them."""
    if op.kind is hlo.IF:
        masks = [selector]
    else:
        masks = [builder.compare("EQ", selector, i) for i in range(len(op.regions) - 1)]
    taken = builder.full(selector.tensor.with_element(BOOL), 0)
    for mask in masks:
        taken = builder.apply(hlo.OR, taken, mask)
    masks.append(builder.apply(hlo.NOT, taken))
    results: Values = ()
    for mask, branch in zip(masks, closed_regions(op), strict=True):
        found = widened(
            builder, map_where(builder, mask, branch, _shielded(builder, mask, captures))
        )
        results = list(map(partial(select_examples, builder, mask), found, results or found))
    return results


def _shielded(builder: RuleBuilder, mask: Value, inputs: Batch) -> Batch:
    """Inputs whose derivatives a branch cannot spoil with the NaNs of examples that skip it."""
    exposed = [is_differentiable(value) and array_of(value) is None for value in inputs.values]
    values = [
        select_examples(builder, mask, v, builder.apply(STOP_GRADIENT, v)) if flag else v
        for v, flag in zip(widened(builder, inputs, exposed), exposed, strict=True)
    ]
    return Batch(values, either(inputs.flags, exposed), inputs.size)


RULES = Rules(
    forward={hlo.IF: _forward, hlo.CASE: _forward},
    reverse={hlo.IF: _reverse, hlo.CASE: _reverse},
    batch={hlo.IF: _batch, hlo.CASE: _batch},
)
