"""Counted loops, and the stacks of rows that they read and write."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from plait.dialects.stablehlo.builder import TensorBuilder
from plait.ir import TensorType, Value


def counted_loop(
    builder: TensorBuilder,
    trips: int,
    initial: Sequence[Value],
    step: Callable[..., Iterable[Value]],
) -> Sequence[Value]:
    """The state after `state = step(index, *state)` for each index below `trips`."""
    if not trips:
        return initial
    return builder.while_loop(
        [builder.scalar(0), *initial],
        lambda index, *state: builder.compare("LT", index, trips),
        lambda index, *state: [builder.add(index, 1), *step(index, *state)],
    )[1:]


def empty_stack(builder: TensorBuilder, row: TensorType, height: int) -> Value:
    return builder.full(row.with_shape((height, *row.shape)), 0)


def read_row(builder: TensorBuilder, stack: Value, index: Value) -> Value:
    shape = stack.shape[1:]
    row = builder.dynamic_slice(stack, _row_start(builder, stack, index), (1, *shape))
    return builder.reshape(row, shape)


def write_row(builder: TensorBuilder, stack: Value, index: Value, row: Value) -> Value:
    row = builder.reshape(row, (1, *row.shape))
    return builder.dynamic_update_slice(stack, row, _row_start(builder, stack, index))


def _row_start(builder: TensorBuilder, stack: Value, index: Value) -> list[Value]:
    return [index, *[builder.scalar(0, index.tensor.element)] * (stack.tensor.rank - 1)]
