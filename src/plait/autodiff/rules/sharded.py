"""Rules for sharding constraints, manual computations and the collectives inside them.

Inside a manual computation, what is differentiated is the sum of all the devices' results. So the
transpose of a sum over devices is the same sum, and what the devices share is accounted for at the
border: a replicated result counts once in all, and a replicated operand gets everyone's cotangent.
`autodiff/replicas.py` does the same for a derivative that is taken inside.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import compress
from typing import Any

from plait.autodiff.batching import map_region, widened, with_attributes
from plait.autodiff.dependence import call, is_differentiable, spread
from plait.autodiff.forward import not_differentiable, push_forward
from plait.autodiff.markers import COPIES, TOTAL, VARY
from plait.autodiff.pullbacks import split_passes
from plait.autodiff.rulebook import (
    Batch,
    Derivatives,
    Flags,
    Pullback,
    RuleBuilder,
    Rules,
    Values,
    linear,
)
from plait.dialects import sdy
from plait.dialects import stablehlo as hlo
from plait.dialects.sdy.manual import manual_computation, over_axes, shared_axes
from plait.dialects.sdy.shardings import OPEN
from plait.ir import Op, Value

# Collectives.


def _sum_tangent(builder: RuleBuilder, op: Op, tangents: Derivatives) -> Values:
    if hlo.combining_kind(op.regions[0]) is not hlo.ADD:
        raise not_differentiable(op, " unless it adds")
    return linear(builder, op, tangents)


def _own_transpose(builder: RuleBuilder, op: Op, _: Flags, *cotangents: Value | None) -> Values:
    return builder.repeat(op, *map(builder.or_zeros, cotangents, op.results))


def _renamed(op: Op, old: str, new: str) -> dict[str, Any]:
    return {new if name == old else name: value for name, value in op.attributes.items()}


def _transpose_all_gather(
    builder: RuleBuilder, op: Op, _: Flags, *cotangents: Value | None
) -> Derivatives:
    attributes = _renamed(op, "all_gather_dim", "scatter_dimension")

    def scattered(cotangent: Value, operand: Value) -> Value:
        add = builder.combiner(hlo.ADD, operand.tensor.element)
        return builder.create(hlo.REDUCE_SCATTER, [cotangent], attributes, [add], [operand.type])[0]

    return [ct and scattered(ct, x) for ct, x in zip(cotangents, op.operands, strict=True)]


def _transpose_reduce_scatter(builder: RuleBuilder, op: Op, _: Flags, cotangent: Value) -> Values:
    attributes = _renamed(op, "scatter_dimension", "all_gather_dim")
    return builder.create(hlo.ALL_GATHER, [cotangent], attributes, (), [op.operands[0].type])


def _transpose_all_to_all(
    builder: RuleBuilder, op: Op, _: Flags, *cotangents: Value | None
) -> Values:
    swapped = {"split_dimension": op["concat_dimension"], "concat_dimension": op["split_dimension"]}
    return builder.like(op, *map(builder.or_zeros, cotangents, op.results), **swapped)


def _transpose_permute(builder: RuleBuilder, op: Op, _: Flags, cotangent: Value) -> Values:
    pairs = tuple([(target, source) for source, target in op["source_target_pairs"]])
    return builder.like(op, cotangent, source_target_pairs=pairs)


def _tangent_of_first(builder: RuleBuilder, op: Op, tangents: Derivatives) -> Derivatives:
    return [tangents[0] and builder.repeat(op, tangents[0], *op.operands[1:])[0]]


def _transpose_total(builder: RuleBuilder, op: Op, _: Flags, cotangent: Value) -> Derivatives:
    return [*builder.repeat(op, cotangent, op.operands[1]), None]


def _transpose_vary(builder: RuleBuilder, op: Op, _: Flags, cotangent: Value) -> Derivatives:
    return [cotangent, None]


def _batch_first(builder: RuleBuilder, op: Op, batch: Batch) -> Values:
    return builder.like(op, *widened(builder, batch, [True, *batch.flags[1:]]))


def _shifting(*names: str) -> Callable[..., Values]:
    return with_attributes(lambda op: {name: op[name] + 1 for name in names})


# Manual computations.


def _manual_forward(
    builder: RuleBuilder, op: Op, inputs: Values, tangents: Derivatives
) -> tuple[Values, Derivatives]:
    active, seeded = list(map(bool, tangents)), list(map(is_differentiable, op.results))

    def body(*values: Value) -> Values:
        given = spread(values[len(inputs) :], active)
        results, pushed = push_forward(builder, op.regions[0], values[: len(inputs)], given)
        return [*results, *compress(map(builder.or_zeros, pushed, results), seeded)]

    operands = [*zip(inputs, op["in_shardings"], strict=True)]
    operands += [(t, s) for t, s in zip(tangents, op["in_shardings"], strict=True) if t]
    outs = [*op["out_shardings"], *compress(op["out_shardings"], seeded)]
    results = manual_computation(builder, op["manual_axes"], operands, outs, body)
    return results[: len(seeded)], spread(results[len(seeded) :], seeded)


def _manual_reverse(
    builder: RuleBuilder, op: Op, inputs: Values, active: Flags
) -> tuple[Values, Pullback]:
    """Two manual computations. Between them, each device's residuals are a row of a stack."""
    axes, count = op["manual_axes"], len(op.results)
    seeded = list(map(is_differentiable, op.results))
    forward, backward = split_passes(builder.rules, op.regions[0], active, seeded)
    operands = [*zip(inputs, op["in_shardings"], strict=True)]
    saved = dict(zip(forward.arguments, operands, strict=True))
    residuals = forward.results[count:]
    is_computed = [residual not in saved for residual in residuals]
    computed = [*compress(residuals, is_computed)]

    def forward_body(*tiles: Value) -> Values:
        made = call(builder, forward, tiles)
        rows = [builder.reshape(x, (1, *x.shape)) for x in compress(made[count:], is_computed)]
        return [*made[:count], *rows]

    stacks = [_stacked(op, residual) for residual in computed]
    results = manual_computation(
        builder, axes, operands, [*op["out_shardings"], *stacks], forward_body
    )
    saved.update(zip(computed, zip(results[count:], stacks, strict=True), strict=True))
    outs, ins = [*compress(op["out_shardings"], seeded)], [*compress(op["in_shardings"], active)]

    def backward_body(*tiles: Value) -> Values:
        kept = [builder.reshape(x, r.shape) for x, r in zip(tiles, residuals, strict=False)]
        shares = [_share(builder, op, *pair) for pair in zip(tiles[len(kept) :], outs, strict=True)]
        pulled = call(builder, backward, [*kept, *shares])
        return [_total(builder, op, *pair) for pair in zip(pulled, ins, strict=True)]

    def pullback(cotangents: Derivatives) -> Derivatives:
        given = compress(map(builder.or_zeros, cotangents, results), seeded)
        operands = [*(saved[residual] for residual in residuals), *zip(given, outs, strict=True)]
        return spread(manual_computation(builder, axes, operands, ins, backward_body), active)

    return results[:count], pullback


