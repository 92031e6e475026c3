"""Kernels as vector code for CPUs. Start at `passes`, and follow `emit_kernel` into `nest`.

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

from plait.backend.cpu.passes import generate
from plait.backend.cpu.unit import SYMBOL, KernelText

__all__ = ["SYMBOL", "KernelText", "generate"]
