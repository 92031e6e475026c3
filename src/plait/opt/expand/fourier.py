"""Small Fourier transforms: loops of butterflies for powers of two, and otherwise plain sums."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.ir import Op, Value
from plait.ir.types import I32
from plait.opt.expand.aliases import take
from plait.opt.expand.factorisations import repeat

Parts = tuple[Value, Value]  # Real and imaginary.

_LONG_ROW = 8


def fft(b: TensorBuilder, op: Op) -> Value:
    (x,), how, lengths = op.operands, op["fft_type"], op["fft_length"]
    *others, last = range(x.tensor.rank - len(lengths), x.tensor.rank)
    is_inverse = how in ("IFFT", "IRFFT")
    if how == "RFFT":
        real, imaginary = _along(b, (x, b.full(x.tensor, 0)), last, is_inverse)
        half = op.result.shape[last]
        parts = b.slice_along(real, last, 0, half), b.slice_along(imaginary, last, 0, half)
    else:
        parts = b.apply(hlo.REAL, x), b.apply(hlo.IMAG, x)
    for axis in others:
        parts = _along(b, parts, axis, is_inverse)
    if how == "IRFFT":
        parts = _one_sided(b, parts[0], lengths[-1]), _one_sided(b, parts[1], lengths[-1])
    if how != "RFFT":
        parts = _along(b, parts, last, is_inverse)
    scale = 1 / math.prod(lengths) if is_inverse else 1
    real, imaginary = (b.multiply(part, scale) for part in parts)
    return real if how == "IRFFT" else b.apply(hlo.COMPLEX, real, imaginary)


def _one_sided(b: TensorBuilder, part: Value, length: int) -> Value:
    """A whole spectrum whose transform's real part is right: a term counts for its mirror too."""
    *outer, half = part.shape
    weights = np.full(half, 2, part.tensor.element.dtype)
    weights[-np.arange(half) % length < half] = 1  # These are their own mirrors.
    part = b.multiply(part, b.broadcast(b.constant(weights), part.shape, [len(outer)]))
    zero, none = b.scalar(0, part.tensor.element), [0] * len(outer)
    return b.pad(part, zero, [*none, 0], [*none, length - half])


def _along(b: TensorBuilder, parts: Parts, axis: int, is_inverse: bool) -> Parts:
    """The lines become columns meanwhile, so that each lane of a vector has its own."""
    type, length = parts[0].tensor, parts[0].shape[axis]
    layout = [axis, *(d for d in range(type.rank) if d != axis)]
    columns = [b.reshape(b.transpose(x, layout), (length, type.size // length)) for x in parts]
    transform = _butterflies if has_butterflies(length) else _sums
    angle = (2 if is_inverse else -2) * np.pi / length
    turned = [b.reshape(x, [type.shape[d] for d in layout]) for x in transform(b, columns, angle)]
    real, imaginary = (b.transpose(x, map(layout.index, range(type.rank))) for x in turned)
    return real, imaginary


def has_butterflies(length: int) -> bool:
    return length > 1 and length.bit_count() == 1


def _twiddles(b: TensorBuilder, angles: NDArray[Any], like: Value) -> list[Value]:
    return [b.constant(f(angles).astype(like.tensor.element.dtype)) for f in (np.cos, np.sin)]


def _product(
    b: TensorBuilder, times: Callable[[Value, Value], Value], x: Sequence[Value], y: Sequence[Value]
) -> list[Value]:
    """Of complex factors, each given as its two parts."""
    return [
        b.subtract(times(x[0], y[0]), times(x[1], y[1])),
        b.add(times(x[0], y[1]), times(x[1], y[0])),
    ]


def _sums(b: TensorBuilder, parts: Sequence[Value], angle: float) -> list[Value]:
    places = np.arange(parts[0].shape[0])
    matrix = _twiddles(b, np.outer(places, places) % len(places) * angle, parts[0])
    return _product(b, lambda x, y: b.dot(x, y, ([0], [0])), matrix, parts)


def _butterflies(b: TensorBuilder, parts: Sequence[Value], angle: float) -> list[Value]:
    """Each stage pairs the two halves of a column and interleaves the results.

    Only its twiddle factors differ from the next stage's, so one kernel serves them all. The rows
    end up in bit-reversed order.
    """
    length, lines = parts[0].shape
    stages, middle = length.bit_length() - 1, length // 2
    kept_bits = -1 << np.arange(stages)[:, None]
    tables = _twiddles(b, (np.arange(middle) & kept_bits) * angle, parts[0])
    pairs = parts[0].tensor.with_shape((middle, 2, lines))

    def half(x: Value, start: int) -> Value:
        return b.broadcast(b.slice_along(x, 0, start, start + middle), pairs.shape, (0, 2))

    def stage(number: Value, *parts: Value) -> list[Value]:
        rows = [b.dynamic_slice(x, [number, b.scalar(0, I32)], (1, middle)) for x in tables]
        twiddles = [b.broadcast(row, pairs.shape, (1, 0)) for row in rows]
        sums = [b.add(half(x, 0), half(x, middle)) for x in parts]
        differences = [b.subtract(half(x, 0), half(x, middle)) for x in parts]
        is_first = b.compare("EQ", b.iota(pairs.with_element(I32), 1), 0)
        return [
            b.reshape(b.select(is_first, first, second), (length, lines))
            for first, second in zip(
                sums, _product(b, b.multiply, differences, twiddles), strict=True
            )
        ]

    order = b.constant(np.arange(length, dtype=np.int32).reshape((2,) * stages).T.ravel())
    ordered = [take(b, x, order, 0) for x in repeat(b, stages, stage, *parts)]
    if lines < _LONG_ROW:
        return ordered
    # Fused with the transposition that follows, whole rows would be gathered element by element.
    return [b.apply(hlo.OPTIMIZATION_BARRIER, x) for x in ordered]
