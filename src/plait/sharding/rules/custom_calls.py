"""Rules of the custom calls that JAX and XLA emit, by target."""

from __future__ import annotations

from collections.abc import Callable

from plait.dialects.sdy import ShardingRule
from plait.ir import Op
from plait.sharding.rules.arithmetic import top_k
from plait.sharding.rules.builder import NEED_REPLICATION, RuleBuilder, elementwise

_ELEMENTWISE = """
    annotate_device_placement Cholesky CompactWyHelper InspectSharding LayoutConstraint mhlo.erf
    InvertDiagBlocksLowerTriangular InvertDiagBlocksUpperTriangular MoveToDevice MoveToHost
    X64Combine X64SplitHigh X64SplitLow xla.megascale.provide_metadata _SPMDInternalOp_MultiPad
    _SPMDInternalOp_MultiRotate _SPMDInternalOp_MultiSlice _SPMDInternalOp_RotateRight
    _SPMDInternalOp_Wrap
"""


def _eigh(op: Op, rule: RuleBuilder) -> None:
    *batch, rows, columns = op.operands[0].shape
    row = len(batch)
    rule.add_batch(batch)
    rule.add([row], [row], rows)
    rule.add([row + 1], [row + 1, row], columns)


def _add_batch_of_matrices(op: Op, rule: RuleBuilder) -> int:
    """The first operand and result are matrices that stay whole. Gives the batch's rank."""
    shape = op.operands[0].shape
    rank = len(shape) - 2
    rule.add_batch(shape[:rank])
    for dim in (rank, rank + 1):
        rule.add([dim], [dim], shape[dim], NEED_REPLICATION)
    return rank


def _qr(op: Op, rule: RuleBuilder) -> None:
    dim = _add_batch_of_matrices(op, rule)
    rule.add([], [None, dim], op.results[1].shape[dim], NEED_REPLICATION)


def _householder_product(op: Op, rule: RuleBuilder) -> None:
    dim = _add_batch_of_matrices(op, rule)
    rule.add([None, dim], [], op.operands[1].shape[dim], NEED_REPLICATION)


def _approximate_top_k(op: Op, rule: RuleBuilder) -> None:
    sizes = zip(op.operands[0].shape, op.results[0].shape, strict=True)
    for dim, (before, after) in enumerate(sizes):
        if before == after:
            rule.add_shared(dim, before)
        else:
            rule.add([dim, dim], [], before)
            rule.add([], [dim, dim], after, NEED_REPLICATION, blocked=True)


TARGETS: dict[str, Callable[[Op, RuleBuilder], None]] = {
    **dict.fromkeys(_ELEMENTWISE.split(), elementwise),
    "ApproxTopK": _approximate_top_k,
    "Eigh": _eigh,
    "mhlo.topk": top_k,
    "PartialReduce": _approximate_top_k,
    "ProductOfElementaryHouseholderReflectors": _householder_product,
    "Qr": _qr,
    "QrDecompositionBlock": _qr,
}


def generator_state_rule(op: Op) -> ShardingRule | None:
    """The rule of an op that makes a random generator's state, if that calls for a special one."""
    if op.attributes.get("call_target_name") != "X64Combine":
        return None
    rule = RuleBuilder(op)
    for dim, size in enumerate(op.result.shape):
        rule.add_shared(dim, size, NEED_REPLICATION, blocked=True)
    return rule.build()
