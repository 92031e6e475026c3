"""Circular functions and their inverses, for `float` and `double`."""

from __future__ import annotations

import math

from plait.backend.codegen.elements.coefficients import ASIN, ATAN, COS, SIN, TAN
from plait.backend.codegen.elements.exponentials import odd_series
from plait.backend.codegen.elements.huge_angles import reduce_huge_lanes
from plait.backend.codegen.elements.intrinsics import (
    absolute,
    any_lane,
    as_bits,
    copy_sign,
    flip_sign,
    format_of,
    fused,
    multiply_add,
    polynomial,
    quick_sqrt,
    select,
    sign_bit,
)
from plait.backend.codegen.elements.pairs import ordered_sum
from plait.backend.codegen.llvm import Val

# pi / 2 as a sum of three floats.
_QUARTER_TURN = {
    32: (1.5707963705062866, -4.371138828673793e-08, -1.7151245100058819e-15),
    64: (1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33),
}
_HUGE = {32: 2.0**16, 64: 2.0**40}  # Up to here, those three are enough.


def _reduce(size: Val) -> tuple[Val, Val]:
    """`r` within pi / 4 and an integer `q`, such that `size` is `q pi / 2 + r` plus whole turns."""
    rounder = format_of(size).rounder
    shifted = multiply_add(size, 2 / math.pi, rounder)
    n, r, quadrant = shifted - rounder, size, as_bits(shifted)
    for part in _QUARTER_TURN[size.bits]:
        r = fused(n, -part, r)
    limit = _HUGE[size.bits]
    r, quadrant = size.code.either(
        any_lane(size > limit),
        lambda: reduce_huge_lanes(size, limit, r, quadrant),
        lambda: (r, quadrant),
    )
    return r, quadrant


def sine_in_quadrant(r: Val, quadrant: Val) -> Val:
    """`sin(quadrant pi / 2 + r)`."""
    square = r * r
    cosine = multiply_add(square, polynomial(square, COS[r.bits]), 1.0)
    value = select((quadrant & 1).ne(0), cosine, odd_series(r, SIN, square))
    return flip_sign(value, quadrant << (r.bits - 2))


def sin(x: Val) -> Val:
    return flip_sign(sine_in_quadrant(*_reduce(absolute(x))), as_bits(x))


def cos(x: Val) -> Val:
    r, quadrant = _reduce(absolute(x))
    return sine_in_quadrant(r, quadrant + 1)


def sin_and_cos(x: Val) -> tuple[Val, Val]:
    r, quadrant = _reduce(absolute(x))
    return flip_sign(sine_in_quadrant(r, quadrant), as_bits(x)), sine_in_quadrant(r, quadrant + 1)


def tan(x: Val) -> Val:
    r, quadrant = _reduce(absolute(x))
    square = r * r
    value = ordered_sum(r, r * square * polynomial(square, TAN[r.bits]))
    inverse = -1.0 / value.high
    inverse = multiply_add(inverse * inverse, value.low, inverse)
    return flip_sign(select((quadrant & 1).ne(0), inverse, value.high), as_bits(x))


def _quarter_turns_plus(turns: Val, angle: Val) -> Val:
    """`turns pi / 2 + angle`, counting what pi / 2 lost in rounding."""
    high, low, _ = _QUARTER_TURN[angle.bits]
    return multiply_add(turns, high, multiply_add(turns, low, angle))


def _folded_asin(x: Val) -> tuple[Val, Val]:
    """Whether `|x|` is small, and its asin if so; otherwise half of its acos."""
    size = absolute(x)
    small = size < 0.5
    square = select(small, size * size, multiply_add(size, -0.5, 0.5))
    return small, odd_series(select(small, size, quick_sqrt(square)), ASIN, square)


def asin(x: Val) -> Val:
    small, angle = _folded_asin(x)
    high, low, _ = _QUARTER_TURN[x.bits]
    return copy_sign(select(small, angle, multiply_add(angle, -2.0, high) + low), x)


def acos(x: Val) -> Val:
    small, angle = _folded_asin(x)
    turns = select(small, 1.0, select(x < 0, x.like(2), 0.0))
    return _quarter_turns_plus(turns, flip_sign(select(small, -angle, angle + angle), as_bits(x)))


def atan(x: Val) -> Val:
    size = absolute(x)
    steep = size > 1
    angle = odd_series(select(steep, 1.0 / size, size), ATAN)
    return copy_sign(select(steep, _quarter_turns_plus(x.like(1), -angle), angle), x)


def atan2(y: Val, x: Val) -> Val:
    rise, run = absolute(y), absolute(x)
    steep, leftwards = rise > run, sign_bit(x)
    slope = select(steep, run, rise) / select(steep, rise, run)
    slope = select(rise.eq(run), select(run.eq(0), run, 1.0), slope)  # Two zeros or infinities.
    angle = odd_series(slope, ATAN)
    turns = select(steep, 1.0, select(leftwards, x.like(2), 0.0))
    return copy_sign(_quarter_turns_plus(turns, select(steep ^ leftwards, -angle, angle)), y)
