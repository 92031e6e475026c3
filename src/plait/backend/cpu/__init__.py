"""Kernels as vector code for CPUs. Start at `generate` below, and follow it into `nest`.

- Choosing: `layouts` rearranges inputs, `schedule` picks a nest's form by its `estimates`, and
  `sides` and `tiling` a product's.
- The shapes of kernel: `nest`, `matrix`, `transposing`, `stencils` with their `rings`,
  `copying`, and those of `library`.
- Inside them: `unit` is the calling convention, `scope` a place among the loops, and `vectors` the
  loop that fills the lanes. `values` computes nodes and `stores` writes them, through `memory`,
  `interleaving` and the prefetching of `streams`.
- Around them: `assembly` makes a program's image, `control_flow` its loops and branches, and
  `dispatcher` and `pool` the code that launches kernels.
"""

from __future__ import annotations

from plait.backend.codegen.target import Target
from plait.backend.cpu.matrix import emit_matrix_kernel
from plait.backend.cpu.nest import emit_nest
from plait.backend.cpu.schedule import schedule_nest
from plait.backend.cpu.stencils import emit_stencil
from plait.backend.cpu.tiling import tile_product
from plait.backend.cpu.transposing import emit_transposing
from plait.backend.cpu.unit import SYMBOL, KernelText
from plait.backend.kernel.loops import simplify_loops
from plait.backend.kernel.nodes import Kernel

__all__ = ["SYMBOL", "KernelText", "generate"]


def generate(kernel: Kernel, target: Target, threads: int, is_in_place: bool) -> KernelText:
    """`threads` only shapes the tasks. The order of every sum is the same for any number.

    A kernel that `is_in_place` writes some buffer that it reads, so it must do nothing twice.
    """
    if kernel.stages:
        return emit_stencil(kernel, target, threads, is_in_place)
    kernel = simplify_loops(kernel)
    if tiling := tile_product(kernel, target.costs, threads):
        return emit_matrix_kernel(tiling, target, is_in_place)
    schedule = schedule_nest(kernel, target.costs)
    return (emit_transposing if schedule.transposed_along else emit_nest)(
        schedule, target, is_in_place
    )
