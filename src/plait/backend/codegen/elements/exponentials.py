"""Exponentials, logarithms, powers and the hyperbolic functions, for `float` and `double`.

An exponential writes `x` as `n ln 2 + r`, and a logarithm as `(1 + f) 2^e`. Either leaves a short
polynomial, with no table and no division.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from plait.backend.codegen.elements import floats
from plait.backend.codegen.elements.coefficients import ATANH, EXP, LOG, SHORT_EXP, SHORT_LOG, SINH
from plait.backend.codegen.elements.integers import repeated_product
from plait.backend.codegen.elements.intrinsics import (
    absolute,
    as_bits,
    as_float,
    at_least,
    at_most,
    copy_sign,
    format_of,
    fused,
    has_estimates,
    is_finite,
    is_infinite,
    multiply_add,
    polynomial,
    power_of_two,
    quick_divide,
    rsqrt,
    scale,
    select,
    sign_bit,
    split_exponent,
    sqrt,
)
from plait.backend.codegen.elements.pairs import Pair, exact_product, exact_sum, ordered_sum
from plait.backend.codegen.llvm import Val

Coefficients = Mapping[int, Sequence[float]]

LN2 = math.log(2)
# ln 2 as a sum. The first part is so short that its product with an exponent is exact.
_LN2_PARTS = {
    32: (0.693145751953125, 1.428606765330187e-06),
    64: (0.6931471803691238, 1.9082149292705877e-10),
}
_LOG2_E_PARTS = 1.4426950216293335, 1.9259629911266175e-08  # As a sum of two floats.
_UNDERFLOW = {32: -104.0, 64: -746.0}  # Below this, exp is zero.
_OVERFLOW = {32: 90.0, 64: 711.0}  # Above this, even exp / 2 is infinite.
_SATURATION = {32: 10.0, 64: 20.0}  # Above this, exp(-2 x) vanishes beside 1.


def _nearest_multiple_of_ln2(x: Val) -> Val:
    rounder = format_of(x).rounder
    return multiply_add(x, 1 / LN2, rounder) - rounder


def _reduce(x: Val) -> tuple[Val, Val]:
    """A whole `n` and a small `r`, such that `x` is `n ln 2 + r`."""
    n, (high, low) = _nearest_multiple_of_ln2(x), _LN2_PARTS[x.bits]
    return n, multiply_add(n, -low, multiply_add(n, -high, x))


def _small_exp(r: Val, coefficients: Coefficients = EXP) -> Val:
    return polynomial(r, (1.0, 1.0, *coefficients[r.bits]))


def _small_expm1(r: Val) -> Val:
    return multiply_add(r * r, polynomial(r, EXP[r.bits]), r)


def exp(x: Val, coefficients: Coefficients = EXP) -> Val:
    return _exp_without_overflow(at_most(x, _OVERFLOW[x.bits]), coefficients)


def quick_exp(x: Val) -> Val:
    """`exp(x)`, by the quickest way that the target has.

    A GPU has an instruction for `2 ** x`, which is within 2 units and spares the polynomial.
    """
    if not has_estimates(x.code) or x.type != "float":
        return exp(x)
    form, (high, low) = format_of(x), _LOG2_E_PARTS
    # The whole part stops at the normal exponents. The rest then overflows or vanishes by itself.
    biased = multiply_add(x, high, form.rounder + form.bias)
    biased = floats.maximum(biased, x.like(form.rounder + 1))
    biased = floats.minimum(biased, x.like(form.rounder + 2 * form.bias))
    rest = multiply_add(x, low, multiply_add(x, high, form.rounder + form.bias - biased))
    power = x.code.call("llvm.nvvm.ex2.approx.ftz.f", [rest], "float")
    return power * as_float(as_bits(biased) << form.mantissa)


def _exp_without_overflow(x: Val, coefficients: Coefficients = EXP) -> Val:
    # Lanes that give zero are set aside, since an underflow stalls many processors.
    vanishes = x < _UNDERFLOW[x.bits]
    n, r = _reduce(select(vanishes, 0.0, x))
    return select(vanishes, 0.0, scale(_small_exp(r, coefficients), n))


def exp_of_pair(x: Pair) -> Val:
    """The exponential of a sum of two numbers.

    It is nearly always correctly rounded, so that 10 ** 2 is 100.
    """
    bits = x.high.bits
    bounded = at_least(at_most(x.high, _OVERFLOW[bits]), _UNDERFLOW[bits])
    n, (high, low) = _nearest_multiple_of_ln2(bounded), _LN2_PARTS[bits]
    rest = multiply_add(n, -low, select(bounded.eq(x.high), x.low, 0.0))
    r = exact_sum(multiply_add(n, -high, bounded), rest)
    head = ordered_sum(n.like(1), r.high)
    tail = multiply_add(r.low, head.high, head.low)
    tail = multiply_add(r.high * r.high, polynomial(r.high, EXP[bits]), tail)
    return scale(head.high + tail, n)


def negative_expm1(x: Val) -> Val:
    """`exp(x) - 1`, for an `x` below zero whose exponential is a normal number."""
    n = _nearest_multiple_of_ln2(x)
    r, power = fused(n, -LN2, x), power_of_two(n)  # The error in ln 2 fades with the power.
    return multiply_add(_small_expm1(r), power, power - 1.0)


def expm1(x: Val) -> Val:
    form = format_of(x)
    n, r = _reduce(at_least(at_most(x, _OVERFLOW[x.bits]), -2 * _SATURATION[x.bits]))
    bounded = at_most(n, form.bias - 1)
    power = power_of_two(bounded)
    result = multiply_add(_small_expm1(r), power, power - 1.0) * power_of_two(n - bounded)
    return select(x.eq(0), x, result)


def logistic(x: Val) -> Val:
    small = _exp_without_overflow(-absolute(x))
    return quick_divide(select(x < 0, small, 1.0), small + 1.0)


def tanh(x: Val) -> Val:
    # With t = expm1(2 |x|), it is t / (t + 2). This works on half of t, which saves doubling x.
    size = at_most(absolute(x), _SATURATION[x.bits])
    rounder = format_of(x).rounder
    n = multiply_add(size, 2 / LN2, rounder) - rounder
    r = fused(n, -LN2 / 2, size)  # One part of ln 2 is enough: the error fades as n grows.
    halved = [c * 2.0 ** (k + 1) for k, c in enumerate(EXP[x.bits])]
    power = power_of_two(n)
    small = multiply_add(r * r, polynomial(r, halved), r)
    half = multiply_add(small, power, multiply_add(power, 0.5, -0.5))
    return copy_sign(quick_divide(half, half + 1.0), x)


def _half_exp(size: Val) -> Val:
    n, r = _reduce(at_most(size, _OVERFLOW[size.bits]))
    return scale(_small_exp(r), n - 1.0)


def cosh(x: Val) -> Val:
    half = _half_exp(absolute(x))
    return half + 0.25 / half


def sinh(x: Val) -> Val:
    size = absolute(x)
    half = _half_exp(size)
    return copy_sign(select(size < 1, odd_series(size, SINH), half - 0.25 / half), x)


def odd_series(x: Val, coefficients: Coefficients, square: Val | None = None) -> Val:
    """`x + x^3 P(x^2)`."""
    square = x * x if square is None else square
    return multiply_add(x * square, polynomial(square, coefficients[x.bits]), x)


# Logarithms


def _log_from_parts(f: Val, e: Val, coefficients: Coefficients = LOG) -> Val:
    return multiply_add(e, LN2, multiply_add(f * f, polynomial(f, coefficients[f.bits]), f))


def log(x: Val, coefficients: Coefficients = LOG) -> Val:
    m, e = split_exponent(x)
    return _log_from_parts(m - 1.0, e, coefficients)


def log1p(x: Val) -> Val:
    m, e = split_exponent(x + 1.0)
    # m - 1 again, from `x` itself. Where `e` is larger, the sum lost nothing that matters.
    inverse = power_of_two(-e)
    f = select(absolute(e) < 64, multiply_add(x, inverse, inverse - 1.0), m - 1.0)
    return select(x.eq(0), x, _log_from_parts(f, e))


def log_as_pair(x: Val) -> Pair:
    """The logarithm of a double to about 64 bits, as `e ln 2 + 2 atanh((m - 1) / (m + 1))`."""
    m, e = split_exponent(x)
    f = m - 1.0
    divisor = ordered_sum(f.like(2), f)
    inverse = 1.0 / divisor.high
    high = f * inverse
    s = Pair(high, multiply_add(-high, divisor.low, fused(-high, divisor.high, f)) * inverse)
    square = s.times(s)
    factor = ordered_sum(f.like(2 / 3), square.high * polynomial(square.high, ATANH[64]))
    factor = Pair(factor.high, factor.low + 2.0**-53 / 3)  # What 2 / 3 lost in rounding.
    total = Pair(s.high * 2.0, s.low * 2.0).plus(square.times(s).times(factor))
    total = ordered_sum(*total.plus(Pair(e * _LN2_PARTS[64][0], e * _LN2_PARTS[64][1])))
    return Pair(select(is_finite(e), total.high, e), total.low)


def asinh(x: Val) -> Val:
    size = absolute(x)
    square, large = size * size, size > 1 / format_of(x).epsilon
    result = log1p(select(large, size, size + square / (1.0 + sqrt(square + 1.0))))
    return copy_sign(select(large, result + LN2, result), x)


def acosh(x: Val) -> Val:
    excess, large = x - 1.0, x > 1 / format_of(x).epsilon
    root = sqrt(multiply_add(excess, excess, excess + excess))
    result = log1p(select(large, excess, excess + root))
    return select(x < 1, math.nan, select(large, result + LN2, result))


def atanh(x: Val) -> Val:
    size = absolute(x)
    twice = size + size
    ratio = multiply_add(twice, size / (1.0 - size), twice)  # 2 x / (1 - x), less harmed by errors.
    return copy_sign(select(size > 1, math.nan, log1p(ratio) * 0.5), x)


# Powers


def cbrt(x: Val) -> Val:
    size = absolute(x)
    rough = exp(log(size) * (1 / 3))
    square = exact_product(rough, rough)
    quotient = size / square.high
    correction = multiply_add(quotient, square.low / square.high, rough - quotient)
    root = multiply_add(correction, -1 / 3, rough)  # One of Newton's steps.
    return copy_sign(select((size > 0) & (size < math.inf), root, size), x)


def power(x: Val, y: Val) -> Val:
    """C's `pow`, with all its special cases."""
    size = absolute(x)
    result = _positive_power(size, y)
    whole = floats.truncate(y).eq(y)
    odd = whole & floats.truncate(y * 0.5).ne(y * 0.5)
    result = select(sign_bit(x) & odd, -result, result)
    result = select((x < 0) & (x > -math.inf) & ~whole, math.nan, result)
    return select(y.eq(0) | x.eq(1) | (size.eq(1) & is_infinite(y)), 1.0, result)


def _positive_power(x: Val, y: Val) -> Val:
    """`exp(y log x)`. The product needs more bits than the result, as exp magnifies its error."""
    if x.bits == 64:
        return exp_of_pair(log_as_pair(x).times(Pair(y, y.like(0))))
    x, y = x.cast("fpext", "double"), y.cast("fpext", "double")
    return exp(y * log(x, SHORT_LOG), SHORT_EXP).cast("fptrunc", "float")


def power_by_constant(x: Val, exponent: float) -> Val:
    if abs(exponent) == 0.5:
        base = select(x.eq(-math.inf), math.inf, x + 0.0)  # Unlike a root, pow drops these signs.
        return sqrt(base) if exponent > 0 else rsqrt(base)
    if exponent in range(-2, 5):
        return _whole_power(x, int(exponent))
    if x.bits == 32 and exponent in range(-64, 65):
        return _whole_power(x.cast("fpext", "double"), int(exponent)).cast("fptrunc", "float")
    return power(x, x.like(exponent))


def _whole_power(x: Val, exponent: int) -> Val:
    return repeated_product(1.0 / x if exponent < 0 else x, abs(exponent))
