"""The few steps whose best instructions depend on the target. Each has a portable form."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from plait.backend.codegen.llvm import Code, Operand, Val, suffix

_LONG_POLYNOMIAL = 8  # In coefficients. The steps of a longer one would mostly wait for each other.


class Format(NamedTuple):
    """The layout of `float` or `double`."""

    mantissa: int  # Stored bits, without the leading one.
    bias: int

    @property
    def tiny(self) -> float:
        """The smallest normal number."""
        return math.ldexp(1, 1 - self.bias)

    @property
    def epsilon(self) -> float:
        return math.ldexp(1, -self.mantissa)

    @property
    def rounder(self) -> float:
        """Adding this rounds a small number to an integer, which the sum's low bits then hold."""
        return math.ldexp(1.5, self.mantissa)


def format_of(x: Val) -> Format:
    return Format(23, 127) if x.bits == 32 else Format(52, 1023)


def has_fma(code: Code) -> bool:
    return not code.features.isdisjoint({"fma", "neon", "ptx"})


def has_half_conversions(code: Code) -> bool:
    return not code.features.isdisjoint({"f16c", "neon", "ptx"})


def has_avx512(code: Code) -> bool:
    return code.features >= {"avx512f", "avx512dq", "avx512vl"}


def has_estimates(code: Code) -> bool:
    """Whether one instruction gives a float's `2 ** x` or `1 / x` to within a unit or two."""
    return "ptx" in code.features


def has_ieee_maximum(code: Code) -> bool:
    return not code.features.isdisjoint({"neon", "ptx"})


def converts_one_by_one(x: Val) -> bool:
    """Whether no instruction turns this vector of 64-bit integers into floats."""
    return x.lanes > 1 and not has_avx512(x.code) and "neon" not in x.code.features


# Bits, signs and lanes


def as_bits(x: Val) -> Val:
    return x.reinterpret(f"i{x.bits}")


def as_float(bits: Val) -> Val:
    return bits.reinterpret("float" if bits.bits == 32 else "double")


def select(condition: Val, if_true: Operand, if_false: Operand) -> Val:
    return condition.code.select(condition, if_true, if_false)


def absolute(x: Val) -> Val:
    return x.code.intrinsic("fabs", x)


def copy_sign(magnitude: Operand, sign: Val) -> Val:
    return sign.code.intrinsic("copysign", magnitude, sign)


def flip_sign(x: Val, bits: Val) -> Val:
    """`x`, negated where the top bit of the integer `bits` is set."""
    return as_float(as_bits(x) ^ (bits & (1 << (x.bits - 1))))


def sign_bit(x: Val) -> Val:
    return as_bits(x) < 0


def is_nan(x: Val) -> Val:
    return x.ne(x)


def is_infinite(x: Val) -> Val:
    return absolute(x).eq(math.inf)


def is_finite(x: Val) -> Val:
    return absolute(x) < math.inf


def at_most(x: Val, limit: Operand) -> Val:
    """The smaller of the two, or `x` if either is NaN. It is one instruction on x86."""
    return select(x > limit, limit, x)


def at_least(x: Val, limit: Operand) -> Val:
    return select(x < limit, limit, x)


def any_lane(condition: Val) -> Val:
    if condition.lanes == 1:
        return condition
    return condition.code.call(f"llvm.vector.reduce.or.{suffix(condition)}", [condition], "i1")


# Arithmetic


def sqrt(x: Val) -> Val:
    return x.code.intrinsic("sqrt", x)


def multiply_add(a: Val, b: Operand, c: Operand) -> Val:
    """`a * b + c`, rounded once or twice, whichever is faster."""
    return a.code.intrinsic("fma", a, b, c) if has_fma(a.code) else a * b + c


def fused(a: Val, b: Operand, c: Operand) -> Val:
    """`a * b + c` with an exact product, for finite sums that cancel."""
    if has_fma(a.code):
        return multiply_add(a, b, c)
    a, b, c = a.code.alike(a, b, c)
    if a.bits == 32:
        a, b, c = (x.cast("fpext", "double") for x in (a, b, c))
        return (a * b + c).cast("fptrunc", "float")
    (a_high, a_low), (b_high, b_low), product = _halves(a), _halves(b), a * b
    error = (a_high * b_high - product) + a_high * b_low + a_low * b_high + a_low * b_low
    return (product + c) + error


def _halves(x: Val) -> tuple[Val, Val]:
    """Two doubles that sum to `x`, short enough that their products are exact (Dekker)."""
    high = as_float(as_bits(x) & -(1 << 27))
    return high, x - high


def polynomial(x: Val, coefficients: Sequence[float]) -> Val:
    """The value of a polynomial, whose constant term comes first."""
    if len(coefficients) < _LONG_POLYNOMIAL:
        return _horner(x, coefficients)
    # Two chains halve the wait. The leading terms, which decide the error, still come last.
    square = x * x
    even, odd = _horner(square, coefficients[2::2]), _horner(square, coefficients[3::2])
    rest = multiply_add(multiply_add(odd, x, even), x, coefficients[1])
    return multiply_add(rest, x, coefficients[0])


def _horner(x: Val, coefficients: Sequence[float]) -> Val:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = multiply_add(total, x, coefficient)
    return total


