"""Elementwise arithmetic, rounding and bit operations, with NumPy's results at the edges."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from functools import partial, wraps
from typing import Any

import numpy as np

from plait.checks.ops import Check
from plait.dialects import chlo
from plait.dialects import stablehlo as hlo
from plait.errors import PlaitValueError
from plait.frontend.lazy.nodes import Spec
from plait.frontend.lazy.programs import TINY
from plait.frontend.lazy.traces import current
from plait.ir import Kind, OpDef
from plait.numpy.arguments import integer
from plait.numpy.arrays import Array
from plait.numpy.binding import apply, composite
from plait.numpy.checks import checked
from plait.numpy.comparisons import isinf, isnan, signbit, where
from plait.numpy.conversion import as_array, as_viewable, asarray, is_labelled
from plait.numpy.data_types import (
    BOOL,
    DType,
    is_complex,
    is_inexact,
    is_integer,
    kind_of,
    result_type,
    working_dtype,
)
from plait.numpy.primitives import converted, expanded, scalar
from plait.numpy.python_integers import is_python_integer, narrowed, weakened
from plait.numpy.ufuncs import (
    Binary,
    Kernel,
    Unary,
    binary,
    binary_like,
    store,
    unary,
    unary_like,
    with_options,
)
from plait.numpy.views import view
from plait.numpy.windows import Broadcast, Component

_MULTIPLIED_POWERS = range(-2, 9)  # Beyond these, repeated products lose too much accuracy.


def unary_op(reference: np.ufunc, kind: OpDef) -> Unary:
    """The function that NumPy calls `reference`, where one op does all of it."""
    return unary(reference, partial(apply, kind), reference.__name__)


def binary_op(reference: np.ufunc, kind: OpDef) -> Binary:
    return binary(reference, partial(apply, kind), reference.__name__)


def widened(kernel: Kernel) -> Kernel:
    """Do a kernel's steps in float32 if its operands are narrower, and round only once."""

    @wraps(kernel)
    def wide(*operands: Array) -> Array:
        dtype = operands[0].dtype
        return converted(kernel(*[converted(x, working_dtype(dtype)) for x in operands]), dtype)

    return wide


def _unchanged_dtype(specs: Sequence[Spec]) -> list[DType]:
    return [spec.dtype for spec in specs]


add = binary_op(np.add, hlo.ADD)
multiply = binary_op(np.multiply, hlo.MULTIPLY)
maximum = binary_op(np.maximum, hlo.MAXIMUM)
minimum = binary_op(np.minimum, hlo.MINIMUM)
subtract = binary_op(np.subtract, hlo.SUBTRACT)
divide = binary_op(np.divide, hlo.DIVIDE)
nextafter = binary_op(np.nextafter, chlo.NEXT_AFTER)
negative = unary_op(np.negative, hlo.NEGATE)
bitwise_and = binary_op(np.bitwise_and, hlo.AND)
bitwise_or = binary_op(np.bitwise_or, hlo.OR)
bitwise_xor = binary_op(np.bitwise_xor, hlo.XOR)
bitwise_invert = unary_op(np.invert, hlo.NOT)
bitwise_left_shift = binary_op(np.left_shift, hlo.SHIFT_LEFT)


@binary_like(np.right_shift)
def bitwise_right_shift(x: Array, y: Array) -> Array:
    is_signed = kind_of(x.dtype) is Kind.SIGNED
    return apply(hlo.SHIFT_RIGHT_ARITHMETIC if is_signed else hlo.SHIFT_RIGHT_LOGICAL, x, y)


@unary_like(np.bitwise_count)
def bitwise_count(x: Array) -> Array:
    return converted(apply(hlo.POPCNT, abs(x)), np.dtype(np.uint8))


@unary_like(np.positive)
def positive(x: Array) -> Array:
    return x


@unary_like(np.absolute)
def abs(x: Array) -> Array:
    return x if kind_of(x.dtype) in (Kind.BOOL, Kind.UNSIGNED) else apply(hlo.ABS, x)


@unary_like(np.fabs)
def fabs(x: Array) -> Array:
    return abs(x)


@unary_like(np.sign)
def sign(x: Array) -> Array:
    if kind_of(x.dtype) is Kind.UNSIGNED:
        return minimum(x, 1)
    if is_complex(x.dtype):  # A single infinite part gives the direction alone.
        a, b = [where(isinf(part), sign(part), 0) for part in (real(x), imag(x))]
        x = where(isinf(real(x)) != isinf(imag(x)), from_parts(a, b), x)
    return where(x == 0, 0, apply(hlo.SIGN, x))  # The op keeps the sign of a zero.


@binary_like(np.copysign)
def copysign(x: Array, y: Array) -> Array:
    return where(signbit(y), -abs(x), abs(x))


@unary_like(np.square)
def square(x: Array) -> Array:
    return x * x


