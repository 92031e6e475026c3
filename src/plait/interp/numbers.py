"""Element types as NumPy holds them: widening, conversion, bits and order."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from plait.ir import ElementType, Kind, Op
from plait.ir.types import ELEMENTS, element_of

# Of rank 0, this may be a NumPy scalar, which is what most NumPy functions then give.
Array = NDArray[Any]


def _working_dtype(element: ElementType) -> np.dtype[Any]:
    if element.kind is Kind.FLOAT and element.bits < 32:
        return np.dtype(np.float32)
    if element.is_integer and element.bits < 8:
        return np.dtype(np.int8 if element.kind is Kind.SIGNED else np.uint8)
    return element.dtype


# The narrowest dtype with NumPy's full support that holds each element type exactly.
WORKING_DTYPES = {element.dtype: _working_dtype(element) for element in ELEMENTS.values()}

# A sum or a product of up to this many terms is done as it is written: in order, rounding at each
# step. A longer one is done in double precision, since its error would grow with its length.
SHORT = 16

_MAX_ELEMENTS = 1 << 48


def check_size(shape: Iterable[int]) -> None:
    """Refuse a tensor that no machine could hold. NumPy would raise errors of several kinds."""
    if math.prod(filter(None, shape)) > _MAX_ELEMENTS:
        raise MemoryError


def result_element(op: Op) -> ElementType:
    return op.results[0].tensor.element


def widened(x: Array) -> Array:
    return x.astype(WORKING_DTYPES[x.dtype], copy=False)


def precise_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Double precision for a float or a complex number, else the working dtype."""
    working = WORKING_DTYPES[dtype]
    return np.promote_types(working, np.float64) if working.kind in "fc" else working


def precise(x: Array) -> Array:
    return x.astype(precise_dtype(x.dtype), copy=False)


def convert(x: Array, element: ElementType) -> Array:
    """Integers wrap. Floats round to even, or towards zero and saturating to become integers."""
    if x.dtype == element.dtype:
        return x
    x = widened(x)
    if x.dtype.kind == "c" and element.kind is not Kind.COMPLEX:
        x = x.real
    if x.dtype.kind == "f" and element.is_integer:
        x = _saturated(x, element)
    return x.astype(element.dtype)


def _saturated(x: Array, element: ElementType) -> Array:
    limits, dtype = ml_dtypes.iinfo(element.dtype), WORKING_DTYPES[element.dtype]
    # One past the highest is a power of two, which a float holds exactly, unlike the highest.
    too_high = x >= float(limits.max + 1)
    inside = np.where(too_high | np.isnan(x), 0, np.maximum(x, float(limits.min)))
    return np.where(too_high, dtype.type(limits.max), inside.astype(dtype))


def make_complex(real: Array, imaginary: Array) -> Array:
    shape = np.broadcast_shapes(real.shape, imaginary.shape)
    result = np.empty(shape, np.promote_types(real.dtype, np.complex64))
    result.real, result.imag = real, imaginary
    return result


def bits_of(x: Array) -> Array:
    """Each element's bits, as an unsigned integer of the size that it is stored in."""
    bits = x.view(f"u{x.itemsize}")
    width = element_of(x.dtype).bits
    return bits & ((1 << width) - 1) if width < 8 else bits


def total_order(x: Array) -> Array:
    """Signed integers that order floats as -NaN < -inf < -0 < +0 < +inf < +NaN."""
    if x.itemsize == 1:  # Some of these have no sign bit, or have it elsewhere.
        x = widened(x)
    return flip_negatives(x.view(f"i{x.itemsize}"))


def flip_negatives(bits: Array) -> Array:
    """Turn sign and magnitude into two's complement order, or back."""
    mask = bits >> (8 * bits.itemsize - 1)
    mask &= np.iinfo(bits.dtype).max
    mask ^= bits
    return mask


def as_indices(x: Array) -> Array:
    """As int64. Unsigned values too large for that stay beyond every extent."""
    if x.dtype == np.uint64:
        x = np.minimum(x, np.iinfo(np.int64).max)
    return x.astype(np.int64, copy=False)
