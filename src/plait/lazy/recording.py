"""Adds nodes to the pending graph, or to the trace that is open."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import lru_cache

from plait.ir import Region
from plait.lazy.cuts import FORCED, READY, consider_cut
from plait.lazy.nodes import UNKNOWABLE, Group, Node, Step, pick
from plait.lazy.traces import Trace, current


def record(step: Step, operands: tuple[Node, ...]) -> Node:
    """The result of a step that has one."""
    weight = step.weight
    for operand in operands:
        weight += operand.weight
    node = Node(step.specs[0], None, weight, step, operands)
    if (trace := current.trace) is not None:
        _add_to(trace, node)
    elif weight >= READY:
        consider_cut(node)
    return node


def record_all(step: Step, operands: tuple[Node, ...]) -> list[Node]:
    """The results of any step."""
    if len(step.specs) <= 1:
        return [record(step, operands) for _ in step.specs]
    weight = step.weight + sum(operand.weight for operand in operands)
    group = Group(step.specs[0], None, weight, step, operands)
    picks = [Node(spec, None, weight, pick(i), (group,)) for i, spec in enumerate(step.specs)]
    group.picks = [weakref.ref(node) for node in picks]
    if (trace := current.trace) is not None:
        for node in (group, *picks):
            _add_to(trace, node)
    elif weight >= READY:
        consider_cut(picks[0])
    return picks


def _add_to(trace: Trace, node: Node) -> None:
    if node.weight != UNKNOWABLE:
        node.weight = min(node.weight, FORCED)  # With no cuts, the estimate could double for ever.
    trace.add(node)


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
