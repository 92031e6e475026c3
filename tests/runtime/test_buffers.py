import numpy as np
import pytest

from plait import PlaitError
from plait.runtime import buffers

FLOAT = np.dtype(np.float32)


def test_memory_is_aligned_and_reused_only_after_its_last_view():
    first = buffers.empty((123_457,), FLOAT)
    address, view = first.ctypes.data, first[5:]
    assert address % 64 == 0
    del first
    other = buffers.empty((123_457,), FLOAT)
    assert other.ctypes.data != address
    del view
    assert buffers.empty((123_456,), FLOAT).ctypes.data == address


def test_idle_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(buffers, "_pool", buffers._Pool(1 << 20))
    for size in range(20_000, 200_000, 10_000):
        buffers.empty((size,), FLOAT)
        assert 0 < sum(map(len, buffers._pool.idle.values())) <= 1 << 20


def test_an_impossible_allocation_is_an_error():
    with pytest.raises(PlaitError, match="cannot allocate") as caught:
        buffers.empty((10**7, 10**7), FLOAT)
    assert isinstance(caught.value, MemoryError)
