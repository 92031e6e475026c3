"""The reference interpreter for the bits dialect.

Every value is one unsigned Python integer, laid out as `dialects.bits.layout` says.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence

from plait.dialects import bits
from plait.dialects.bits import width
from plait.dialects.bits.calls import callee_name, invariants
from plait.dialects.bits.layout import (
    bit_count,
    join,
    mask,
    offset_of,
    signed,
    split,
    trailing_zeros,
)
from plait.errors import CheckError
from plait.ir import ArrayType, Function, Module, Op, OpDef, Type

# Takes the op and its operands. What it gives is then wrapped to the result's width.
Semantics = Callable[..., int]
# Told of each `trace` whose condition holds, with its data.
Tracer = Callable[[Op, Sequence[int]], None]


def interpret_bits(
    module: Module, function: Function, arguments: Sequence[int], tracer: Tracer | None = None
) -> int:
    """Run a function. A failed `assert` raises `CheckError`."""
    values = dict(zip(function.body.arguments, arguments, strict=True))
    for op in function.body.ops:
        operands = [values[operand] for operand in op.operands]
        if op.kind in bits.CALLS:
            values[op.result] = _call(module, op, operands, tracer)
            continue
        if op.kind is bits.TRACE and operands[1] and tracer:
            tracer(op, operands[2:])
        values[op.result] = evaluate_bits(op, operands)
    return values[function.body.results[0]]


def evaluate_bits(op: Op, operands: Sequence[int]) -> int:
    """The result of an op that calls no function."""
    return SEMANTICS[op.kind](op, *operands) & mask(bit_count(op.result.type))


def _call(module: Module, op: Op, operands: Sequence[int], tracer: Tracer | None) -> int:
    callee = module.functions[callee_name(op)]
    run = functools.partial(interpret_bits, module, callee, tracer=tracer)
    if op.kind is bits.INVOKE:
        return run(operands)
    if op.kind is bits.MAP:
        return join([run([x]) for x in split(operands[0], op.operands[0].type)], op.result.type)
    if op.kind is bits.COUNTED_FOR:
        trips, stride = op["trip_count"], op["stride"]
    else:
        trips, stride = operands[1], signed(operands[2], width(op.operands[2]))
        if stride == 0:  # XLS stops when the counter reaches trips * stride.
            trips = 0
    state, counter_mask = operands[0], mask(width(callee.body.arguments[0]))
    for trip in range(trips):
        state = run([trip * stride & counter_mask, state, *operands[invariants(op)]])
    return state


def _unsigned(function: Callable[..., int]) -> Semantics:
    return lambda op, *operands: function(*operands)


def _signed(function: Semantics) -> Semantics:
    return lambda op, *operands: function(op, *map(signed, operands, map(width, op.operands)))


def _folded(function: Callable[[int, int], int]) -> Semantics:
    return lambda op, *operands: functools.reduce(function, operands)


def _inverted(function: Semantics) -> Semantics:
    return lambda op, *operands: ~function(op, *operands)


def _signed_quotient(op: Op, dividend: int, divisor: int) -> int:
    if divisor == 0:  # The most positive or the most negative number.
        return (mask(width(op.result)) >> 1) + (dividend < 0)
    quotient = abs(dividend) // abs(divisor)
    return -quotient if (dividend < 0) != (divisor < 0) else quotient


def _signed_remainder(op: Op, dividend: int, divisor: int) -> int:
    return dividend - divisor * _signed_quotient(op, dividend, divisor) if divisor else 0


def _partial_product(op: Op, left: int, right: int) -> int:
    half = bit_count(op.result.type) // 2
    offset = bits.partial_product_offset(half)
    return offset << half | (left * right - offset) & mask(half)


def _shift_left(op: Op, number: int, places: int) -> int:
    return number << min(places, width(op.result))


def _update_slice(op: Op, whole: int, start: int, part: int) -> int:
    hole = _shift_left(op, mask(width(op.operands[2])), start)
    return whole & ~hole | _shift_left(op, part, start)


def _concat(op: Op, *parts: int) -> int:
    whole = 0
    for part, operand in zip(parts, op.operands, strict=True):
        whole = whole << bit_count(operand.type) | part
    return whole


def _encode(op: Op, number: int) -> int:
    positions = (i for i in range(number.bit_length()) if number >> i & 1)
    return functools.reduce(operator.or_, positions, 0)


def _one_hot(op: Op, number: int) -> int:
    if number == 0:
        return 1 << width(op.operands[0])
    return 1 << (trailing_zeros(number) if op["lsb_prio"] else number.bit_length() - 1)


def _one_hot_sel(op: Op, selector: int, *arms: int) -> int:
    chosen = (arm for i, arm in enumerate(arms) if selector >> i & 1)
    return functools.reduce(operator.or_, chosen, 0)


def _locate(type: Type, indices: Sequence[int]) -> tuple[int, bool]:
    """The lowest bit of an element, with indices clamped, and whether none needed it."""
    offset, inside = 0, True
    for index in indices:
        assert isinstance(type, ArrayType)
        offset += offset_of(type, min(index, type.length - 1))
        inside &= index < type.length
        type = type.element
    return offset, inside


def _array_index(op: Op, array: int, *indices: int) -> int:
    return array >> _locate(op.operands[0].type, indices)[0]


def _array_update(op: Op, array: int, element: int, *indices: int) -> int:
    offset, inside = _locate(op.operands[0].type, indices)
    hole = mask(bit_count(op.operands[1].type)) << offset
    return array & ~hole | element << offset if inside else array


def _array_slice(op: Op, array: int, start: int) -> int:
    elements = split(array, op.operands[0].type)
    picks = (min(start + i, len(elements) - 1) for i in range(op["width"]))
    return join([elements[pick] for pick in picks], op.result.type)


def _array_concat(op: Op, *arrays: int) -> int:
    parts = map(split, arrays, [operand.type for operand in op.operands])
    return join([element for part in parts for element in part], op.result.type)


def _assert(op: Op, token: int, condition: int) -> int:
    if not condition:
        raise CheckError(f"assertion failed: {op['message']}", op.location)
    return token


SEMANTICS: dict[OpDef, Semantics] = {
    bits.LITERAL: lambda op: op["value"],
    bits.IDENTITY: lambda op, x: x,
    bits.NOT: _unsigned(operator.invert),
    bits.AND: _folded(operator.and_),
    bits.OR: _folded(operator.or_),
    bits.XOR: _folded(operator.xor),
    bits.NAND: _inverted(_folded(operator.and_)),
    bits.NOR: _inverted(_folded(operator.or_)),
    bits.AND_REDUCE: lambda op, x: x == mask(width(op.operands[0])),
    bits.OR_REDUCE: lambda op, x: x != 0,
    bits.XOR_REDUCE: lambda op, x: x.bit_count(),
    bits.NEG: _unsigned(operator.neg),
    bits.ADD: _unsigned(operator.add),
    bits.SUB: _unsigned(operator.sub),
    bits.UMUL: _unsigned(operator.mul),
    bits.SMUL: _signed(_unsigned(operator.mul)),
    bits.UMULP: _partial_product,
    bits.SMULP: _signed(_partial_product),
    bits.UDIV: lambda op, x, y: x // y if y else -1,
    bits.UMOD: lambda op, x, y: x % y if y else 0,
    bits.SDIV: _signed(_signed_quotient),
    bits.SMOD: _signed(_signed_remainder),
    bits.EQ: _unsigned(operator.eq),
    bits.NE: _unsigned(operator.ne),
    bits.ULT: _unsigned(operator.lt),
    bits.ULE: _unsigned(operator.le),
    bits.UGT: _unsigned(operator.gt),
    bits.UGE: _unsigned(operator.ge),
    bits.SLT: _signed(_unsigned(operator.lt)),
    bits.SLE: _signed(_unsigned(operator.le)),
    bits.SGT: _signed(_unsigned(operator.gt)),
    bits.SGE: _signed(_unsigned(operator.ge)),
    bits.SHLL: _shift_left,
    bits.SHRL: _unsigned(operator.rshift),
    bits.SHRA: lambda op, x, places: signed(x, width(op.result)) >> places,
    bits.ZERO_EXT: lambda op, x: x,
    bits.SIGN_EXT: _signed(lambda op, x: x),
    bits.BIT_SLICE: lambda op, x: x >> op["start"],
    bits.DYNAMIC_BIT_SLICE: _unsigned(operator.rshift),
    bits.BIT_SLICE_UPDATE: _update_slice,
    bits.CONCAT: _concat,
    bits.REVERSE: lambda op, x: int(f"{x:0{width(op.result)}b}"[::-1], 2),
    bits.DECODE: lambda op, x: _shift_left(op, 1, x),
    bits.ENCODE: _encode,
    bits.ONE_HOT: _one_hot,
    bits.SEL: lambda op, selector, *arms: arms[min(selector, len(arms) - 1)],
    bits.PRIORITY_SEL: lambda op, selector, *arms: arms[trailing_zeros(selector)],
    bits.ONE_HOT_SEL: _one_hot_sel,
    bits.GATE: lambda op, condition, x: x if condition else 0,
    bits.TUPLE: _concat,
    bits.TUPLE_INDEX: lambda op, x: x >> offset_of(op.operands[0].type, op["index"]),
    bits.ARRAY: lambda op, *elements: join(elements, op.result.type),
    bits.ARRAY_INDEX: _array_index,
    bits.ARRAY_UPDATE: _array_update,
    bits.ARRAY_SLICE: _array_slice,
    bits.ARRAY_CONCAT: _array_concat,
    bits.ASSERT: _assert,
    **dict.fromkeys((bits.AFTER_ALL, bits.MIN_DELAY, bits.TRACE, bits.COVER), lambda *_: 0),
}
