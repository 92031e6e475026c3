"""Turns a module whose shardings have been propagated into the program of one device."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from plait.dialects import sdy
from plait.distributed.sharding.pipelines import propagation_pipeline
from plait.distributed.spmd.builder import DeviceBuilder, Tile
from plait.distributed.spmd.combining import combine_all_reduces
from plait.distributed.spmd.grid import grid_of, layout_of
from plait.distributed.spmd.partitioner import Partitioner
from plait.distributed.spmd.plans import plan_of
from plait.distributed.spmd.report import Partition
from plait.distributed.spmd.resharding import renumber
from plait.errors import PlaitError
from plait.ir import Attributes, Function, Module, Region, TensorType, Type, Typed, Value
from plait.opt.dead_code import remove_dead_code, without_dead_ops
from plait.opt.inline import inline_calls
from plait.opt.tuples import flatten_tuples


def propagated(module: Module) -> Module:
    """Infer the sharding of every value, unless nothing is split."""
    if not any(s.mesh.size > 1 and (s.is_split or s.unreduced) for s in all_shardings(module)):
        return module
    signature = module.entry().type
    if all(isinstance(type, TensorType) for type in signature.arguments + signature.results):
        module = flatten_tuples(module)
    # Tiles may be padded, so arguments and results stay split where the mesh does not divide them.
    return propagation_pipeline(module, update_non_divisible_input_output_shardings=False)


def partition_propagated(module: Module) -> Partition:
    """Give the entry function local shapes and collectives, and leave nothing of the sdy dialect.

    An argument or a result with no sharding is replicated. Calls are inlined.
    """
    mesh = home_mesh(module)
    module = remove_dead_code(inline_calls(module))
    function = module.entry()
    type = function.type
    arguments = _boundary(mesh, function, function.argument_attributes, type.arguments)
    results = _boundary(mesh, function, function.result_attributes, type.results)
    builder = DeviceBuilder(grid_of(mesh), _first_free_channel(function))
    partitioner = Partitioner(builder, plan_of)
    body = _partition_body(partitioner, function.body, arguments, results)
    local = replace(
        function,
        body=combine_all_reduces(without_dead_ops(body)),
        argument_attributes=without_shardings(function.argument_attributes),
        result_attributes=without_shardings(function.result_attributes),
    )
    others = [
        f for f in module.functions.values() if f.visibility == "private" and f is not function
    ]
    counts = {"mhlo.num_partitions": Typed(mesh.size, "i32"), "mhlo.num_replicas": Typed(1, "i32")}
    module = replace(
        module.with_functions([local, *others]),
        symbols={name: op for name, op in module.symbols.items() if op.kind is not sdy.MESH},
        attributes={**module.attributes, **counts},
    )
    transfers, fallbacks = tuple(builder.transfers), tuple(partitioner.fallbacks)
    return Partition(module, mesh.size, arguments, results, transfers, fallbacks, partitioner.trips)


def all_shardings(module: Module) -> Iterator[sdy.Sharding]:
    """Every sharding that is written in the module."""
    for function in module.functions.values():
        for by_position in (function.argument_attributes, function.result_attributes):
            yield from (a[sdy.SHARDING] for a in by_position.values() if sdy.SHARDING in a)
    for op in module.walk():
        yield from sdy.result_shardings(op)
        if op.kind in sdy.COMPUTATIONS:
            yield from op.attributes.get("in_shardings", ())


def home_mesh(module: Module) -> sdy.Mesh:
    """The mesh in whose order of devices the work is done: the first one that is used."""
    meshes = dict.fromkeys(sharding.mesh for sharding in all_shardings(module))
    first, *others = [mesh for mesh in meshes if mesh.size > 1] or [sdy.Mesh()]
    for mesh in others:
        if mesh.size != first.size:
            raise PlaitError(
                f"a program runs on one set of devices, but the mesh {first} has {first.size} "
                f"and the mesh {mesh} has {mesh.size}",
                module.entry().location,
            )
    return first


def _boundary(
    home: sdy.Mesh,
    function: Function,
    attributes: Mapping[int, Attributes],
    types: tuple[Type, ...],
) -> tuple[sdy.Sharding, ...]:
    shardings = []
    for index, type in enumerate(types):
        sharding: sdy.Sharding | None = attributes.get(index, {}).get(sdy.SHARDING)
        if sharding is None or sharding.mesh.size == 1 or not isinstance(type, TensorType):
            sharding = sdy.Sharding.unsplit(home, type)
        elif sharding.is_split and not type.is_static:
            message = f"cannot split a {type}: its shape must be known before it is partitioned"
            raise PlaitError(message, function.location)
        shardings.append(sharding.closed())
    return tuple(shardings)


def _partition_body(
    p: Partitioner,
    body: Region,
    arguments: tuple[sdy.Sharding, ...],
    results: tuple[sdy.Sharding, ...],
) -> Region:
    builder, home = p.builder, p.builder.grid
    parameters, tiles, returned = [], [], []
    for value, sharding in zip(body.arguments, arguments, strict=True):
        layout = layout_of(sharding, value.type)
        parameters.append(Value(layout.local_type(value.type), value.name))
        tile = Tile(parameters[-1], value.type, layout)
        tiles.append(renumber(builder, tile, grid_of(sharding.mesh), home))
    p.inline(body, tiles)
    for value, sharding in zip(body.results, results, strict=True):
        tile = p.store.fetch(value, layout_of(sharding, value.type))
        returned.append(renumber(builder, tile, home, grid_of(sharding.mesh)).value)
    region = Region(parameters, builder.ops, returned)
    if region.captures():
        region = Region(parameters, [builder.device_id, *builder.ops], returned)
    return region


def _first_free_channel(function: Function) -> int:
    return 1 + max((op.attributes.get("channel_id", 0) for op in function.body.walk()), default=0)


def without_shardings(by_position: Mapping[int, Attributes]) -> dict[int, Attributes]:
    """The attributes of arguments or results, less their shardings."""
    stripped = {
        index: {name: value for name, value in attributes.items() if name != sdy.SHARDING}
        for index, attributes in by_position.items()
    }
    return {index: attributes for index, attributes in stripped.items() if attributes}
