"""Sorts short rows in shared memory, with a bitonic network.

Each key is packed above its position in one word, so the sort is stable and a comparison is one
step. A block takes one row, or several if they are short. Rows are padded to a power of two.
"""

from __future__ import annotations

from plait.backend.codegen.llvm import Val
from plait.backend.cuda.unit import THREADS, GpuKernelText, ThreadCode
from plait.index import ceil_div
from plait.ir import Kind, TensorType

_MOST_BYTES = 64 << 10  # Of shared memory, which every GPU from Ampere on can give a block.
_LEAST_WORDS = 4 * THREADS  # For each block, so that each thread has two pairs to compare.


def longest_row(keys: TensorType) -> int:
    """The most keys in a row that a block can sort."""
    return _MOST_BYTES // (2 * keys.element.dtype.itemsize)


def emit_argsort(keys: TensorType) -> GpuKernelText:
    """A kernel that gives the positions that sort each row.

    The kernel's buffers are the keys, of 32 or 64 bits, and then the `i64` positions.
    """
    length, bits = keys.shape[-1], keys.element.bits
    padded = 1 << (length - 1).bit_length()
    words, rows = max(padded, _LEAST_WORDS), keys.size // length
    code, word = ThreadCode(64), f"i{2 * bits}"
    code.reserve_large_shared(words * bits // 4)
    sign = 1 << bits - 1 if keys.element.kind is Kind.SIGNED else 0
    thread = code.thread.resize(32)

    def cell(n: Val) -> Val:
        return code.offset(code.large_shared, n, word)

    def place_of(n: Val) -> tuple[Val, Val, Val]:
        """A word's position in its row, its address in both buffers, and whether it is real."""
        row, position = code.divide(n.resize(64), padded)
        row += code.block_number * (words // padded)
        is_real = (row < code.length) & (position < length)
        return position, code.select(is_real, row * length + position, 0), is_real

    def load(n: Val) -> None:
        position, address, is_real = place_of(n)
        key = code.load_aligned(code.offset(code.buffer(0), address, f"i{bits}"), f"i{bits}")
        packed = (key ^ sign).resize(2 * bits) << bits | position.resize(2 * bits)
        code.store_aligned(code.select(is_real, packed, -1), cell(n))

    def store(n: Val) -> None:
        _, address, is_real = place_of(n)
        position = code.load_aligned(cell(n), word).resize(32).resize(64)
        with code.when(is_real):
            code.store_aligned(position, code.offset(code.buffer(1), address, "i64"))

    def exchange(distance: int, mask: int) -> None:
        """Order each pair of words whose numbers differ by the mask's bits."""

        def pair(n: Val) -> None:
            low = n + (n & -distance)
            cells = cell(low), cell(low ^ mask)
            found = [code.load_aligned(x, word) for x in cells]
            for x, choice in zip(cells, ("umin", "umax"), strict=True):
                code.store_aligned(code.intrinsic(choice, *found), x)

        code.loop(thread, words // 2, THREADS, pair, tight=True)
        code.barrier()

    code.loop(thread, words, THREADS, load, tight=True)
    code.barrier()
    for level in range((length - 1).bit_length()):  # Merges sorted runs of `2 ** level` words.
        exchange(1 << level, (2 << level) - 1)  # The second run is read backwards.
        for distance in (1 << n for n in reversed(range(level))):
            exchange(distance, distance)
    code.loop(thread, words, THREADS, store, tight=True)
    return code.done(ceil_div(rows, words // padded) * THREADS, rows)
