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

from collections.abc import Sequence

from plait.codegen.cuda.unit import ThreadCode
from plait.codegen.llvm import Val

SIDE = 16  # A warp multiplies squares of this side.
PARTS, PART_BYTES = 3, 2
SUMS_EACH = 8  # How many of a square's sums each thread holds.

_SCALE = 2.0**16  # Brings float32's least bit up to bfloat16's.
_TERMS = ((2, 0), (0, 2), (1, 1), (1, 0), (0, 1), (0, 0))  # The smallest first.

Square = Sequence[Sequence[Val]]  # A thread's share: for each part, four words of two elements.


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


def load_square(code: ThreadCode, row: Val, is_transposed: bool) -> list[Val]:
    """One part of a square, from shared memory. Each thread points at a row of one quarter."""
    shared = code.emit(f"addrspacecast {row} to ptr addrspace(3)", "ptr addrspace(3)")
    name = f"ldmatrix.sync.aligned.m8n8.x4{'.trans' * is_transposed}.b16.p3"
    return _four_from(code, name, [shared], "i32")


def multiply(code: ThreadCode, left: Square, rights: Sequence[Square]) -> list[Val]:
    """This thread's sums in the products of one square with each of several.

    An instruction gives half a square. The halves take turns, so that none waits for its last term.
    """
    halves = [[part[n : n + 2] for part in right] for right in rights for n in (0, 2)]
    sums = [[code.constant(0, "float")] * 4 for _ in halves]
    for i, j in _TERMS:
        sums = [
            _four_from(code, "mma.m16n8k16.row.col.bf16", [*left[i], *half[j], *own], "float")
            for half, own in zip(halves, sums, strict=True)
        ]
    return [x for own in sums for x in own]


def _four_from(code: ThreadCode, name: str, arguments: Sequence[Val], scalar: str) -> list[Val]:
    results = code.call(f"llvm.nvvm.{name}", arguments, f"{{{', '.join([scalar] * 4)}}}")
    return [code.emit(f"extractvalue {results}, {n}", scalar) for n in range(4)]
