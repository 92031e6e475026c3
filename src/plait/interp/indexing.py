"""Gather and scatter. A gather moves a window that sticks out back inside; a scatter drops it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.indexing import GATHER_NAMES, SCATTER_NAMES, Indexing
from plait.errors import PlaitError
from plait.interp.combiners import combine_at
from plait.interp.frames import Frame
from plait.interp.numbers import Array, as_indices
from plait.interp.views import expanded, windows
from plait.ir import Op, OpDef


def _window_starts(indexing: Indexing, indices: Array, rank: int) -> list[Array]:
    """For each of the operand's dimensions, where each window starts, in the batch's shape."""
    vector, batch = indexing.vector_dimension, indexing.batch_shape(indices.shape)
    indices = as_indices(indices)
    entries = indices[None] if vector == indices.ndim else np.moveaxis(indices, vector, 0)
    starts = dict(zip(indexing.index_map, entries, strict=True))
    for d, paired in zip(indexing.operand_batching, indexing.index_batching, strict=True):
        axis = paired - (paired > vector)
        starts[d] = expanded(np.arange(batch[axis]), [axis], len(batch))
    return [np.broadcast_to(starts.get(d, 0), batch) for d in range(rank)]


def _last_axes(count: int) -> range:
    return range(-count, 0)


def _gather(op: Op, x: Array, indices: Array) -> Array:
    indexing, sizes = Indexing.of(op.attributes, GATHER_NAMES), op["slice_sizes"]
    shape = indexing.batch_shape(indices.shape) + indexing.window_shape(sizes)
    if 0 in sizes or not x.ndim:
        gathered = np.broadcast_to(np.zeros((), x.dtype) if x.ndim else x, shape)
    else:
        starts = _window_starts(indexing, indices, x.ndim)
        clamped = [
            np.clip(at, 0, n - size) for at, n, size in zip(starts, x.shape, sizes, strict=True)
        ]
        ones = [1] * x.ndim
        gathered = windows(x, sizes, ones, ones)[tuple(clamped)].reshape(shape)
    return np.moveaxis(gathered, _last_axes(len(indexing.window)), indexing.window)


def _scatter(frame: Frame, op: Op, *operands: Array) -> list[Array]:
    count = len(operands) // 2
    inputs, indices, updates = operands[:count], operands[count], operands[count + 1 :]
    indexing, shape = Indexing.of(op.attributes, SCATTER_NAMES), inputs[0].shape
    spanned = indexing.window_shape(tuple(range(len(shape))))
    sizes = {d: updates[0].shape[w] for d, w in zip(spanned, indexing.window, strict=True)}

    batch = indexing.batch_shape(indices.shape)
    is_inside, corners, offsets = np.ones(batch, bool), np.zeros(batch, np.int64), np.zeros(1, int)
    for d, start in enumerate(_window_starts(indexing, indices, len(shape))):
        size, stride = sizes.get(d, 1), math.prod(shape[d + 1 :])
        is_inside &= (start >= 0) & (start <= shape[d] - size)
        corners += start * stride
        offsets = np.add.outer(offsets, np.arange(size) * stride).reshape(-1)

    positions = np.add.outer(corners[is_inside], offsets).reshape(-1)
    by_window = [np.moveaxis(x, indexing.window, _last_axes(len(spanned))) for x in updates]
    kept = [x[is_inside].reshape(-1) for x in by_window]
    return combine_at(frame, op.regions[0], inputs, positions, kept)


def _torch_index_select(op: Op, x: Array, index: Array) -> Array:
    axis, batch = op["dim"], op["batch_dims"]
    if index.size and not x.shape[axis]:
        raise PlaitError(f"{op.kind}: there is nothing to select from")
    chosen = np.clip(as_indices(index), 0, x.shape[axis] - 1)
    flat = chosen.reshape(*index.shape[:batch], math.prod(index.shape[batch:]))
    taken = np.take_along_axis(x, expanded(flat, [*range(batch), axis], x.ndim), axis)
    return taken.reshape(x.shape[:axis] + index.shape[batch:] + x.shape[axis + 1 :])


RULES: dict[OpDef, Callable[..., Any]] = {
    hlo.GATHER: _gather,
    hlo.TORCH_INDEX_SELECT: _torch_index_select,
}
NESTING_RULES: dict[OpDef, Callable[..., Sequence[Any]]] = {hlo.SCATTER: _scatter}
