"""The ops that make tensors or rearrange their elements."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from plait.dialects import chlo
from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.constraints import dilated, window_count
from plait.interp.numbers import Array, check_size, convert
from plait.ir import Op, OpDef


def expanded(x: Array, dimensions: Sequence[int], rank: int) -> Array:
    """`x` with dimension i moved to `dimensions[i]`, and extents of 1 elsewhere."""
    if not dimensions:
        return x
    shape = [1] * rank
    for extent, d in zip(x.shape, dimensions, strict=True):
        shape[d] = extent
    return x.transpose(sorted(range(x.ndim), key=dimensions.__getitem__)).reshape(shape)


def padded(
    x: Array, filler: Any, edges: Sequence[Sequence[int]], dilations: Sequence[int]
) -> Array:
    """Spread the elements `dilations` apart, then add to each end; a negative amount removes."""
    if not any(map(any, edges)) and set(dilations) <= {1}:
        return x
    shape, sources, targets = [], [], []
    for extent, (low, high), step in zip(x.shape, edges, dilations, strict=True):
        size = max(0, low + dilated(extent, step) + high)
        # Element i lands at low + i * step. Keep those that land inside.
        first = max(0, -(low // step))
        count = max(0, min(extent, -((low - size) // step)) - first)
        start = low + first * step
        shape.append(size)
        sources.append(slice(first, first + count))
        targets.append(slice(start, start + dilated(count, step), step))
    check_size(shape)
    result = np.full(shape, filler, x.dtype)
    result[tuple(targets)] = x[tuple(sources)]
    return result


def windows(
    x: Array, sizes: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> Array:
    """A view whose first dimensions choose a window of `x`, and whose last run along it."""
    spans = list(map(dilated, sizes, dilations))
    counts = list(map(window_count, x.shape, spans, strides))
    check_size((*counts, *sizes))
    if 0 in counts or 0 in sizes:
        return np.empty((*counts, *sizes), x.dtype)
    steps = [slice(None, None, step) for step in (*strides, *dilations)]
    raw = x.view(f"V{x.itemsize}")  # NumPy's stride tricks do not know every 8-bit float.
    return sliding_window_view(raw, spans)[tuple(steps)].view(x.dtype)


def _iota(op: Op) -> Array:
    type, d = op.result.tensor, op["iota_dimension"]
    counts = convert(np.arange(type.shape[d] if type.size else 1), type.element)
    return np.broadcast_to(expanded(counts, [d], type.rank), type.shape)


def _broadcast_in_dim(op: Op, x: Array) -> Array:
    shape = op.result.shape
    return np.broadcast_to(expanded(x, op["broadcast_dimensions"], len(shape)), shape)


def _slice(op: Op, x: Array) -> Array:
    return x[tuple(map(slice, op["start_indices"], op["limit_indices"], op["strides"]))]


def _pad(op: Op, x: Array, filler: Array) -> Array:
    edges = list(zip(op["edge_padding_low"], op["edge_padding_high"], strict=True))
    return padded(x, filler, edges, [gap + 1 for gap in op["interior_padding"]])


def _clamped_window(x: Array, starts: Sequence[Array], sizes: Sequence[int]) -> tuple[slice, ...]:
    window = []
    for extent, start, size in zip(x.shape, starts, sizes, strict=True):
        first = min(max(int(start), 0), extent - size)
        window.append(slice(first, first + size))
    return tuple(window)


def _dynamic_slice(op: Op, x: Array, *starts: Array) -> Array:
    return x[_clamped_window(x, starts, op["slice_sizes"])]


def _dynamic_update_slice(op: Op, x: Array, update: Array, *starts: Array) -> Array:
    result = np.array(x, order="C")
    result[_clamped_window(x, starts, update.shape)] = update
    return result


RULES: dict[OpDef, Callable[..., Any]] = {
    hlo.CONSTANT: lambda op: op["value"].array,
    chlo.CONSTANT: lambda op: op["value"].array,
    chlo.CONSTANT_LIKE: lambda op, x: np.broadcast_to(op["value"].array, x.shape),
    hlo.IOTA: _iota,
    hlo.RESHAPE: lambda op, x: x.reshape(op.result.shape),
    hlo.BROADCAST: lambda op, x: np.broadcast_to(x, op["broadcast_sizes"] + x.shape),
    hlo.BROADCAST_IN_DIM: _broadcast_in_dim,
    hlo.TRANSPOSE: lambda op, x: x.transpose(op["permutation"]),
    hlo.REVERSE: lambda op, x: np.flip(x, op["dimensions"]),
    hlo.SLICE: _slice,
    hlo.PAD: _pad,
    hlo.CONCATENATE: lambda op, *parts: np.concatenate(parts, op["dimension"]),
    hlo.DYNAMIC_SLICE: _dynamic_slice,
    hlo.DYNAMIC_UPDATE_SLICE: _dynamic_update_slice,
}
