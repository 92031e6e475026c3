"""Linear algebra: the Array API's `linalg` extension, with NumPy's `norm` and `lstsq`."""

from __future__ import annotations

import math
from numbers import Real
from typing import Any

from plait.errors import PlaitValueError
from plait.numpy import indexing, products, reductions
from plait.numpy.arguments import Axes, checked_axes, integer, one_of
from plait.numpy.arrays import Array
from plait.numpy.comparisons import where
from plait.numpy.conversion import as_array
from plait.numpy.creation import eye
from plait.numpy.data_types import inexact_dtype, real_dtype, working_dtype
from plait.numpy.factorisations import (
    LinAlgError,
    cholesky,
    det,
    eig,
    eigh,
    eigvals,
    eigvalsh,
    inv,
    matrices,
    qr,
    slogdet,
    solve,
    svd,
    svdvals,
)
from plait.numpy.primitives import converted, expanded
from plait.numpy.products import cross, matmul, tensordot, vecdot
from plait.numpy.pseudo_inverses import is_significant, lstsq, pinv
from plait.numpy.shapes import expand_dims, matrix_transpose, moveaxis
from plait.numpy.transcendental import sqrt

__all__ = [
    "LinAlgError", "cholesky", "cond", "cross", "det", "diagonal", "eig", "eigh", "eigvals",
    "eigvalsh", "inv", "lstsq", "matmul", "matrix_norm", "matrix_power", "matrix_rank",
    "matrix_transpose", "norm", "outer", "pinv", "qr", "slogdet", "solve", "svd", "svdvals",
    "tensordot", "trace", "vecdot", "vector_norm",
]  # fmt: skip


def diagonal(x: Any, /, *, offset: int = 0) -> Array:
    return indexing.diagonal(x, offset, -2, -1)


def trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Array:
    return products.trace(x, offset, -2, -1, dtype)


def outer(x1: Any, x2: Any, /) -> Array:
    x, y = as_array(x1), as_array(x2)
    if x.ndim != 1 or y.ndim != 1:
        raise PlaitValueError(f"outer needs vectors, not the shapes {x.shape} and {y.shape}")
    return products.outer(x, y)


def matrix_power(x: Any, n: int, /) -> Array:
    a, n = as_array(x), integer(n, "the exponent")
    matrices(a, square=True)
    if n == 0:
        return expanded(eye(a.shape[-1], dtype=a.dtype), a.shape)
    a = inv(a) if n < 0 else a
    result = Array(a.node)
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ a if bit == "1" else result @ result
    return result


def matrix_rank(x: Any, /, *, rtol: Any = None, tol: Any = None) -> Array:
    a = matrices(x)
    values = svdvals(a)
    counted = is_significant(values, a, rtol) if tol is None else values > expand_dims(tol, -1)
    return reductions.sum(counted, axis=-1)


def vector_norm(x: Any, /, *, axis: Axes = None, keepdims: bool = False, ord: Any = 2) -> Array:
    x = as_array(x)
    dtype = inexact_dtype(x.dtype)
    wide = converted(x, working_dtype(dtype))
    if ord == 2:
        result = sqrt(reductions.squared_magnitude(wide).sum(axis, keepdims=keepdims))
    elif ord == math.inf:
        result = abs(wide).max(axis, keepdims=keepdims, initial=0)
    elif ord == -math.inf:
        result = abs(wide).min(axis, keepdims=keepdims)
    elif ord == 0:
        result = (wide != 0).sum(axis, keepdims=keepdims)
    elif not isinstance(ord, Real):
        raise PlaitValueError(f"a vector has no norm of order {ord!r}")
    else:
        result = (abs(wide) ** float(ord)).sum(axis, keepdims=keepdims) ** (1 / float(ord))
    return converted(result, real_dtype(dtype))


def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    one_of(ord, "a matrix norm's order", ("fro", "nuc", 1, 2, math.inf, -1, -2, -math.inf))
    a = matrices(x)
    if ord == "fro":
        result = vector_norm(a, axis=(-2, -1))
    elif ord == "nuc":
        result = svdvals(a).sum(axis=-1)
    else:
        sizes = svdvals(a) if abs(ord) == 2 else abs(a).sum(axis=-2 if abs(ord) == 1 else -1)
        result = sizes.max(axis=-1, initial=0) if ord > 0 else sizes.min(axis=-1)
    return result[..., None, None] if keepdims else result


def norm(x: Any, /, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Array:
    """A vector norm over one axis, or a matrix norm over two."""
    x = as_array(x)
    axes = checked_axes(axis, x.ndim)
    if ord is None or len(axes) == 1:
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise PlaitValueError(f"a norm of order {ord!r} needs 1 or 2 axes of shape {x.shape}")
    result = matrix_norm(moveaxis(x, axes, (-2, -1)), ord=ord)
    return expand_dims(result, axes) if keepdims else result


def cond(x: Any, /, p: Any = None) -> Array:
    """The condition number, in the norm of order `p`; by default 2."""
    if p in (None, 2):
        values = svdvals(x)
        return where(values[..., -1] == 0, math.inf, values[..., 0] / values[..., -1])
    return matrix_norm(x, ord=p) * matrix_norm(inv(x), ord=p)
