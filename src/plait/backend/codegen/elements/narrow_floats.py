"""Floats of under 32 bits. They are computed as `float`, and rounded after every op."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import ml_dtypes
import numpy as np

from plait.backend.codegen.elements.intrinsics import (
    absolute,
    as_bits,
    as_float,
    at_least,
    at_most,
    copy_sign,
    format_of,
    has_half_conversions,
    is_nan,
    select,
)
from plait.backend.codegen.llvm import Val
from plait.ir import ElementType
from plait.ir.types import BF16, ELEMENTS, F16

E8M0 = ELEMENTS["f8E8M0FNU"]  # Only powers of two: it has no sign, no mantissa and no zero.
_INFINITY_BITS = 0x7F800000
_E8M0_SMALLEST_BITS = 0x00400000


class _FloatFormat(NamedTuple):
    sign: int  # The mask of the sign bit.
    mantissa: int
    tiny: float  # The smallest normal number.
    largest: float
    overflow: float  # What larger numbers become: infinity, else NaN, else the largest.
    nan_bits: int
    has_negative_zero: bool  # If not, its bits stand for NaN.

    @property
    def rebias(self) -> int:
        """What turns a normal number's bits, once shifted into place, into a `float`'s."""
        return (126 + int(math.log2(self.tiny))) << 23

    @property
    def step(self) -> float:
        """The distance between subnormal numbers."""
        return math.ldexp(self.tiny, -self.mantissa)


@functools.cache
def layout_of(element: ElementType) -> _FloatFormat:
    info = ml_dtypes.finfo(element.dtype)
    overflow, nan, zero = np.array([math.inf, math.nan, -0.0]).astype(element.dtype)
    return _FloatFormat(
        sign=1 << (element.bits - 1),
        mantissa=int(info.nmant),
        tiny=float(info.smallest_normal),
        largest=float(info.max),
        overflow=float(overflow),
        nan_bits=int.from_bytes(nan.tobytes(), "little"),
        has_negative_zero=any(zero.tobytes()),
    )


def decode(stored: Val, element: ElementType) -> Val:
    """The `float` that the bits stand for."""
    if element is F16 and has_half_conversions(stored.code):
        return stored.reinterpret("half").cast("fpext", "float")
    bits = stored.resize(32)
    if element is BF16:
        return as_float(bits << 16)
    if element is E8M0:
        power = as_float(select(bits.eq(0), _E8M0_SMALLEST_BITS, bits << 23))
        return select(bits.eq(0xFF), math.nan, power)
    layout = layout_of(element)
    unsigned = bits & (layout.sign - 1)
    shifted = unsigned << (23 - layout.mantissa)
    subnormal = unsigned.cast("sitofp", "float") * layout.step
    size = select(unsigned < 1 << layout.mantissa, subnormal, as_float(shifted + layout.rebias))
    size = select(size > layout.largest, as_float(shifted | _INFINITY_BITS), size)
    value = copy_sign(size, as_float(bits << (32 - element.bits)))
    return value if layout.has_negative_zero else select(bits.eq(layout.sign), math.nan, value)


def encode(x: Val, element: ElementType) -> Val:
    """The bits of a `float` that `round_to` has rounded."""
    if element is F16 and has_half_conversions(x.code):
        return x.cast("fptrunc", "half").reinterpret("i16")
    if element is BF16:
        return (as_bits(x) >> 16).resize(16)
    if element is E8M0:
        return (as_bits(x) >> 23).resize(8)
    layout, size = layout_of(element), absolute(x)
    drop = 23 - layout.mantissa
    normal = (as_bits(size) - layout.rebias) >> drop
    subnormal = (at_most(size, layout.tiny) * (1 / layout.step)).cast("fptosi", "i32")
    bits = select(size < layout.tiny, subnormal, normal)
    if layout.overflow == math.inf:
        top_exponent = layout.sign - (1 << layout.mantissa)
        special = ((as_bits(size) >> drop) & (layout.sign - 1)) | top_exponent
        bits = select(size <= layout.largest, bits, special)
    else:
        bits = select(is_nan(x), layout.nan_bits, bits)
    return (bits | ((as_bits(x) >> 31) << (element.bits - 1))).resize(max(8, element.bits))


def round_to(x: Val, element: ElementType) -> Val:
    """The nearest number of a narrow type to a `float` or a `double`, as a `float`."""
    if element is E8M0:
        return _round_to_power_of_two(x)
    if x.bits == 32 and element is BF16:
        return select(is_nan(x), math.nan, _round_mantissa(x, 7))
    if x.bits == 32 and element is F16 and has_half_conversions(x.code):
        return x.cast("fptrunc", "half").cast("fpext", "float")
    layout, form, size = layout_of(element), format_of(x), absolute(x)
    # Adding a large power of two pushes the unwanted bits off the end, with ties to even.
    binade = at_most(at_least(size, layout.tiny), layout.largest)
    large = as_float(as_bits(binade) & -(1 << form.mantissa))
    large *= 2.0 ** (form.mantissa - layout.mantissa)
    size = (size + large) - large
    size = select(size > layout.largest, layout.overflow, size)
    size = select(is_nan(x), math.nan if layout.overflow != layout.largest else 0.0, size)
    value = copy_sign(size, x).cast("fptrunc", "float")
    if x.bits == 64:  # LLVM would merge this with `encode`'s step, into a call of a C routine.
        value = x.code.intrinsic("arithmetic.fence", value)
    return value if layout.has_negative_zero else value + 0.0


def _round_to_power_of_two(x: Val) -> Val:
    bits = as_bits(x)
    rounded = as_float((bits + _E8M0_SMALLEST_BITS) & _INFINITY_BITS)
    rounded = select(x < 1.5 * 2.0**-127, 2.0**-127, rounded)
    return select((x > 0) & (x < 1.5 * 2.0**127), rounded, math.nan)


def _round_mantissa(x: Val, kept: int) -> Val:
    """A number that is not NaN, with `kept` bits of mantissa. Ties go to even."""
    drop, bits = format_of(x).mantissa - kept, as_bits(x)
    return as_float((bits + ((bits >> drop) & 1) + ((1 << (drop - 1)) - 1)) & -(1 << drop))


def reduce_precision(x: Val, element: ElementType, exponent_bits: int, mantissa_bits: int) -> Val:
    """`x` as a format with those fields and no subnormal numbers would hold it."""
    info, reduced = ml_dtypes.finfo(element.dtype), x
    if mantissa_bits < info.nmant:
        reduced = _round_mantissa(x, mantissa_bits)
        if element.is_narrow_float:
            reduced = _round_narrow_subnormal(x, reduced, layout_of(element), mantissa_bits)
    if exponent_bits < info.nexp:
        bias, size = 2 ** (exponent_bits - 1) - 1, absolute(reduced)
        size = select(size < 2.0 ** (1 - bias), 0.0, size)
        reduced = copy_sign(select(size >= 2.0 ** (bias + 1), math.inf, size), x)
    return select(is_nan(x), x, reduced)


def _round_narrow_subnormal(x: Val, if_normal: Val, layout: _FloatFormat, kept: int) -> Val:
    """Round a number that is subnormal in its narrow type.

    A narrow subnormal is normal as a `float`, where its mantissa's bits lie elsewhere.
    """
    large = layout.tiny * 2.0 ** (23 - kept)
    return select(absolute(x) < layout.tiny, copy_sign((absolute(x) + large) - large, x), if_normal)