@unary_like(np.reciprocal)
def reciprocal(x: Array) -> Array:
    if is_complex(x.dtype):
        return _complex_reciprocal(real(x), imag(x))
    return 1 / x if is_inexact(x.dtype) else where(abs(x) == 1, x, 0)


def _complex_reciprocal(a: Array, b: Array) -> Array:
    """Of `a + ib`. NumPy rounds this otherwise than the quotient `1 / z`."""
    is_flat = abs(b) <= abs(a)
    larger, smaller = where(is_flat, a, b), where(is_flat, b, a)
    ratio = smaller / larger
    divisor = larger + smaller * ratio
    return from_parts(where(is_flat, 1, ratio) / divisor, -where(is_flat, ratio, 1) / divisor)


@binary_like(np.fmax)
def fmax(x: Array, y: Array) -> Array:
    return where((x >= y) | isnan(y), x, y)


@binary_like(np.fmin)
def fmin(x: Array, y: Array) -> Array:
    return where((x <= y) | isnan(y), x, y)


@binary_like(np.heaviside)
def heaviside(x: Array, at_zero: Array) -> Array:
    return where(x == 0, at_zero, maximum(sign(x), 0))


def clip(
    x: Any,
    /,
    min: Any = None,
    max: Any = None,
    *,
    a_min: Any = None,
    a_max: Any = None,
    out: Array | None = None,
) -> Array:
    """Limit the elements to a range. None is no bound. `a_min` and `a_max` are NumPy's names."""
    min, max = a_min if min is None else min, a_max if max is None else max
    result = Array(asarray(x).node)
    if is_integer(result.dtype):  # A Python integer beyond the dtype's range limits nothing.
        limits = np.iinfo(result.dtype)
        min = None if type(min) is int and min <= limits.min else min
        max = None if type(max) is int and max >= limits.max else max
        if is_python_integer(min):
            min = weakened(maximum(min, limits.min))
        if is_python_integer(max):
            max = weakened(minimum(max, builtins.min(limits.max, 2**63 - 1)))
    result = result if min is None else maximum(result, min)
    result = result if max is None else minimum(result, max)
    return result if out is None else store(result, out)


# Division with a remainder. StableHLO truncates where Python and NumPy round down.


def _with_divisors_compiled_in(function: Binary) -> Binary:
    """Dividing by a known integer is a multiplication. An unknown one is several times slower.

    So the divisor is a constant, which becomes an argument only if it is seen to keep changing.
    """

    @composite
    def by_constant(x: Array, *, divisor: int) -> Array:
        return function(x, divisor)

    @wraps(function)
    def choosing(x1: Any, x2: Any, /, out: Array | None = None, **options: Any) -> Array:
        is_plain = type(x1) is Array and type(x2) is int and out is None and not options
        if is_plain and current.trace is None and x1.size > TINY and is_integer(x1.dtype):
            return by_constant(x1, divisor=x2)
        return function(x1, x2, out, **options)

    return choosing


@_with_divisors_compiled_in
@binary_like(np.fmod)
def fmod(x: Array, y: Array) -> Array:
    rest = apply(hlo.REMAINDER, x, y)
    return rest if is_inexact(x.dtype) else where(y == 0, 0, rest)


def _truncation_rounded_up(rest: Array, y: Array) -> Array:
    return (rest != 0) & ((rest < 0) != (y < 0))


@_with_divisors_compiled_in
@binary_like(np.remainder)
def remainder(x: Array, y: Array) -> Array:
    rest = fmod(x, y)
    if kind_of(x.dtype) is Kind.UNSIGNED:
        return rest
    rest = where(_truncation_rounded_up(rest, y), rest + y, rest)
    return copysign(rest, y) if is_inexact(x.dtype) else rest


@_with_divisors_compiled_in
@binary_like(np.floor_divide)
@widened
def floor_divide(x: Array, y: Array) -> Array:
    if is_inexact(x.dtype):
        return _floor_divide_floats(x, y)
    quotient = apply(hlo.DIVIDE, x, y)
    if kind_of(x.dtype) is Kind.SIGNED:
        quotient = where(_truncation_rounded_up(x - quotient * y, y), quotient - 1, quotient)
    return where(y == 0, 0, quotient)


def _floor_divide_floats(x: Array, y: Array) -> Array:
    """Exact, where `floor(x / y)` is not: 1 // 0.1 is 9. Infinities follow the Array API."""
    rest, plain = fmod(x, y), x / y
    quotient = (x - rest) / y
    quotient = rint(where(_truncation_rounded_up(rest, y), quotient - 1, quotient))
    return where((y == 0) | isinf(x) | isinf(y), plain, copysign(quotient, plain))


def divmod(x1: Any, x2: Any, /) -> tuple[Array, Array]:
    return floor_divide(x1, x2), remainder(x1, x2)


