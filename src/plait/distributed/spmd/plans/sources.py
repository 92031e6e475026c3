"""Plans of the ops that make tensors from little or nothing."""

from __future__ import annotations

from plait.dialects import stablehlo as hlo
from plait.distributed.spmd.builder import Tile
from plait.distributed.spmd.division import keeping_whole
from plait.distributed.spmd.layout import Layout, unused
from plait.distributed.spmd.partitioner import Partitioner, ResultTiles
from plait.distributed.spmd.plans.by_rule import replicated, rule_of, run_locally
from plait.ir import Dense, Op, Value
from plait.ir.types import I64


def constant(p: Partitioner, op: Op) -> ResultTiles:
    dense: Dense = op["value"]
    type = op.result.tensor

    def splat(layout: Layout) -> Value:
        local = type.with_shape(layout.local_shape(type.shape))
        return p.builder.apply(hlo.CONSTANT, value=Dense.splat(dense.first, local))

    if dense.is_splat:
        return [splat]
    return [Tile(p.builder.apply(hlo.CONSTANT, value=dense), type, Layout.replicated(type))]


def iota(p: Partitioner, op: Op) -> ResultTiles:
    builder, type, dim = p.builder, op.result.tensor, op["iota_dimension"]

    def count_from_offset(layout: Layout) -> Value:
        shape = layout.local_shape(type.shape)
        if not layout.dims[dim]:
            return builder.iota(type.with_shape(shape), dim)
        indices = builder.iota(type.with_shape(shape).with_element(I64), dim)
        offset = builder.spread(builder.offset(layout.dims[dim], shape[dim]), shape)
        return builder.convert(builder.add(indices, offset), type.element)

    return [count_from_offset]


def broadcast_in_dim(p: Partitioner, op: Op) -> ResultTiles:
    """Partition a broadcast. New dimensions can be split as well as old ones."""
    if not op.operands[0].shape:
        scalar = p.store.fetch(op.operands[0]).value
        return [lambda layout: p.builder.spread(scalar, layout.local_shape(op.result.shape))]
    rule = rule_of(op)
    in_result = {factor for dim in rule.results[0] for factor in dim}
    return run_locally(p, op, keeping_whole(rule, lambda index, _: index not in in_result))


def random(p: Partitioner, op: Op) -> ResultTiles:
    """Partition `rng`. Devices draw different numbers, so all take the first one's."""
    (tile,) = replicated(p, op)
    digits = unused(p.builder.held, p.builder.grid.size)
    value = p.builder.on_first_only(tile.value, digits, hlo.ADD)
    return [Tile(value, tile.type, tile.layout.with_partial(digits, hlo.ADD))]
