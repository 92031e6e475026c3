"""The pass that chooses shardings. It is here because each plan is measured by the back end."""

from __future__ import annotations

import math

from plait.distributed.autoshard.choice import choose_shardings, own_mesh
from plait.distributed.autoshard.options import read_memory, read_mesh
from plait.driver.memory import compiled_peak
from plait.driver.passes import Pass
from plait.errors import PlaitError, PlaitValueError
from plait.ir import Module


def auto_shard(
    module: Module,
    *,
    mesh: str | None = None,
    memory: str | None = None,
    time_limit: float = 20.0,
) -> Module:
    """Choose the shardings that are left open, for the least time within a device's memory.

    It needs static shapes, and a mesh: the option, or else the module's own. It leaves calls
    inlined and a closed sharding on each tensor of the entry function.
    """
    try:
        if not 0 < time_limit < math.inf:
            raise PlaitValueError(f"time-limit must be a positive number, not {time_limit:g}")
        devices = own_mesh(module) if mesh is None else read_mesh(mesh)
        return choose_shardings(module, devices, read_memory(memory), compiled_peak, time_limit)
    except PlaitError as error:
        error.message = f"auto-shard: {error.message}"
        raise error.at(module.location) from None


PASSES: dict[str, Pass] = {"auto-shard": auto_shard}
