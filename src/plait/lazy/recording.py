"""Adds nodes to the pending graph, or to the trace that is open."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import lru_cache

from plait.ir import Region
from plait.lazy.cuts import READY, consider_cut
from plait.lazy.nodes import UNKNOWABLE, Group, Node, Step, pick
from plait.lazy.summaries import note_summary
from plait.lazy.traces import current

_clock: float = 0  # The weight of all that has been recorded. A race only blurs an estimate.


def record(step: Step, operands: tuple[Node, ...], kind: type[Node] = Node) -> Node:
    """The result of a step that has one.

    Its graph's weight has two upper bounds: the sum over its operands, which counts shared nodes
    many times, and all that has been recorded since its oldest pending node.
    """
    global _clock
    own, inherited, since = step.weight, 0.0, _clock
    for operand in operands:
        if operand.value is None:
            inherited += operand.weight
            if operand.since < since:
                since = operand.since
        else:
            own += operand.weight
    _clock += own
    weight = own + inherited
    if READY <= weight < UNKNOWABLE:
        weight = min(weight, _clock - since)
    node = kind(step.specs[0], None, weight, step, operands, since)
    if (trace := current.trace) is not None:
        trace.add(node)
    elif kind is Node:
        if weight >= READY:
            _consider_cut(node)
        if step.summarised:
            note_summary(node, step.summarised)
    return node


def record_all(step: Step, operands: tuple[Node, ...]) -> list[Node]:
    """The results of any step."""
    if len(step.specs) <= 1:
        return [record(step, operands) for _ in step.specs]
    group = record(step, operands, Group)
    assert isinstance(group, Group)
    picks = [
        Node(spec, None, group.weight, pick(i), (group,), group.since)
        for i, spec in enumerate(step.specs)
    ]
    group.picks = [weakref.ref(node) for node in picks]
    if (trace := current.trace) is not None:
        for node in picks:
            trace.add(node)
        return picks
    if group.weight >= READY:
        _consider_cut(picks[0])
    if step.summarised:
        for node in picks:
            note_summary(node, step.summarised)
    return picks


def _consider_cut(node: Node) -> None:
    consider_cut(node)
    node.since = max(node.since, _clock - node.weight)  # It may have been weighed exactly.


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
