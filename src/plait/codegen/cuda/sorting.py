"""Rewrites sorts as kernels around one library call, a stable sort of integers."""

from __future__ import annotations

from collections.abc import Sequence

from plait.codegen.cuda.ops import ARGSORT
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.ir import Op, Value
from plait.ir.types import I64
from plait.opt.expand import sorting


def sort(b: TensorBuilder, op: Op) -> Sequence[Value] | None:
    return sorting.sort(b, op, _by_argsort) if op.operands[0].tensor.size else op.operands


def top_k(b: TensorBuilder, op: Op) -> Sequence[Value] | None:
    return sorting.top_k(b, op, _by_argsort) if op.results[0].tensor.size else None


def _by_argsort(b: TensorBuilder, keys: Sequence[Value]) -> Value:
    """The keys are sorted by in turn, the least significant first."""
    order = _argsort(b, keys[-1])
    for key in reversed(keys[:-1]):
        order = sorting.permuted(b, order, _argsort(b, sorting.permuted(b, key, order)))
    return order


def _argsort(b: TensorBuilder, ranks: Value) -> Value:
    return b.apply(ARGSORT, ranks, type=ranks.tensor.with_element(I64))
