"""Complex arithmetic, on a number's two parts."""

from __future__ import annotations

import math
from typing import NamedTuple

from plait.backend.codegen.elements import floats
from plait.backend.codegen.elements.intrinsics import (
    absolute,
    at_least,
    is_infinite,
    multiply_add,
    select,
    sqrt,
)
from plait.backend.codegen.llvm import Val

_TWICE_THE_BIAS = 2046 << 52  # Taking a power of two's bits from this inverts it.


class Complex(NamedTuple):
    real: Val
    imag: Val

    def cast(self, scalar: str) -> Complex:
        opcode = "fpext" if scalar == "double" else "fptrunc"
        return Complex(self.real.cast(opcode, scalar), self.imag.cast(opcode, scalar))

    def is_zero(self) -> Val:
        return self.real.eq(0) & self.imag.eq(0)

    def is_infinite(self) -> Val:
        return is_infinite(self.real) | is_infinite(self.imag)


def unpack(z: Val) -> Complex:
    parts = z.reinterpret("float" if z.bits == 64 else "double")
    return Complex(*(z.code.shuffle(parts, range(first, parts.lanes, 2)) for first in (0, 1)))


def pack(z: Complex) -> Val:
    real, imag = z
    picks = [lane + part * real.lanes for lane in range(real.lanes) for part in (0, 1)]
    return real.code.shuffle(real, picks, imag).reinterpret(f"i{2 * real.bits}")


def choose(condition: Val, z: Complex, w: Complex) -> Complex:
    return Complex(select(condition, z.real, w.real), select(condition, z.imag, w.imag))


def add(z: Complex, w: Complex) -> Complex:
    return Complex(z.real + w.real, z.imag + w.imag)


def subtract(z: Complex, w: Complex) -> Complex:
    return Complex(z.real - w.real, z.imag - w.imag)


def negate(z: Complex) -> Complex:
    return Complex(-z.real, -z.imag)


def conjugate(z: Complex) -> Complex:
    return Complex(z.real, -z.imag)


def multiply(z: Complex, w: Complex) -> Complex:
    """The product, rounded as NumPy rounds it: by a fused multiply-add where there is one."""
    real = multiply_add(z.real, w.real, -(z.imag * w.imag))
    return Complex(real, multiply_add(z.real, w.imag, z.imag * w.real))


def square(z: Complex) -> Complex:
    return multiply(z, z)


def divide(z: Complex, w: Complex) -> Complex:
    """The quotient, by Smith's method, which squares nothing and so overflows late.

    Each step rounds as NumPy's does.
    """
    steep, by_zero = absolute(w.real) < absolute(w.imag), w.is_zero()
    larger, smaller = select(steep, w.imag, w.real), select(steep, w.real, w.imag)
    ratio = smaller / larger
    inverse = select(by_zero, math.inf, 1.0 / (larger + smaller * ratio))
    if_steep = Complex(z.real * ratio + z.imag, z.imag * ratio - z.real)
    if_flat = Complex(z.real + z.imag * ratio, z.imag - z.real * ratio)
    real, imag = choose(by_zero, z, choose(steep, if_steep, if_flat))
    return Complex(real * inverse, imag * inverse)


def remainder(z: Complex, w: Complex) -> Complex:
    return subtract(z, multiply(w, Complex(*map(floats.truncate, divide(z, w)))))


def safe_scale(z: Complex) -> Val:
    """An even power of two that brings two doubles to where their squares are safe."""
    larger = at_least(absolute(z.real), absolute(z.imag))
    unless_huge = select(larger < 2.0**-450, 2.0**600, larger.like(1))
    return select(larger > 2.0**450, 2.0**-600, unless_huge)


def modulus(z: Complex) -> Val:
    """The length of a vector of two doubles."""
    factor = safe_scale(z)
    x, y = z.real * factor, z.imag * factor
    inverse = (_TWICE_THE_BIAS - factor.reinterpret("i64")).reinterpret("double")
    return select(z.is_infinite(), math.inf, sqrt(multiply_add(x, x, y * y)) * inverse)


def sign(z: Complex) -> Complex:
    size = modulus(z)
    return choose(z.is_zero(), z, Complex(z.real / size, z.imag / size))


def compare(direction: str, z: Complex, w: Complex) -> Val:
    """Compare by the real parts, and then by the imaginary ones."""
    by_real, by_imag = (floats.compare(direction, a, b) for a, b in zip(z, w, strict=True))
    return select(z.real.eq(w.real), by_imag, by_real)


def maximum(z: Complex, w: Complex) -> Complex:
    return choose(compare("GE", z, w), z, w)


def minimum(z: Complex, w: Complex) -> Complex:
    return choose(compare("LE", z, w), z, w)
