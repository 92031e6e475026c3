"""Views: arrays that read and write through a base array, as NumPy's do.

Nodes never change, so a write gives the base a new node, and each view notices when it is next
read. Large reads and writes are ops, which fuse. Small ones on a value that exists are done at
once by NumPy, so that a loop over `x[i]` compiles nothing and copies only what it touches.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from functools import cached_property, lru_cache
from types import EllipsisType, NoneType
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from plait.dialects.stablehlo.builder import TensorBuilder
from plait.errors import PlaitValueError
from plait.frontend.lazy.evaluation import evaluate
from plait.frontend.lazy.nodes import Node, Spec, Step, concrete, spec_of, spec_of_type
from plait.frontend.lazy.programs import TINY
from plait.frontend.lazy.recording import record
from plait.frontend.lazy.summaries import note_excerpt, note_summary
from plait.frontend.lazy.traces import Trace, current
from plait.ir import Value
from plait.numpy.arguments import Shape
from plait.numpy.arrays import Array
from plait.numpy.binding import built, built_step
from plait.numpy.conversion import borrowing
from plait.numpy.data_types import real_dtype
from plait.numpy.memory import (
    Terms,
    assign,
    borrowed,
    claim,
    copied,
    settled,
    value_of,
    writing,
)
from plait.numpy.offsets import keeps_changing
from plait.numpy.windows import (
    Bits,
    Broadcast,
    Component,
    Path,
    Reshape,
    Slice,
    Window,
    extended,
    is_writable,
    look,
)

_ROUTES_KEPT = 4096
_LINE_BYTES = 64
_SMALL_SHARE = 8  # A window is small if its base is at least this many times its size.
_EXCERPT_SHARE = 4  # A read of no more than this share must not keep the rest alive,
_LEAST_EXCERPTED = 1 << 20  # if that is so many bytes.
_LARGEST_COPIED = 1 << 18  # Bytes. Borrowing so few is not worth making the next write copy all.
_NOWHERE = np.empty(1, np.complex128)  # Where every phantom's base starts.


class Route:
    """A path from a base of some shape and dtype, and all that follows from those alone.

    Equal requests for a view share one route, so none of this is worked out twice.
    """

    def __init__(self, start: Spec, path: Path, spec: Spec) -> None:
        self.start = start
        self.path = path
        self.spec = spec  # Of what lies at its end.
        self.is_writable = all(map(is_writable, path))
        self.is_excerpt = start.nbytes >= max(_LEAST_EXCERPTED, _EXCERPT_SHARE * spec.nbytes)
        self.is_fixed = False  # Whether its offsets are compiled into the programs that read it.
        self._writing_steps: dict[Spec, Step] = {}

    @cached_property
    def phantom(self) -> NDArray[Any]:
        """A NumPy array with the view's strides. It has no memory, and must never be read."""
        shape, dtype = self.start.shape, self.start.dtype
        strides = np.cumprod((dtype.itemsize, *shape[:0:-1]))[::-1][: len(shape)]
        return look(as_strided(_NOWHERE.view(dtype), shape, strides), self.path)

    @cached_property
    def is_small(self) -> bool:
        """Whether it takes a small share of the base's cache lines. A column may touch them all."""
        is_few = self.spec.size * _SMALL_SHARE <= self.start.size
        if not is_few or self.spec.size <= TINY:
            return is_few
        axes = zip(self.phantom.strides, self.spec.shape, strict=True)
        each = min([_LINE_BYTES, *(abs(stride) for stride, extent in axes if extent > 1)])
        return self.spec.size * each * _SMALL_SHARE <= self.start.nbytes

    @cached_property
    def suits_numpy(self) -> bool:
        """Whether NumPy can read it for next to nothing, by copying a little or by borrowing."""
        return self.is_small or self.spec.size <= TINY or self.phantom.flags.c_contiguous

    @cached_property
    def reading_step(self) -> Step:
        return _reading_step(self.start, self.path)

    def writing_step(self, value: Spec) -> Step:
        if value not in self._writing_steps:
            self._writing_steps[value] = _writing_step(
                self.start, value, self.path, self.spec.shape
            )
        return self._writing_steps[value]


