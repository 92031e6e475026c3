"""Rules for elementwise ops.

Each is exact. So `x + 0.0` stays, as it turns -0.0 into 0.0, and `x * 0.0` stays for NaN's sake.
"""

from __future__ import annotations

import functools
import math

import ml_dtypes
import numpy as np

from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.ir import ElementType, Kind, Op, OpDef, Value
from plait.opt.rewrite import Rules
from plait.opt.tensor.constants import splat_of

# The right operands that change nothing, besides the identities of reductions.
_NEUTRAL: dict[OpDef, float] = {
    hlo.ADD: -0.0,
    hlo.SUBTRACT: 0.0,
    hlo.DIVIDE: 1,
    hlo.POWER: 1,
    hlo.SHIFT_LEFT: 0,
    hlo.SHIFT_RIGHT_ARITHMETIC: 0,
    hlo.SHIFT_RIGHT_LOGICAL: 0,
}


def _is_ordinary(element: ElementType) -> bool:
    """Complex products mix parts, and the tiny floats lack infinities or a negative zero."""
    return element.bits >= 16 if element.kind is Kind.FLOAT else element.kind is not Kind.COMPLEX


def _orders(op: Op) -> list[tuple[Value, ...]]:
    return [op.operands, op.operands[::-1]] if op.commutes() else [op.operands]


@functools.cache
def _neutral_bits(kind: OpDef, element: ElementType) -> bytes | None:
    if not _is_ordinary(element):
        return None
    neutral = _NEUTRAL[kind] if kind in _NEUTRAL else hlo.identity(kind, element)
    return np.asarray(neutral).astype(element.dtype).tobytes()


def drop_neutral_operand(builder: TensorBuilder, op: Op) -> Value | None:
    """x + -0.0, x * 1, max(x, -inf), x & ~0 and their like are x."""
    for kept, other in _orders(op):
        splat = splat_of(other)
        if splat is not None and splat.tobytes() == _neutral_bits(op.kind, other.tensor.element):
            return kept
    return None


def absorb_into_constant(builder: TensorBuilder, op: Op) -> Value | None:
    """For integers and booleans, x * 0 and x & 0 are 0, and x | ~0 is ~0."""
    element = op.result.tensor.element
    if element.is_inexact:
        return None
    absorbing = hlo.identity(hlo.AND if op.kind is hlo.OR else hlo.OR, element)
    return next((x for x in op.operands if splat_of(x) == absorbing), None)


def drop_repeated_operand(builder: TensorBuilder, op: Op) -> Value | None:
    """x & x, x | x, max(x, x) and min(x, x) are x."""
    x, y = op.operands
    return x if x is y else None


def cancel_equal_integers(builder: TensorBuilder, op: Op) -> Value | None:
    """x - x and x ^ x are 0."""
    x, y = op.operands
    return builder.full(x.tensor, 0) if x is y and not x.tensor.element.is_inexact else None


def cancel_involution(builder: TensorBuilder, op: Op) -> Value | None:
    inner = op.operands[0].made_by(op.kind)
    return inner.operands[0] if inner else None


def multiply_by_exact_reciprocal(builder: TensorBuilder, op: Op) -> Value | None:
    """Dividing by a power of two is multiplying by its reciprocal, if that is a normal number."""
    x, y = op.operands
    divisor, element = splat_of(y), y.tensor.element
    if divisor is None or element.kind is not Kind.FLOAT or not _is_ordinary(element):
        return None
    fraction, exponent = math.frexp(float(divisor))
    if abs(fraction) != 0.5 or abs(exponent - 1) > -ml_dtypes.finfo(element.dtype).minexp:
        return None
    return builder.multiply(x, 1 / float(divisor))


def square_by_multiplying(builder: TensorBuilder, op: Op) -> Value | None:
    x, y = op.operands
    exponent = splat_of(y)
    if exponent is None or not _is_ordinary(x.tensor.element) or exponent != 2:
        return None
    return builder.multiply(x, x)


def compare_integer_with_itself(builder: TensorBuilder, op: Op) -> Value | None:
    x, y = op.operands
    if x is not y or x.tensor.element.is_inexact:
        return None
    return builder.full(op.result.tensor, op["comparison_direction"] in ("EQ", "LE", "GE"))


def select_known_choice(builder: TensorBuilder, op: Op) -> Value | None:
    condition, if_true, if_false = op.operands
    if if_true is if_false:
        return if_true
    known = splat_of(condition)
    if known is None:
        return None
    return if_true if known else if_false


def select_without_not(builder: TensorBuilder, op: Op) -> Value | None:
    condition, if_true, if_false = op.operands
    negation = condition.made_by(hlo.NOT)
    return builder.select(negation.operands[0], if_false, if_true) if negation else None


def drop_conversion_to_same_type(builder: TensorBuilder, op: Op) -> Value | None:
    return op.operands[0] if op.operands[0].type == op.result.type else None


def drop_round_trip(builder: TensorBuilder, op: Op) -> Value | None:
    """Converting to a wider type of the same kind, and back, loses nothing."""
    widening = op.operands[0].made_by(hlo.CONVERT)
    if widening is None or widening.operands[0].type != op.result.type:
        return None
    narrow, wide = op.result.tensor.element, widening.result.tensor.element
    lossless = wide.kind is narrow.kind and wide.bits > narrow.bits and _is_ordinary(narrow)
    return widening.operands[0] if lossless else None


def part_of_known_complex(builder: TensorBuilder, op: Op) -> Value | None:
    pair = op.operands[0].made_by(hlo.COMPLEX)
    if pair is None:
        return None
    real, imaginary = pair.operands
    return real if op.kind is hlo.REAL else imaginary


RULES: Rules[TensorBuilder] = {
    hlo.ADD: [drop_neutral_operand],
    hlo.SUBTRACT: [drop_neutral_operand, cancel_equal_integers],
    hlo.MULTIPLY: [drop_neutral_operand, absorb_into_constant],
    hlo.DIVIDE: [drop_neutral_operand, multiply_by_exact_reciprocal],
    hlo.POWER: [drop_neutral_operand, square_by_multiplying],
    hlo.MAXIMUM: [drop_neutral_operand, drop_repeated_operand],
    hlo.MINIMUM: [drop_neutral_operand, drop_repeated_operand],
    hlo.AND: [drop_neutral_operand, absorb_into_constant, drop_repeated_operand],
    hlo.OR: [drop_neutral_operand, absorb_into_constant, drop_repeated_operand],
    hlo.XOR: [drop_neutral_operand, cancel_equal_integers],
    hlo.SHIFT_LEFT: [drop_neutral_operand],
    hlo.SHIFT_RIGHT_ARITHMETIC: [drop_neutral_operand],
    hlo.SHIFT_RIGHT_LOGICAL: [drop_neutral_operand],
    hlo.NEGATE: [cancel_involution],
    hlo.NOT: [cancel_involution],
    hlo.COMPARE: [compare_integer_with_itself],
    hlo.SELECT: [select_known_choice, select_without_not],
    hlo.CONVERT: [drop_conversion_to_same_type, drop_round_trip],
    hlo.BITCAST_CONVERT: [drop_conversion_to_same_type],
    hlo.REAL: [part_of_known_complex],
    hlo.IMAG: [part_of_known_complex],
}
