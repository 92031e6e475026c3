"""LAPACK's commonest routines on a whole stack of small, finite matrices at once.

A call to SciPy for each matrix would cost more than its arithmetic. These take the operands and
options of their namesakes in `lapack`, with one batch dimension in front. They raise `LinAlgError`
to leave a stack to LAPACK, as when some matrix fails and needs a status of its own.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plait.interp.numbers import Array


def _potrf(a: Array, *, uplo: str) -> Any:
    lower = np.tri(a.shape[-1], dtype=bool)
    factor = np.linalg.cholesky(a, upper=uplo != "L")
    return np.where(lower if uplo == "L" else lower.T, factor, a), None


def _trsm(a: Array, b: Array, *, side: str, uplo: str, trans_x: str, diag: str) -> Any:
    """Transposes and reversals turn every case into forward substitution."""
    a, solution = _batch_last(a.conj() if trans_x == "C" else a), _batch_last(b)
    x, is_lower = solution.swapaxes(0, 1) if side == "R" else solution, uplo == "L"
    if (trans_x != "N") != (side == "R"):
        a, is_lower = a.swapaxes(0, 1), not is_lower
    if not is_lower:
        a, x = a[::-1, ::-1], x[::-1]
    if not len(x) == len(a) == a.shape[1]:
        raise np.linalg.LinAlgError
    for k in range(len(a)):
        if diag != "U":
            x[k] /= a[k, k]
        x[k + 1 :] -= a[k + 1 :, k, None] * x[k]
    return [np.moveaxis(solution, -1, 0)]


def _getrf(a: Array) -> Any:
    """Gaussian elimination, which chooses its pivots as LAPACK does."""
    each, factors, pivots = np.arange(len(a)), _batch_last(a), []
    for k in range(min(a.shape[1:])):
        column = factors[k:, k]
        pivot = k + np.argmax(abs(column.real) + abs(column.imag), axis=0)
        factors[k], factors[pivot, :, each] = factors[pivot, :, each].T, factors[k].T.copy()
        if not factors[k, k].all():
            raise np.linalg.LinAlgError
        factors[k + 1 :, k] /= factors[k, k]
        factors[k + 1 :, k + 1 :] -= factors[k + 1 :, k, None] * factors[k, k + 1 :]
        pivots.append(pivot + 1)
    return np.moveaxis(factors, -1, 0), np.stack(pivots, axis=1), None


def _batch_last(stack: Array) -> Array:
    """A copy in which NumPy's inner loops run along the batch, which is the long dimension."""
    return np.moveaxis(stack, 0, -1).copy()


def _geqrf(a: Array) -> Any:
    reflectors, scales = np.linalg.qr(a, mode="raw")
    return reflectors.swapaxes(1, 2), scales


def _double_only(a: Array) -> Array:
    """NumPy iterates in double precision, which would flip some vectors of a narrower matrix."""
    if a.real.dtype != np.float64:
        raise np.linalg.LinAlgError
    return a


def _gesdd(a: Array, *, mode: str) -> Any:
    if mode == "N":
        return a, np.linalg.svd(a, compute_uv=False), None, None, None
    u, s, vt = np.linalg.svd(_double_only(a), full_matrices=mode == "A")
    return a, s, u, vt, None


def _syevd(a: Array, *, mode: str, uplo: str) -> Any:
    if mode != "V":
        return None, np.linalg.eigvalsh(a, "L" if uplo == "L" else "U"), None
    values, vectors = np.linalg.eigh(_double_only(a), "L" if uplo == "L" else "U")
    return vectors, values, None


ROUTINES: dict[str, Callable[..., Sequence[Any]]] = {
    "potrf": _potrf,
    "trsm": _trsm,
    "getrf": _getrf,
    "geqrf": _geqrf,
    "gesdd": _gesdd,
    "syevd": _syevd,
}
