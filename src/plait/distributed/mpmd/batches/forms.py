"""What one microbatch holds of a value of the whole batch: its rows, all of it, or a term of it."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum
from typing import TYPE_CHECKING, NamedTuple

from plait.autodiff.rulebook import Values
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.errors import PlaitValueError
from plait.ir import Op, TensorType, Value

if TYPE_CHECKING:
    from plait.distributed.mpmd.batches.analysis import Cut


class Rows(NamedTuple):
    """The rows of the batch run along `dim`, `outer` times over, each some elements long.

    Once (batch, time) is flattened, `outer` is 1. For (time, batch) it is the number of times.
    """

    dim: int
    outer: int = 1


class Shared(Enum):
    WHOLE = "every microbatch has all of it, so it can also be given any other form"
    SUMMED = "it is the sum of what the microbatches have"


WHOLE, SUMMED = Shared
Form = Rows | Shared
Forms = Sequence[Form]


class Plan(NamedTuple):
    """How an op runs on a microbatch: the forms of its operands and captures, and its results'."""

    inputs: tuple[Form, ...]
    results: tuple[Form, ...]
    regions: tuple[Cut, ...] = ()  # Unless they stay as they are.
    row_number: int | None = None  # Of a gather or a scatter: the entry of each index that is one.


class Obstacle(PlaitValueError):
    """An op cannot be done one microbatch at a time."""

    def __init__(self, op: Op, reason: str) -> None:
        super().__init__(f"the batch cannot be cut into microbatches: {op.kind} {reason}")
        self.op, self.location = op, op.location


class Share(NamedTuple):
    """A microbatch has `size` of the batch's `rows`."""

    size: int
    rows: int

    def type_of(self, whole: TensorType, form: Form) -> TensorType:
        if not isinstance(form, Rows):
            return whole
        return whole.with_shape(self.scaled(whole.shape, form.dim))

    def scaled(self, extents: Sequence[int], dim: int) -> tuple[int, ...]:
        return tuple([n * self.size // self.rows if d == dim else n for d, n in enumerate(extents)])


def rows_taken(
    builder: TensorBuilder, x: Value, form: Rows, share: Share, at: int | Value
) -> Value:
    """A microbatch's rows of a whole value, from row `at` on."""
    apart, dim = _with_rows_apart(builder, x, form, share.rows)
    if isinstance(at, int):
        part = builder.slice_along(apart, dim, at, at + share.size)
    else:
        starts = [at if d == dim else builder.scalar(0) for d in range(apart.tensor.rank)]
        part = builder.dynamic_slice(apart, starts, share.scaled(apart.shape, dim))
    return builder.reshape(part, share.scaled(x.shape, form.dim))


def rows_joined(builder: TensorBuilder, parts: Values, form: Rows, sizes: Sequence[int]) -> Value:
    """The whole value, from the rows that each microbatch has."""
    apart = [_with_rows_apart(builder, x, form, n) for x, n in zip(parts, sizes, strict=True)]
    whole = builder.concatenate([x for x, _ in apart], apart[0][1])
    return builder.reshape(whole, Share(sum(sizes), sizes[0]).scaled(parts[0].shape, form.dim))


def _with_rows_apart(builder: TensorBuilder, x: Value, form: Rows, rows: int) -> tuple[Value, int]:
    """The value with its rows as a dimension of their own, and which one that is."""
    before, (extent, *after) = x.shape[: form.dim], x.shape[form.dim :]
    if extent == rows:
        return x, form.dim
    shape = [*before, form.outer, rows, extent // form.outer // rows, *after]
    return builder.reshape(x, shape), form.dim + 1
