"""Adds nodes to the pending graph, or to the trace that is open."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import lru_cache

from plait.frontend.lazy.cuts import READY, consider_cut
from plait.frontend.lazy.nodes import UNKNOWABLE, Group, Node, Step, pick
from plait.frontend.lazy.summaries import note_summary
from plait.frontend.lazy.traces import current
from plait.frontend.lazy.traps import is_trapping, numpy_settings, refuse_traps
from plait.ir import Region

_allocate = object.__new__
_clock: float = 0  # The weight of all that has been recorded. A race only blurs an estimate.


def record(step: Step, operands: tuple[Node, ...], kind: type[Node] = Node) -> Node:
    """Add a node that applies a step with one result, and give it.

    Its graph's weight has two upper bounds: the sum over its operands, which counts shared nodes
    many times, and all that has been recorded since its oldest pending node.
    """
    global _clock
    if numpy_settings(None) is not None and is_trapping():
        refuse_traps(step.body)
    own, since = step.weight, _clock
    inherited: float = 0
    for operand in operands:
        if operand.value is None:
            inherited += operand.weight
            if operand.since < since:
                since = operand.since
        else:
            own += operand.weight
    _clock += own
    node = _allocate(kind)  # Calling the class would cost half as much again.
    node.spec = step.specs[0]
    node.value = None
    node.weight = weight = own + inherited
    node.since = since
    node.origin = step
    node.operands = operands
    node.walked = False
    if weight >= READY and _clock - since < weight < UNKNOWABLE:
        node.weight = weight = _clock - since
    if current.trace is not None:
        current.trace.add(node)
    elif (weight >= READY or step.summarised) and kind is Node:  # `record_all` sees to a group.
        _bound(step, node)
    return node


def _bound(step: Step, *results: Node) -> None:
    """Evaluate whatever the step's results have made too heavy."""
    first = results[0]
    if first.weight >= READY:
        consider_cut(first)
        first.since = max(first.since, _clock - first.weight)  # It may have been weighed exactly.
    if step.summarised:
        for node in results:
            note_summary(weakref.ref(node), step.summarised)


def record_all(step: Step, operands: tuple[Node, ...]) -> list[Node]:
    """Add the nodes for a step with any number of results, and give those results."""
    if len(step.specs) <= 1:
        return [record(step, operands) for _ in step.specs]
    group = record(step, operands, Group)
    assert isinstance(group, Group)
    picks = [
        Node(spec, None, group.weight, pick(i), (group,), group.since)
        for i, spec in enumerate(step.specs)
    ]
    group.picks = [weakref.ref(node) for node in picks]
    if current.trace is None:
        _bound(step, *picks)
    else:
        for node in picks:
            current.trace.add(node)
    return picks


@dataclass(frozen=True, slots=True)
class _Request:
    key: Hashable
    build: Callable[[], Region] = field(compare=False)


def shared_step(key: Hashable, build: Callable[[], Region]) -> Step:
    """The step whose body `build` gives; the same object for an equal `key`."""
    return _step_for(_Request(key, build))


@lru_cache(maxsize=2048)
def _step_for(request: _Request) -> Step:
    return Step(request.build())
