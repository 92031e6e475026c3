"""The array that users hold: a mutable name for a node, a view of another, or memory on loan."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

import plait.numpy as xp  # The functions need this class, so its methods look them up when called.
from plait.errors import PlaitTypeError, PlaitValueError
from plait.frontend.lazy.evaluation import evaluate
from plait.frontend.lazy.nodes import UNKNOWABLE, Node, Spec
from plait.frontend.lazy.recording import record
from plait.frontend.lazy.traces import current
from plait.numpy.arguments import Shape, one_of
from plait.numpy.data_types import PYTHON_SCALARS, DType, is_complex, is_integer
from plait.numpy.devices import CPU, device_of, placed
from plait.numpy.memory import Loan, settled, value_of
from plait.runtime.cuda.arrays import DLPACK_CUDA
from plait.runtime.cuda.device import gpu

if TYPE_CHECKING:
    from plait.numpy.indexing import Updater
    from plait.numpy.ufuncs import Planner
    from plait.numpy.views import View

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
_DLPACK_CPU = 1
_OPERANDS = (int, float, complex, np.ndarray, np.generic, list, tuple, range)
_SIGNATURES_KEPT = 512
_allocate = object.__new__

Operator = Callable[["Array", Any], "Array"]


def recorder(plan: Planner, general: Operator, is_reflected: bool = False) -> Operator:
    """An elementwise function of an array and another operand, which records with little work.

    Most recording is spent here. So the step for each signature, and the node of each number, are
    one lookup away. Other kinds of operand are left to `general`, as are two Python numbers.
    """
    known: dict[tuple[Any, ...], Any] = {}

    def learn(key: tuple[Any, ...], spec: Spec, other: Any) -> Any:
        if len(known) >= _SIGNATURES_KEPT:
            known.clear()
        if spec.weak and (type(other) is not Spec or other.weak):
            return None
        if type(other) is Spec:
            return known.setdefault(key, plan(spec, other).step)
        step, specs = plan(type(other), spec) if is_reflected else plan(spec, type(other))
        return known.setdefault(key, (step, xp.ufuncs.number_node(other, specs[not is_reflected])))

    def apply(x: Array, other: Any, /) -> Array:
        kind = type(other)
        key: tuple[Any, ...]
        if kind is Array and not is_reflected:
            operands = a, b = x.own_node or x.node, other.own_node or other.node
            step = known.get(key := (a.spec, b.spec)) or learn(key, a.spec, b.spec)
            if step is None:
                return general(x, other)
        elif (kind is float and other) or kind is int:  # 0.0 and -0.0 would be one key.
            a = x.own_node or x.node
            found = known.get(key := (a.spec, kind, other)) or learn(key, a.spec, other)
            if found is None:
                return general(x, other)
            step, b = found
            operands = (b, a) if is_reflected else (a, b)
        else:
            return general(x, other)
        result = _allocate(Array)  # Calling the class would take a tenth of the whole time.
        result.own_node = record(step, operands)
        result.as_view = result.loan = None
        result.is_declared = False
        return result

    return apply


def _operators(name: str, has_plan: bool = False) -> tuple[Operator, Operator, Operator]:
    """The plain, reflected and in-place forms of a binary operator.

    A function that `has_plan` always records the step that this gives, so it need not be called.
    """

    def plain(self: Array, other: Any, /) -> Any:
        if (node := self.own_node) and node.spec.weak and _is_python_number(other):
            return xp.python_operators.operate(name, self, other)
        if type(other) in _USUAL_OPERANDS or _is_operand(other):
            return getattr(xp, name)(self, other)
        return NotImplemented

    def reflected(self: Array, other: Any, /) -> Any:
        if (node := self.own_node) and node.spec.weak and _is_python_number(other):
            return xp.python_operators.operate(name, other, self)
        if type(other) in _USUAL_OPERANDS or _is_operand(other):
            return getattr(xp, name)(other, self)
        return NotImplemented

    def plan(*operands: Spec | type) -> Any:
        return getattr(xp, name).plan(*operands)

    def in_place(self: Array, other: Any, /) -> Array:
        if type(other) not in _USUAL_OPERANDS:
            other = xp.conversion.without_labels(other)
        if (node := self.own_node) and node.spec.weak:
            return plain(self, other)  # type: ignore[no-any-return]
        result: Array = getattr(xp, name)(self, other)
        return result if self.is_scalar else xp.ufuncs.store(result, self)

    if has_plan:
        return recorder(plan, plain), recorder(plan, reflected, is_reflected=True), in_place
    return plain, reflected, in_place


def _unary_operator(name: str) -> Callable[[Array], Array]:
    def apply(self: Array) -> Any:
        if (node := self.own_node) and node.spec.weak:
            return xp.python_operators.operate(name, self)
        return getattr(xp, name)(self)

    return apply


def _is_python_number(x: Any) -> bool:
    return x.spec.weak if type(x) is Array else type(x) in PYTHON_SCALARS


def _is_operand(other: Any) -> bool:
    """A `numpy.matrix` is left to its own operators, since its `*` is a matrix product."""
    is_array = isinstance(other, _OPERANDS) or hasattr(other, "__array__")
    return is_array and not isinstance(other, np.matrix)


def _method(name: str) -> Callable[..., Array]:
    """The namespace's function as a method."""

    def method(self: Array, *arguments: Any, **options: Any) -> Any:
        return getattr(xp, name)(self, *arguments, **options)

    method.__name__, method.__doc__ = name, f"As `plait.numpy.{name}`."
    return method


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
        return self.spec.shape

    @property
    def dtype(self) -> DType:
        return self.spec.dtype

    @property
    def ndim(self) -> int:
        return len(self.spec.shape)

    @property
    def size(self) -> int:
        return self.spec.size

    @property
    def itemsize(self) -> int:
        return self.spec.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.spec.nbytes

    @property
    def device(self) -> str:
        return device_of(self.storage)

    @property
    def T(self) -> Array:
        return xp.transpose(self)

    @property
    def mT(self) -> Array:
        return xp.matrix_transpose(self)

    @property
    def flat(self) -> Array:
        """The elements in a row. It is a read-only copy if no view can show them so."""
        return xp.shapes.flat(self)

    @property
    def real(self) -> Array:
        return xp.real(self)

    @real.setter
    def real(self, value: Any) -> None:
        self.real[...] = value

    @property
    def imag(self) -> Array:
        return xp.imag(self)

    @imag.setter
    def imag(self, value: Any) -> None:
        self.imag[...] = value

    # Indexing.

    def __getitem__(self, key: Any, /) -> Array:
        return xp.indexing.get_item(self, key)

    def __setitem__(self, key: Any, value: Any, /) -> None:
        if type(key) is int and type(value) is Array and value.own_node is None:
            value = xp.shuffles.row_to_assign(self, key, value)
        xp.indexing.set_item(self, key, value)

    @property
    def at(self) -> Updater:
        """`x.at[index].add(value)` and its kin give an updated copy."""
        return xp.indexing.Updater(self)

    def __len__(self) -> int:
        if not self.shape:
            raise PlaitTypeError("an array of no dimensions has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        length = len(self)
        if current.trace is None:  # Once, not for each row.
            evaluate([self.storage])
        return (self[i] for i in range(length))

    def __contains__(self, value: Any) -> bool:
        return bool(xp.any(self == value))

    # Operators.

    __add__, __radd__, __iadd__ = _operators("add", has_plan=True)
    __sub__, __rsub__, __isub__ = _operators("subtract", has_plan=True)
    __mul__, __rmul__, __imul__ = _operators("multiply", has_plan=True)
    __truediv__, __rtruediv__, __itruediv__ = _operators("divide", has_plan=True)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators("floor_divide")
    __mod__, __rmod__, __imod__ = _operators("remainder")
    __pow__, __rpow__, __ipow__ = _operators("pow")
    __matmul__, __rmatmul__, __imatmul__ = _operators("matmul")
    __and__, __rand__, __iand__ = _operators("bitwise_and", has_plan=True)
    __or__, __ror__, __ior__ = _operators("bitwise_or", has_plan=True)
    __xor__, __rxor__, __ixor__ = _operators("bitwise_xor", has_plan=True)
    __lshift__, __rlshift__, __ilshift__ = _operators("bitwise_left_shift", has_plan=True)
    __rshift__, __rrshift__, __irshift__ = _operators("bitwise_right_shift", has_plan=True)
    __divmod__, __rdivmod__ = _operators("divmod")[:2]
    __eq__ = _operators("equal")[0]  # type: ignore[assignment]
    __ne__ = _operators("not_equal")[0]  # type: ignore[assignment]
    __lt__ = _operators("less")[0]
    __le__ = _operators("less_equal")[0]
    __gt__ = _operators("greater")[0]
    __ge__ = _operators("greater_equal")[0]

    __neg__, __pos__ = _unary_operator("negative"), _unary_operator("positive")
    __abs__, __invert__ = _unary_operator("abs"), _unary_operator("bitwise_invert")

    def __round__(self, ndigits: int | None = None) -> Any:
        if ndigits is None:
            return round(self.item())
        result = xp.round(self, ndigits)
        return xp.python_operators.weakened(result) if self.spec.weak else result

    # NumPy's methods.

    all, any = _method("all"), _method("any")
    argmax, argmin, argsort = _method("argmax"), _method("argmin"), _method("argsort")
    astype, copy = _method("astype"), _method("copy")
    clip, round = _method("clip"), _method("round")
    cumprod, cumsum = _method("cumprod"), _method("cumsum")
    diagonal, dot, trace = _method("diagonal"), _method("dot"), _method("trace")
    max, min, prod, sum = _method("max"), _method("min"), _method("prod"), _method("sum")
    mean, std, var = _method("mean"), _method("std"), _method("var")
    ravel, squeeze, swapaxes = _method("ravel"), _method("squeeze"), _method("swapaxes")
    repeat, searchsorted, take = _method("repeat"), _method("searchsorted"), _method("take")

    def conj(self) -> Array:
        """Unlike the function, this gives a real array itself, as NumPy's method does."""
        return xp.conj(self) if is_complex(self.dtype) else self

    conjugate = conj

    def nonzero(self) -> tuple[Array, ...]:
        return xp.nonzero(self)

    def reshape(self, *shape: Any, order: str = "C", copy: bool | None = None) -> Array:
        return xp.reshape(self, shape[0] if len(shape) == 1 else shape, order=order, copy=copy)

    def transpose(self, *axes: Any) -> Array:
        return xp.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self, order: str = "C") -> Array:
        return xp.reshape(self, -1, order=order, copy=True)

    def view(self, dtype: Any = None) -> Array:
        """A view of the same elements; or, given a dtype, of their bits read as that."""
        return self[...] if dtype is None else xp.shapes.reinterpreted(self, dtype)

    def fill(self, value: Any) -> None:
        self[...] = value

    def sort(self, axis: int = -1) -> None:
        self[...] = xp.sort(self, axis=axis)

    # Values. Each of these evaluates the array.

    def item(self) -> Any:
        if self.size != 1:
            raise PlaitValueError(f"an array of shape {self.shape} is not a single number")
        return (value_of(node) if (node := self.own_node) else xp.views.peek(self)).item()

    def tolist(self) -> Any:
        return xp.views.peek(self).tolist()

    def tobytes(self) -> bytes:
        return xp.views.peek(self).tobytes()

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
        value = xp.views.peek(self)
        text = np.array2string(value, separator=", ", prefix="Array(")
        is_shown = 0 < value.size <= np.get_printoptions()["threshold"]
        return f"Array({text}, {'' if is_shown else f'shape={self.shape}, '}dtype={self.dtype})"

    def __str__(self) -> str:
        return repr(self) if self.is_traced else str(xp.views.peek(self))

    def __format__(self, specification: str) -> str:
        return format(self._number("a number", True), specification) if specification else str(self)

    # Copies, and exchange with other libraries.

    def __copy__(self) -> Array:
        return xp.copy(self)

    def __deepcopy__(self, memo: Any) -> Array:
        return xp.copy(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return xp.asarray, (np.asarray(self),)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy or (dtype is not None and dtype != self.dtype):
            return np.array(xp.views.peek(self), dtype, copy=copy, order="C")
        return xp.exports.shown(self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return xp.ufuncs.apply_numpy_ufunc(ufunc, method, inputs, options)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        if api_version is not None:
            one_of(api_version, "api_version", API_VERSIONS)
        return xp

    def __dlpack__(
        self,
        /,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if self.device != CPU:
            return xp.exports.shared_on_gpu(
                self, stream=stream, max_version=max_version, dl_device=dl_device, copy=copy
            )
        value = np.array(self) if copy else xp.exports.shared(self)
        # Before version 1 the protocol cannot say "read-only", so such a consumer gets a copy.
        if not value.flags.writeable and copy is None and (max_version or (0,))[0] < 1:
            value = value.copy()
        return value.__dlpack__(
            stream=stream, max_version=max_version, dl_device=dl_device, copy=copy
        )

    def __dlpack_device__(self) -> tuple[int, int]:
        return (_DLPACK_CPU, 0) if self.device == CPU else (DLPACK_CUDA, gpu().number)

    def to_device(self, device: Any, /, *, stream: Any = None) -> Array:
        return placed(self, device)


_USUAL_OPERANDS = frozenset([Array, float, int])
