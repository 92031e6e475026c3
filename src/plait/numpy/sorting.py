"""Sorting, and searching what is sorted. NaN comes after every number, as in NumPy."""

from __future__ import annotations

import math
from typing import Any

from plait.dialects import chlo
from plait.dialects import stablehlo as hlo
from plait.errors import PlaitTypeError, PlaitValueError
from plait.numpy.arguments import integer, one_of
from plait.numpy.arithmetic import minimum
from plait.numpy.arrays import Array
from plait.numpy.binding import apply, bind, composite
from plait.numpy.comparisons import isnan, where
from plait.numpy.conversion import as_array
from plait.numpy.creation import zeros
from plait.numpy.data_types import INT64, is_complex, is_inexact
from plait.numpy.gathers import picked
from plait.numpy.indexing import take, take_along_axis
from plait.numpy.primitives import converted, iota, scalar_region
from plait.numpy.products import promoted
from plait.numpy.shapes import flip, moveaxis, with_axis


def sort(
    x: Any,
    /,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    descending: bool = False,
    stable: bool | None = True,
) -> Array:
    """Every sort is stable, whatever `kind` and `stable` say."""
    x, axis = with_axis(x, axis)
    return _sorted(x, axis=axis, descending=bool(descending))


def argsort(
    x: Any,
    /,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    descending: bool = False,
    stable: bool | None = True,
) -> Array:
    x, axis = with_axis(x, axis)
    places = iota(shape=x.shape, dtype=INT64, axis=axis)
    return _sorted(x, places, axis=axis, descending=bool(descending))


def lexsort(keys: Any, /, axis: int = -1) -> Array:
    """The order by the last key. Ties are broken by the key before it, and so on."""
    if not len(keys):
        raise PlaitTypeError("lexsort needs at least one key")
    first, *others = map(as_array, keys)
    order = argsort(first, axis)
    for key in others:
        if key.shape != first.shape:
            raise PlaitValueError(f"the keys' shapes {first.shape} and {key.shape} differ")
        within_ties = argsort(take_along_axis(key, order, axis, mode="clip"), axis)
        order = take_along_axis(order, within_ties, axis, mode="clip")
    return order


def partition(x: Any, /, kth: Any, axis: int | None = -1) -> Array:
    """A sorted array, which is partitioned at every index."""
    return sort(x, axis)


def argpartition(x: Any, /, kth: Any, axis: int | None = -1) -> Array:
    return argsort(x, axis)


@composite
def _sorted(*arrays: Array, axis: int, descending: bool) -> Array:
    """The last array, in the order of the first."""

    def precedes(a: Array, b: Array, *others: Array) -> list[Array]:
        direction = "GT" if descending else "LT"
        if not is_complex(a.dtype):
            return [_in_order(direction, a, b)]
        tie = _in_order("EQ", a.real, b.real) & _in_order(direction, a.imag, b.imag)
        return [_in_order(direction, a.real, b.real) | tie]

    comparator = scalar_region(precedes, [x.dtype for x in arrays for _ in range(2)])
    return bind(hlo.SORT, arrays, {"dimension": axis, "is_stable": True}, [comparator])[-1]


def _in_order(direction: str, a: Array, b: Array) -> Array:
    if not is_inexact(a.dtype):
        return apply(hlo.COMPARE, a, b, comparison_direction=direction)
    # The total order of floats tells zeros apart, and NaNs, so each is first made one value.
    a, b = (where(isnan(x), math.nan, where(x == 0, 0, x)) for x in (a, b))
    return apply(hlo.COMPARE, a, b, comparison_direction=direction, compare_type="TOTALORDER")


def top_k(x: Any, k: int, /, *, axis: int = -1) -> tuple[Array, Array]:
    """The `k` largest elements along an axis, largest first, and their indices."""
    rows, k = moveaxis(x, axis, -1), integer(k, "k")
    if is_complex(rows.dtype):
        raise PlaitTypeError(f"top_k is not defined for {rows.dtype}")
    if not 0 <= k <= rows.shape[-1]:
        raise PlaitValueError(f"k is {k}, but axis {axis} has {rows.shape[-1]} elements")
    values, places = bind(chlo.TOP_K, [rows], {"k": k})
    return moveaxis(values, -1, axis), moveaxis(converted(places, INT64), -1, axis)


def searchsorted(x1: Any, x2: Any, /, side: str = "left", sorter: Any = None) -> Array:
    """Where each of `x2` would go in the sorted vector `x1`."""
    one_of(side, "side", ("left", "right"))
    table, wanted = as_array(x1), as_array(x2)
    if table.ndim != 1:
        raise PlaitValueError(f"searchsorted needs a vector, not an array of shape {table.shape}")
    if wanted.spec.weak and not is_inexact(table.dtype):  # It may not fit the table's dtype.
        wanted = converted(wanted, wanted.dtype)
    table = table if sorter is None else take(table, sorter)
    return _search(*promoted(table, wanted), side=side)


@composite
def _search(table: Array, wanted: Array, *, side: str) -> Array:
    """A binary search with no branches, so that it fuses: each step decides one bit."""
    count, length = zeros(wanted.shape, INT64), table.size
    for bit in reversed(range(length.bit_length())):
        more = count + (1 << bit)
        last = picked(table, minimum(more, length) - 1)
        is_before = _is_before(last, wanted) if side == "left" else ~_is_before(wanted, last)
        count = where(is_before & (more <= length), more, count)
    return count


def _is_before(a: Array, b: Array) -> Array:
    return (a < b) | (isnan(b) & ~isnan(a)) if is_inexact(a.dtype) else a < b


def digitize(x: Any, bins: Any, right: bool = False) -> Array:
    """The index of the bin that each element is in. The bins' edges rise or fall."""
    edges, side = as_array(bins), "left" if right else "right"
    rising = searchsorted(edges, x, side)
    if edges.size < 2:
        return rising
    falling = edges.size - searchsorted(flip(edges), x, side)
    return where(edges[0] <= edges[-1], rising, falling)
