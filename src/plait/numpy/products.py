"""Matrix and tensor products."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from plait.dialects.stablehlo.builder import TensorBuilder
from plait.errors import PlaitValueError
from plait.ir import Value
from plait.ir.types import element_of
from plait.numpy.arguments import (
    Shape,
    broadcast_shapes,
    checked_axes,
    checked_axis,
    checked_pair,
    integer,
)
from plait.numpy.arithmetic import conj
from plait.numpy.arrays import Array
from plait.numpy.binding import built, composite
from plait.numpy.conversion import as_array, asarray, stack
from plait.numpy.data_types import promote, working_dtype
from plait.numpy.indexing import diagonal
from plait.numpy.primitives import expanded
from plait.numpy.python_integers import narrowed
from plait.numpy.reductions import sum
from plait.numpy.shapes import moveaxis, ravel, reshape, unstack
from plait.numpy.ufuncs import delivered, with_options

AxisPairs = tuple[Shape, Shape]


@built
def contracted(
    builder: TensorBuilder, x: Value, y: Value, *, summed: AxisPairs, batch: AxisPairs = ((), ())
) -> Value:
    """A `dot_general` of operands of one dtype. Narrow floats are summed in float32."""
    element = x.tensor.element
    wide = element_of(working_dtype(element.dtype))
    product = builder.dot(builder.convert(x, wide), builder.convert(y, wide), summed, batch)
    return builder.convert(product, element)


def promoted(*operands: Any) -> list[Array]:
    arrays = [as_array(x) for x in operands]
    dtype = promote([x.spec for x in arrays])
    return [narrowed(x, dtype) for x in arrays]


def matmul(x1: Any, x2: Any, /, out: Array | None = None, *, dtype: Any = None) -> Array:
    """The matrix product, with NumPy's rules for vectors and for stacks of matrices."""
    if out is not None or dtype is not None:
        return with_options(matmul, [x1, x2], out, True, dtype)
    return _matmul(x1, x2)


@composite
def _matmul(x: Array, y: Array) -> Array:
    if not x.ndim or not y.ndim or x.shape[-1] != y.shape[max(y.ndim - 2, 0)]:
        raise PlaitValueError(f"cannot multiply matrices of shapes {x.shape} and {y.shape}")
    x, y = promoted(x, y)
    if x.ndim == 1 or y.ndim <= 2:
        return contracted(x, y, summed=((x.ndim - 1,), (max(y.ndim - 2, 0),)))
    try:
        stacks = broadcast_shapes(x.shape[:-2], y.shape[:-2])
    except PlaitValueError:
        raise PlaitValueError(
            f"cannot multiply stacks of matrices of shapes {x.shape} and {y.shape}"
        ) from None
    x, y = expanded(x, stacks + x.shape[-2:]), expanded(y, stacks + y.shape[-2:])
    batch = tuple(range(len(stacks)))
    return contracted(x, y, summed=((x.ndim - 1,), (y.ndim - 2,)), batch=(batch, batch))


def tensordot(x1: Any, x2: Any, /, axes: int | Sequence[Any] = 2) -> Array:
    x, y = promoted(x1, x2)
    if not isinstance(axes, Sequence):
        count = integer(axes, "axes")
        if count < 0:
            raise PlaitValueError(f"cannot sum over {count} axes")
        axes = range(-count, 0), range(count)
    left, right = map(checked_axes, checked_pair(axes, "axes"), (x.ndim, y.ndim))
    if [x.shape[d] for d in left] != [y.shape[d] for d in right]:
        raise PlaitValueError(
            f"axes {left} of shape {x.shape} do not match axes {right} of shape {y.shape}"
        )
    return contracted(x, y, summed=(left, right))


def dot(a: Any, b: Any, /, out: Array | None = None) -> Array:
    return delivered(_dot(a, b), out)


@composite
def _dot(a: Array, b: Array) -> Array:
    x, y = asarray(a), asarray(b)
    return tensordot(x, y, (-1, max(y.ndim - 2, 0))) if x.ndim and y.ndim else x * y


def inner(a: Any, b: Any, /) -> Array:
    x, y = asarray(a), asarray(b)
    return tensordot(x, y, (-1, -1)) if x.ndim and y.ndim else x * y


def vdot(a: Any, b: Any, /) -> Array:
    return dot(conj(ravel(a)), ravel(b))


def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Array:
    """The dot products of the vectors along an axis. The first operand is conjugated."""
    x, y = promoted(x1, x2)
    if x.shape[checked_axis(axis, x.ndim)] != y.shape[checked_axis(axis, y.ndim)]:
        raise PlaitValueError(f"the shapes {x.shape} and {y.shape} differ along axis {axis}")
    return sum(conj(moveaxis(x, axis, -1)) * moveaxis(y, axis, -1), -1, x.dtype)


def outer(a: Any, b: Any, /) -> Array:
    return ravel(a)[:, None] * ravel(b)


def kron(a: Any, b: Any, /) -> Array:
    x, y = as_array(a), as_array(b)
    rank = max(x.ndim, y.ndim)
    left, right = ((1,) * (rank - z.ndim) + z.shape for z in (x, y))
    blocks = reshape(x, [n for m in left for n in (m, 1)])
    within = reshape(y, [n for m in right for n in (1, m)])
    return reshape(blocks * within, [m * n for m, n in zip(left, right, strict=True)])


def cross(x1: Any, x2: Any, /, *, axis: int = -1) -> Array:
    x, y = promoted(x1, x2)
    if any(z.shape[checked_axis(axis, z.ndim)] != 3 for z in (x, y)):
        raise PlaitValueError(
            f"cross needs 3 elements along axis {axis} of shapes {x.shape} and {y.shape}"
        )
    a, b = unstack(x, axis=axis), unstack(y, axis=axis)
    return stack([a[i] * b[j] - a[j] * b[i] for i, j in ((1, 2), (2, 0), (0, 1))], axis)


def trace(
    x: Any,
    /,
    offset: int = 0,
    axis1: int = 0,
    axis2: int = 1,
    dtype: Any = None,
    out: Array | None = None,
) -> Array:
    return sum(diagonal(x, offset, axis1, axis2), -1, dtype, out)
