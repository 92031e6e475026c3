"""Which function lowers each elementwise op, for each kind of element."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple

from plait.backend.codegen.elements import (
    complex_functions,
    complex_numbers,
    conversions,
    exponentials,
    floats,
    integers,
    intrinsics,
    narrow_floats,
    special,
    trigonometry,
)
from plait.backend.codegen.elements.complex_numbers import Complex, pack, unpack
from plait.backend.codegen.elements.intrinsics import select
from plait.backend.codegen.elements.storage import from_memory, memory_scalar, to_memory
from plait.backend.codegen.llvm import Val
from plait.dialects import chlo
from plait.dialects import stablehlo as hlo
from plait.ir import Attributes, ElementType, Kind, OpDef, Trait

_BOOLEAN: dict[OpDef, Callable[..., Val]] = {
    hlo.ADD: operator.or_,
    hlo.AND: operator.and_,
    hlo.MAXIMUM: operator.or_,
    hlo.MINIMUM: operator.and_,
    hlo.MULTIPLY: operator.and_,
    hlo.NOT: operator.invert,
    hlo.OR: operator.or_,
    hlo.XOR: operator.xor,
}

# These care neither for the sign nor for the width.
_MODULAR: dict[OpDef, Callable[..., Val]] = {
    hlo.ADD: operator.add,
    hlo.AND: operator.and_,
    hlo.MULTIPLY: operator.mul,
    hlo.NEGATE: operator.neg,
    hlo.NOT: operator.invert,
    hlo.OR: operator.or_,
    hlo.SUBTRACT: operator.sub,
    hlo.XOR: operator.xor,
    chlo.SQUARE: lambda x: x * x,
}

# These take the element type first.
_INTEGER: dict[OpDef, Callable[..., Val]] = {
    hlo.ABS: integers.absolute,
    hlo.COUNT_LEADING_ZEROS: integers.count_leading_zeros,
    hlo.DIVIDE: integers.divide,
    hlo.MAXIMUM: integers.maximum,
    hlo.MINIMUM: integers.minimum,
    hlo.POPCNT: integers.population_count,
    hlo.POWER: integers.power,
    hlo.REMAINDER: integers.remainder,
    hlo.SHIFT_LEFT: integers.shift_left,
    hlo.SHIFT_RIGHT_ARITHMETIC: integers.shift_right_arithmetic,
    hlo.SHIFT_RIGHT_LOGICAL: integers.shift_right_logical,
    hlo.SIGN: integers.sign,
    chlo.MULHI: integers.multiply_high,
}

_FLOAT: dict[OpDef, Callable[..., Val]] = {
    hlo.ABS: intrinsics.absolute,
    hlo.ADD: operator.add,
    hlo.ATAN2: trigonometry.atan2,
    hlo.CBRT: exponentials.cbrt,
    hlo.CEIL: floats.ceil,
    hlo.COMPLEX: lambda real, imag: pack(Complex(real, imag)),
    hlo.COSINE: trigonometry.cos,
    hlo.DIVIDE: operator.truediv,
    hlo.EXPONENTIAL: exponentials.quick_exp,
    hlo.EXPONENTIAL_MINUS_ONE: exponentials.expm1,
    hlo.FLOOR: floats.floor,
    hlo.IMAG: lambda x: x.like(0),
    hlo.IS_FINITE: intrinsics.is_finite,
    hlo.LOG: exponentials.log,
    hlo.LOG_PLUS_ONE: exponentials.log1p,
    hlo.LOGISTIC: exponentials.logistic,
    hlo.MAXIMUM: floats.maximum,
    hlo.MINIMUM: floats.minimum,
    hlo.MULTIPLY: operator.mul,
    hlo.NEGATE: operator.neg,
    hlo.POWER: exponentials.power,
    hlo.REAL: lambda x: x,
    hlo.REMAINDER: floats.remainder,
    hlo.ROUND_NEAREST_AFZ: floats.round_away_from_zero,
    hlo.ROUND_NEAREST_EVEN: floats.round_to_even,
    hlo.RSQRT: intrinsics.rsqrt,
    hlo.SIGN: floats.sign,
    hlo.SINE: trigonometry.sin,
    hlo.SQRT: intrinsics.sqrt,
    hlo.SUBTRACT: operator.sub,
    hlo.TAN: trigonometry.tan,
    hlo.TANH: exponentials.tanh,
    chlo.ACOS: trigonometry.acos,
    chlo.ACOSH: exponentials.acosh,
    chlo.ASIN: trigonometry.asin,
    chlo.ASINH: exponentials.asinh,
    chlo.ATAN: trigonometry.atan,
    chlo.ATANH: exponentials.atanh,
    chlo.CONJ: lambda x: x,
    chlo.COSH: exponentials.cosh,
    chlo.DIGAMMA: special.digamma,
    chlo.ERF: special.erf,
    chlo.ERF_INV: special.erf_inv,
    chlo.ERFC: special.erfc,
    chlo.IS_INF: intrinsics.is_infinite,
    chlo.IS_NEG_INF: lambda x: x.eq(-math.inf),
    chlo.IS_POS_INF: lambda x: x.eq(math.inf),
    chlo.LGAMMA: special.lgamma,
    chlo.SINH: exponentials.sinh,
    chlo.SQUARE: lambda x: x * x,
    chlo.TAN: trigonometry.tan,
}

_COMPLEX_ARITHMETIC: dict[OpDef, Callable[..., Complex | Val]] = {
    hlo.ADD: complex_numbers.add,
    hlo.DIVIDE: complex_numbers.divide,
    hlo.IMAG: lambda z: z.imag,
    hlo.MAXIMUM: complex_numbers.maximum,
    hlo.MINIMUM: complex_numbers.minimum,
    hlo.MULTIPLY: complex_numbers.multiply,
    hlo.NEGATE: complex_numbers.negate,
    hlo.REAL: lambda z: z.real,
    hlo.SUBTRACT: complex_numbers.subtract,
    chlo.CONJ: complex_numbers.conjugate,
    chlo.SQUARE: complex_numbers.square,
}

# These are computed in doubles.
_COMPLEX_FUNCTIONS: dict[OpDef, Callable[..., Complex | Val]] = {
    hlo.ABS: complex_numbers.modulus,
    hlo.ATAN2: complex_functions.atan2,
    hlo.CBRT: complex_functions.cbrt,
    hlo.COSINE: complex_functions.cos,
    hlo.EXPONENTIAL: complex_functions.exp,
    hlo.EXPONENTIAL_MINUS_ONE: complex_functions.expm1,
    hlo.LOG: complex_functions.log,
    hlo.LOG_PLUS_ONE: complex_functions.log1p,
    hlo.LOGISTIC: complex_functions.logistic,
    hlo.POWER: complex_functions.power,
    hlo.REMAINDER: complex_numbers.remainder,
    hlo.RSQRT: complex_functions.rsqrt,
    hlo.SIGN: complex_numbers.sign,
    hlo.SINE: complex_functions.sin,
    hlo.SQRT: complex_functions.sqrt,
    hlo.TAN: complex_functions.tan,
    hlo.TANH: complex_functions.tanh,
    chlo.ACOS: complex_functions.acos,
    chlo.ACOSH: complex_functions.acosh,
    chlo.ASIN: complex_functions.asin,
    chlo.ASINH: complex_functions.asinh,
    chlo.ATAN: complex_functions.atan,
    chlo.ATANH: complex_functions.atanh,
    chlo.COSH: complex_functions.cosh,
    chlo.SINH: complex_functions.sinh,
    chlo.TAN: complex_functions.tan,
}

# Quicker ways, for when the right operand is a constant. They take it as a Python number.
_INTEGER_BY_CONSTANT: dict[OpDef, Callable[[ElementType, Val, int], Val]] = {
    hlo.DIVIDE: integers.divide_by_constant,
    hlo.POWER: integers.power_by_constant,
    hlo.REMAINDER: integers.remainder_by_constant,
}
_FLOAT_BY_CONSTANT: dict[OpDef, Callable[[Val, float], Val]] = {
    hlo.DIVIDE: floats.divide_by_constant,
    hlo.MAXIMUM: floats.maximum_with_constant,
    hlo.MINIMUM: floats.minimum_with_constant,
    hlo.POWER: exponentials.power_by_constant,
}

# Their results are among their operands, up to sign, so a narrow float needs no rounding.
_SELECTIONS = frozenset({hlo.ABS, hlo.MAXIMUM, hlo.MINIMUM, hlo.REAL, chlo.CONJ})


class _Application(NamedTuple):
    """One op, as `lower` was given it."""

    operands: Sequence[Val]
    element: ElementType  # Of the last operand.
    result: ElementType
    attributes: Attributes
    known: Sequence[Any]


def _select(call: _Application) -> Val:
    condition, if_true, if_false = call.operands
    if call.element.kind is Kind.COMPLEX:
        return pack(complex_numbers.choose(condition, unpack(if_true), unpack(if_false)))
    return select(condition, if_true, if_false)


def _compare(call: _Application) -> Val:
    (x, y), direction = call.operands, call.attributes["comparison_direction"]
    if call.element.kind is Kind.COMPLEX:
        return complex_numbers.compare(direction, unpack(x), unpack(y))
    if call.element.kind is not Kind.FLOAT:
        return integers.compare(direction, x, y, integers.is_signed(call.element))
    if call.attributes.get("compare_type") == "TOTALORDER":
        return floats.compare_totally(direction, x, y)
    return floats.compare(direction, x, y)


def _clamp(call: _Application) -> Val:
    (low, x, high), element = call.operands, call.element
    x = _arithmetic(hlo.MAXIMUM, [x, low], element, [None, call.known[0]])
    return _arithmetic(hlo.MINIMUM, [x, high], element, [None, call.known[2]])


def _reduce_precision(call: _Application) -> Val:
    fields = call.attributes["exponent_bits"], call.attributes["mantissa_bits"]
    reduced = narrow_floats.reduce_precision(call.operands[0], call.element, *fields)
    return _rounded(reduced, call.element)


def _next_after(call: _Application) -> Val:
    (x, y), element = call.operands, call.element
    bits = intrinsics.as_bits(to_memory(intrinsics.absolute(x), element))
    bits = select(x.eq(0) | (x < y).eq(x > 0), bits + 1, bits - 1)
    size = from_memory(bits.reinterpret(memory_scalar(element)), element)
    stepped = _rounded(intrinsics.copy_sign(size, select(x.eq(0), y, x)), element)
    return select(x.code.compare("uno", x, y), math.nan, select(x.eq(y), y, stepped))


# The ops that read attributes or change the type, or that treat all kinds of element alike.
_GENERAL: dict[OpDef, Callable[[_Application], Val]] = {
    hlo.BITCAST_CONVERT: lambda c: conversions.bitcast(c.operands[0], c.element, c.result),
    hlo.CLAMP: _clamp,
    hlo.COMPARE: _compare,
    hlo.CONVERT: lambda c: conversions.convert(c.operands[0], c.element, c.result),
    hlo.REDUCE_PRECISION: _reduce_precision,
    hlo.SELECT: _select,
    chlo.NEXT_AFTER: _next_after,
}

_TABLES_OF_KIND: dict[Kind, tuple[Container[OpDef], ...]] = {
    Kind.BOOL: (_BOOLEAN,),
    Kind.SIGNED: (_MODULAR, _INTEGER),
    Kind.UNSIGNED: (_MODULAR, _INTEGER),
    Kind.FLOAT: (_FLOAT,),
    Kind.COMPLEX: (_COMPLEX_ARITHMETIC, _COMPLEX_FUNCTIONS),
}


def can_lower(kind: OpDef, types: Sequence[ElementType]) -> bool:
    """Whether `lower` handles an op on operands of these types."""
    tables = _TABLES_OF_KIND[types[-1].kind] if types else ()
    return kind in _GENERAL or any(kind in table for table in tables)


def lower(
    kind: OpDef,
    operands: Sequence[Val],
    types: Sequence[ElementType],
    result: ElementType,
    attributes: Attributes,
    known: Sequence[Any],
) -> Val:
    """Emit an elementwise op on operands in register form, which have equal lanes.

    `known[i]` is the value of operand `i` if it is a constant, and otherwise None.
    """
    if kind in _GENERAL:
        return _GENERAL[kind](_Application(operands, types[-1], result, attributes, known))
    return _arithmetic(kind, operands, types[-1], known)


def _arithmetic(
    kind: OpDef, operands: Sequence[Val], element: ElementType, known: Sequence[Any]
) -> Val:
    if element.kind is Kind.COMPLEX:
        return _complex(kind, [unpack(z) for z in operands])
    if Trait.COMMUTATIVE in kind.traits and known[0] is not None:
        operands, known = operands[::-1], known[::-1]
    if element.kind is Kind.BOOL:
        return _BOOLEAN[kind](*operands)
    if element.is_integer:
        return integers.wrap(_integer(kind, operands, element, known[-1]), element)
    if known[-1] is not None and kind in _FLOAT_BY_CONSTANT:
        value = _FLOAT_BY_CONSTANT[kind](operands[0], float(known[-1]))
    else:
        value = _FLOAT[kind](*operands)
    return _rounded(value, element) if value.is_float and kind not in _SELECTIONS else value


def _rounded(value: Val, element: ElementType) -> Val:
    return narrow_floats.round_to(value, element) if element.is_narrow_float else value


def _integer(kind: OpDef, operands: Sequence[Val], element: ElementType, right: Any) -> Val:
    if right is not None and kind in _INTEGER_BY_CONSTANT:
        return _INTEGER_BY_CONSTANT[kind](element, operands[0], int(right))
    return _MODULAR[kind](*operands) if kind in _MODULAR else _INTEGER[kind](element, *operands)


def _complex(kind: OpDef, operands: Sequence[Complex]) -> Val:
    scalar = operands[0].real.scalar
    if kind in _COMPLEX_ARITHMETIC:
        value = _COMPLEX_ARITHMETIC[kind](*operands)
    else:
        value = _COMPLEX_FUNCTIONS[kind](*(z.cast("double") for z in operands))
    return value.cast("fptrunc", scalar) if isinstance(value, Val) else pack(value.cast(scalar))
