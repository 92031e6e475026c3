"""Views: arrays that read and write through a base array, as NumPy's do.

Nodes never change, so a write gives the base a new node, and each view notices when it is next
read. Large reads and writes are ops, which fuse. Small ones on a value that exists are done at
once by NumPy, so that a loop over `x[i]` compiles nothing and copies only what it touches.
"""

from __future__ import annotations

import weakref
from functools import lru_cache
from types import EllipsisType, NoneType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.errors import PlaitValueError
from plait.frontend.lazy.evaluation import evaluate
from plait.frontend.lazy.nodes import Spec, concrete, spec_of, spec_of_type
from plait.frontend.lazy.programs import TINY
from plait.frontend.lazy.recording import record
from plait.frontend.lazy.summaries import note_summary
from plait.frontend.lazy.traces import current, needs_ir
from plait.numpy.arguments import Shape
from plait.numpy.arrays import Array, View, base_and_path, is_shared_on_host, peek, settled
from plait.numpy.data_types import real_dtype
from plait.numpy.memory import Terms, copied, value_of, writing
from plait.numpy.operands import borrowing
from plait.numpy.ownership import assign, claim
from plait.numpy.routes import Route, writing_step
from plait.numpy.view_recipes import Maker, note_request, resized_route
from plait.numpy.windows import (
    Bits,
    Component,
    Path,
    Reshape,
    Window,
    extended,
    look,
)

_ROUTES_KEPT = 4096


_route = lru_cache(maxsize=2048)(Route)


def view(x: Array, window: Window, shape: Shape) -> Array:
    """The view of `x` through a window, whose shape the caller has worked out."""
    if x.loan and x.loan.terms is Terms.BORROWED and x.storage.is_on_host:
        return borrowing(window.of(x.storage.value))  # NumPy knows its strides.
    base, path = base_and_path(x)
    dtype, start = x.spec.dtype, base.spec
    if type(window) is Component or type(window) is Bits:
        dtype = window.dtype if type(window) is Bits else real_dtype(dtype)
    start = spec_of(start.shape, start.dtype, False)  # Wherever the base is, the route is the same.
    return Array(
        None, View(base, _route(start, extended(path, window), spec_of(shape, dtype, False)))
    )


_routes: dict[tuple[Any, ...], Route] = {}


class _Bounds:
    """In a key of `_routes`, this comes before a slice's three parts, since slices do not hash."""


# The values of these say all about them. Any object with `__index__` can bound a slice.
_LITERAL = frozenset([int, np.int64, np.int32, NoneType, EllipsisType, _Bounds])
_BOUNDS = _Bounds()


def quick_view(make: Maker, x: Array, request: Any) -> Array:
    """`make(x, request)`. If that is a view and the request is literal, its route is remembered."""
    start: Route | Spec
    if node := x.own_node:
        base, start = x, node.spec
    elif x.as_view:
        base, start = x.as_view.base, x.as_view.route
    else:
        return make(x, request)
    parts: list[Any] = []
    for item in request if type(request) is tuple else (request,):
        if type(item) is slice:
            parts += _BOUNDS, item.start, item.stop, item.step
        else:
            parts.append(item)
    if not _LITERAL.issuperset(map(type, parts)):
        return make(x, request)
    if route := _routes.get(key := (start, make, *parts)):
        return Array(None, View(base, route))
    lazy = start if type(start) is Spec and not (needs_ir() or start.is_symbolic) else None
    if lazy and (route := resized_route(lazy, key[1:])):
        result = Array(None, View(base, route))
    else:
        result = make(x, request)
        if result.as_view is None or result.as_view.base is not base:
            return result
        route = result.as_view.route
        if lazy and not route.suits_numpy:
            note_request(lazy, key[1:], make, request)
    if len(_routes) >= _ROUTES_KEPT:
        _routes.clear()
    _routes[key] = route
    return result


def layout_of(x: Array) -> NDArray[Any]:
    """A NumPy array that lies in its base as `x` does in its owner. It must never be read."""
    if x.as_view:
        return x.as_view.route.phantom
    if x.loan and x.storage.is_on_host:
        return value_of(x.storage)
    return _route(spec_of_type(x.spec.type), (), x.spec).phantom


