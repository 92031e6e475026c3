"""Tells whether all that a function reads is as it was, and so whether its trace is still right."""

from __future__ import annotations

import copy
import operator
import os
import pickle
import random
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from numbers import Number
from operator import is_
from types import FrameType
from typing import Any

import numpy as np

from plait.frontend.lazy.nodes import Node
from plait.frontend.lazy.traces import TracerError
from plait.frontend.tracing.reads import FETCHERS, Reads, find_reads, is_library
from plait.frontend.tracing.trace import name_of
from plait.numpy.arrays import Array, settled
from plait.numpy.devices import is_foreign_gpu_array
from plait.numpy.memory import is_frozen
from plait.numpy.picks import unpicked
from plait.system import collector_paused

Condition = Callable[[], bool]
_call: Callable[[Callable[[], Any]], Any] = operator.call

# Bytes. Tracing again costs less than to keep and compare more, of which little may be read.
_LARGEST_COMPARED = 256 << 20


class Snapshot:
    """The present state of what a function reads.

    A variable or a plait array is compared by identity. An array of another library has no
    such mark of a change, so its bytes are kept and compared, unless it is read-only.
    """

    __slots__ = ("_conditions", "_getters", "_nodes", "_places", "_values")

    def __init__(self, reads: Reads) -> None:
        self._places = reads.places
        self._nodes: dict[int, tuple[Array, Node]] = {}  # Of plait's arrays, by their owners' ids.
        self._conditions = [*map(_has_members, reads.containers), *map(_has_length, reads.sized)]
        for array in map(unpicked, reads.arrays):
            if type(array) is Array and not settled(owner := array.owner):
                self._nodes[id(owner)] = owner, owner.node
            else:
                self._conditions += _has_elements(array)
        self.forget(())

    def owners(self) -> list[Array]:
        return [owner for owner, _ in self._nodes.values()]

    def forget(self, owners: Iterable[Array]) -> None:
        """Let these arrays change."""
        for owner in owners:
            del self._nodes[id(owner)]
        nodes = [(partial(getattr, x, "own_node"), node) for x, node in self._nodes.values()]
        places: list[tuple[Callable[[], Any], Any]] = [*self._places, *nodes]
        self._getters = [get for get, _ in places]
        self._values = [value for _, value in places]

    def quickest_test(self) -> Condition | None:
        """As `holds`, or None if that is always so. Most functions read only their own code."""
        if self._conditions or len(self._getters) > 1:
            return self.holds
        if not self._getters:
            return None
        (get,), (value,) = self._getters, self._values
        return lambda: get() is value

    def holds(self) -> bool:
        is_same = all(map(is_, map(_call, self._getters), self._values))
        return is_same and (not self._conditions or all(map(_call, self._conditions)))


def _has_length(container: Any) -> Condition:
    length = len(container)
    return lambda: len(container) == length


def _has_members(container: Any) -> Condition:
    def members() -> list[Any]:
        return [*container, *container.values()] if isinstance(container, dict) else [*container]

    kept = members()
    return lambda: len(now := members()) == len(kept) and all(map(is_, now, kept))


def _has_elements(array: Any) -> list[Condition]:
    """The conditions under which an array is unchanged.

    A read-only array need only stay so. One that cannot be compared gives what never holds.
    """
    if type(array) is Array:
        array = array.storage.value
    if isinstance(array, np.ndarray) and is_frozen(array):
        return [partial(is_frozen, array)]
    if getattr(array, "nbytes", 0) > _LARGEST_COMPARED:
        return [bool]
    if type(array) is np.ndarray and array.flags.forc and not array.dtype.hasobject:
        row = array.reshape(-1, order="A").view(np.uint8).data
        kept, shape = bytearray(row), array.shape
        return [lambda: kept == row and array.shape == shape]  # The first is `memcmp`.
    try:
        if is_foreign_gpu_array(array) and hasattr(array, "all"):
            twin = copy.deepcopy(array)
            return [lambda: bool((array == twin).all())]
        state = _state_of(array)
    except (TypeError, ValueError, RuntimeError):
        return [bool]
    return [lambda: _state_of(array) == state]


def _state_of(array: Any) -> tuple[Any, ...]:
    plain = np.asanyarray(array.detach() if hasattr(array, "detach") else array)
    return plain.shape, plain.dtype, plain.tobytes()


