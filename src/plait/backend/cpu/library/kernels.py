"""What a library op becomes when it has native code."""

from __future__ import annotations

from typing import NamedTuple

from plait.backend.cpu.unit import KernelText


class LibraryKernel(NamedTuple):
    """Its buffers are the op's operands and results, and then its scratch if it has any."""

    text: KernelText
    scratch_bytes: int = 0  # Workspace from the arena, so that no kernel has to allocate.
    imports: tuple[str, ...] = ()  # The routines of BLAS and LAPACK that it calls.
