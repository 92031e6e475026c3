"""Rules of the custom calls that JAX and XLA emit, by target."""

from __future__ import annotations

from collections.abc import Callable

from plait.dialects.sdy import ShardingRule
from plait.dialects.sdy.shardings import rank_of
from plait.distributed.sharding.rules.arithmetic import top_k
from plait.distributed.sharding.rules.builder import (
    NEED_REPLICATION,
    FactorRuleBuilder,
    elementwise,
)
from plait.ir import Op, TensorType, Value

_ELEMENTWISE_NAMES = """
    annotate_device_placement Cholesky CompactWyHelper InspectSharding LayoutConstraint mhlo.erf
    InvertDiagBlocksLowerTriangular InvertDiagBlocksUpperTriangular MoveToDevice MoveToHost
    X64Combine X64SplitHigh X64SplitLow xla.megascale.provide_metadata _SPMDInternalOp_MultiPad
    _SPMDInternalOp_MultiRotate _SPMDInternalOp_MultiSlice _SPMDInternalOp_RotateRight
    _SPMDInternalOp_Wrap
"""
_ELEMENTWISE = frozenset(_ELEMENTWISE_NAMES.split())


def _eigh(op: Op, rule: FactorRuleBuilder) -> None:
    *batch, rows, columns = op.operands[0].shape
    row = len(batch)
    rule.add_batch(batch)
    rule.add([row], [row], rows)
    rule.add([row + 1], [row + 1, row], columns)


def _add_batch_of_matrices(op: Op, rule: FactorRuleBuilder) -> int:
    """The first operand and result are matrices that stay whole. Gives the batch's rank."""
    shape = op.operands[0].shape
    rank = len(shape) - 2
    rule.add_batch(shape[:rank])
    for dim in (rank, rank + 1):
        rule.add([dim], [dim], shape[dim], NEED_REPLICATION)
    return rank


def _qr(op: Op, rule: FactorRuleBuilder) -> None:
    dim = _add_batch_of_matrices(op, rule)
    rule.add([], [None, dim], op.results[1].shape[dim], NEED_REPLICATION)


def _householder_product(op: Op, rule: FactorRuleBuilder) -> None:
    dim = _add_batch_of_matrices(op, rule)
    rule.add([None, dim], [], op.operands[1].shape[dim], NEED_REPLICATION)


def _approximate_top_k(op: Op, rule: FactorRuleBuilder) -> None:
    sizes = zip(op.operands[0].shape, op.results[0].shape, strict=True)
    for dim, (before, after) in enumerate(sizes):
        if before == after:
            rule.add_shared(dim, before)
        else:
            rule.add([dim, dim], [], before)
            rule.add([], [dim, dim], after, NEED_REPLICATION, blocked=True)


# Each target's rule, and the ranks of its operands and results less that of the first operand.
# None stands for a scalar.
_TARGETS: dict[str, tuple[Callable[[Op, FactorRuleBuilder], None], list[int | None]]] = {
    "ApproxTopK": (_approximate_top_k, [0, 0, None, None, 0, 0]),
    "Eigh": (_eigh, [0, 0, -1]),
    "mhlo.topk": (top_k, [0, 0, 0]),
    "PartialReduce": (_approximate_top_k, [0, 0, None, None, 0, 0]),
    "ProductOfElementaryHouseholderReflectors": (_householder_product, [0, -1, 0]),
    "Qr": (_qr, [0, 0, -1]),
    "QrDecompositionBlock": (_qr, [0, 0, -1]),
}


def description_of(op: Op) -> Callable[[Op, FactorRuleBuilder], None] | None:
    """The function that builds a custom call's rule, if its target is known.

    No type rule vouches for a custom call, so one with unexpected ranks gets no rule.
    """
    target = op["call_target_name"]
    ranks = [rank_of(value.type) for value in op.operands + op.results]
    if not op.operands or not op.results or not all(map(_is_tensor, op.operands + op.results)):
        return None
    if target in _ELEMENTWISE:
        return elementwise if set(ranks) <= {0, rank_of(op.results[0].type)} else None
    describe, offsets = _TARGETS.get(target, (None, []))
    expected = [0 if offset is None else ranks[0] + offset for offset in offsets]
    return describe if ranks == expected and ranks[0] >= (2 if -1 in offsets else 1) else None


def _is_tensor(value: Value) -> bool:
    return isinstance(value.type, TensorType)


def generator_state_rule(op: Op) -> ShardingRule | None:
    """The rule of an op that makes a random generator's state, if that calls for a special one."""
    if op.attributes.get("call_target_name") != "X64Combine" or not description_of(op):
        return None
    rule = FactorRuleBuilder(op)
    for dim, size in enumerate(op.results[0].shape):
        rule.add_shared(dim, size, NEED_REPLICATION, blocked=True)
    return rule.build()
