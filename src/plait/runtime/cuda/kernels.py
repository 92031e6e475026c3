"""Loads a GPU image's PTX, and launches it."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from plait.backend.codegen.object_code import MOST_FUNCTIONS
from plait.backend.image import GpuLaunch
from plait.runtime.cuda.device import Enqueue, Gpu

_MOST_SHARED_BYTES = 8  # `CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES`.


def launcher(gpu: Gpu, kernel: GpuLaunch) -> Enqueue:
    ptx, symbol, blocks, threads, shared_bytes, length, slots = kernel
    function, grid, block = _function(gpu, ptx, symbol, shared_bytes), (blocks,), (threads,)

    def launch(frame: Sequence[int], stream: Any) -> None:
        # CuPy passes each Python integer in 64 bits, as it would an address.
        function(grid, block, [length, *map(frame.__getitem__, slots)], shared_bytes, stream)

    return launch


@functools.lru_cache(MOST_FUNCTIONS)
def _function(gpu: Gpu, ptx: bytes, symbol: str, shared_bytes: int) -> Any:
    """The driver compiles the PTX, so no CUDA compiler is needed."""
    module = gpu.cupy.cuda.Module()
    module.load(ptx)
    function = module.get_function(symbol)
    if shared_bytes:
        gpu.cupy.cuda.driver.funcSetAttribute(function.ptr, _MOST_SHARED_BYTES, shared_bytes)
    return function
