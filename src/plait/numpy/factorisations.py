"""Matrix factorisations, as the LAPACK custom calls that JAX emits, and what is solved with them.

Each works on a stack of matrices. A factorisation that can fail is evaluated at once, so that the
error comes from the line that caused it. If it is traced, the program checks it when it runs, and
a module that is printed, which has no checks, gives NaN for the failed matrices.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from plait.checks.ops import Check
from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.lapack import column_major
from plait.errors import PlaitValueError
from plait.frontend.lazy.evaluation import evaluate
from plait.ir import TensorType, Typed
from plait.ir.types import I32, element_of
from plait.numpy.arguments import Shape, broadcast_shapes, one_of
from plait.numpy.arithmetic import conj, from_parts, sign
from plait.numpy.arrays import Array
from plait.numpy.binding import apply, bind, composite
from plait.numpy.checks import checked, is_in_branch
from plait.numpy.comparisons import isnan, where
from plait.numpy.conversion import as_array
from plait.numpy.creation import arange, eye, tril, triu, zeros
from plait.numpy.data_types import (
    COMPLEX64,
    DType,
    inexact_dtype,
    is_complex,
    real_dtype,
    result_type,
    working_dtype,
)
from plait.numpy.indexing import diagonal, take_along_axis
from plait.numpy.primitives import converted, expanded, lengthened, scalar
from plait.numpy.products import promoted
from plait.numpy.shapes import concat, reshape
from plait.numpy.transcendental import log

_PREFIXES = {"float32": "s", "float64": "d", "complex64": "c", "complex128": "z"}
_COMPLEX_ROUTINES = {"orgqr": "ungqr", "syevd": "heevd"}


class LinAlgError(PlaitValueError, np.linalg.LinAlgError):
    """A matrix has the wrong shape for an operation, or cannot be factorised."""


class EigResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class QRResult(NamedTuple):
    Q: Array
    R: Array


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


def matrices(x: Any, square: bool = False) -> Array:
    """`x` in a dtype that LAPACK has, checked to be a stack of matrices."""
    x = as_array(x)
    if x.ndim < 2 or (square and x.shape[-1] != x.shape[-2]):
        kind = "square matrix" if square else "matrix"
        raise LinAlgError(f"an array of shape {x.shape} is not a {kind} or a stack of them")
    return converted(x, working_dtype(inexact_dtype(x.dtype)))


def _lapack(
    routine: str, operands: list[Array], results: list[tuple[Shape, DType]], **letters: str
) -> list[Array]:
    """Call a routine on each matrix. `results` has the shapes and dtypes that one call gives."""
    a = operands[0]
    name = _COMPLEX_ROUTINES.get(routine, routine) if is_complex(a.dtype) else routine
    types = [TensorType(a.shape[:-2] + shape, element_of(dtype)) for shape, dtype in results]
    attributes = {
        **column_major([x.spec.type for x in operands], types),
        "call_target_name": f"lapack_{_PREFIXES[a.dtype.name]}{name}_ffi",
        "mhlo.backend_config": {key: Typed(ord(letter), "ui8") for key, letter in letters.items()},
    }
    if not a.size:
        return [zeros(type.shape, type.element.dtype) for type in types]
    return bind(hlo.CUSTOM_CALL, operands, attributes, types=types)


_STATUS = (), I32.dtype


def _checked(failed: Array, problem: str, *results: Array) -> list[Array]:
    """The results, unless a matrix has failed.

    The check is on a factor of each result, since a derivative keeps that and may drop the rest.
    """
    if failed.is_traced or is_in_branch():
        nan, check = (
            scalar(math.nan, real_dtype(results[0].dtype)),
            Check(0, 0, LinAlgError, problem),
        )
        scale = checked(where(failed, nan, 1), check, failed)
        return [x * reshape(scale, scale.shape + (1,) * (x.ndim - scale.ndim)) for x in results]
    if failed.any():
        raise LinAlgError(problem)
    return list(results)


def adjoint(a: Array) -> Array:
    return conj(a.mT)


def cholesky(x: Any, /, *, upper: bool = False) -> Array:
    a = matrices(x, square=True)
    triangle, factor = triu if upper else tril, apply(hlo.CHOLESKY, a, lower=not upper)
    if a.size:  # The op gives NaN for a failure, and a NaN among the elements is none.
        if not factor.is_traced:
            evaluate([factor.node])
        failed = isnan(factor[..., -1, -1]) & ~isnan(triangle(a)).any(axis=(-2, -1))
        (factor,) = _checked(failed, "the matrix is not positive definite", factor)
    return triangle(factor)


def _lu(a: Array) -> list[Array]:
    """L and U in one matrix, the row that each row was swapped with, and LAPACK's status."""
    size = a.shape[-1]
    factors, pivots, status = _lapack(
        "getrf", [a], [((size, size), a.dtype), ((size,), I32.dtype), _STATUS]
    )
    return [factors, pivots - 1, status]


@composite
def _row_order(swaps: Array) -> Array:
    """The permutation that successive swaps make. Each is a permutation; pairs are composed."""
    rows = arange(swaps.shape[-1], dtype=swaps.dtype)
    here, there = rows[:, None], swaps[..., None]
    steps = where(rows == here, there, where(rows == there, here, rows))
    while (count := steps.shape[-2]) > 1:
        pairs = take_along_axis(steps[..., : count - 1 : 2, :], steps[..., 1::2, :], mode="clip")
        steps = concat([pairs, steps[..., count - count % 2 :, :]], axis=-2)
    return steps[..., 0, :]


