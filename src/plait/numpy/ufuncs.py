"""Makes NumPy's kind of elementwise function from one that takes operands of one shape and dtype.

The wrapper promotes and broadcasts. It is traced once for each signature, so that a call costs one
lookup and one node. A Python scalar's type is in the signature and its value is an operand.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, Protocol, TypeVar

import numpy as np

from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.errors import PlaitTypeError, PlaitValueError
from plait.frontend.lazy.nodes import NUMBER, Node, Spec, Step, spec_of
from plait.frontend.lazy.observation import awaited, claimed
from plait.frontend.lazy.recipes import step_from
from plait.frontend.lazy.recording import record
from plait.ir.symbolic import Symbolic
from plait.ir.types import element_of
from plait.numpy.arguments import broadcast_shapes
from plait.numpy.arrays import Array, Operator
from plait.numpy.binding import apply, trace_step
from plait.numpy.conversion import as_array, asarray, is_labelled
from plait.numpy.data_types import (
    BFLOAT16,
    BOOL,
    PYTHON_SCALARS,
    DType,
    dtype_of,
    promote,
    result_type,
)
from plait.numpy.eager import by_numpy
from plait.numpy.memory import writing
from plait.numpy.operands import to_numpy
from plait.numpy.primitives import converted, expanded
from plait.numpy.python_integers import narrowed
from plait.numpy.shapes import broadcast_to
from plait.numpy.views import write

# Gives the dtype to which each operand is converted. Raises `TypeError` if there is none.
Typing = Callable[[Sequence[Spec]], Sequence[DType]]
Kernel = Callable[..., Array]
F = TypeVar("F", bound=Kernel)

_FLOAT16 = np.dtype(np.float16)
_SIGNATURES_KEPT = 512
_allocate = object.__new__


class Unary(Protocol):
    def __call__(
        self, x: Any, /, out: Array | None = None, *, where: Any = True, dtype: Any = None
    ) -> Array: ...


class Binary(Protocol):
    def __call__(
        self, x1: Any, x2: Any, /, out: Array | None = None, *, where: Any = True, dtype: Any = None
    ) -> Array: ...


# Gives the step for operands that are each a spec or the type of a Python scalar.
Planner = Callable[..., Step]


def typed_as(reference: np.ufunc) -> Typing:
    """The dtypes of the loop that NumPy would choose. bfloat16 is treated as float16 is."""

    def typing(specs: Sequence[Spec]) -> Sequence[DType]:
        common = promote(specs)
        if common == BFLOAT16:
            reference.resolve_dtypes((*[_FLOAT16] * len(specs), None))
            return [common] * len(specs)
        given = [common if spec.weak or spec.dtype == BFLOAT16 else spec.dtype for spec in specs]
        return reference.resolve_dtypes((*given, None))[:-1]

    return typing


def planner(name: str, kernel: Kernel, typing: Typing) -> Planner:
    """The planner that promotes and broadcasts the operands, and then applies the kernel."""

    def make(*operands: Spec | type) -> Step:
        specs = [x if isinstance(x, Spec) else PYTHON_SCALARS[x] for x in operands]
        try:
            dtypes = typing(specs)
        except TypeError:
            listed = " and ".join(str(spec.dtype) for spec in specs)
            raise PlaitTypeError(f"{name} is not defined for {listed}") from None
        shape = broadcast_shapes(*[spec.shape for spec in specs])

        def body(*arrays: Array) -> Array:
            pairs = zip(arrays, dtypes, strict=True)
            return kernel(*[expanded(narrowed(x, dtype), shape) for x, dtype in pairs])

        given = tuple(
            x if isinstance(x, Spec) else spec_of((), dtype, False)
            for x, dtype in zip(operands, dtypes, strict=True)
        )
        return trace_step(body, (), False, *given)

    return lru_cache(maxsize=512)(partial(step_from, make))


def apply_plan(plan: Planner, *operands: Any) -> Array:
    """Record an elementwise function of any operands."""
    items = [x if type(x) in PYTHON_SCALARS else as_array(x).node for x in operands]
    step = plan(*[x.spec if type(x) is Node else type(x) for x in items])
    for i, item in enumerate(items):
        if type(item) is not Node:
            items[i] = number_node(item, step.dtypes[i])
    return Array(record(step, tuple(items)))


def _apply_named(name: str, plan: Planner, *operands: Any) -> Array:
    """As `apply_plan`, but operands that have labels go to NumPy's function of that name."""
    if any(is_labelled(type(x)) for x in operands) and hasattr(np, name):
        return by_numpy(name)(*operands)  # type: ignore[no-any-return]
    return apply_plan(plan, *operands)


_remembered = lru_cache(maxsize=256)(to_numpy)


def number_node(number: Any, dtype: DType) -> Node:
    """A Python scalar as an operand of this dtype."""
    if isinstance(number, Symbolic):  # Such as a mean's divisor. A formula must give its value.
        to_numpy(number.example, dtype)  # It raises if the number does not fit.
        builder = TensorBuilder()
        constant = builder.region((), lambda: [builder.scalar(number, element_of(dtype))])
        return record(Step(constant), ())
    may_hide_sign = not number or type(number) is complex  # 0.0 and -0.0 are one key.
    value = (to_numpy if may_hide_sign else _remembered)(number, dtype)
    return Node(spec_of((), dtype, False), value, 0, NUMBER)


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
            return known.setdefault(key, plan(spec, other))
        step = plan(type(other), spec) if is_reflected else plan(spec, type(other))
        return known.setdefault(key, (step, number_node(other, step.dtypes[not is_reflected])))

    def apply(x: Array, other: Any, /) -> Array:
        kind = type(other)
        key: tuple[Any, ...]
        if kind is Array and not is_reflected:
            operands = a, b = x.own_node or x.node, other.own_node or other.node
            step = known.get(key := (a.spec, b.spec)) or learn(key, a.spec, b.spec)
            if step is None:
                return general(x, other)
        elif (kind is float and other) or kind is int:  # 0.0 and -0.0 would be one key.
            if awaited and (symbol := claimed(x.spec, sys._getframe(1))) is not None:
                return general(x, symbol)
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


