"""A builder for the per-device program: it knows where a device is, and adds collectives."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from plait.dialects import stablehlo as hlo
from plait.dialects.sdy.shardings import shape_of
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.distributed.spmd.grid import Grid, Groups, Integers
from plait.distributed.spmd.layout import Digits, Layout, count
from plait.distributed.spmd.report import Transfer
from plait.distributed.spmd.routes import Move, elements_sent
from plait.ir import ElementType, Op, OpDef, Region, TensorType, Type, Value
from plait.ir.types import I64, U32

_MOVES = {
    hlo.ALL_GATHER: Move.ALL_GATHER,
    hlo.ALL_REDUCE: Move.ALL_REDUCE,
    hlo.ALL_TO_ALL: Move.ALL_TO_ALL,
    hlo.COLLECTIVE_BROADCAST: Move.PERMUTE,
    hlo.COLLECTIVE_PERMUTE: Move.PERMUTE,
    hlo.REDUCE_SCATTER: Move.REDUCE_SCATTER,
}


class Tile(NamedTuple):
    """One device's part of a value of the whole program."""

    value: Value
    type: Type  # The whole's.
    layout: Layout

    @property
    def shape(self) -> tuple[int, ...]:
        """The whole's."""
        return shape_of(self.type)


class Need(NamedTuple):
    """Why collectives are being added: a tensor lies one way and is wanted in another."""

    tensor: Type
    source: Layout
    target: Layout

    @staticmethod
    def within(tile: Tile) -> Need:
        """For an exchange that leaves the layout as it is, such as one of halos."""
        return Need(tile.type, tile.layout, tile.layout)


def with_extent(shape: Sequence[int], dim: int, extent: int) -> tuple[int, ...]:
    return (*shape[:dim], extent, *shape[dim + 1 :])


