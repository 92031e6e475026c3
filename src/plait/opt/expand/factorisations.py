"""Factorisations and triangular solves as loops over columns, for stacks of small matrices.

A stack is held with its batch last, so that each lane of a vector works on a matrix of its own.
Each trip rewrites the whole stack with masks, which makes one loop body serve every column.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from plait.dialects import chlo
from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.ir import Kind, Op, OpDef, Value
from plait.ir.types import I32
from plait.opt.expand.lapack_calls import LapackCall

_ROWS, _COLUMNS = 0, 1


def lu(b: TensorBuilder, op: Op, call: LapackCall) -> Sequence[Value]:
    """Gaussian elimination with partial pivoting. A zero pivot leaves its column unscaled."""
    start, steps = _stacked(b, op.operands[0]), call.extents["k"]

    def step(k: Value, a: Value, pivots: Value) -> list[Value]:
        column, displaced = _line(b, a, _COLUMNS, k), _line(b, a, _ROWS, k)
        pivot = _pivot_row(b, column, k)
        top = _row_of_each(b, a, pivot)
        head = _line(b, top, _COLUMNS, k)

        def swapped(x: Value, row: Value) -> Value:
            return b.select(_where(b, x, _ROWS, "EQ", pivot), _like(b, row, x), x)

        column = swapped(column, _line(b, displaced, _COLUMNS, k))
        divisor = b.select(b.compare("EQ", head, 0), b.full(head.tensor, 1), head)
        factors = _like(b, b.divide(column, _like(b, divisor, column)), a)
        a, top = swapped(a, displaced), _like(b, top, a)
        below = b.select(_where(b, a, _COLUMNS, "EQ", k), factors, a)
        reduced = b.subtract(a, b.multiply(factors, top))
        below = b.select(_where(b, a, _COLUMNS, "GT", k), reduced, below)
        above = b.select(_where(b, a, _ROWS, "EQ", k), top, a)
        return [
            b.select(_where(b, a, _ROWS, "GT", k), below, above),
            b.select(_where(b, pivots, _ROWS, "EQ", k), _like(b, pivot, pivots), pivots),
        ]

    unknown = b.full(start.tensor.with_shape((steps, 1, call.count)).with_element(I32), 0)
    factors, pivots = repeat(b, steps, step, start, unknown)
    status = _status(b, b.compare("EQ", _diagonal(b, factors), 0))
    return _unstacked(b, op, factors, b.add(pivots, 1), status)


def _pivot_row(b: TensorBuilder, column: Value, k: Value) -> Value:
    """The first row from `k` on with the largest magnitude. A NaN counts as the largest."""
    sizes = b.select(
        _where(b, column, _ROWS, "GE", k), b.apply(hlo.ABS, column), b.full(column.tensor, -1)
    )
    largest = _like(b, _over_rows(b, sizes, hlo.MAXIMUM), sizes)
    is_best = b.binary(hlo.OR, b.compare("EQ", sizes, largest), b.compare("NE", sizes, sizes))
    return _first_row(b, is_best)


def cholesky(b: TensorBuilder, op: Op, call: LapackCall) -> Sequence[Value]:
    """Eliminates first, and takes the square roots at the end. The other triangle is kept."""
    is_lower = call.options["uplo"] == "L"  # The upper one is worked on, to read rows.
    start = _transposed(b, _stacked(b, op.operands[0]), is_lower)

    def step(k: Value, a: Value) -> list[Value]:
        row = _line(b, a, _ROWS, k)
        factors = b.divide(row, _like(b, _line(b, row, _COLUMNS, k), row))
        update = b.multiply(_like(b, _transposed(b, factors), a), _like(b, row, a))
        changes = b.binary(hlo.AND, _where(b, a, _ROWS, "GT", k), _triangle(b, a, "LE"))
        return [b.select(changes, b.subtract(a, update), a)]

    (a,) = repeat(b, call.extents["n"] - 1, step, start)
    squares = _diagonal(b, a)
    roots = _like(b, b.apply(hlo.SQRT, squares), a)
    factor = b.select(_triangle(b, a, "EQ"), roots, a)
    factor = b.select(_triangle(b, a, "LT"), b.divide(a, roots), factor)
    status = _status(b, b.compare("LE", squares, 0))
    return _unstacked(b, op, _transposed(b, factor, is_lower), status)


def triangular_solve(b: TensorBuilder, op: Op, call: LapackCall) -> Sequence[Value]:
    """Takes each unknown out of the rows that follow it, and divides by the diagonal at the end."""
    is_right, has_diagonal = call.options["side"] == "R", call.options["diag"] == "N"
    is_turned = (call.options["trans_x"] != "N") != is_right
    is_lower = (call.options["uplo"] == "L") != is_turned
    a = _transposed(b, _stacked(b, op.operands[0]), is_turned)
    start = _transposed(b, _stacked(b, op.operands[1]), is_right)
    last = a.shape[0] - 1

    def step(trip: Value, x: Value) -> list[Value]:
        k = trip if is_lower else b.subtract(b.scalar(last, I32), trip)
        column, row = _line(b, a, _COLUMNS, k), _line(b, x, _ROWS, k)
        if has_diagonal:
            row = b.divide(row, _like(b, _line(b, column, _ROWS, k), row))
        reduced = b.subtract(x, b.multiply(_like(b, column, x), _like(b, row, x)))
        return [b.select(_where(b, x, _ROWS, "GT" if is_lower else "LT", k), reduced, x)]

    (x,) = repeat(b, last, step, start)
    if has_diagonal:
        x = b.divide(x, _like(b, _diagonal(b, a), x))
    return _unstacked(b, op, _transposed(b, x, is_right))


LOOPS = {"getrf": lu, "potrf": cholesky, "trsm": triangular_solve}  # By LAPACK's names.


def product_of_reflections(b: TensorBuilder, packed: Value, scales: Value) -> Value:
    """The Q of a QR factorisation: the identity, reflected by each column from last to first."""
    a, (count, steps) = _stacked(b, packed), scales.shape
    taus = _stacked(b, b.reshape(scales, (count, 1, steps)))

    def step(trip: Value, q: Value) -> list[Value]:
        k = b.subtract(b.scalar(steps - 1, I32), trip)
        column = _line(b, a, _COLUMNS, k)
        head = b.convert(_where(b, column, _ROWS, "EQ", k), a.tensor.element)
        v = _like(b, b.select(_where(b, column, _ROWS, "GT", k), column, head), q)
        conjugate = b.apply(chlo.CONJ, v) if v.tensor.element.kind is Kind.COMPLEX else v
        along = _over_rows(b, b.multiply(conjugate, q), hlo.ADD)
        along = b.multiply(along, _like(b, _line(b, taus, _COLUMNS, k), along))
        return [b.subtract(q, b.multiply(v, _like(b, along, q)))]

    (q,) = repeat(b, steps, step, b.convert(_triangle(b, a, "EQ"), a.tensor.element))
    return b.transpose(q, (2, 0, 1))


def repeat(
    b: TensorBuilder, trips: int, step: Callable[..., list[Value]], *state: Value
) -> Sequence[Value]:
    if not trips:
        return state
    return b.while_loop(
        [b.scalar(0, I32), *state],
        lambda k, *_: b.compare("LT", k, trips),
        lambda k, *state: [b.add(k, 1), *step(k, *state)],
    )[1:]


# Stacks. All have rows, columns and a batch: a vector or a number keeps extents of 1.


def _stacked(b: TensorBuilder, matrices: Value) -> Value:
    rows, columns = matrices.shape[-2:]
    count = matrices.tensor.size // (rows * columns)
    return b.transpose(b.reshape(matrices, (count, rows, columns)), (1, 2, 0))


def _unstacked(b: TensorBuilder, op: Op, *stacks: Value) -> list[Value]:
    return [
        b.reshape(b.transpose(stack, (2, 0, 1)), result.shape)
        for stack, result in zip(stacks, op.results, strict=True)
    ]


def _transposed(b: TensorBuilder, x: Value, wanted: bool = True) -> Value:
    return b.transpose(x, (1, 0, 2)) if wanted else x


def _like(b: TensorBuilder, x: Value, whole: Value) -> Value:
    return b.broadcast(x, whole.shape, range(x.tensor.rank))


def _line(b: TensorBuilder, x: Value, dimension: int, k: Value) -> Value:
    """Row or column `k`."""
    starts, sizes = [b.scalar(0, I32)] * 3, list(x.shape)
    starts[dimension], sizes[dimension] = k, 1
    return b.dynamic_slice(x, starts, sizes)


def _row_of_each(b: TensorBuilder, a: Value, rows: Value) -> Value:
    """A different row of each matrix."""
    _, columns, count = a.shape
    return b.apply(
        hlo.GATHER,
        a,
        b.reshape(rows, (count,)),
        offset_dims=(0, 1),
        collapsed_slice_dims=(),
        operand_batching_dims=(2,),
        start_indices_batching_dims=(0,),
        start_index_map=(0,),
        index_vector_dim=1,
        slice_sizes=(1, columns, 1),
    )


def _diagonal(b: TensorBuilder, a: Value) -> Value:
    """As a column."""
    rows, columns, count = a.shape
    flat, length = b.reshape(a, (rows * columns, 1, count)), min(rows, columns)
    end = (length - 1) * (columns + 1) + 1
    return b.slice(flat, (0, 0, 0), (end, 1, count), (columns + 1, 1, 1))


def _places(b: TensorBuilder, x: Value, dimension: int) -> Value:
    return b.iota(x.tensor.with_element(I32), dimension)


def _where(b: TensorBuilder, x: Value, dimension: int, direction: str, k: Value) -> Value:
    """The mask of the rows or columns whose numbers compare so with `k`."""
    return b.compare(direction, _places(b, x, dimension), _like(b, k, x))


def _triangle(b: TensorBuilder, a: Value, direction: str) -> Value:
    return b.compare(direction, _places(b, a, _ROWS), _places(b, a, _COLUMNS))


def _over_rows(b: TensorBuilder, x: Value, kind: OpDef) -> Value:
    return b.reshape(b.reduce(x, kind, [_ROWS]), (1, *x.shape[1:]))


def _first_row(b: TensorBuilder, mask: Value) -> Value:
    """The number of rows, if it holds in none."""
    rows = _places(b, mask, _ROWS)
    return _over_rows(b, b.select(mask, rows, b.full(rows.tensor, mask.shape[0])), hlo.MINIMUM)


def _status(b: TensorBuilder, fails: Value) -> Value:
    """LAPACK's `info`: the first step that fails, counted from 1, or else 0."""
    first = _first_row(b, fails)
    return b.select(
        b.compare("EQ", first, fails.shape[0]), b.full(first.tensor, 0), b.add(first, 1)
    )
