"""Aligned arrays whose memory is recycled, since touching fresh pages costs more than a kernel."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.errors import OutOfMemoryError
from plait.system import memory_bytes

ALIGNMENT = 64
SMALL_BYTES = 16 << 10  # Below this, NumPy's own allocator is quicker and alignment matters little.
IDLE_LIMIT = min(512 << 20, memory_bytes() // 16)  # The most bytes kept for reuse.
_IDLE_BLOCKS = 256

Block = tuple[NDArray[np.uint8], int]  # The memory, and its first aligned address.


class _Pool:
    """Idle blocks, oldest first.

    It takes no lock, because the collector may return a block in the middle of any step here.
    Each change is one operation on a dict, and whoever pops a block owns it.
    """

    def __init__(self) -> None:
        self.idle: dict[int, Block] = {}
        self._sizes: dict[int, int] = {}

    def take(self, nbytes: int) -> Block:
        # The block returned last is the likeliest to be in a cache still.
        for address, size in reversed(self._sizes.copy().items()):
            if size == nbytes and (block := self._pop(address)):
                return block
        memory = np.empty(nbytes, np.uint8)
        return memory, -(-memory.ctypes.data // ALIGNMENT) * ALIGNMENT

    def give(self, block: Block) -> None:
        memory, address = block
        if memory.size > IDLE_LIMIT:
            return
        self.idle[address], self._sizes[address] = block, memory.size
        while len(sizes := self._sizes.copy()) > _IDLE_BLOCKS or sum(sizes.values()) > IDLE_LIMIT:
            self._pop(next(iter(sizes)))

    def _pop(self, address: int) -> Block | None:
        return self.idle.pop(address) if self._sizes.pop(address, 0) else None


_pool = _Pool()


class _Lease:
    """The base of an array and of all its views. When the last one goes, the block is idle."""

    __slots__ = ("__array_interface__", "_block", "_give")

    def __init__(self, block: Block, nbytes: int) -> None:
        self._block, self._give = block, _pool.give
        self.__array_interface__ = {"data": (block[1], False), "shape": (nbytes,), "typestr": "|u1"}

    def __del__(self) -> None:
        self._give(self._block)


def empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """A C-contiguous array with arbitrary contents."""
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes < SMALL_BYTES:
        return np.empty(shape, dtype)
    try:
        if nbytes > IDLE_LIMIT and nbytes > memory_bytes():
            raise MemoryError
        block = _pool.take(_size_class(nbytes) + ALIGNMENT)
    except MemoryError:
        message = f"cannot allocate {nbytes / 2**30:,.1f} GiB for an array of shape {shape}"
        raise OutOfMemoryError(message) from None
    return np.ndarray(shape, dtype, np.asarray(_Lease(block, nbytes)))


def _size_class(nbytes: int) -> int:
    """Round up by at most 3%, so that arrays of nearly equal size share blocks."""
    step = 1 << (nbytes.bit_length() - 6)
    return -(-nbytes // step) * step


def idle_bytes() -> int:
    return sum(memory.size for memory, _ in _pool.idle.copy().values())
