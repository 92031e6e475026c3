"""The program that `jit` has made for one signature, and how it is run on a call's arrays."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np

from plait.checks.failures import Reports
from plait.driver.executable import Runner
from plait.errors import PlaitError, PlaitValueError
from plait.lazy.evaluation import evaluate
from plait.lazy.nodes import Node, Spec, concrete, placeholder, spec_of_type
from plait.numpy.arrays import Array
from plait.numpy.conversion import asarray, is_masked, node_of
from plait.numpy.data_types import dtype_of
from plait.numpy.memory import claim, copied, writing
from plait.tracing.edits import Edits
from plait.tracing.snapshots import Snapshot
from plait.tracing.trace import Traced
from plait.tracing.writes import check_target, home_of, overlaps_any, write_back

_LOCKS = 61
_locks: list[threading.RLock] = []  # Each guards the arrays whose address falls to it.


def _forget_locks() -> None:
    _locks[:] = [threading.RLock() for _ in range(_LOCKS)]


_forget_locks()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_locks)


class Recording(NamedTuple):
    """A trace of a jitted function, and what it takes to use that again."""

    traced: Traced  # With `edits`, it gives a pair: the function's result, and their new arrays.
    edits: Edits | None
    snapshot: Snapshot | None  # None if the trace is good for one call only.
    arrays: list[Any]  # Those that the function can read besides its arguments.

    def holds(self) -> bool:
        return self.snapshot is not None and self.snapshot.holds()

    def is_misled_by(self, leaves: Sequence[Any]) -> bool:
        """Whether an array that it writes to overlaps another, which the trace did not know."""
        written, outside = self.traced.written, self.traced.outside
        if written and overlaps_any(written, [*leaves, *self.arrays]):
            return True
        return bool(outside) and overlaps_any(range(len(outside)), [*outside, *leaves])


class Compiled:
    """Its runner takes the leaves, then the arrays that the function closed over.

    It gives the new values of the arrays that are written to, then the function's results, then
    the reports of checks. The new values come first so that they get their arguments' memory.
    """

    __slots__ = (
        "_captured", "_nodes", "_reports", "_runner", "_specs", "_unflatten", "consumed",
        "holds", "is_pure", "recording", "written",
    )  # fmt: skip

    def __init__(
        self,
        recording: Recording,
        runner: Runner,
        reports: Reports,
        written: Sequence[int],
        consumed: frozenset[int],
    ) -> None:
        traced, snapshot = recording.traced, recording.snapshot
        self.recording, self.written, self.consumed = recording, written, consumed
        self.holds: Callable[[], bool] | None = None  # None stands for "always".
        if snapshot is None or not snapshot.is_empty:
            self.holds = bool if snapshot is None else snapshot.holds
        self.is_pure = not (written or consumed or traced.outside)
        self._runner, self._reports = reports.raising(runner) if self.is_pure else runner, reports
        # While it holds the nodes, no assignment can overwrite their values.
        self._nodes = [x.node for x in traced.captured]
        self._captured = tuple([node.value for node in self._nodes])
        self._specs = [spec_of_type(spec.type) for spec in traced.specs]
        self._unflatten = None if traced.structure.is_leaf() else traced.structure.unflatten

    def run(self, values: list[Any]) -> Any:
        """For a function that writes to nothing."""
        results = self._runner((*values, *self._captured))
        if self._unflatten is None:
            return _wrapped(results[0], self._specs[0])
        return self._unflatten(map(_wrapped, results, self._specs))

    def run_writing(self, leaves: Sequence[Any]) -> Any:
        """For any function. The caller must hold no reference to a plait array's node or value.

        A program may store the elements that it leaves unchanged too, so calls that write to one
        array take turns. If a check fails, the writes are made before the error is raised.
        """
        targets = [*[leaves[i] for i in self.written], *self.recording.traced.outside]
        for target in targets:
            check_target(target)
        with ExitStack() as stack:
            for lock in _locks_for(targets):
                stack.enter_context(lock)
            values = self._values(leaves)
            results = list(self._runner((*values, *self._captured)))
            self._deliver(targets, values, results)
        self._reports.raise_failure(tuple(results[self._reports.results :]))
        own = map(_wrapped, results[len(targets) :], self._specs)
        return next(own) if self._unflatten is None else self._unflatten(own)

    def _values(self, leaves: Sequence[Any]) -> list[Any]:
        """Memory that the program may overwrite is copied first if something else can see it."""
        given = {*self.written, *self.consumed}
        # A view may borrow its base's memory, which `claim` can tell only while its node lives.
        kept = {i: x.node for i, x in enumerate(leaves) if i not in given and _is_view(x)}
        values = [
            None if i in given else runner_value(Array(kept[i]) if i in kept else x)
            for i, x in enumerate(leaves)
        ]
        for i in given:
            is_in_place = i not in self.consumed and isinstance(leaves[i], np.ndarray)
            values[i] = runner_value(leaves[i]) if is_in_place else _claimed(leaves[i])
        for leaf in (leaves[i] for i in self.consumed):
            if type(leaf) is Array and leaf.own_node:
                leaf.own_node = placeholder(leaf.spec, _donation_error)
        return values

    def _deliver(self, targets: list[Any], values: list[Any], results: list[Any]) -> None:
        """Put the new values where they belong. Any result may lie in any memory that was lent."""
        lent = {
            n: values[i] for n, i in enumerate(self.written) if isinstance(targets[n], np.ndarray)
        }
        spoilt = [memory for n, memory in lent.items() if results[n] is not memory]
        for n, result in enumerate(results if spoilt else ()):
            if type(result) is np.ndarray and any(np.may_share_memory(result, x) for x in spoilt):
                results[n] = copied(result, result.dtype)
        for target, result in zip(targets, results, strict=False):
            if type(target) is Array and target.own_node:
                target.own_node = concrete(result)
            elif result is not target:
                write_back(target, Array(concrete(result)))


def _locks_for(targets: Sequence[Any]) -> list[Any]:
    """Every thread takes them in one order."""
    theirs = {id(home_of(x)) % _LOCKS for x in targets if type(x) is not Array}
    has_ours = any(type(x) is Array for x in targets)
    return [*[_locks[n] for n in sorted(theirs)], *[writing()] * has_ours]


def _is_view(x: Any) -> bool:
    return type(x) is Array and x.as_view is not None


def _claimed(leaf: Any) -> Any:
    array = leaf if type(leaf) is Array else asarray(leaf)
    evaluate([array.node])
    return array.node.value if array.own_node and array.spec.sharding else claim(array)


def _donation_error() -> PlaitError:
    return PlaitValueError("this array was donated to a jit function, so it has no value any more")


def _wrapped(value: Any, spec: Spec) -> Array:
    return Array(Node(spec, value, spec.weight) if type(value) is np.ndarray else concrete(value))


def runner_value(leaf: Any) -> Any:
    """What the runner is given for a leaf. A NumPy array is copied only if its layout needs it."""
    if type(leaf) is Array and leaf.loan:
        leaf = leaf.storage.value  # A program reads it at once, so it needs no copy.
        if type(leaf) is not np.ndarray:
            return leaf
    if isinstance(leaf, np.ndarray) and not is_masked(leaf):
        return np.require(leaf, dtype_of(leaf.dtype), ["C", "A", "E"])
    evaluate([node := node_of(leaf)])
    return node.value
