"""StableHLO's elementwise ops on one element, where its integers differ from XLS's."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from plait.dialects import bits
from plait.dialects import stablehlo as hlo
from plait.dialects.bits import width
from plait.dialects.bits.builder import BitsBuilder
from plait.hardware.arrays.unroller import Rule, Unroller, Wires, wires_of
from plait.ir import ElementType, Kind, Op, OpDef, Value

# Takes the builder, the op and one element of each operand.
Element = Callable[..., Value]

_ORDERINGS = {
    "EQ": (bits.EQ, bits.EQ),
    "NE": (bits.NE, bits.NE),
    "LT": (bits.ULT, bits.SLT),
    "LE": (bits.ULE, bits.SLE),
    "GT": (bits.UGT, bits.SGT),
    "GE": (bits.UGE, bits.SGE),
}


def is_signed(value: Value) -> bool:
    return value.tensor.element.kind is Kind.SIGNED


def _converted(b: BitsBuilder, x: Value, source: ElementType, target: ElementType) -> Value:
    if target.kind is Kind.BOOL:
        return b.any(x)
    return b.resize(x, target.bits, source.kind is Kind.SIGNED)


def promoted(b: BitsBuilder, wires: Wires, source: Value, target: Value) -> Wires:
    """The wires of `source`, in the element type of `target`."""
    elements = source.tensor.element, target.tensor.element
    return wires_of((_converted(b, x, *elements) for x in wires.flat), wires.shape)


def add(b: BitsBuilder, op: Op, x: Value, y: Value) -> Value:
    return b.apply(bits.OR if op.result.tensor.element.kind is Kind.BOOL else bits.ADD, x, y)


def multiply(b: BitsBuilder, op: Op, x: Value, y: Value) -> Value:
    return b.multiply(x, y, width(x))


def _plain(kind: OpDef) -> Element:
    return lambda b, op, *operands: b.apply(kind, *operands)


def _less(b: BitsBuilder, op: Op, x: Value, y: Value) -> Value:
    return b.apply(bits.SLT if is_signed(op.result) else bits.ULT, x, y)


def _maximum(b: BitsBuilder, op: Op, x: Value, y: Value) -> Value:
    return b.choose(_less(b, op, x, y), y, x)


def _minimum(b: BitsBuilder, op: Op, x: Value, y: Value) -> Value:
    return b.choose(_less(b, op, x, y), x, y)


def _compare(b: BitsBuilder, op: Op, x: Value, y: Value) -> Value:
    return b.apply(_ORDERINGS[op["comparison_direction"]][is_signed(op.operands[0])], x, y)


def _divide(b: BitsBuilder, op: Op, x: Value, y: Value) -> Value:
    if not is_signed(op.result):
        return b.apply(bits.UDIV, x, y)
    return b.choose(b.any(y), b.apply(bits.SDIV, x, y), b.like(x, -1))


def _remainder(b: BitsBuilder, op: Op, x: Value, y: Value) -> Value:
    return b.choose(b.any(y), b.apply(bits.SMOD if is_signed(op.result) else bits.UMOD, x, y), x)


def _power(b: BitsBuilder, op: Op, base: Value, exponent: Value) -> Value:
    one = b.like(base, 1)
    result, square = one, base
    for position in range(width(exponent)):
        result = multiply(b, op, result, b.choose(b.bit(exponent, position), square, one))
        square = multiply(b, op, square, square)
    if not is_signed(op.result):
        return result
    # Only 1 and -1 have a negative power that does not round to zero.
    vanishes = b.apply(bits.AND, b.sign(exponent), b.invert(b.equals(_abs(b, op, base), 1)))
    return b.choose(vanishes, b.like(base, 0), result)


def _abs(b: BitsBuilder, op: Op, x: Value) -> Value:
    return b.choose(b.sign(x), b.apply(bits.NEG, x), x) if is_signed(op.result) else x


def _sign(b: BitsBuilder, op: Op, x: Value) -> Value:
    is_negative = b.sign(x) if is_signed(op.result) else b.literal(0, 1)
    return b.resize(b.concat(is_negative, b.any(x)), width(x), signed=True)


def _population_count(b: BitsBuilder, op: Op, x: Value) -> Value:
    ones = [b.resize(b.bit(x, position), width(x)) for position in range(width(x))]
    return functools.reduce(functools.partial(add, b, op), ones)


def _leading_zeros(b: BitsBuilder, op: Op, x: Value) -> Value:
    counts = [b.like(x, count) for count in range(width(x) + 1)]
    return b.apply(bits.PRIORITY_SEL, b.apply(bits.REVERSE, x), *counts)


def _convert(b: BitsBuilder, op: Op, x: Value) -> Value:
    return _converted(b, x, op.operands[0].tensor.element, op.result.tensor.element)


_ELEMENTS: dict[OpDef, Element] = {
    hlo.ADD: add,
    hlo.SUBTRACT: _plain(bits.SUB),
    hlo.MULTIPLY: multiply,
    hlo.DIVIDE: _divide,
    hlo.REMAINDER: _remainder,
    hlo.POWER: _power,
    hlo.NEGATE: _plain(bits.NEG),
    hlo.ABS: _abs,
    hlo.SIGN: _sign,
    hlo.MAXIMUM: _maximum,
    hlo.MINIMUM: _minimum,
    hlo.CLAMP: lambda b, op, low, x, high: _minimum(b, op, _maximum(b, op, x, low), high),
    hlo.AND: _plain(bits.AND),
    hlo.OR: _plain(bits.OR),
    hlo.XOR: _plain(bits.XOR),
    hlo.NOT: _plain(bits.NOT),
    hlo.SHIFT_LEFT: _plain(bits.SHLL),
    hlo.SHIFT_RIGHT_LOGICAL: _plain(bits.SHRL),
    hlo.SHIFT_RIGHT_ARITHMETIC: _plain(bits.SHRA),
    hlo.POPCNT: _population_count,
    hlo.COUNT_LEADING_ZEROS: _leading_zeros,
    hlo.COMPARE: _compare,
    hlo.SELECT: lambda b, op, condition, x, y: b.choose(condition, x, y),
    hlo.CONVERT: _convert,
    hlo.BITCAST_CONVERT: lambda b, op, x: x,
}


def _elementwise(unroller: Unroller, op: Op, *operands: Wires) -> list[Wires]:
    unroller.spend(op, op.result.tensor.size)
    build = functools.cache(functools.partial(_ELEMENTS[op.kind], unroller.builder, op))
    flat = [np.broadcast_to(operand, op.result.shape).flat for operand in operands]
    return [wires_of(map(build, *flat), op.result.shape)]


RULES: dict[OpDef, Rule] = dict.fromkeys(_ELEMENTS, _elementwise)
