"""Elementwise comparisons, tests, logic and selection."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial, wraps
from typing import Any, overload

import numpy as np

from plait.dialects import stablehlo as hlo
from plait.errors import PlaitValueError
from plait.frontend.lazy.nodes import Spec
from plait.frontend.lazy.traces import current
from plait.ir import OpDef
from plait.numpy.arguments import PlaitOverflowError
from plait.numpy.arrays import Array
from plait.numpy.binding import apply
from plait.numpy.conversion import as_array, asarray
from plait.numpy.data_types import (
    BOOL,
    INT64,
    UINT64,
    DType,
    finfo,
    is_complex,
    is_inexact,
    is_integer,
    promote,
)
from plait.numpy.primitives import bitcast, converted, expanded, scalar
from plait.numpy.python_integers import is_python_integer, narrowed
from plait.numpy.subscripts import known
from plait.numpy.ufuncs import Binary, apply_plan, binary, planner, unary, unary_like, with_options
from plait.numpy.views import detached

_LEAST_DETACHED = 1 << 18  # Bytes. A mask that is kept lets go of an operand this large.


def _compare(direction: str, x: Array, y: Array) -> Array:
    if x.dtype != y.dtype:  # No dtype holds both int64 and uint64.
        has_negative = (x if x.dtype == INT64 else y) < 0
        by_sign = _compare(direction, *[scalar(z.dtype == UINT64, INT64) for z in (x, y)])
        by_size = _compare(direction, converted(x, UINT64), converted(y, UINT64))
        return where(has_negative, by_sign, by_size)
    if is_complex(x.dtype) and direction not in ("EQ", "NE"):
        by_imag, by_real = _compare(direction, x.imag, y.imag), _compare(direction, x.real, y.real)
        return where(x.real == y.real, by_imag, by_real)
    return apply(hlo.COMPARE, x, y, comparison_direction=direction)


def _comparison(reference: np.ufunc, direction: str) -> Binary:
    plain = binary(reference, partial(_compare, direction), reference.__name__)

    @wraps(plain)
    def compare(
        x1: Any, x2: Any, /, out: Array | None = None, *, where: Any = True, dtype: Any = None
    ) -> Array:
        if out is not None or dtype is not None:
            return with_options(compare, [x1, x2], out, where, dtype)
        if current.trace is not None:
            x1, x2 = _kept_whole(x1, x2), _kept_whole(x2, x1)
        try:
            mask = plain(x1, x2)
        except PlaitOverflowError:  # `bytes < 1000` is true, not an error.
            mask = plain(_in_own_dtype(x1), _in_own_dtype(x2))
        is_large = type(x1) is Array is type(mask) and x1.spec.nbytes >= _LEAST_DETACHED
        return detached(mask, x1) if is_large else mask

    return compare


def _kept_whole(x: Any, other: Any) -> Any:
    """A traced Python integer may not fit the other operand's dtype, so it keeps its own."""
    if is_python_integer(x):
        rival = as_array(other).spec if hasattr(other, "dtype") else x.spec
        return converted(x, INT64) if is_integer(rival.dtype) and not rival.weak else x
    return x


def _in_own_dtype(x: Any) -> Any:
    if type(x) is not int:
        return x
    return np.asarray(x if -(2**63) <= x < 2**64 else math.inf if x > 0 else -math.inf)


equal = _comparison(np.equal, "EQ")
not_equal = _comparison(np.not_equal, "NE")
less = _comparison(np.less, "LT")
less_equal = _comparison(np.less_equal, "LE")
greater = _comparison(np.greater, "GT")
greater_equal = _comparison(np.greater_equal, "GE")


def _booleans(specs: Sequence[Spec]) -> list[DType]:
    return [BOOL] * len(specs)


def _logical(name: str, kind: OpDef) -> Binary:
    return binary(_booleans, partial(apply, kind), name)


logical_and = _logical("logical_and", hlo.AND)
logical_or = _logical("logical_or", hlo.OR)
logical_xor = _logical("logical_xor", hlo.XOR)
logical_not = unary(_booleans, partial(apply, hlo.NOT), "logical_not")


def _always(truth: bool, x: Array) -> Array:
    return expanded(scalar(truth, BOOL), x.shape)


