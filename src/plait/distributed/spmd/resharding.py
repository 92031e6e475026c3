"""Adds the ops that change a tensor's layout."""

from __future__ import annotations

from plait.distributed.spmd.builder import DeviceBuilder, Need, Tile
from plait.distributed.spmd.grid import Grid, matching
from plait.distributed.spmd.halos import Windows, fetch_windows
from plait.distributed.spmd.layout import Digits, Layout, count
from plait.distributed.spmd.routes import Move, ReshardStep, find_route
from plait.ir import TensorType, Value


def reshard(builder: DeviceBuilder, tile: Tile, target: Layout) -> Tile:
    """Add the ops that move a tensor to another layout, and give its new tile."""
    if tile.layout == target:
        return tile
    assert isinstance(tile.type, TensorType)
    if tile.type.size == 0:
        empty = tile.type.with_shape(target.local_shape(tile.shape))
        return Tile(builder.full(empty, 0), tile.type, target)
    if (target.partial, target.reducer) == (tile.layout.partial, tile.layout.reducer):
        value = _follow_route(builder, tile, tile.layout.reduced, target.reduced, target.partial)
    else:
        value = _follow_route(builder, tile, tile.layout, target.reduced, ())
        if target.reducer:
            value = builder.on_first_only(value, target.partial, target.reducer)
    return Tile(value, tile.type, target)


def _follow_route(
    builder: DeviceBuilder, tile: Tile, source: Layout, target: Layout, unreduced: Digits
) -> Value:
    held = builder.held + unreduced
    route = find_route(tile.shape, source, target, builder.grid.size, held)
    need = Need(tile.type, source, target)
    x = _retiled(builder, tile, source.local_shape(route.shape))
    for step in route.steps:
        x, source = _take_step(builder, x, source, step, held, need), step.layout
    return _retiled(builder, Tile(x, tile.type, target), target.local_shape(tile.shape))


def _retiled(builder: DeviceBuilder, tile: Tile, blocks: tuple[int, ...]) -> Value:
    """The same data in tiles of another size, which moves the padding."""
    for dim, block in enumerate(blocks):
        x, digits = tile.value, tile.layout.dims[dim]
        if block != x.shape[dim] and digits:
            x = fetch_windows(builder, tile, Windows(dim, digits, 0, block, block))
        else:
            x = builder.pad_along(x, dim, 0, block - x.shape[dim])
        tile = tile._replace(value=x)
    return tile.value


def _take_step(
    builder: DeviceBuilder, x: Value, before: Layout, step: ReshardStep, held: Digits, need: Need
) -> Value:
    move, layout, digits, joins, splits = step
    match move:
        case Move.SLICE:
            block = x.shape[splits] // count(digits)
            return builder.dynamic_slice_along(x, splits, builder.offset(digits, block), block)
        case Move.ALL_GATHER:
            return builder.all_gather(x, digits, joins, need)
        case Move.ALL_TO_ALL:
            return builder.all_to_all(x, digits, joins, splits, need)
        case Move.PERMUTE:
            tiles = [builder.grid.tiles(held + side.digits) for side in (before, layout)]
            return builder.permute(x, digits, matching(*tiles), need)
    assert before.reducer is not None
    if move is Move.ALL_REDUCE:
        return builder.all_reduce(x, digits, before.reducer, need)
    return builder.reduce_scatter(x, digits, splits, before.reducer, need)


def renumber(builder: DeviceBuilder, tile: Tile, source: Grid, target: Grid) -> Tile:
    """Move tiles between meshes that list the devices in different orders."""
    if source is target:
        return tile
    digits = tile.layout.digits
    held, wanted = source.tiles(digits), target.tiles(digits)
    if (held == wanted).all():
        return tile
    pairs = matching(held, wanted)
    return tile._replace(value=builder.permute(tile.value, digits, pairs, Need.within(tile)))
