"""Rewrites sorts as kernels around one primitive, a stable sort of integers."""

from __future__ import annotations

from collections.abc import Sequence

from plait.backend.cuda.ops import ARGSORT
from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.index import ceil_div
from plait.ir import Op, Value
from plait.ir.types import I64
from plait.opt.expand import sorting

_CHUNK = 32  # In elements: a warp finds the least of them in one step.
_LEAST_SAVING = 4  # How many times shorter a row must get for chunks to pay.


def sort(b: TensorBuilder, op: Op) -> Sequence[Value] | None:
    return sorting.sort(b, op, _by_argsort) if op.operands[0].tensor.size else op.operands


def top_k(b: TensorBuilder, op: Op) -> Sequence[Value] | None:
    if not op.results[0].tensor.size:
        return None
    return sorting.top_k(b, op, lambda b, keys: _least(b, keys[0], op["k"]))


def _least(b: TensorBuilder, ranks: Value, k: int) -> Value:
    """Positions that start with those of each row's `k` least, in order.

    These lie in the `k` chunks whose own least come first, so only those chunks need sorting.
    """
    *rows, length = ranks.shape
    last, chunks, element = len(rows), ceil_div(length, _CHUNK), ranks.tensor.element
    if chunks < _LEAST_SAVING * k:
        return _argsort(b, ranks)
    filler, none = b.constant(hlo.identity(hlo.MINIMUM, element)), [0] * last
    padded = b.pad(ranks, filler, [*none, 0], [*none, chunks * _CHUNK - length])
    leaders = b.reduce(b.reshape(padded, (*rows, chunks, _CHUNK)), hlo.MINIMUM, [last + 1])
    best = b.slice_along(_least(b, leaders, k), last, 0, k)
    best = sorting.permuted(b, best, _argsort(b, best))  # In their own order, to keep ties stable.
    starts = b.broadcast(b.multiply(best, _CHUNK), (*rows, k, _CHUNK), range(last + 1))
    places = b.reshape(b.add(starts, b.iota(starts.tensor, last + 1)), (*rows, k * _CHUNK))
    return sorting.permuted(b, places, _argsort(b, sorting.permuted(b, padded, places)))


def _by_argsort(b: TensorBuilder, keys: Sequence[Value]) -> Value:
    """The positions that sort by several keys: one pass for each, the least significant first."""
    order = _argsort(b, keys[-1])
    for key in reversed(keys[:-1]):
        order = sorting.permuted(b, order, _argsort(b, sorting.permuted(b, key, order)))
    return order


def _argsort(b: TensorBuilder, ranks: Value) -> Value:
    return b.apply(ARGSORT, ranks, type=ranks.tensor.with_element(I64))
