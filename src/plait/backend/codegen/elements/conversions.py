"""Changes of type: by value (`convert`), and by bits (`bitcast`)."""

from __future__ import annotations

from plait.backend.codegen.elements import complex_numbers, integers
from plait.backend.codegen.elements.complex_numbers import Complex
from plait.backend.codegen.elements.intrinsics import (
    as_bits,
    as_float,
    converts_one_by_one,
    is_nan,
    select,
)
from plait.backend.codegen.elements.narrow_floats import round_to
from plait.backend.codegen.elements.storage import (
    from_memory,
    memory_scalar,
    register_scalar,
    to_memory,
)
from plait.backend.codegen.llvm import Val, bits_of
from plait.ir import ElementType, Kind
from plait.ir.types import F16, I64


def convert(x: Val, source: ElementType, target: ElementType) -> Val:
    if source is target:
        return x
    if source.kind is Kind.COMPLEX or target.kind is Kind.COMPLEX:
        return _convert_complex(x, source, target)
    if target.kind is Kind.BOOL:
        return x.ne(0)
    if target.kind is Kind.FLOAT:
        return _to_float(x, source, target)
    if source.kind is Kind.FLOAT:
        return _saturate(x, target)
    resized = x.resize(bits_of(register_scalar(target)), integers.is_signed(source))
    return integers.wrap(resized, target)


def bitcast(x: Val, source: ElementType, target: ElementType) -> Val:
    """The same bits, as another type of the same width."""
    return from_memory(to_memory(x, source).reinterpret(memory_scalar(target)), target)


def _convert_complex(x: Val, source: ElementType, target: ElementType) -> Val:
    parts = complex_numbers.unpack(x) if source.kind is Kind.COMPLEX else Complex(x, x.like(0))
    real = convert(parts.real, source.real, target.real)
    if target.kind is not Kind.COMPLEX:
        return real
    return complex_numbers.pack(Complex(real, convert(parts.imag, source.real, target.real)))


def _to_float(x: Val, source: ElementType, target: ElementType) -> Val:
    scalar = register_scalar(target)
    if source.kind is Kind.BOOL:
        x = select(x, x.code.constant(1, scalar), 0.0)
    elif source is I64 and scalar == "double" and converts_one_by_one(x):
        x = _to_double_by_halves(x)
    elif source.is_integer:
        x = x.cast("sitofp" if integers.is_signed(source) else "uitofp", scalar)
    if target.is_narrow_float:  # NumPy rounds a double once, but ml_dtypes goes through `float`.
        return round_to(x if target is F16 else x.cast("fptrunc", "float"), target)
    return x.cast("fpext" if x.bits < target.bits else "fptrunc", scalar)


def _to_double_by_halves(x: Val) -> Val:
    """A 64-bit integer as a double.

    Each half becomes the low bits of a double's mantissa, so only their sum rounds.
    """
    high, low = (x.code.constant(2.0**exponent, "double") for exponent in (84, 52))
    upper = as_float((x >> 32) ^ (as_bits(high) | 1 << 31))  # Biased by 2 ** 63, to be positive.
    return (upper - (2.0**84 + 2.0**63 + 2.0**52)) + as_float(x & 0xFFFFFFFF | as_bits(low))


def _saturate(x: Val, target: ElementType) -> Val:
    """Truncate to the nearest integer in range; NaN gives 0. LLVM's own goes lane by lane."""
    low, high = integers.limits(target)
    opcode = "fptoui" if low == 0 and target.bits >= 32 else "fptosi"
    whole = x.cast(opcode, f"i{max(32, target.bits)}")  # Poison only where it is not selected.
    whole = select(x >= float(high + 1), high, select(x <= float(low), low, whole))
    return select(is_nan(x), 0, whole).resize(max(8, target.bits))
