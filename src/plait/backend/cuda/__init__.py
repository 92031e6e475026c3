"""Kernels as code for the threads of an NVIDIA GPU.

Before fusion, `preparation.py` hands some products, factorisations and sorts to libraries. After
it, `launches.py` cuts the kernels that one pass of threads would run badly. `passes.py` then writes
each one: start at `geometry.py`, which shares its loops among threads, and go on to `nest.py`,
which is one thread. Matrix products are in `matrix/`, and transposes in `transposing.py`.
"""

from __future__ import annotations

from plait.backend.cuda.passes import generate
from plait.backend.cuda.unit import SYMBOL, THREADS, WIDEST_ACCESS, GpuKernelText, ptx

__all__ = ["SYMBOL", "THREADS", "WIDEST_ACCESS", "GpuKernelText", "generate", "ptx"]
