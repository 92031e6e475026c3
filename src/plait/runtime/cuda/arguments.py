"""Brings a program's arguments to the GPU."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from plait.backend.cuda import WIDEST_ACCESS
from plait.index import ceil_div
from plait.runtime.cuda.device import Gpu

MOST_PACKED_BYTES = 256  # Of one argument.


class Packed:
    """A home on the GPU for small arguments from the host, such as Python's numbers.

    They travel in one copy, and only if they have changed. Their addresses never do, so a graph
    can be replayed with a new learning rate.
    """

    def __init__(self, gpu: Gpu, sizes: dict[int, int]) -> None:
        """`sizes` has each one's bytes, by its position. Needs the GPU to be active."""
        self._gpu, self._positions = gpu, list(sizes)
        padded = [ceil_div(nbytes, WIDEST_ACCESS) * WIDEST_ACCESS for nbytes in sizes.values()]
        self._format = struct.Struct("".join(f"{nbytes}s" for nbytes in padded))
        self._memory = gpu.allocate(self._format.size)
        starts = np.cumsum([0, *padded]).tolist()
        self.addresses = {n: self._memory.ptr + x for n, x in zip(sizes, starts, strict=False)}
        self._held: list[bytes] = []

    def send(self, arguments: Sequence[Any]) -> None:
        """Work that is already queued still sees the old values, since the copy follows it."""
        wanted = [arguments[n].tobytes() for n in self._positions]
        if wanted != self._held:
            self._held = []
            packed = np.frombuffer(self._format.pack(*wanted), np.uint8)
            self._gpu.write(self._memory.ptr, packed, may_be_pinned=False)
            self._held = wanted