# Powers.

unchecked_power = binary_op(np.power, hlo.POWER)
_root = unary_op(np.sqrt, hlo.SQRT)
_NOT_NEGATIVE = Check(
    0,
    2**63 - 1,
    PlaitValueError,
    "integers cannot be raised to a negative integer power, such as {}",
)


def pow(
    x1: Any, x2: Any, /, out: Array | None = None, *, where: Any = True, dtype: Any = None
) -> Array:
    """Elementwise power. Small whole exponents multiply, and 0.5 takes a square root."""
    if out is not None or dtype is not None:
        return with_options(pow, [x1, x2], out, where, dtype)
    if type(x2) in (int, float):
        return _scalar_power(asarray(x1), x2)
    return unchecked_power(x1, checked_exponents(x1, x2))


def checked_exponents(base: Any, exponents: Any) -> Any:
    """NumPy refuses negative powers of integers."""
    if is_labelled(type(base)) or is_labelled(type(exponents)):
        return exponents
    given = as_array(exponents)
    if kind_of(given.dtype) is not Kind.SIGNED:
        return given
    base = as_array(base)
    if is_inexact(result_type(base, given)) or not base.size:
        return given
    return checked(narrowed(given, result_type(base, given)), _NOT_NEGATIVE)


def _scalar_power(x: Array, exponent: float) -> Array:
    if not is_inexact(x.spec.dtype):
        x = _promoted_base(x, exponent)
    if exponent == 2:
        return multiply(x, x)
    if exponent == 0.5:
        return _root(x)
    if exponent in _MULTIPLIED_POWERS and working_dtype(x.dtype) == x.dtype:
        return _multiplied(x, int(exponent))
    return unchecked_power(x, exponent)


def _promoted_base(x: Array, exponent: float) -> Array:
    """An integer or boolean base, in the dtype that its power has."""
    if type(exponent) is int and exponent < 0:
        raise _NOT_NEGATIVE.failure(exponent)
    if type(exponent) is float:
        return x * 1.0
    return x * 1 if x.dtype == BOOL else x


def _multiplied(x: Array, exponent: int) -> Array:
    if exponent == -1:
        return reciprocal(x)
    if exponent < 0:
        return 1 / _multiplied(x, -exponent)
    if exponent <= 1:
        return Array(x.node) if exponent else expanded(scalar(1, x.dtype), x.shape)
    half = x if exponent < 4 else _multiplied(x, exponent // 2)
    return half * half * x if exponent % 2 else half * half


# Rounding.


def _rounding(name: str, kind: OpDef) -> Unary:
    def kernel(x: Array) -> Array:
        if is_complex(x.dtype):
            return from_parts(kernel(real(x)), kernel(imag(x)))
        return apply(kind, x) if is_inexact(x.dtype) else x

    return unary(getattr(np, name), kernel, name)


floor = _rounding("floor", hlo.FLOOR)
ceil = _rounding("ceil", hlo.CEIL)
rint = _rounding("rint", hlo.ROUND_NEAREST_EVEN)


@unary_like(np.trunc)
def trunc(x: Array) -> Array:
    return where(x < 0, ceil(x), floor(x)) if is_inexact(x.dtype) else x


def round(x: Any, /, decimals: int = 0, out: Array | None = None) -> Array:
    """Round to a number of decimal places. Halves go to the even neighbour."""
    result = _rounded(asarray(x), integer(decimals, "decimals"))
    return result if out is None else store(result, out)


def _rounded(x: Array, places: int) -> Array:
    if not is_inexact(x.dtype) and places >= 0:
        return Array(x.node)
    if is_complex(x.dtype):
        return from_parts(_rounded(real(x), places), _rounded(imag(x), places))
    if places == 0:
        return rint(x)
    scale = float(f"1e{builtins.abs(places)}")  # Unlike `**`, this overflows to infinity.
    return rint(x * scale) / scale if places > 0 else converted(rint(x / scale) * scale, x.dtype)


# The parts of complex numbers.


def from_parts(real_part: Array, imaginary_part: Array) -> Array:
    return apply(hlo.COMPLEX, real_part, imaginary_part)


def real(x: Any, /) -> Array:
    x = as_viewable(x)
    part: Array = view(x, Component(is_real=True), x.shape) if is_complex(x.dtype) else x
    return weakened(part) if x.spec.weak else part


def imag(x: Any, /) -> Array:
    x = as_viewable(x)
    if is_complex(x.dtype):
        part = view(x, Component(is_real=False), x.shape)
    else:
        part = view(scalar(0, x.dtype), Broadcast(x.shape), x.shape)
    return weakened(part) if x.spec.weak else part


@unary_like(_unchanged_dtype)
def conj(x: Array) -> Array:
    return from_parts(real(x), -imag(x)) if is_complex(x.dtype) else x
