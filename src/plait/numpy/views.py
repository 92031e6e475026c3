"""Views: arrays that read and write through a base array, as NumPy's do.

Nodes never change, so a write gives the base a new node, and each view notices when it is next
read. Large reads and writes are ops, which fuse. Small ones on a value that exists are done at
once by NumPy, so that a loop over `x[i]` compiles nothing and copies only what it touches.
"""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from plait.dialects.stablehlo.builder import TensorBuilder
from plait.errors import PlaitValueError
from plait.ir import Value
from plait.lazy.evaluation import evaluate
from plait.lazy.nodes import Node, Spec, Step, concrete, spec_of
from plait.lazy.programs import TINY
from plait.lazy.recording import record
from plait.lazy.traces import Trace, current
from plait.numpy.arguments import Shape
from plait.numpy.arrays import Array
from plait.numpy.binding import built, built_step
from plait.numpy.data_types import real_dtype
from plait.numpy.memory import borrowed, claim, copied, value_of
from plait.numpy.offsets import keeps_changing
from plait.numpy.windows import (
    Broadcast,
    Component,
    Path,
    ReadOnly,
    Reshape,
    Slice,
    Window,
    extended,
    look,
)

_ROUTES_KEPT = 4096
_SMALL_SHARE = 8  # A window is small if its base is at least this many times its size.
_LARGEST_COPIED = 1 << 18  # Bytes. Borrowing so few is not worth making the next write copy all.

# Threads may assign to different parts of one array, as they may in NumPy.
_writing = threading.RLock()


def _forget_writers() -> None:
    global _writing
    _writing = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_writers)


class Route:
    """A path from a base of some shape and dtype, and the spec of what lies at its end."""

    __slots__ = ("path", "spec", "step")

    def __init__(self, path: Path, spec: Spec) -> None:
        self.path = path
        self.spec = spec
        self.step: Step | None = None  # Reads the view. It is made when it is first needed.


class View:
    """A base array, which is not itself a view, and the route from it."""

    __slots__ = ("_last_read", "base", "path", "route", "spec")

    def __init__(self, base: Array, route: Route) -> None:
        self.base = base
        self.route = route
        self.path = route.path
        self.spec = route.spec
        self._last_read: tuple[weakref.ref[Node], Trace | None, Node] | None = None

    def read(self) -> Node:
        """The node for what the view shows now."""
        whole, trace = self.base.node, current.trace
        if (last := self._last_read) and last[0]() is whole and last[1] is trace:
            return last[2]
        node = (trace is None and self._read_at_once(whole)) or self._record_read(whole)
        # A node that borrows is cheap to make again, and keeping it would make writes copy.
        is_borrowed = node.value is not None and node.operands
        self._last_read = None if is_borrowed else (weakref.ref(whole), trace, node)
        return node

    def _read_at_once(self, whole: Node) -> Node | None:
        if type(whole.value) is not np.ndarray:
            return None
        part = look(whole.value, self.path)
        is_small = part.size <= TINY or part.size * _SMALL_SHARE <= whole.spec.size
        if part.flags.c_contiguous and (part.nbytes > _LARGEST_COPIED or not is_small):
            return borrowed(whole, part)
        return concrete(copied(part, part.dtype)) if is_small else None

    def _record_read(self, whole: Node) -> Node:
        first, route = self.path[0], self.route
        if current.trace is None and isinstance(first, Slice) and _is_block(first):
            starts, sizes = tuple([r.start for r in first.ranges]), tuple(map(len, first.ranges))
            # Small windows usually move about, so where they start is never in the graph's key.
            is_small = self.spec.size * _SMALL_SHARE <= whole.spec.size
            if is_small or keeps_changing(("slice", whole.spec, sizes), starts):
                return _read_block(Array(whole), *starts, sizes=sizes, path=self.path[1:]).node
        route.step = route.step or _reading_step(whole.spec, self.path)
        return record(route.step, (whole,))


def _is_block(window: Slice) -> bool:
    return all(r.step == 1 for r in window.ranges)


def _follow(builder: TensorBuilder, x: Value, *, path: Path) -> Value:
    for window in path:
        x = window.read(builder, x)
    return x


@lru_cache(maxsize=2048)
def _reading_step(whole: Spec, path: Path) -> Step:
    return built_step(_follow, [whole], {"path": path})


@built
def _read_block(
    builder: TensorBuilder, x: Value, *starts: Value, sizes: Shape, path: Path
) -> Value:
    return _follow(builder, builder.dynamic_slice(x, starts, sizes), path=path)


