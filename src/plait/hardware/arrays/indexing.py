"""Ops that move elements: views, which are only wiring, and indexing, which is multiplexers."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from plait.dialects import bits
from plait.dialects import stablehlo as hlo
from plait.dialects.bits import width
from plait.dialects.stablehlo.indexing import GATHER_NAMES, SCATTER_NAMES, Indexing
from plait.hardware.arrays.elementwise import is_signed, promoted
from plait.hardware.arrays.unroller import Rule, Unroller, Wires, positions, wires_of
from plait.interp import evaluate_op, views
from plait.ir import Op, OpDef, Value

_VIEWS = (
    *(hlo.RESHAPE, hlo.BROADCAST_IN_DIM, hlo.TRANSPOSE, hlo.REVERSE),
    *(hlo.SLICE, hlo.PAD, hlo.CONCATENATE),
)


class _Start(NamedTuple):
    """Where a window starts along one dimension."""

    place: Value  # Unsigned. A negative index has been made zero.
    is_negative: Value
    last: int  # The last start at which the window fits.
    stride: int


def _constant(unroller: Unroller, op: Op) -> list[Wires]:
    (numbers,), count = evaluate_op(op, ()), op.result.tensor.element.bits
    literals = (unroller.builder.literal(int(number), count) for number in numbers.flat)
    return [wires_of(literals, numbers.shape)]


def _view(unroller: Unroller, op: Op, *operands: Wires) -> list[Wires]:
    """The interpreter moves wires just as it moves numbers."""
    return [np.asarray(views.RULES[op.kind](op, *operands), object)]


def _starts(
    unroller: Unroller,
    shape: Sequence[int],
    sizes: Sequence[int],
    indices: Sequence[tuple[int, Value]],
    signed: bool,
) -> list[_Start]:
    """`indices` pairs a dimension with its index."""
    b, starts = unroller.builder, []
    for d, index in indices:
        is_negative = b.sign(index) if signed else b.literal(0, 1)
        natural = b.choose(is_negative, b.like(index, 0), index)
        starts.append(_Start(natural, is_negative, shape[d] - sizes[d], math.prod(shape[d + 1 :])))
    return starts


def _reachable(unroller: Unroller, start: _Start) -> range:
    low, high = unroller.builder.facts[start.place].unsigned
    return range(min(low, start.last), min(high, start.last) + 1)


def _read(unroller: Unroller, op: Op, flat: Wires, base: int, starts: Sequence[_Start]) -> Value:
    """The element at `base`, moved on by each start, clamped."""
    if not starts:
        element: Value = flat[base]
        return element
    start, reachable = starts[0], _reachable(unroller, starts[0])
    unroller.spend(op, len(reachable) - 1)
    arms = [_read(unroller, op, flat, base + at * start.stride, starts[1:]) for at in reachable]
    if len(arms) == 1:
        return arms[0]
    never_chosen = [arms[0]] * reachable.start
    return unroller.builder.select(start.place, never_chosen + arms)


def _placements(
    unroller: Unroller, op: Op, starts: Sequence[_Start], size: int, clamps: bool
) -> Iterator[tuple[int, Value]]:
    """Each offset at which a window of `size` elements can land, and whether it does."""
    b, choices = unroller.builder, [_reachable(unroller, start) for start in starts]
    unroller.spend(op, math.prod(map(len, choices)) * size)

    def lands(start: _Start, at: int) -> Value:
        if clamps and at == start.last:
            return b.apply(bits.UGE, start.place, b.literal(at, width(start.place)))
        here = b.equals(start.place, at)
        return here if clamps else b.apply(bits.AND, here, b.invert(start.is_negative))

    for place in itertools.product(*choices):
        offset = sum(at * start.stride for start, at in zip(starts, place, strict=True))
        yield offset, b.apply(bits.AND, b.literal(1, 1), *map(lands, starts, place))


def _window_starts(
    unroller: Unroller, op: Op, x: Wires, sizes: Sequence[int], indices: Sequence[Wires]
) -> list[_Start]:
    numbered = list(enumerate(index.item() for index in indices))
    return _starts(unroller, x.shape, sizes, numbered, is_signed(op.operands[-1]))


def _corner(x: Wires, sizes: Sequence[int]) -> list[int]:
    """The places of the window that starts at the origin."""
    return np.ravel(positions(x)[tuple(map(slice, sizes))]).tolist()


def _dynamic_slice(unroller: Unroller, op: Op, x: Wires, *indices: Wires) -> list[Wires]:
    sizes, flat = op["slice_sizes"], x.ravel()
    starts = _window_starts(unroller, op, x, sizes, indices)
    return [wires_of((_read(unroller, op, flat, at, starts) for at in _corner(x, sizes)), sizes)]


def _dynamic_update_slice(
    unroller: Unroller, op: Op, x: Wires, update: Wires, *indices: Wires
) -> list[Wires]:
    flat, starts = x.flatten(), _window_starts(unroller, op, x, update.shape, indices)
    corner = _corner(x, update.shape)
    for offset, lands in _placements(unroller, op, starts, update.size, clamps=True):
        for at, new in zip(corner, update.flat, strict=True):
            flat[at + offset] = unroller.builder.choose(lands, new, flat[at + offset])
    return [flat.reshape(x.shape)]


def _windows(
    unroller: Unroller,
    indexing: Indexing,
    x: Wires,
    sizes: Sequence[int],
    indices: Wires,
    signed: bool,
) -> Iterator[list[_Start]]:
    """The starts of each window of a gather or a scatter, in row-major order of the batch."""
    vector = indexing.vector_dimension
    vectors = indices[..., None] if vector == indices.ndim else np.moveaxis(indices, vector, -1)
    for place in np.ndindex(vectors.shape[:-1]):
        entries = list(zip(indexing.index_map, vectors[place], strict=True))
        for d, paired in zip(indexing.operand_batching, indexing.index_batching, strict=True):
            entries.append((d, unroller.builder.literal(place[paired - (paired > vector)], 32)))
        yield _starts(unroller, x.shape, sizes, entries, signed)


def _gather(unroller: Unroller, op: Op, x: Wires, indices: Wires) -> list[Wires]:
    indexing, sizes = Indexing.of(op.attributes, GATHER_NAMES), op["slice_sizes"]
    read, corner = functools.partial(_read, unroller, op, x.ravel()), _corner(x, sizes)
    windows = _windows(unroller, indexing, x, sizes, indices, is_signed(op.operands[1]))
    shape = indexing.batch_shape(indices.shape) + indexing.window_shape(sizes)
    if not corner:  # An empty window reads zeros.
        zero = unroller.builder.literal(0, op.result.tensor.element.bits)
        return [np.full(op.result.shape, zero)]
    gathered = wires_of((read(at, starts) for starts in windows for at in corner), shape)
    return [np.moveaxis(gathered, range(-len(indexing.window), 0), indexing.window)]


def _scatter(unroller: Unroller, op: Op, *operands: Wires) -> list[Wires]:
    count, indexing = len(op.results), Indexing.of(op.attributes, SCATTER_NAMES)
    promote = functools.partial(promoted, unroller.builder)  # The body may work in wider types.
    inputs = list(map(promote, operands, op.operands, op.results))
    updates = list(map(promote, operands[count + 1 :], op.operands[count + 1 :], op.results))
    x, indices = inputs[0], operands[count]
    spanned = dict(zip(indexing.window_shape(tuple(range(x.ndim))), indexing.window, strict=True))
    sizes = [updates[0].shape[spanned[d]] if d in spanned else 1 for d in range(x.ndim)]
    state = np.stack([operand.ravel() for operand in inputs], -1)
    ordered = [np.moveaxis(u, indexing.window, range(-len(spanned), 0)).flat for u in updates]
    pending, corner = zip(*ordered, strict=True), _corner(x, sizes)
    for starts in _windows(unroller, indexing, x, sizes, indices, is_signed(op.operands[count])):
        window = list(zip(corner, pending, strict=False))
        for offset, lands in _placements(unroller, op, starts, len(window), clamps=False):
            for at, new in window:
                old = state[at + offset]
                merged = zip(unroller.call(op.regions[0], *old, *new), old, strict=True)
                old[:] = [unroller.builder.choose(lands, *pair) for pair in merged]
    return [column.reshape(x.shape) for column in state.T]


RULES: dict[OpDef, Rule] = {
    **dict.fromkeys((hlo.CONSTANT, hlo.IOTA), _constant),
    **dict.fromkeys(_VIEWS, _view),
    hlo.DYNAMIC_SLICE: _dynamic_slice,
    hlo.DYNAMIC_UPDATE_SLICE: _dynamic_update_slice,
    hlo.GATHER: _gather,
    hlo.SCATTER: _scatter,
}
