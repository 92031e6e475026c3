"""Runs small kernels one after another in a single launch, and the counted loops around them.

A launch takes about two microseconds however little it does. A kernel that needs only one block can
follow another after a barrier, which takes a fraction of that:

    for _ in range(n):                  launch:
        launch(a)            =>             for _ in range(n):
        launch(b)                               a; barrier; b; barrier
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from plait.backend.codegen.llvm import Val
from plait.backend.cuda.geometry import choose_geometry
from plait.backend.cuda.matrix.kernel import find_product
from plait.backend.cuda.nest import run_nest
from plait.backend.cuda.unit import THREADS, GpuKernelText, ThreadCode, index_bits
from plait.backend.kernel.nodes import Kernel


class Small(NamedTuple):
    """A kernel that one block of threads can run."""

    kernel: Kernel
    buffers: tuple[int, ...]  # The sequence's number for each of the kernel's.


class Repeat(NamedTuple):
    """A counted loop, within the launch."""

    trips: int
    body: tuple[Part, ...]


Part = Small | Repeat


@functools.lru_cache(64)
def is_small(kernel: Kernel) -> bool:
    fits = choose_geometry(kernel).threads <= THREADS and index_bits(kernel, THREADS) == 32
    return fits and find_product(kernel) is None


def emit_sequence(parts: Sequence[Part]) -> GpuKernelText:
    code = ThreadCode(32)
    for part in parts:
        _run(code, part)
    return code.done(THREADS, 0)


def _run(code: ThreadCode, part: Part) -> None:
    if isinstance(part, Small):
        code.numbering = part.buffers
        run_nest(code, part.kernel)
        code.barrier()
        return

    def trip(_: Val) -> None:
        for inner in part.body:
            _run(code, inner)

    code.loop(0, part.trips, 1, trip)