def _stacked(op: Op, residual: Value) -> sdy.Sharding:
    mesh = op["out_shardings"][0].mesh
    devices = sdy.DimSharding(tuple(map(mesh.axis, op["manual_axes"])))
    return sdy.Sharding(mesh, (devices, *[OPEN] * residual.tensor.rank))


def _share(builder: RuleBuilder, op: Op, cotangent: Value, sharding: sdy.Sharding) -> Value:
    copies = sdy.size_of(map(sharding.mesh.axis, shared_axes(sharding, op["manual_axes"])))
    return builder.divide(cotangent, copies) if copies > 1 else cotangent


def _total(builder: RuleBuilder, op: Op, cotangent: Value, sharding: sdy.Sharding) -> Value:
    if not (names := shared_axes(sharding, op["manual_axes"])):
        return cotangent
    add = builder.combiner(hlo.ADD, cotangent.tensor.element)
    return builder.create(hlo.ALL_REDUCE, [cotangent], over_axes(sharding.mesh, names), [add])[0]


def _with_batch(sharding: sdy.Sharding) -> sdy.Sharding:
    return sharding.with_dims([OPEN, *sharding.dims])


def _batch_manual(builder: RuleBuilder, op: Op, batch: Batch) -> Values:
    def body(*tiles: Value) -> Values:
        mapped = map_region(builder, op.regions[0], Batch(tiles, batch.flags, batch.size))
        return widened(builder, mapped)

    operands = [
        (x, _with_batch(sharding) if flag else sharding)
        for x, flag, sharding in zip(batch.values, batch.flags, op["in_shardings"], strict=True)
    ]
    outs = [*map(_with_batch, op["out_shardings"])]
    return manual_computation(builder, op["manual_axes"], operands, outs, body)


RULES = Rules(
    tangent={
        **dict.fromkeys((hlo.ALL_GATHER, hlo.ALL_TO_ALL, hlo.COLLECTIVE_PERMUTE), linear),
        **dict.fromkeys((hlo.ALL_REDUCE, hlo.REDUCE_SCATTER), _sum_tangent),
        **dict.fromkeys((TOTAL, VARY), _tangent_of_first),
        sdy.SHARDING_CONSTRAINT: linear,
    },
    transpose={
        hlo.ALL_GATHER: _transpose_all_gather,
        hlo.ALL_REDUCE: _own_transpose,
        hlo.ALL_TO_ALL: _transpose_all_to_all,
        hlo.COLLECTIVE_PERMUTE: _transpose_permute,
        hlo.REDUCE_SCATTER: _transpose_reduce_scatter,
        sdy.SHARDING_CONSTRAINT: _own_transpose,
        TOTAL: _transpose_total,
        VARY: _transpose_vary,
    },
    forward={sdy.MANUAL_COMPUTATION: _manual_forward},
    reverse={sdy.MANUAL_COMPUTATION: _manual_reverse},
    batch={
        **dict.fromkeys((COPIES, TOTAL, VARY), _batch_first),
        hlo.ALL_GATHER: _shifting("all_gather_dim"),
        hlo.ALL_REDUCE: _shifting(),
        hlo.ALL_TO_ALL: _shifting("split_dimension", "concat_dimension"),
        hlo.COLLECTIVE_PERMUTE: _shifting(),
        hlo.REDUCE_SCATTER: _shifting("scatter_dimension"),
        sdy.MANUAL_COMPUTATION: _batch_manual,
        sdy.SHARDING_CONSTRAINT: with_attributes(
            lambda op: {"sharding": _with_batch(op["sharding"])}
        ),
    },
)
