"""Copies buffer 1 to buffer 0."""

from __future__ import annotations

from plait.backend.codegen.target import Target
from plait.backend.costs import LINE_BYTES
from plait.backend.cpu.unit import KernelCode, KernelText
from plait.index import ceil_div

_BLOCK_BYTES = 1 << 14  # In one task: enough that the call to copy them costs next to nothing.


def copy_kernel(nbytes: int, target: Target) -> KernelText:
    """A kernel that copies through the C library. Its text is the same for every size."""
    code = KernelCode(target)
    start = code.first_task * _BLOCK_BYTES
    stop = code.intrinsic("smin", code.end_task * _BLOCK_BYTES, code.argument_size(nbytes))
    ends = [code.offset(code.buffer(number), start) for number in (0, 1)]
    code.call("llvm.memcpy.p0.p0.i64", [*ends, stop - start, code.constant(0, "i1")], "void")
    return code.done(ceil_div(nbytes, _BLOCK_BYTES), 2 * nbytes * target.costs.l2_line / LINE_BYTES)
