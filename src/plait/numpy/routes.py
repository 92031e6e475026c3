"""The way from a base array to one of its views, and the steps that read and write along it."""

from __future__ import annotations

from functools import cached_property, lru_cache
from itertools import accumulate
from operator import mul
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from plait.dialects.stablehlo.builder import TensorBuilder
from plait.frontend.lazy.nodes import Node, Spec, Step, concrete
from plait.frontend.lazy.programs import TINY
from plait.frontend.lazy.recipes import step_from
from plait.frontend.lazy.recording import record
from plait.frontend.lazy.traces import needs_ir
from plait.ir import Value
from plait.numpy.arguments import Shape
from plait.numpy.data_types import PYTHON_SCALARS
from plait.numpy.memory import borrowed, copied
from plait.numpy.steps import build_step, built_step
from plait.numpy.windows import (
    Broadcast,
    Path,
    Slice,
    Window,
    is_writable,
    keeps_contiguous,
    length_of,
    look,
)

_LINE_BYTES = 64
_SMALL_SHARE = 8  # A window is small if its base is at least this many times its size.
_EXCERPT_SHARE = 4  # A read of no more than this share must not keep the rest alive,
_LEAST_EXCERPTED = 1 << 20  # if that is so many bytes.
_LARGEST_COPIED = 1 << 18  # Bytes. Borrowing so few is not worth making the next write copy all.
_NOWHERE = np.empty(1, np.complex128)  # Where every phantom's base starts.

_START = PYTHON_SCALARS[int]


class Route:
    """A path from a base of some shape and dtype, and all that follows from those alone.

    Equal requests for a view share one route, so none of this is worked out twice.
    """

    def __init__(self, start: Spec, path: Path, spec: Spec) -> None:
        self.start = start
        self.path = path
        self.spec = spec  # Of what lies at its end.
        self.is_writable = all(map(is_writable, path))
        self.is_excerpt = is_excerpt(start, spec)
        # The next two only choose how lazy arrays are read, so a symbolic trace goes without them.
        is_lazy = not needs_ir() or not (start.is_symbolic or spec.is_symbolic)
        self.is_small = is_lazy and self._takes_few_lines()
        # Whether NumPy can read it for next to nothing, by copying a little or by borrowing.
        self.suits_numpy = self.is_small or (is_lazy and (spec.size <= TINY or self._is_dense()))
        self._reading_step: Step | None = None
        self._writing_steps: dict[Spec, Step] = {}

    @cached_property
    def phantom(self) -> NDArray[Any]:
        """A NumPy array with the view's strides. It has no memory, and must never be read."""
        shape, dtype = self.start.shape, self.start.dtype
        strides = [*accumulate(shape[:0:-1], mul, initial=dtype.itemsize)][::-1][: len(shape)]
        return look(as_strided(_NOWHERE.view(dtype), shape, strides), self.path)

    def _takes_few_lines(self) -> bool:
        """Whether it takes a small share of the base's cache lines. A column may touch them all."""
        is_few = self.spec.size * _SMALL_SHARE <= self.start.size
        if not is_few or self.spec.size <= TINY:
            return is_few
        axes = zip(self.phantom.strides, self.spec.shape, strict=True)
        each = min([_LINE_BYTES, *(abs(stride) for stride, extent in axes if extent > 1)])
        return self.spec.size * each * _SMALL_SHARE <= self.start.nbytes

    def _is_dense(self) -> bool:
        """Whether it is in C order with no gaps. Most need no phantom, which is slow to make."""
        known = keeps_contiguous(self.path[0], self.start.shape) if len(self.path) == 1 else None
        return self.phantom.flags.c_contiguous if known is None else known

    def reading_step(self) -> Step:
        if self._reading_step is None:
            self._reading_step = step_from(build_reading_step, self.start, *self.path)
        return self._reading_step

    def writing_step(self, value: Spec) -> Step:
        if value not in self._writing_steps:
            self._writing_steps[value] = writing_step(self.start, value, self.path, self.spec.shape)
        return self._writing_steps[value]


def is_excerpt(whole: Spec, part: Spec) -> bool:
    """Whether the part is so small that it must not keep the whole alive."""
    return whole.nbytes >= _LEAST_EXCERPTED and whole.nbytes >= _EXCERPT_SHARE * part.nbytes


def read_at_once(whole: Node, route: Route) -> Node:
    """A node with the value at the route's end, which NumPy copies or borrows."""
    part = look(whole.value, route.path)
    is_little = route.is_small or part.size <= TINY
    if part.flags.c_contiguous and (part.nbytes > _LARGEST_COPIED or not is_little):
        return borrowed(whole, part)
    return concrete(copied(part, part.dtype))


def read_lazily(whole: Node, route: Route) -> Node:
    """A pending read. A small block gets its start as an operand, since such blocks move about."""
    first, rest = route.path[0], route.path[1:]
    if route.is_small and isinstance(first, Slice) and all(span[2] == 1 for span in first.spans):
        starts = [Node(_START, np.asarray(span[0], _START.dtype), 0) for span in first.spans]
        sizes = tuple(map(length_of, first.spans))
        return record(_block_step(whole.spec, sizes, rest), (whole, *starts))
    return record(route.reading_step(), (whole,))


def _follow(builder: TensorBuilder, x: Value, *, path: Path) -> Value:
    for window in path:
        x = window.read(builder, x)
    return x


def build_reading_step(whole: Spec, *path: Window) -> Step:
    """A new step that reads what lies at the end of the path."""
    return build_step(_follow, ("path", path), whole)


@lru_cache(maxsize=512)
def _block_step(whole: Spec, sizes: Shape, path: Path) -> Step:
    return built_step(_read_block, [whole, *[_START] * len(sizes)], {"sizes": sizes, "path": path})


def _read_block(
    builder: TensorBuilder, x: Value, *starts: Value, sizes: Shape, path: Path
) -> Value:
    return _follow(builder, builder.dynamic_slice(x, starts, sizes), path=path)


def _written(builder: TensorBuilder, x: Value, part: Value, *, path: Path, shape: Shape) -> Value:
    wholes = [x]
    for window in path[:-1]:
        wholes.append(window.read(builder, wholes[-1]))
    part = Broadcast(shape).read(builder, part)
    for window, whole in reversed(list(zip(path, wholes, strict=False))):
        assert not isinstance(window, Broadcast)
        part = window.written(builder, whole, part)
    return part


@lru_cache(maxsize=512)
def writing_step(whole: Spec, value: Spec, path: Path, shape: Shape) -> Step:
    return built_step(_written, [whole, value], {"path": path, "shape": shape})
