"""The memory that a device needs, read from the CPU back end's buffer plan. No code is made."""

from __future__ import annotations

from plait.backend.codegen.object_code import compiling
from plait.backend.control.buffer_plan import plan_buffers
from plait.backend.cpu.library import scratch_bytes
from plait.backend.kernel.plan import Plan
from plait.distributed.spmd.memory import bytes_of
from plait.distributed.spmd.program import partition_propagated, propagated
from plait.driver.cpu import plan_kernels
from plait.driver.devices import device_module
from plait.driver.sharded import is_one_devices_work
from plait.ir import Module


def compiled_peak(module: Module) -> int:
    """The most bytes that one device holds while it runs a sharded module."""
    parts = partition_propagated(propagated(module))
    with compiling:
        _, plan = plan_kernels(parts.module if is_one_devices_work(parts) else device_module(parts))
    return sum(map(bytes_of, parts.module.entry().type.arguments)) + working_bytes(plan)


def working_bytes(plan: Plan, donated: frozenset[int] = frozenset()) -> int:
    """What a call allocates: its temporaries, and the results that are in no donated argument."""
    memory = plan_buffers(plan, donated, scratch_bytes).memory
    results = zip(plan.region.results, memory.results, strict=True)
    return memory.temporary_bytes + sum(x.tensor.nbytes for x, at in results if at.argument is None)
