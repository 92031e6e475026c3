"""Ops that fusion makes no kernel for.

`lapack` and `top_k` write kernels of their own. For any other op a program returns to Python, where
NumPy runs FFTs and sorts of integers, and the interpreter runs the rest.
"""

from __future__ import annotations

from collections.abc import Callable

from plait.backend.cpu.library import lapack, top_k
from plait.backend.cpu.library.kernels import LibraryKernel
from plait.dialects import chlo
from plait.dialects import stablehlo as hlo
from plait.ir import Op, OpDef

# Each gives None for an op that it does not serve.
_KERNELS: dict[OpDef, Callable[[Op], LibraryKernel | None]] = {
    hlo.CUSTOM_CALL: lapack.kernel,
    chlo.TOP_K: top_k.kernel,
}


def library_kernel(op: Op) -> LibraryKernel | None:
    return _KERNELS[op.kind](op) if op.kind in _KERNELS else None


def scratch_bytes(op: Op) -> int:
    """The size of the buffer in which the op's kernel does its work; 0 if it needs none."""
    kernel = library_kernel(op)
    return kernel.scratch_bytes if kernel else 0


def has_routine(op: Op) -> bool:
    """Whether `runtime/library/lines.py` runs the op, straight into its result."""
    if op.kind not in (hlo.FFT, hlo.SORT) or len(op.inputs()) > 1:
        return False
    type = op.operands[0].tensor
    if not type.size or not op.result.tensor.size:
        return False
    return op.kind is hlo.FFT or (type.element.dtype.kind in "iu" and _is_ascending(op))


def _is_ascending(sort: Op) -> bool:
    comparator = sort.regions[0]
    test = comparator.results[0].made_by(hlo.COMPARE)
    if test is None or test.operands != comparator.arguments:
        return False
    return bool(test["comparison_direction"] == "LT")
