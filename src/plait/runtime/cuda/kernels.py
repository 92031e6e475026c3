"""Turns kernels into functions on the GPU, through the caches in memory and on disk."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import llvmlite

from plait.codegen.cuda import SYMBOL, THREADS, generate, ptx
from plait.errors import PlaitError
from plait.kernel.nodes import Kernel
from plait.runtime.cuda.device import Gpu
from plait.runtime.machine_code import MOST_FUNCTIONS, cached_code

# Puts some work on a stream, given the addresses of its instruction's buffers.
Enqueue = Callable[[Sequence[int], Any], None]

_MOST_BLOCKS = (1 << 31) - 1


@functools.lru_cache(512)
def launcher(gpu: Gpu, kernel: Kernel) -> Enqueue:
    text, blocks, length, buffers = generate(kernel)
    if blocks > _MOST_BLOCKS:
        raise PlaitError(f"a kernel needs {blocks:,} blocks of threads, more than CUDA can launch")
    function, grid, block = _function(gpu, text), (blocks,), (THREADS,)

    def launch(addresses: Sequence[int], stream: Any) -> None:
        function(grid, block, (length, *[addresses[n] for n in buffers]), stream=stream)

    return launch


@functools.lru_cache(MOST_FUNCTIONS)
def _function(gpu: Gpu, text: str) -> Any:
    """The driver compiles the PTX, so no CUDA compiler is needed."""
    maker = llvmlite.__version__, "ptx", gpu.capability
    key = hashlib.sha256(f"{maker}\n{text}".encode()).hexdigest()
    module = gpu.cupy.cuda.Module()
    module.load(cached_code(key, lambda: ptx(text, gpu.capability).encode()))
    return module.get_function(SYMBOL)
