"""Assembles a sharding rule one factor at a time."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from plait.dialects.sdy import Factor, FactorKind, ShardingRule
from plait.dialects.sdy.shardings import rank_of
from plait.ir import Op

PASS_THROUGH, REDUCTION, NEED_REPLICATION, PERMUTATION = FactorKind

# The dimension of each operand, or each result, that a factor is part of; None where it is absent.
Dims = Sequence[int | None]


class FactorRuleBuilder:
    """Builds an op's factor rule.

    Starts with no factors. Those added to one dimension go from major to minor.
    """

    def __init__(self, op: Op) -> None:
        self._factors: list[Factor] = []
        self._operands: list[list[list[int]]] = [
            [[] for _ in range(rank_of(value.type))] for value in op.operands
        ]
        self._results: list[list[list[int]]] = [
            [[] for _ in range(rank_of(value.type))] for value in op.results
        ]

    def add(
        self,
        operands: Dims,
        results: Dims,
        size: int,
        kind: FactorKind = PASS_THROUGH,
        *,
        blocked: bool = False,
    ) -> None:
        """Add a factor. Tensors past the end of `operands` or `results` do not have it."""
        for tensors, dims in ((self._operands, operands), (self._results, results)):
            for tensor, dim in zip(tensors, dims, strict=False):
                if dim is not None and tensor and not (size == 1 and tensor[dim]):
                    tensor[dim].append(len(self._factors))
        self._factors.append(Factor(size, kind, blocked))

    def add_shared(
        self, dim: int, size: int, kind: FactorKind = PASS_THROUGH, *, blocked: bool = False
    ) -> None:
        """Add a factor that is dimension `dim` of every tensor but the scalars."""
        operands, results = [dim] * len(self._operands), [dim] * len(self._results)
        self.add(operands, results, size, kind, blocked=blocked)

    def add_batch(self, shape: Sequence[int]) -> None:
        """Pass the leading dimensions of every tensor through."""
        for dim, size in enumerate(shape):
            self.add_shared(dim, size)

    def build(self) -> ShardingRule:
        """The rule. A dimension that was given no factor gets one of its own, of size 1."""
        for tensor in (*self._operands, *self._results):
            for factors in tensor:
                if not factors:
                    factors.append(len(self._factors))
                    self._factors.append(Factor(1))
        operands = tuple([tuple(map(tuple, tensor)) for tensor in self._operands])
        results = tuple([tuple(map(tuple, tensor)) for tensor in self._results])
        return ShardingRule(tuple(self._factors), operands, results)


@lru_cache(maxsize=4096)
def identity_rule(shape: tuple[int, ...], operands: int = 1, results: int = 1) -> ShardingRule:
    """The rule of tensors that are all laid out alike."""
    tensor = tuple([(dim,) for dim in range(len(shape))])
    return ShardingRule(tuple(map(Factor, shape)), (tensor,) * operands, (tensor,) * results)


def elementwise(op: Op, rule: FactorRuleBuilder) -> None:
    rule.add_batch(op.results[0].shape)


def resizing(op: Op, rule: FactorRuleBuilder, kind: FactorKind, *, blocked: bool) -> None:
    """Dimensions that keep their size pass through; the others are of this `kind`."""
    sizes = zip(op.operands[0].shape, op.results[0].shape, strict=True)
    for dim, (before, after) in enumerate(sizes):
        if before == after:
            rule.add_shared(dim, before)
        else:
            rule.add_shared(dim, before, kind, blocked=blocked)
