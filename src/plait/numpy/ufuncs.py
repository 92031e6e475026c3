"""Makes NumPy's kind of elementwise function from one that takes operands of one shape and dtype.

The wrapper promotes and broadcasts. It is traced once for each signature, so that a call costs one
lookup and one node. A Python scalar's type is in the signature and its value is an operand.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

import plait.numpy as xp
from plait.errors import PlaitTypeError, PlaitValueError
from plait.frontend.lazy.nodes import NUMBER, Node, Spec, Step, spec_of
from plait.frontend.lazy.recording import record
from plait.numpy.arguments import broadcast_shapes
from plait.numpy.arrays import Array, recorder
from plait.numpy.binding import traced_step
from plait.numpy.conversion import as_array, asarray, is_labelled, node_of, to_numpy
from plait.numpy.data_types import (
    BFLOAT16,
    PYTHON_SCALARS,
    DType,
    dtype_of,
    promote,
    result_type,
)
from plait.numpy.memory import check_writable_now, writing
from plait.numpy.primitives import converted, expanded
from plait.numpy.python_integers import narrowed
from plait.numpy.views import write

# Gives the dtype to which each operand is converted. Raises `TypeError` if there is none.
Typing = Callable[[Sequence[Spec]], Sequence[DType]]
Kernel = Callable[..., Array]
F = TypeVar("F", bound=Kernel)

_FLOAT16 = np.dtype(np.float16)


class Unary(Protocol):
    def __call__(
        self, x: Any, /, out: Array | None = None, *, where: Any = True, dtype: Any = None
    ) -> Array: ...


class Binary(Protocol):
    def __call__(
        self, x1: Any, x2: Any, /, out: Array | None = None, *, where: Any = True, dtype: Any = None
    ) -> Array: ...


class _Plan(NamedTuple):
    step: Step
    operands: tuple[Spec, ...]


Planner = Callable[..., _Plan]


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
    """Gives the plan for operands that are each a spec or the type of a Python scalar."""

    @lru_cache(maxsize=512)
    def plan(*operands: Spec | type) -> _Plan:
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
        return _Plan(traced_step(body, given, {}), given)

    return plan


def apply_plan(plan: Planner, *operands: Any) -> Array:
    """Record an elementwise function of any operands."""
    items = [x if type(x) in PYTHON_SCALARS else node_of(x) for x in operands]
    step, specs = plan(*[x.spec if type(x) is Node else type(x) for x in items])
    for i, item in enumerate(items):
        if type(item) is not Node:
            items[i] = number_node(item, specs[i])
    return Array(record(step, tuple(items)))


def _apply_named(name: str, plan: Planner, *operands: Any) -> Array:
    """As `apply_plan`, but operands that have labels go to NumPy's function of that name."""
    if any(is_labelled(type(x)) for x in operands) and hasattr(np, name):
        return xp.eager.by_numpy(name)(*operands)  # type: ignore[no-any-return]
    return apply_plan(plan, *operands)


_remembered = lru_cache(maxsize=256)(to_numpy)


def number_node(number: Any, spec: Spec) -> Node:
    """A Python scalar as an operand of the type that a plan wants."""
    may_hide_sign = not number or type(number) is complex  # 0.0 and -0.0 are one key.
    return Node(spec, (to_numpy if may_hide_sign else _remembered)(number, spec.dtype), 0, NUMBER)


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
        return Array(record(plan(node.spec).step, (node,)))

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

    def outer(x1: Any, x2: Any, /) -> Array:
        x, y = as_array(x1), as_array(x2)
        return function(x[(..., *[None] * y.ndim)], y)

    def at(x: Any, key: Any, value: Any, /) -> None:
        if isinstance(x, np.ndarray):
            getattr(np, name).at(x, key, value)
        else:
            xp.indexing.update_at(function, checked_out(x), key, value)

    function.__dict__.update(plan=plan, outer=outer, at=at)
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
    function.__module__ = xp.__name__  # So that it pickles by name.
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
            write(out, xp.where(xp.broadcast_to(where, wanted.shape), result, out))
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


def apply_numpy_ufunc(
    ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: dict[str, Any]
) -> Any:
    """What NumPy's `ufunc` does with plait arrays. It stays lazy where plait has the function."""
    is_ours = getattr(np, ufunc.__name__, None) is ufunc and ufunc.__name__ in xp.__all__
    if method == "at" and type(inputs[0]) is Array:
        if is_ours and hasattr(function := getattr(xp, ufunc.__name__), "at"):
            return function.at(*inputs)
        raise PlaitTypeError(f"{ufunc.__name__}.at cannot change a plait array; use x.at[index]")
    outputs = options.get("out", ())
    if is_ours and method == "__call__":
        function = getattr(xp, ufunc.__name__)
        if not options:
            return function(*inputs)
        is_lazy = ufunc.nout == 1 and all(type(output) is Array for output in outputs)
        if is_lazy and options.keys() <= {"out", "where", "dtype"}:
            out, where = outputs[0] if outputs else None, options.get("where", True)
            return with_options(function, inputs, out, where, options.get("dtype"))
    if any(type(output) is Array for output in outputs):
        raise PlaitTypeError(f"{ufunc.__name__} cannot write to a plait array with these options")
    if outputs and any(type(x) is Array and x.is_traced for x in inputs):
        check_writable_now(outputs[0])  # As for `total += x`, where `total` is NumPy's.
    options = {name: _evaluated(value) for name, value in options.items()}
    return getattr(ufunc, method)(*map(_evaluated, inputs), **options)


def _evaluated(x: Any) -> Any:
    return np.asarray(x) if type(x) is Array else x
