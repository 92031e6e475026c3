"""Writes a training step as a pipeline: each stage's two passes, for each microbatch."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from plait.autodiff.markers import erase_markers
from plait.autodiff.transforms import vjp
from plait.dialects import mpmd
from plait.dialects.mpmd import Origin, Topology
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.ir import Function, Rebuilder, Region, TensorType, Typed, Value
from plait.mpmd.fragments import fresh
from plait.mpmd.naming import ASSIGNMENT, add_fragment
from plait.mpmd.schedules import Depth, Kind, Schedule, Unit, read_schedule
from plait.mpmd.scheduling import SCHEDULE


class Stage(NamedTuple):
    """`body` takes weights, constants and the stage before's results.

    The last stage takes the targets after those, and gives the mean loss of a microbatch.
    """

    body: Region
    weights: int
    constants: int


class Batch(NamedTuple):
    inputs: Sequence[TensorType]
    targets: Sequence[TensorType]
    sizes: Sequence[int]  # The rows of each microbatch.


def microbatch_sizes(rows: int, count: int) -> list[int]:
    """As even as they can be, and none empty.

    >>> microbatch_sizes(10, 4), microbatch_sizes(2, 4)
    ([3, 3, 2, 2], [1, 1])
    """
    count = min(count, rows)
    return [rows // count + (index < rows % count) for index in range(count)]


def training_step(
    stages: Mapping[int, Sequence[Stage]], batch: Batch, topology: Topology, schedule: str
) -> Function:
    """(weights, inputs, targets, constants) -> (loss, the weights' gradients).

    `stages` has the stages for each size of microbatch. They are dealt round the meshes.
    """
    writer = _Writer(stages, batch, topology, read_schedule(schedule, len(topology.meshes)))
    names = topology.names
    places = [f"stage{s}@{names[s % len(names)]}/{s}" for s in range(writer.depth.stages)]
    attributes = {mpmd.TOPOLOGY: topology, ASSIGNMENT: ",".join(places), SCHEDULE: schedule}
    return Function("main", writer.body(), "public", attributes)


class _Passes(NamedTuple):
    forward: Region  # The stage's arguments -> its results, residuals
    backward: Region  # residuals, its results' cotangents -> those of its weights and inputs
    results: int


def _differentiated(stage: Stage, flowing: int) -> _Passes:
    """`flowing` says how many of the arguments after the constants need a cotangent."""
    body, first = stage.body, stage.weights + stage.constants
    wanted = {*range(stage.weights), *range(first, first + flowing)}
    active = [i in wanted and _is_inexact(value) for i, value in enumerate(body.arguments)]
    forward, backward = vjp(body, active, list(map(_is_inexact, body.results)))
    return _Passes(erase_markers(forward), erase_markers(backward), len(body.results))


def _is_inexact(value: Value) -> bool:
    return value.tensor.element.is_inexact


class _Writer:
    def __init__(
        self,
        stages: Mapping[int, Sequence[Stage]],
        batch: Batch,
        topology: Topology,
        schedule: Schedule | None,
    ) -> None:
        self._batch, self._meshes, self._schedule = batch, topology.names, schedule
        self._builder = TensorBuilder()
        model = stages[batch.sizes[0]]
        self.depth = Depth(len(model), len(self._meshes))
        self._weights = [fresh(stage.body.arguments[: stage.weights]) for stage in model]
        self._constants = {
            size: [fresh(s.body.arguments[s.weights :][: s.constants]) for s in stages[size]]
            for size in stages
        }
        flowing = [0, *(len(stage.body.results) for stage in model[:-1])]
        self._passes = {size: list(map(_differentiated, stages[size], flowing)) for size in stages}
        self._residuals: dict[tuple[int, int], Sequence[Value]] = {}

    def body(self) -> Region:
        inputs = [Value(type, "x") for type in self._batch.inputs]
        targets = [Value(type, "y") for type in self._batch.targets]
        loss = self._forward(self._split(inputs, 0), self._split(targets, self.depth.stages - 1))
        gradients = self._backward(loss.tensor)
        constants = [v for stages in self._constants.values() for stage in stages for v in stage]
        arguments = [*itertools.chain(*self._weights), *inputs, *targets, *constants]
        return Region(arguments, self._builder.ops, [loss, *gradients])

    def _mesh_of(self, stage: int) -> str:
        return self._meshes[stage % self.depth.meshes]

    def _split(self, arrays: Sequence[Value], stage: int) -> list[Sequence[Value]]:
        """One fragment cuts all the microbatches, so that those that use them stay equal."""
        builder, sizes = self._builder, self._batch.sizes
        bounds = list(itertools.pairwise([0, *itertools.accumulate(sizes)]))
        body = builder.region(
            [array.type for array in arrays],
            lambda *whole: [builder.slice_along(x, 0, *rows) for rows in bounds for x in whole],
        )
        parts = iter(add_fragment(builder, self._mesh_of(stage), arrays, body))
        return [[next(parts) for _ in arrays] for _ in sizes]

    def _order(self, kind: Kind, stage: int) -> list[int]:
        """Sums over microbatches are taken in the order that the schedule runs them."""
        mesh = stage % self.depth.meshes
        units = [Unit(kind, index, stage, mesh) for index in range(len(self._batch.sizes))]
        if self._schedule is not None:
            units = self._schedule.order(units, self.depth)
        return [unit.microbatch for unit in units]

    def _share(self, microbatch: int) -> float:
        return self._batch.sizes[microbatch] / sum(self._batch.sizes)

    def _forward(self, flowing: list[Sequence[Value]], targets: list[Sequence[Value]]) -> Value:
        last, total = self.depth.stages - 1, list[Value]()
        for stage in range(self.depth.stages):
            for microbatch in self._order("F", stage):
                size = self._batch.sizes[microbatch]
                forward, _, count = self._passes[size][stage]
                operands = [
                    *self._weights[stage],
                    *self._constants[size][stage],
                    *flowing[microbatch],
                ]
                if stage == last:
                    operands += [*targets[microbatch], *total]
                    forward = self._summing(forward, len(total), self._share(microbatch))
                results = self._call(Origin(f"stage{stage}"), microbatch, forward, operands)
                flowing[microbatch] = results[:count]
                self._residuals[stage, microbatch] = results[count:]
                total = list(results[:1]) if stage == last else []
        return total[0]

    def _backward(self, loss: TensorType) -> list[Value]:
        shares = map(self._share, range(len(self._batch.sizes)))
        flowing: list[Sequence[Value]] = [[self._builder.full(loss, share)] for share in shares]
        gradients: dict[Value, Value] = {}
        for stage in reversed(range(self.depth.stages)):
            weights, totals = list(filter(_is_inexact, self._weights[stage])), list[Value]()
            for microbatch in self._order("B", stage):
                backward = self._passes[self._batch.sizes[microbatch]][stage].backward
                backward = self._summing(backward, len(totals))
                operands = [*self._residuals[stage, microbatch], *flowing[microbatch], *totals]
                results = self._call(Origin(f"stage{stage}", 1), microbatch, backward, operands)
                totals, flowing[microbatch] = list(results[: len(weights)]), results[len(weights) :]
            gradients.update(zip(weights, totals, strict=True))
        return [
            gradients.get(weight) or self._zeros(weight, stage)
            for stage, weights in enumerate(self._weights)
            for weight in weights
        ]

    def _zeros(self, weight: Value, stage: int) -> Value:
        """The gradient of an integer."""
        body = self._builder.region((), lambda: [self._builder.full(weight.tensor, 0)])
        return add_fragment(self._builder, self._mesh_of(stage), (), body)[0]

    def _summing(self, body: Region, totals: int, scale: float = 1) -> Region:
        """A copy that scales result 0, and adds `totals` new arguments to as many results."""
        builder, own = self._builder, len(body.arguments)

        def summed(*arguments: Value) -> Iterable[Value]:
            results = list(Rebuilder(builder).inline(body, arguments[:own]))
            if scale != 1:
                results[0] = builder.multiply(results[0], scale)
            results[:totals] = map(builder.add, arguments[own:], results)
            return results

        return builder.region(body.type.arguments + body.type.results[:totals], summed)

    def _call(
        self, origin: Origin, microbatch: int, body: Region, operands: Sequence[Value]
    ) -> Sequence[Value]:
        builder = self._builder
        copy = builder.region(body.type.arguments, lambda *xs: Rebuilder(builder).inline(body, xs))
        attributes = {"origin": origin, mpmd.CALL_COUNTER: Typed(microbatch, "ui32")}
        return builder.create(mpmd.NAMED_COMPUTATION, operands, attributes, [copy])
