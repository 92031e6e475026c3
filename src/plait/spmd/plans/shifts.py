"""Plans of the ops that move elements along a dimension by amounts known in advance."""

from __future__ import annotations

from collections.abc import Collection

from plait.dialects.sdy import ShardingRule
from plait.ir import Op, Value
from plait.sharding.rules.builder import RuleBuilder
from plait.spmd.builder import Tile
from plait.spmd.halos import Windows, dilated, fetch_windows
from plait.spmd.layout import Layout
from plait.spmd.partitioner import Partitioner, Results


def aligned_rule(op: Op) -> ShardingRule:
    """The rule that splits each dimension alike in all the tensors, whatever their extents."""
    rule = RuleBuilder(op)
    rule.add_batch(op.results[0].shape)
    return rule.build()


def fetch_for_windows(p: Partitioner, value: Value, layout: Layout, dims: Collection[int]) -> Tile:
    """The value in `layout`, but whole along those of `dims` where it is so at hand."""
    for dim in dims:
        if not p.is_split(value, dim):
            layout = layout.with_dim(dim, ())
    return p.store.fetch(value, layout)


def _common_layout(p: Partitioner, op: Op) -> tuple[Layout, tuple[int, ...]]:
    """The result's layout, and the shape of its tiles."""
    (layout,) = p.divide(op, aligned_rule(op)).results
    return layout, layout.local_shape(op.result.shape)


def slice_(p: Partitioner, op: Op) -> Results:
    (operand,), (layout, blocks) = op.operands, _common_layout(p, op)
    starts, limits, strides = list(op["start_indices"]), list(op["limit_indices"]), op["strides"]
    cut = [d for d, n in enumerate(op.result.shape) if layout.dims[d] and n != operand.shape[d]]
    tile = fetch_for_windows(p, operand, layout, cut)
    for dim in cut:
        block, stride = blocks[dim], strides[dim]
        windows = Windows(
            dim, layout.dims[dim], starts[dim], block * stride, (block - 1) * stride + 1
        )
        used = range(starts[dim], limits[dim])
        tile = tile._replace(value=fetch_windows(p.builder, tile, windows, used=used))
    for dim, digits in enumerate(layout.dims):
        if digits:
            starts[dim], limits[dim] = 0, tile.value.shape[dim]
    return [Tile(p.builder.slice(tile.value, starts, limits, strides), op.result.type, layout)]


def pad(p: Partitioner, op: Op) -> Results:
    (layout, blocks), filler = _common_layout(p, op), p.store.fetch(op.operands[1]).value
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


def reverse(p: Partitioner, op: Op) -> Results:
    layout, blocks = _common_layout(p, op)
    turned = [dim for dim in op["dimensions"] if layout.dims[dim]]
    tile = fetch_for_windows(p, op.operands[0], layout, turned)
    for dim in turned:
        block = blocks[dim]
        windows = Windows(dim, layout.dims[dim], tile.shape[dim] - block, -block, block)
        tile = tile._replace(value=fetch_windows(p.builder, tile, windows))
    return p.emit(op, [tile], [layout])


def concatenate(p: Partitioner, op: Op) -> Results:
    """Each operand is shifted to its place in the result, and each index picks one of them."""
    builder, dim, (layout, blocks) = p.builder, op["dimension"], _common_layout(p, op)
    tiles = [fetch_for_windows(p, operand, layout, [dim]) for operand in op.operands]
    if not (digits := layout.dims[dim]):
        return p.emit(op, tiles, [layout])
    block, start = blocks[dim], 0
    indices = builder.positions(builder.offset(digits, block), block)
    result = builder.scalar(0, op.result.tensor.element)
    for tile in tiles:
        part = fetch_windows(builder, tile, Windows(dim, digits, -start, block, block))
        if start:
            part = builder.select_along(dim, builder.compare("GE", indices, start), part, result)
        result, start = part, start + tile.shape[dim]
    return [Tile(result, op.result.type, layout)]
