"""The ops that work on each element alone.

A rule here never looks at its op's shape, so that a region on scalars can be run on arrays.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from plait.dialects import chlo
from plait.dialects import stablehlo as hlo
from plait.interp import special_functions as special
from plait.interp.numbers import (
    WORKING_DTYPES,
    Array,
    bits_of,
    convert,
    make_complex,
    precise,
    result_element,
    total_order,
    widened,
)
from plait.interp.views import expanded
from plait.ir import Kind, Op, OpDef
from plait.ir.types import element_of

Rule = Callable[..., Any]

_COMPARISONS = {
    "EQ": np.equal,
    "NE": np.not_equal,
    "LT": np.less,
    "LE": np.less_equal,
    "GT": np.greater,
    "GE": np.greater_equal,
}


def _plain(function: Callable[..., Any]) -> Rule:
    """Compute in the operands' type; for a narrow one, in a wider type, and then round or wrap."""

    def rule(op: Op, *operands: Array) -> Any:
        dtype = operands[0].dtype
        if WORKING_DTYPES[dtype] is dtype:
            return function(*operands)
        return function(*map(widened, operands)).astype(result_element(op).dtype)

    return rule


def _rounded(function: Callable[..., Any]) -> Rule:
    """Compute in double precision and round once."""

    def rule(op: Op, *operands: Array) -> Any:
        return function(*map(precise, operands)).astype(result_element(op).dtype, copy=False)

    return rule


def _bitwise(function: Callable[..., Any]) -> Rule:
    """Compute on the width and the operands' bits as unsigned integers."""

    def rule(op: Op, *operands: Array) -> Any:
        element = result_element(op)
        return function(element.bits, *map(bits_of, operands)).astype(element.dtype)

    return rule


def _maximum(x: Array, y: Array) -> Any:
    result = np.maximum(x, y)
    if x.dtype.kind != "f" or result.all():
        return result
    return np.where((x == 0) & (y == 0), x + y, result)  # NumPy does not put -0 below +0.


def _minimum(x: Array, y: Array) -> Any:
    result = np.minimum(x, y)
    if x.dtype.kind != "f" or result.all():
        return result
    return np.where((x == 0) & (y == 0), -(-x - y), result)


