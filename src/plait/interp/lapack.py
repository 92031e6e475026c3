"""LAPACK through SciPy, with the operands and results that JAX's CPU custom calls have.

Each routine here takes one matrix (or one of each operand) and gives its results, with None for a
result that was not asked for. `batched` applies it to stacks of them.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plait.dialects.stablehlo.call_options import backend_options
from plait.errors import PlaitError
from plait.interp import small_matrices
from plait.interp.numbers import Array
from plait.ir import Op, TensorType

Routine = Callable[..., Sequence[Any]]

_PREFIXES = {"s": np.float32, "d": np.float64, "c": np.complex64, "z": np.complex128}
_COMPLEX_NAMES = {"or": "un", "sy": "he"}  # Orthogonal and symmetric become unitary and Hermitian.
_LETTER_OPTIONS = {
    "uplo",
    "side",
    "trans_x",
    "diag",
    "mode",
    "sort",
    "compute_left",
    "compute_right",
}
_BLOCK = 64  # Workspace for each row or column, which lets LAPACK use its blocked algorithms.
_FEWEST_STACKED, _LARGEST_SMALL_SIDE = 64, 12  # Where `small_matrices` is the quicker.
_NOT_FINITE = -4  # The status by which LAPACK refuses a matrix.


def batched(
    name: str, operands: Sequence[Array], types: Sequence[TensorType], /, **options: Any
) -> list[Array]:
    """Apply a routine to each matrix of the operands, which share their batch dimensions."""
    batch = max((x.shape for x in operands), key=len)[:-2]
    results = [np.zeros(type.shape, type.element.dtype) for type in types]
    if any(x.shape[: len(batch)] != batch for x in (*operands, *results)):
        raise PlaitError(f"its operands and results must all have the batch shape {batch}")
    if not operands[0].size or not results[0].size:
        return results
    stacks = [_as_stack(x, batch) for x in operands]
    targets = [_as_stack(result, batch) for result in results]
    if name in small_matrices.ROUTINES and all(map(_is_many_and_small, stacks)):
        with contextlib.suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
            _put(small_matrices.ROUTINES[name](*stacks, **options), targets, slice(None))
            return results
    for index, matrices in enumerate(zip(*stacks, strict=True)):
        _put(_ROUTINES[name](*matrices, **options), targets, index)
    return results


def _as_stack(x: Array, batch: tuple[int, ...]) -> Array:
    return x.reshape(math.prod(batch), *x.shape[len(batch) :])


def _is_many_and_small(stack: Array) -> bool:
    is_small = stack.ndim == 3 and max(stack.shape[1:]) <= _LARGEST_SMALL_SIDE
    return is_small and len(stack) >= _FEWEST_STACKED and _is_finite(stack)


def _put(parts: Sequence[Any], targets: Sequence[Array], where: int | slice) -> None:
    for target, part in zip(targets, parts, strict=True):
        if part is not None:
            shape = np.shape(part)[1:] if isinstance(where, slice) else np.shape(part)
            if shape != target.shape[1:]:
                raise PlaitError(f"it gives a result of shape {shape} for each matrix")
            target[where] = part


def _name(name: str, prefix: str) -> str:
    family = _COMPLEX_NAMES.get(name[:2], name[:2]) if prefix in "cz" else name[:2]
    return prefix + family + name[2:]


@functools.cache
def _library(name: str, dtype: np.dtype[Any]) -> Any:
    from scipy.linalg import blas, lapack

    (prefix,) = [prefix for prefix, type in _PREFIXES.items() if dtype == type]
    return getattr(blas if name == "trsm" else lapack, _name(name, prefix))


def _call(name: str, first: Array, *others: Any, **options: Any) -> Any:
    return _library(name, first.dtype)(first, *others, **options)


def _workspace(a: Array) -> int:
    return _BLOCK * (int(max(a.shape)) + _BLOCK + 1)


def _is_finite(a: Array) -> bool:
    """The iterative routines may never finish on infinities and NaNs."""
    return bool(np.isfinite(a).all())


def _refusal(count: int) -> list[Any]:
    """So many blank results, and the status. Real routines give eigenvalues in two parts."""
    return [*[None] * count, _NOT_FINITE]


def _potrf(a: Array, *, uplo: str) -> Any:
    return _call("potrf", a, lower=uplo == "L", clean=False)


def _trsm(a: Array, b: Array, *, side: str, uplo: str, trans_x: str, diag: str) -> Any:
    options = {"side": side == "R", "lower": uplo == "L", "diag": diag == "U"}
    return [_library("trsm", a.dtype)(1, a, b, trans_a="NTC".index(trans_x), **options)]


def _getrf(a: Array) -> Any:
    factors, pivots, status = _call("getrf", a)
    return factors, pivots + 1, status  # SciPy counts from 0, and LAPACK from 1.


def _geqrf(a: Array) -> Any:
    return _call("geqrf", a, lwork=_workspace(a))[:2]


def _geqp3(a: Array, fixed: Array) -> Any:
    if fixed.any():
        raise PlaitError("columns cannot be fixed in place")
    return _call("geqp3", a, lwork=_workspace(a))[:3]


def _orgqr(a: Array, scales: Array) -> Any:
    if not len(scales) <= a.shape[1] <= len(a):
        raise PlaitError("it needs no more reflectors than columns, nor more columns than rows")
    return _call("orgqr", a, scales, lwork=_workspace(a))[:1] if len(scales) else [np.eye(*a.shape)]


def _ormqr(a: Array, scales: Array, c: Array, *, left: bool, transpose: bool) -> Any:
    if not len(scales) <= len(a) == c.shape[0 if left else 1]:
        raise PlaitError("the reflectors do not match the matrix")
    how = "N" if not transpose else "C" if a.dtype.kind == "c" else "T"
    multiply = _library("ormqr", a.dtype)
    return multiply("L" if left else "R", how, a[:, : len(scales)], scales, c, _workspace(c))[:1]


def _svd(name: str, a: Array, *, mode: str) -> Any:
    if not _is_finite(a):
        return a, None, None, None, _NOT_FINITE
    options = {"compute_uv": mode != "N", "full_matrices": mode == "A"}
    work, _ = _library(f"{name}_lwork", a.dtype)(*a.shape, **options)
    # The size comes back as a float, which may have been rounded down.
    u, s, vt, status = _call(name, a, lwork=int(work.real * 1.001) + 1, **options)
    return (a, s, None, None, status) if mode == "N" else (a, s, u, vt, status)


def _syevd(a: Array, *, mode: str, uplo: str) -> Any:
    if not _is_finite(np.tril(a) if uplo == "L" else np.triu(a)):
        return _refusal(2)
    values, vectors, status = _call("syevd", a, compute_v=mode == "V", lower=uplo == "L")
    return vectors, values, status


def _geev(a: Array, *, compute_left: str, compute_right: str) -> Any:
    is_real = a.dtype.kind == "f"
    if not _is_finite(a):
        return _refusal(4 if is_real else 3)
    wanted = compute_left == "V", compute_right == "V"
    *values, left, right, status = _call("geev", a, *wanted, lwork=_workspace(a))
    vectors = [
        None if not is_wanted else _unpacked(side, values[1]) if is_real else side
        for side, is_wanted in zip((left, right), wanted, strict=True)
    ]
    return *values, *vectors, status


def _unpacked(vectors: Array, imaginary_parts: Array) -> Array:
    """A real routine packs two conjugate eigenvectors as a real and an imaginary column."""
    result = vectors + 0j
    (firsts,) = np.nonzero(imaginary_parts[:-1] > 0)
    result[:, firsts] += 1j * vectors[:, firsts + 1]
    result[:, firsts + 1] = result[:, firsts].conj()
    return result


def _gees(a: Array, *, mode: str, sort: str) -> Any:
    if sort != "N":
        raise PlaitError("eigenvalues cannot be sorted")
    if not _is_finite(a):
        return _refusal(5 if a.dtype.kind == "f" else 4)
    schur = _library("gees", a.dtype)
    form, selected, *values, vectors, _, status = schur(lambda *_: None, a, compute_v=mode == "V")
    return form, vectors if mode == "V" else None, *values, selected, status


def _gehrd(a: Array, *, low: int, high: int) -> Any:
    if not 1 <= low <= high <= len(a):
        raise PlaitError(f"the rows {low} to {high} are out of range")
    if len(a) == 1:
        return a, None, 0
    return _call("gehrd", a, lo=low - 1, hi=high - 1, lwork=_workspace(a))


def _sytrd(a: Array, *, uplo: str) -> Any:
    return _call("sytrd", a, lower=uplo == "L", lwork=_workspace(a))


def _gtsv(lower: Array, diagonal: Array, upper: Array, b: Array) -> Any:
    if len(b) == 1:
        return None, None, None, b / diagonal, int(diagonal[0] == 0)
    return None, None, None, *_call("gtsv", lower[1:], diagonal, upper[:-1], b)[-2:]


_ROUTINES: dict[str, Routine] = {
    "potrf": _potrf,
    "trsm": _trsm,
    "getrf": _getrf,
    "geqrf": _geqrf,
    "geqp3": _geqp3,
    "orgqr": _orgqr,
    "ormqr": _ormqr,
    "gesdd": functools.partial(_svd, "gesdd"),
    "gesvd": functools.partial(_svd, "gesvd"),
    "syevd": _syevd,
    "geev": _geev,
    "gees": _gees,
    "gehrd": _gehrd,
    "sytrd": _sytrd,
    "gtsv": _gtsv,
}


def _custom_call(routine: str, prefix: str) -> Callable[..., list[Array]]:
    def run(op: Op, *operands: Array) -> list[Array]:
        if not operands or operands[0].dtype != _PREFIXES[prefix]:
            raise PlaitError(f"its first operand must hold {np.dtype(_PREFIXES[prefix])}")
        # LAPACK's options are letters, which JAX writes as their codes.
        options = {
            name: chr(value) if name in _LETTER_OPTIONS else value
            for name, value in backend_options(op).items()
        }
        types = [result.tensor for result in op.results]
        return batched(routine, operands, types, **options)

    return run


CUSTOM_CALLS = {
    f"lapack_{_name(name, prefix)}_ffi": _custom_call(name, prefix)
    for name in _ROUTINES
    for prefix in _PREFIXES
}
