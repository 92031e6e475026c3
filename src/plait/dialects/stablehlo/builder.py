"""A builder with a method for each StableHLO op that passes often make."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from plait.dialects import lengths
from plait.dialects import stablehlo as hlo
from plait.index.extents import ComputedLength, Extent, least
from plait.ir import Builder, Dense, ElementType, OpDef, Region, TensorType, Value
from plait.ir.symbolic import Symbolic, SymbolicDense
from plait.ir.types import I64


class TensorBuilder(Builder):
    """Methods that would change nothing, such as a reshape to the same shape, add no op."""

    def constant(self, array: Any) -> Value:
        return self.apply(hlo.CONSTANT, value=Dense(np.asarray(array)))

    def scalar(self, number: Any, element: ElementType = I64) -> Value:
        if isinstance(number, Extent):
            return self.convert(self.apply(lengths.EXTENT, value=number), element)
        if isinstance(number, Symbolic):
            return self.apply(hlo.CONSTANT, value=SymbolicDense(number, element.dtype))
        return self.constant(np.asarray(number, element.dtype))

    def bind_length(self, x: Value, length: ComputedLength) -> Value:
        """From here on the length is the scalar `x`, clamped to its range. Gives that value."""
        assert length.low <= least(length.high), length
        low, high = self.scalar(length.low), self.scalar(length.high)
        clamped = self.apply(hlo.CLAMP, low, self.convert(x, I64), high)
        return self.apply(lengths.LENGTH, clamped, length=length)

    def full(self, type: TensorType, number: Any) -> Value:
        return self.broadcast(self.scalar(number, type.element), type.shape, ())

    def iota(self, type: TensorType, dimension: int) -> Value:
        return self.apply(hlo.IOTA, type=type, iota_dimension=dimension)

    def binary(self, kind: OpDef, x: Value, y: Value | float) -> Value:
        """An elementwise op. A number stands for a tensor full of it."""
        return self.apply(kind, x, y if isinstance(y, Value) else self.full(x.tensor, y))

    def add(self, x: Value, y: Value | float) -> Value:
        return self.binary(hlo.ADD, x, y)

    def subtract(self, x: Value, y: Value | float) -> Value:
        return self.binary(hlo.SUBTRACT, x, y)

    def multiply(self, x: Value, y: Value | float) -> Value:
        return self.binary(hlo.MULTIPLY, x, y)

    def divide(self, x: Value, y: Value | float) -> Value:
        return self.binary(hlo.DIVIDE, x, y)

    def compare(self, direction: str, x: Value, y: Value | float) -> Value:
        """`direction` is EQ, NE, LT, LE, GT or GE."""
        y = y if isinstance(y, Value) else self.full(x.tensor, y)
        return self.apply(hlo.COMPARE, x, y, comparison_direction=direction)

    def select(self, condition: Value, if_true: Value, if_false: Value) -> Value:
        return self.apply(hlo.SELECT, condition, if_true, if_false)

    def convert(self, x: Value, element: ElementType) -> Value:
        if x.tensor.element is element:
            return x
        return self.apply(hlo.CONVERT, x, type=x.tensor.with_element(element))

    def reshape(self, x: Value, shape: Iterable[int]) -> Value:
        type = x.tensor.with_shape(shape)
        return x if type == x.type else self.apply(hlo.RESHAPE, x, type=type)

    def broadcast(self, x: Value, shape: Iterable[int], dimensions: Iterable[int]) -> Value:
        """Dimension i of `x` becomes dimension `dimensions[i]` of the result."""
        type, dimensions = x.tensor.with_shape(shape), tuple(dimensions)
        if type == x.type and dimensions == tuple(range(type.rank)):
            return x
        return self.apply(hlo.BROADCAST_IN_DIM, x, type=type, broadcast_dimensions=dimensions)

    def transpose(self, x: Value, permutation: Iterable[int]) -> Value:
        permutation = tuple(permutation)
        if permutation == tuple(range(x.tensor.rank)):
            return x
        return self.apply(hlo.TRANSPOSE, x, permutation=permutation)

    def reverse(self, x: Value, dimensions: Iterable[int]) -> Value:
        dimensions = tuple(dimensions)
        return self.apply(hlo.REVERSE, x, dimensions=dimensions) if dimensions else x

    def slice(
        self, x: Value, starts: Iterable[int], limits: Iterable[int], strides: Iterable[int] = ()
    ) -> Value:
        starts, limits = tuple(starts), tuple(limits)
        strides = tuple(strides) or (1,) * len(starts)
        if limits == x.shape and set(starts) <= {0} and set(strides) <= {1}:
            return x
        return self.apply(hlo.SLICE, x, start_indices=starts, limit_indices=limits, strides=strides)

    def slice_along(self, x: Value, dimension: int, start: int, limit: int) -> Value:
        starts, limits = [0] * x.tensor.rank, list(x.shape)
        starts[dimension], limits[dimension] = start, limit
        return self.slice(x, starts, limits)

    def pad(
        self,
        x: Value,
        filler: Value,
        low: Iterable[int],
        high: Iterable[int],
        interior: Iterable[int] = (),
    ) -> Value:
        low, high = tuple(low), tuple(high)
        interior = tuple(interior) or (0,) * len(low)
        if set(low + high + interior) <= {0}:
            return x
        return self.apply(
            hlo.PAD,
            x,
            filler,
            edge_padding_low=low,
            edge_padding_high=high,
            interior_padding=interior,
        )

    def concatenate(self, parts: Sequence[Value], dimension: int) -> Value:
        return (
            parts[0]
            if len(parts) == 1
            else self.apply(hlo.CONCATENATE, *parts, dimension=dimension)
        )

    def dynamic_slice(self, x: Value, starts: Iterable[Value], sizes: Iterable[int]) -> Value:
        return self.apply(hlo.DYNAMIC_SLICE, x, *starts, slice_sizes=tuple(sizes))

    def dynamic_update_slice(self, x: Value, update: Value, starts: Iterable[Value]) -> Value:
        return self.apply(hlo.DYNAMIC_UPDATE_SLICE, x, update, *starts)

    def combiner(self, kind: OpDef, element: ElementType) -> Region:
        """The region that applies a binary op to two scalars, as reductions take it."""
        return self.region([TensorType((), element)] * 2, lambda a, b: [self.apply(kind, a, b)])

    def reduce(self, x: Value, kind: OpDef, dimensions: Iterable[int]) -> Value:
        """Reduce with ADD, MULTIPLY, MAXIMUM, MINIMUM, AND, OR or XOR, from its identity."""
        element = x.tensor.element
        start, body = self.constant(hlo.identity(kind, element)), self.combiner(kind, element)
        return self.create(hlo.REDUCE, [x, start], {"dimensions": tuple(dimensions)}, [body])[0]

    def dot(
        self,
        x: Value,
        y: Value,
        contracting: tuple[Iterable[int], Iterable[int]],
        batching: tuple[Iterable[int], Iterable[int]] = ((), ()),
        type: TensorType | None = None,
    ) -> Value:
        return self.apply(
            hlo.DOT_GENERAL,
            x,
            y,
            type=type,
            lhs_batching_dimensions=tuple(batching[0]),
            rhs_batching_dimensions=tuple(batching[1]),
            lhs_contracting_dimensions=tuple(contracting[0]),
            rhs_contracting_dimensions=tuple(contracting[1]),
        )

    def while_loop(
        self,
        initial: Sequence[Value],
        condition: Callable[..., Value],
        body: Callable[..., Iterable[Value]],
    ) -> Sequence[Value]:
        types = [value.type for value in initial]
        regions = self.region(types, lambda *state: [condition(*state)]), self.region(types, body)
        return self.create(hlo.WHILE, initial, regions=regions)
