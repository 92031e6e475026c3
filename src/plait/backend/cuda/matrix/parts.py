"""Products of float32 on tensor cores, which multiply only narrower numbers.

A float32 has 24 bits and a bfloat16 has 8, so each factor is exactly the sum of three *parts*:

    a = a0 + a1 + a2        a * b = a0 b0 + (a0 b1 + a1 b0) + (a0 b2 + a1 b1 + a2 b0) + ...

The three terms left out are under a quarter of a unit in the product's last place, and are zero
whenever the product is exact. Six products on tensor cores still take less time than one without.

Three things are hard. A tensor core truncates its sum, so it sums only one short step, and the
steps are added outside it. The last part of a tiny number would underflow, so factors are first
scaled up. And an infinity's parts are NaN, so the caller must redo any sum that is not finite.
"""

from __future__ import annotations

from plait.backend.codegen.llvm import Val
from plait.backend.cuda.unit import ThreadCode

PARTS, PART_BYTES = 3, 2
TERMS = ((2, 0), (0, 2), (1, 1), (1, 0), (0, 1), (0, 0))  # Pairs of parts, the smallest first.

_SCALE = 2.0**16  # Brings float32's least bit up to bfloat16's.


def split(code: ThreadCode, first: Val, second: Val) -> list[Val]:
    """For each part, a word that holds that part of two neighbouring elements."""
    first, second, words = first * _SCALE, second * _SCALE, []
    while True:
        pair = code.call("llvm.nvvm.ff2bf16x2.rn", [second, first], "bfloat", 2)
        words.append(word := code.emit(f"bitcast {pair} to i32", "i32"))
        if len(words) == PARTS:
            return words
        first -= (word << 16).reinterpret("float")
        second -= (word & -(1 << 16)).reinterpret("float")


def unscaled(total: Val) -> Val:
    return total * _SCALE**-2
