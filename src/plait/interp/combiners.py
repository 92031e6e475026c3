"""Applies the regions by which reductions and scatters combine elements."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from plait.dialects import stablehlo as hlo
from plait.interp.frames import Frame
from plait.interp.numbers import SHORT, WORKING_DTYPES, Array, convert, precise_dtype, widened
from plait.ir import Kind, OpDef, Region
from plait.ir.types import element_of

_UFUNCS: dict[OpDef, np.ufunc] = {
    hlo.ADD: np.add,
    hlo.MULTIPLY: np.multiply,
    hlo.MAXIMUM: np.maximum,
    hlo.MINIMUM: np.minimum,
    hlo.AND: np.bitwise_and,
    hlo.OR: np.bitwise_or,
    hlo.XOR: np.bitwise_xor,
}


def as_ufunc(combiner: Region) -> np.ufunc | None:
    """The NumPy function that does what the region does, if it is one associative op."""
    kind = hlo.combining_kind(combiner)
    return _UFUNCS.get(kind) if kind else None


def accumulator_dtype(ufunc: np.ufunc, x: Array) -> np.dtype[Any]:
    return precise_dtype(x.dtype) if ufunc in (np.add, np.multiply) else WORKING_DTYPES[x.dtype]


def ordering_zeros(ufunc: np.ufunc, combine: Callable[..., Any], *arrays: Array) -> Array:
    """`combine(*arrays)`, which applies `ufunc` many times, but with -0 less than +0.

    Where a maximum or a minimum is zero, combining the signs alone shows which zero.
    """
    result: Array = combine(*arrays)
    is_float = element_of(result.dtype).kind is Kind.FLOAT
    if ufunc not in (np.maximum, np.minimum) or not is_float or result.all():
        return result
    signs = combine(*[np.copysign(1, widened(x)).astype(x.dtype) for x in arrays])
    return np.where(result == 0, np.copysign(result, signs), result)


def promoted(combiner: Region, arrays: Sequence[Array]) -> list[Array]:
    """The arrays in the element types that the region works in."""
    pairs = zip(arrays, combiner.results, strict=True)
    return [convert(x, result.tensor.element) for x, result in pairs]


def fold(
    frame: Frame,
    combiner: Region,
    inputs: Sequence[Array],
    initial: Sequence[Array],
    axes: Sequence[int],
) -> list[Array]:
    """Reduce along some axes, given in order."""
    inputs, initial = promoted(combiner, inputs), promoted(combiner, initial)
    x, ufunc = inputs[0], as_ufunc(combiner)
    is_short = math.prod([x.shape[d] for d in axes]) <= SHORT
    if ufunc and not (is_short and element_of(x.dtype).is_inexact):
        return [ordering_zeros(ufunc, partial(_reduced, ufunc, tuple(axes)), x, initial[0])]
    combine = frame.vectorized(combiner)
    rows = [_as_rows(x, axes) for x in inputs]
    if not is_short:
        rows = _combined_as_tree(combine, rows)
    totals = [np.broadcast_to(start, rows[0].shape[1:]) for start in initial]
    for row in zip(*rows, strict=True):
        totals = combine(*totals, *row)
    return totals


def _reduced(ufunc: np.ufunc, axes: tuple[int, ...], x: Array, initial: Array) -> Any:
    dtype = accumulator_dtype(ufunc, x)
    return ufunc.reduce(x, axes, dtype, initial=initial.astype(dtype)[()]).astype(x.dtype)


def _combined_as_tree(combine: Callable[..., list[Array]], rows: list[Array]) -> list[Array]:
    """Combine neighbouring rows until one is left."""
    while (count := len(rows[0])) > 1:
        even = count - count % 2
        pairs = combine(*[x[0:even:2] for x in rows], *[x[1:even:2] for x in rows])
        rows = [np.concatenate([pair, x[even:]]) for pair, x in zip(pairs, rows, strict=True)]
    return rows


def _as_rows(x: Array, axes: Sequence[int]) -> Array:
    """`x` with the axes merged into a first one."""
    x = np.moveaxis(x, axes, range(len(axes)))
    return x.reshape(math.prod(x.shape[: len(axes)]), *x.shape[len(axes) :])


def combine_at(
    frame: Frame,
    combiner: Region,
    inputs: Sequence[Array],
    positions: Array,
    updates: Sequence[Array],
) -> list[Array]:
    """Copies of the inputs with each update combined, in order, at its flat position."""
    inputs, updates = promoted(combiner, inputs), promoted(combiner, updates)
    if ufunc := as_ufunc(combiner):
        return [ordering_zeros(ufunc, partial(_updated, ufunc, positions), *inputs, *updates)]
    results = [np.array(x, order="C") for x in inputs]
    targets = [x.reshape(-1) for x in results]
    if combiner.results == combiner.arguments[len(inputs) :] and not combiner.ops:
        for target, update in zip(targets, updates, strict=True):
            target[positions] = update
    else:
        combine = frame.vectorized(combiner)
        for chosen in _turns(positions):
            where = positions[chosen]
            combined = combine(*[x[where] for x in targets], *[x[chosen] for x in updates])
            for target, values in zip(targets, combined, strict=True):
                target[where] = values
    return results


def _updated(ufunc: np.ufunc, positions: Array, x: Array, updates: Array) -> Array:
    result = np.array(x, order="C")
    ufunc.at(result.reshape(-1), positions, updates)
    return result


def _turns(positions: Array) -> list[Array]:
    """The updates in groups that repeat no position: each position's first, its second, ..."""
    order = np.argsort(positions, kind="stable")
    turns = np.arange(order.size) - np.searchsorted(positions[order], positions[order])
    by_turn = order[np.argsort(turns, kind="stable")]
    return np.split(by_turn, np.cumsum(np.bincount(turns))[:-1])
