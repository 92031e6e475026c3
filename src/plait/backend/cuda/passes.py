"""The passes that take one kernel to LLVM IR for a GPU."""

from __future__ import annotations

from functools import partial

from plait.backend.costs import GpuCostModel
from plait.backend.cuda.geometry import choose_geometry
from plait.backend.cuda.matrix.kernel import ProductSchedule, emit_product, find_product
from plait.backend.cuda.matrix.tiles import best_tile
from plait.backend.cuda.nest import ThreadSchedule, emit_nest
from plait.backend.cuda.transposing import TransposeSchedule, emit_transposition, find_transposition
from plait.backend.cuda.unit import GpuKernelText
from plait.backend.cuda.unrolling import unrolled, with_fields_together
from plait.backend.kernel.nodes import Kernel, LengthBuffers
from plait.backend.passes import Passes, run_passes

GpuSchedule = ThreadSchedule | ProductSchedule | TransposeSchedule


def kernel_passes(costs: GpuCostModel, lengths: LengthBuffers = ()) -> Passes:
    return {
        "schedule": partial(schedule_kernel, costs=costs),
        "emit-llvm": partial(emit_kernel, costs=costs, lengths=lengths),
    }


def generate(kernel: Kernel, costs: GpuCostModel, lengths: LengthBuffers = ()) -> GpuKernelText:
    """The kernel's LLVM IR, with the size of its grid.

    Only a matrix product depends on the cost model. Other sums have one order on every GPU.
    """
    text: GpuKernelText = run_passes(kernel_passes(costs, lengths), kernel)
    return text


def schedule_kernel(kernel: Kernel, costs: GpuCostModel) -> GpuSchedule:
    """Share the kernel's loops among threads: as a product, as a transposition, or by teams.

    >>> from plait.report.examples import show_pass
    >>> show_pass("schedule", lambda x: x.max(axis=1), (4096, 512), backend="cuda")
    before:
      for i in range(4096):
          r0 = -inf
          for j in range(512):
              r0 = maximum(r0, buffer1[512 * i + j])
          buffer0[i] = r0
    after:
      # a team of 64 for each trip of i, 4 lanes each, 262144 threads
      for i in range(4096):
          r0 = -inf
          for j in range(512):
              r0 = maximum(r0, buffer1[512 * i + j])
          buffer0[i] = r0
    """
    if product := find_product(kernel):
        return ProductSchedule(product, best_tile(product.shape, costs))
    kernel = with_fields_together(kernel)
    if transposition := find_transposition(kernel):
        return transposition
    kernel = unrolled(kernel)
    return ThreadSchedule(kernel, choose_geometry(kernel))


def emit_kernel(
    schedule: GpuSchedule, costs: GpuCostModel, lengths: LengthBuffers
) -> GpuKernelText:
    """Write one thread's part of a scheduled kernel as LLVM IR.

    >>> from plait.report.examples import show_pass
    >>> show_pass("emit-llvm", lambda x: -x, (8,), backend="cuda")
    before:
      # a team of 1 for each trip of i, 4 lanes each, 2 threads
      for i in range(8):
          buffer0[i] = negate(buffer1[i])
    after:
      declare i32 @llvm.nvvm.read.ptx.sreg.tid.x()
      ...
      define ptx_kernel void @kernel(...
        %... = load <4 x float>, ptr %..., align 16
        %... = fneg float %...
        store <4 x float> %...
    """
    if isinstance(schedule, ProductSchedule):
        return emit_product(*schedule, costs)
    if isinstance(schedule, TransposeSchedule):
        return emit_transposition(schedule, lengths)
    return emit_nest(*schedule, lengths)