class Draws:
    """Looks out, while it is entered, for random numbers that NumPy or Python draws.

    It also tells whether the user's code has `fetched` something, such as the time or a file.
    """

    def __init__(self, reads: Reads) -> None:
        self._reads = reads
        self._cleanup = ExitStack()
        self.happened = self.fetched = False

    def __enter__(self) -> Draws:
        self._states = self._present_states()
        is_wanted = self._reads.may_seed or self._reads.may_fetch
        self._is_profiling = is_wanted and sys.getprofile() is None
        if self._is_profiling:
            # A finaliser or a callback of the collector may read a clock, yet is no part of a call.
            self._cleanup.enter_context(collector_paused())
            self._cleanup.callback(sys.setprofile, None)
            sys.setprofile(self._notice)
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()
        self.fetched |= self._reads.may_fetch and not self._is_profiling
        is_unseen = self._reads.may_seed and not self._is_profiling
        self.happened |= is_unseen or self._present_states() != self._states

    def _present_states(self) -> list[object]:
        return [
            object() if isinstance(each, random.SystemRandom) else pickle.dumps(each)
            for each in self._reads.generators
        ]

    def _notice(self, frame: FrameType, event: str, callee: Any) -> None:
        self.fetched |= _is_fetch(frame, event, callee)
        if self._reads.may_seed:
            self._notice_seeding(frame, event, callee)

    def _notice_seeding(self, frame: FrameType, event: str, callee: Any) -> None:
        """Note a generator that takes its seed from the system, which leaves no other sign."""
        is_pythons = event == "call" and frame.f_code is random.Random.seed.__code__
        self.happened |= callee is os.urandom or (is_pythons and frame.f_locals["a"] is None)


def _is_fetch(frame: FrameType, event: str, callee: Any) -> bool:
    """Whether a profiler's event is a call of one of `FETCHERS` by the user's code."""
    if event == "c_call":
        return getattr(callee, "__name__", "") in FETCHERS and not _is_librarys(frame)
    if event != "call" or frame.f_code.co_name not in FETCHERS or frame.f_back is None:
        return False
    is_keyed = frame.f_globals.get("__name__") == "plait.random"
    return not is_keyed and _is_librarys(frame) and not _is_librarys(frame.f_back)


def _is_librarys(frame: FrameType) -> bool:
    return is_library(frame.f_globals.get("__name__"))


def _state_in(reads: Reads) -> dict[Callable[[], Any], Any]:
    """The places that hold numbers and arrays. To fill an empty one, as a cache does, is fine."""
    places = list(reads.places)
    for each in reads.containers:
        if isinstance(each, (dict, list)):
            items = each.items() if isinstance(each, dict) else enumerate(each)
            places += [(partial(operator.getitem, each, key), value) for key, value in items]
    return {get: x for get, x in places if isinstance(x, (Number, Array, np.ndarray))}


def _still_has(get: Callable[[], Any], old: Any) -> bool:
    try:
        new = get()
    except LookupError:
        return False
    return new is old or (isinstance(old, Number) and type(new) is type(old) and new == old)


@contextmanager
def refusing_effects(transform: str, function: Any, *others: Any, draws: bool) -> Iterator[Reads]:
    """Raise on a side effect of a traced function that does not run exactly once, as a loop's body.

    What NumPy does while it is traced happens once all the same. So it must not write to NumPy's
    arrays or replace a number or an array from outside. Unless `draws` allows that, it must not
    draw NumPy's random numbers, or take from an iterator.
    """
    reads = find_reads(function, *others)
    arrays = [
        x for x in reads.arrays if isinstance(x, np.ndarray) and x.nbytes <= _LARGEST_COMPARED
    ]
    unchanged = [condition for x in arrays for condition in _has_elements(x)]
    state = _state_in(reads)
    with Draws(reads) as drawing:
        yield reads
    start = f"{transform} traces {name_of(function)} only once, so that cannot"
    if drawing.happened and not draws:
        raise TracerError(
            f"{start} draw NumPy's or Python's random numbers: they would be the same every time. "
            "Draw them beforehand and pass them in, or use plait.random"
        )
    if reads.advances and reads.calls_next and not draws:
        raise TracerError(f"{start} take from an iterator. Take the items beforehand")
    if not all(map(_still_has, state, state.values())):
        raise TracerError(
            f"{start} replace a number or an array from outside, as a counter does. "
            "Pass it as an argument, and return its new value"
        )
    if not all(map(_call, unchanged)):
        raise TracerError(f"{start} write to a NumPy array from outside. Pass it as an argument")