def can_reshape(x: Array, shape: Shape) -> bool:
    """Whether NumPy would reshape such a view without a copy. Strides alone decide that."""
    if x.own_node or (x.as_view and all(isinstance(w, Reshape) for w in x.as_view.route.path)):
        return True
    if differ_by_ones(x.shape, shape):
        return True
    try:
        Reshape(shape).of(layout_of(x))
    except ValueError:
        return False
    return True


def differ_by_ones(shape: Shape, other: Shape) -> bool:
    return [n for n in shape if n != 1] == [n for n in other if n != 1]


def by_layout(x: Array, result: Array) -> Array:
    """`result`, which is a view of `x` or a copy according to the strides of `x`.

    A trace takes its arguments to be in C order, so it must know where that made a difference.
    """
    if current.trace is not None:
        current.trace.reshapes.append((id(x.owner), result.owner, result.owner.own_node))
    return result


def is_contiguous(x: Array) -> bool:
    """Whether NumPy would find such an array to be in C order, with no gaps."""
    return x.own_node is not None or layout_of(x).flags.c_contiguous


def detached(result: Array, source: Array) -> Array:
    """A new array of `result`'s value, which is a copy, a cast or a mask of `source`.

    It costs nothing, unless it would keep alive an array of twice its size. Then it gets memory of
    its own: at once if it borrows, or else when such arrays add up and it is still held.
    """
    node, whole = result.node, source.storage.spec
    copy = Array(node)
    if node.spec.nbytes * 2 <= whole.nbytes and current.trace is None:
        if node.value is None:
            holder = weakref.ref(copy)
            note_summary(lambda: getattr(holder(), "own_node", None), whole.nbytes)
        elif node.operands:
            copy.own_node = concrete(copied(node.value, node.spec.dtype))
    return copy


def check_writable(x: Array) -> None:
    if x.as_view is not None and not x.as_view.route.is_writable:
        raise PlaitValueError("the destination is a broadcast or a diagonal, which is read-only")
    if (base := x.owner).loan and (loan := settled(base)):
        loan.check_writable()


def write(x: Array, value: Array) -> None:
    """Set every element of `x`. The value has its dtype, and can be broadcast to its shape."""
    if x.own_node is None:
        check_writable(x)
        if is_shared_on_host(x.owner):
            peek(x)[...] = peek(value)
            return
    if x.as_view is None:
        _replace(x, value)
        return
    base, route, source = x.as_view.base, x.as_view.route, value.as_view
    size, total = route.spec.size, route.start.size
    if not size or (source and source.base is base and source.route.path == route.path):
        return  # The second half of `x[i] += 1` assigns a view to itself.
    if (size * 2 <= total or size < total <= TINY) and is_ready_to_write(base, value):
        write_at_once(x, ..., value)
        return
    with writing():
        part = value.own_node or value.node
        assign(base, record(route.writing_step(part.spec), (base.node, part)))


def _replace(x: Array, value: Array) -> None:
    with writing():
        node, spec = value.own_node or value.node, x.spec
        if node.spec.shape != spec.shape or node.spec.weak:
            node = record(writing_step(spec, node.spec, (), spec.shape), (x.node, node))
        assign(x, node)


def is_ready_to_write(x: Array, value: Array) -> bool:
    """Evaluate both arrays for `write_at_once`, unless they are traced or `x` is not NumPy's."""
    if current.trace is not None:
        return False
    whole = x.storage
    evaluate([whole] if value.storage.value is not None else [whole, value.node])
    return whole.spec.sharding is None and not whole.spec.on_gpu


def write_at_once(x: Array, index: Any, value: Array) -> None:
    """Do `x[index] = value` with NumPy, in place if nothing else can see the old elements."""
    base, path = base_and_path(x)
    part = peek(value)
    if value.owner is base:
        part = part.copy()  # Or it would count as another reader.
    overwrite(base, path, index, part)


def overwrite(base: Array, path: Path, index: Any, part: NDArray[Any]) -> None:
    with writing():
        if base.loan and (loan := settled(base)):
            loan.check_writable()
            memory = loan.node.value
        else:
            memory = claim(base)
            base.own_node = concrete(memory)
        look(memory, path)[index] = part
