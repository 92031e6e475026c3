"""Arrays that are written as slices or as functions of their indices: `mgrid`, `r_` and kin."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from plait.numpy.arguments import checked_shape
from plait.numpy.arrays import Array
from plait.numpy.conversion import as_array, stack
from plait.numpy.creation import arange, linspace, meshgrid
from plait.numpy.data_types import dtype_of, result_type
from plait.numpy.primitives import converted, iota
from plait.numpy.shapes import atleast_1d, column_stack, concat
from plait.records import record


@record
class _Subscripted:
    """A function that is called with square brackets."""

    function: Callable[[Any], Any]

    def __getitem__(self, key: Any) -> Any:
        return self.function(key)


def _steps(item: slice) -> Array:
    """The numbers that a slice stands for. An imaginary step is a count, which includes the end."""
    start = 0 if item.start is None else item.start
    if isinstance(item.step, complex):
        return as_array(linspace(start, item.stop, int(abs(item.step))))
    return arange(start, item.stop, 1 if item.step is None else item.step)


def _grid_line(item: slice) -> Array:
    """As `_steps`, but rounded as NumPy's grids are: a count times the step, plus the start."""
    start, step = 0 if item.start is None else item.start, 1 if item.step is None else item.step
    if not isinstance(step, complex):
        return arange(_steps(item).size) * step + start
    count = int(abs(step))
    return arange(count) * ((item.stop - start) / (count - 1) if count != 1 else 1.0) + start


def _axes(key: tuple[slice, ...], sparse: bool) -> tuple[Array, ...]:
    lines = list(map(_grid_line, key))
    dtype = result_type(*lines, *map(_steps, key))
    return meshgrid(*[converted(line, dtype) for line in lines], indexing="ij", sparse=sparse)


def _one_axis(item: slice) -> Array:
    return _grid_line(item) if isinstance(item.step, complex) else _steps(item)


def _dense_grid(key: Any) -> Array:
    return _one_axis(key) if isinstance(key, slice) else stack(_axes(key, sparse=False))


def _open_grid(key: Any) -> Array | tuple[Array, ...]:
    return _one_axis(key) if isinstance(key, slice) else _axes(key, sparse=True)


def _pieces(key: Any) -> list[Array]:
    """The items as arrays of one dtype, to which Python numbers give way."""
    items = key if isinstance(key, tuple) else (key,)
    pieces = [_steps(item) if isinstance(item, slice) else as_array(item) for item in items]
    dtype = result_type(*pieces)
    return [atleast_1d(converted(piece, dtype)) for piece in pieces]


mgrid = _Subscripted(_dense_grid)
ogrid = _Subscripted(_open_grid)
r_ = _Subscripted(lambda key: concat(_pieces(key)))
c_ = _Subscripted(lambda key: column_stack(_pieces(key)))


def fromfunction(
    function: Callable[..., Any], shape: Any, *, dtype: Any = float, **keywords: Any
) -> Any:
    """Call the function once, with an array of indices for each axis."""
    extents, dtype = checked_shape(shape), dtype_of(dtype)
    places = [iota(shape=extents, dtype=dtype, axis=axis) for axis in range(len(extents))]
    return function(*places, **keywords)