@built
def _written(builder: TensorBuilder, x: Value, part: Value, *, path: Path, shape: Shape) -> Value:
    wholes = [x]
    for window in path[:-1]:
        wholes.append(window.read(builder, wholes[-1]))
    part = Broadcast(shape).read(builder, part)
    for window, whole in reversed(list(zip(path, wholes, strict=False))):
        assert not isinstance(window, ReadOnly)
        part = window.written(builder, whole, part)
    return part


def view(x: Array, window: Window, shape: Shape) -> Array:
    """The view of `x` through a window, whose shape the caller has worked out."""
    base, path = _base_and_path(x)
    dtype = real_dtype(x.dtype) if isinstance(window, Component) else x.dtype
    return Array(None, View(base, Route(extended(path, window), spec_of(shape, dtype, False))))


_routes: dict[tuple[Route | Spec, str, str], Route] = {}


def quick_view(make: Callable[[Array, Any], Array], x: Array, request: Any) -> Array:
    """`make(x, request)`. If that is a view, its route is remembered by the request's `repr`."""
    base, start = (x, x.spec) if x.as_view is None else (x.as_view.base, x.as_view.route)
    key = start, make.__name__, repr(request)
    if route := _routes.get(key):
        return Array(None, View(base, route))
    result = make(x, request)
    if result.as_view is not None and result.as_view.base is base:
        if len(_routes) >= _ROUTES_KEPT:
            _routes.clear()
        _routes[key] = result.as_view.route
    return result


def _base_and_path(x: Array) -> tuple[Array, Path]:
    return (x, ()) if x.as_view is None else (x.as_view.base, x.as_view.path)


def can_reshape(x: Array, shape: Shape) -> bool:
    """Whether NumPy would reshape such a view without a copy. Strides alone decide that."""
    if x.as_view is None or all(isinstance(window, Reshape) for window in x.as_view.path):
        return True
    if [n for n in x.shape if n != 1] == [n for n in shape if n != 1]:
        return True
    try:
        Reshape(shape).of(_phantom(x.as_view))
    except ValueError:
        return False
    return True


def is_contiguous(x: Array) -> bool:
    """Whether NumPy would find such an array to be in C order, with no gaps."""
    return x.as_view is None or _phantom(x.as_view).flags.c_contiguous


def _phantom(of: View) -> NDArray[Any]:
    """A NumPy array with the view's strides. It has no memory, and must never be read."""
    base = of.base
    strides = np.cumprod((base.itemsize, *base.shape[:0:-1]))[::-1][: base.ndim]
    return look(as_strided(np.empty(1, base.dtype), base.shape, strides), of.path)


def peek(x: Array) -> NDArray[Any]:
    """`value_of` for an array. A view of a value that exists costs nothing."""
    if x.as_view is not None and (whole := x.as_view.base.node).is_on_host:
        return look(value_of(whole), x.as_view.path)
    return value_of(x.node)


def check_writable(x: Array) -> None:
    if x.as_view is not None and any(isinstance(window, ReadOnly) for window in x.as_view.path):
        raise PlaitValueError("the destination is a broadcast or a diagonal, which is read-only")


def write(x: Array, value: Array) -> None:
    """Set every element of `x`. The value has its dtype, and can be broadcast to its shape."""
    check_writable(x)
    base, path = _base_and_path(x)
    if not x.size or (value.as_view and value.as_view.base is base and value.as_view.path == path):
        return  # The second half of `x[i] += 1` assigns a view to itself.
    is_part = x.size * 2 <= base.size or (x.size < base.size <= TINY)
    if is_part and is_ready_to_write(base, value):
        write_at_once(x, ..., value)
        return
    with _writing:
        if path or value.shape != x.shape or value.spec.weak:
            value = _written(base, value, path=path, shape=x.shape)
        base.own_node = value.node


def is_ready_to_write(x: Array, value: Array) -> bool:
    """Evaluate both arrays for `write_at_once`, unless they are traced or `x` is not NumPy's."""
    if current.trace is not None:
        return False
    base, source = x.owner, value.owner
    evaluate([base.node] if source.node.value is not None else [base.node, value.node])
    return base.spec.sharding is None and not base.spec.on_gpu


def write_at_once(x: Array, index: Any, value: Array) -> None:
    """Do `x[index] = value` with NumPy, in place if nothing else can see the old elements."""
    base, path = _base_and_path(x)
    part = peek(value)
    if value.owner is base:
        part = part.copy()  # Or it would count as another reader.
    overwrite(base, path, index, part)


def overwrite(base: Array, path: Path, index: Any, part: NDArray[Any]) -> None:
    with _writing:
        memory = claim(base)
        base.own_node = concrete(memory)
        look(memory, path)[index] = part
