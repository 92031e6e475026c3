"""Plans of the ops that move elements along a dimension by amounts known in advance."""

from __future__ import annotations

from collections.abc import Collection

from plait.dialects import stablehlo as hlo
from plait.dialects.sdy import ShardingRule
from plait.distributed.sharding.rules.builder import FactorRuleBuilder
from plait.distributed.spmd.builder import DeviceBuilder, Tile, with_extent
from plait.distributed.spmd.halos import Windows, dilated, fetch_rolled, fetch_windows
from plait.distributed.spmd.layout import Digits, Layout, count
from plait.distributed.spmd.partitioner import Partitioner, ResultTiles
from plait.distributed.spmd.resharding import reshard
from plait.index import ceil_div
from plait.ir import Op, Value


def aligned_rule(op: Op) -> ShardingRule:
    """The rule that splits each dimension alike in all the tensors, whatever their extents."""
    rule = FactorRuleBuilder(op)
    rule.add_batch(op.results[0].shape)
    return rule.build()


def fetch_for_windows(p: Partitioner, value: Value, layout: Layout, dims: Collection[int]) -> Tile:
    """The value in `layout`, but whole along those of `dims` where it is so at hand."""
    for dim in dims:
        if not p.is_split(value, dim):
            layout = layout.with_dim(dim, ())
    return p.store.fetch(value, layout)


def _common_layout(p: Partitioner, op: Op) -> Layout:
    return p.divide(op, aligned_rule(op)).results[0]


def slice_(p: Partitioner, op: Op) -> ResultTiles:
    if _is_read_in_place(p, op):
        return [lambda layout: reshard(p.builder, _sliced(p, op), layout).value]
    return [_sliced(p, op)]


def _is_read_in_place(p: Partitioner, op: Op) -> bool:
    """Whether a concatenation takes a slice straight from its source, as in a roll."""
    (source,), user = op.operands, p.only_user(op.result)
    if user is None or user.kind is not hlo.CONCATENATE or set(op["strides"]) != {1}:
        return False
    dim, layout = user["dimension"], p.store.layouts(source)[0]
    cuts_only_there = with_extent(op.result.shape, dim, source.shape[dim]) == source.shape
    return cuts_only_there and bool(layout.dims[dim]) and layout == p.wanted(user.result)


def _sliced(p: Partitioner, op: Op) -> Tile:
    operand, layout = op.operands[0], _common_layout(p, op)
    starts, limits, strides = list(op["start_indices"]), list(op["limit_indices"]), op["strides"]
    cut = [d for d, n in enumerate(op.result.shape) if layout.dims[d] and n != operand.shape[d]]
    tile = fetch_for_windows(p, operand, layout, cut)
    partial: Digits = ()
    for dim in cut:
        chosen, digits = range(starts[dim], limits[dim], strides[dim]), layout.dims[dim]
        if len(chosen) == 1 and tile.layout.dims[dim]:
            # One element is no use split, so all the devices get it.
            index = p.builder.offset(digits, -tile.value.shape[dim], chosen.start)
            x = p.builder.take_or_zeros(tile.value, dim, p.builder.positions(index, 1))
            partial += digits
        else:
            block = ceil_div(len(chosen), count(digits))
            width = (block - 1) * chosen.step + 1
            windows = Windows(dim, digits, chosen.start, block * chosen.step, width)
            x = fetch_windows(p.builder, tile, windows, used=chosen)
        tile = tile._replace(value=x)
    for dim, digits in enumerate(layout.dims):
        if digits:
            starts[dim], limits[dim] = 0, tile.value.shape[dim]
    kept = Layout(tuple([() if set(digits) & set(partial) else digits for digits in layout.dims]))
    x = p.builder.slice(tile.value, starts, limits, strides)
    return Tile(x, op.result.type, kept.with_partial(partial, hlo.ADD))


