"""Sorting and top k. Every sort is stable."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from plait.dialects import chlo
from plait.dialects import stablehlo as hlo
from plait.interp.comparators import Key, sort_keys
from plait.interp.frames import Frame
from plait.interp.numbers import Array, bits_of, flip_negatives, total_order, widened
from plait.ir import OpDef, Region

_POSITION_BITS = 32


def sort(frame: Frame, comparator: Region, operands: Sequence[Array], axis: int) -> list[Array]:
    inputs = [np.moveaxis(x, axis, -1) for x in operands]
    keys = sort_keys(comparator) if frame.is_elementwise(comparator) else None
    if keys is None or any(key.value.tensor.element.dtype.kind == "c" for key in keys):
        order = _network_order(frame.vectorized(comparator), inputs)
    else:
        columns = _key_values(frame, comparator, keys, inputs)
        if len(inputs) == len(keys) == 1 and _is_own_key(inputs[0], columns[0], keys[0]):
            return [np.moveaxis(_sorted_alone(inputs[0], keys[0]), -1, axis)]
        ranks = [
            _ranks(x, key.is_descending, key.is_total_order)
            for x, key in zip(columns, keys, strict=True)
        ]
        order = _lexicographic_order(ranks)
    return [np.moveaxis(_permuted(x, order), -1, axis) for x in inputs]


def _key_values(
    frame: Frame, comparator: Region, keys: Sequence[Key], inputs: Sequence[Array]
) -> list[Array]:
    needed, ops = {key.value for key in keys}, []
    for op in reversed(comparator.ops):
        if not needed.isdisjoint(op.results):
            needed.update(op.operands)
            ops.append(op)
    keys_alone = Region(comparator.arguments[::2], reversed(ops), [key.value for key in keys])
    return frame.vectorized(keys_alone)(*inputs)


def _is_own_key(x: Array, values: Array, key: Key) -> bool:
    """Whether elements with equal keys are identical, so that their order cannot matter."""
    if x.dtype != values.dtype or x.dtype.kind not in "iuf" or x.itemsize == 1:
        return False
    is_exact = x.dtype.kind != "f" or key.is_total_order
    return is_exact and (x is values or np.array_equal(bits_of(x), bits_of(values)))


def _sorted_alone(x: Array, key: Key) -> Array:
    if key.is_total_order:
        ascending = flip_negatives(np.sort(total_order(x))).view(x.dtype)
    else:
        ascending = np.sort(x)
    return ascending[..., ::-1] if key.is_descending else ascending


def _ranks(x: Array, is_descending: bool, is_total_order: bool) -> Array:
    """Integers that ascend in the order wanted."""
    x = widened(x)
    if x.dtype.kind == "f":
        x = total_order(x if is_total_order else np.where(np.isnan(x), np.nan, x + 0))
    return ~x if is_descending else x


def _lexicographic_order(ranks: Sequence[Array]) -> Array:
    order = _stable_order(ranks[-1])
    for earlier in reversed(ranks[:-1]):
        order = _permuted(order, _stable_order(_permuted(earlier, order)))
    return order


def _stable_order(ranks: Array, count: int | None = None) -> Array:
    """The first `count` positions of a stable sort along the last axis.

    NumPy's vectorised sorts are many times faster than its stable ones. Stability is free where
    the position fits in the word beside the rank, or where no two ranks are equal.
    """
    length = ranks.shape[-1]
    if ranks.itemsize <= 4 and length < 1 << _POSITION_BITS:
        packed = ranks.astype(np.uint64 if ranks.dtype.kind == "u" else np.int64, order="C")
        packed <<= _POSITION_BITS
        packed |= np.arange(length, dtype=packed.dtype)
        if count is not None and count < length:
            packed.partition(count)
            packed = packed[..., :count]
        packed.sort()
        return (packed & ((1 << _POSITION_BITS) - 1)).view(np.int64)
    order = np.argsort(ranks)
    ascending = _permuted(ranks, order)
    if (ascending[..., 1:] == ascending[..., :-1]).any():
        order = np.argsort(ranks, kind="stable")
    return order[..., :count]


def _permuted(x: Array, order: Array) -> Array:
    return x.take(order) if x.ndim == 1 else np.take_along_axis(x, order, -1)


def _network_order(precedes: Callable[..., list[Array]], inputs: Sequence[Array]) -> Array:
    """Sort by any comparator, calling it on many pairs at a time. Positions break ties."""
    shape = inputs[0].shape
    order = np.broadcast_to(np.arange(shape[-1]), shape).copy()
    for lower, upper in _bitonic_steps(shape[-1] if order.size else 0):
        first, second = order[..., lower], order[..., upper]
        pairs = [(_permuted(x, first), _permuted(x, second)) for x in inputs]
        (in_order,) = precedes(*[x for pair in pairs for x in pair])
        (out_of_order,) = precedes(*[x for pair in pairs for x in reversed(pair)])
        swap = np.where(in_order == out_of_order, second < first, out_of_order)
        order[..., lower] = np.where(swap, second, first)
        order[..., upper] = np.where(swap, first, second)
    return order


def _bitonic_steps(length: int) -> Iterator[tuple[Array, Array]]:
    """The pairs of places that each step of a sorting network puts in order."""
    places = np.arange(length)
    for level in range(max(length - 1, 0).bit_length()):
        mirror = (2 << level) - 1
        for mask in (mirror, *[1 << bit for bit in reversed(range(level))]):
            partners = places ^ mask
            is_pair = (places < partners) & (partners < length)
            yield places[is_pair], partners[is_pair]


def top_k(x: Array, count: int, largest: bool = True) -> list[Array]:
    """Along the last axis, in the total order of floats. Of equal elements the first wins."""
    positions = _stable_order(_ranks(x, is_descending=largest, is_total_order=True), count)
    return [_permuted(x, positions), positions.astype(np.int32)]


RULES: dict[OpDef, Callable[..., Any]] = {chlo.TOP_K: lambda op, x: top_k(x, op["k"])}
NESTING_RULES: dict[OpDef, Callable[..., Sequence[Any]]] = {
    hlo.SORT: lambda frame, op, *inputs: sort(frame, op.regions[0], inputs, op["dimension"])
}
