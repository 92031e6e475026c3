"""The program that `jit` has made for one signature, and how it is run on a call's arrays."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from plait.checks.failures import Reports
from plait.driver.families import Family
from plait.errors import PlaitError, PlaitValueError
from plait.frontend.lazy.evaluation import evaluate
from plait.frontend.lazy.nodes import Node, Spec, concrete, placeholder, spec_of
from plait.frontend.tracing.overlaps import home_of
from plait.frontend.tracing.recordings import Recording
from plait.frontend.tracing.signatures import Invocation
from plait.frontend.tracing.writes import write_back
from plait.numpy.arguments import Shape
from plait.numpy.arrays import Array
from plait.numpy.conversion import asarray
from plait.numpy.data_types import dtype_of
from plait.numpy.memory import check_writable_now, copied, writing
from plait.numpy.operands import is_masked, node_of
from plait.numpy.ownership import claim
from plait.numpy.views import check_writable
from plait.opt.outlines import Numbers
from plait.system import after_fork

_LOCKS = 61
_locks: list[threading.RLock] = []  # Each guards the arrays whose address falls to it.


def _forget_locks() -> None:
    _locks[:] = [threading.RLock() for _ in range(_LOCKS)]


_forget_locks()
after_fork(_forget_locks)


class WritePlan(NamedTuple):
    """Which of a program's inputs it may overwrite, and which arrays get its first results.

    Each is a position among the inputs: the leaves, then the captured arrays, and then the arrays
    that are written to without being read, which the program is not given.
    """

    targets: tuple[int, ...]
    lent: frozenset[int]
    consumed: frozenset[int]  # Donated, and not written back.
    others: tuple[Array, ...]  # The inputs after the leaves.
    given: int  # How many of the inputs the program takes.
    results: Sequence[int]  # The program's, as positions among the trace's.


def plan_writes(recording: Recording, call: Invocation, ended: frozenset[int]) -> WritePlan:
    """The plan for a call. Nothing can see a write to the arguments that have `ended`.

    The new values of arrays come before the function's results, so as to get their own memory.
    """
    traced, first = recording.traced, len(call.leaves)
    given, count = first + len(traced.captured), len(traced.specs)
    live = {id(traced.captured[n]): first + n for n in recording.live}
    unread = [x for x in traced.outside if id(x) not in live]
    places = live | {id(x): n for n, x in enumerate(unread, given)}
    written = [*traced.written, *[places[id(x)] for x in traced.outside]]
    last = {i: result for result, i in enumerate(written, count) if i not in ended}
    lent, results = (
        call.donated.union([i for i in last if i < given]),
        [*last.values(), *range(count)],
    )
    others = (*traced.captured, *unread)
    return WritePlan(tuple(last), lent, call.donated.difference(last), others, given, results)


class PreparedTrace:
    """What one trace leaves, for all the lengths at which it holds.

    The family's programs give the results that the plan lists, and then report their checks.
    """

    def __init__(
        self, recording: Recording, plan: WritePlan, reports: Reports, family: Family
    ) -> None:
        traced, snapshot = recording.traced, recording.snapshot
        self.recording, self.plan, self.reports, self.family = recording, plan, reports, family
        self.is_pure = not (plan.targets or plan.consumed or recording.live or traced.in_c_order)
        # The captured arrays hold their nodes, so no assignment can overwrite these values.
        self.captured = tuple([x.node.value for x in traced.captured] if self.is_pure else [])
        self.dtypes = [spec.dtype for spec in traced.specs]
        self.unflatten = None if traced.structure.is_leaf() else traced.structure.unflatten
        self._live = [(traced.captured[n], traced.captured[n].spec) for n in recording.live]
        # Says whether the trace still serves. None stands for "always".
        self.holds: Callable[[], bool] | None = self._holds
        if snapshot is not None and not self._live:
            self.holds = snapshot.quickest_test()

    def is_current(self) -> bool:
        return self.holds is None or self.holds()

    def _holds(self) -> bool:
        """Whether the trace is right, and each array that may change is on the same devices."""
        if not self.recording.holds():
            return False
        evaluate([x.node for x, _ in self._live])
        return all(x.spec is spec for x, spec in self._live)


class Compiled:
    """A prepared trace at one set of lengths, ready to run."""

    __slots__ = (
        "_captured", "_plan", "_reports", "_runner", "_specs", "_unflatten", "holds", "is_pure",
        "recording",
    )  # fmt: skip

    def __init__(
        self, prepared: PreparedTrace, numbers: Numbers, shapes: Sequence[Shape], bounds: Any
    ) -> None:
        """Take the module's numbers, the results' shapes and the checks' bounds at those."""
        self.recording, self._plan = prepared.recording, prepared.plan
        self.holds, self.is_pure = prepared.holds, prepared.is_pure
        self._captured, self._unflatten = prepared.captured, prepared.unflatten
        self._reports = prepared.reports.with_bounds(bounds) if bounds else prepared.reports
        runner = prepared.family.runner(numbers)
        self._runner = self._reports.raising(runner) if self.is_pure else runner
        self._specs = list(map(spec_of, shapes, prepared.dtypes, repeat(False)))

    @property
    def changes_arrays(self) -> bool:
        return bool(self._plan.targets or self._plan.consumed)

    def run(self, values: list[Any]) -> Any:
        """Run a program that is pure: it writes to nothing, and captures only constants."""
        results = self._runner((*values, *self._captured))
        if self._unflatten is None:
            return _wrapped(results[0], self._specs[0])
        return self._unflatten(map(_wrapped, results, self._specs))

    def run_writing(self, leaves: Sequence[Any]) -> Any:
        """Run any program. The caller must hold no reference to a plait array's node or value.

        A program may store the elements that it leaves unchanged too, so calls that write to one
        array take turns. If a check fails, the results hold nothing that was computed after it.
        """
        inputs = (*leaves, *self._plan.others)
        targets = [inputs[i] for i in self._plan.targets]
        results = _holding(_locks_for(targets), self._run_locked, inputs, targets)
        if self._reports.sites:
            self._reports.raise_failure(tuple(results[self._reports.results :]))
        own = map(_wrapped, results[len(targets) :], self._specs)
        return next(own) if self._unflatten is None else self._unflatten(own)

    def _run_locked(self, inputs: Sequence[Any], targets: list[Any]) -> Sequence[Any]:
        plan, count = self._plan, self._plan.given
        # A view may borrow its base's memory, which `claim` can tell only while its node lives.
        views = {i: Array(x.node) for i, x in enumerate(inputs) if type(x) is Array and x.as_view}
        values = [
            None if i in plan.lent else runner_value(views.get(i, inputs[i])) for i in range(count)
        ]
        for i in plan.lent:
            values[i] = _claimed(inputs[i]) if i in plan.consumed else _writable_value(inputs[i])
        for i in plan.consumed:
            if type(leaf := inputs[i]) is Array and leaf.own_node:
                leaf.own_node = placeholder(leaf.spec, _donation_error)
        results = self._runner(tuple(values))
        for i, result in zip(plan.targets, results, strict=False):
            if type(inputs[i]) is not Array and not _is_itself(result, values[i]):
                results = _moved_out(results, values[i])
        for i, target, result in zip(plan.targets, targets, results, strict=False):
            if i >= count and self._reports.has_failed(results):
                continue  # The program had no old value to fall back on.
            if type(target) is Array and target.own_node:
                target.own_node = concrete(result)
            elif not _is_itself(result, target):
                write_back(target, Array(concrete(result)))
        return results