def unary(reference: np.ufunc | Typing, kernel: Kernel, name: str) -> Unary:
    plan = planner(name, kernel, _typing(reference))

    def function(
        x: Any, /, out: Array | None = None, *, where: Any = True, dtype: Any = None
    ) -> Array:
        if out is not None or dtype is not None:
            return with_options(function, [x], out, where, dtype)
        if type(x) is not Array:
            return _apply_named(name, plan, x)
        node = x.own_node or x.node
        return Array(record(plan(node.spec), (node,)))

    return _named(function, name)


def binary(reference: np.ufunc | Typing, kernel: Kernel, name: str) -> Binary:
    plan = planner(name, kernel, _typing(reference))
    general = partial(_apply_named, name, plan)
    plain, reflected = recorder(plan, general), recorder(plan, lambda x, y: general(y, x), True)

    def function(
        x1: Any, x2: Any, /, out: Array | None = None, *, where: Any = True, dtype: Any = None
    ) -> Array:
        if out is not None or dtype is not None:
            return with_options(function, [x1, x2], out, where, dtype)
        if type(x1) is Array:
            return plain(x1, x2)
        return reflected(x2, x1) if type(x2) is Array else general(x1, x2)

    function.__dict__["plan"] = plan
    return _named(function, name)


def unary_like(reference: np.ufunc | Typing) -> Callable[[Kernel], Unary]:
    """`unary`, as a decorator."""
    return lambda kernel: unary(reference, kernel, kernel.__name__)


def binary_like(reference: np.ufunc | Typing) -> Callable[[Kernel], Binary]:
    """`binary`, as a decorator."""
    return lambda kernel: binary(reference, kernel, kernel.__name__)


def _typing(reference: np.ufunc | Typing) -> Typing:
    return typed_as(reference) if isinstance(reference, np.ufunc) else reference


def _named(function: F, name: str) -> F:
    function.__name__ = function.__qualname__ = name
    function.__module__ = "plait.numpy"  # So that it pickles by name.
    function.__doc__ = f"Elementwise `{name}`, with NumPy's promotion and broadcasting."
    return function


def with_options(
    function: Kernel, operands: Sequence[Any], out: Array | None, where: Any, dtype: Any
) -> Array:
    """`function(*operands)`, with the options that every ufunc has."""
    result = function(*operands) if dtype is None else _in(dtype_of(dtype), function, operands)
    return result if out is None else store(as_array(result), out, where)


def _in(dtype: DType, function: Kernel, operands: Sequence[Any]) -> Array:
    """The operands are converted first, unless the result has a dtype that is not theirs."""
    given = [x if type(x) in PYTHON_SCALARS else as_array(x) for x in operands]
    if all(_can_become(x, dtype) for x in given):
        result = function(*[asarray(x, dtype) for x in given])
    else:
        result = function(*given)
    if result.dtype != dtype:
        listed = " and ".join(str(result_type(x)) for x in given)
        raise PlaitTypeError(f"{function.__name__} cannot give {dtype} for {listed}")
    return result


def _can_become(operand: Any, dtype: DType) -> bool:
    spec = PYTHON_SCALARS.get(type(operand)) or operand.spec
    return result_type(operand, dtype) == dtype or _is_same_kind(spec.dtype, dtype)


def _is_same_kind(source: DType, target: DType) -> bool:
    source, target = (_FLOAT16 if dtype == BFLOAT16 else dtype for dtype in (source, target))
    return np.can_cast(source, target, "same_kind")


def checked_out(out: Any) -> Array:
    if type(out) is not Array:
        raise PlaitTypeError(f"out must be a plait array, not a {type(out).__name__}")
    return out


def store(result: Array, out: Array, where: Any = True) -> Array:
    """Put a result in an existing array, as a ufunc's `out=` and the in-place operators do."""
    given, wanted = result.spec, checked_out(out).spec
    if given is not wanted:
        if broadcast_shapes(given.shape, wanted.shape) != wanted.shape:
            raise _misfit(result, out)
        if not _is_same_kind(given.dtype, wanted.dtype):
            raise PlaitTypeError(
                f"a result of dtype {given.dtype} cannot be stored in an array of {wanted.dtype}"
            )
        result = converted(result, wanted.dtype)
    if where is True:
        write(out, result)
    else:
        with writing():
            mask = converted(broadcast_to(where, wanted.shape), BOOL)
            write(out, apply(hlo.SELECT, mask, expanded(result, wanted.shape), out))
    return out


def delivered(result: Array, out: Array | None) -> Array:
    """What a reduction returns. Unlike `store`, it converts to any dtype and never broadcasts."""
    if out is None:
        return result
    if checked_out(out).shape != result.shape:
        raise _misfit(result, out)
    write(out, converted(result, out.dtype))
    return out


def _misfit(result: Array, out: Array) -> PlaitValueError:
    return PlaitValueError(
        f"a result of shape {result.shape} does not fit an array of shape {out.shape}"
    )
