"""Rules that divide by a constant with a multiplication and a shift (Granlund and Montgomery)."""

from __future__ import annotations

from plait.dialects import bits
from plait.dialects.bits import constant, width
from plait.dialects.bits.layout import mask, signed, trailing_zeros
from plait.hardware.opt.builder import CircuitBuilder
from plait.ir import Op, Value
from plait.opt.rewrite import Rules

# In bits. The product has twice as many, and becomes an adder that wide for every third bit, so
# past this a divider is the smaller circuit, and LLVM takes seconds over the adders.
_WIDEST_DIVIDEND = 128


def reciprocal(divisor: int, largest: int) -> tuple[int, int]:
    """The least `factor` and `shift` with `x * factor >> shift == x // divisor` up to `largest`."""
    shift = 0
    while True:
        factor = (1 << shift) // divisor + 1
        # `factor` is too large by a little, which must never add up to one whole step.
        if (factor * divisor - (1 << shift)) * largest < 1 << shift:
            return factor, shift
        shift += 1


def unsigned_quotient(b: CircuitBuilder, op: Op) -> Value | None:
    value, divisor = op.operands[0], constant(op.operands[1])
    if divisor is None:
        return None
    if divisor == 0:
        return b.like(value, -1)
    if _needs_divider(value, divisor):
        return None
    value, divisor = b.shifted_right(value, trailing_zeros(divisor)), _odd_part(divisor)
    if divisor == 1:
        return value
    factor, shift = reciprocal(divisor, b.facts[value].unsigned.high)
    product = b.multiply(value, b.literal(factor, factor.bit_length()), width(value) + shift)
    return b.above(product, shift)


def signed_quotient(b: CircuitBuilder, op: Op) -> Value | None:
    value, number = op.operands[0], constant(op.operands[1])
    if number is None:
        return None
    wide, is_negative = width(value), b.sign(value)
    divisor = signed(number, wide)
    if divisor == 0:
        return b.choose(is_negative, b.like(value, 1 << wide >> 1), b.like(value, mask(wide - 1)))
    if _needs_divider(value, abs(divisor)):
        return None
    if _odd_part(abs(divisor)) == 1:  # A shift rounds down, so raise a negative number first.
        bias = b.choose(is_negative, b.like(value, abs(divisor) - 1), b.like(value, 0))
        quotient = b.shifted_right(b.apply(bits.ADD, value, bias), trailing_zeros(divisor), True)
    else:
        factor, shift = reciprocal(abs(divisor), max(map(abs, b.facts[value].signed)))
        product = b.multiply(value, b.literal(factor, factor.bit_length() + 1), wide + shift, True)
        quotient = b.apply(bits.ADD, b.above(product, shift), b.resize(is_negative, wide))
    return b.apply(bits.NEG, quotient) if divisor < 0 else quotient


def remainder(b: CircuitBuilder, op: Op) -> Value | None:
    value, divisor = op.operands
    number, is_signed = constant(divisor), op.kind is bits.SMOD
    if number is None:
        return None
    if number == 0:
        return divisor
    magnitude = abs(signed(number, width(value))) if is_signed else number
    if _needs_divider(value, magnitude):
        return None
    quotient = b.apply(bits.SDIV if is_signed else bits.UDIV, value, divisor)
    # The remainder is small, so only the low bits of the difference are needed.
    count = min((magnitude - 1).bit_length() + is_signed, width(value))
    difference = b.apply(bits.SUB, b.slice(value, 0, count), b.multiply(quotient, divisor, count))
    return b.resize(difference, width(value), is_signed)


def _needs_divider(value: Value, magnitude: int) -> bool:
    return width(value) > _WIDEST_DIVIDEND and _odd_part(magnitude) != 1


def _odd_part(number: int) -> int:
    return number >> trailing_zeros(number)


RULES: Rules[CircuitBuilder] = {
    bits.UDIV: [unsigned_quotient],
    bits.SDIV: [signed_quotient],
    **dict.fromkeys((bits.UMOD, bits.SMOD), (remainder,)),
}
