"""Turns kernels into functions on the GPU, through the caches in memory and on disk."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Sequence
from typing import Any

import llvmlite

from plait.backend.cuda import SYMBOL, THREADS, GpuKernelText, generate, ptx
from plait.backend.cuda.unit import AMPERE, HOPPER, LATER
from plait.backend.kernel.nodes import Kernel
from plait.errors import PlaitError
from plait.runtime.cuda.device import Enqueue, Gpu
from plait.runtime.machine_code import MOST_FUNCTIONS, cached_code

_MOST_BLOCKS = (1 << 31) - 1
_MOST_SHARED_BYTES = 8  # `CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES`.

kernel_text = functools.lru_cache(512)(generate)


def architecture_of(gpu: Gpu) -> str:
    return HOPPER if gpu.capability == 90 else LATER if gpu.capability > 90 else AMPERE


def kernel_launcher(gpu: Gpu, kernel: Kernel, slots: Sequence[int]) -> Enqueue:
    return launcher(gpu, kernel_text(kernel, architecture_of(gpu)), slots)


def launcher(gpu: Gpu, code: GpuKernelText, slots: Sequence[int]) -> Enqueue:
    """`slots` has the slot of each of the kernel's buffers."""
    text, blocks, length, buffers, shared_bytes = code
    if blocks > _MOST_BLOCKS:
        raise PlaitError(f"a kernel needs {blocks:,} blocks of threads, more than CUDA can launch")
    function, grid, block = _function(gpu, text, shared_bytes), (blocks,), (THREADS,)
    used = [slots[number] for number in buffers]

    def launch(frame: Sequence[int], stream: Any) -> None:
        # CuPy passes each Python integer in 64 bits, as it would an address.
        function(grid, block, [length, *map(frame.__getitem__, used)], shared_bytes, stream)

    return launch


@functools.lru_cache(MOST_FUNCTIONS)
def _function(gpu: Gpu, text: str, shared_bytes: int) -> Any:
    """The driver compiles the PTX, so no CUDA compiler is needed."""
    maker = llvmlite.__version__, "ptx", architecture_of(gpu)
    key = hashlib.sha256(f"{maker}\n{text}".encode()).hexdigest()
    module = gpu.cupy.cuda.Module()
    module.load(cached_code(key, lambda: ptx(text, architecture_of(gpu)).encode()))
    function = module.get_function(SYMBOL)
    if shared_bytes:
        gpu.cupy.cuda.driver.funcSetAttribute(function.ptr, _MOST_SHARED_BYTES, shared_bytes)
    return function