@unary_like(np.isnan)
def isnan(x: Array) -> Array:
    return x != x if is_inexact(x.dtype) else _always(False, x)


@unary_like(np.isinf)
def isinf(x: Array) -> Array:
    if is_complex(x.dtype):
        return isinf(x.real) | isinf(x.imag)
    return abs(x) == math.inf if is_inexact(x.dtype) else _always(False, x)


@unary_like(np.isfinite)
def isfinite(x: Array) -> Array:
    if is_complex(x.dtype):
        return isfinite(x.real) & isfinite(x.imag)
    return apply(hlo.IS_FINITE, x) if is_inexact(x.dtype) else _always(True, x)


def isposinf(x: Any, /) -> Array:
    return equal(x, math.inf)


def isneginf(x: Any, /) -> Array:
    return equal(x, -math.inf)


@unary_like(np.signbit)
def signbit(x: Array) -> Array:
    return bitcast(x, dtype=np.dtype(f"i{x.itemsize}")) < 0


def _selection(specs: Sequence[Spec]) -> list[DType]:
    return [BOOL, *[promote(specs[1:])] * 2]


_select = planner("where", partial(apply, hlo.SELECT), _selection)


@overload
def where(condition: Any, /) -> tuple[Array, ...]: ...
@overload
def where(condition: Any, x1: Any, x2: Any, /) -> Array: ...
def where(condition: Any, x1: Any = None, x2: Any = None, /) -> Any:
    """`x1` where the condition holds and `x2` elsewhere. With neither, it is `nonzero`."""
    if x1 is None and x2 is None:
        return nonzero(condition)
    if x1 is None or x2 is None:
        raise PlaitValueError("where needs both of x1 and x2, or neither")
    return apply_plan(_select, condition, x1, x2)


def nonzero(x: Any, /) -> tuple[Array, ...]:
    x = as_array(x)
    if not x.ndim:
        raise PlaitValueError("nonzero needs an array with at least one dimension")
    return tuple(map(asarray, np.nonzero(known(x, "nonzero"))))


def select(conditions: Sequence[Any], choices: Sequence[Any], default: Any = 0) -> Array:
    """The choice that goes with the first condition that holds."""
    if len(conditions) != len(choices) or not len(choices):
        raise PlaitValueError(f"select got {len(conditions)} conditions for {len(choices)} choices")
    dtype = promote([as_array(x).spec for x in (*choices, default)])
    result = narrowed(as_array(default), dtype)
    for condition, choice in zip(reversed(conditions), reversed(choices), strict=True):
        result = where(condition, choice, result)
    return result


def nan_to_num(
    x: Any, /, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Array:
    """Replace NaN with zero, and infinities with the largest finite numbers."""
    x = asarray(x)
    if is_complex(x.dtype):
        real, imag = (
            nan_to_num(p, nan=nan, posinf=posinf, neginf=neginf) for p in (x.real, x.imag)
        )
        return apply(hlo.COMPLEX, real, imag)
    if not is_inexact(x.dtype):
        return Array(x.node)
    limits = finfo(x.dtype)
    highest = limits.max if posinf is None else posinf
    lowest = limits.min if neginf is None else neginf
    return select([isnan(x), isposinf(x), isneginf(x)], [nan, highest, lowest], x)


def isclose(
    a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Array:
    x, y = as_array(a), as_array(b) * 1.0
    close = ((abs(x - y) <= atol + rtol * abs(y)) & isfinite(y)) | (x == y)
    return close | (isnan(x) & isnan(y)) if equal_nan else close


def allclose(
    a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Any:
    """A Python bool, or an array of no dimensions where the operands are traced."""
    return _truth(isclose(a, b, rtol, atol, equal_nan).all())


def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    """Whether shapes and elements are equal. The result is as `allclose`'s."""
    a, b = as_array(a1), as_array(a2)
    a, b = _kept_whole(a, b), _kept_whole(b, a)
    if a.shape != b.shape:
        return False
    return _truth(((a == b) | (isnan(a) & isnan(b)) if equal_nan else a == b).all())


def _truth(x: Array) -> Array | bool:
    return x if x.is_traced else bool(x)
