"""Aligned arrays whose memory is recycled, since touching fresh pages costs more than a kernel."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.backend.abi import ALIGNMENT
from plait.errors import OutOfMemoryError
from plait.index import ceil_div
from plait.system import memory_bytes

_SMALL_BYTES = 16 << 10  # Below this, NumPy's allocator is quicker and alignment matters little.

Block = tuple[NDArray[np.uint8], int]  # The memory, and its first aligned address.


class _Pool:
    """Idle blocks, oldest first.

    It takes no lock, because the collector may return a block in the middle of any step here.
    Each change is one operation on a dict, and whoever pops a block owns it.
    """

    def __init__(self, most_bytes: int, most_blocks: int = 256) -> None:
        # Not constants of the module, since an array may outlive those when Python ends.
        self.most_bytes, self.most_blocks = most_bytes, most_blocks
        self.idle: dict[int, NDArray[np.uint8]] = {}  # By first aligned address.

    def take(self, nbytes: int) -> Block:
        # The block returned last is the likeliest to be in a cache still.
        for address, memory in reversed(self.idle.copy().items()):
            if len(memory) == nbytes and self.idle.pop(address, None) is memory:
                return memory, address
        memory = np.empty(nbytes, np.uint8)
        return memory, ceil_div(memory.ctypes.data, ALIGNMENT) * ALIGNMENT

    def give(self, memory: NDArray[np.uint8], address: int) -> None:
        if len(memory) > self.most_bytes:
            return
        self.idle[address] = memory
        while self._is_over(idle := self.idle.copy()):
            self.idle.pop(next(iter(idle)), None)

    def _is_over(self, idle: dict[int, NDArray[np.uint8]]) -> bool:
        return len(idle) > self.most_blocks or sum(map(len, idle.values())) > self.most_bytes


_pool = _Pool(min(512 << 20, memory_bytes() // 16))


class _Lease:
    """The base of an array and of all its views. When the last one goes, the block is idle."""

    __slots__ = ("__array_interface__", "_block", "_give")

    def __init__(self, block: Block, nbytes: int) -> None:
        self._block, self._give = block, _pool.give
        self.__array_interface__ = {"data": (block[1], False), "shape": (nbytes,), "typestr": "|u1"}

    def __del__(self) -> None:
        self._give(*self._block)


def empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """A C-contiguous array with arbitrary contents."""
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes < _SMALL_BYTES:
        return np.empty(shape, dtype)
    try:
        if nbytes > memory_bytes():
            raise MemoryError
        block = _pool.take(_size_class(nbytes) + ALIGNMENT)
    except MemoryError:
        message = f"cannot allocate {nbytes / 2**30:,.1f} GiB for an array of shape {shape}"
        raise OutOfMemoryError(message) from None
    return np.ndarray(shape, dtype, np.asarray(_Lease(block, nbytes)))


def _size_class(nbytes: int) -> int:
    """Round up by at most 3%, so that arrays of nearly equal size share blocks."""
    step = 1 << (nbytes.bit_length() - 6)
    return ceil_div(nbytes, step) * step
