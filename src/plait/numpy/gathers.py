"""Indexing by arrays, as IR.

Nothing here checks an index. A negative one counts from the end; if it is still out of range, a
read takes the nearest element and a write is dropped. Users' indices pass a check first.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from plait.dialects import stablehlo as hlo
from plait.ir.types import I32
from plait.numpy.arguments import Shape
from plait.numpy.arithmetic import minimum
from plait.numpy.arrays import Array
from plait.numpy.binding import apply, bind, composite
from plait.numpy.comparisons import where
from plait.numpy.conversion import stack
from plait.numpy.data_types import BOOL, INT64, UINT64, promote_types
from plait.numpy.primitives import converted, expanded, scalar, scalar_region
from plait.numpy.shapes import broadcast_arrays, reshape

_INT32 = I32.dtype

# Gives an element from the old one and an update. None replaces it.
Combine = Callable[[Array, Array], Array] | None


def from_start(index: Array, extent: int) -> Array:
    """The index counted from the start, in a signed dtype that holds the extent."""
    if index.dtype == UINT64:
        index = minimum(index, extent)
    is_narrow = np.can_cast(index.dtype, _INT32) and extent < 2**31
    wide = converted(index, _INT32 if is_narrow else INT64)
    return wide if index.dtype.kind == "u" else where(wide < 0, wide + extent, wide)


def _index_vectors(x: Array, indices: tuple[Array, ...], axes: Shape) -> Array:
    columns = [from_start(index, x.shape[axis]) for index, axis in zip(indices, axes, strict=True)]
    return stack(broadcast_arrays(*columns), axis=-1)


def _window_axes(x: Array, vectors: Array, position: int) -> Shape:
    """The axes of the gathered array that come from `x`, not from the indices."""
    count = x.ndim - vectors.shape[-1]
    return tuple([d if d < position else d + vectors.ndim - 1 for d in range(count)])


def _block(x: Array, indices: tuple[Array, ...], axes: Shape) -> tuple[list[Array], Shape]:
    """Where the block that single indices pick starts, and its shape."""
    given = dict(zip(axes, indices, strict=True))
    starts = [
        converted(from_start(given[d], n), INT64) if d in given else scalar(0, INT64)
        for d, n in enumerate(x.shape)
    ]
    return starts, _slice_sizes(x, axes)


def _slice_sizes(x: Array, axes: Shape) -> Shape:
    return tuple([1 if d in axes else n for d, n in enumerate(x.shape)])


@composite
def gathered(x: Array, *indices: Array, axes: Shape, position: int) -> Array:
    """`x` indexed along `axes`, with the indices' own axes at `position`. It is not empty."""
    if not any(index.shape for index in indices):
        starts, sizes = _block(x, indices, axes)
        block = apply(hlo.DYNAMIC_SLICE, x, *starts, slice_sizes=sizes)
        return reshape(block, [n for d, n in enumerate(x.shape) if d not in axes])
    vectors = _index_vectors(x, indices, axes)
    return apply(
        hlo.GATHER,
        x,
        vectors,
        offset_dims=_window_axes(x, vectors, position),
        collapsed_slice_dims=axes,
        operand_batching_dims=(),
        start_indices_batching_dims=(),
        start_index_map=axes,
        index_vector_dim=vectors.ndim - 1,
        slice_sizes=_slice_sizes(x, axes),
    )


def picked(x: Array, indices: Array) -> Array:
    """`x[indices]` with no check, for a function that has computed the indices itself."""
    if not x.size or not indices.size:
        return expanded(scalar(0, x.dtype), indices.shape + x.shape[1:])
    return gathered(x, indices, axes=(0,), position=0)


@composite
def gathered_along(x: Array, index: Array, *, axis: int) -> Array:
    """One element of `x` for each of `index`, whose shape differs from `x`'s only along `axis`."""
    others = tuple([d for d in range(x.ndim) if d != axis])
    return apply(
        hlo.GATHER,
        x,
        _index_vectors(x, (index,), (axis,)),
        offset_dims=(),
        collapsed_slice_dims=(axis,),
        operand_batching_dims=others,
        start_indices_batching_dims=others,
        start_index_map=(axis,),
        index_vector_dim=x.ndim,
        slice_sizes=(1,) * x.ndim,
    )


@composite
def scattered(
    x: Array, updates: Array, *indices: Array, axes: Shape, position: int, combine: Combine
) -> Array:
    """`x`, with what `gathered` would read replaced by the updates or combined with them.

    Updates that are combined may have another dtype. Each outcome is then cast to `x`'s.
    """
    if not any(index.shape for index in indices):
        return _with_block(x, updates, indices, axes, combine)
    vectors = _index_vectors(x, indices, axes)
    attributes = {
        "update_window_dims": _window_axes(x, vectors, position),
        "inserted_window_dims": axes,
        "input_batching_dims": (),
        "scatter_indices_batching_dims": (),
        "scatter_dims_to_operand_dims": axes,
        "index_vector_dim": vectors.ndim - 1,
    }

    def scatter(target: Array, values: Array, combine: Combine) -> Array:
        wide = promote_types(target.dtype, values.dtype)  # The op has one dtype for both.

        def step(old: Array, new: Array) -> list[Array]:
            return [converted(combined(combine, converted(old, target.dtype), new), wide)]

        operands = [converted(target, wide), vectors, converted(values, wide)]
        result = bind(hlo.SCATTER, operands, attributes, [scalar_region(step, [wide] * 2)])[0]
        return converted(result, target.dtype)

    result = scatter(x, updates, combine)
    if x.dtype in (INT64, UINT64) and promote_types(x.dtype, updates.dtype) != x.dtype:
        # A float cannot hold every such element, so those with no update are taken from `x`.
        nowhere = expanded(scalar(False, BOOL), x.shape)
        is_updated = scatter(nowhere, expanded(scalar(True, BOOL), updates.shape), None)
        return where(is_updated, result, x)
    return result


def combined(combine: Combine, old: Array, new: Array) -> Array:
    """What an update leaves."""
    return new if combine is None else converted(combine(old, new), old.dtype)


def _with_block(
    x: Array, updates: Array, indices: tuple[Array, ...], axes: Shape, combine: Combine
) -> Array:
    starts, sizes = _block(x, indices, axes)
    old = apply(hlo.DYNAMIC_SLICE, x, *starts, slice_sizes=sizes)
    new = combined(combine, old, reshape(updates, sizes))
    for axis in axes:
        new = where((starts[axis] >= 0) & (starts[axis] < x.shape[axis]), new, old)
    return apply(hlo.DYNAMIC_UPDATE_SLICE, x, new, *starts)
