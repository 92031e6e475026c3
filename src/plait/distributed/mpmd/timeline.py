"""Simulates a scheduled program: when each mesh runs each fragment, and how long it waits."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple

from plait.dialects import mpmd
from plait.distributed.mpmd.costs import estimated_cost
from plait.distributed.mpmd.fragments import body_of, producers
from plait.distributed.mpmd.schedules import Unit
from plait.distributed.mpmd.scheduling import units_of
from plait.ir import Module, Op
from plait.records import record


class Span(NamedTuple):
    """When a fragment runs."""

    fragment: Op
    unit: Unit | None  # None for a fragment that belongs to no microbatch.
    start: float
    end: float


@record
class PipelineTimeline:
    """When each mesh runs each of its fragments, by their estimated costs."""

    spans: Mapping[str, list[Span]]  # By mesh, in the order of the topology.

    @property
    def length(self) -> float:
        return max((spans[-1].end for spans in self.spans.values() if spans), default=0)

    def busy(self, mesh: str) -> float:
        return sum(span.end - span.start for span in self.spans[mesh])

    def idle(self, mesh: str) -> float:
        return self.length - self.busy(mesh)

    @property
    def bubble(self) -> float:
        """Idle time over work, for all the meshes together."""
        work = sum(map(self.busy, self.spans))
        return sum(map(self.idle, self.spans)) / work if work else 0

    def most_in_flight(self, mesh: str) -> int:
        """The most forward passes whose activations the mesh holds at once."""
        units = [span.unit for span in self.spans[mesh] if span.unit]
        last_reader = {(unit.stage, unit.microbatch): unit for unit in units}
        held = most = 0
        for unit in units:
            held += unit.kind == "F"
            most = max(most, held)
            held -= unit == last_reader[unit.stage, unit.microbatch]
        return most

    def fragments(self) -> list[Op]:
        """All of them, in the order that they start."""
        spans = [span for spans in self.spans.values() for span in spans]
        return [span.fragment for span in sorted(spans, key=lambda span: span.start)]


def simulate(module: Module, cost: Callable[[Op], float] | None = None) -> PipelineTimeline:
    """Each mesh runs its fragments in the program's order, as soon as their operands are made.

    Transfers take no time. Costs must be positive, and are by default estimated from the ops.
    """
    function = module.entry()
    estimate = functools.cache(estimated_cost)  # Many calls share one body.
    cost = cost or (lambda fragment: 1 + estimate(body_of(fragment, module)))
    spans: dict[str, list[Span]] = {name: [] for name in mpmd.topology_of(function).names}
    units, ends = units_of(function), dict[Op, float]()
    for op in function.body.ops:
        if op.kind in mpmd.FRAGMENTS:
            earlier = spans[op["mesh_name"]]
            free = earlier[-1].end if earlier else 0
            start = max([free, *(ends[producer] for producer in producers(op))])
            ends[op] = start + cost(op)
            earlier.append(Span(op, units.get(op), start, ends[op]))
    return PipelineTimeline(spans)
