"""Rules of gather and scatter, which both relate a table, indices and slices of the table."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.indexing import GATHER_NAMES, SCATTER_NAMES, Indexing
from plait.distributed.sharding.rules.builder import (
    NEED_REPLICATION,
    PASS_THROUGH,
    REDUCTION,
    FactorRuleBuilder,
)
from plait.ir import Op

_COMBINERS = (hlo.ADD, hlo.MULTIPLY, hlo.MINIMUM, hlo.MAXIMUM, hlo.AND, hlo.OR)


class _SliceDim(NamedTuple):
    """A dimension of the slices, and those of the table and of the indices that it runs along."""

    dim: int
    size: int
    table: int | None
    indices: int | None  # None for a dimension within one slice.


def _slice_dims(shape: tuple[int, ...], table_rank: int, indexing: Indexing) -> Iterator[_SliceDim]:
    batching = dict(zip(indexing.index_batching, indexing.operand_batching, strict=True))
    windows = iter(indexing.window_shape(tuple(range(table_rank))))
    batches = iter(indexing.batch_shape(tuple(range(len(shape) + 1))))
    for dim, size in enumerate(shape):
        if dim in indexing.window:
            yield _SliceDim(dim, size, next(windows), None)
        else:
            indices = next(batches)
            yield _SliceDim(dim, size, batching.get(indices), indices)


def gather(op: Op, rule: FactorRuleBuilder) -> None:
    table, indices = op.operands[0].shape, op.operands[1].shape
    indexing = Indexing.of(op.attributes, GATHER_NAMES)
    vector_dim = indexing.vector_dimension
    for dim, size, in_table, in_indices in _slice_dims(op.result.shape, len(table), indexing):
        if in_table is None or in_indices is not None or table[in_table] == size:
            rule.add([in_table, in_indices], [dim], size)
        elif size == 1:
            rule.add([in_table], [], table[in_table], REDUCTION)
            rule.add([], [dim], size, NEED_REPLICATION)
        else:
            rule.add([in_table], [dim], table[in_table], NEED_REPLICATION, blocked=True)
    for dim in indexing.collapsed:
        rule.add([dim], [], table[dim], NEED_REPLICATION if table[dim] == 1 else REDUCTION)
    if vector_dim < len(indices):
        rule.add([None, vector_dim], [], indices[vector_dim], NEED_REPLICATION)


def scatter(op: Op, rule: FactorRuleBuilder) -> None:
    count = len(op.results)
    table, indices, updates = (op.operands[i].shape for i in (0, count, -1))
    indexing = Indexing.of(op.attributes, SCATTER_NAMES)
    vector_dim = indexing.vector_dimension
    across_updates = REDUCTION if _only_reduces(op) else NEED_REPLICATION

    def dims(
        in_table: int | None, in_indices: int | None = None, in_updates: int | None = None
    ) -> tuple[list[int | None], list[int | None]]:
        return [in_table] * count + [in_indices] + [in_updates] * count, [in_table] * count

    for dim, size, in_table, in_indices in _slice_dims(updates, len(table), indexing):
        if in_table is None:
            rule.add(*dims(None, in_indices, dim), size, across_updates)
        elif table[in_table] == size:
            rule.add(*dims(in_table, in_indices, dim), size)
        else:
            rule.add(*dims(in_table), table[in_table], NEED_REPLICATION)
            rule.add(*dims(None, None, dim), size, NEED_REPLICATION)
    for dim in indexing.collapsed:
        rule.add(*dims(dim), table[dim], PASS_THROUGH)
    if vector_dim < len(indices):
        rule.add(*dims(None, vector_dim), indices[vector_dim], NEED_REPLICATION)


def _only_reduces(op: Op) -> bool:
    """Whether every update is combined with the table by one and the same associative op."""
    (body,) = op.regions
    count = len(body.results)
    combiners = set()
    for index, result in enumerate(body.results):
        maker = result.made_by(*_COMBINERS)
        if maker is None or set(maker.operands) != set(body.arguments[index::count]):
            return False
        combiners.add(maker.kind)
    return len(combiners) == 1
