"""Between a position in each dimension and a position in row-major order."""

from __future__ import annotations

import math
from collections.abc import Sequence

from plait.index.expression import Index
from plait.index.extents import bound

Indices = tuple[Index, ...]


def ceil_div(total: int, part: int) -> int:
    """How many parts it takes to cover the total."""
    return (total + part - 1) // part


def linearise(indices: Sequence[Index], shape: Sequence[int]) -> Index:
    return Index.sum([(index, math.prod(shape[d + 1 :])) for d, index in enumerate(indices)])


def delinearise(position: Index, shape: Sequence[int]) -> Indices:
    """The first dimension is not wrapped, so `linearise` undoes this even out of bounds."""
    indices = []
    for extent in reversed(shape[1:]):
        indices.append(position % extent)
        position //= extent
    return (position, *reversed(indices)) if shape else ()


def reshaped(indices: Sequence[Index], shape: Sequence[int], source: Sequence[int]) -> Indices:
    """Where the element at `indices` of `shape` was, before a reshape from `source`.

    Runs of dimensions with equal products are mapped separately. Then an index that strays out of
    bounds in one run, as under padding, does not complicate the others.
    """
    result = [Index()] * len(source)
    new = [d for d, extent in enumerate(shape) if extent != 1]
    old = [d for d, extent in enumerate(source) if extent != 1]
    while new:
        ours, theirs = [new.pop()], [old.pop()]
        while (a := math.prod(shape[d] for d in ours)) != (
            b := math.prod(source[d] for d in theirs)
        ):
            run, rest = (ours, new) if not old or (new and bound(a) < bound(b)) else (theirs, old)
            run.insert(0, rest.pop())
        position = linearise([indices[d] for d in ours], [shape[d] for d in ours])
        for d, index in zip(
            theirs, delinearise(position, [source[d] for d in theirs]), strict=True
        ):
            result[d] = index
    return tuple(result)
