"""Finds the calls that a trace gets wrong because their arrays share memory.

A trace takes its arguments to be separate, so it is right only if no array that was written to
overlaps another that the function can see.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.errors import PlaitValueError
from plait.frontend.tracing.reads import find_reads
from plait.frontend.tracing.trace import Traced
from plait.frontend.tracing.writes import is_mutable
from plait.numpy.arrays import Array, peek
from plait.numpy.devices import is_foreign_gpu_array
from plait.numpy.picks import unpicked
from plait.numpy.views import is_contiguous, layout_of
from plait.runtime.cuda.device import gpu

_MOST_WORK: Any = 10_000  # Candidates that `numpy.shares_memory` may try before it gives up.


def home_of(x: Any) -> object:
    """The array that owns the memory, or None if that is unknown. Separate homes never overlap."""
    if type(x) is np.ndarray and x.base is None:
        return x
    if type(x) is Array:
        x = x if x.own_node else unpicked(x)
        if (owner := x.as_view.base if x.as_view else x).loan is None:
            return owner
        x = x.storage.value
    elif type(x) is not np.ndarray and not is_mutable(x):
        return x
    while isinstance(x, np.ndarray) and x.base is not None:
        x = x.base
    return x if isinstance(x, np.ndarray) else None


def is_misled(traced: Traced, leaves: Sequence[Any], others: Sequence[Any]) -> bool:
    """Whether an array that the function writes to overlaps a leaf, or another that it reads."""
    written, outside = traced.written, traced.outside
    if written and _overlaps_any(written, [*leaves, *others]):
        return True
    return bool(outside) and _overlaps_any(range(len(outside)), [*outside, *leaves])


def _overlaps_any(targets: Iterable[int], arrays: Sequence[Any]) -> bool:
    """Whether any of the arrays at these positions shares an element with another."""
    homes = list(map(id, map(home_of, arrays)))
    if id(None) not in homes and len(set(homes)) == len(homes):
        return False
    sharing = defaultdict(list)
    for position, home in enumerate(homes):
        sharing[home].append(position)
    for i in targets:
        is_unknown = homes[i] == id(None)
        others = [*sharing[homes[i]], *sharing[id(None)]] if not is_unknown else range(len(arrays))
        if any(i != j and _overlap(arrays[i], arrays[j]) for j in others):
            return True
    return False


def is_in_c_order(x: Any) -> bool:
    """Whether an array is known to be in C order. Another trace's argument never is."""
    if type(x) is Array:
        return not x.is_traced and is_contiguous(x)
    return not isinstance(x, np.ndarray) or x.flags.c_contiguous


def refuse_overlaps(transform: str, traced: Traced, leaves: Sequence[Any], *roots: Any) -> None:
    """Raise if the traced function writes to an array that it also sees under another name.

    `roots` are the function, and whatever else it was given.
    """
    if not traced.written and not traced.outside:
        return
    if is_misled(traced, leaves, find_reads(*roots).arrays):
        raise PlaitValueError(
            f"under {transform}, a function writes to an array that it also sees as another "
            "argument, or from outside. Pass a copy in one of the two places"
        )


def _overlap(x: Any, y: Any) -> bool:
    (space, first), (other_space, second) = _footprint(unpicked(x)), _footprint(unpicked(y))
    if first is None or second is None:
        return x is y and is_mutable(x)
    try:
        return space is other_space and np.shares_memory(first, second, max_work=_MOST_WORK)
    except np.exceptions.TooHardError:
        return True


def _footprint(x: Any) -> tuple[object, NDArray[Any] | None]:
    """A space of addresses, and a NumPy array that lies in it as `x` does but must not be read."""
    if type(x) is Array:
        if x.owner.loan is None:
            return x.owner, layout_of(x) if is_mutable(x) else None
        if x.storage.is_on_host:
            return None, peek(x)
        memory = x.storage.value
        return None, _at(memory.address, memory.shape, None, memory.dtype)
    if isinstance(x, np.ndarray):
        return None, x
    if is_mutable(x) and is_foreign_gpu_array(x):
        theirs = gpu().cupy.from_dlpack(x)
        return None, _at(theirs.data.ptr, theirs.shape, theirs.strides, theirs.dtype)
    return None, None


def _at(address: int, shape: Any, strides: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    interface = {"data": (address or 1, True), "shape": shape, "strides": strides}
    return np.asarray(SimpleNamespace(__array_interface__=interface | {"typestr": dtype.str}))