class DeviceBuilder(TensorBuilder):
    """Builds one device's ops, and records each collective among them.

    Equal ops are shared, so asking twice where a device is costs nothing.
    """

    def __init__(self, grid: Grid, first_channel: int = 1) -> None:
        super().__init__(folder=lambda op: None)
        self.grid = grid
        self.held: Digits = ()  # The manual axes in force, along which nothing may be moved.
        self.cause: Op | None = None
        self.loops: tuple[Op, ...] = ()
        self.transfers: list[Transfer] = []
        self.device_id = Op(hlo.PARTITION_ID, (), (TensorType((), U32),))
        self._first_channel = first_channel
        self._describe = lru_cache(maxsize=None)(grid.describe)

    # Where a device is.

    def tile_index(self, digits: Digits) -> Value:
        position = self.convert(self.device_id.result, I64)
        if self.grid.mesh.device_ids:
            position = self._look_up(self.grid.positions, position)
        index = None
        for digit in digits:
            coordinate = self.divide(position, digit.stride) if digit.stride > 1 else position
            if digit.end < self.grid.size:
                coordinate = self.binary(hlo.REMAINDER, coordinate, digit.size)
            if index is not None:
                coordinate = self.add(self.multiply(index, digit.size), coordinate)
            index = coordinate
        return self.scalar(0) if index is None else index

    def offset(self, digits: Digits, step: int, start: int = 0) -> Value:
        """`start + step * i` on the devices of tile i."""
        if not digits or not step:
            return self.scalar(start)
        scaled = self.multiply(self.tile_index(digits), step)
        return self.add(scaled, start) if start else scaled

    def per_tile(self, digits: Digits, numbers: Integers) -> Value:
        """`numbers[i]` on the devices of tile i."""
        steps = np.diff(numbers)
        if (steps == steps[0]).all():
            return self.offset(digits, int(steps[0]), int(numbers[0]))
        return self._look_up(numbers, self.tile_index(digits))

    def _look_up(self, table: Integers, index: Value) -> Value:
        return self.reshape(self.dynamic_slice(self.constant(table), [index], [1]), ())

    def positions(self, start: Value, length: int) -> Value:
        """`start`, `start + 1` and so on."""
        return self.add(self.iota(TensorType((length,), I64), 0), self.spread(start, (length,)))

    def within(self, indices: Value, start: int, limit: int) -> Value:
        return self.apply(
            hlo.AND, self.compare("GE", indices, start), self.compare("LT", indices, limit)
        )

    # Work on one device.

    def spread(self, scalar: Value, shape: Sequence[int]) -> Value:
        return self.broadcast(scalar, shape, ())

    def neutral(self, reducer: OpDef, element: ElementType) -> Value:
        """The scalar that changes nothing. For sums it is -0, since adding +0 would lose a sign."""
        identity = hlo.identity(reducer, element)
        return self.constant(-identity if reducer is hlo.ADD and element.is_inexact else identity)

    def select_along(self, dim: int, condition: Value, x: Value, otherwise: Value) -> Value:
        """`condition` runs along one dimension. `otherwise` may be a scalar."""
        if not otherwise.shape:
            otherwise = self.spread(otherwise, x.shape)
        return self.select(self.broadcast(condition, x.shape, (dim,)), x, otherwise)

    def masked(self, tile: Tile, dim: int, filler: Value | OpDef) -> Tile:
        """The tile with a scalar, or with what a reducer ignores, in a dimension's padding."""
        x, digits, extent = tile.value, tile.layout.dims[dim], tile.shape[dim]
        block = x.shape[dim]
        if block * count(digits) == extent:
            return tile
        if isinstance(filler, OpDef):
            filler = self.neutral(filler, x.tensor.element)
        is_real = self.compare("LT", self.positions(self.offset(digits, block), block), extent)
        return tile._replace(value=self.select_along(dim, is_real, x, filler))

    def on_first_only(self, x: Value, digits: Digits, reducer: OpDef) -> Value:
        """Partial results along `digits` that combine to `x`."""
        is_first = self.compare("EQ", self.tile_index(digits), 0)
        nothing = self.spread(self.neutral(reducer, x.tensor.element), x.shape)
        return self.select(self.spread(is_first, x.shape), x, nothing)

    def pad_along(
        self, x: Value, dim: int, low: int, high: int, filler: Value | None = None
    ) -> Value:
        zeros = (0,) * x.tensor.rank
        if not (low or high):
            return x
        filler = filler or self.scalar(0, x.tensor.element)
        return self.pad(x, filler, with_extent(zeros, dim, low), with_extent(zeros, dim, high))

    def starts_along(self, x: Value, dim: int, start: Value) -> list[Value]:
        return [start if d == dim else self.scalar(0) for d in range(x.tensor.rank)]

    def dynamic_slice_along(self, x: Value, dim: int, start: Value, length: int) -> Value:
        if length == x.shape[dim]:
            return x
        starts = self.starts_along(x, dim, start)
        return self.dynamic_slice(x, starts, with_extent(x.shape, dim, length))

    def take(self, x: Value, dim: int, indices: Value) -> Value:
        """The slices of `x` at a vector of indices, which are clamped."""
        return self.apply(
            hlo.GATHER,
            x,
            indices,
            offset_dims=tuple(d for d in range(x.tensor.rank) if d != dim),
            collapsed_slice_dims=(dim,),
            operand_batching_dims=(),
            start_indices_batching_dims=(),
            start_index_map=(dim,),
            index_vector_dim=1,
            slice_sizes=with_extent(x.shape, dim, 1),
        )

    def take_or_zeros(self, x: Value, dim: int, indices: Value) -> Value:
        """`take`, but an index out of range gives what adds nothing to a sum."""
        is_held = self.within(indices, 0, x.shape[dim])
        nothing = self.neutral(hlo.ADD, x.tensor.element)
        return self.select_along(dim, is_held, self.take(x, dim, indices), nothing)

    def as_index(self, x: Value) -> Value:
        """Integers of any type as 64-bit ones, saturated so that arithmetic cannot overflow."""
        if x.tensor.element.bits == 64:
            x = self.binary(hlo.MINIMUM, x, 2**62)
        return self.convert(x, I64)

    def clamp(self, x: Value, lowest: int, highest: Value | int) -> Value:
        return self.binary(hlo.MINIMUM, self.binary(hlo.MAXIMUM, x, lowest), highest)

    # Collectives.

    def all_gather(self, x: Value, digits: Digits, dim: int, need: Need) -> Value:
        shape = with_extent(x.shape, dim, x.shape[dim] * count(digits))
        attributes = self._grouped(digits, all_gather_dim=dim, use_global_device_ids=True)
        return self._collective(hlo.ALL_GATHER, x, shape, attributes, digits, need)

    def all_reduce(self, x: Value, digits: Digits, reducer: OpDef, need: Need) -> Value:
        attributes = self._grouped(digits, use_global_device_ids=True)
        body = self.combiner(reducer, x.tensor.element)
        return self._collective(hlo.ALL_REDUCE, x, x.shape, attributes, digits, need, body)

    def reduce_scatter(
        self, x: Value, digits: Digits, dim: int, reducer: OpDef, need: Need
    ) -> Value:
        shape = with_extent(x.shape, dim, x.shape[dim] // count(digits))
        attributes = self._grouped(digits, scatter_dimension=dim, use_global_device_ids=True)
        body = self.combiner(reducer, x.tensor.element)
        return self._collective(hlo.REDUCE_SCATTER, x, shape, attributes, digits, need, body)

    def all_to_all(self, x: Value, digits: Digits, joins: int, splits: int, need: Need) -> Value:
        size = count(digits)
        shape = with_extent(x.shape, splits, x.shape[splits] // size)
        shape = with_extent(shape, joins, shape[joins] * size)
        attributes = self._grouped(
            digits, split_dimension=splits, concat_dimension=joins, split_count=size
        )
        return self._collective(hlo.ALL_TO_ALL, x, shape, attributes, digits, need)

    def permute(self, x: Value, digits: Digits, pairs: Groups, need: Need) -> Value:
        attributes = {"source_target_pairs": pairs}
        return self._collective(hlo.COLLECTIVE_PERMUTE, x, x.shape, attributes, digits, need)

    def _grouped(self, digits: Digits, **attributes: Any) -> dict[str, Any]:
        return {"replica_groups": self.grid.groups(digits), **attributes}

    def _collective(
        self,
        kind: OpDef,
        x: Value,
        shape: Sequence[int],
        attributes: dict[str, Any],
        digits: Digits,
        need: Need,
        *regions: Region,
    ) -> Value:
        attributes["channel_id"] = self._first_channel + len(self.transfers)
        self.record(kind, x.tensor.nbytes, count(digits), digits, need)
        # The type rule is skipped because it reads every device's id, at each collective.
        op = Op(kind, (x,), (x.tensor.with_shape(shape),), attributes, regions, self.location)
        return self.append(op)[0]

    def record(self, kind: OpDef, nbytes: int, group: int, digits: Digits, need: Need) -> None:
        sent, axes = elements_sent(_MOVES[kind], nbytes, group), self.grid.axis_names(digits)
        source, target = self._describe(need.source), self._describe(need.target)
        self.transfers.append(
            Transfer(kind, sent, axes, need.tensor, source, target, self.cause, self.loops)
        )
