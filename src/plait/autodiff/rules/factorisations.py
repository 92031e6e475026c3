"""Rules for the LAPACK calls behind `solve`, `inv`, `det`, `qr`, `eigh`, `eigvals` and `svd`.

In the formulas, * is the conjugate transpose.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from plait.autodiff.batching import widened
from plait.autodiff.forward import not_differentiable, tangents_by_expansion
from plait.autodiff.matrices import (
    by_column,
    column_sums,
    corner,
    diagonal,
    extended,
    hermitian,
    identity_like,
    part,
    position,
    rows_are,
    solve,
    unit_lower,
)
from plait.autodiff.rulebook import Batch, Derivatives, RuleBuilder, Rules, Values
from plait.autodiff.rules.indexing import take_along
from plait.autodiff.stacks import counted_loop
from plait.autodiff.terms import Term
from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.call_options import backend_options
from plait.dialects.stablehlo.lapack import column_major
from plait.ir import Op, Type, Typed, Value
from plait.ir.types import I64

_TARGET = re.compile(r"lapack_[sdcz](\w+)_ffi")
_OPTIONS = "mhlo.backend_config"


def _routine(op: Op) -> str:
    match = _TARGET.fullmatch(op["call_target_name"])
    return match[1] if match else ""


def _letter(op: Op, option: str) -> str:
    return chr(backend_options(op)[option])


def _run_again(
    builder: RuleBuilder, op: Op, types: Sequence[Type], **letters: str
) -> Sequence[Term]:
    """The call with other options, to get vectors that were not asked for."""
    changed = {name: Typed(ord(letter), "ui8") for name, letter in letters.items()}
    attributes = {**op.attributes, _OPTIONS: {**op[_OPTIONS], **changed}}
    return [Term(builder, v) for v in builder.create(op.kind, op.operands, attributes, (), types)]


def _last_pivot_set(a: Term, size: int) -> Term:
    """With 1 at (size - 1, size - 1). No strictly lower part depends on it, and it may be zero."""
    is_last = rows_are(a, "EQ") & position(a, -1).compare("EQ", size - 1)
    return a.like(1).where(is_last, a)


def _row_order(builder: RuleBuilder, pivots: Value) -> Value:
    """The permutation that LAPACK's successive swaps make."""
    pivots, last = builder.subtract(builder.convert(pivots, I64), 1), pivots.tensor.rank - 1
    rows = Term(builder, builder.iota(pivots.tensor, last))

    def swap(step: Value, order: Value) -> Values:
        here = rows.wrap(builder.broadcast(step, pivots.shape, ()))
        there = rows.wrap(take_along(builder, pivots, here.value, last))
        source = there.where(rows.compare("EQ", here), here.where(rows.compare("EQ", there), rows))
        return [take_along(builder, order, source.value, last)]

    return counted_loop(builder, pivots.shape[-1], [rows.value], swap)[0]


def _lu(builder: RuleBuilder, op: Op, da: Term) -> Sequence[Term | None]:
    """From P A = L U: inverse(L) P dA inverse(U) = inverse(L) dL + dU inverse(U)."""
    factors, shape = Term(builder, op.results[0]), da.value.shape
    if shape[-2] != shape[-1]:
        raise not_differentiable(op, " of a matrix that is not square")
    order = builder.broadcast(_row_order(builder, op.results[1]), shape, range(len(shape) - 1))
    swapped = da.wrap(take_along(builder, da.value, order, len(shape) - 2))
    left = solve(factors, swapped, left=True, lower=True, unit=True)
    below = part(solve(_last_pivot_set(factors, shape[-1]), left, left=False, lower=False), "GT")
    return unit_lower(factors) @ below + part(left - below @ part(factors, "LE"), "LE"), None, None


