"""The CUDA back end's passes, in order."""

from __future__ import annotations

import os
from collections.abc import Hashable
from functools import partial

from plait.backend.codegen.elements import can_lower
from plait.backend.codegen.object_code import compiling
from plait.backend.costs import HOPPER, GpuCostModel, gpu_cost_model
from plait.backend.cuda.assembly import assemble
from plait.backend.cuda.collectives import as_ordinary_ops
from plait.backend.cuda.launches import simplify_kernels, split_launches
from plait.backend.cuda.preparation import expand_library_calls, prepare_for_gpu
from plait.backend.cuda.products import Float32
from plait.backend.cuda.serial import serial_work
from plait.backend.image import GpuImage
from plait.backend.kernel.fusion import fuse
from plait.backend.kernel.plan import Plan
from plait.backend.kernel.preparation import prepare
from plait.backend.kernel.replication import replicate
from plait.backend.passes import Passes, run_passes
from plait.dialects.stablehlo.device_groups import Replication
from plait.driver import cpu
from plait.driver.passes import Pass, run_pass
from plait.errors import PlaitValueError
from plait.ir import Function, Module, Op
from plait.ir.equivalence import region_key
from plait.runtime.cuda.device import Gpu, gpu
from plait.system import collector_paused


def module_passes(how: Float32, costs: GpuCostModel) -> dict[str, Pass]:
    return {
        **cpu.PASSES,
        "expand-library-calls": expand_library_calls,  # In place of the CPU's pass.
        # A team shares each block, so blocks can be tall, and leave little to write and read back.
        "prepare-kernels": partial(prepare, block_rows=256, by_range=False),
        "prepare-for-gpu": partial(prepare_for_gpu, how=how, costs=costs),
    }


def plan_passes(costs: GpuCostModel) -> Passes:
    """Those that follow `module_passes`. Each kernel then goes through `backend.cuda.passes`."""
    return {
        "fuse": partial(fuse, can_lower=can_lower, costs=costs),
        "simplify-kernels": simplify_kernels,
        "split-launches": partial(split_launches, costs=costs),
    }


def plan_kernels(
    module: Module, how: Float32 = Float32.KERNEL, costs: GpuCostModel = HOPPER
) -> tuple[Module, Plan]:
    """The prepared module and its entry's plan."""
    for name, run in module_passes(how, costs).items():
        module = run_pass(name, run, module)
    return module, run_passes(plan_passes(costs), module.entry().body)


def cuda_image(
    module: Module, donated: frozenset[int], devices: Replication | None = None
) -> GpuImage:
    """The entry, compiled for this process's GPU, or replicated there for these devices."""
    device = gpu()
    costs = gpu_cost_model(device.capability)
    with compiling, collector_paused():
        module, plan = plan_kernels(module, _float32_products(device), costs)
        advice = "which the cpu back end would do much faster"
        warnings = [(op.location, f"{problem}, {advice}") for op, problem in serial_work(plan)]
        if devices:
            plan = replicate(plan, devices, partial(_collective_plan, costs, {}))
        return assemble(module, plan, donated, costs)._replace(warnings=tuple(warnings))


def _collective_plan(
    costs: GpuCostModel, known: dict[Hashable, Plan], collective: Op, device_count: int
) -> Plan:
    """The kernels of a collective within one GPU. Layers repeat, so `known` keeps each plan."""
    body = as_ordinary_ops(collective, device_count)
    if (key := region_key(body)) not in known:
        known[key] = plan_kernels(Module({"main": Function("main", body)}), costs=costs)[1]
    return known[key]


def _float32_products(device: Gpu) -> Float32:
    choice = os.environ.get("PLAIT_TF32") or "0"
    if choice not in ("0", "1"):
        raise PlaitValueError(f"PLAIT_TF32 must be 0 or 1, not {choice!r}")
    if choice == "1":
        return Float32.TF32
    # An A100's or H100's tensor cores do 15 times the work of its other cores; a GeForce's, twice.
    return Float32.KERNEL if device.capability in (80, 90) else Float32.CUBLAS
