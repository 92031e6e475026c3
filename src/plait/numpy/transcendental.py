"""Elementwise roots, exponentials, logarithms and trigonometry."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from plait.autodiff.markers import STOP_GRADIENT
from plait.dialects import chlo
from plait.dialects import stablehlo as hlo
from plait.numpy.arithmetic import (
    binary_op,
    clip,
    from_parts,
    maximum,
    pow,
    rint,
    unary_op,
    widened,
)
from plait.numpy.arrays import Array
from plait.numpy.binding import apply
from plait.numpy.comparisons import isfinite, isinf, isnan, where
from plait.numpy.conversion import as_array
from plait.numpy.data_types import is_complex
from plait.numpy.primitives import bitcast, converted
from plait.numpy.ufuncs import binary_like, unary_like

_SINC_TERMS = 10  # Enough for float64, and for its first few derivatives.

sqrt = unary_op(np.sqrt, hlo.SQRT)
cbrt = unary_op(np.cbrt, hlo.CBRT)
exp = unary_op(np.exp, hlo.EXPONENTIAL)
log = unary_op(np.log, hlo.LOG)
log1p = unary_op(np.log1p, hlo.LOG_PLUS_ONE)
sin = unary_op(np.sin, hlo.SINE)
cos = unary_op(np.cos, hlo.COSINE)
tan = unary_op(np.tan, hlo.TAN)
asin = unary_op(np.arcsin, chlo.ASIN)
acos = unary_op(np.arccos, chlo.ACOS)
atan = unary_op(np.arctan, chlo.ATAN)
atan2 = binary_op(np.arctan2, hlo.ATAN2)
sinh = unary_op(np.sinh, chlo.SINH)
cosh = unary_op(np.cosh, chlo.COSH)
tanh = unary_op(np.tanh, hlo.TANH)
asinh = unary_op(np.arcsinh, chlo.ASINH)
acosh = unary_op(np.arccosh, chlo.ACOSH)
atanh = unary_op(np.arctanh, chlo.ATANH)


@unary_like(np.expm1)
def expm1(x: Array) -> Array:
    result = apply(hlo.EXPONENTIAL_MINUS_ONE, x)
    if is_complex(x.dtype):  # At zeros, infinities and NaN, the Array API follows `exp`.
        result = where(isfinite(x) & (x != 0), result, exp(x) - 1)
    return result


@unary_like(np.exp2)
def exp2(x: Array) -> Array:
    return pow(2, x)


# Exact powers must have whole logarithms, because programs go on to take the floor.


def _complex_logarithm(x: Array, base: int) -> Array:
    natural = log(x)
    return from_parts(natural.real / math.log(base), natural.imag / math.log(base))


@unary_like(np.log2)
@widened
def log2(x: Array) -> Array:
    if is_complex(x.dtype):
        return _complex_logarithm(x, 2)
    limits, whole = np.finfo(x.dtype), np.dtype(f"i{x.itemsize}")
    bias = limits.maxexp - 1
    biased = bitcast(abs(x) * math.sqrt(2), dtype=whole) >> limits.nmant
    exponent = clip(biased - bias, 1 - bias, bias - 1)
    scale = bitcast((bias - exponent) << limits.nmant, dtype=x.dtype)
    return converted(exponent, x.dtype) + log(x * scale) * (1 / math.log(2))


@unary_like(np.log10)
@widened
def log10(x: Array) -> Array:
    if is_complex(x.dtype):
        return _complex_logarithm(x, 10)
    result = log(x) * math.log10(math.e)
    error = apply(STOP_GRADIENT, result - rint(result))
    return result - where(abs(error) <= abs(result) * float(np.finfo(x.dtype).eps), error, 0)


@binary_like(np.logaddexp)
@widened
def logaddexp(x: Array, y: Array) -> Array:
    # Choosing with `where`, not `maximum` and `abs`, keeps the slope right where x equals y.
    larger, smaller = where(x > y, x, y), where(x > y, y, x)
    gap = smaller - larger
    return where(isnan(gap), x + y, larger + log1p(exp(gap)))


@binary_like(np.hypot)
@widened
def hypot(x: Array, y: Array) -> Array:
    # Scaling by a power of two is exact, and keeps the squares in range. So (5, 12) gives 13.
    larger, exponents = maximum(abs(x), abs(y)), np.finfo(x.dtype).maxexp
    limit, factor = (x.dtype.type(2.0 ** int(share * exponents)) for share in (0.4, 0.7))
    scale = where(larger > limit, 1 / factor, where(larger < 1 / limit, factor, 1))
    squares = (x * scale) ** 2 + (y * scale) ** 2
    root = sqrt(where(larger == 0, 1, squares)) / scale
    return where(isinf(x) | isinf(y), math.inf, where(larger == 0, 0, root))


@unary_like(np.deg2rad)
@widened
def deg2rad(x: Array) -> Array:
    return x * float(x.dtype.type(math.pi) / 180)


@unary_like(np.rad2deg)
@widened
def rad2deg(x: Array) -> Array:
    return x * float(180 / x.dtype.type(math.pi))


def sinc(x: Any, /) -> Array:
    """`sin(pi x) / (pi x)`. Near 0 it is a series, as the quotient's slopes cancel there."""
    angle = as_array(x) * math.pi
    is_near = abs(angle) < 0.5
    near, far = where(is_near, angle, 0), where(is_near, 1, angle)
    square, series = near * near, as_array(0.0)
    for n in reversed(range(_SINC_TERMS)):
        series = series * square + (-1) ** n / math.factorial(2 * n + 1)
    return where(is_near, series, sin(far) / far)


def angle(z: Any, /, deg: bool = False) -> Array:
    z = as_array(z)
    radians = atan2(z.imag, z.real)
    return rad2deg(radians) if deg else radians