def _without_skips(packed: Term, scales: Term) -> tuple[Term, Term]:
    """The scales with no reflection skipped, and the signs that this gives the columns of Q.

    LAPACK skips a column that is already zero below the diagonal, and no change to a skipped
    reflection can turn Q. So both routines take their tangents about the reflection that just
    flips that axis, as every matrix nearby has it, and then put the sign back.
    """
    below = part(corner(packed, packed.value.shape[-2], scales.value.shape[-1]), "GT")
    is_bare = column_sums(below.compare("NE", 0).typed_as(below)).compare("EQ", 0)
    added = scales.like(2).where(is_bare & scales.compare("EQ", 0))
    return scales + added, 1 - added


def _reflections(packed: Term, scales: Term, columns: int) -> tuple[Term, Term]:
    """V and W for which the first columns of the product of the reflections are I - V W."""
    rows, count = packed.value.shape[-2], scales.value.shape[-1]
    v = unit_lower(corner(packed, rows, count))
    scaled = (v.conj() * by_column(scales, v)).transpose()
    return v, solve(scaled @ v, corner(scaled, count, columns), left=True, lower=False, unit=True)


def _product_of(v: Term, w: Term) -> Term:
    taken = v @ w
    return identity_like(taken) - taken


def _qr(builder: RuleBuilder, op: Op, da: Term) -> Sequence[Term | None]:
    """Q* dQ is skew and dR is upper, which gives both. I - Q = V W is an LU, which gives dV."""
    packed, scales = (Term(builder, result) for result in op.results)
    (rows, columns), count = da.value.shape[-2:], scales.value.shape[-1]
    scales, signs = _without_skips(packed, scales)
    v, w = _reflections(packed, scales, count)
    upper = part(corner(packed, count, columns), "LE")
    row_signs = by_column(signs, upper.transpose()).transpose()
    q, r = _product_of(v, w), upper * row_signs

    y = solve(corner(r, count, count), corner(da, rows, count), left=False, lower=False)
    x = q.adjoint() @ y
    skew = part(x, "GT") - part(x, "GT").adjoint() + part(x - x.conj(), "EQ") * 0.5
    dq, dr = q @ (skew - x) + y, q.adjoint() @ da - skew @ r

    z = solve(w, -dq, left=False, lower=False)
    s = solve(corner(v, count, count), corner(z, count, count), left=True, lower=True, unit=True)
    dv, d_upper = extended(z - v @ part(s, "LE"), packed), extended(dr * row_signs, packed)
    return dv.where(rows_are(packed, "GT"), d_upper), diagonal(s) * scales


def _reciprocal_gaps(values: Term, like: Term) -> Term:
    """1 / (values[j] - values[i]) at (i, j), and zero on the diagonal."""
    across, is_off = by_column(values, like), rows_are(like, "NE")
    return (like.like(1) / (across - across.transpose()).where(is_off, 1)).where(is_off)


def _eigh(builder: RuleBuilder, op: Op, da: Term) -> Sequence[Term | None]:
    vectors, values, _ = _run_again(builder, op, op.types, mode="V")
    inner = vectors.adjoint() @ hermitian(da, _letter(op, "uplo") == "L") @ vectors
    return vectors @ (inner * _reciprocal_gaps(values, inner)), diagonal(inner).real, None


def _eigenvalues(builder: RuleBuilder, op: Op, da: Term) -> Sequence[Term | None]:
    """With left and right eigenvectors u and v, a value changes by u* dA v / u* v."""
    if "V" in (_letter(op, "compute_left"), _letter(op, "compute_right")):
        raise not_differentiable(op, " when it gives eigenvectors")
    *_, left, right, _ = _run_again(builder, op, op.types, compute_left="V", compute_right="V")
    moved = da.typed_as(right) @ right
    change = column_sums(left.conj() * moved) / column_sums(left.conj() * right)
    return *([change] if da.is_complex else [change.real, change.imag]), None, None, None


