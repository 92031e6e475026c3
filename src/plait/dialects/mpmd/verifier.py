"""Checks what an op's type rule cannot see: the topology, callees, and where an op stands."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from plait.dialects.mpmd import ops
from plait.dialects.mpmd.types import MeshTensorType, Topology
from plait.dialects.sdy import Mesh
from plait.dialects.sdy.checks import check_sharding
from plait.errors import PlaitError
from plait.ir import Function, Module, Op, Region, Type, require

_OUTERMOST = (*ops.FRAGMENTS, ops.TRANSFER, ops.ASSIGN, ops.UNASSIGN, ops.CALL)


def topology_of(function: Function) -> Topology:
    topology = function.attributes.get(ops.TOPOLOGY)
    if not isinstance(topology, Topology):
        message = f"@{function.name} needs the attribute topology = #mpmd.topology<...>"
        raise PlaitError(message, function.location)
    return topology


def verify_pipelines(module: Module) -> None:
    """Raise `PlaitError` at the first mpmd op that does not fit its function."""
    for function in module.functions.values():
        try:
            if ops.TOPOLOGY in function.attributes:
                _verify_topology(topology_of(function))
                _verify_types(function.type.arguments, function)
        except PlaitError as error:
            raise error.at(function.location) from None
        _verify_region(function.body, None, function, module)


def _verify_topology(topology: Topology) -> None:
    require(topology.meshes, "a topology needs at least one mesh")
    for name, count in Counter(topology.names).items():
        require(count == 1, f'the topology has two meshes named "{name}"')


def _verify_region(region: Region, parent: Op | None, function: Function, module: Module) -> None:
    for op in region.ops:
        if op.kind in _OUTERMOST:
            try:
                _verify_op(op, parent, function, module)
            except PlaitError as error:
                raise PlaitError(f"{op.kind}: {error.message}", op.location) from None
        for nested in op.regions:
            _verify_region(nested, op, function, module)


def _verify_op(op: Op, parent: Op | None, function: Function, module: Module) -> None:
    if parent is not None and parent.kind is not ops.FOR:
        raise PlaitError(f"it must stand in a function or in mpmd.for, not in {parent.kind}")
    _verify_types(op.types, function)
    if op.kind in ops.FRAGMENTS:
        mesh = topology_of(function).mesh(op["mesh_name"])
        if op.kind is ops.FRAGMENT_CALL:
            _verify_callee(op, mesh, module)


def _verify_types(types: Iterable[Type], function: Function) -> None:
    for type in types:
        if isinstance(type, MeshTensorType):
            mesh = topology_of(function).mesh(type.mesh)
            if type.sharding is not None:
                check_sharding(type.sharding, type)
                for axis in type.sharding.all_axes():
                    mesh.axis(axis.name)


def _verify_callee(call: Op, mesh: Mesh, module: Module) -> None:
    name = call["function"].name
    require(name in module.functions, f"@{name} is not a function")
    callee = module.functions[name]
    called = ops.plain_signature([v.type for v in call.operands], call.types)
    require(called == callee.type, f"@{name} has type {callee.type}, but is called as {called}")
    shape = callee.attributes.get(ops.MESH_SHAPE)
    is_same = isinstance(shape, Mesh) and shape.same_layout(mesh)
    require(is_same, f"@{name} needs the attribute mesh_shape = #sdy.mesh{mesh}")
