"""Chooses a module's shardings: prepares it, lays it out as a timeline, and searches."""

from __future__ import annotations

import math
from dataclasses import replace

from plait.dialects import sdy
from plait.distributed.autoshard.options import written_memory
from plait.distributed.autoshard.search import PeakMeter, ShardingSearch
from plait.distributed.autoshard.space import space_of
from plait.distributed.autoshard.timeline import Timeline
from plait.distributed.sharding.table import ShardingTable
from plait.distributed.spmd.grid import grid_of
from plait.distributed.spmd.program import all_shardings
from plait.errors import PlaitValueError
from plait.ir import Builder, Module, Rebuilder, TensorType, Typed, require
from plait.opt.dead_code import remove_dead_code
from plait.opt.inline import inline_calls
from plait.opt.tuples import flatten_tuples


def choose_shardings(
    module: Module, mesh: sdy.Mesh, memory: float, peak_of: PeakMeter, seconds: float = math.inf
) -> Module:
    """The fastest plan found whose peak is at most `memory`, as a module with closed shardings."""
    module = _prepared(module, mesh)
    written = [sharding for sharding in all_shardings(module) if sharding.mesh.shape]
    timeline = Timeline(ShardingTable(module), module.entry(), space_of(mesh, written))
    search = ShardingSearch(timeline, peak_of, seconds)
    if memory == math.inf:
        return search.fastest_module()
    plan = search.best_plan(memory)
    if plan.peak > memory:
        raise PlaitValueError(
            f"no plan fits in {written_memory(int(memory))} per device; the smallest found needs "
            f"{written_memory(plan.peak)} ({plan.peak:,} bytes)"
        )
    return plan.module


def own_mesh(module: Module) -> sdy.Mesh:
    """The one mesh that a module mentions."""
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