def _svd(builder: RuleBuilder, op: Op, da: Term) -> Sequence[Term | None]:
    *batch, rows, columns = da.value.shape
    if _letter(op, "mode") == "A" and rows != columns:
        raise not_differentiable(op, " with full_matrices=True unless the matrix is square")
    count, types, matrix = min(rows, columns), list(op.types), da.value.tensor
    types[2] = matrix.with_shape((*batch, rows, count))
    types[3] = matrix.with_shape((*batch, count, columns))
    _, values, u, v_adjoint, _ = _run_again(builder, op, types, mode="S")
    v = v_adjoint.adjoint()
    inner = u.adjoint() @ da @ v
    if _letter(op, "mode") == "N":
        return None, diagonal(inner).real, None, None, None
    s, gaps = by_column(values, inner), _reciprocal_gaps(values * values, inner)
    by_right, by_left = inner * s, inner * s.transpose()
    phases = part(inner - inner.conj(), "EQ") / (s.nonzero() * 2)
    du = u @ (gaps * (by_right + by_right.adjoint()) + phases)
    dv = v @ (gaps * (by_left + by_left.adjoint()))
    if rows > columns:
        du += (da @ v - u @ inner) / by_column(values, u)
    if columns > rows:
        dv += (da.adjoint() @ u - v @ inner.adjoint()) / by_column(values, v)
    return None, diagonal(inner).real, du, dv.adjoint(), None


_TANGENTS: Mapping[str, Callable[[RuleBuilder, Op, Term], Sequence[Term | None]]] = {
    "getrf": _lu,
    "geqrf": _qr,
    "syevd": _eigh,
    "heevd": _eigh,
    "geev": _eigenvalues,
    "gesdd": _svd,
    "gesvd": _svd,
}


def _multiply_reflections(builder: RuleBuilder, op: Op, packed: Value, scales: Value) -> Values:
    reflectors = Term(builder, packed)
    unskipped, signs = _without_skips(reflectors, Term(builder, scales))
    q = _product_of(*_reflections(reflectors, unskipped, packed.shape[-1]))
    column_signs = extended(signs - 1, column_sums(q)) + 1
    return [(q * by_column(column_signs, q)).value]


def _solve_triangular(builder: RuleBuilder, op: Op, a: Value, b: Value) -> Values:
    how = {"N": "NO_TRANSPOSE", "T": "TRANSPOSE", "C": "ADJOINT"}[_letter(op, "trans_x")]
    attributes = {
        "left_side": _letter(op, "side") == "L",
        "lower": _letter(op, "uplo") == "L",
        "unit_diagonal": _letter(op, "diag") == "U",
        "transpose_a": how,
    }
    return builder.create(hlo.TRIANGULAR_SOLVE, [a, b], attributes)


# Routines that ordinary ops can stand in for.
_EXPANSIONS: Mapping[str, Callable[[RuleBuilder, Op, Value, Value], Values]] = {
    "orgqr": _multiply_reflections,
    "ungqr": _multiply_reflections,
    "trsm": _solve_triangular,
}


def _call_tangent(builder: RuleBuilder, op: Op, tangents: Derivatives) -> Derivatives:
    if expand := _EXPANSIONS.get(_routine(op)):
        return tangents_by_expansion(builder, op, tangents, partial(expand, builder, op))
    rule = _TANGENTS.get(_routine(op))
    if rule is None or tangents[0] is None:
        raise not_differentiable(op)
    return [t.value if t else None for t in rule(builder, op, Term(builder, tangents[0]))]


def _batch_call(builder: RuleBuilder, op: Op, batch: Batch) -> Values | None:
    if not _routine(op):
        return None
    types = [result.tensor.with_shape((batch.size, *result.shape)) for result in op.results]
    operands = widened(builder, batch)
    attributes = {name: op[name] for name in ("call_target_name", _OPTIONS)}
    layouts = column_major([operand.tensor for operand in operands], types)
    return builder.create(op.kind, operands, {**attributes, **layouts}, (), types)


RULES = Rules(tangent={hlo.CUSTOM_CALL: _call_tangent}, batch={hlo.CUSTOM_CALL: _batch_call})
