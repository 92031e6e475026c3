"""Checks of the arguments that many functions share, such as axes and shapes."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

import numpy as np

from plait.errors import PlaitError, PlaitIndexError, PlaitTypeError, PlaitValueError
from plait.ir.symbolic import SymbolicInt

Shape = tuple[int, ...]
Pairs = tuple[tuple[int, int], ...]  # What is added before and after each axis.
Axes = int | Sequence[int] | None

MOST_DIMENSIONS = 64  # NumPy's limit.


class AxisError(PlaitValueError, PlaitIndexError, np.exceptions.AxisError):
    """An axis is out of range."""

    def __init__(self, message: str) -> None:
        PlaitError.__init__(self, message)


class PlaitOverflowError(PlaitError, OverflowError):
    """A Python integer does not fit the dtype that it must take."""


def as_integer(value: Any) -> int:
    """`operator.index`, except that a symbolic extent is not pinned."""
    return cast(int, value) if type(value) is SymbolicInt else operator.index(value)


def integer(value: Any, what: str) -> int:
    try:
        return value if type(value) is int else as_integer(value)
    except PlaitError:
        raise
    except TypeError:
        raise PlaitTypeError(f"{what} must be an integer, not {value!r}") from None


def integers(values: Any, what: str) -> tuple[int, ...]:
    """One integer or several, as a tuple."""
    if type(values) is tuple and {int}.issuperset(map(type, values)):
        return values
    is_several = isinstance(values, Iterable) and getattr(values, "ndim", 1) > 0
    return tuple([integer(value, what) for value in (values if is_several else (values,))])


def checked_axis(axis: Any, rank: int) -> int:
    number = axis if type(axis) is int else integer(axis, "an axis")
    if not -rank <= number < rank:
        raise AxisError(f"axis {number} is out of bounds for an array of dimension {rank}")
    return number % rank


def checked_axes(axes: Axes, rank: int) -> tuple[int, ...]:
    """Distinct axes counted from 0, in the order given. None means all of them."""
    if axes is None:
        return tuple(range(rank))
    if type(axes) is int:
        return (checked_axis(axes, rank),)
    numbers = tuple([checked_axis(axis, rank) for axis in integers(axes, "an axis")])
    if len(set(numbers)) < len(numbers):
        raise PlaitValueError(f"an axis is repeated in {axes}")
    return numbers


def checked_shape(shape: Any) -> Shape:
    extents = integers(shape, "an extent")
    if min(extents, default=0) < 0:
        raise PlaitValueError(f"the shape {extents} has a negative extent")
    if len(extents) > MOST_DIMENSIONS:
        raise PlaitValueError(f"an array cannot have {len(extents)} dimensions")
    return extents


def broadcast_shapes(*shapes: Any) -> Shape:
    """The shape that arrays of these shapes have when they are broadcast together."""
    checked = [checked_shape(shape) for shape in shapes]
    result = [1] * max(map(len, checked), default=0)
    for shape in checked:
        for axis, extent in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1:
                result[axis] = extent
            elif extent not in (1, result[axis]):
                listed = " and ".join(map(str, checked))
                raise PlaitValueError(f"the shapes {listed} cannot be broadcast together")
    return tuple(result)


def check_broadcast(shape: Shape, target: Shape) -> None:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    if len(shape) > len(target) or any(extent not in (1, wanted) for extent, wanted in pairs):
        raise PlaitValueError(f"an array of shape {shape} cannot be broadcast to shape {target}")


def with_extent(shape: Shape, axis: int, *extents: int) -> Shape:
    """The shape with any number of extents in place of one."""
    return (*shape[:axis], *extents, *shape[axis + 1 :])


def checked_pair(pair: Any, what: str) -> tuple[Any, Any]:
    if not isinstance(pair, Sequence) or len(pair) != 2:
        raise PlaitValueError(f"{what} must be a pair, not {pair!r}")
    return pair[0], pair[1]


@contextmanager
def numpys_errors(task: str) -> Iterator[None]:
    """What NumPy raises inside becomes plait's error of the same kind."""
    try:
        yield
    except PlaitError:
        raise
    except ValueError as error:
        raise PlaitValueError(f"{task}: {error}") from error
    except TypeError as error:
        raise PlaitTypeError(f"{task}: {error}") from error


def one_of(value: Any, what: str, choices: Iterable[Any]) -> None:
    if value not in (allowed := list(choices)):
        raise PlaitValueError(
            f"{what} must be one of {', '.join(map(repr, allowed))}, not {value!r}"
        )
