"""The ops that only this back end has. The runtime runs them, outside any kernel."""

from __future__ import annotations

from collections.abc import Sequence

from plait.ir import OpDef, Signature, Type


def _as_declared(signature: Signature) -> Sequence[Type]:
    assert signature.declared is not None
    return signature.declared


# Multiplies [batch, rows, depth] by [batch, depth, columns]. The attribute `transposed` says, for
# each factor, whether its last two dimensions are the other way round. With `tf32`, factors
# may be rounded to that type.
GEMM = OpDef("cuda.gemm", _as_declared)
# A `routine` of cuSOLVER's or cuBLAS's with its `options`, on stacks of matrices held by columns.
# Its first result starts as its last operand.
SOLVER = OpDef("cuda.solver", _as_declared)
# The `i64` positions of a stable sort of integers along their last dimension.
ARGSORT = OpDef("cuda.argsort", _as_declared)
