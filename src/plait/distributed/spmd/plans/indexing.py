"""Plans of the ops that read or write a table at indices known only at run time.

The table stays where it is. A device reads the entries that it holds and zeros for the others,
which makes a partial sum; it writes those that it holds and drops the others.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from plait.dialects import stablehlo as hlo
from plait.dialects.sdy import Factor, FactorKind
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.distributed.sharding.rules.builder import FactorRuleBuilder
from plait.distributed.spmd.builder import DeviceBuilder, Tile
from plait.distributed.spmd.division import keeping_whole
from plait.distributed.spmd.halos import Windows, fetch_windows
from plait.distributed.spmd.partitioner import Partitioner, ResultTiles
from plait.distributed.spmd.plans.by_rule import rule_of, without_summed_padding
from plait.distributed.spmd.plans.sums import combiner_of
from plait.ir import Op, Value

# Slices.


def _known_starts(p: Partitioner, op: Op, first: int, sizes: Sequence[int]) -> list[int | None]:
    """The clamped start along each dimension, where it is a constant."""
    known = [p.known(value) for value in op.operands[first:]]
    highest = [extent - size for extent, size in zip(op.operands[0].shape, sizes, strict=True)]
    return [
        None if start is None else min(max(int(start), 0), limit)
        for start, limit in zip(known, highest, strict=True)
    ]


def _start_in_tile(builder: DeviceBuilder, table: Tile, dim: int, start: Value, size: int) -> Value:
    """Where a slice starts, counted from the start of this device's tile."""
    clamped = builder.clamp(start, 0, table.shape[dim] - size)
    return builder.subtract(clamped, builder.offset(table.layout.dims[dim], table.value.shape[dim]))


def _fetch_starts(p: Partitioner, values: Sequence[Value]) -> list[Value]:
    return [p.builder.as_index(p.store.fetch(value).value) for value in values]


def dynamic_slice(p: Partitioner, op: Op) -> ResultTiles:
    builder, operand, sizes = p.builder, op.operands[0], op["slice_sizes"]
    known = _known_starts(p, op, 1, sizes)
    if len(lows := [start for start in known if start is not None]) == len(known):
        highs = [low + size for low, size in zip(lows, sizes, strict=True)]
        return p.expand(op, lambda whole: whole.slice(operand, lows, highs))
    rule = FactorRuleBuilder(op)
    for dim, (extent, size) in enumerate(zip(operand.shape, sizes, strict=True)):
        if extent == size:
            rule.add_shared(dim, size)
        else:
            rule.add([dim], [], 1, FactorKind.REDUCTION)
            rule.add([], [dim], size, FactorKind.NEED_REPLICATION)
    division = p.divide(op, rule.build(), hlo.ADD)
    table = p.store.fetch(operand, division.operands[0])
    (layout,), starts = division.results, _fetch_starts(p, op.operands[1:])
    x, local_sizes = table.value, layout.local_shape(sizes)
    for dim, size in enumerate(sizes):
        if table.layout.dims[dim] and not layout.dims[dim]:
            start = _start_in_tile(builder, table, dim, starts[dim], size)
            x = builder.take_or_zeros(x, dim, builder.positions(start, size))
    return p.emit(op, [x, *starts], [layout], slice_sizes=local_sizes)


def dynamic_update_slice(p: Partitioner, op: Op) -> ResultTiles:
    """A split update that starts at a constant is shifted to its place; any other is whole."""
    builder, (operand, update) = p.builder, op.operands[:2]
    known, rule = _known_starts(p, op, 2, update.shape), FactorRuleBuilder(op)
    for dim, (extent, size) in enumerate(zip(operand.shape, update.shape, strict=True)):
        if extent == size or (known[dim] is not None and p.is_split(update, dim)):
            rule.add_shared(dim, extent)
        else:
            rule.add([dim], [dim], extent)
            rule.add([None, dim], [], 1, FactorKind.NEED_REPLICATION)
    division = p.divide(op, rule.build())
    table, patch = p.fetch_all([operand, update], division.operands[:2])
    starts, masks = _fetch_starts(p, op.operands[2:]), {}
    for dim, size in enumerate(update.shape):
        if table.layout.dims[dim] and size != operand.shape[dim]:
            start = _start_in_tile(builder, table, dim, starts[dim], size)
            patch, starts[dim], masks[dim] = _part_of_patch(
                builder, table, patch, dim, start, known[dim]
            )
    x = patch.value
    for dim, is_written in masks.items():
        untouched = builder.dynamic_slice(table.value, starts, x.shape)
        x = builder.select_along(dim, is_written, x, untouched)
    return p.emit(op, [table, x, *starts], division.results)


