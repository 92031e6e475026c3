"""Elementary functions of a complex number whose parts are doubles.

Branch cuts are C's: the sign of a zero part tells the side. The inverse functions follow Kahan's
"Branch Cuts for Complex Elementary Functions".
"""

from __future__ import annotations

import math

from plait.backend.codegen.elements import exponentials, intrinsics, trigonometry
from plait.backend.codegen.elements.complex_numbers import (
    Complex,
    add,
    choose,
    divide,
    modulus,
    multiply,
    negate,
    safe_scale,
    square,
)
from plait.backend.codegen.elements.intrinsics import (
    absolute,
    copy_sign,
    is_infinite,
    is_nan,
    select,
)
from plait.backend.codegen.elements.pairs import Pair, exact_product, exact_sum
from plait.backend.codegen.llvm import Val


def _real(x: Val) -> Complex:
    return Complex(x, x.like(0))


def _times_i(z: Complex) -> Complex:
    return Complex(-z.imag, z.real)


def _over_i(z: Complex) -> Complex:
    return Complex(z.imag, -z.real)


def _product(x: Val, y: Val) -> Val:
    """`x * y`, where a zero `x` is exact and so survives an infinite `y`."""
    return x * select(x.eq(0), copy_sign(1.0, y), y)


def _direction(angle: Val, real: Val) -> tuple[Val, Val]:
    """The sine and cosine. An infinite real part gives an infinite result even with no angle."""
    sine, cosine = trigonometry.sin_and_cos(angle)
    return sine, select(is_infinite(real) & is_nan(cosine), 1.0, cosine)


def exp(z: Complex) -> Complex:
    # The modulus may overflow although the parts do not, so a large one comes in two factors.
    large = z.real > 700
    first = exponentials.exp(select(large, z.real * 0.5, z.real))
    second = select(large, first, 1.0)
    sine, cosine = _direction(select(z.real.eq(-math.inf), 0.0, z.imag), z.real)
    return Complex(cosine * first * second, _product(_product(sine, first), second))


def expm1(z: Complex) -> Complex:
    growth = exponentials.expm1(z.real)
    (sine, cosine), half_sine = trigonometry.sin_and_cos(z.imag), trigonometry.sin(z.imag * 0.5)
    real = growth * cosine - half_sine * half_sine * 2.0
    return Complex(real, _product(sine, exponentials.exp(z.real)))


def logistic(z: Complex) -> Complex:
    one, left = _real(z.real.like(1)), z.real < 0
    small = exp(choose(left, z, negate(z)))
    return divide(choose(left, small, one), add(one, small))


def _log(real: Pair, imag: Val) -> Complex:
    z = Complex(real.high, imag)
    factor = safe_scale(z)
    x, y = Pair(real.high * factor, real.low * factor), imag * factor
    total = exact_sum(*x.times(x).plus(exact_product(y, y)))
    scaled = exponentials.log(total.high) + total.low / total.high
    size = scaled * 0.5 - exponentials.log(factor)
    size = select(z.is_infinite(), math.inf, select(z.is_zero(), -math.inf, size))
    return Complex(size, trigonometry.atan2(imag, real.high))


def log(z: Complex) -> Complex:
    return _log(Pair(z.real, z.real.like(0)), z.imag)


def log1p(z: Complex) -> Complex:
    return _log(exact_sum(z.real.like(1), z.real), z.imag)


def power(z: Complex, w: Complex) -> Complex:
    zero, one = _real(z.real.like(0)), _real(z.real.like(1))
    result = choose(z.is_zero() & (w.real > 0), zero, exp(multiply(w, log(z))))
    return choose(w.is_zero(), one, result)


def sqrt(z: Complex) -> Complex:
    factor = safe_scale(z)
    scaled = Complex(z.real * factor, z.imag * factor)
    larger = intrinsics.sqrt((absolute(scaled.real) + modulus(scaled)) * 0.5) / intrinsics.sqrt(
        factor
    )
    smaller = select(z.is_zero(), 0.0, absolute(z.imag) / (larger + larger))
    root = choose(z.real < 0, Complex(smaller, larger), Complex(larger, smaller))
    real, imag = (select(is_infinite(z.imag), math.inf, part) for part in root)
    return Complex(real, copy_sign(imag, z.imag))


