"""What one microbatch holds of a value of the whole batch: its rows, all of it, or a term of it."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from plait.autodiff.rulebook import Values
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.errors import PlaitValueError
from plait.ir import Op, Region, TensorType, Value


class BatchRows(NamedTuple):
    """The rows of the batch run along `dim`, `outer` times over, each some elements long.

    Once (batch, time) is flattened, `outer` is 1. For (time, batch) it is the number of times.
    """

    dim: int
    outer: int = 1


class Undivided(Enum):
    """The two forms in which a microbatch holds a value that has no rows."""

    WHOLE = "every microbatch has all of it, so it can also be given any other form"
    SUMMED = "it is the sum of what the microbatches have"


WHOLE, SUMMED = Undivided
BatchForm = BatchRows | Undivided
BatchForms = Sequence[BatchForm]


class OpCut(NamedTuple):
    """How an op runs on a microbatch: the forms of its operands and captures, and its results'."""

    inputs: tuple[BatchForm, ...]
    results: tuple[BatchForm, ...]
    regions: tuple[Cut, ...] = ()  # Unless they stay as they are.
    row_number: int | None = None  # Of a gather or a scatter: the entry of each index that is one.


class Cut:
    """How a closed region runs on a microbatch: each value's form, and each op's plan."""

    def __init__(self, region: Region, arguments: BatchForms, rows: int) -> None:
        self.region, self.rows = region, rows
        self.forms: dict[Value, BatchForm] = dict(zip(region.arguments, arguments, strict=True))
        self.plans: dict[Op, OpCut] = {}

    def forms_of(self, values: tuple[Value, ...]) -> tuple[BatchForm, ...]:
        return tuple([self.forms[value] for value in values])

    @property
    def results(self) -> tuple[BatchForm, ...]:
        return self.forms_of(self.region.results)


class Obstacle(PlaitValueError):
    """An op cannot be done one microbatch at a time."""

    def __init__(self, op: Op, reason: str) -> None:
        super().__init__(f"the batch cannot be cut into microbatches: {op.kind} {reason}")
        self.op, self.location = op, op.location


class BatchShare(NamedTuple):
    """A microbatch has `size` of the batch's `rows`."""

    size: int
    rows: int

    def type_of(self, whole: TensorType, form: BatchForm) -> TensorType:
        if not isinstance(form, BatchRows):
            return whole
        return whole.with_shape(self.scaled(whole.shape, form.dim))

    def scaled(self, extents: Sequence[int], dim: int) -> tuple[int, ...]:
        return tuple([n * self.size // self.rows if d == dim else n for d, n in enumerate(extents)])


def rows_taken(
    builder: TensorBuilder, x: Value, form: BatchRows, share: BatchShare, at: int | Value
) -> Value:
    """A microbatch's rows of a whole value, from row `at` on."""
    apart, dim = _with_rows_apart(builder, x, form, share.rows)
    if isinstance(at, int):
        part = builder.slice_along(apart, dim, at, at + share.size)
    else:
        starts = [at if d == dim else builder.scalar(0) for d in range(apart.tensor.rank)]
        part = builder.dynamic_slice(apart, starts, share.scaled(apart.shape, dim))
    return builder.reshape(part, share.scaled(x.shape, form.dim))


def rows_joined(
    builder: TensorBuilder, parts: Values, form: BatchRows, sizes: Sequence[int]
) -> Value:
    """The whole value, from the rows that each microbatch has."""
    apart = [_with_rows_apart(builder, x, form, n) for x, n in zip(parts, sizes, strict=True)]
    whole = builder.concatenate([x for x, _ in apart], apart[0][1])
    return builder.reshape(whole, BatchShare(sum(sizes), sizes[0]).scaled(parts[0].shape, form.dim))


def _with_rows_apart(
    builder: TensorBuilder, x: Value, form: BatchRows, rows: int
) -> tuple[Value, int]:
    """The value with its rows as a dimension of their own, and which one that is."""
    before, (extent, *after) = x.shape[: form.dim], x.shape[form.dim :]
    if extent == rows:
        return x, form.dim
    shape = [*before, form.outer, rows, extent // form.outer // rows, *after]
    return builder.reshape(x, shape), form.dim + 1
