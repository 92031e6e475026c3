"""Terms that are stacks of matrices: their triangles, diagonals and triangular systems."""

from __future__ import annotations

from plait.autodiff.terms import Term
from plait.dialects import stablehlo as hlo
from plait.ir.types import I64


def position(a: Term, dimension: int) -> Term:
    """Each element's index along a dimension, which counts from the end."""
    type = a.value.tensor.with_element(I64)
    return a.wrap(a.builder.iota(type, type.rank + dimension))


def rows_are(a: Term, direction: str) -> Term:
    """Where the row's index compares so with the column's."""
    return position(a, -2).compare(direction, position(a, -1))


def part(a: Term, direction: str) -> Term:
    """GT keeps the strictly lower triangle, LE the upper one, EQ the diagonal, and so on."""
    return a.where(rows_are(a, direction))


def identity_like(a: Term) -> Term:
    return rows_are(a, "EQ").typed_as(a)


def unit_lower(a: Term) -> Term:
    return a.where(rows_are(a, "GT"), identity_like(a))


def hermitian(a: Term, lower: bool) -> Term:
    """The Hermitian matrix that one triangle of `a` stands for."""
    triangle = part(a, "GT" if lower else "LT")
    return triangle + triangle.adjoint() + part(a.real.typed_as(a), "EQ")


def diagonal(a: Term) -> Term:
    return column_sums(part(a, "EQ"))


def column_sums(a: Term) -> Term:
    return a.wrap(a.builder.reduce(a.value, hlo.ADD, [a.value.tensor.rank - 2]))


def by_column(vector: Term, like: Term) -> Term:
    """A matrix like `like` that has `vector[j]` all down column j."""
    *batch, _, columns = range(like.value.tensor.rank)
    spread = like.builder.broadcast(vector.value, like.value.shape, [*batch, columns])
    return like.wrap(spread).typed_as(like)


def corner(a: Term, rows: int, columns: int) -> Term:
    shape = a.value.shape
    return a.wrap(a.builder.slice(a.value, [0] * len(shape), [*shape[:-2], rows, columns]))


def extended(a: Term, like: Term) -> Term:
    """`a` with zeros after it, up to the shape of `like`."""
    builder, shape = a.builder, a.value.shape
    missing = [wanted - has for wanted, has in zip(like.value.shape, shape, strict=True)]
    zero = builder.scalar(0, a.value.tensor.element)
    return a.wrap(builder.pad(a.value, zero, [0] * len(shape), missing))


def solve(a: Term, b: Term, *, left: bool, lower: bool, unit: bool = False) -> Term:
    """inverse(a) @ b if `left`, else b @ inverse(a), reading one triangle of `a`."""
    options = {"left_side": left, "lower": lower, "unit_diagonal": unit}
    operands = [a.value, b.value]
    attributes = {**options, "transpose_a": "NO_TRANSPOSE"}
    return a.wrap(a.builder.create(hlo.TRIANGULAR_SOLVE, operands, attributes)[0])
