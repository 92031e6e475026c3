"""The CUDA back end's passes, in order."""

from __future__ import annotations

from functools import partial

from plait.codegen.cuda.launches import arrange_launches
from plait.codegen.cuda.preparation import prepare_for_gpu
from plait.codegen.elements import can_lower
from plait.driver import cpu
from plait.driver.executable import Runner
from plait.driver.passes import Pass, run_pass
from plait.ir import Module
from plait.kernel.fusion import fuse
from plait.kernel.plan import Plan
from plait.kernel.preparation import prepare
from plait.runtime.cuda.device import gpu
from plait.runtime.cuda.program import Program
from plait.runtime.machine_code import compiling

PASSES: dict[str, Pass] = {
    **cpu.PASSES,
    # A team shares each block, so blocks can be tall, and then leave little to write and read back.
    "prepare-kernels": partial(prepare, block_rows=256),
    "prepare-for-gpu": prepare_for_gpu,
}
del PASSES["expand-library-calls"]  # Its costs are a CPU's.


def plan_kernels(module: Module) -> tuple[Module, Plan]:
    for name, run in PASSES.items():
        module = run_pass(name, run, module)
    return module, arrange_launches(fuse(module.entry().body, can_lower))


def cuda_runner(module: Module, donated: frozenset[int]) -> Runner:
    """As `cpu_runner`, but its results stay on the GPU, and its arguments may be there."""
    device = gpu()
    with compiling:
        return Program(device, *plan_kernels(module), donated).__call__
