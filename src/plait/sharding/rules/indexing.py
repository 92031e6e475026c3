"""Rules of gather and scatter, which both relate a table, indices and slices of the table."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from plait.dialects import stablehlo as hlo
from plait.ir import Op
from plait.sharding.rules.builder import NEED_REPLICATION, PASS_THROUGH, REDUCTION, RuleBuilder

_COMBINERS = (hlo.ADD, hlo.MULTIPLY, hlo.MINIMUM, hlo.MAXIMUM, hlo.AND, hlo.OR)


class _SliceDim(NamedTuple):
    """A dimension of the slices, and those of the table and of the indices that it runs along."""

    dim: int
    size: int
    table: int | None
    indices: int | None  # None for a dimension within one slice.


def _slice_dims(
    shape: tuple[int, ...],
    table_rank: int,
    window_dims: tuple[int, ...],
    collapsed: tuple[int, ...],
    batching: dict[int, int],
    index_vector_dim: int,
) -> Iterator[_SliceDim]:
    """`batching` maps dimensions of the indices to dimensions of the table."""
    windows = (d for d in range(table_rank) if d not in collapsed and d not in batching.values())
    batches = (d for d in range(len(shape) + 1) if d != index_vector_dim)
    for dim, size in enumerate(shape):
        if dim in window_dims:
            yield _SliceDim(dim, size, next(windows), None)
        else:
            indices = next(batches)
            yield _SliceDim(dim, size, batching.get(indices), indices)


def gather(op: Op, rule: RuleBuilder) -> None:
    table, indices = op.operands[0].shape, op.operands[1].shape
    collapsed, vector_dim = op["collapsed_slice_dims"], op["index_vector_dim"]
    batching = dict(
        zip(op["start_indices_batching_dims"], op["operand_batching_dims"], strict=True)
    )
    for dim, size, in_table, in_indices in _slice_dims(
        op.result.shape, len(table), op["offset_dims"], collapsed, batching, vector_dim
    ):
        if in_table is None or in_indices is not None or table[in_table] == size:
            rule.add([in_table, in_indices], [dim], size)
        elif size == 1:
            rule.add([in_table], [], table[in_table], REDUCTION)
            rule.add([], [dim], size, NEED_REPLICATION)
        else:
            rule.add([in_table], [dim], table[in_table], NEED_REPLICATION, blocked=True)
    for dim in collapsed:
        rule.add([dim], [], table[dim], NEED_REPLICATION if table[dim] == 1 else REDUCTION)
    if vector_dim < len(indices):
        rule.add([None, vector_dim], [], indices[vector_dim], NEED_REPLICATION)


def scatter(op: Op, rule: RuleBuilder) -> None:
    count = len(op.results)
    table, indices, updates = (op.operands[i].shape for i in (0, count, -1))
    inserted, vector_dim = op["inserted_window_dims"], op["index_vector_dim"]
    batching = dict(
        zip(op["scatter_indices_batching_dims"], op["input_batching_dims"], strict=True)
    )
    across_updates = REDUCTION if is_reducing_scatter(op) else NEED_REPLICATION

    def dims(
        in_table: int | None, in_indices: int | None = None, in_updates: int | None = None
    ) -> tuple[list[int | None], list[int | None]]:
        return [in_table] * count + [in_indices] + [in_updates] * count, [in_table] * count

    for dim, size, in_table, in_indices in _slice_dims(
        updates, len(table), op["update_window_dims"], inserted, batching, vector_dim
    ):
        if in_table is None:
            rule.add(*dims(None, in_indices, dim), size, across_updates)
        elif table[in_table] == size:
            rule.add(*dims(in_table, in_indices, dim), size)
        else:
            rule.add(*dims(in_table), table[in_table], NEED_REPLICATION)
            rule.add(*dims(None, None, dim), size, NEED_REPLICATION)
    for dim in inserted:
        rule.add(*dims(dim), table[dim], PASS_THROUGH)
    if vector_dim < len(indices):
        rule.add(*dims(None, vector_dim), indices[vector_dim], NEED_REPLICATION)


def is_reducing_scatter(op: Op) -> bool:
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
