"""`pinv` and `lstsq`, with derivatives of their own.

Both are computed from an SVD, whose vectors have no derivative where singular values repeat. The
pseudo-inverse is smooth there, so its rule takes the factors as constants.
In the formulas, X is the pseudo-inverse of A, and * is the conjugate transpose.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from plait.autodiff.markers import CUSTOM_ORDERS, CUSTOM_VJP, STOP_GRADIENT
from plait.frontend.lazy.nodes import Spec, spec_of_type
from plait.frontend.lazy.traces import Trace
from plait.ir import Region
from plait.numpy.arithmetic import conj
from plait.numpy.arrays import Array
from plait.numpy.binding import apply, bind, composite
from plait.numpy.comparisons import where
from plait.numpy.creation import zeros
from plait.numpy.data_types import finfo
from plait.numpy.factorisations import LinAlgError, adjoint, matrices, svd
from plait.numpy.primitives import expanded
from plait.numpy.products import promoted
from plait.numpy.reductions import squared_magnitude
from plait.numpy.shapes import expand_dims


class _Factors(NamedTuple):
    u: Array
    values: Array
    vh: Array
    inverted: Array  # The reciprocals of the values that are kept, and zeros for the others.


def is_significant(values: Array, a: Array, rtol: Any) -> Array:
    """Which singular values of `a` are more than rounding errors."""
    share = max(a.shape[-2:]) * finfo(a.dtype).eps if rtol is None else rtol
    largest = values.max(axis=-1, initial=0)
    return values > expand_dims(largest * share, -1)


def pinv(x: Any, /, *, rtol: Any = None, rcond: Any = None) -> Array:
    """The pseudo-inverse. NumPy's `rcond` is another name for `rtol`."""
    a = matrices(x)
    u, values, vh = svd(a, full_matrices=False)
    kept = is_significant(values, a, rcond if rtol is None else rtol)
    a = expanded(a, kept.shape[:-1] + a.shape[-2:])
    return _inverse(a, *_constant_factors(u, values, vh, kept), orders=_orders(a))


def lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[Array, Array, Array, Array]:
    """The least-squares solution, its squared residuals, `a`'s rank and its singular values.

    As in NumPy there are residuals only for a tall matrix of full rank; if traced, any tall one.
    """
    matrix, target = promoted(matrices(a), b)
    if matrix.ndim != 2 or target.ndim > 2 or target.shape[:1] != matrix.shape[:1]:
        raise LinAlgError(f"cannot fit a system of shapes {matrix.shape} and {target.shape}")
    columns = target if target.ndim == 2 else target[:, None]
    u, values, vh = svd(matrix, full_matrices=False)
    if isinstance(rcond, (int, float)) and rcond < 0:
        rcond = finfo(matrix.dtype).eps  # LAPACK's way to ask for the machine's precision.
    kept = is_significant(values, matrix, rcond)
    factors = _constant_factors(u, values, vh, kept)
    solution = _solution(matrix, columns, *factors, orders=_orders(matrix))
    residuals = squared_magnitude(columns - matrix @ solution).sum(axis=0)
    if len(matrix) <= matrix.shape[1] or not (kept.is_traced or kept.all()):
        residuals = zeros(0, residuals.dtype)
    return solution if target.ndim == 2 else solution[:, 0], residuals, kept.sum(), values


def _constant_factors(u: Array, values: Array, vh: Array, kept: Array) -> _Factors:
    inverted = where(kept, 1 / values, 0)
    return _Factors(*[apply(STOP_GRADIENT, x) for x in (u, values, vh, inverted)])


def _orders(a: Array) -> int | None:
    """How many times the rule can be applied. A matrix that is not traced needs no rule."""
    return CUSTOM_ORDERS if a.is_traced else None


@composite
def _inverse(*operands: Array, orders: int | None) -> Array:
    def value(_: Array, *factors: Array) -> Array:
        u, _, vh, inverted = factors
        return adjoint(vh) @ (inverted[..., None] * adjoint(u))

    def pullback(cotangent: Array, a: Array, *factors: Array, orders: int) -> list[Array]:
        x = _inverse(a, *factors, orders=orders)
        return [_matrix_cotangent(a, x, _Factors(*factors), cotangent)]

    return _with_rule(_inverse, value, pullback, operands, orders)


@composite
def _solution(*operands: Array, orders: int | None) -> Array:
    def value(_: Array, b: Array, *factors: Array) -> Array:
        u, _, vh, inverted = factors
        return adjoint(vh) @ (inverted[:, None] * (adjoint(u) @ b))

    def pullback(cotangent: Array, a: Array, b: Array, *factors: Array, orders: int) -> list[Array]:
        x = _inverse(a, *factors, orders=orders)
        return [_matrix_cotangent(a, x, _Factors(*factors), cotangent @ b.mT), x.mT @ cotangent]

    return _with_rule(_solution, value, pullback, operands, orders)


def _matrix_cotangent(a: Array, x: Array, factors: _Factors, cotangent: Array) -> Array:
    """The transpose of dX = -X dA X + X X* dA* (I - A X) + (I - X A) dA* X* X."""
    if a.shape[-2] < a.shape[-1]:  # The square products below are to have the shorter side.
        turned = factors._replace(u=factors.vh.mT, vh=factors.u.mT)
        return _matrix_cotangent(a.mT, x.mT, turned, cotangent.mT).mT
    c = cotangent.mT
    inner = x @ c
    off_range = (c - a @ inner) @ (x @ adjoint(x))
    off_rows = adjoint(x) @ (inner - inner @ (x @ a))
    return conj(off_range + off_rows + _across_the_cut(factors, c)) - (inner @ x).mT


def _across_the_cut(factors: _Factors, c: Array) -> Array:
    """What that formula lacks if the values that are dropped are not zero.

    It couples each value that is kept with each that is dropped, so its gaps are never zero.
    """
    u, values, vh, inverted = factors
    ratios = where(inverted == 0, values, 0)[..., None] * inverted[..., None, :]
    weights = ratios * inverted[..., None, :] ** 2 / (1 - ratios**2)
    ratios, weights = ratios + ratios.mT, weights + weights.mT
    core = adjoint(u) @ c @ adjoint(vh)
    return u @ (weights * (ratios * core + adjoint(core))) @ vh


def _with_rule(
    itself: Callable[..., Array],
    value: Callable[..., Array],
    pullback: Callable[..., list[Array]],
    operands: Sequence[Array],
    orders: int | None,
) -> Array:
    """`value(*operands)`, with a pullback that gives the cotangents of the leading operands.

    Both passes call `itself` with one order fewer, so that they have derivatives in their turn.
    """
    if orders is None:
        return value(*operands)
    specs = [x.spec for x in operands]
    regions = [_region(lambda *xs: [value(*xs)], specs)]
    if orders:
        backward = partial(pullback, orders=orders - 1)
        result = spec_of_type(regions[0].results[0].tensor)
        regions.append(_region(lambda *xs: [itself(*xs, orders=orders - 1)], specs))
        regions.append(_region(lambda *xs: backward(xs[-1], *xs[:-1]), [*specs, result]))
    return bind(CUSTOM_VJP, operands, regions=regions)[0]


def _region(function: Callable[..., list[Array]], specs: Sequence[Spec]) -> Region:
    with Trace("pinv", bake=True, locate=False) as trace:
        results = function(*[Array(trace.argument(spec)) for spec in specs])
        return trace.region([result.node for result in results])[0]