def _part_of_patch(
    builder: DeviceBuilder, table: Tile, patch: Tile, dim: int, start: Value, known: int | None
) -> tuple[Tile, Value, Value]:
    """What to write along one dimension, where in the tile, and which elements of it are real."""
    block, size, digits = table.value.shape[dim], patch.shape[dim], patch.layout.dims[dim]
    length = block if digits else min(block, size)
    place = builder.clamp(start, 0, block - length)
    indices = builder.positions(builder.subtract(place, start), length)
    if digits and known is not None:
        part = fetch_windows(builder, patch, Windows(dim, digits, -known, block, block))
    else:
        part = builder.take(patch.value, dim, indices)
    return patch._replace(value=part), place, builder.within(indices, 0, size)


# Gather and scatter.


def _index_vectors(builder: DeviceBuilder, op: Op, indices: Value) -> Value:
    """The indices, with their dimension of vectors spelled out."""
    if op["index_vector_dim"] == indices.tensor.rank:
        indices = builder.reshape(indices, (*indices.shape, 1))
    return builder.as_index(indices)


def _like(builder: DeviceBuilder, op: Op, indices: Value, vector: Value) -> Value:
    return builder.broadcast(vector, indices.shape, (op["index_vector_dim"],))


def _origin(builder: DeviceBuilder, table: Tile, dims: Sequence[int]) -> Value:
    """The index vector of the first element of this device's tile."""
    offsets = [builder.offset(table.layout.dims[d], table.value.shape[d]) for d in dims]
    return builder.concatenate([builder.reshape(offset, (1,)) for offset in offsets], 0)


def gather(p: Partitioner, op: Op) -> ResultTiles:
    builder, rule, indexed = p.builder, rule_of(op), op["start_index_map"]
    of_table = {factor: dim for dim, (factor,) in enumerate(rule.operands[0])}

    def is_never_indexed(index: int, factor: Factor) -> bool:
        return factor.kind is FactorKind.REDUCTION and of_table[index] not in indexed

    division = p.divide(op, keeping_whole(rule, is_never_indexed), hlo.ADD)
    table, indices = p.fetch_all(op.operands, division.operands)
    sizes = tuple(map(min, op["slice_sizes"], table.value.shape))
    if not division.results[0].partial:
        return p.emit(op, [table, indices], division.results, slice_sizes=sizes)
    local, is_held = _indices_in_tile(builder, op, table, indices.value)
    (rows,) = p.emit(
        op, [table, local], division.results, slice_sizes=sizes, indices_are_sorted=False
    )
    x = rows.value
    batch_dims = [dim for dim in range(x.tensor.rank) if dim not in op["offset_dims"]]
    nothing = builder.spread(builder.neutral(hlo.ADD, x.tensor.element), x.shape)
    value = builder.select(builder.broadcast(is_held, x.shape, batch_dims), x, nothing)
    return [rows._replace(value=value)]


def _indices_in_tile(
    builder: DeviceBuilder, op: Op, table: Tile, indices: Value
) -> tuple[Value, Value]:
    """A gather's indices counted from this device's tile, and whether each falls inside it."""
    indexed, sizes = op["start_index_map"], op["slice_sizes"]
    vectors = _index_vectors(builder, op, indices)

    def clamped(x: Value, shape: tuple[int, ...]) -> Value:
        last_starts = np.array([max(shape[d] - sizes[d], 0) for d in indexed], np.int64)
        return builder.clamp(x, 0, _like(builder, op, x, builder.constant(last_starts)))

    # A dimension that is taken whole starts at the start of every tile.
    whole = [dim for dim in indexed if sizes[dim] == table.shape[dim]]
    origin = _origin(builder, _unsplit(table, whole), indexed)
    local = builder.subtract(clamped(vectors, table.shape), _like(builder, op, vectors, origin))
    is_inside = builder.compare("EQ", local, clamped(local, table.value.shape))
    return local, builder.reduce(is_inside, hlo.AND, (op["index_vector_dim"],))


