"""Rewrites LAPACK's calls as those of NVIDIA's libraries.

These hold matrices by columns, and differ from LAPACK at the edges. What makes up the difference
is ordinary ops, which fuse with their neighbours.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plait.backend.cuda.ops import SOLVER
from plait.dialects import chlo
from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.ir import Kind, Op, TensorType, Value
from plait.ir.types import F32, I32
from plait.opt.expand.factorisations import LOOPS, product_of_reflections
from plait.opt.expand.lapack_calls import (
    NOT_FINITE,
    LapackCall,
    cholesky_by_call,
    read_any_call,
    read_call,
    solve_by_call,
)

_SIDE_FOR_EACH = 32  # A batched function wins with one matrix for so many rows or columns.
_FEW_STEPS = 8  # Up to so many columns, a loop of kernels is quicker than a call.
_LARGEST_JACOBI = 32  # The longest side that the batched SVD takes.


def lapack_call(b: TensorBuilder, op: Op) -> Sequence[Value] | None:
    """The results of one of LAPACK's calls, by the GPU's libraries; None for any other op."""
    call = read_any_call(op)
    if call is None or call.routine not in _RULES:
        return None
    if call.routine in LOOPS and read_call(op) and min(op.operands[0].shape[-2:]) <= _FEW_STEPS:
        return LOOPS[call.routine](b, op, call)
    rank = len(call.batch)
    stacks = [b.reshape(x, (call.count, *x.shape[rank:])) for x in op.operands]
    types = [x.tensor.with_shape((call.count, *x.shape[rank:])) for x in op.results]
    results = _RULES[call.routine](b, call, stacks, types)
    return [b.reshape(x, result.shape) for x, result in zip(results, op.results, strict=True)]


def cholesky_or_solve(b: TensorBuilder, op: Op) -> Value | None:
    """The result of StableHLO's own two ops, by the same calls. Narrow floats take float32."""
    type = op.result.tensor
    if not type.size:
        return None
    wide = F32 if type.element.is_narrow_float else type.element
    operands = tuple([b.convert(x, wide) for x in op.operands])
    widened = Op(op.kind, operands, [type.with_element(wide)], op.attributes, (), op.location)
    by_call = cholesky_by_call if op.kind is hlo.CHOLESKY else solve_by_call
    result = by_call(b, widened, lambda call: lapack_call(b, call) or b.append(call))
    return b.convert(result, type.element)


