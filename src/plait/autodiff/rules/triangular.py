"""Rules for `triangular_solve` and `cholesky`."""

from __future__ import annotations

from plait.autodiff.matrices import hermitian, part, solve
from plait.autodiff.rulebook import Derivatives, Flags, RuleBuilder, Rules
from plait.autodiff.rules.elementwise import batch_elementwise
from plait.autodiff.terms import Term
from plait.dialects import stablehlo as hlo
from plait.ir import Op, Value


def _solve_tangent(builder: RuleBuilder, op: Op, tangents: Derivatives) -> Value | None:
    """From A X = B comes A dX = dB - dA X."""
    da, change = tangents
    if da:
        strictly, with_diagonal = ("GT", "GE") if op["lower"] else ("LT", "LE")
        read = part(Term(builder, da), strictly if op["unit_diagonal"] else with_diagonal)
        x = Term(builder, op.result)
        if op["transpose_a"] != "NO_TRANSPOSE":
            read = read.adjoint() if op["transpose_a"] == "ADJOINT" else read.transpose()
        change = builder.total(change, (-(read @ x if op["left_side"] else x @ read)).value)
    return change and builder.repeat(op, op.operands[0], change)[0]


def _transpose_solve(builder: RuleBuilder, op: Op, linear: Flags, ct: Value) -> Derivatives:
    a, how = Term(builder, op.operands[0]), op["transpose_a"]
    a = a.conj() if how == "ADJOINT" else a
    flipped = "TRANSPOSE" if how == "NO_TRANSPOSE" else "NO_TRANSPOSE"
    return None, *builder.like(op, a.value, ct, transpose_a=flipped)


def _cholesky_tangent(builder: RuleBuilder, op: Op, tangents: Derivatives) -> Value:
    """From A = L L* comes dL = L Φ(inverse(L) dA inverse(L*)), where Φ halves a Hermitian."""
    da = hermitian(Term(builder, builder.or_zeros(tangents[0], op.result)), op["lower"])
    result = Term(builder, op.result)
    factor = part(result if op["lower"] else result.adjoint(), "GE")
    inner = solve(factor, da, left=True, lower=True)
    inner = solve(factor.adjoint(), inner, left=False, lower=False)
    change = factor @ (part(inner, "GT") + part(inner, "EQ") * 0.5)
    return (change if op["lower"] else change.adjoint()).value


RULES = Rules(
    tangent={hlo.TRIANGULAR_SOLVE: _solve_tangent, hlo.CHOLESKY: _cholesky_tangent},
    transpose={hlo.TRIANGULAR_SOLVE: _transpose_solve},
    batch={hlo.TRIANGULAR_SOLVE: batch_elementwise, hlo.CHOLESKY: batch_elementwise},
)
