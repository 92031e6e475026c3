"""Functions that make arrays from nothing. They are pending, so they fuse with their users."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.autodiff.markers import STOP_GRADIENT, VARY
from plait.errors import PlaitTypeError, PlaitValueError
from plait.frontend.lazy.traces import current
from plait.ir.symbolic import SymbolicInt
from plait.numpy.arguments import (
    Shape,
    checked_shape,
    integer,
    one_of,
    with_extent,
)
from plait.numpy.arithmetic import floor, pow
from plait.numpy.arrays import Array
from plait.numpy.binding import apply
from plait.numpy.comparisons import where
from plait.numpy.conversion import as_array, asarray, stack
from plait.numpy.data_types import (
    FLOAT64,
    INT64,
    DType,
    dtype_of,
    is_inexact,
    is_integer,
    result_type,
    working_dtype,
)
from plait.numpy.devices import default_device
from plait.numpy.operands import placed, to_numpy
from plait.numpy.primitives import converted, expanded, iota, scalar
from plait.numpy.shapes import broadcast_to, ravel, reshape

_MOST_STEPS = 2**63


def copy(x: Any, /) -> Array:
    """An array that does not follow later writes to `x`. It costs nothing until there is one."""
    return asarray(x, copy=True)


def full(shape: Any, fill_value: Any, dtype: Any = None, *, device: Any = None) -> Array:
    value = asarray(fill_value, dtype, copy=True)
    filled = Array(broadcast_to(value, shape).node, is_declared=True)
    return placed(filled, device or default_device())


def zeros(shape: Any, dtype: Any = None, *, device: Any = None) -> Array:
    return full(shape, 0.0, dtype, device=device)


def ones(shape: Any, dtype: Any = None, *, device: Any = None) -> Array:
    return full(shape, 1.0, dtype, device=device)


def empty(shape: Any, dtype: Any = None, *, device: Any = None) -> Array:
    """The same as `zeros`, which costs nothing more here."""
    return zeros(shape, dtype, device=device)


def full_like(
    x: Any, /, fill_value: Any, dtype: Any = None, *, shape: Any = None, device: Any = None
) -> Array:
    x = as_array(x)
    shape, dtype = x.shape if shape is None else shape, x.dtype if dtype is None else dtype
    filled = full(shape, fill_value, dtype, device=x.device if device is None else device)
    if current.is_manual and x.is_traced:  # As in JAX, each device has its own if `x` varies.
        return Array(apply(VARY, filled, apply(STOP_GRADIENT, x)).node, is_declared=True)
    return filled


def zeros_like(x: Any, /, dtype: Any = None, *, shape: Any = None, device: Any = None) -> Array:
    return full_like(x, 0, dtype, shape=shape, device=device)


def ones_like(x: Any, /, dtype: Any = None, *, shape: Any = None, device: Any = None) -> Array:
    return full_like(x, 1, dtype, shape=shape, device=device)


def empty_like(x: Any, /, dtype: Any = None, *, shape: Any = None, device: Any = None) -> Array:
    return zeros_like(x, dtype, shape=shape, device=device)


def arange(
    start: Any, stop: Any = None, step: Any = 1, dtype: Any = None, *, device: Any = None
) -> Array:
    bounds = (0, start, step) if stop is None else (start, stop, step)
    numbers = list(map(_real_number, bounds))
    first, limit, stride = (x.item() if isinstance(x, np.generic) else x for x in numbers)
    if not abs(limit - first) < abs(stride) * _MOST_STEPS:  # Also if any is NaN.
        raise PlaitValueError(f"there is no range from {first} to {limit} in steps of {stride}")
    is_whole = all(isinstance(x, (int, SymbolicInt)) for x in (first, limit, stride))
    wanted = dtype_of((INT64 if is_whole else FLOAT64) if dtype is None else dtype)
    if is_whole and is_integer(wanted):
        length = max(0, -((first - limit) // stride))
        return placed(_whole_range(first, stride, length, wanted), device)
    first, limit, stride = (first, limit, stride) if is_whole else numbers
    length = max(0, math.ceil((limit - first) / stride))
    return placed(_continued(to_numpy([first, first + stride][:length], wanted), length), device)


def _real_number(x: Any) -> Any:
    """A NumPy scalar stays one, since its precision decides the length of a range."""
    if hasattr(x, "item"):
        number, x = x.item(), as_array(x)
        is_narrow = isinstance(number, float) and not x.spec.weak
        x = x.dtype.type(number) if is_narrow and x.dtype.kind == "f" else number
    if not isinstance(x, (int, float, np.floating, SymbolicInt)):
        raise PlaitTypeError(f"arange needs real numbers, not {x!r}")
    return x


def _continued(head: NDArray[Any], length: int) -> Array:
    """The range that starts with these two numbers. As in NumPy, its step is their difference."""
    if length <= 2:
        return asarray(head)
    if is_integer(head.dtype):
        return _whole_range(int(head[0]), int(head[1]) - int(head[0]), length, head.dtype)
    first, second = head.astype(working_dtype(head.dtype))
    places = iota(shape=(length,), dtype=np.dtype(np.int32) if length < 2**31 else INT64, axis=0)
    later = converted(places, first.dtype) * (second - first) + first
    return converted(where(places == 0, first, where(places == 1, second, later)), head.dtype)


def _whole_range(first: int, stride: int, length: int, dtype: DType) -> Array:
    counts = iota(shape=(length,), dtype=dtype, axis=0)
    if stride != 1:  # A negative stride of an unsigned dtype works by wrapping around.
        counts = counts * np.array(stride % 2**64, np.uint64).astype(dtype)
    return counts + first if first and length else counts


def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    *,
    dtype: Any = None,
    device: Any = None,
) -> Any:
    """Evenly spaced numbers, and with `retstep` their spacing.

    Bounds that are arrays add their axes after the first.
    """
    (count,) = checked_shape(integer(num, "num"))
    first, last = as_array(start), as_array(stop)
    common = result_type(first, last)
    common = common if is_inexact(common) else FLOAT64
    wanted = common if dtype is None else dtype_of(dtype)
    first, last = converted(first, common), converted(last, common)
    span, steps = last - first, count - bool(endpoint)
    step = span / steps if steps > 0 else asarray(math.nan)
    places = iota(shape=(count, *span.shape), dtype=INT64, axis=0)
    counts = converted(iota(shape=places.shape, dtype=FLOAT64, axis=0), common)
    if steps <= 0:
        result = counts * span + first
    elif all(type(x) in (int, float) for x in (start, stop)) and (stop - start) / steps:
        result = counts * step + first
    else:  # Where a step is zero or has underflowed, NumPy divides the counts.
        result = where((step == 0).any(), counts / steps * span, counts * step) + first
    if endpoint and count > 1:
        result = where(places == count - 1, last, result)
    result = placed(converted(floor(result) if is_integer(wanted) else result, wanted), device)
    return (result, step) if retstep else result


def logspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    base: float = 10.0,
    *,
    dtype: Any = None,
) -> Array:
    return asarray(pow(base, linspace(start, stop, num, endpoint)), dtype)


def _diagonal_numbers(rows: Any, columns: Any) -> Array:
    """For each element of a matrix, how far it is above the main diagonal."""
    shape = checked_shape((rows, rows if columns is None else columns))
    return iota(shape=shape, dtype=INT64, axis=1) - iota(shape=shape, dtype=INT64, axis=0)


def eye(
    n_rows: int, n_cols: int | None = None, /, k: int = 0, dtype: Any = None, *, device: Any = None
) -> Array:
    is_one = _diagonal_numbers(n_rows, n_cols) == integer(k, "k")
    return placed(converted(is_one, dtype_of(dtype)), device)


def identity(n: int, dtype: Any = None) -> Array:
    return eye(n, dtype=dtype)


def tri(n_rows: int, n_cols: int | None = None, /, k: int = 0, dtype: Any = None) -> Array:
    return converted(_diagonal_numbers(n_rows, n_cols) <= integer(k, "k"), dtype_of(dtype))


def tril(x: Any, /, k: int = 0) -> Array:
    x = as_array(x)
    return _kept(_diagonal_numbers(*_matrix_shape(x)) <= integer(k, "k"), x)


def triu(x: Any, /, k: int = 0) -> Array:
    x = as_array(x)
    return _kept(_diagonal_numbers(*_matrix_shape(x)) >= integer(k, "k"), x)


def tril_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Array, ...]:
    return tri(n, m, k, bool).nonzero()


def triu_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Array, ...]:
    return (~tri(n, m, k - 1, bool)).nonzero()


def _matrix_shape(x: Array) -> Shape:
    if x.ndim < 2:
        raise PlaitValueError(f"an array of shape {x.shape} is not a matrix or a stack of them")
    return x.shape[-2:]


def _kept(mask: Array, x: Array) -> Array:
    return where(mask, x, scalar(0, x.dtype))


def meshgrid(*arrays: Any, indexing: str = "xy", sparse: bool = False) -> tuple[Array, ...]:
    one_of(indexing, "indexing", ("xy", "ij"))
    vectors = [ravel(x) for x in arrays]
    axes = list(range(len(vectors)))
    if indexing == "xy" and len(axes) > 1:
        axes[:2] = 1, 0
    shape = tuple([vectors[axis].size for axis in axes])
    lines = [
        reshape(x, with_extent((1,) * len(axes), axis, x.size), copy=True)
        for x, axis in zip(vectors, axes, strict=True)
    ]
    return tuple(lines if sparse else [expanded(line, shape) for line in lines])


def indices(dimensions: Any, dtype: Any = INT64) -> Array:
    shape = checked_shape(dimensions)
    return stack([iota(shape=shape, dtype=dtype_of(dtype), axis=d) for d in range(len(shape))])
