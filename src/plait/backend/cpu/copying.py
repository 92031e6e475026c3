"""Copies buffer 1 to buffer 0."""

from __future__ import annotations

from plait.backend.codegen.target import Target
from plait.backend.costs import LINE_BYTES
from plait.backend.cpu.unit import KernelCode, KernelText
from plait.backend.kernel.nodes import LengthBuffers
from plait.index import ceil_div
from plait.index.extents import bound, is_fixed

_BLOCK_BYTES = 1 << 14  # In one task: enough that the call to copy them costs next to nothing.


def copy_kernel(nbytes: int, target: Target, lengths: LengthBuffers = ()) -> KernelText:
    """A kernel that copies through the C library. Its text is the same for every size."""
    code = KernelCode(target, (), lengths)
    tasks = code.deal_tasks([ceil_div(nbytes, _BLOCK_BYTES)])
    size = code.argument_size(nbytes) if is_fixed(nbytes) else code.extent(nbytes)
    start = code.intrinsic("smin", code.first_task * _BLOCK_BYTES, size)
    stop = code.intrinsic("smin", code.end_task * _BLOCK_BYTES, size)
    ends = [code.offset(code.buffer(number), start) for number in (0, 1)]
    code.call("llvm.memcpy.p0.p0.i64", [*ends, stop - start, code.constant(0, "i1")], "void")
    return code.done(tasks, 2 * bound(nbytes) * target.costs.l2_line / LINE_BYTES)