def _is_batched(call: LapackCall) -> bool:
    return call.count > max(1, max(call.extents.values()) // _SIDE_FOR_EACH)


def _solver(
    b: TensorBuilder,
    call: LapackCall,
    operands: Sequence[Value],
    types: Sequence[TensorType],
    routine: str = "",
    **options: Any,
) -> list[Value]:
    """A routine on stacks that are held by rows, as its results are."""
    attributes = {
        "routine": routine or call.routine,
        "options": tuple({**call.options, **options}.items()),
        "is_batched": _is_batched(call),
    }
    declared = [t.with_shape((t.shape[0], *reversed(t.shape[1:]))) for t in types]
    results = b.create(SOLVER, [_transposed(b, x) for x in operands], attributes, types=declared)
    return [_transposed(b, x) for x in results]


def _transposed(b: TensorBuilder, x: Value) -> Value:
    return b.transpose(x, (0, 2, 1)) if x.tensor.rank == 3 else x


def _in_triangle(b: TensorBuilder, a: Value, uplo: str) -> Value:
    rows, columns = (b.iota(a.tensor.with_element(I32), d) for d in (1, 2))
    return b.compare("GE" if uplo == "L" else "LE", rows, columns)


def _potrf(
    b: TensorBuilder, call: LapackCall, stacks: list[Value], types: list[TensorType]
) -> list[Value]:
    """The Cholesky factor, beside the other triangle as it was.

    The batched function may write on the other triangle, which LAPACK leaves alone.
    """
    factor, status = _solver(b, call, stacks, types)
    return [b.select(_in_triangle(b, factor, call.options["uplo"]), factor, stacks[0]), status]


def _orgqr(
    b: TensorBuilder, call: LapackCall, stacks: list[Value], types: list[TensorType]
) -> list[Value]:
    """The product of the reflections: by cuSOLVER, or for a batch by ordinary ops.

    No library has a batched form of this.
    """
    if _is_batched(call):
        return [product_of_reflections(b, *stacks)]
    return _solver(b, call, stacks[::-1], types, reflections=call.extents["r"])


class _Scaled:
    """A stack as iterative routines can take it: finite, and with its largest elements near 1.

    A matrix that is not finite is replaced by zeros, and its status says so, as on the host.
    """

    def __init__(self, b: TensorBuilder, a: Value) -> None:
        self._b, limits = b, np.finfo(a.tensor.element.dtype)
        largest = b.reduce(b.apply(hlo.ABS, a), hlo.MAXIMUM, (1, 2))
        self._is_finite = b.compare("LE", largest, float(limits.max))
        bounded = b.binary(hlo.MAXIMUM, largest, float(limits.tiny))
        bounded = b.binary(hlo.MINIMUM, bounded, 1 / float(limits.tiny))
        self._scale = b.apply(  # A power of two, so that scaling is exact.
            hlo.REDUCE_PRECISION, bounded, exponent_bits=int(limits.nexp), mantissa_bits=0
        )
        inverse = b.divide(b.full(largest.tensor, 1), self._scale)
        scaled = b.multiply(a, b.broadcast(b.convert(inverse, a.tensor.element), a.shape, [0]))
        self.stack = b.select(
            b.broadcast(self._is_finite, a.shape, [0]), scaled, b.full(a.tensor, 0)
        )

    def values(self, scaled: Value) -> Value:
        return self._b.multiply(scaled, self._b.broadcast(self._scale, scaled.shape, [0]))

    def status(self, found: Value) -> Value:
        return self._b.select(self._is_finite, found, self._b.full(found.tensor, NOT_FINITE))


def _syevd(
    b: TensorBuilder, call: LapackCall, stacks: list[Value], types: list[TensorType]
) -> list[Value]:
    (a,) = stacks
    scaled = _Scaled(b, b.select(_in_triangle(b, a, call.options["uplo"]), a, b.full(a.tensor, 0)))
    vectors, values, status = _solver(b, call, [scaled.stack], types)
    return [vectors, scaled.values(values), scaled.status(status)]


def _gesdd(
    b: TensorBuilder, call: LapackCall, stacks: list[Value], types: list[TensorType]
) -> list[Value]:
    """The singular value decomposition.

    A wide matrix is decomposed as its transpose, whose factors are its own in reverse.
    """
    (a,), scaled = stacks, _Scaled(b, stacks[0])
    is_wide, mode = a.shape[1] < a.shape[2], call.options["mode"]
    tall = _transposed(b, scaled.stack) if is_wide else scaled.stack
    count, m, n = tall.shape
    is_jacobi = _is_batched(call) and m <= _LARGEST_JACOBI
    width = m if is_jacobi or mode == "A" else n if mode == "S" else 1
    factors = [tall.tensor.with_shape(shape) for shape in ((count, m, width), (count, n, n))]
    made = [tall.tensor, types[1], *factors, types[4]]
    _, values, u, vh, status = _solver(b, call, [tall], made, "gesvdj" if is_jacobi else "gesvd")
    if is_jacobi:
        vh = _transposed(b, b.apply(chlo.CONJ, vh) if a.tensor.element.kind is Kind.COMPLEX else vh)
    if is_wide:
        u, vh = _transposed(b, vh), _transposed(b, u)
    u, vh = (
        b.full(type, 0) if mode == "N" else b.slice(x, (0, 0, 0), type.shape)
        for x, type in zip((u, vh), types[2:4], strict=True)
    )
    return [a, scaled.values(values), u, vh, scaled.status(status)]


_RULES: dict[str, Callable[..., list[Value]]] = {
    "getrf": _solver,
    "geqrf": _solver,
    "trsm": _solver,
    "potrf": _potrf,
    "orgqr": _orgqr,
    "syevd": _syevd,
    "gesdd": _gesdd,
}
