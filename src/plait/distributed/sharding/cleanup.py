"""Passes that put meshes and shardings in a standard form, before and after propagation."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import replace

from plait.dialects import func, sdy
from plait.dialects.sdy import DimSharding, Mesh, Sharding, merged, size_of
from plait.dialects.sdy.meshes import difference
from plait.dialects.sdy.shardings import shape_of
from plait.distributed.sharding.calls import entry_functions
from plait.distributed.sharding.editing import Edit, map_shardings, map_signature, ops_of
from plait.distributed.sharding.projection import common_mesh, take_dividing
from plait.distributed.sharding.table import write_arguments, write_results
from plait.errors import PlaitError
from plait.ir import DYNAMIC, Module, Op, TensorType, Value


def lift_inlined_meshes(module: Module) -> Module:
    """Name each mesh that is written inline, and keep one symbol for each different mesh."""
    named: dict[Mesh, Mesh] = {}
    symbols = dict(module.symbols)
    for name, mesh in sdy.named_meshes(module).items():
        if named.setdefault(mesh.named(""), mesh) is not mesh:
            del symbols[name]

    def lifted(mesh: Mesh) -> Mesh:
        layout = mesh.named("")
        if layout not in named:
            name = _free_name(layout, {*symbols, *module.functions})
            named[layout] = layout.named(name)
            symbols[name] = sdy.mesh_symbol(named[layout])
        return named[layout]

    return replace(_map_meshes(module, lifted), symbols=symbols)


def _map_meshes(module: Module, change: Callable[[Mesh], Mesh]) -> Module:
    """Change the mesh of every sharding, and of replica groups that are given as axes."""
    module = map_shardings(module, lambda sharding: replace(sharding, mesh=change(sharding.mesh)))
    edit = Edit()
    for op in module.walk():
        if isinstance(groups := op.attributes.get("replica_groups"), sdy.AxisGroups):
            edit.update(op, {"replica_groups": sdy.AxisGroups(change(groups.mesh), groups.axes)})
    return edit.apply(module)


def _free_name(mesh: Mesh, taken: set[str]) -> str:
    stem = "empty_mesh" if mesh.is_empty else "mesh"
    if mesh.is_maximal:
        stem = f"maximal_mesh_{mesh.device_ids[0]}"
    names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count()))
    return next(name for name in names if name not in taken)


def inline_meshes(module: Module) -> Module:
    """Write each sharding's mesh inline, and remove the named meshes."""
    symbols = {name: op for name, op in module.symbols.items() if op.kind is not sdy.MESH}
    return replace(_map_meshes(module, lambda mesh: mesh.named("")), symbols=symbols)


def drop_sharding_and_mesh(module: Module) -> Module:
    """Remove every `sdy.sharding` attribute and named mesh."""
    edit = Edit()
    for op in module.walk():
        if sdy.SHARDING in op.attributes:
            edit.drop(op, sdy.SHARDING)
    functions = [map_signature(f, lambda *_: None) for f in module.functions.values()]
    # Ops that cannot do without a sharding keep it, so it must not name a mesh.
    return inline_meshes(edit.apply(module.with_functions(functions)))


def remove_size_one_axes(module: Module) -> Module:
    """Remove axes of size 1 from all shardings: they split nothing, but could cause conflicts."""
    if all(size > 1 for mesh in sdy.named_meshes(module).values() for _, size in mesh.shape):
        return module
    return map_shardings(module, lambda sharding: sharding.filtered(lambda axis: axis.size > 1))


def manual_axes_cleanup(module: Module) -> Module:
    """Sort each manual computation's axes, and list as replicated those that a sharding omits."""
    edit = Edit()
    for op in ops_of(module, sdy.MANUAL_COMPUTATION):
        mesh = common_mesh(op["in_shardings"] + op["out_shardings"])
        if mesh is not None:
            edit.update(op, _cleaned(op, mesh))
        elif op["manual_axes"] and op.regions[0].ops:
            message = f"{op.kind}: it has manual axes, but no sharding to say of which mesh"
            raise PlaitError(message, op.location)
    return edit.apply(module)


def _cleaned(op: Op, mesh: Mesh) -> dict[str, object]:
    manual = [axis for axis in mesh.axes if axis.name in op["manual_axes"]]

    def explicit(sharding: Sharding, value: Value) -> Sharding:
        omitted = difference(manual, sharding.all_axes())
        if not omitted or not isinstance(value.type, TensorType):
            return sharding
        replicated = merged(mesh.in_order(sharding.replicated + omitted))
        return replace(sharding, mesh=mesh, replicated=replicated)

    return {
        "manual_axes": tuple([axis.name for axis in manual]),
        "in_shardings": tuple(map(explicit, op["in_shardings"], op.operands)),
        "out_shardings": tuple(map(explicit, op["out_shardings"], op.results)),
    }


def close_shardings(module: Module) -> Module:
    """Close every dimension of every sharding, and drop the lists of replicated axes."""
    return map_shardings(module, Sharding.closed)


def update_non_divisible_shardings(module: Module) -> Module:
    """Cut shardings at the boundaries of functions and manual computations until they divide."""
    edit = Edit()
    for op in ops_of(module, func.CALL, sdy.MANUAL_COMPUTATION):
        written = sdy.result_shardings(op)
        if op.results and (even := tuple(map(_even, written, op.results))) != written:
            write_results(edit, op, even)
        if op.regions:
            inner = sdy.body_argument_shardings(op)
            write_arguments(edit, op, list(map(_even, inner, op.regions[0].arguments)))
    functions = [map_signature(function, _even) for function in module.functions.values()]
    return edit.apply(module.with_functions(functions))


def _even(sharding: Sharding, value: Value) -> Sharding:
    if not shape_of(value.type):
        return sharding
    dims = tuple(
        dim
        if size == DYNAMIC or size % size_of(dim.axes) == 0
        else DimSharding(take_dividing(dim.axes, size)[0], dim.is_open)
        for dim, size in zip(sharding.dims, shape_of(value.type), strict=False)
    )
    return sharding if dims == sharding.dims else sharding.with_dims(dims)


def remove_sub_axes_at_boundary(module: Module) -> Module:
    """Cut the open dimensions of `main`'s arguments and results at their first sub-axis."""
    entries = entry_functions(module)
    return module.with_functions(
        map_signature(function, _with_whole_axes) if function in entries else function
        for function in module.functions.values()
    )


def _with_whole_axes(sharding: Sharding, _: Value) -> Sharding:
    return sharding.with_axes(
        tuple(itertools.takewhile(lambda axis: axis.is_whole, dim.axes))
        if dim.is_open
        else dim.axes
        for dim in sharding.dims
    )