def pad(p: Partitioner, op: Op) -> ResultTiles:
    layout = _common_layout(p, op)
    blocks = layout.local_shape(op.result.shape)
    filler = p.store.fetch(op.operands[1]).value
    names = "edge_padding_low", "edge_padding_high", "interior_padding"
    amounts = list(zip(*(op[name] for name in names), strict=True))
    padded = [dim for dim, digits in enumerate(layout.dims) if digits and any(amounts[dim])]
    tile = fetch_for_windows(p, op.operands[0], layout, padded)
    for dim in padded:
        low, _, interior = amounts[dim]
        tile = dilated(p.builder, tile, dim, interior + 1, filler)
        windows = Windows(dim, layout.dims[dim], -low, blocks[dim], blocks[dim])
        used = range(-low, op.result.shape[dim] - low)
        tile = tile._replace(value=fetch_windows(p.builder, tile, windows, filler, used))
        amounts[dim] = 0, 0, 0
    low, high, interior = ([amount[side] for amount in amounts] for side in range(3))
    return [Tile(p.builder.pad(tile.value, filler, low, high, interior), op.result.type, layout)]


def reverse(p: Partitioner, op: Op) -> ResultTiles:
    layout = _common_layout(p, op)
    blocks = layout.local_shape(op.result.shape)
    reversed_dims = [dim for dim in op["dimensions"] if layout.dims[dim]]
    tile = fetch_for_windows(p, op.operands[0], layout, reversed_dims)
    for dim in reversed_dims:
        block = blocks[dim]
        windows = Windows(dim, layout.dims[dim], tile.shape[dim] - block, -block, block)
        tile = tile._replace(value=fetch_windows(p.builder, tile, windows))
    return p.emit(op, [tile], [layout])


def concatenate(p: Partitioner, op: Op) -> ResultTiles:
    builder, dim = p.builder, op["dimension"]
    sources = [_source_of(p, operand, dim) for operand in op.operands]
    reads_in_place = tuple([source for source, _ in sources]) != op.operands
    layout = p.wanted(op.result) if reads_in_place else None
    layout = layout or _common_layout(p, op)
    tiles = [fetch_for_windows(p, source, layout, [dim]) for source, _ in sources]
    if not (digits := layout.dims[dim]):
        return p.emit(op, tiles, [layout])
    if not reads_in_place and not any(tile.layout.dims[dim] for tile in tiles):
        (whole,) = p.emit(op, tiles, [layout.with_dim(dim, ())])
        return [reshard(builder, whole, layout)]
    if _is_roll(sources, dim) and op.result.shape[dim] % count(digits) == 0:
        source, tail = sources[0]
        rolled = fetch_rolled(builder, p.store.fetch(source, layout), dim, tail.start)
        return [Tile(rolled, op.result.type, layout)]
    return [_joined_by_shifts(builder, op, tiles, [used for _, used in sources], layout)]


def _joined_by_shifts(
    builder: DeviceBuilder, op: Op, tiles: list[Tile], ranges: list[range], layout: Layout
) -> Tile:
    """A range of each tile is shifted to its place in the result, and each index picks one."""
    dim, place = op["dimension"], 0
    digits, block = layout.dims[dim], layout.local_shape(op.result.shape)[dim]
    indices = builder.positions(builder.offset(digits, block), block)
    result = builder.scalar(0, op.result.tensor.element)
    for tile, used in zip(tiles, ranges, strict=True):
        windows = Windows(dim, digits, used.start - place, block, block)
        part = fetch_windows(builder, tile, windows, used=used)
        if place:
            part = builder.select_along(dim, builder.compare("GE", indices, place), part, result)
        result, place = part, place + len(used)
    return Tile(result, op.result.type, layout)


def _is_roll(sources: list[tuple[Value, range]], dim: int) -> bool:
    source, tail = sources[0]
    return sources == [(source, range(tail.start, source.shape[dim])), (source, range(tail.start))]


def _source_of(p: Partitioner, operand: Value, dim: int) -> tuple[Value, range]:
    """The value that an operand of a concatenation is read from, and at which indices."""
    if (op := operand.made_by(hlo.SLICE)) and _is_read_in_place(p, op):
        return op.operands[0], range(op["start_indices"][dim], op["limit_indices"][dim])
    return operand, range(operand.shape[dim])
