"""The ways in which a view can look at an array. A view's path is a tuple of them.

Each can be applied to a NumPy array, and read as IR. Unless it is read-only, `written` gives the
whole array after a new value has been put in the window.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.dialects.stablehlo.constraints import dilated
from plait.frontend.lazy.recipes import Sized
from plait.ir import TensorType, Value
from plait.ir.types import BOOL, I64, U8, ElementType, element_of
from plait.numpy.arguments import Shape, as_integer
from plait.opt.expand.bitcasts import stack_last, unstack_last
from plait.records import record

# The start, stop and step of a `range`, which could not hold a symbolic extent. An empty one is
# (0, 0, 1), and one of a single index has the step 1.
Span = tuple[int, int, int]


def span_of(entry: slice, extent: int) -> Span:
    """The indices that a slice takes from an axis. It raises as `range(extent)[entry]` does."""
    step = 1 if entry.step is None else as_integer(entry.step)
    if not step:
        raise ValueError("the step of a slice cannot be zero")
    low, high = (0, extent) if step > 0 else (-1, extent - 1)
    first, last = (low, high) if step > 0 else (high, low)
    if (start := entry.start) is not None:
        start = start if type(start) is int else as_integer(start)
        first = max(start + extent, low) if start < 0 else min(start, high)
    if (stop := entry.stop) is not None:
        stop = stop if type(stop) is int else as_integer(stop)
        last = max(stop + extent, low) if stop < 0 else min(stop, high)
    return _span(first, last, step)


def _span(start: int, stop: int, step: int) -> Span:
    count = -((start - stop) // step)
    return (start, stop, step) if count > 1 else (start, start + 1, 1) if count > 0 else (0, 0, 1)


def length_of(span: Span) -> int:
    start, stop, step = span
    return stop - start if step == 1 else -((start - stop) // step)


@record
class Slice(Sized):
    """Takes a span of indices along each axis."""

    spans: tuple[Span, ...]

    def of(self, array: NDArray[Any]) -> NDArray[Any]:
        slices = [slice(start, stop if stop >= 0 else None, by) for start, stop, by in self.spans]
        return array[(*slices, ...)]

    def read(self, builder: TensorBuilder, x: Value) -> Value:
        starts, limits, strides = self._ascending()
        return builder.reverse(builder.slice(x, starts, limits, strides), self._descending_axes())

    def written(self, builder: TensorBuilder, x: Value, part: Value) -> Value:
        part = builder.reverse(part, self._descending_axes())
        starts, _, strides = self._ascending()
        if part.shape == x.shape:
            return part
        if max(strides) == 1:
            return builder.dynamic_update_slice(x, part, map(builder.scalar, starts))
        covered = zip(x.shape, starts, map(dilated, part.shape, strides), strict=True)
        after = [extent - start - width for extent, start, width in covered]
        gaps = [stride - 1 for stride in strides]
        inside = builder.full(part.tensor.with_element(BOOL), True)
        mask, spread = (
            builder.pad(y, builder.scalar(0, y.tensor.element), starts, after, gaps)
            for y in (inside, part)
        )
        return builder.select(mask, spread, x)

    def _ascending(self) -> tuple[list[int], list[int], list[int]]:
        """The starts, limits and strides of the same indices in ascending order."""
        spans = [span if span[2] > 0 else _reversed(span) for span in self.spans]
        return [s[0] for s in spans], [s[1] for s in spans], [s[2] for s in spans]

    def _descending_axes(self) -> list[int]:
        return [axis for axis, (_, _, step) in enumerate(self.spans) if step < 0]


def _reversed(span: Span) -> Span:
    start, _, step = span
    return start + (length_of(span) - 1) * step, start + 1, -step


@record
class Reshape(Sized):
    shape: Shape

    def of(self, array: NDArray[Any]) -> NDArray[Any]:
        return array.reshape(self.shape, copy=False)

    def read(self, builder: TensorBuilder, x: Value) -> Value:
        return builder.reshape(x, self.shape)

    def written(self, builder: TensorBuilder, x: Value, part: Value) -> Value:
        return builder.reshape(part, x.shape)


@record
class Transpose:
    axes: tuple[int, ...]

    def of(self, array: NDArray[Any]) -> NDArray[Any]:
        return array.transpose(self.axes)

    def read(self, builder: TensorBuilder, x: Value) -> Value:
        return builder.transpose(x, self.axes)

    def written(self, builder: TensorBuilder, x: Value, part: Value) -> Value:
        return builder.transpose(part, map(self.axes.index, range(len(self.axes))))


@record
class Component:
    """The real or the imaginary parts of complex numbers."""

    is_real: bool

    def of(self, array: NDArray[Any]) -> NDArray[Any]:
        return array.real if self.is_real else array.imag

    def read(self, builder: TensorBuilder, x: Value) -> Value:
        return builder.apply(hlo.REAL if self.is_real else hlo.IMAG, x)

    def written(self, builder: TensorBuilder, x: Value, part: Value) -> Value:
        other = Component(not self.is_real).read(builder, x)
        return builder.apply(hlo.COMPLEX, *((part, other) if self.is_real else (other, part)))


@record
class Diagonal:
    """Of the last two axes, which have one extent. Only `einsum` gives one that is writable."""

    is_writable: bool = False

    def of(self, array: NDArray[Any]) -> NDArray[Any]:
        return np.einsum("...ii->...i", array) if self.is_writable else array.diagonal(0, -2, -1)

    def read(self, builder: TensorBuilder, x: Value) -> Value:
        *batch, size, _ = x.shape
        flat = builder.reshape(x, [*batch, size * size])
        return builder.slice(flat, [0] * len(flat.shape), flat.shape, [1] * len(batch) + [size + 1])

    def written(self, builder: TensorBuilder, x: Value, part: Value) -> Value:
        last, places = len(part.shape), x.tensor.with_element(I64)
        mask = builder.compare("EQ", builder.iota(places, last - 1), builder.iota(places, last))
        return builder.select(mask, builder.broadcast(part, x.shape, range(last)), x)


@record
class Bits(Sized):
    """The same bytes as another dtype. If its width differs, so does the last extent."""

    dtype: np.dtype[Any]
    shape: Shape

    def of(self, array: NDArray[Any]) -> NDArray[Any]:
        return array.view(self.dtype)

    def read(self, builder: TensorBuilder, x: Value) -> Value:
        return _reinterpreted(builder, x, element_of(self.dtype), self.shape)

    def written(self, builder: TensorBuilder, x: Value, part: Value) -> Value:
        return _reinterpreted(builder, part, x.tensor.element, x.shape)


def _reinterpreted(builder: TensorBuilder, x: Value, element: ElementType, shape: Shape) -> Value:
    """`bitcast_convert` takes neither booleans nor complex numbers: they go as bytes and pairs."""
    source = x.tensor.element
    if source == BOOL:
        return _reinterpreted(builder, builder.convert(x, U8), element, shape)
    if element == BOOL:
        return builder.convert(_reinterpreted(builder, x, U8, shape), BOOL)
    if source.dtype.kind == "c":
        parts = [builder.apply(kind, x) for kind in (hlo.REAL, hlo.IMAG)]
        return _reinterpreted(builder, stack_last(builder, parts), element, shape)
    if element.dtype.kind == "c":
        pairs = _reinterpreted(builder, x, element.real, (*shape, 2))
        return builder.apply(hlo.COMPLEX, *unstack_last(builder, pairs))
    old, new = source.dtype.itemsize, element.dtype.itemsize
    if source != element:
        x = builder.reshape(x, (*shape, new // old)) if new > old else x
        cast = shape if new > old else (*x.shape, old // new) if new < old else x.shape
        x = builder.apply(hlo.BITCAST_CONVERT, x, type=TensorType(cast, element))
    return builder.reshape(x, shape)


@record
class Broadcast(Sized):
    shape: Shape

    def of(self, array: NDArray[Any]) -> NDArray[Any]:
        return np.broadcast_to(array, self.shape)

    def read(self, builder: TensorBuilder, x: Value) -> Value:
        rank = len(self.shape)
        return builder.broadcast(x, self.shape, range(rank - len(x.shape), rank))


Window = Slice | Reshape | Transpose | Component | Diagonal | Bits | Broadcast
Path = tuple[Window, ...]


def is_writable(window: Window) -> bool:
    return window.is_writable if isinstance(window, Diagonal) else not isinstance(window, Broadcast)


def keeps_contiguous(window: Window, shape: Shape) -> bool | None:
    """Whether this window of a contiguous array with elements is so too. None means "ask NumPy"."""
    if type(window) is Slice:
        spans, axis = window.spans, len(shape) - 1
        while axis > 0 and spans[axis] == (0, shape[axis], 1):
            axis -= 1
        return spans[axis][2] == 1 and all(length_of(span) == 1 for span in spans[:axis])
    if type(window) is Transpose:
        order = [axis for axis in window.axes if shape[axis] > 1]
        return order == sorted(order)
    return True if type(window) is Reshape else None


def extended(path: Path, window: Window) -> Path:
    """The path and then the window. Two of a kind become one, so `x = x[1:]` stays short."""
    if not path:
        return (window,)
    match path[-1], window:
        case Slice(outer), Slice(inner):
            window = Slice(tuple(map(_span_of_span, outer, inner)))
        case Transpose(outer_axes), Transpose(inner_axes):
            window = Transpose(tuple([outer_axes[axis] for axis in inner_axes]))
        case (Reshape(), Reshape()) | (Broadcast(), Broadcast()):
            pass
        case _:
            return (*path, window)
    return (*path[:-1], window)


def _span_of_span(outer: Span, inner: Span) -> Span:
    (origin, end, scale), (start, stop, step) = outer, inner
    if start == stop:
        return inner
    limit = origin + stop * scale  # It may lie beyond the array, at either end.
    if step > 0:
        limit = min(limit, end) if scale > 0 else max(limit, end)
    else:
        limit = max(limit, origin - 1) if scale > 0 else min(limit, origin + 1)
    return _span(origin + start * scale, limit, scale * step)


def look(array: NDArray[Any], path: Path) -> NDArray[Any]:
    """The NumPy view at the end of a path."""
    for window in path:
        array = window.of(array)
    return array
