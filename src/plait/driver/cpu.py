"""The CPU back end's passes, in order."""

from __future__ import annotations

from functools import partial

from plait.backend.codegen.elements import can_lower
from plait.backend.codegen.object_code import compiling
from plait.backend.codegen.target import host_target
from plait.backend.costs import CpuCostModel
from plait.backend.cpu.assembly import assemble
from plait.backend.cpu.layouts import choose_layouts
from plait.backend.cpu.stencils import join_stencils
from plait.backend.image import Image
from plait.backend.kernel.fusion import fuse
from plait.backend.kernel.grouping import group_sums
from plait.backend.kernel.plan import Plan
from plait.backend.kernel.preparation import prepare
from plait.backend.kernel.replication import replicate
from plait.backend.passes import Passes, run_passes
from plait.dialects.stablehlo.device_groups import Replication
from plait.driver.passes import Pass, run_pass
from plait.ir import Module
from plait.opt.chosen_terms import round_chosen_terms
from plait.opt.expand import expand_composites
from plait.opt.expand.library_calls import expand_library_calls
from plait.opt.tensor import optimise
from plait.opt.tuples import flatten_tuples
from plait.opt.unroll import unroll_short_loops
from plait.runtime.threads import thread_count
from plait.system import collector_paused

PASSES: dict[str, Pass] = {
    "expand-composites": expand_composites,  # First, since a composite becomes a call.
    "flatten-tuples": flatten_tuples,
    "round-chosen-terms": round_chosen_terms,
    "optimize": optimise,
    "expand-library-calls": expand_library_calls,
    "unroll-short-loops": unroll_short_loops,
    # Last, since the optimiser would undo some of it.
    "prepare-kernels": partial(prepare, can_raise=True),
    "group-sums": group_sums,
}


def plan_passes(costs: CpuCostModel) -> Passes:
    """Those that follow `PASSES`. Each kernel then goes through `backend.cpu.passes`."""
    return {
        "fuse": partial(fuse, can_lower=can_lower, costs=costs),
        "choose-layouts": partial(choose_layouts, costs=costs),
        "join-stencils": partial(join_stencils, costs=costs),
    }


def plan_kernels(module: Module, costs: CpuCostModel | None = None) -> tuple[Module, Plan]:
    """The prepared module and its entry's plan, by the `costs` or else by this machine's."""
    for name, run in PASSES.items():
        module = run_pass(name, run, module)
    return module, run_passes(plan_passes(costs or host_target().costs), module.entry().body)


def cpu_image(module: Module, donated: frozenset[int], devices: Replication | None = None) -> Image:
    """The compiled entry. It takes and gives tensors only: tuples are flattened, tokens dropped."""
    with compiling, collector_paused():
        module, plan = plan_kernels(module)
        if devices:
            plan = replicate(plan, devices)
        return assemble(module, plan, donated, thread_count())
