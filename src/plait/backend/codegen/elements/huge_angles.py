"""Payne and Hanek's exact reduction of a huge angle by quarter turns.

Few programs ever run it, so it is one small scalar function that all of a module's sines share.
"""

from __future__ import annotations

import math

from plait.backend.codegen.elements.coefficients import TWO_OVER_PI
from plait.backend.codegen.elements.intrinsics import as_bits, as_float, flip_sign
from plait.backend.codegen.llvm import Code, Val

_FUNCTION = "reduce_huge_angles"
_WINDOW = 192  # Bits of 2 / pi that one angle needs: higher ones only add whole turns.
_FRACTION_BITS = 4 * len(TWO_OVER_PI)
_EIGHTH_TURN = 0xC90FDAA22168C235  # pi / 4 * 2^64


def reduce_huge_lanes(size: Val, limit: float, r: Val, quadrant: Val) -> tuple[Val, Val]:
    """`r` and `quadrant`, recomputed in the lanes where `size` is above `limit`."""
    code, wide = size.code, size.cast("fpext", "double")
    angles, quadrants = (_reduce_one if size.lanes == 1 else _reduce_each)(wide)
    huge = (size > limit) & (size < math.inf)
    return (
        code.select(huge, angles.cast("fptrunc", r.scalar), r),
        code.select(huge, quadrants.resize(r.bits), quadrant),
    )


def _reduce_each(size: Val) -> tuple[Val, Val]:
    code, lanes = size.code, size.lanes
    angles, quadrants = code.stack(8 * lanes), code.stack(8 * lanes)
    code.store(size, angles)

    def reduce_lane(lane: Val) -> None:
        place = code.offset(angles, lane, "double")
        r, quadrant = _reduce_one(code.load(place, "double"))
        code.store(r, place)
        code.store(quadrant, code.offset(quadrants, lane, "i64"))

    code.loop(0, lanes, 1, reduce_lane)
    return code.load(angles, "double", lanes), code.load(quadrants, "i64", lanes)


def _reduce_one(size: Val) -> tuple[Val, Val]:
    if _FUNCTION not in size.code.globals:
        _define(size.code)
    both = size.code.call(_FUNCTION, [size], "i128")
    return as_float(both.resize(64)), (both >> 64).resize(64)


def _define(module: Code) -> None:
    code = Code(_FUNCTION, module.features)
    r, quadrant = _reduce(code.parameter("double"))
    module.globals.update(code.globals)
    code.globals.clear()
    text = code.finish(as_bits(r).resize(128) | quadrant.resize(128) << 64)
    text = text.replace("define ", "define internal ")
    module.globals[_FUNCTION] = text.replace(" nounwind ", " nounwind cold noinline optnone ")


def _reduce(size: Val) -> tuple[Val, Val]:
    """An angle as a remainder and a count of quarter turns.

    For a double of at least 1. Any other gives nonsense, but reads only inside the table.
    """
    code, bits = size.code, as_bits(size)
    exponent = code.intrinsic("umax", (bits >> 52) & 0x7FF, 1023) - (1023 + 52)
    mantissa = (bits & ((1 << 52) - 1)) | (1 << 52)
    # The window's lowest bit, placed so that the product's top two bits count quarter turns.
    lowest = (_FRACTION_BITS - _WINDOW + 2) - exponent
    byte = (lowest + 7) >> 3
    digits = bytes.fromhex(TWO_OVER_PI)[::-1] + bytes(8)
    window = code.load(code.offset(code.table("two_over_pi", digits, "i8"), byte), f"i{_WINDOW}")
    turns = window * (mantissa << (byte * 8 - lowest)).resize(_WINDOW)
    quadrant = ((turns >> (_WINDOW - 3)).resize(64) + 1) >> 1
    return _to_radians((turns >> (_WINDOW - 2 - 128)).resize(128)), quadrant


def _to_radians(fraction: Val) -> Val:
    """A signed 128-bit fraction of a quarter turn, rounded once."""
    code = fraction.code
    size = code.intrinsic("abs", fraction, flags=[False]) | 1
    zeros = code.intrinsic("ctlz", size, flags=[False])
    leading = ((((size << zeros) >> 64) * _EIGHTH_TURN) >> 65).resize(64)
    unit = as_float(((1023 - 62) - zeros.resize(64)) << 52)
    return flip_sign(leading.cast("sitofp", "double") * unit, (fraction >> 64).resize(64))
