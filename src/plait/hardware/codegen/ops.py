"""LLVM IR for the ops on bits that remain after lowering.

A value of `n` bits is held, zero-extended, in the smallest machine integer that fits, so that
vectors of it are vectors that the processor has.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence

from plait.backend.codegen.llvm import Val
from plait.dialects import bits
from plait.dialects.bits import width
from plait.dialects.bits.columns import container_bits
from plait.dialects.bits.layout import mask
from plait.ir import Op, OpDef

# Takes the op and its operands. The result may be of any integer type, and have stray high bits.
Lowering = Callable[..., Val]

_MOST_ARMS_IN_REGISTERS = 16


def contained(value: Val, count: int) -> Val:
    """The low `count` bits, in their container."""
    resized = value.resize(container_bits(count))
    return resized if count >= min(value.bits, resized.bits) else resized & _all(resized, count)


def constant(like: Val, number: int) -> Val:
    """Written in hexadecimal when it is wide, since Python will not print long decimals."""
    if like.bits <= 64:
        return like.like(number)
    return Val(like.code, f"u0x{number & mask(like.bits):X}", like.scalar)


def _all(like: Val, count: int) -> Val:
    return constant(like, mask(count))


def sign_extended(value: Val, count: int) -> Val:
    spare = value.bits - max(count, 1)
    return value.code.binary("ashr", value << spare, spare) if spare else value


def _signed_operands(op: Op, operands: Sequence[Val]) -> list[Val]:
    return list(map(sign_extended, operands, map(width, op.operands)))


def _folded(function: Callable[[Val, Val], Val]) -> Lowering:
    return lambda op, *operands: functools.reduce(function, operands)


def _multiply(op: Op, *operands: Val) -> Val:
    is_signed, wide = op.kind is bits.SMUL, container_bits(width(op.result))
    left, right = _signed_operands(op, operands) if is_signed else operands
    return left.resize(wide, is_signed) * right.resize(wide, is_signed)


def _divide(op: Op, *operands: Val) -> Val:
    is_signed, count = op.kind in (bits.SDIV, bits.SMOD), width(op.result)
    dividend, divisor = _signed_operands(op, operands) if is_signed else operands
    code, is_zero = dividend.code, divisor.eq(0)
    traps = is_zero | divisor.eq(-1) if is_signed else is_zero  # The most negative over -1 does.
    divisor = code.select(traps, divisor.like(1), divisor)
    if count <= 64:
        result = code.binary(bits.mnemonic(op.kind).replace("mod", "rem"), dividend, divisor)
    else:  # LLVM would call a library that the process may not have.
        result = _long_division(dividend, divisor, is_signed)[op.kind in (bits.UMOD, bits.SMOD)]
    if op.kind is bits.SDIV:
        limit = _all(result, count - 1) + (dividend < 0).resize(result.bits)
        return code.select(traps, code.select(is_zero, limit, -dividend), result)
    return code.select(is_zero, result.like(-1), result) if op.kind is bits.UDIV else result


def _long_division(dividend: Val, divisor: Val, is_signed: bool) -> tuple[Val, Val]:
    """The quotient and the remainder, a bit at a time."""
    code, count = dividend.code, dividend.bits
    if is_signed:
        magnitudes = [code.select(x < 0, -x, x) for x in (dividend, divisor)]
        quotient, remainder = _long_division(magnitudes[0], magnitudes[1], False)
        quotient = code.select((dividend ^ divisor) < 0, -quotient, quotient)
        return quotient, code.select(dividend < 0, -remainder, remainder)

    def step(_: Val, pending: Val, remainder: Val) -> list[Val]:
        """Bits of the dividend leave `pending` at the top, as those of the quotient enter."""
        remainder = remainder << 1 | pending >> (count - 1)
        fits = code.compare("uge", remainder, divisor)
        return [
            pending << 1 | fits.resize(count),
            code.select(fits, remainder - divisor, remainder),
        ]

    quotient, remainder = code.loop(0, count, 1, step, [dividend, dividend.like(0)])
    return quotient, remainder


def clamped(value: Val, most: int, to: int) -> Val:
    """`min(value, most)`, as an integer of `to` bits."""
    if most < mask(value.bits):
        value = value.code.intrinsic("umin", value, most)
    return value.resize(to)


def _shift(op: Op, value: Val, places: Val) -> Val:
    count, code = width(op.result), value.code
    safe = clamped(places, count - 1, value.bits)
    if op.kind is bits.SHRA:
        return code.binary("ashr", sign_extended(value, count), safe)
    shifted = value << safe if op.kind is bits.SHLL else value >> safe
    if mask(width(op.operands[1])) < count:
        return shifted
    return code.select(code.compare("ult", places, count), shifted, 0)


def _concat(op: Op, *parts: Val) -> Val:
    position, wide, pieces = width(op.result), container_bits(width(op.result)), []
    for part, operand in zip(parts, op.operands, strict=True):
        position -= width(operand)
        pieces.append(part.resize(wide) << position)
    return functools.reduce(operator.or_, pieces)


def _reversed(value: Val, count: int) -> Val:
    return value.code.intrinsic("bitreverse", value) >> (value.bits - count)


def _one_hot(op: Op, value: Val) -> Val:
    count = width(op.operands[0])
    value = value.resize(container_bits(count + 1))
    if op["lsb_prio"]:
        winner = value & -value
    else:
        mirrored = _reversed(value, count)
        winner = _reversed(mirrored & -mirrored, count)
    return value.code.select(value.eq(0), constant(value, 1 << count), winner)


def _is_set(value: Val, position: int) -> Val:
    return (value & constant(value, 1 << position)).ne(0)


def _sel(op: Op, selector: Val, *arms: Val) -> Val:
    code, last = selector.code, len(arms) - 1
    if len(arms) > _MOST_ARMS_IN_REGISTERS:
        return _look_up(op, clamped(selector, last, 32), arms)
    index, level = clamped(selector, last, selector.bits), list(arms)
    for position in range(last.bit_length()):
        is_odd = _is_set(index, position)
        pairs = [level[i : i + 2] for i in range(0, len(level), 2)]
        level = [code.select(is_odd, pair[-1], pair[0]) for pair in pairs]
    return level[0]


def _look_up(op: Op, index: Val, arms: Sequence[Val]) -> Val:
    """Read one arm from memory: a constant table, or a copy of the arms on the stack."""
    code, scalar, lanes = index.code, arms[0].scalar, index.lanes
    size = arms[0].bits // 8
    numbers = [n for n in map(bits.constant, op.operands[1:]) if n is not None]
    if len(numbers) == len(arms) and size <= 8:
        table = code.table(code.fresh("table"), numbers, scalar)
        return code.load(code.offset(table, index, scalar), scalar, lanes)
    copy = code.stack(len(arms) * lanes * size)
    for position, arm in enumerate(arms):
        code.store(arm, code.offset(copy, position * lanes * size))
    offsets = (index * lanes + code.vector(range(lanes), "i32")) * size
    return code.load(code.offset(copy, offsets), scalar, lanes)


def _priority_sel(op: Op, selector: Val, *arms: Val) -> Val:
    result = arms[-1]
    for position in reversed(range(len(arms) - 1)):
        result = selector.code.select(_is_set(selector, position), arms[position], result)
    return result


def _one_hot_sel(op: Op, selector: Val, *arms: Val) -> Val:
    chosen = [selector.code.select(_is_set(selector, i), arm, 0) for i, arm in enumerate(arms)]
    return functools.reduce(operator.or_, chosen)


def _sign_ext(op: Op, value: Val) -> Val:
    extended = sign_extended(value, width(op.operands[0]))
    return extended.resize(container_bits(width(op.result)), signed=True)


LOWERINGS: dict[OpDef, Lowering] = {
    bits.NOT: lambda op, x: ~x,
    bits.AND: _folded(operator.and_),
    bits.OR: _folded(operator.or_),
    bits.XOR: _folded(operator.xor),
    bits.XOR_REDUCE: lambda op, x: x.code.intrinsic("ctpop", x),
    bits.NEG: lambda op, x: -x,
    bits.ADD: _folded(operator.add),
    bits.SUB: _folded(operator.sub),
    **dict.fromkeys((bits.UMUL, bits.SMUL), _multiply),
    **dict.fromkeys(bits.DIVISIONS, _divide),
    bits.EQ: lambda op, x, y: x.eq(y),
    bits.ULT: lambda op, x, y: x.code.compare("ult", x, y),
    bits.SLT: lambda op, *sides: functools.reduce(operator.lt, _signed_operands(op, sides)),
    **dict.fromkeys(bits.SHIFTS, _shift),
    bits.SIGN_EXT: _sign_ext,
    bits.BIT_SLICE: lambda op, x: x >> op["start"],
    bits.CONCAT: _concat,
    bits.REVERSE: lambda op, x: _reversed(x, width(op.result)),
    bits.ONE_HOT: _one_hot,
    bits.SEL: _sel,
    bits.PRIORITY_SEL: _priority_sel,
    bits.ONE_HOT_SEL: _one_hot_sel,
    bits.GATE: _one_hot_sel,
}
