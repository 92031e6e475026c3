"""The plan of reshape."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from plait.dialects.sdy import FactorKind, ShardingRule
from plait.distributed.sharding.rules.builder import FactorRuleBuilder
from plait.distributed.spmd.builder import Tile
from plait.distributed.spmd.division import keeping_whole
from plait.distributed.spmd.halos import Windows, fetch_windows
from plait.distributed.spmd.layout import Layout
from plait.distributed.spmd.partitioner import Partitioner, ResultTiles
from plait.distributed.spmd.plans.by_rule import local_rule, replicated, rule_of, run_locally
from plait.ir import Op


class _DimGroup(NamedTuple):
    """Dimensions of the operand that hold the same elements as some of the result."""

    before: slice
    after: slice


def reshape(p: Partitioner, op: Op) -> ResultTiles:
    """Where the tiles of the two shapes do not line up, shift elements rather than gather them."""
    if p.involves_nothing_split(op):
        return replicated(p, op)
    aligned = local_rule(op, rule_of(op))
    runs = list(_runs(op.operands[0].shape, op.result.shape))
    leading = _leading_rule(op, runs)
    if p.weigh(op, aligned).cost <= p.weigh(op, leading).cost:
        return run_locally(p, op, aligned)
    division = p.divide(op, leading)
    tile = p.store.fetch(op.operands[0], division.operands[0])
    return [_shifted(p, op, tile, runs, division.results[0])]


def _runs(before: tuple[int, ...], after: tuple[int, ...]) -> Iterator[_DimGroup]:
    """The shortest runs. Each starts with a dimension longer than 1, on both sides."""
    starts = [
        {math.prod(shape[:dim]): dim for dim, extent in enumerate(shape) if extent > 1}
        | {math.prod(shape): len(shape)}
        for shape in (before, after)
    ]
    edges = sorted(starts[0].keys() & starts[1].keys())
    for first, last in itertools.pairwise(edges):
        yield _DimGroup(*(slice(side[first], side[last]) for side in starts))


def _leading_rule(op: Op, runs: list[_DimGroup]) -> ShardingRule:
    """The rule that splits only the first dimension of each run."""
    rule = FactorRuleBuilder(op)
    for before, after in runs:
        extent = min(op.operands[0].shape[before.start], op.result.shape[after.start])
        rule.add([before.start], [after.start], extent, FactorKind.PERMUTATION)
    return keeping_whole(rule.build(), lambda index, _: index >= len(runs))


def _shifted(p: Partitioner, op: Op, tile: Tile, runs: list[_DimGroup], layout: Layout) -> Tile:
    """Flatten each run, cut it into the result's tiles, and unflatten it."""
    blocks = layout.local_shape(op.result.shape)
    x = p.builder.reshape(tile.value, [math.prod(tile.value.shape[run.before]) for run in runs])
    type = x.tensor.with_shape(math.prod(tile.shape[run.before]) for run in runs)
    flat = Layout(tuple([layout.dims[run.after.start] for run in runs]))
    for dim, run in enumerate(runs):
        block = math.prod(blocks[run.after])
        if block != x.shape[dim]:
            windows = Windows(dim, flat.dims[dim], 0, block, block)
            x = fetch_windows(p.builder, Tile(x, type, flat), windows)
    return Tile(p.builder.reshape(x, blocks), op.result.type, layout)
