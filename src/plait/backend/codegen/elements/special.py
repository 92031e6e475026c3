"""The error function and the gamma function, with their kin."""

from __future__ import annotations

import math
from collections.abc import Callable

from plait.backend.codegen.elements import coefficients, floats
from plait.backend.codegen.elements.exponentials import (
    exp_of_pair,
    log,
    log_as_pair,
    negative_expm1,
)
from plait.backend.codegen.elements.intrinsics import (
    absolute,
    any_lane,
    as_bits,
    at_most,
    copy_sign,
    format_of,
    fused,
    is_infinite,
    multiply_add,
    polynomial,
    select,
    sqrt,
)
from plait.backend.codegen.elements.pairs import Pair, exact_product, ordered_sum
from plait.backend.codegen.elements.trigonometry import sine_in_quadrant
from plait.backend.codegen.llvm import Val

_ERF_IS_ONE = {32: 4.0, 64: 6.0}  # From here on it rounds to 1, by the width of the float,
_ERFC_IS_ZERO = {32: 10.25, 64: 27.5}  # and from here on erfc underflows.
_ERF_INV_TAIL = 5.0  # The `w` from which the second polynomial takes over.
_ASYMPTOTIC = 8  # From here on, the gamma functions follow their series in 1 / x.


def erf(x: Val) -> Val:
    # -log(erfc) is nearly a parabola, so one polynomial serves the whole range.
    size = at_most(absolute(x), _ERF_IS_ONE[x.bits])
    log_erfc = multiply_add(-size, polynomial(size, coefficients.ERF[x.bits]), -size)
    return copy_sign(negative_expm1(log_erfc), x)


def erfc(x: Val) -> Val:
    size = at_most(absolute(x), _ERFC_IS_ZERO[x.bits])
    inverse = 1.0 / (size + 1.0)
    # The inverse's relative error, which is put right inside the exponential.
    unit = ordered_sum(x.like(1), -inverse)
    error = fused(-inverse, size, unit.high) + unit.low
    v = multiply_add(size * inverse, error, size * inverse)
    bend = exact_product(v, polynomial(v - 0.5, coefficients.ERFC[x.bits]))
    exponent = exact_product(size, -size).plus(Pair(bend.high, bend.low + error))
    tail = exp_of_pair(exponent) * inverse
    return select(x < 0, 2.0 - tail, tail)


def erf_inv(x: Val) -> Val:
    """The inverse of erf, by Giles's variable `w`, in which it is nearly straight."""
    size = absolute(x)
    w = -log(multiply_add(1.0 - size, size, 1.0 - size))
    central = multiply_add(size, polynomial(w - 2.0, coefficients.ERF_INV[x.bits]), size)
    far = w > _ERF_INV_TAIL

    def with_tails() -> list[Val]:
        root = sqrt(w)
        excess = polynomial(1.0 / root - 0.3125, coefficients.ERF_INV_TAIL[x.bits])
        tail = select(size.eq(1), math.inf, multiply_add(root, excess, root))
        return [select(far, tail, central)]

    return copy_sign(x.code.either(any_lane(far), with_tails, lambda: [central])[0], x)


def _in_double(function: Callable[[Val], Val], x: Val) -> Val:
    return function(x.cast("fpext", "double")).cast("fptrunc", x.scalar)


def lgamma(x: Val) -> Val:
    return _in_double(_lgamma, x)


def digamma(x: Val) -> Val:
    return _in_double(_digamma, x)


def _lgamma(x: Val) -> Val:
    size = absolute(x)
    positive = _positive_lgamma(size)

    def reflected() -> list[Val]:
        sine = absolute(_sin_and_cos_of_pi_times(size)[0])
        value = select(size < 2.0**-60, positive, log(math.pi / (size * sine)) - positive)
        return [select(x < 0, select(sine.eq(0), math.inf, value), positive)]

    (result,) = x.code.either(any_lane(x < 0), reflected, lambda: [positive])
    return select(is_infinite(x) | x.eq(0), math.inf, result)


def _positive_lgamma(x: Val) -> Val:
    """`lgamma` of a positive number.

    Steps to `2 + t` by gamma(x + 1) = x gamma(x), or else follows Stirling.
    """
    t, far, below = x - floats.round_to_even(x), x >= _ASYMPTOTIC, x < 1.5
    factors = select(x <= 0.5, multiply_add(x, x, x), select(below, x, 1.0))
    for k in range(2, _ASYMPTOTIC):
        factors = select(x - t > k, factors * (t + k), factors)
    logarithm = log_as_pair(select(far, x, factors))
    steps = Pair(*(select(below, -part, part) for part in logarithm))
    near = steps.plus(Pair(t * 0.5, t * polynomial(t, coefficients.LGAMMA[64]))).rounded()
    inverse = 1.0 / x
    series = polynomial(inverse * inverse, coefficients.STIRLING[64])
    series = multiply_add(inverse, series, math.log(2 * math.pi) / 2 - 0.5)
    stirling = multiply_add(x - 0.5, (logarithm.high - 1.0) + logarithm.low, series)
    return select(far, stirling, near)


def _digamma(x: Val) -> Val:
    size = absolute(x)
    positive = _positive_digamma(size)

    def reflected() -> list[Val]:
        sine, cosine = _sin_and_cos_of_pi_times(size)
        value = (positive + 1.0 / size) + math.pi * cosine / sine
        value = select(size < 2.0**-60, -positive, value)
        return [select(x <= 0, select(sine.eq(0), math.nan, value), positive)]

    return x.code.either(any_lane(x <= 0), reflected, lambda: [positive])[0]


def _positive_digamma(x: Val) -> Val:
    """`digamma` of a positive number.

    Steps into [1, 2) by digamma(x + 1) = digamma(x) + 1 / x, or else follows the series.
    """
    whole, inverse = floats.floor(x), 1.0 / x
    fraction, (root, root_low) = x - whole, coefficients.DIGAMMA_ROOT
    from_root = (fraction - (root - 1)) - root_low
    base = multiply_add(from_root, polynomial(fraction - 0.5, coefficients.DIGAMMA[64]), from_root)
    steps = select(x < 1, -inverse, 0.0)
    for k in range(_ASYMPTOTIC - 2, 0, -1):
        steps = select(whole > k, steps + 1.0 / (fraction + k), steps)
    series = polynomial(inverse * inverse, coefficients.DIGAMMA_TAIL[64])
    far = log(x) - inverse * multiply_add(inverse, series, 0.5)
    return select(x < _ASYMPTOTIC, base + steps, far)


def _sin_and_cos_of_pi_times(x: Val) -> tuple[Val, Val]:
    """`sin(pi x)` and `cos(pi x)` of the fraction of `x`, so both may have the wrong sign."""
    fraction = x - floats.round_to_even(x)
    rounder = format_of(x).rounder
    shifted = multiply_add(fraction, 2.0, rounder)
    r, quadrant = multiply_add(shifted - rounder, -0.5, fraction) * math.pi, as_bits(shifted)
    return sine_in_quadrant(r, quadrant), sine_in_quadrant(r, quadrant + 1)