def _unsplit(tile: Tile, dims: Sequence[int]) -> Tile:
    layout = tile.layout
    for dim in dims:
        layout = layout.with_dim(dim, ())
    return tile._replace(layout=layout)


def scatter(p: Partitioner, op: Op) -> ResultTiles:
    """Where the updates are split too, each device adds its own and the tables are partial sums."""
    if (starts := _one_known_window(p, op)) is not None:
        return p.expand(op, lambda whole: _as_update_slice(whole, op, starts))
    builder, count, rule = p.builder, len(op.results), rule_of(op)
    indexed, inserted = op["scatter_dims_to_operand_dims"], op["inserted_window_dims"]
    reducer = combiner_of(op.regions[0]) if op.results[0].type == op.operands[0].type else None
    whole = {f for d, (f,) in enumerate(rule.operands[0]) if (d in indexed) != (d in inserted)}
    rule = keeping_whole(
        rule, lambda i, factor: i in whole or (factor.kind is FactorKind.REDUCTION and not reducer)
    )
    division = p.divide(op, rule, reducer)
    tiles = p.fetch_all(op.operands, division.operands)
    table, indices = tiles[0], tiles[count].value
    if reducer and (partial := division.results[0].partial):
        tiles = without_summed_padding(p, tiles, rule, division, reducer)
        tiles[0] = table._replace(value=builder.on_first_only(table.value, partial, reducer))
    if any(table.layout.dims[dim] for dim in indexed):
        vectors = _index_vectors(builder, op, indices)
        origin = _like(builder, op, vectors, _origin(builder, table, indexed))
        indices = builder.subtract(vectors, origin)
    operands: list[Tile | Value] = [*tiles[:count], indices, *tiles[count + 1 :]]
    # Indices in the padding are neither sorted nor unique.
    return p.emit(op, operands, division.results, indices_are_sorted=False, unique_indices=False)


def _window_shape(op: Op) -> list[int]:
    """What one update of a scatter without batching covers of the table."""
    extents = (op.operands[-1].shape[dim] for dim in op["update_window_dims"])
    dims = range(op.operands[0].tensor.rank)
    return [1 if dim in op["inserted_window_dims"] else next(extents) for dim in dims]


def _one_known_window(p: Partitioner, op: Op) -> list[int] | None:
    """Where a scatter writes, if it is how JAX spells `x.at[2:5].set(y)` or `.add(y)`."""
    (body,), indexed = op.regions, op["scatter_dims_to_operand_dims"]
    is_plain = combiner_of(body) or (not body.ops and body.results == body.arguments[1:])
    if not is_plain or op["input_batching_dims"] or op.result.type != op.operands[0].type:
        return None
    known = p.known(op.operands[1])
    if known is None or known.size != len(indexed):
        return None
    given = dict(zip(indexed, known.ravel().tolist(), strict=True))
    starts = [given.get(dim, 0) for dim in range(op.result.tensor.rank)]
    bounds = zip(starts, _window_shape(op), op.result.shape, strict=True)
    return starts if all(0 <= start <= extent - size for start, size, extent in bounds) else None


def _as_update_slice(builder: TensorBuilder, op: Op, starts: list[int]) -> Value:
    table, shape = op.operands[0], _window_shape(op)
    update = builder.reshape(op.operands[2], shape)
    if reducer := combiner_of(op.regions[0]):
        limits = [start + size for start, size in zip(starts, shape, strict=True)]
        update = builder.apply(reducer, builder.slice(table, starts, limits), update)
    return builder.dynamic_update_slice(table, update, map(builder.scalar, starts))