def power_of_two(n: Val) -> Val:
    """`2 ** n`, for a whole float `n` that gives a normal number."""
    form = format_of(n)
    return as_float(as_bits(n + (form.rounder + form.bias)) << form.mantissa)


def scale(x: Val, n: Val) -> Val:
    """`x * 2 ** n`, for `x` near 1 and a whole float `n` up to twice the range of exponents."""
    if has_avx512(x.code):
        return avx512("mask.scalef", x, n)
    form = format_of(x)
    both = as_bits(n + (form.rounder + 2 * form.bias))
    half = both >> 1
    return x * as_float(half << form.mantissa) * as_float((both - half) << form.mantissa)


def split_exponent(x: Val) -> tuple[Val, Val]:
    """`m` in [0.75, 1.5) and a whole float `e`, such that `x` is `m * 2 ** e`.

    If `x` is not positive and finite, `e` is its logarithm: an infinity or NaN.
    """
    if has_avx512(x.code):
        m = avx512("mask.getmant", x, immediate=0b1111)  # That interval, and NaN if negative.
        return m, avx512("mask.getexp", x) - avx512("mask.getexp", m)
    unusual = ~((x >= format_of(x).tiny) & (x < math.inf))
    m, e = x.code.either(any_lane(unusual), lambda: _split_any(x), lambda: _split_normal(x))
    return m, e


def _split_normal(x: Val) -> tuple[Val, Val]:
    form, bits = format_of(x), as_bits(x)
    biased = (bits + (1 << (form.mantissa - 1))) >> form.mantissa
    m = as_float(bits - ((biased - form.bias) << form.mantissa))
    return m, as_float(biased | as_bits(x.like(form.rounder))) - (form.rounder + form.bias)


def _split_any(x: Val) -> tuple[Val, Val]:
    form = format_of(x)
    subnormal = x < form.tiny
    m, e = _split_normal(select(subnormal, x * (1 / form.epsilon), x))
    e = select(subnormal, e - form.mantissa, e)
    special = select(x.eq(0), -math.inf, select(x < 0, math.nan, x))
    return m, select((x > 0) & (x < math.inf), e, special)


def rsqrt(x: Val) -> Val:
    if not has_avx512(x.code):
        return 1.0 / sqrt(x)
    y = estimate = avx512("rsqrt14", x)
    for _ in range(x.bits // 32):  # Each of Newton's steps doubles the 14 good bits.
        y = multiply_add(y * 0.5, multiply_add(-(x * y), y, 1.0), y)
    return select(is_nan(y), estimate, y)  # The estimate is exact at zero and infinity.


def quick_divide(x: Val, y: Val) -> Val:
    """`x / y` for a finite `x` and a `y` from 1 to 2^100, which a GPU can do without a branch.

    It is nearly always correctly rounded.
    """
    if not has_estimates(x.code) or x.type != "float":
        return x / y
    inverse = x.code.call("llvm.nvvm.rcp.approx.ftz.f", [y], "float")
    quotient = x * inverse
    return multiply_add(multiply_add(-quotient, y, x), inverse, quotient)


def quick_sqrt(x: Val) -> Val:
    """The root of a finite number to within one unit, sparing the slow divider where possible."""
    if not has_avx512(x.code) or x.bits == 32:
        return sqrt(x)
    estimate = avx512("rsqrt14", x + format_of(x).tiny)
    root, half_inverse = x * estimate, estimate * 0.5
    error = multiply_add(-root, half_inverse, 0.5)
    root, half_inverse = (multiply_add(y, error, y) for y in (root, half_inverse))
    return multiply_add(multiply_add(-root, root, x), half_inverse, root)


def avx512(name: str, *operands: Val, immediate: int | None = None) -> Val:
    """An AVX-512 float instruction on any number of lanes, a register at a time."""
    first = operands[0]
    code, lanes = first.code, first.lanes
    register = min(512, max(128, 1 << (lanes * first.bits - 1).bit_length()))
    width = register // first.bits
    full_name = f"llvm.x86.avx512.{name}.{'ps' if first.bits == 32 else 'pd'}.{register}"
    rest = [] if immediate is None else [code.constant(immediate, "i32")]
    rest += [code.constant(0, first.scalar, width), code.constant(-1, f"i{max(8, width)}")]
    if register == 512 and name.startswith("mask."):
        rest.append(code.constant(4, "i32"))  # The current rounding mode.
    parts = []
    for start in range(0, lanes, width):
        pieces = [_take_lanes(x, start, width) for x in operands]
        parts.append(code.call(full_name, pieces + rest, first.scalar, width))
    return _take_lanes(_concatenate(parts), 0, lanes)


def _take_lanes(x: Val, start: int, count: int) -> Val:
    """`count` lanes from `start` on, wrapping round at the end."""
    if count == x.lanes:
        return x
    return x.code.shuffle(x, [(start + i) % x.lanes for i in range(count)])


def _concatenate(parts: list[Val]) -> Val:
    """The parts side by side, padded to a power of two of them."""
    while len(parts) > 1:
        pairs = zip(parts[::2], [*parts[1::2], parts[-1]], strict=False)
        parts = [a.code.shuffle(a, range(2 * a.lanes), b) for a, b in pairs]
    return parts[0]
