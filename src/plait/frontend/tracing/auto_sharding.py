"""The `auto_shard` and `memory` options of `jit`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from plait.distributed.autoshard.choice import choose_shardings
from plait.distributed.autoshard.options import read_memory
from plait.driver.memory import compiled_peak
from plait.errors import PlaitValueError
from plait.frontend.tracing.meshes import Mesh, sdy_mesh
from plait.ir import Module


def sharding_chooser(mesh: Mesh | None, memory: str | int | None) -> Callable[[Module], Module]:
    """The function that gives a module the shardings that it lacks, within the memory.

    It has no time limit, because every MPI rank must arrive at the same plan.
    """
    if mesh is None:
        raise PlaitValueError("memory limits automatic sharding, so it needs auto_shard=mesh too")
    layout, limit = sdy_mesh(mesh), read_memory(memory)
    return partial(choose_shardings, mesh=layout, memory=limit, peak_of=compiled_peak)
