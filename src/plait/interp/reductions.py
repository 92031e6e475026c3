"""Reductions, whole and by windows, and batch norms."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from plait.dialects import stablehlo as hlo
from plait.interp.combiners import (
    accumulator_dtype,
    as_ufunc,
    combine_at,
    fold,
    ordering_zeros,
    promoted,
)
from plait.interp.frames import Frame
from plait.interp.numbers import SHORT, Array, precise
from plait.interp.views import expanded, padded, windows
from plait.ir import Op, OpDef


def _halves(operands: Sequence[Array]) -> tuple[Sequence[Array], Sequence[Array]]:
    return operands[: len(operands) // 2], operands[len(operands) // 2 :]


def _reduce(frame: Frame, op: Op, *operands: Array) -> list[Array]:
    return fold(frame, op.regions[0], *_halves(operands), sorted(op["dimensions"]))


def _reduce_window(frame: Frame, op: Op, *operands: Array) -> list[Array]:
    (body,), (inputs, initial) = op.regions, _halves(operands)
    if (running := _running_reduction(op, inputs[0], initial[0])) is not None:
        return [running]
    views = [
        windows(
            padded(x, start, op["padding"], op["base_dilations"]),
            op["window_dimensions"],
            op["window_strides"],
            op["window_dilations"],
        )
        for x, start in zip(promoted(body, inputs), promoted(body, initial), strict=True)
    ]
    rank = inputs[0].ndim
    return fold(frame, body, views, initial, range(rank, 2 * rank))


def _running_reduction(op: Op, x: Array, initial: Array) -> Array | None:
    """The result in linear time, if the windows are the prefixes or the suffixes of one axis.

    That is how JAX writes `cumsum` and its kin.
    """
    (body,), sizes, padding = op.regions, op["window_dimensions"], op["padding"]
    ufunc = as_ufunc(body)
    axes = [d for d in range(x.ndim) if sizes[d] > 1 or any(padding[d])]
    steps = {*op["window_strides"], *op["base_dilations"], *op["window_dilations"]}
    if ufunc is None or len(axes) != 1 or steps != {1}:
        return None
    (axis,), extent = axes, x.shape[axes[0]]
    if extent <= SHORT or sizes[axis] != extent or sorted(padding[axis]) != [0, extent - 1]:
        return None
    x, initial = promoted(body, [x])[0], promoted(body, [initial])[0]
    if initial != hlo.identity(body.ops[0].kind, op.result.tensor.element):
        return None
    flipped = () if padding[axis][0] else (axis,)
    accumulate = partial(ufunc.accumulate, axis=axis, dtype=accumulator_dtype(ufunc, x))
    running = ordering_zeros(ufunc, accumulate, np.flip(x, flipped))
    return np.flip(running, flipped).astype(x.dtype)


def _select_and_scatter(
    frame: Frame, op: Op, x: Array, source: Array, initial: Array
) -> list[Array]:
    select, scatter = op.regions
    chosen = _selected_positions(op, x, frame.vectorized(select))
    found = chosen >= 0
    start = np.broadcast_to(initial, x.shape)
    return combine_at(frame, scatter, [start], chosen[found], [source[found]])


def _selected_positions(op: Op, x: Array, keeps_first: Callable[..., list[Array]]) -> Array:
    """The flat position in `x` that each window selects, or -1 where it holds only padding."""
    sizes, ones = op["window_dimensions"], [1] * x.ndim
    positions = padded(np.arange(x.size).reshape(x.shape), -1, op["padding"], ones)
    candidates = windows(positions, sizes, op["window_strides"], ones)
    chosen, elements = np.full(candidates.shape[: x.ndim], -1), x.reshape(-1)
    for offset in np.ndindex(sizes) if x.size and chosen.size else ():
        candidate = candidates[(..., *offset)]
        (is_kept,) = keeps_first(elements[chosen], elements[candidate])
        chosen = np.where((candidate < 0) | (is_kept & (chosen >= 0)), chosen, candidate)
    return chosen


def _spread(op: Op, x: Array, *vectors: Array) -> list[Array]:
    """Vectors with an entry for each feature, shaped to broadcast against `x`."""
    return [expanded(precise(vector), [op["feature_index"]], x.ndim) for vector in vectors]


def _sum_per_feature(op: Op, x: Array) -> Any:
    return x.sum(tuple([d for d in range(x.ndim) if d != op["feature_index"]]))


def _mean_per_feature(op: Op, x: Array) -> Any:
    return _sum_per_feature(op, x) / (x.size // max(1, x.shape[op["feature_index"]]))


def _batch_norm_inference(op: Op, x: Array, *vectors: Array) -> Any:
    scale, offset, mean, variance = _spread(op, x, *vectors)
    normal = (precise(x) - mean) / np.sqrt(variance + op["epsilon"])
    return (normal * scale + offset).astype(x.dtype)


def _batch_norm_training(op: Op, x: Array, scale: Array, offset: Array) -> list[Array]:
    mean = _mean_per_feature(op, precise(x))
    variance = _mean_per_feature(op, np.square(precise(x) - _spread(op, x, mean)[0]))
    output = _batch_norm_inference(op, x, scale, offset, mean, variance)
    return [output, mean.astype(x.dtype), variance.astype(x.dtype)]


def _batch_norm_grad(op: Op, x: Array, *others: Array) -> list[Array]:
    scale, mean, variance = _spread(op, x, *others[:3])
    gradient, deviation = precise(others[3]), np.sqrt(variance + op["epsilon"])
    normal = (precise(x) - mean) / deviation
    terms = [gradient * normal, gradient]
    along_normal, along_mean = _spread(op, x, *[_mean_per_feature(op, term) for term in terms])
    x_gradient = scale / deviation * (gradient - along_mean - normal * along_normal)
    results = [x_gradient, *[_sum_per_feature(op, term) for term in terms]]
    return [result.astype(x.dtype) for result in results]


RULES: dict[OpDef, Callable[..., Any]] = {
    hlo.BATCH_NORM_INFERENCE: _batch_norm_inference,
    hlo.BATCH_NORM_TRAINING: _batch_norm_training,
    hlo.BATCH_NORM_GRAD: _batch_norm_grad,
}
NESTING_RULES: dict[OpDef, Callable[..., Sequence[Any]]] = {
    hlo.REDUCE: _reduce,
    hlo.REDUCE_WINDOW: _reduce_window,
    hlo.SELECT_AND_SCATTER: _select_and_scatter,
}