def rsqrt(z: Complex) -> Complex:
    root, size = sqrt(z), modulus(z)
    inverse = Complex(select(z.is_zero(), math.inf, root.real / size), -root.imag / size)
    return choose(z.is_infinite(), _real(size.like(0)), inverse)


def cbrt(z: Complex) -> Complex:
    size = exponentials.cbrt(modulus(z))
    sine, cosine = trigonometry.sin_and_cos(trigonometry.atan2(z.imag, z.real) / 3.0)
    return Complex(cosine * size, _product(sine, size))


def sinh(z: Complex) -> Complex:
    sine, cosine = _direction(z.imag, z.real)
    real = _product(exponentials.sinh(z.real), cosine)
    return Complex(real, _product(sine, exponentials.cosh(z.real)))


def cosh(z: Complex) -> Complex:
    sine, cosine = _direction(z.imag, z.real)
    growth = exponentials.sinh(z.real)
    imag = select(z.real.eq(0), _product(growth, sine), _product(sine, growth))
    return Complex(cosine * exponentials.cosh(z.real), imag)


def tanh(z: Complex) -> Complex:
    tangent, s = trigonometry.tan(z.imag), exponentials.sinh(z.real)
    secant_squared = tangent * tangent + 1.0
    divisor = secant_squared * s * s + 1.0
    real = secant_squared * intrinsics.sqrt(s * s + 1.0) * s / divisor
    is_saturated = is_infinite(z.real) | ((absolute(z.real) > 22) & ~is_nan(tangent))
    real = select(is_saturated, copy_sign(1.0, z.real), select(z.real.eq(0), z.real, real))
    return Complex(real, select(is_infinite(z.real) | z.imag.eq(0), 0.0, tangent / divisor))


def sin(z: Complex) -> Complex:
    return _over_i(sinh(_times_i(z)))


def cos(z: Complex) -> Complex:
    return cosh(_times_i(z))


def tan(z: Complex) -> Complex:
    return _over_i(tanh(_times_i(z)))


def _roots_beside_one(z: Complex) -> tuple[Complex, Complex, Val]:
    """sqrt(1 - z), sqrt(1 + z), and the imaginary part of asin(z)."""
    below, above = sqrt(Complex(1.0 - z.real, -z.imag)), sqrt(Complex(1.0 + z.real, z.imag))
    height = exponentials.asinh(below.real * above.imag - below.imag * above.real)
    return below, above, select(z.is_infinite(), copy_sign(math.inf, z.imag), height)


def asin(z: Complex) -> Complex:
    below, above, height = _roots_beside_one(z)
    run = select(z.is_infinite(), absolute(z.imag), multiply(below, above).real)
    return Complex(select(z.real.eq(0), z.real, trigonometry.atan2(z.real, run)), height)


def acos(z: Complex) -> Complex:
    below, above, height = _roots_beside_one(z)
    far = z.is_infinite()
    rise, run = select(far, absolute(z.imag), below.real), select(far, z.real, above.real)
    angle = trigonometry.atan2(rise, run)
    return Complex(select(z.real.eq(0), math.pi / 2, select(far, angle, angle + angle)), -height)


def asinh(z: Complex) -> Complex:
    return _over_i(asin(_times_i(z)))


def acosh(z: Complex) -> Complex:
    angle, height = acos(z)
    return Complex(absolute(height), copy_sign(angle, z.imag))


def atanh(z: Complex) -> Complex:
    x, y = absolute(z.real), z.imag
    distance = modulus(Complex(1.0 - x, y))
    near_pole = distance < 1e-100  # The ratio could overflow there, so take its fourth root.
    ratio = select(
        near_pole, math.sqrt(2) / intrinsics.sqrt(distance), x / distance * 4.0 / distance
    )
    real = exponentials.log1p(ratio) * select(near_pole, x.like(1), 0.25)
    imag = trigonometry.atan2(y, ((1.0 - x) * (1.0 + x) - y * y) * 0.5) * 0.5
    imag = select(is_infinite(y), copy_sign(math.pi / 2, y), imag)
    return Complex(copy_sign(select(z.is_infinite() | x.eq(0), 0.0, real), z.real), imag)


def atan(z: Complex) -> Complex:
    return _over_i(atanh(_times_i(z)))


def atan2(y: Complex, x: Complex) -> Complex:
    direction = divide(add(x, _times_i(y)), sqrt(add(square(x), square(y))))
    return _over_i(log(direction))
