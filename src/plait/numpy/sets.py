"""Sets, and other results whose shape depends on values. Those are evaluated at once."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from plait.numpy.arguments import checked_axis
from plait.numpy.arithmetic import minimum
from plait.numpy.arrays import Array
from plait.numpy.comparisons import equal, nonzero
from plait.numpy.conversion import as_array, asarray
from plait.numpy.gathers import picked
from plait.numpy.products import promoted
from plait.numpy.reductions import any
from plait.numpy.shapes import concat, ravel
from plait.numpy.sorting import searchsorted, sort
from plait.numpy.subscripts import known

_MOST_COMPARED = 32  # Up to so many candidates, comparing with each beats a binary search.


class UniqueAll(NamedTuple):
    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCounts(NamedTuple):
    values: Array
    counts: Array


class UniqueInverse(NamedTuple):
    values: Array
    inverse_indices: Array


def flatnonzero(x: Any, /) -> Array:
    return nonzero(ravel(x))[0]


def argwhere(x: Any, /) -> Array:
    return asarray(np.argwhere(known(as_array(x), "argwhere")))


def unique(
    x: Any,
    /,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
) -> Any:
    """The sorted distinct elements, and whichever other arrays are asked for."""
    x = as_array(x)
    axis = None if axis is None else checked_axis(axis, x.ndim)
    wanted = return_index, return_inverse, return_counts
    found = np.unique(known(x, "unique"), *wanted, axis, equal_nan=equal_nan)  # type: ignore[call-overload]
    return tuple(map(asarray, found)) if isinstance(found, tuple) else asarray(found)


def unique_all(x: Any, /) -> UniqueAll:
    return UniqueAll(*unique(x, True, True, True, equal_nan=False))


def unique_counts(x: Any, /) -> UniqueCounts:
    return UniqueCounts(*unique(x, return_counts=True, equal_nan=False))


def unique_inverse(x: Any, /) -> UniqueInverse:
    return UniqueInverse(*unique(x, return_inverse=True, equal_nan=False))


def unique_values(x: Any, /) -> Array:
    return as_array(unique(x, equal_nan=False))


def union1d(x1: Any, x2: Any, /) -> Array:
    return as_array(unique(concat([x1, x2], axis=None)))


def intersect1d(x1: Any, x2: Any, /) -> Array:
    values: Array = unique(promoted(x1, ravel(x2))[0])
    return values[isin(values, x2)]


def setdiff1d(x1: Any, x2: Any, /) -> Array:
    values: Array = unique(x1)
    return values[isin(values, x2, invert=True)]


def isin(x1: Any, x2: Any, /, *, invert: bool = False) -> Array:
    """Whether each element of `x1` is among those of `x2`."""
    x = as_array(x1)
    if as_array(x2).spec.weak:
        found = equal(x, x2)
    elif (candidates := ravel(x2)).size <= _MOST_COMPARED:
        found = any(x[..., None] == candidates, axis=-1)
    else:
        table = sort(candidates)
        found = picked(table, minimum(searchsorted(table, x), table.size - 1)) == x
    return ~found if invert else found
