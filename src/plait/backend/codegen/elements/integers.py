"""Integer ops. Where LLVM leaves a result undefined, these give XLA's."""

from __future__ import annotations

from plait.backend.codegen.elements.intrinsics import any_lane, select
from plait.backend.codegen.llvm import Val
from plait.ir import ElementType, Kind

_PREDICATES = {"LT": "lt", "LE": "le", "GT": "gt", "GE": "ge"}


def is_signed(element: ElementType) -> bool:
    return element.kind is Kind.SIGNED


def limits(element: ElementType) -> tuple[int, int]:
    count = 1 << element.bits
    return (-count // 2, count // 2 - 1) if is_signed(element) else (0, count - 1)


def zero_extend(x: Val, bits: int) -> Val:
    """The low `bits` bits of `x`, read as unsigned."""
    return x if bits == x.bits else x & ((1 << bits) - 1)


def sign_extend(x: Val, bits: int) -> Val:
    spare = x.bits - bits
    return x.code.binary("ashr", x << spare, spare) if spare else x


def wrap(x: Val, element: ElementType) -> Val:
    """Bring a type that is narrower than its register back into range."""
    return (sign_extend if is_signed(element) else zero_extend)(x, element.bits)


def compare(direction: str, x: Val, y: Val, signed: bool) -> Val:
    if direction in _PREDICATES:
        return x.code.compare(("s" if signed else "u") + _PREDICATES[direction], x, y)
    return x.eq(y) if direction == "EQ" else x.ne(y)


def maximum(element: ElementType, x: Val, y: Val) -> Val:
    return x.code.intrinsic("smax" if is_signed(element) else "umax", x, y)


def minimum(element: ElementType, x: Val, y: Val) -> Val:
    return x.code.intrinsic("smin" if is_signed(element) else "umin", x, y)


def absolute(element: ElementType, x: Val) -> Val:
    return x.code.intrinsic("abs", x, flags=[False]) if is_signed(element) else x


def sign(element: ElementType, x: Val) -> Val:
    capped = minimum(element, x, x.like(1))
    return maximum(element, capped, x.like(-1)) if is_signed(element) else capped


def population_count(element: ElementType, x: Val) -> Val:
    return x.code.intrinsic("ctpop", zero_extend(x, element.bits))


def count_leading_zeros(element: ElementType, x: Val) -> Val:
    count = x.code.intrinsic("ctlz", zero_extend(x, element.bits), flags=[False])
    return count - (x.bits - element.bits)


def multiply_high(element: ElementType, x: Val, y: Val) -> Val:
    """The upper half of the full product."""
    wide_x, wide_y = (v.resize(2 * x.bits, is_signed(element)) for v in (x, y))
    return ((wide_x * wide_y) >> element.bits).resize(x.bits)


# Shifts. An amount is unsigned, and one that is too large shifts every bit out. LLVM folds the
# guards away when the amount is a constant.


def shift_left(element: ElementType, x: Val, amount: Val) -> Val:
    return select(x.code.compare("ult", amount, element.bits), x << amount, 0)


def shift_right_logical(element: ElementType, x: Val, amount: Val) -> Val:
    shifted = zero_extend(x, element.bits) >> amount
    return select(x.code.compare("ult", amount, element.bits), shifted, 0)


def shift_right_arithmetic(element: ElementType, x: Val, amount: Val) -> Val:
    amount = x.code.intrinsic("umin", amount, element.bits - 1)
    return x.code.binary("ashr", sign_extend(x, element.bits), amount)


# Division. Dividing by zero gives all ones and leaves `x`; the one overflow wraps.


def divide(element: ElementType, x: Val, y: Val) -> Val:
    return select(y.eq(0), -1, _quotient(element, x, y))


def remainder(element: ElementType, x: Val, y: Val) -> Val:
    return x - _quotient(element, x, y) * y


def _quotient(element: ElementType, x: Val, y: Val) -> Val:
    """The truncated quotient, or `x` where `y` is zero."""
    signed, trivial = is_signed(element), y.eq(0)
    if signed:
        trivial |= y.eq(-1) & x.eq(limits(element)[0])
    y = select(trivial, 1, y)

    def lane_by_lane() -> list[Val]:
        return [x.code.binary("sdiv" if signed else "udiv", x, y)]

    if x.lanes == 1:
        return lane_by_lane()[0]
    if x.bits < 64:
        return _quotient_by_floats(x, y, signed)
    large = any_lane(x.code.compare("uge", absolute(element, x), 2**52))
    return x.code.either(large, lane_by_lane, lambda: [_quotient_by_floats(x, y, signed)])[0]


def _quotient_by_floats(x: Val, y: Val, signed: bool) -> Val:
    """The truncated quotient, computed in floats.

    No vector unit divides integers, but a float with a bit to spare truncates exactly.
    """
    scalar = "double" if x.bits >= 32 else "float"
    a, b = (v.cast("sitofp" if signed else "uitofp", scalar) for v in (x, y))
    opcode = "fptoui" if x.bits == 32 and not signed else "fptosi"
    return (a / b).cast(opcode, f"i{max(32, x.bits)}").resize(x.bits)


def divide_by_constant(element: ElementType, x: Val, divisor: int) -> Val:
    """The truncated quotient, for which LLVM finds a multiplication."""
    if divisor in (0, -1):
        return -x if divisor else x.like(-1)
    return x.code.binary("sdiv" if is_signed(element) else "udiv", x, divisor)


def remainder_by_constant(element: ElementType, x: Val, divisor: int) -> Val:
    if divisor in (0, -1):
        return x.like(0) if divisor else x
    return x.code.binary("srem" if is_signed(element) else "urem", x, divisor)


# Powers


def power(element: ElementType, x: Val, y: Val) -> Val:
    """`x ** y`, wrapping. A negative power truncates to zero, unless the base is 1 or -1."""

    def square_and_multiply(total: Val, base: Val, rest: Val) -> list[Val]:
        return [select((rest & 1).ne(0), total * base, total), base * base, rest >> 1]

    signed = is_signed(element)
    start = [x.like(1), x, select(y < 0, y & 1, y) if signed else y]
    total = x.code.repeat(start, lambda *state: any_lane(state[2].ne(0)), square_and_multiply)[0]
    return select((y < 0) & x.ne(1) & x.ne(-1), 0, total) if signed else total


def power_by_constant(element: ElementType, x: Val, exponent: int) -> Val:
    return power(element, x, x.like(exponent)) if exponent < 0 else repeated_product(x, exponent)


def repeated_product(x: Val, count: int) -> Val:
    """`x ** count` by squaring, for integers or floats."""
    total = x if count else x.like(1)
    for bit in f"{count:b}"[1:]:
        total = total * total * x if bit == "1" else total * total
    return total
