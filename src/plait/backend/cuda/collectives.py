"""Collectives among devices that share one GPU. Each is ordinary ops on the tiles of them all."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.dialects.stablehlo.device_groups import groups_of, result_leaders
from plait.ir import Op, OpDef, Region, Value
from plait.opt.expand.regions import apply_to_elements


def as_ordinary_ops(collective: Op, device_count: int) -> Region:
    """A function from each operand on each device to each result on each of its leaders."""
    builder, devices = TensorBuilder(), range(device_count)
    leaders = dict.fromkeys(result_leaders(collective, device_count, devices))
    operands = [[Value(x.type) for _ in devices] for x in collective.operands]
    received = [_received(builder, collective, tiles) for tiles in operands]
    results = [tiles[leader] for tiles in received for leader in leaders]
    return Region([tile for tiles in operands for tile in tiles], builder.ops, results)


def _received(b: TensorBuilder, op: Op, tiles: Sequence[Value]) -> list[Value]:
    """What each device ends up with. One that is sent nothing gets zeros."""
    received = [b.full(tiles[0].tensor, 0)] * len(tiles)
    if op.kind is hlo.COLLECTIVE_PERMUTE:
        for source, target in op["source_target_pairs"]:
            received[target] = tiles[source]
        return received
    for group in groups_of(op, len(tiles)):
        values = _WITHIN_GROUP[op.kind](b, op, [tiles[device] for device in group])
        for device, value in zip(group, values, strict=True):
            received[device] = value
    return received


def _total(b: TensorBuilder, op: Op, tiles: Sequence[Value]) -> Value:
    """Combined in the group's order, as on the host."""
    (body,) = op.regions
    total, *rest = [b.convert(tile, body.results[0].tensor.element) for tile in tiles]
    for tile in rest:
        total = apply_to_elements(b, body, [total, tile])
    return total


def _split(b: TensorBuilder, x: Value, dimension: int, count: int) -> list[Value]:
    size = x.shape[dimension] // count
    return [b.slice_along(x, dimension, n * size, (n + 1) * size) for n in range(count)]


def _all_to_all(b: TensorBuilder, op: Op, tiles: Sequence[Value]) -> list[Value]:
    """The tiles are stacked first, or each pair of devices would need a slice of its own."""
    cut, joined, shape = op["split_dimension"], op["concat_dimension"], tiles[0].shape
    stacked = [b.reshape(tile, (*shape[:joined], 1, *shape[joined:])) for tile in tiles]
    parts = _split(b, b.concatenate(stacked, joined), cut + (cut >= joined), len(tiles))
    extents = list(parts[0].shape)
    extents[joined : joined + 2] = [extents[joined] * extents[joined + 1]]
    return [b.reshape(part, extents) for part in parts]


_WITHIN_GROUP: dict[OpDef, Callable[[TensorBuilder, Op, Sequence[Value]], list[Value]]] = {
    hlo.ALL_GATHER: lambda b, op, tiles: [b.concatenate(tiles, op["all_gather_dim"])] * len(tiles),
    hlo.ALL_REDUCE: lambda b, op, tiles: [_total(b, op, tiles)] * len(tiles),
    hlo.ALL_TO_ALL: _all_to_all,
    hlo.COLLECTIVE_BROADCAST: lambda b, op, tiles: [tiles[0]] * len(tiles),
    hlo.REDUCE_SCATTER: lambda b, op, tiles: _split(
        b, _total(b, op, tiles), op["scatter_dimension"], len(tiles)
    ),
}
