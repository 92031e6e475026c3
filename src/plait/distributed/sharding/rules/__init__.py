"""The sharding rule of each op. Propagation and partitioning know ops only through these."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from plait.dialects import chlo, sdy
from plait.dialects import stablehlo as hlo
from plait.dialects.sdy import ShardingRule
from plait.dialects.sdy.shardings import shape_of
from plait.distributed.sharding.rules import arithmetic, custom_calls, indexing, movement
from plait.distributed.sharding.rules.builder import FactorRuleBuilder, elementwise, identity_rule
from plait.ir import DYNAMIC, Op, OpDef, TensorType, Trait

__all__ = ["RULES", "identity_rule", "rule_for"]

Describe = Callable[[Op, FactorRuleBuilder], None]

# Conservative propagation does not cross the dimensions that these resize.
_RESIZING: dict[OpDef, Callable[..., None]] = {
    hlo.CONCATENATE: movement.concatenate,
    hlo.CONVOLUTION: arithmetic.convolution,
    hlo.PAD: movement.slice_or_pad,
    hlo.REDUCE_WINDOW: arithmetic.reduce_window,
    hlo.SELECT_AND_SCATTER: arithmetic.select_and_scatter,
    hlo.SLICE: movement.slice_or_pad,
}

RULES: dict[OpDef, Describe] = {
    **{
        kind: elementwise
        for kind in (*hlo.OPS.values(), *chlo.OPS.values())
        if Trait.ELEMENTWISE in kind.traits
    },
    **dict.fromkeys(chlo.PLAIN_OPS, movement.broadcast),
    **_RESIZING,
    hlo.ALL_GATHER: movement.all_gather,
    hlo.ALL_REDUCE: elementwise,
    hlo.ALL_TO_ALL: movement.all_to_all,
    hlo.BATCH_NORM_INFERENCE: arithmetic.batch_norm_inference,
    hlo.BATCH_NORM_GRAD: arithmetic.batch_norm_with_statistics,
    hlo.BATCH_NORM_TRAINING: arithmetic.batch_norm_with_statistics,
    hlo.BITCAST_CONVERT: movement.bitcast_convert,
    hlo.BROADCAST: movement.broadcast,
    hlo.BROADCAST_IN_DIM: movement.broadcast_in_dim,
    hlo.CHOLESKY: arithmetic.cholesky,
    hlo.CLAMP: elementwise,
    hlo.COLLECTIVE_BROADCAST: elementwise,
    hlo.COLLECTIVE_PERMUTE: elementwise,
    hlo.DOT: arithmetic.dot,
    hlo.DOT_GENERAL: arithmetic.dot_general,
    hlo.DYNAMIC_SLICE: movement.dynamic_slice,
    hlo.DYNAMIC_UPDATE_SLICE: movement.dynamic_update_slice,
    hlo.FFT: arithmetic.fft,
    hlo.GATHER: indexing.gather,
    hlo.MAP: elementwise,
    hlo.REDUCE: arithmetic.reduce,
    hlo.REDUCE_SCATTER: movement.reduce_scatter,
    hlo.RESHAPE: movement.reshape,
    hlo.REVERSE: movement.reverse,
    hlo.RNG_BIT_GENERATOR: arithmetic.rng_bit_generator,
    hlo.SCATTER: indexing.scatter,
    hlo.SELECT: elementwise,
    hlo.SORT: arithmetic.sort,
    hlo.TRANSPOSE: movement.transpose,
    hlo.TRIANGULAR_SOLVE: arithmetic.triangular_solve,
    chlo.CONSTANT_LIKE: elementwise,
    chlo.TOP_K: arithmetic.top_k,
    sdy.SHARDING_CONSTRAINT: elementwise,
}
_CONSERVATIVE_RULES: dict[OpDef, Describe] = RULES | {
    kind: partial(describe, conservative=True) for kind, describe in _RESIZING.items()
}


def rule_for(op: Op, *, conservative: bool = False) -> ShardingRule | None:
    """The rule written on the op, or else the one that its kind has, if any.

    Constants, calls, loops and branches have none: nothing ties their dimensions together, or
    data-flow edges do.
    """
    written: ShardingRule | None = op.attributes.get(sdy.SHARDING_RULE)
    if written is not None:
        return written
    if op.kind is hlo.CUSTOM_CALL:
        describe = custom_calls.description_of(op)
    else:
        describe = (_CONSERVATIVE_RULES if conservative else RULES).get(op.kind)
    if describe is None or not op.results:
        return None
    shapes = [shape_of(value.type) for value in op.operands + op.results]
    if not _is_describable(op, shapes):
        return None
    if describe is elementwise and shapes.count(shapes[0]) == len(shapes):  # Most ops.
        return identity_rule(shapes[0], len(op.operands), len(op.results))
    rule = FactorRuleBuilder(op)
    describe(op, rule)
    return rule.build()


def _is_describable(op: Op, shapes: list[tuple[int, ...]]) -> bool:
    if op.kind is hlo.RESHAPE and 0 in shapes[0]:
        return False  # Any factors at all multiply to zero.
    is_tensor = isinstance(op.results[0].type, TensorType)
    return is_tensor and not any(DYNAMIC in shape for shape in shapes)
