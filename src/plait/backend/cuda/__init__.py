"""Kernels as code for the threads of an NVIDIA GPU.

Before fusion, `preparation.py` hands some products, factorisations and sorts to libraries. After
it, `launches.py` cuts the kernels that one pass of threads would run badly. `generate` then writes
each one: start at `geometry.py`, which shares its loops among threads, and go on to `nest.py`,
which is one thread. Matrix products are in `matrix/`, and transposes in
`transposing.py`.
"""

from __future__ import annotations

from plait.backend.costs import GpuCostModel
from plait.backend.cuda.geometry import choose_geometry
from plait.backend.cuda.matrix.kernel import emit_product, find_product
from plait.backend.cuda.nest import emit_nest
from plait.backend.cuda.transposing import emit_transposition, find_transposition
from plait.backend.cuda.unit import SYMBOL, THREADS, WIDEST_ACCESS, GpuKernelText, ptx
from plait.backend.cuda.unrolling import unrolled, with_fields_together
from plait.backend.kernel.nodes import Kernel

__all__ = ["SYMBOL", "THREADS", "WIDEST_ACCESS", "GpuKernelText", "generate", "ptx"]


def generate(kernel: Kernel, costs: GpuCostModel) -> GpuKernelText:
    """Only a matrix product depends on the architecture. Other sums have one order on every GPU."""
    if product := find_product(kernel):
        return emit_product(product, costs)
    kernel = with_fields_together(kernel)
    if transposition := find_transposition(kernel):
        return emit_transposition(transposition)
    kernel = unrolled(kernel)
    return emit_nest(kernel, choose_geometry(kernel))
