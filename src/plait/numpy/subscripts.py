"""Reads what is between the brackets of `x[...]`, and splits it into a view and index arrays."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from plait.checks.ops import Check
from plait.errors import PlaitError, PlaitIndexError, PlaitTypeError, PlaitValueError
from plait.frontend.lazy.traces import TracerError
from plait.numpy.arguments import Shape, broadcast_shapes
from plait.numpy.arrays import Array, peek
from plait.numpy.checks import checked, is_in_branch, is_visible
from plait.numpy.conversion import asarray, is_labelled
from plait.numpy.data_types import BOOL, INT64, is_integer
from plait.numpy.views import view
from plait.numpy.windows import Reshape, Slice, Span, length_of, span_of


class Subscript(NamedTuple):
    """`x[key]` is `part`, indexed by `arrays`."""

    part: Array  # The view that the slices, integers and new axes give.
    arrays: tuple[Array, ...]  # Integer arrays, and masks that span as many axes as they have.
    axes: Shape  # For each array, the first axis of `part` that it indexes.
    position: int  # Where in the result the axes of the arrays go.
    is_element: bool  # Whether integers alone picked one element, which NumPy copies.
    origins: Shape  # As `axes`, but of `x`. They are for messages.


def read_subscript(x: Array, key: Any, check_numbers: bool = True) -> Subscript:
    """Without `check_numbers`, an integer is an array like any other, and may be out of range."""
    entries = [_entry(item) for item in (key if isinstance(key, tuple) else (key,))]
    if not check_numbers:
        entries = [asarray(entry) if type(entry) is int else entry for entry in entries]
    extents = x.shape
    spans: list[Span] = []
    shape: list[int] = []
    arrays, axes, starts, origins = [], [], [], []
    for entry in _without_ellipsis(entries, extents):
        if type(entry) is slice:
            spans.append(_span_along(entry, extents[len(spans)]))
            shape.append(length_of(spans[-1]))
        elif entry is None:
            shape.append(1)
        elif type(entry) is int:
            starts.append(len(shape))
            index = _checked_index(entry, len(spans), extents[len(spans)])
            spans.append((index, index + 1, 1))
        else:
            starts.append(len(shape))
            axes.append(len(shape))
            origins.append(len(spans))
            spanned = extents[len(spans) : len(spans) + _axes_taken(entry)]
            _check_mask(entry, spanned, extents)
            arrays.append(entry if spanned else entry[None])  # True and False add an axis.
            spans += map(_whole, spanned)
            shape += spanned or (1,)
    part = _view(x, tuple(spans), tuple(shape))
    position = starts[0] if arrays and _are_adjacent(entries) else 0
    is_element = not shape and len(starts) == len(entries)
    return Subscript(part, tuple(arrays), tuple(axes), position, is_element, tuple(origins))


def sliced(x: Array, entries: tuple[slice, ...]) -> Array:
    """`read_subscript(x, entries).part` in a third of the time, given at most a slice an axis."""
    extents = x.shape
    spans = *map(_span_along, entries, extents), *map(_whole, extents[len(entries) :])
    return _view(x, spans)


def _whole(extent: int) -> Span:
    return 0, extent, 1


def _view(x: Array, spans: tuple[Span, ...], shape: Shape | None = None) -> Array:
    """The view of these spans, which is then reshaped if a shape is given."""
    lengths = tuple(map(length_of, spans))
    shape = lengths if shape is None else shape
    if lengths == x.shape and spans == tuple(map(_whole, lengths)):
        return view(x, Reshape(shape), shape)
    part = view(x, Slice(spans), lengths)
    return part if shape == lengths else view(part, Reshape(shape), shape)


def _entry(item: Any) -> Any:
    """An item of a key as an int, a slice, None, an ellipsis, or an array."""
    if type(item) in (int, slice) or item is None or item is Ellipsis:
        return item
    if isinstance(item, (Array, np.ndarray, np.bool_, bool, list, tuple, range)) or is_labelled(
        type(item)
    ):
        try:
            array = asarray(item)
        except PlaitTypeError:
            raise _not_an_index(item) from None
        if not array.size and isinstance(item, (list, tuple, range)):
            return asarray(array, INT64)
        if array.dtype != BOOL and not is_integer(array.dtype):
            raise PlaitIndexError(f"an index array holds integers or booleans, not {array.dtype}")
        is_number = array.dtype != BOOL and not array.shape and is_visible(array)
        return int(array) if is_number and not is_in_branch() else array
    try:
        return operator.index(item)
    except TypeError:
        raise _not_an_index(item) from None


def _not_an_index(item: Any) -> PlaitError:
    return PlaitIndexError(
        "only integers, slices, an ellipsis, None and arrays of integers or booleans are indices, "
        f"not {item!r}"
    )


def _axes_taken(entry: Any) -> int:
    """How many axes an entry indexes."""
    if type(entry) is Array and entry.dtype == BOOL:
        return entry.ndim
    return int(entry is not None and entry is not Ellipsis)


def _without_ellipsis(entries: list[Any], shape: Shape) -> list[Any]:
    """The entries, with whole slices for the axes that they leave out."""
    spare = len(shape) - sum(map(_axes_taken, entries))
    if spare < 0:
        raise PlaitIndexError(
            f"too many indices: an array of shape {shape} was given {len(shape) - spare}"
        )
    places = [i for i, entry in enumerate(entries) if entry is Ellipsis]
    if len(places) > 1:
        raise PlaitIndexError("an index can have only one ellipsis")
    place = places[0] if places else len(entries)
    return [*entries[:place], *[slice(None)] * spare, *entries[place + 1 :]]


def _span_along(entry: slice, extent: int) -> Span:
    start, stop = entry.start, entry.stop
    if (type(start) is Array and start.is_traced) or (type(stop) is Array and stop.is_traced):
        raise PlaitTypeError(
            "a slice cannot have traced bounds, because its length must be known; "
            "index with `start + plait.numpy.arange(length)` instead"
        )
    try:
        return span_of(entry, extent)
    except TypeError:
        raise PlaitTypeError(f"the bounds of {entry} must be integers or None") from None
    except ValueError:
        raise PlaitValueError("the step of a slice cannot be zero") from None


def _check_mask(entry: Array, spanned: Shape, shape: Shape) -> None:
    if entry.dtype == BOOL and entry.size and entry.shape != spanned:
        raise PlaitIndexError(
            f"a boolean index of shape {entry.shape} does not match an array of shape {shape}"
        )


def _are_adjacent(entries: list[Any]) -> bool:
    """NumPy puts the arrays' axes first unless the arrays and integers stand side by side."""
    places = [i for i, entry in enumerate(entries) if type(entry) in (int, Array)]
    return places[-1] - places[0] < len(places)


