"""The passes that take one kernel to LLVM IR for a CPU."""

from __future__ import annotations

from functools import partial

from plait.backend.codegen.target import Target
from plait.backend.costs import CpuCostModel
from plait.backend.cpu.matrix import emit_matrix_kernel
from plait.backend.cpu.nest import emit_nest
from plait.backend.cpu.schedule import NestSchedule, schedule_nest
from plait.backend.cpu.stencils import StencilSchedule, emit_stencil, schedule_stencil
from plait.backend.cpu.tiling import Tiling, tile_product
from plait.backend.cpu.transposing import emit_transposing
from plait.backend.cpu.unit import KernelText
from plait.backend.kernel.loops import simplify_loops
from plait.backend.kernel.nodes import Kernel, LengthBuffers
from plait.backend.passes import Passes, run_passes

CpuSchedule = NestSchedule | Tiling | StencilSchedule


def kernel_passes(
    target: Target, threads: int, is_in_place: bool, lengths: LengthBuffers = ()
) -> Passes:
    return {
        "simplify-loops": simplify_loops,
        "schedule": partial(schedule_kernel, costs=target.costs, threads=threads),
        "emit-llvm": partial(emit_kernel, target=target, is_in_place=is_in_place, lengths=lengths),
    }


def generate(
    kernel: Kernel, target: Target, threads: int, is_in_place: bool, lengths: LengthBuffers = ()
) -> KernelText:
    """The kernel's LLVM IR, with the number of its tasks.

    `threads` only shapes the tasks: the order of every sum is the same for any number. A kernel
    that `is_in_place` writes some buffer that it reads, so it must do nothing twice.
    """
    text: KernelText = run_passes(kernel_passes(target, threads, is_in_place, lengths), kernel)
    return text


def schedule_kernel(kernel: Kernel, costs: CpuCostModel, threads: int) -> CpuSchedule:
    """Choose the kernel's form by its cost: a stencil, a tiled product, or a nest of vector loops.

    Here three channels would leave most lanes idle, so they are written out, and the pixels fill
    the lanes.

    >>> from plait.report.examples import show_pass
    >>> show_pass("schedule", lambda image, scale: image * scale, (4096, 3), (3,))
    before:
      for i in range(4096):
          for j in range(3):
              buffer0[3 * i + j] = buffer1[3 * i + j] * buffer2[j]
    after:
      # i fills the lanes; about 10,294 cycles
      for i in range(4096):
          buffer0[3 * i] = buffer1[3 * i] * buffer2[0]
          buffer0[3 * i + 1] = buffer1[3 * i + 1] * buffer2[1]
          buffer0[3 * i + 2] = buffer1[3 * i + 2] * buffer2[2]
    """
    if kernel.stages:
        return schedule_stencil(kernel, costs, threads)
    return tile_product(kernel, costs, threads) or schedule_nest(kernel, costs)


def emit_kernel(
    schedule: CpuSchedule, target: Target, is_in_place: bool, lengths: LengthBuffers
) -> KernelText:
    """Write a scheduled kernel as LLVM IR, in explicit vectors.

    >>> from plait.report.examples import show_pass
    >>> show_pass("emit-llvm", lambda x: -x, (8,))
    before:
      # i fills the lanes; about 4 cycles
      for i in range(8):
          buffer0[i] = negate(buffer1[i])
    after:
      define void @kernel(ptr %v1, ptr %v2, i64 %v3, i64 %v4) ...
        %... = load <8 x float>, ptr %..., align 1
        %... = fneg <8 x float> %...
        store <8 x float> %...
    """
    if isinstance(schedule, StencilSchedule):
        return emit_stencil(schedule, target, is_in_place, lengths)
    if isinstance(schedule, Tiling):
        return emit_matrix_kernel(schedule, target, is_in_place, lengths)
    emit = emit_transposing if schedule.transposed_along else emit_nest
    return emit(schedule, target, is_in_place, lengths)
