"""The float ops whose results are exact, or rounded just once."""

from __future__ import annotations

import math

from plait.backend.codegen.elements import integers, intrinsics
from plait.backend.codegen.elements.intrinsics import (
    absolute,
    any_lane,
    as_bits,
    as_float,
    at_least,
    copy_sign,
    format_of,
    fused,
    select,
)
from plait.backend.codegen.llvm import Val

_PREDICATES = {"EQ": "oeq", "NE": "une", "LT": "olt", "LE": "ole", "GT": "ogt", "GE": "oge"}
# Immediates of AVX-512's `vrange`, which orders the zeros but drops NaN.
_RANGE_MINIMUM, _RANGE_MAXIMUM = 0b0100, 0b0101


def compare(direction: str, x: Val, y: Val) -> Val:
    return x.code.compare(_PREDICATES[direction], x, y)


def compare_totally(direction: str, x: Val, y: Val) -> Val:
    """Compare in IEEE's total order: -NaN, -inf, ..., -0, +0, ..., +inf, +NaN."""
    a, b = (select(v < 0, v ^ ((1 << (v.bits - 1)) - 1), v) for v in (as_bits(x), as_bits(y)))
    return integers.compare(direction, a, b, signed=True)


# IEEE's maximum and minimum: NaN wins, and -0 is less than +0. On x86, LLVM's own take more
# instructions than these.


def maximum(x: Val, y: Val) -> Val:
    code = x.code
    if intrinsics.has_ieee_maximum(code):
        return code.intrinsic("maximum", x, y)
    unordered = code.compare("uno", x, y)
    if intrinsics.has_avx512(code):
        larger = intrinsics.avx512("mask.range", x, y, immediate=_RANGE_MAXIMUM)
        return select(unordered, math.nan, larger)
    larger = as_bits(at_least(x, y)) & as_bits(at_least(y, x))
    return as_float(larger | unordered.resize(x.bits, signed=True))  # All ones is a NaN.


def minimum(x: Val, y: Val) -> Val:
    code = x.code
    if intrinsics.has_ieee_maximum(code):
        return code.intrinsic("minimum", x, y)
    if intrinsics.has_avx512(code):
        smaller = intrinsics.avx512("mask.range", x, y, immediate=_RANGE_MINIMUM)
        return select(code.compare("uno", x, y), math.nan, smaller)
    # The two differ only for zeros and NaN, and setting more bits keeps both -0 and NaN.
    return as_float(as_bits(intrinsics.at_most(x, y)) | as_bits(intrinsics.at_most(y, x)))


def maximum_with_constant(x: Val, limit: float) -> Val:
    if math.isnan(limit):
        return x.like(limit)
    wins_ties = limit == 0 and math.copysign(1, limit) > 0
    return select(x <= limit if wins_ties else x < limit, limit, x)


def minimum_with_constant(x: Val, limit: float) -> Val:
    if math.isnan(limit):
        return x.like(limit)
    wins_ties = limit == 0 and math.copysign(1, limit) < 0
    return select(x >= limit if wins_ties else x > limit, limit, x)


def divide_by_constant(x: Val, divisor: float) -> Val:
    """The quotient. It is a product only where that gives the same bits: for a power of two."""
    tiny = format_of(x).tiny
    if abs(math.frexp(divisor)[0]) == 0.5 and tiny <= abs(divisor) <= 1 / tiny:
        return x * (1 / divisor)
    return x / divisor


def sign(x: Val) -> Val:
    return select(x.code.compare("one", x, 0.0), copy_sign(1.0, x), x)


def floor(x: Val) -> Val:
    return x.code.intrinsic("floor", x)


def ceil(x: Val) -> Val:
    return x.code.intrinsic("ceil", x)


def truncate(x: Val) -> Val:
    return x.code.intrinsic("trunc", x)


def round_to_even(x: Val) -> Val:
    return x.code.intrinsic("roundeven", x)


def round_away_from_zero(x: Val) -> Val:
    just_under_half = 0.5 - format_of(x).epsilon / 4
    return truncate(x + copy_sign(just_under_half, x))


def remainder(x: Val, y: Val) -> Val:
    """C's `fmod`, which is exact. It is long division, and one step unless `x / y` is huge."""
    form, size, divisor = format_of(x), absolute(x), absolute(y)
    ordinary = (size < math.inf) & (divisor > 0) & (divisor < math.inf)
    divisor = select(ordinary, divisor, 1.0)
    digits = intrinsics.split_exponent(divisor)[0]
    step_bits = form.mantissa - 3 if intrinsics.has_fma(x.code) else form.mantissa // 2 - 3

    def step(rest: Val) -> list[Val]:
        binade = as_float(as_bits(rest) & -(1 << form.mantissa))
        multiple = at_least(divisor, binade * 2.0**-step_bits * digits)
        rest = fused(-truncate(rest / multiple), multiple, rest)
        return [select(rest < 0, rest + multiple, rest)]  # The quotient was rounded up.

    start = [select(ordinary, size, 0.0)]
    (rest,) = x.code.repeat(start, lambda rest: any_lane(rest >= divisor), step)
    return select(ordinary, copy_sign(rest, x), select(size < absolute(y), x, math.nan))
