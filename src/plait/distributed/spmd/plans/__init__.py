"""How each op is partitioned. Most have no plan of their own: their factor rule says it all."""

from __future__ import annotations

from plait.dialects import chlo, sdy
from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.device_groups import COLLECTIVES
from plait.distributed.spmd.partitioner import LINEAR, OpPlan
from plait.distributed.spmd.plans import (
    by_rule,
    control,
    indexing,
    reshapes,
    shifts,
    sources,
    sums,
    windows,
)
from plait.ir import Op, OpDef

PLANS: dict[OpDef, OpPlan] = {
    **dict.fromkeys(LINEAR, sums.linear),
    **dict.fromkeys(COLLECTIVES, control.written_collective),
    **dict.fromkeys(sdy.IDENTITIES, control.identity),
    sdy.CONSTANT: sources.constant,
    sdy.MANUAL_COMPUTATION: control.manual_computation,
    sdy.NAMED_COMPUTATION: control.named_computation,
    sdy.SHARDING_GROUP: control.nothing,
    hlo.BROADCAST_IN_DIM: sources.broadcast_in_dim,
    hlo.CASE: control.branches,
    hlo.CONCATENATE: shifts.concatenate,
    hlo.CONSTANT: sources.constant,
    hlo.CONVOLUTION: windows.convolution,
    hlo.CUSTOM_CALL: by_rule.custom_call,
    hlo.DYNAMIC_SLICE: indexing.dynamic_slice,
    hlo.DYNAMIC_UPDATE_SLICE: indexing.dynamic_update_slice,
    hlo.GATHER: indexing.gather,
    hlo.IF: control.branches,
    hlo.IOTA: sources.iota,
    hlo.OPTIMIZATION_BARRIER: control.barrier,
    hlo.PAD: shifts.pad,
    hlo.REDUCE: sums.reduce,
    hlo.REDUCE_WINDOW: windows.reduce_window,
    hlo.RESHAPE: reshapes.reshape,
    hlo.REVERSE: shifts.reverse,
    hlo.RNG: sources.random,
    hlo.SCATTER: indexing.scatter,
    hlo.SELECT_AND_SCATTER: windows.select_and_scatter,
    hlo.SLICE: shifts.slice_,
    hlo.WHILE: control.while_,
    chlo.TOP_K: by_rule.top_k,
}

_ANY_SHAPES = (hlo.WHILE, hlo.IF, hlo.CASE, hlo.OPTIMIZATION_BARRIER, *sdy.OPS.values())


def plan_of(op: Op) -> OpPlan:
    """The function that partitions the op."""
    if op.kind in _ANY_SHAPES or by_rule.has_elements(op):
        return PLANS.get(op.kind, by_rule.by_rule)
    return by_rule.degenerate