def _is_itself(result: Any, array: Any) -> bool:
    """Whether a result is that very array. A program for a range of lengths gives a view of it."""
    if result is array or not (type(result) is type(array) is np.ndarray):
        return result is array
    same: bool = result.__array_interface__ == array.__array_interface__
    return same


def _moved_out(results: tuple[Any, ...], memory: Any) -> tuple[Any, ...]:
    """The results, none of them in this memory. A program may leave any in any that it was lent."""
    if type(memory) is not np.ndarray:
        return results
    are_in = [type(x) is np.ndarray and np.may_share_memory(x, memory) for x in results]
    return tuple([copied(x, x.dtype) if b else x for x, b in zip(results, are_in, strict=True)])


def _locks_for(targets: Sequence[Any]) -> list[Any]:
    """The locks that guard these arrays. Every thread takes them from last to first."""
    theirs = {id(home_of(x)) % _LOCKS for x in targets if type(x) is not Array}
    ours = [writing()] if Array in map(type, targets) else []
    return ours + [_locks[n] for n in sorted(theirs)]


def _holding(locks: list[Any], function: Callable[..., Any], *arguments: Any) -> Any:
    if not locks:
        return function(*arguments)
    with locks.pop():
        return _holding(locks, function, *arguments)


def _writable_value(x: Any) -> Any:
    """The value of an array that is to be written to, in its own memory if that can be."""
    if isinstance(x, np.ndarray):
        check_writable_now(x)
        return runner_value(x)
    if type(x) is Array and not x.own_node:
        check_writable(x)
    return _claimed(x)


def _claimed(x: Any) -> Any:
    """An array's value in memory that may be overwritten: a copy, if anything else can see it."""
    if type(x) is not Array:
        return claim(asarray(x))
    return x.own_node.value if x.own_node and x.own_node.spec.sharding else claim(x)


def _donation_error() -> PlaitError:
    return PlaitValueError("this array was donated to a jit function, so it has no value any more")


def _wrapped(value: Any, spec: Spec) -> Array:
    return Array(Node(spec, value, spec.weight) if type(value) is np.ndarray else concrete(value))


def is_ready(x: Any) -> bool:
    """Whether it is a NumPy array that a runner can take as it is."""
    return type(x) is np.ndarray and (f := x.flags).c_contiguous and f.aligned and x.dtype.isnative


def runner_value(leaf: Any) -> Any:
    """What the runner is given for a leaf. A NumPy array is copied only if its layout needs it."""
    if type(leaf) is Array and (node := leaf.own_node) and node.value is not None:
        return node.value
    if type(leaf) is Array and leaf.loan:
        leaf = leaf.storage.value  # A program reads it at once, so it needs no copy.
        if type(leaf) is not np.ndarray:
            return leaf
    if is_ready(leaf):
        return leaf
    if isinstance(leaf, np.ndarray) and not is_masked(leaf):
        return np.require(leaf, dtype_of(leaf.dtype), ["C", "A", "E"])
    evaluate([node := node_of(leaf)])
    return node.value
