"""The pass that chooses shardings."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

from plait.autoshard.options import read_memory, read_mesh, written_memory
from plait.autoshard.search import Search
from plait.autoshard.space import space_of
from plait.autoshard.timeline import Timeline
from plait.dialects import sdy
from plait.errors import PlaitError, PlaitValueError
from plait.ir import Builder, Module, Rebuilder, TensorType, Typed, require
from plait.opt.dead_code import remove_dead_code
from plait.opt.inline import inline_calls
from plait.opt.tuples import flatten_tuples
from plait.sharding.table import ShardingTable
from plait.spmd.grid import grid_of
from plait.spmd.program import all_shardings

SECONDS = 20.0


def auto_shard(
    module: Module,
    *,
    mesh: str | None = None,
    memory: str | None = None,
    time_limit: float = SECONDS,
) -> Module:
    """Choose the shardings that are left open, for the least time within a device's memory.

    It needs static shapes, and a mesh: the option, or else the module's own. It leaves calls
    inlined and a closed sharding on each tensor of the entry function.
    """
    try:
        if not 0 < time_limit < math.inf:
            raise PlaitValueError(f"time-limit must be a positive number, not {time_limit:g}")
        layout = _own_mesh(module) if mesh is None else read_mesh(mesh)
        return choose_shardings(module, layout, read_memory(memory), time_limit)
    except PlaitError as error:
        error.message = f"auto-shard: {error.message}"
        raise error.at(module.location) from None


def choose_shardings(
    module: Module, mesh: sdy.Mesh, memory: float, seconds: float = SECONDS
) -> Module:
    module = _prepared(module, mesh)
    written = [sharding for sharding in all_shardings(module) if sharding.mesh.shape]
    timeline = Timeline(ShardingTable(module), module.entry(), space_of(mesh, written))
    plan = Search(timeline, seconds).best_plan(memory)
    if plan.peak > memory:
        raise PlaitValueError(
            f"no plan fits in {written_memory(int(memory))} per device; the smallest found needs "
            f"{written_memory(plan.peak)} ({plan.peak:,} bytes)"
        )
    return plan.module


def _own_mesh(module: Module) -> sdy.Mesh:
    meshes = [*sdy.named_meshes(module).values(), *(s.mesh for s in all_shardings(module))]
    layouts = {mesh.named("") for mesh in meshes if mesh.shape}
    if len(layouts) != 1:
        raise PlaitValueError(
            f"the module has {len(layouts) or 'no'} meshes; name one, as in mesh=data:2,model:4"
        )
    return layouts.pop()


def _prepared(module: Module, mesh: sdy.Mesh) -> Module:
    """The module as one function, with no mesh but this one. Refuses what cannot be planned."""
    is_plain = module.syntax == "mlir" and "topology" not in module.entry().attributes
    require(is_plain, "only a tensor program on one mesh can be sharded")
    devices = grid_of(mesh).size
    for other in {sharding.mesh for sharding in all_shardings(module)}:
        if other.shape and not other.same_layout(mesh):
            raise PlaitValueError(f"the mesh is {mesh}, but the program is sharded over {other}")
    signature = module.entry().type
    tensors = [t for t in signature.arguments + signature.results if isinstance(t, TensorType)]
    for type in tensors:
        require(type.is_static, f"shapes must be known, but the function has a {type}")
    module = remove_dead_code(inline_calls(module))
    if len(tensors) == len(signature.arguments + signature.results):
        module = flatten_tuples(module)
    # The partitioner shares equal ops too, which makes their results live longer.
    module = module.map_bodies(lambda body: Rebuilder(Builder(folder=lambda op: None)).region(body))
    symbols = {
        name: op
        for name, op in module.symbols.items()
        if op.kind is not sdy.MESH or not op["mesh"].shape or op["mesh"].same_layout(mesh)
    }
    attributes = dict(module.attributes)
    if "mhlo.num_partitions" in attributes:
        attributes["mhlo.num_partitions"] = Typed(devices, "i32")
    return replace(module, symbols=symbols, attributes=attributes)


PASSES: dict[str, Callable[..., Module]] = {"auto-shard": auto_shard}
