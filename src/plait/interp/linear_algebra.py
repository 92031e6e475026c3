"""Products, convolutions, factorisations and Fourier transforms."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plait.dialects import chlo
from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.constraints import without
from plait.dialects.stablehlo.linear_algebra import DOT_DIMENSIONS, convolution_layout
from plait.interp import lapack
from plait.interp.numbers import (
    SHORT,
    Array,
    as_indices,
    convert,
    precise,
    result_element,
    widened,
)
from plait.interp.views import expanded, padded, windows
from plait.ir import ElementType, Op, OpDef, TensorType
from plait.ir.types import I32, element_of


def _product(function: Callable[..., Any]) -> Callable[..., Array]:
    """A rule whose first two operands are factors, which may differ in type from the result."""

    def rule(op: Op, *operands: Array) -> Array:
        element = result_element(op)
        factors = [_factor(x, element) for x in operands[:2]]
        return convert(function(op, *factors, *operands[2:]), element)

    return rule


def _factor(x: Array, result: ElementType) -> Array:
    """A float keeps its precision; any other type becomes the result's."""
    return widened(x if element_of(x.dtype).is_inexact else convert(x, result))


def _matrix_product(x: Array, y: Array) -> Any:
    if x.dtype.kind not in "fc" or not 0 < x.shape[-1] <= SHORT:
        return precise(x) @ precise(y)
    x, y = [factor.astype(np.result_type(x, y), copy=False) for factor in (x, y)]
    return sum(x[..., k, None] * y[..., k, None, :] for k in range(x.shape[-1]))


def _merged(x: Array, *groups: Sequence[int]) -> Array:
    """`x` with one dimension for each group of its dimensions."""
    shape = [math.prod([x.shape[d] for d in group]) for group in groups]
    return x.transpose([d for group in groups for d in group]).reshape(shape)


def _dot_general(op: Op, x: Array, y: Array) -> Any:
    x_batch, y_batch, x_summed, y_summed = [op[name] for name in DOT_DIMENSIONS]
    x_free = without(tuple(range(x.ndim)), x_batch + x_summed)
    y_free = without(tuple(range(y.ndim)), y_batch + y_summed)
    left, right = _merged(x, x_batch, x_free, x_summed), _merged(y, y_batch, y_summed, y_free)
    shape = [x.shape[d] for d in x_batch + x_free] + [y.shape[d] for d in y_free]
    return _matrix_product(left, right).reshape(shape)


def _ragged_dot(op: Op, x: Array, y: Array, sizes: Array) -> Any:
    """Each group is a plain product, of only the part of `x` that belongs to it."""
    (ragged,), grouped = op["lhs_ragged_dimensions"], op["rhs_group_dimensions"]
    if ragged in op["lhs_batching_dimensions"]:
        return _dot_general(op, x, y)
    outer = chlo.ragged_outer_dimensions(op.attributes, x.ndim)[: sizes.ndim - 1]
    ends = np.cumsum(as_indices(sizes), -1)
    has_passed = np.arange(x.shape[ragged])[:, None] >= ends[..., None, :]
    group_of = expanded(has_passed.sum(-1), (*outer, ragged), x.ndim)
    parts = (np.where(group_of == g, x, x.dtype.type(0)) for g in range(sizes.shape[-1]))
    result = np.zeros(op.result.shape, np.result_type(x, y))
    for g, part in enumerate(parts):
        if grouped:
            result += _dot_general(op, part, y.take([g], grouped[0])).reshape(result.shape)
        else:
            result[g] = _dot_general(op, part, y)
    return result


def _convolution(op: Op, x: Array, kernel: Array) -> Any:
    """A matrix product of the kernel with the windows of each input of the batch."""
    x = x.transpose(convolution_layout(op.attributes, "input"))
    kernel = kernel.transpose(convolution_layout(op.attributes, "kernel"))
    kernel = np.flip(kernel, tuple([2 + d for d, on in enumerate(op["window_reversal"]) if on]))
    x = padded(x, 0, ((0, 0), (0, 0), *op["padding"]), (1, 1, *op["lhs_dilation"]))
    if op["batch_group_count"] > 1:  # Groups of the batch become groups of features.
        x = np.concatenate(np.split(x, op["batch_group_count"]), axis=1)
    groups = op["feature_group_count"] * op["batch_group_count"]

    # The dimensions are: batch, group, the window's place, one of extent 1, and a filter's.
    outputs, inputs, *window = kernel.shape
    strides = (1, max(inputs, 1), *op["window_strides"])
    patches = windows(x, (1, inputs, *window), strides, (1, 1, *op["rhs_dilation"]))
    places = patches.shape[2 : x.ndim]
    result = np.zeros((len(x), outputs, *places), np.result_type(x, kernel))
    if result.size and kernel.size:
        filters = kernel.reshape(groups, outputs // groups, -1)
        for output, patch in zip(result, patches, strict=True):
            columns = patch.reshape(groups, math.prod(places), -1).swapaxes(1, 2)
            output[...] = _matrix_product(filters, columns).reshape(output.shape)
    return result.transpose(np.argsort(convolution_layout(op.attributes, "output")))


def _cholesky(op: Op, a: Array) -> Array:
    """A matrix that is not positive definite gives NaNs."""
    types = [op.result.tensor, TensorType(a.shape[:-2], I32)]
    factor, status = lapack.batched("potrf", [widened(a)], types, uplo="L" if op["lower"] else "U")
    factor[status != 0] = np.nan
    return np.tril(factor) if op["lower"] else np.triu(factor)


def _triangular_solve(op: Op, a: Array, b: Array) -> Array:
    (solution,) = lapack.batched(
        "trsm",
        [widened(a), widened(b)],
        [op.result.tensor],
        side="L" if op["left_side"] else "R",
        uplo="L" if op["lower"] else "U",
        trans_x={"NO_TRANSPOSE": "N", "TRANSPOSE": "T", "ADJOINT": "C"}[op["transpose_a"]],
        diag="U" if op["unit_diagonal"] else "N",
    )
    return solution


def _fft(op: Op, x: Array) -> Any:
    from scipy import fft

    how, lengths, dtype = op["fft_type"], op["fft_length"], result_element(op).dtype
    axes = range(-len(lengths), 0)
    if not x.size or 0 in lengths:
        return np.zeros(op.result.shape, dtype)
    if how == "IRFFT":
        return fft.irfftn(x, lengths, axes)
    return {"FFT": fft.fftn, "IFFT": fft.ifftn, "RFFT": fft.rfftn}[how](x, axes=axes)


def _einsum(op: Op, *operands: Array) -> Any:
    return np.einsum(op["einsum_config"], *map(precise, operands))


RULES: dict[OpDef, Callable[..., Any]] = {
    hlo.DOT: _product(lambda op, x, y: precise(x) @ precise(y)),
    hlo.DOT_GENERAL: _product(_dot_general),
    hlo.EINSUM: _product(_einsum),
    hlo.UNARY_EINSUM: _product(_einsum),
    chlo.RAGGED_DOT: _product(_ragged_dot),
    hlo.CONVOLUTION: _product(_convolution),
    hlo.CHOLESKY: _cholesky,
    hlo.TRIANGULAR_SOLVE: _triangular_solve,
    hlo.FFT: _fft,
}