def solve(x1: Any, x2: Any, /) -> Array:
    """The solution of `x1 @ result = x2`. If `x2` has one dimension, it is a vector."""
    a, b = promoted(x1, x2)
    a = matrices(a, square=True)
    columns = converted(b[:, None] if b.ndim == 1 else b, a.dtype)
    if columns.shape[-2:-1] != a.shape[-1:]:
        raise PlaitValueError(f"cannot solve a system of shapes {a.shape} and {b.shape}")
    stacks = broadcast_shapes(a.shape[:-2], columns.shape[:-2])
    result = expanded(columns, stacks + columns.shape[-2:])
    if result.size:
        factors, swaps, status = _lu(a)
        (factors,) = _checked(status != 0, "the matrix is singular", factors)
        result = _substituted(factors, _row_order(swaps), result)
    return Array((result[..., 0] if b.ndim == 1 else result).node)


@composite
def _substituted(factors: Array, order: Array, b: Array) -> Array:
    factors = expanded(factors, b.shape[:-2] + factors.shape[-2:])
    x = take_along_axis(b, expanded(order[..., None], b.shape), axis=-2, mode="clip")
    for lower in (True, False):
        options = {"lower": lower, "unit_diagonal": lower, "transpose_a": "NO_TRANSPOSE"}
        x = bind(hlo.TRIANGULAR_SOLVE, [factors, x], {"left_side": True, **options})[0]
    return x


def inv(x: Any, /) -> Array:
    a = matrices(x, square=True)
    return solve(a, eye(a.shape[-1], dtype=a.dtype))


def _pivots(x: Any) -> tuple[Array, Array]:
    """The sign of the row swaps, and the diagonal of U."""
    factors, swaps, _ = _lu(matrices(x, square=True))
    is_odd = (swaps != arange(swaps.shape[-1])).sum(axis=-1) & 1
    return converted(1 - 2 * is_odd, factors.dtype), diagonal(factors, 0, -2, -1)


def det(x: Any, /) -> Array:
    parity, pivots = _pivots(x)
    return parity * pivots.prod(axis=-1)


def slogdet(x: Any, /) -> SlogdetResult:
    parity, pivots = _pivots(x)
    return SlogdetResult(parity * sign(pivots).prod(axis=-1), log(abs(pivots)).sum(axis=-1))


def qr(x: Any, /, mode: str = "reduced") -> Any:
    """Q and R; only R if `mode` is "r"."""
    one_of(mode, "mode", ("reduced", "complete", "r"))
    a = matrices(x)
    rows, columns = a.shape[-2:]
    count = min(rows, columns)
    packed, scales = _lapack("geqrf", [a], [((rows, columns), a.dtype), ((count,), a.dtype)])
    width = rows if mode == "complete" else count
    r = triu(packed[..., :width, :])
    if mode == "r":
        return r
    if not a.size:
        return QRResult(_identities(a, rows, width), r)
    reflections = lengthened(packed[..., :count], width)
    return QRResult(_lapack("orgqr", [reflections, scales], [((rows, width), a.dtype)])[0], r)


def _identities(a: Array, rows: int, columns: int) -> Array:
    return expanded(eye(rows, columns, dtype=a.dtype), (*a.shape[:-2], rows, columns))


def _svd(a: Array, mode: str) -> list[Array]:
    rows, columns = a.shape[-2:]
    count = min(rows, columns)
    left = rows, {"A": rows, "S": count, "N": 0}[mode]
    right = {"A": columns, "S": count, "N": 0}[mode], columns
    results = [((rows, columns), a.dtype), ((count,), real_dtype(a.dtype))]
    results += [(left, a.dtype), (right, a.dtype), _STATUS]
    _, values, u, vh, status = _lapack("gesdd", [a], results, mode=mode)
    if not a.size:
        u, vh = _identities(a, *left), _identities(a, *right)
    return _checked(status != 0, "the SVD did not converge", u, values, vh)


def svd(x: Any, /, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    if not compute_uv:
        return svdvals(x)
    return SVDResult(*_svd(matrices(x), "A" if full_matrices else "S"))


def svdvals(x: Any, /) -> Array:
    return _svd(matrices(x), "N")[1]


def _hermitian_eigen(x: Any, mode: str, triangle: str) -> list[Array]:
    one_of(triangle, "UPLO", "LU")
    a = matrices(x, square=True)
    results = [(a.shape[-2:], a.dtype), (a.shape[-1:], real_dtype(a.dtype)), _STATUS]
    vectors, values, status = _lapack("syevd", [a], results, mode=mode, uplo=triangle)
    return _checked(status != 0, "the eigenvalues did not converge", values, vectors)


def eigh(x: Any, /, UPLO: str = "L") -> EigResult:
    return EigResult(*_hermitian_eigen(x, "V", UPLO))


def eigvalsh(x: Any, /, UPLO: str = "L") -> Array:
    return _hermitian_eigen(x, "N", UPLO)[0]


def _general_eigen(x: Any, mode: str) -> list[Array]:
    a = matrices(x, square=True)
    parts = [(a.shape[-1:], a.dtype)] * (1 if is_complex(a.dtype) else 2)
    sides = [(a.shape[-2:], result_type(a.dtype, COMPLEX64))] * 2
    *found, _, vectors, status = _lapack(
        "geev", [a], [*parts, *sides, _STATUS], compute_left="N", compute_right=mode
    )
    values = found[0] if is_complex(a.dtype) else from_parts(*found)
    return _checked(status != 0, "the eigenvalues did not converge", values, vectors)


def eig(x: Any, /) -> EigResult:
    """Eigenvalues and right eigenvectors. Both are always complex."""
    return EigResult(*_general_eigen(x, "V"))


def eigvals(x: Any, /) -> Array:
    return _general_eigen(x, "N")[0]
