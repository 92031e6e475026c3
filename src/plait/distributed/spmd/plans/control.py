"""Plans of loops, branches, manual computations and the ops that only carry a sharding."""

from __future__ import annotations

import itertools
from collections.abc import Collection

from plait.dialects import sdy
from plait.dialects.sdy.shardings import shape_of
from plait.dialects.stablehlo.device_groups import COLLECTIVES
from plait.distributed.spmd.builder import Need, Tile
from plait.distributed.spmd.grid import digits_of, grid_of, layout_of
from plait.distributed.spmd.layout import Digits, Layout, count
from plait.distributed.spmd.partitioner import Partitioner, ResultTiles
from plait.distributed.spmd.plans.by_rule import by_rule, replicated
from plait.distributed.spmd.resharding import renumber
from plait.errors import PlaitError
from plait.ir import Op, Region, Type, Value
from plait.opt.tensor.loops import trip_count


def nothing(p: Partitioner, op: Op) -> ResultTiles:
    return ()


def identity(p: Partitioner, op: Op) -> ResultTiles:
    (operand,), wanted = op.operands, p.wanted(op.result)
    return [p.store.original(operand) if wanted is None else p.store.fetch(operand, wanted)]


def named_computation(p: Partitioner, op: Op) -> ResultTiles:
    (body,) = op.regions
    p.inline(body, map(p.store.original, op.operands))
    return [p.store.original(value) for value in body.results]


def _carried(p: Partitioner, op: Op) -> list[Layout]:
    """The layouts of values that go into an op and come out again."""
    pairs = zip(op.results, op.operands, strict=True)
    return [p.wanted(result) or p.store.layouts(operand)[0].reduced for result, operand in pairs]


def barrier(p: Partitioner, op: Op) -> ResultTiles:
    layouts = _carried(p, op)
    return p.emit(op, p.fetch_all(op.operands, layouts), layouts)


def while_(p: Partitioner, op: Op) -> ResultTiles:
    """Partition a loop.

    The condition is replicated, so all devices make the same number of trips.
    """
    layouts, (condition, body) = _carried(p, op), op.regions
    initial = p.fetch_all(op.operands, layouts)
    p.builder.loops += (op,)
    regions = p.region(condition, layouts), p.region(body, layouts, layouts)
    p.builder.loops = p.builder.loops[:-1]
    tiles = p.emit(op, initial, layouts, regions)
    local = tiles[0].value.op if tiles else None
    p.trips[op] = trip_count(local) if local else None
    return tiles


def branches(p: Partitioner, op: Op) -> ResultTiles:
    layouts = [p.wanted(result) or Layout.replicated(result.type) for result in op.results]
    choice = p.store.fetch(op.operands[0])
    return p.emit(op, [choice], layouts, [p.region(region, (), layouts) for region in op.regions])


def written_collective(p: Partitioner, op: Op) -> ResultTiles:
    """A collective that is in the whole program already, inside a manual computation."""
    results = by_rule(p, op) if len(op.operands) == 1 else replicated(p, op)
    groups = op.attributes.get("replica_groups") or [range(p.builder.grid.size)]
    digits = p.builder.grid.digits_spanned(groups[0]) if "replica_groups" in op.attributes else ()
    for operand in op.operands:
        layout = p.store.layouts(operand)[0]
        nbytes = operand.tensor.nbytes // count(layout.reduced.digits)
        need = Need(operand.type, layout, layout)
        p.builder.record(op.kind, nbytes, len(groups[0]), digits or p.builder.held, need)
    return results


def manual_computation(p: Partitioner, op: Op) -> ResultTiles:
    """Partition a manual computation.

    The body is per-device already along the manual axes, and is partitioned along the others.
    """
    builder, (body,), manual = p.builder, op.regions, op["manual_axes"]
    ins, outs = op["in_shardings"], op["out_shardings"]
    mesh = next((s.mesh for s in ins + outs if s.mesh.shape), builder.grid.mesh)
    outer_grid, outer_held = builder.grid, builder.held
    inner_grid = grid_of(mesh) if mesh.size == outer_grid.size else outer_grid
    inner_held = outer_held + digits_of(mesh, map(mesh.axis, manual))
    _check_body(body, mesh, outer_grid.size, inner_held)
    arguments, results = [], []
    for operand, argument, sharding in zip(op.operands, body.arguments, ins, strict=True):
        outside, inside = _both_sides(sharding, manual, operand.type, argument)
        tile = renumber(builder, p.store.fetch(operand, outside), outer_grid, inner_grid)
        arguments.append(Tile(tile.value, argument.type, inside))
    builder.grid, builder.held = inner_grid, inner_held
    p.inline(body, arguments)
    for result, returned, sharding in zip(op.results, body.results, outs, strict=True):
        outside, inside = _both_sides(sharding, manual, result.type, returned)
        results.append(Tile(p.store.fetch(returned, inside).value, result.type, outside))
    builder.grid, builder.held = outer_grid, outer_held
    return [renumber(builder, tile, inner_grid, outer_grid) for tile in results]


def _check_body(body: Region, mesh: sdy.Mesh, devices: int, held: Digits) -> None:
    for op in body.walk():
        _check_splits(op, held)
        if op.kind in COLLECTIVES and mesh.size != devices:
            message = f"the mesh {mesh} has one device, but the program runs on {devices}"
            raise PlaitError(f"{op.kind}: {message}", op.location)


def _check_splits(op: Op, held: Digits) -> None:
    """An axis of another mesh may stand for the same devices as a manual one."""
    for sharding in (*sdy.result_shardings(op), *op.attributes.get("in_shardings", ())):
        for digit in digits_of(sharding.mesh, itertools.chain(*sharding.axes_by_dim)):
            if not all(map(digit.is_independent_of, held)):
                message = f"{op.kind}: {sharding} overlaps the manual axes of another mesh"
                raise PlaitError(message, op.location)


def _both_sides(
    sharding: sdy.Sharding, manual: Collection[str], whole: Type, inner: Value
) -> tuple[Layout, Layout]:
    """The layouts in which the same tiles make up a tensor outside the body and one inside it."""
    free = [name for name, _ in sharding.mesh.shape if name not in manual]
    by_manual = layout_of(sdy.without_axes(sharding, free), whole)
    inside = layout_of(sdy.without_axes(sharding, manual), inner.type).reduced
    if any(n % k for n, k in zip(shape_of(inner.type), inside.counts, strict=True)):
        return by_manual, Layout.replicated(inner.type)
    return by_manual._replace(dims=layout_of(sharding, whole).dims), inside