def _bounds(axis: int, extent: int) -> Check:
    message = f"index {{}} is out of bounds for axis {axis} of size {{size}}"
    return Check(-extent, extent - 1, PlaitIndexError, message)


def _checked_index(index: int, axis: int, extent: int) -> int:
    if not -extent <= index < extent:
        raise _bounds(axis, extent).failure(index)
    return index + extent if index < 0 else index


def checked_indices(indices: Array, axis: int, extent: int) -> Array:
    """The indices, which raise if one is out of range: now, or else when they are computed."""
    return checked(indices, _bounds(axis, extent))


# Given an index array, the axis that a message should name and the extent, gives the array to use.
Policy = Callable[[Array, int, int], Array]


def with_integer_arrays(subscript: Subscript, policy: Policy = checked_indices) -> Subscript:
    """The subscript with each mask turned into positions, and the policy applied to the others."""
    arrays: list[Array] = []
    axes: list[int] = []
    origins: list[int] = []
    for array, axis, origin in zip(
        subscript.arrays, subscript.axes, subscript.origins, strict=True
    ):
        if array.dtype == BOOL:
            found = [
                asarray(positions) for positions in np.nonzero(known(array, "a boolean index"))
            ]
        else:
            found = [policy(array, origin, subscript.part.shape[axis])]
        arrays += found
        axes += range(axis, axis + len(found))
        origins += range(origin, origin + len(found))
    return subscript._replace(arrays=tuple(arrays), axes=tuple(axes), origins=tuple(origins))


def result_shape(subscript: Subscript) -> Shape:
    """The shape of `x[key]`, once the subscript has only integer arrays."""
    try:
        common = broadcast_shapes(*[array.shape for array in subscript.arrays])
    except PlaitValueError as error:
        raise PlaitIndexError(f"the index arrays do not match: {error}") from None
    others = [n for axis, n in enumerate(subscript.part.shape) if axis not in subscript.axes]
    return (*others[: subscript.position], *common, *others[subscript.position :])


def known(x: Array, what: str) -> Any:
    """The value of an array that decides a shape, for a moment's reading."""
    if not x.size:
        return np.empty(x.shape, x.dtype)
    if x.is_traced:
        raise TracerError(
            f"{what} gives a shape that depends on the values, and those of a traced array are "
            "not known. Keep the shape fixed with plait.numpy.where, or do this outside of jit"
        )
    return peek(x)
