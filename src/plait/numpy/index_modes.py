"""What `mode=` does with an index that is out of range, for those who want no error.

The names are JAX's. "clip" uses the nearest element. "fill" and "drop" are one mode, in which a
read gives a filler and a write is dropped. In both, a negative index first counts from the end.
"""

from __future__ import annotations

import math
from typing import Any

from plait.ir import Kind
from plait.numpy.arguments import one_of
from plait.numpy.arithmetic import clip
from plait.numpy.arrays import Array
from plait.numpy.conversion import asarray
from plait.numpy.data_types import DType, iinfo, is_inexact, kind_of
from plait.numpy.gathers import from_start
from plait.numpy.subscripts import Policy, checked_indices


def nearest(indices: Array, axis: int, extent: int) -> Array:
    if not extent:
        return checked_indices(indices, axis, extent)
    return clip(from_start(indices, extent), 0, extent - 1)


def unchecked(indices: Array, axis: int, extent: int) -> Array:
    return indices


_POLICIES: dict[str, Policy] = {
    "raise": checked_indices,
    "clip": nearest,
    "fill": unchecked,
    "drop": unchecked,
}


def policy_of(mode: str) -> Policy:
    one_of(mode, "mode", _POLICIES)
    return _POLICIES[mode]


def is_in_range(indices: Array, extent: int) -> Array:
    return (indices >= -extent) & (indices < extent)


def filler(dtype: DType, fill_value: Any) -> Array:
    """By default it is a value that stands out: NaN, the integer furthest from zero, or True."""
    if fill_value is not None:
        return asarray(fill_value, dtype)
    if is_inexact(dtype) or kind_of(dtype) is Kind.BOOL:
        return asarray(math.nan, dtype)
    return asarray(iinfo(dtype).min or iinfo(dtype).max, dtype)
