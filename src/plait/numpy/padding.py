"""`pad`. Every mode is made of views, so it fuses with what uses it."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait.errors import PlaitValueError
from plait.ir.symbolic import example
from plait.numpy.arguments import checked_shape, numpys_errors, one_of, with_extent
from plait.numpy.arrays import Array
from plait.numpy.conversion import as_array, asarray
from plait.numpy.primitives import expanded, padded
from plait.numpy.shapes import along, broadcast_to, concat, flip, tile

_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


def pad(x: Any, /, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Array:
    """Add elements around an array. Widths and values are one, a pair, or a pair for each axis."""
    one_of(mode, "mode", _MODES)
    array = Array(as_array(x).node)
    return _padded(array, pad_width, mode, asarray(constant_values, array.dtype))


def _padded(x: Array, pad_width: Any, mode: str, values: Array) -> Array:
    with numpys_errors(f"cannot pad shape {tuple(map(example, x.shape))} by {pad_width}"):
        widths = [checked_shape(pair) for pair in np.broadcast_to(pad_width, (x.ndim, 2))]
    if mode == "constant" and not values.ndim:
        low, high = (tuple([pair[side] for pair in widths]) for side in (0, 1))
        return padded(x, values, low=low, high=high)
    for axis, (before, after) in enumerate(widths):
        if mode == "constant":
            first, last = broadcast_to(values, (x.ndim, 2))[axis]
            start = expanded(first, with_extent(x.shape, axis, before))
            end = expanded(last, with_extent(x.shape, axis, after))
        else:
            start = flip(_continuation(flip(x, axis), axis, before, mode), axis)
            end = _continuation(x, axis, after, mode)
        x = concat([start, x, end], axis)
    return x


def _continuation(x: Array, axis: int, width: int, mode: str) -> Array:
    """The `width` elements that come after the end of an axis."""
    if not width:
        return along(x, axis, 0, 0)
    if not x.shape[axis]:
        raise PlaitValueError(f"the empty axis {axis} of shape {x.shape} has no {mode} padding")
    if mode == "edge" or x.shape[axis] == 1:
        return expanded(along(x, axis, -1, None), with_extent(x.shape, axis, width))
    parts = [x] if mode == "wrap" else [flip(x, axis), x]
    if mode == "reflect":
        parts = [along(part, axis, 1, None) for part in parts]
    if width <= parts[0].shape[axis]:
        return along(parts[0], axis, 0, width)
    period = concat(parts, axis)
    repeats = with_extent((1,) * x.ndim, axis, -(-width // period.shape[axis]))
    return along(tile(period, repeats), axis, 0, width)
