"""The plan that needs only an op's factor rule, and the last resort for an op that has none."""

from __future__ import annotations

import math
from functools import lru_cache

from plait.dialects import sdy
from plait.dialects import stablehlo as hlo
from plait.dialects.sdy import Factor, FactorKind, ShardingRule
from plait.dialects.sdy.shardings import shape_of
from plait.distributed.sharding.rules import rule_for
from plait.distributed.spmd.builder import Tile
from plait.distributed.spmd.division import Division, keeping_whole
from plait.distributed.spmd.layout import Layout
from plait.distributed.spmd.partitioner import Partitioner, ResultTiles
from plait.ir import Op, OpDef, TensorType


def has_elements(op: Op) -> bool:
    """Whether every tensor has a known shape and is not empty, as plans assume."""
    types = [value.type for value in op.operands + op.results]
    return all(min(type.shape, default=1) > 0 for type in types if isinstance(type, TensorType))


def replicated(p: Partitioner, op: Op) -> list[Tile]:
    """Gather the operands; every device then does all the work."""
    if not all(map(p.is_whole, op.operands)):
        p.fall_back(op, "it has no sharding rule")
    operands = [p.store.fetch(value) for value in op.operands]
    return p.emit(op, operands, [Layout.replicated(type) for type in op.types])


def degenerate(p: Partitioner, op: Op) -> ResultTiles:
    """An op on tensors that are empty, or whose shapes are not known."""
    types = [type for type in op.types if isinstance(type, TensorType) and type.is_static]
    if len(op.results) != 1 or not types or op.has_effects():
        return replicated(p, op)
    if types[0].size == 0:
        return [Tile(p.builder.full(types[0], 0), types[0], Layout.replicated(types[0]))]
    parts = [value for value in op.operands if op.kind is hlo.CONCATENATE and value.tensor.size]
    if 0 < len(parts) < len(op.operands):
        return p.expand(op, lambda whole: whole.concatenate(parts, op["dimension"]))
    return replicated(p, op)


def by_rule(p: Partitioner, op: Op) -> ResultTiles:
    """Each device runs the same op on its tiles. A split reduction factor gives partial sums."""
    rule = None if p.involves_nothing_split(op) else rule_for(op)
    return replicated(p, op) if rule is None else run_locally(p, op, local_rule(op, rule))


def run_locally(p: Partitioner, op: Op, rule: ShardingRule) -> list[Tile]:
    division = p.divide(op, rule, hlo.ADD)
    operands = p.fetch_all(op.operands, division.operands)
    return p.emit(op, without_summed_padding(p, operands, rule, division), division.results)


def rule_of(op: Op) -> ShardingRule:
    """The rule of an op's kind, whatever rule is written on the op."""
    attributes = {name: v for name, v in op.attributes.items() if name != sdy.SHARDING_RULE}
    rule = rule_for(Op(op.kind, op.operands, op.types, attributes, op.regions))
    assert rule is not None, op
    return rule


def local_rule(op: Op, rule: ShardingRule) -> ShardingRule:
    """The rule in which only factors that need no help from other devices can be split."""
    return _local_rule(rule, tuple([shape_of(v.type) for v in op.operands + op.results]))


@lru_cache(maxsize=4096)
def _local_rule(rule: ShardingRule, shapes: tuple[tuple[int, ...], ...]) -> ShardingRule:
    resized = {
        factor
        for tensor, shape in zip(rule.tensors, shapes, strict=True)
        for dim, extent in zip(tensor, shape, strict=True)
        if math.prod(rule.factors[factor].size for factor in dim) != extent
        for factor in dim
    }

    def needs_help(index: int, factor: Factor) -> bool:
        in_operands, in_results = (
            [any(index in dim for dim in tensor) for tensor in side]
            for side in (rule.operands, rule.results)
        )
        if index in resized or not any(in_operands):
            return True
        if factor.kind is FactorKind.REDUCTION:
            return any(in_results)
        return factor.kind is not FactorKind.PASS_THROUGH or not all(in_results)

    return keeping_whole(rule, needs_help)


def without_summed_padding(
    p: Partitioner,
    operands: list[Tile],
    rule: ShardingRule,
    division: Division,
    reducer: OpDef = hlo.ADD,
) -> list[Tile]:
    """The operands, with padding that does not count wherever a reduction runs over it."""
    masked = []
    for tile, tensor in zip(operands, rule.operands, strict=False):
        for dim, factors in enumerate(tensor):
            major = factors[0]
            if rule.factors[major].kind is FactorKind.REDUCTION and division.factors[major]:
                tile = p.builder.masked(tile, dim, reducer)
        masked.append(tile)
    return masked


def top_k(p: Partitioner, op: Op) -> ResultTiles:
    """The last dimension is sorted, even where all of it is kept."""
    rule = local_rule(op, rule_of(op))
    (last,) = rule.operands[0][-1]
    return run_locally(p, op, keeping_whole(rule, lambda index, _: index == last))


def custom_call(p: Partitioner, op: Op) -> ResultTiles:
    """Only a rule written on the call is a promise that it may run on tiles."""
    rule: ShardingRule | None = op.attributes.get(sdy.SHARDING_RULE)
    if rule is not None and rule.is_custom:
        return by_rule(p, op)
    plan = {"mhlo.topk": top_k, "mhlo.erf": by_rule}.get(op["call_target_name"], replicated)
    return plan(p, op) if rule_for(op) else replicated(p, op)