class View:
    """A base array, which is not itself a view, and the route from it."""

    __slots__ = ("_last_read", "base", "route", "spec")

    def __init__(self, base: Array, route: Route) -> None:
        self.base = base
        self.route = route
        self.spec = route.spec
        self._last_read: tuple[weakref.ref[Node], Trace | None, Node | Array] | None = None

    def read(self) -> Node:
        """The node for what the view shows now."""
        whole, route, trace = self.base.own_node, self.route, current.trace
        if whole is None:
            if _is_shared_on_host(self.base):
                part = peek(Array(None, self))
                return concrete(copied(part, part.dtype))
            if trace is None and (memory := _shared_memory(self.base)):  # It is on the GPU.
                evaluate([node := _read_lazily(memory, route)])
                return node
            whole = self.base.node
        if (last := self._last_read) and last[0]() is whole and last[1] is trace:
            return last[2] if isinstance(last[2], Node) else last[2].node
        if trace is None and type(whole.value) is np.ndarray and route.suits_numpy:
            node = _read_at_once(whole, route)
        elif route.is_fixed or trace is not None:
            node = record(route.reading_step, (whole,))
        else:
            node = _read_lazily(whole, route)
        if route.is_excerpt and trace is None and node.operands:
            note_excerpt(node, whole, self.base)
        # Keeping a node that borrows would make writes copy.
        is_borrowing = node.value is not None and node.operands
        self._last_read = None if is_borrowing else (weakref.ref(whole), trace, node)
        return node

    def holder(self) -> Array:
        """An array of what the view shows, which the view keeps in place of that node."""
        if self.base.own_node is None:  # It is on loan, so it can change and get no new node.
            return Array(self.read())
        last = self._last_read
        if last and isinstance(last[2], Array) and last[0]() is self.base.own_node:
            return last[2]
        holder = Array(self.read())
        if last := self._last_read:
            self._last_read = last[0], last[1], holder
        return holder

    def look(self, value: NDArray[Any]) -> NDArray[Any]:
        """The same view of the base's value."""
        return look(value, self.route.path)


def _shared_memory(base: Array) -> Node | None:
    """The memory that another library can reach, if any. What is read from it is read at once."""
    loan = base.loan and settled(base)
    return None if loan is None or loan.terms is Terms.PICKED else loan.node


def _is_shared_on_host(base: Array) -> bool:
    return (memory := _shared_memory(base)) is not None and memory.is_on_host


def _read_at_once(whole: Node, route: Route) -> Node:
    part = look(whole.value, route.path)
    is_little = route.is_small or part.size <= TINY
    if part.flags.c_contiguous and (part.nbytes > _LARGEST_COPIED or not is_little):
        return borrowed(whole, part)
    return concrete(copied(part, part.dtype))


def _read_lazily(whole: Node, route: Route) -> Node:
    """A block that moves about gets its start as an operand, which keeps it out of the key."""
    first, rest = route.path[0], route.path[1:]
    if isinstance(first, Slice) and all(r.step == 1 for r in first.ranges):
        starts, sizes = tuple([r.start for r in first.ranges]), tuple(map(len, first.ranges))
        if route.is_small or keeps_changing(("slice", route.start, sizes), starts):
            return _read_block(Array(whole), *starts, sizes=sizes, path=rest).node
    route.is_fixed = True
    return record(route.reading_step, (whole,))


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
def _writing_step(whole: Spec, value: Spec, path: Path, shape: Shape) -> Step:
    return built_step(_written, [whole, value], {"path": path, "shape": shape})


_route = lru_cache(maxsize=256)(Route)


def view(x: Array, window: Window, shape: Shape) -> Array:
    """The view of `x` through a window, whose shape the caller has worked out."""
    if x.loan and x.loan.terms is Terms.BORROWED and x.storage.is_on_host:
        return borrowing(window.of(x.storage.value))  # NumPy knows its strides.
    base, path = _base_and_path(x)
    dtype = real_dtype(x.dtype) if isinstance(window, Component) else x.dtype
    dtype = window.dtype if isinstance(window, Bits) else dtype
    route = _route(
        spec_of_type(base.spec.type), extended(path, window), spec_of(shape, dtype, False)
    )
    return Array(None, View(base, route))


Maker = Callable[[Array, Any], Array]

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
    result = make(x, request)
    if result.as_view is not None and result.as_view.base is base:
        if len(_routes) >= _ROUTES_KEPT:
            _routes.clear()
        _routes[key] = result.as_view.route
    return result


def _base_and_path(x: Array) -> tuple[Array, Path]:
    return (x, ()) if x.as_view is None else (x.as_view.base, x.as_view.route.path)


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


def peek(x: Array) -> NDArray[Any]:
    """`value_of` for an array. A view of a value that exists costs nothing."""
    if x.own_node is None and (whole := x.storage).is_on_host:
        return look(value_of(whole), _base_and_path(x)[1])
    return value_of(x.node)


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
        if _is_shared_on_host(x.owner):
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
            node = record(_writing_step(spec, node.spec, (), spec.shape), (x.node, node))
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
    base, path = _base_and_path(x)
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