def _divide(x: Array, y: Array) -> Any:
    """Integers round towards zero, and division by zero sets every bit."""
    if x.dtype.kind in "fc":
        return np.divide(x, y)
    return np.where(y == 0, ~x.dtype.type(0), (x - np.fmod(x, y)) // y)


def _remainder(x: Array, y: Array) -> Any:
    if x.dtype.kind == "c":
        quotient = x / y
        return x - y * make_complex(np.trunc(quotient.real), np.trunc(quotient.imag))
    return np.fmod(x, y) if x.dtype.kind == "f" else np.where(y == 0, x, np.fmod(x, y))


def _power(x: Array, y: Array) -> Any:
    if x.dtype.kind == "f":
        # Given a lone exponent of 0.5, NumPy takes a square root, which differs at -0 and -inf.
        return np.float_power(x, y)
    if x.dtype.kind != "i":
        return np.power(x, y)
    # Only 1 and -1 have a negative power that does not round to zero.
    inverse = np.where(np.abs(x) == 1, np.power(x, y & 1), 0)
    return np.where(y < 0, inverse, np.power(x, np.maximum(y, 0)))


def _sign(x: Array) -> Any:
    return np.where(x == 0, x, x / np.abs(x) if x.dtype.kind == "c" else np.sign(x))


def _round_away(x: Array) -> Any:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _shift_right_arithmetic(width: int, x: Array, amount: Array) -> Any:
    spare = 8 * x.itemsize - width
    signed = (x << spare).view(f"i{x.itemsize}")
    return signed >> (np.minimum(amount, width - 1) + spare).astype(signed.dtype)


def _count_leading_zeros(width: int, x: Array) -> Any:
    for step in range(width.bit_length() - 1):
        x = x | (x >> (1 << step))
    return width - np.bitwise_count(x)


def _multiply_high(op: Op, x: Array, y: Array) -> Any:
    """The upper half of the product at twice the width."""
    element = result_element(op)
    if element.bits < 64:
        wide = np.int64 if element.kind is Kind.SIGNED else np.uint64
        return ((x.astype(wide) * y.astype(wide)) >> element.bits).astype(element.dtype)
    (x_high, x_low), (y_high, y_low) = [(v >> 32, v & 0xFFFFFFFF) for v in (x, y)]
    middle = x_high * y_low + (bits_of(x_low * y_low) >> 32).astype(x.dtype)
    other_middle = x_low * y_high + (middle & 0xFFFFFFFF)
    return x_high * y_high + (middle >> 32) + (other_middle >> 32)


def _compare(op: Op, x: Array, y: Array) -> Any:
    key = total_order if op.attributes.get("compare_type") == "TOTALORDER" else widened
    return _COMPARISONS[op["comparison_direction"]](key(x), key(y))


def _reduce_precision(op: Op, x: Array) -> Any:
    limits, bits = ml_dtypes.finfo(x.dtype), bits_of(x)
    if (dropped := limits.nmant - op["mantissa_bits"]) > 0:
        half_to_even = ((bits >> dropped) & 1) + ((1 << (dropped - 1)) - 1)
        bits = (bits + half_to_even) >> dropped << dropped
    rounded = widened(bits.view(x.dtype))
    if op["exponent_bits"] < limits.nexp:
        bias = (1 << (op["exponent_bits"] - 1)) - 1
        size = np.abs(rounded)
        size = np.where(size >= 2.0 ** (bias + 1), np.inf, size * (size >= 2.0 ** (1 - bias)))
        rounded = np.copysign(size, rounded)
    return np.where(np.isnan(widened(x)), x, rounded.astype(x.dtype))


def _bitcast_convert(op: Op, x: Array) -> Any:
    """The narrow parts of a wide element come lowest first."""
    source, target = element_of(x.dtype), result_element(op)
    if source.bits == target.bits:
        return x.view(target.dtype)
    if min(source.bits, target.bits) >= 8:
        if source.bits > target.bits:
            return np.ascontiguousarray(x[..., None]).view(target.dtype)
        return np.ascontiguousarray(x).view(target.dtype)[..., 0]
    narrow, wide = sorted((source.bits, target.bits))
    bits: Array = bits_of(x).astype(np.uint64)
    shifts = np.arange(0, wide, narrow, dtype=np.uint64)
    if source.bits > target.bits:
        bits = (bits[..., None] >> shifts) & ((1 << narrow) - 1)
    else:
        bits = np.bitwise_or.reduce(bits << shifts, axis=-1)
    return bits.astype(f"u{target.dtype.itemsize}").view(target.dtype)


RULES: dict[OpDef, Rule] = {
    hlo.ADD: _plain(np.add),
    hlo.SUBTRACT: _plain(np.subtract),
    hlo.MULTIPLY: _plain(np.multiply),
    hlo.DIVIDE: _plain(_divide),
    hlo.REMAINDER: _plain(_remainder),
    hlo.MAXIMUM: _plain(_maximum),
    hlo.MINIMUM: _plain(_minimum),
    hlo.CLAMP: _plain(lambda low, x, high: _minimum(_maximum(x, low), high)),
    hlo.NEGATE: _plain(np.negative),
    hlo.ABS: _plain(np.abs),
    hlo.SIGN: _plain(_sign),
    hlo.AND: _plain(np.bitwise_and),
    hlo.OR: _plain(np.bitwise_or),
    hlo.XOR: _plain(np.bitwise_xor),
    hlo.NOT: _plain(np.invert),
    hlo.CEIL: _plain(np.ceil),
    hlo.FLOOR: _plain(np.floor),
    hlo.ROUND_NEAREST_AFZ: _plain(_round_away),
    hlo.ROUND_NEAREST_EVEN: _plain(np.rint),
    hlo.IS_FINITE: _plain(np.isfinite),
    hlo.SQRT: _plain(np.sqrt),
    hlo.REAL: _plain(np.real),
    hlo.IMAG: _plain(np.imag),
    hlo.COMPLEX: _plain(make_complex),
    # NumPy, like XLA, shifts every bit out when the amount is the width or more.
    hlo.SHIFT_LEFT: _bitwise(lambda width, x, amount: x << amount),
    hlo.SHIFT_RIGHT_LOGICAL: _bitwise(lambda width, x, amount: x >> amount),
    hlo.SHIFT_RIGHT_ARITHMETIC: _bitwise(_shift_right_arithmetic),
    hlo.POPCNT: _bitwise(lambda width, x: np.bitwise_count(x)),
    hlo.COUNT_LEADING_ZEROS: _bitwise(_count_leading_zeros),
    hlo.POWER: _rounded(_power),
    hlo.ATAN2: _rounded(special.atan2),
    hlo.RSQRT: _rounded(lambda x: 1 / np.sqrt(x)),
    hlo.CBRT: _rounded(special.cbrt),
    hlo.EXPONENTIAL: _rounded(np.exp),
    hlo.EXPONENTIAL_MINUS_ONE: _rounded(np.expm1),
    hlo.LOG: _rounded(np.log),
    hlo.LOG_PLUS_ONE: _rounded(special.log1p),
    hlo.LOGISTIC: _rounded(special.logistic),
    hlo.SINE: _rounded(np.sin),
    hlo.COSINE: _rounded(np.cos),
    hlo.TAN: _rounded(np.tan),
    hlo.TANH: _rounded(np.tanh),
    hlo.COMPARE: _compare,
    hlo.SELECT: lambda op, condition, x, y: np.where(condition, x, y),
    hlo.CONVERT: lambda op, x: convert(x, result_element(op)),
    hlo.BITCAST_CONVERT: _bitcast_convert,
    hlo.REDUCE_PRECISION: _reduce_precision,
    chlo.CONJ: _plain(np.conj),
    chlo.SQUARE: _plain(np.square),
    chlo.IS_INF: _plain(np.isinf),
    chlo.IS_NEG_INF: _plain(np.isneginf),
    chlo.IS_POS_INF: _plain(np.isposinf),
    chlo.ACOS: _rounded(np.arccos),
    chlo.ACOSH: _rounded(np.arccosh),
    chlo.ASIN: _rounded(np.arcsin),
    chlo.ASINH: _rounded(np.arcsinh),
    chlo.ATAN: _rounded(np.arctan),
    chlo.ATANH: _rounded(np.arctanh),
    chlo.COSH: _rounded(np.cosh),
    chlo.SINH: _rounded(np.sinh),
    chlo.TAN: _rounded(np.tan),
    chlo.BESSEL_I1E: _rounded(special.from_scipy("i1e")),
    chlo.ERF: _rounded(special.from_scipy("erf")),
    chlo.ERFC: _rounded(special.from_scipy("erfc")),
    chlo.ERF_INV: _rounded(special.erf_inv),
    chlo.LGAMMA: _rounded(special.lgamma),
    chlo.DIGAMMA: _rounded(special.digamma),
    chlo.POLYGAMMA: _rounded(special.polygamma),
    chlo.ZETA: _rounded(special.zeta),
    chlo.NEXT_AFTER: lambda op, x, y: np.nextafter(x, y),
    chlo.MULHI: _multiply_high,
}


def _broadcasting(plain: Rule) -> Rule:
    def rule(op: Op, *operands: Array) -> Any:
        rank = max(x.ndim for x in operands)
        return plain(op, *np.broadcast_arrays(*[_aligned(op, x, rank) for x in operands]))

    return rule


def _aligned(op: Op, x: Array, rank: int) -> Array:
    return expanded(x, chlo.broadcast_dimensions(op.attributes, x.ndim, rank), rank)


RULES |= {kind: _broadcasting(RULES[plain]) for kind, plain in chlo.PLAIN_OPS.items()}
