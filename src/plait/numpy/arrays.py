"""The array that users hold: a mutable name for a node, a view of another, or memory on loan."""

from __future__ import annotations

import operator
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from plait.errors import PlaitTypeError, PlaitValueError
from plait.frontend.lazy.evaluation import evaluate
from plait.frontend.lazy.nodes import UNKNOWABLE, Node, Spec, concrete
from plait.frontend.lazy.observation import shown_length, shown_shape, shown_size
from plait.frontend.lazy.recording import record
from plait.frontend.lazy.summaries import note_excerpt
from plait.frontend.lazy.traces import Trace, current
from plait.numpy.arguments import Shape
from plait.numpy.data_types import DType, is_complex, is_integer
from plait.numpy.devices import device_of
from plait.numpy.memory import (
    Loan,
    Terms,
    copied,
    is_viewed,
    value_of,
    writing,
)
from plait.numpy.routes import Route, read_at_once, read_lazily
from plait.numpy.windows import (
    Path,
    look,
)

Operator = Callable[["Array", Any], "Array"]


class Array:
    """A lazy array. Make one with `asarray` or another function of `plait.numpy`."""

    __slots__ = ("__weakref__", "as_view", "is_declared", "loan", "own_node")
    __array_priority__ = 100

    def __init__(
        self, node: Node | None, view: View | None = None, is_declared: bool = False
    ) -> None:
        self.own_node = node  # None for a view or a loan. Reading it is quicker than `node`.
        self.as_view = view
        self.is_declared = is_declared  # Whether `asarray`, `zeros` or the like made it.
        self.loan: Loan | None = None

    @property
    def node(self) -> Node:
        """The node for the value that the array has now."""
        if node := self.own_node:
            return node
        if self.as_view:
            return self.as_view.read()
        return loan.read() if (loan := settled(self)) else self.node

    @property
    def spec(self) -> Spec:
        return (self.own_node or self.as_view or self.storage).spec

    @property
    def storage(self) -> Node:
        """The node that holds the owner's elements. No expression may use it: it may be on loan."""
        owner = self.as_view.base if self.as_view else self
        return owner.own_node or (loan.node if (loan := owner.loan) else owner.node)

    @property
    def owner(self) -> Array:
        """The base of a view, or else the array itself."""
        return self.as_view.base if self.as_view else self

    @property
    def is_traced(self) -> bool:
        """Whether its value depends on the arguments of a function that is being traced."""
        return self.storage.weight == UNKNOWABLE

    @property
    def is_scalar(self) -> bool:
        """Whether NumPy would have a scalar here, as it has for an element or a sum."""
        return not (self.spec.shape or self.as_view or self.is_declared)

    # Attributes.

    @property
    def shape(self) -> Shape:
        spec = self.spec
        return spec.shape if not spec.is_symbolic else shown_shape(spec.shape, sys._getframe(1))

    @property
    def dtype(self) -> DType:
        return self.spec.dtype

    @property
    def ndim(self) -> int:
        return len(self.spec.shape)

    @property
    def size(self) -> int:
        spec = self.spec
        return spec.size if not spec.is_symbolic else shown_size(spec.size, sys._getframe(1))

    @property
    def itemsize(self) -> int:
        return self.spec.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return operator.index(self.spec.size) * self.itemsize

    @property
    def device(self) -> str:
        return device_of(self.storage)

    def __len__(self) -> int:
        if not (spec := self.spec).shape:
            raise PlaitTypeError("an array of no dimensions has no length")
        length = spec.shape[0]
        return length if not spec.is_symbolic else shown_length(length, sys._getframe(1))

    def __iter__(self) -> Iterator[Array]:
        length = len(self)
        if current.trace is None:  # Once, not for each row.
            evaluate([self.storage])
        return (self[i] for i in range(length))

    def __contains__(self, value: Any) -> bool:
        matches = self == value  # It is simply False for what is no number, such as None.
        return bool(matches.any() if isinstance(matches, Array) else np.any(matches))

    def fill(self, value: Any) -> None:
        self[...] = value

    # Values. Each of these evaluates the array.

    def item(self) -> Any:
        if self.size != 1:
            raise PlaitValueError(f"an array of shape {self.shape} is not a single number")
        return (value_of(node) if (node := self.own_node) else peek(self)).item()

    def tolist(self) -> Any:
        return peek(self).tolist()

    def tobytes(self) -> bytes:
        return peek(self).tobytes()

    def __bool__(self) -> bool:
        if self.size != 1:
            raise PlaitValueError(
                f"the truth value of an array of shape {self.shape} is ambiguous; "
                "use .any() or .all()"
            )
        return bool(self.item())

    def _number(self, wanted: str, is_allowed: bool) -> Any:
        if self.shape or not is_allowed:
            raise PlaitTypeError(
                f"an array of shape {self.shape} and dtype {self.dtype} cannot be used as {wanted}"
            )
        return self.item()

    def __int__(self) -> int:
        return int(self._number("an int", not is_complex(self.dtype)))

    def __float__(self) -> float:
        return float(self._number("a float", not is_complex(self.dtype)))

    def __complex__(self) -> complex:
        return complex(self._number("a complex", True))

    def __index__(self) -> int:
        return operator.index(self._number("an index", is_integer(self.dtype)))

    def __hash__(self) -> int:
        if not self.is_scalar:
            raise PlaitTypeError("an array is not hashable, unless it is an element or the like")
        return hash(self.item())

    def __repr__(self) -> str:
        if self.is_traced:
            return f"Array(<no value>, shape={self.shape}, dtype={self.dtype})"
        value = peek(self)
        text = np.array2string(value, separator=", ", prefix="Array(")
        is_shown = 0 < value.size <= np.get_printoptions()["threshold"]
        return f"Array({text}, {'' if is_shown else f'shape={self.shape}, '}dtype={self.dtype})"

    def __str__(self) -> str:
        return repr(self) if self.is_traced else str(peek(self))

    def __format__(self, specification: str) -> str:
        return format(self._number("a number", True), specification) if specification else str(self)

    # The rest are written with the namespace's functions, so `methods` and `operators` add them.
    if TYPE_CHECKING:
        T: Array
        mT: Array
        flat: Array
        real: Array
        imag: Array
        at: Any

        def _binary(self, other: Any, /) -> Array: ...
        def _unary(self) -> Array: ...
        def _method(self, *arguments: Any, **options: Any) -> Array: ...
        def nonzero(self) -> tuple[Array, ...]: ...
        def __divmod__(self, other: Any, /) -> tuple[Array, Array]: ...
        def __setitem__(self, key: Any, value: Any, /) -> None: ...

        __getitem__ = __lt__ = __le__ = __gt__ = __ge__ = _binary
        __eq__ = __ne__ = _binary  # type: ignore[assignment]
        __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = _binary
        __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rpow__ = __matmul__ = _binary
        __and__ = __or__ = __xor__ = __lshift__ = __rshift__ = _binary
        __rand__ = __ror__ = __rxor__ = __rlshift__ = __rrshift__ = _binary
        __rfloordiv__ = __rmod__ = __rmatmul__ = _binary
        __neg__ = __pos__ = __abs__ = __invert__ = _unary
        all = any = argmax = argmin = argsort = astype = clip = conj = copy = cumprod = _method
        cumsum = diagonal = dot = flatten = max = mean = min = prod = ravel = repeat = _method
        reshape = round = searchsorted = squeeze = std = sum = swapaxes = take = trace = _method
        transpose = var = view = _method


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
            if is_shared_on_host(self.base):
                part = peek(Array(None, self))
                return concrete(copied(part, part.dtype))
            if trace is None and (memory := _shared_memory(self.base)):  # It is on the GPU.
                evaluate([node := read_lazily(memory, route)])
                return node
            whole = self.base.node
        if (last := self._last_read) and last[0]() is whole and last[1] is trace:
            return last[2] if isinstance(last[2], Node) else last[2].node
        if trace is None and type(whole.value) is np.ndarray and route.suits_numpy:
            node = read_at_once(whole, route)
        elif trace is not None or not route.is_small:
            node = record(route.reading_step(), (whole,))
        else:
            node = read_lazily(whole, route)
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


def is_shared_on_host(base: Array) -> bool:
    return (memory := _shared_memory(base)) is not None and memory.is_on_host


def base_and_path(x: Array) -> tuple[Array, Path]:
    return (x, ()) if x.as_view is None else (x.as_view.base, x.as_view.route.path)


def peek(x: Array) -> NDArray[Any]:
    """`value_of` for an array. A view of a value that exists costs nothing."""
    if x.own_node is None and (whole := x.storage).is_on_host:
        return look(value_of(whole), base_and_path(x)[1])
    return value_of(x.node)


def settled(base: Array) -> Loan | None:
    """End the array's loan, unless another library still shares its memory. Gives what is left."""
    with writing():
        loan = base.loan
        if loan is None or loan.terms in (Terms.BORROWED, Terms.PICKED):
            return loan
        if not is_viewed(loan.node):
            base.own_node = loan.node
        elif loan.terms is Terms.SHOWN:
            base.own_node = loan.read()
        else:
            return loan
        base.loan = None
        return None
