"""Writes a training step as a pipeline: each stage's two passes, for each microbatch."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import compress
from typing import NamedTuple

from plait.autodiff.dependence import call, is_differentiable, spread, through_region
from plait.autodiff.markers import CUSTOM_VJP, erase_markers
from plait.autodiff.rulebook import Flags, Values
from plait.autodiff.transforms import vjp
from plait.checks.failures import Site
from plait.checks.lowering import lower_checks
from plait.checks.ops import erase_checks
from plait.dialects import mpmd
from plait.dialects.mpmd import Origin, Topology
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.distributed.mpmd.batches.forms import (
    SUMMED,
    BatchRows,
    BatchShare,
    rows_joined,
    rows_taken,
)
from plait.distributed.mpmd.batches.staging import StageFunction, Staging, TracedModel
from plait.distributed.mpmd.fragments import fresh
from plait.distributed.mpmd.naming import ASSIGNMENT, add_fragment
from plait.distributed.mpmd.schedules import Depth, PipelineSchedule, Unit, UnitKind, read_schedule
from plait.distributed.mpmd.scheduling import SCHEDULE
from plait.ir import Function, Region, Typed, Value
from plait.opt.tensor.constants import splat_of
from plait.opt.tensor.dead_values import without_dead_values


def microbatch_sizes(rows: int, count: int) -> list[int]:
    """As even as they can be, and none empty.

    >>> microbatch_sizes(10, 4), microbatch_sizes(2, 4)
    ([3, 3, 2, 2], [1, 1])
    """
    count = min(count, rows)
    return [rows // count + (index < rows % count) for index in range(count)]


def training_step(
    model: TracedModel,
    sizes: Sequence[int],
    topology: Topology,
    schedule: str,
    sites: dict[Site, int] | None = None,
) -> Function:
    """(weights, batch, constants) -> (loss, metrics, the weights' gradients).

    `sizes` has the rows of each microbatch. The stages are dealt round the meshes. Given
    `sites`, as `lower_checks` takes them, the step makes its checks, and their reports come last.
    """
    order = read_schedule(schedule, len(topology.meshes))
    writer = _TrainingStepBuilder(Staging(model, sizes), topology, order, sites)
    names = topology.names
    places = [f"stage{s}@{names[s % len(names)]}/{s}" for s in range(writer.depth.stages)]
    attributes = {mpmd.TOPOLOGY: topology, ASSIGNMENT: ",".join(places), SCHEDULE: schedule}
    return Function("main", writer.body(), "public", attributes)


class _StagePasses(NamedTuple):
    """The forward and the backward pass of one stage."""

    forward: Region  # The stage's arguments -> its results, residuals
    backward: (
        Region  # residuals, cotangents of some results -> those of its weights and some inputs
    )
    results: int


def _active_values(stages: Sequence[StageFunction]) -> list[list[bool]]:
    """Which arguments of each stage have a derivative, and then which results of the last do."""
    found, flowing = [], list[bool]()
    for body, weights, given in stages:
        own = map(is_differentiable, body.arguments[:weights])
        found.append([*own, *[False] * len(given), *flowing])
        flowing = through_region(body, found[-1], is_differentiable)
    return [*found, flowing]


def _pullback(
    body: Region, active: Flags, seeded: Flags, kept: int
) -> tuple[_StagePasses, list[bool]]:
    """The passes, and the arguments that get a cotangent: past the first `kept`, none that is zero.

    So a value that only a metric needs is not differentiated, and cannot spoil a gradient.
    """
    forward, backward = vjp(body, active, seeded)
    cotangents = enumerate(spread(backward.results, active))
    reached = [ct is not None and (i < kept or splat_of(ct) != 0) for i, ct in cotangents]
    results = compress(backward.results, compress(reached, active))
    backward = Region(backward.arguments, backward.ops, results)
    forward = erase_markers(forward, keep_checks=True)
    return _StagePasses(forward, erase_markers(backward), len(body.results)), reached


def _differentiated(stages: Sequence[StageFunction], seeded: Flags) -> list[_StagePasses]:
    """`seeded` says which results of the last stage will be given a cotangent."""
    passes = []
    for stage, active in reversed(list(zip(stages, _active_values(stages), strict=False))):
        both, reached = _pullback(stage.body, active, seeded, stage.weights)
        passes.append(both)
        seeded = reached[stage.weights + len(stage.given) :]
    return passes[::-1]


class _TrainingStepBuilder:
    """Builds a training step: each stage's passes on each microbatch, and their sums."""

    def __init__(
        self,
        staging: Staging,
        topology: Topology,
        schedule: PipelineSchedule | None,
        sites: dict[Site, int] | None,
    ) -> None:
        self._staging, self._meshes, self._schedule = staging, topology.names, schedule
        self._builder, self._sizes = TensorBuilder(), staging.sizes
        self.depth = Depth(len(staging.model.weights), len(self._meshes))
        self._last = self.depth.stages - 1
        self._weights = list(map(fresh, staging.model.weights))
        self._data = fresh(staging.data)
        self._is_summed = [form is SUMMED for _, form in staging.handed]
        epilogue, count = staging.epilogue, len(self._data)
        active = [*[False] * count, *_active_values(staging.stages[self._sizes[0]])[-1]]
        is_loss = [index == 0 for index in range(len(epilogue.results))]
        self._epilogue, reached = _pullback(epilogue, active, is_loss, 0)
        self._seeded = reached[count:]
        self._passes = {
            size: _differentiated(stages, self._seeded) for size, stages in staging.stages.items()
        }
        self._residuals: dict[tuple[int, int], Values] = {}
        self._sites, self._reports = sites, list[Value]()

    def body(self) -> Region:
        """Backward passes start from the cotangents of what the last stage hands to the epilogue.

        Those are known only after the last forward pass. But if there is just one, a scalar, the
        passes can start from 1 at any time, and the gradients be scaled by it in the end.
        """
        builder, staging = self._builder, self._staging
        results, cotangents = self._finish(self._forward())
        seeds = list(compress(staging.handed, self._seeded))
        loss = staging.model.results[0]
        if loss not in staging.obstacles or (self._is_interleaved() and self._can_scale()):
            ones = [[builder.full(value.tensor, 1) for value, _ in seeds] for _ in self._sizes]
            is_plain = all(value is loss for value, _ in seeds)
            gradients = self._backward(ones, None if is_plain else cotangents[0][0])
        elif self._is_interleaved() and seeds:
            obstacle = staging.obstacles[loss]
            obstacle.message += (
                ". In a loss that is allowed if every forward pass comes before the first backward "
                'pass, as with schedule="GPipe"'
            )
            raise obstacle
        else:
            gradients = self._backward(cotangents, None)
        arguments = [*itertools.chain(*self._weights), *self._data]
        return Region(arguments, builder.ops, [*results, *gradients, *self._reports])

    def _is_interleaved(self) -> bool:
        """Whether the last stage starts a backward pass before it has done every forward pass."""
        return any(u.kind == "B" for u in self._units(["F", "B"], self._last)[: len(self._sizes)])

    def _can_scale(self) -> bool:
        """Whether gradients can be scaled by the loss's cotangent afterwards.

        A custom derivative may not be linear in its cotangent.
        """
        seeds = [value.shape for value, _ in compress(self._staging.handed, self._seeded)]
        stages = self._staging.stages[self._sizes[0]]
        kinds = {op.kind for stage in stages for op in stage.body.walk()}
        return seeds == [()] and CUSTOM_VJP not in kinds

    def _units(self, kinds: Iterable[UnitKind], stage: int) -> list[Unit]:
        """A stage's units in the schedule's order, which is that of sums over microbatches."""
        mesh, count = stage % self.depth.meshes, len(self._sizes)
        units = [Unit(kind, index, stage, mesh) for kind in kinds for index in range(count)]
        return units if self._schedule is None else self._schedule.order(units, self.depth)

    def _forward(self) -> list[Values]:
        """For each result of the last stage, its sum or else each microbatch's rows."""
        flowing: list[Values] = [() for _ in self._sizes]
        totals: Values = ()
        for stage in range(self.depth.stages):
            given, weights = self._prologue(stage), self._pinned_weights(stage)
            for _, microbatch, *_ in self._units(["F"], stage):
                forward, _, count = self._passes[self._sizes[microbatch]][stage]
                operands = [
                    *weights,
                    *given[microbatch],
                    *flowing[microbatch],
                    *totals,
                ]
                forward = self._summing(forward, self._is_summed if totals else ())
                results = self._call(Origin(f"stage{stage}"), microbatch, forward, operands)
                flowing[microbatch] = results[:count]
                self._residuals[stage, microbatch] = results[count:]
                totals = list(compress(results, self._is_summed)) if stage == self._last else ()
        columns = zip(spread(totals, self._is_summed), zip(*flowing, strict=True), strict=True)
        return [[total] if total else parts for total, parts in columns]

    def _pinned_weights(self, stage: int) -> Values:
        """A stage's weights, named as lying on its mesh.

        A weight that a stage only passes on must still start there: other ranks may lack it.
        """
        name = f"stage{stage}"
        return [self._builder.apply(mpmd.NAMED_TENSOR, w, name=name) for w in self._weights[stage]]

    def _prologue(self, stage: int) -> list[Values]:
        """What the stage is given for each microbatch.

        One fragment cuts all the microbatches, so that those that use them stay equal.
        """
        pieces = iter(self._fragment(stage, self._data, self._staging.prologue(stage)))
        stages = [self._staging.stages[size][stage] for size in self._sizes]
        return [[next(pieces) for _ in each.given] for each in stages]

    def _finish(self, handed: Sequence[Values]) -> tuple[Values, list[Values]]:
        """The loss and the metrics, and the cotangents that each microbatch starts from."""
        builder, sizes, (forward, backward, count) = self._builder, self._sizes, self._epilogue
        forms = [form for _, form in self._staging.handed]

        def finish(*values: Value) -> Iterable[Value]:
            remaining = iter(values)
            inputs = [next(remaining) for _ in self._data]
            for form, outside in zip(forms, handed, strict=True):
                parts = [next(remaining) for _ in outside]
                if isinstance(form, BatchRows):
                    parts = [rows_joined(builder, parts, form, sizes)]
                inputs += parts
            results = call(builder, forward, inputs)
            pulled = call(builder, backward, [*results[count:], builder.full(results[0].tensor, 1)])
            yield from results[:count]
            for size, end in zip(sizes, itertools.accumulate(sizes), strict=True):
                share = BatchShare(size, sum(sizes))
                for form, whole in zip(compress(forms, self._seeded), pulled, strict=True):
                    if isinstance(form, BatchRows):
                        yield rows_taken(builder, whole, form, share, end - size)
                    else:
                        yield whole

        operands = [*self._data, *itertools.chain(*handed)]
        body = builder.region([value.type for value in operands], finish)
        made = iter(self._fragment(self._last, operands, body))
        results = [next(made) for _ in range(count)]
        return results, [[next(made) for _ in backward.results] for _ in sizes]

    def _backward(self, seeds: Sequence[Values], scale: Value | None) -> list[Value]:
        flowing, gradients = list(seeds), list[Value]()
        for stage in reversed(range(self.depth.stages)):
            count, totals = sum(map(is_differentiable, self._weights[stage])), list[Value]()
            for _, microbatch, *_ in self._units(["B"], stage):
                backward = self._passes[self._sizes[microbatch]][stage].backward
                backward = self._summing(backward, [True] * len(totals))
                operands = [*self._residuals[stage, microbatch], *flowing[microbatch], *totals]
                results = self._call(Origin(f"stage{stage}", 1), microbatch, backward, operands)
                totals, flowing[microbatch] = list(results[:count]), results[count:]
            gradients[:0] = self._gradients(stage, totals, scale)
        return gradients

    def _gradients(self, stage: int, totals: Values, scale: Value | None) -> Values:
        """Those of all of a stage's weights. An integer's is zero."""
        builder, weights = self._builder, self._weights[stage]

        def scaled(total: Value, by: Value) -> Value:
            by = builder.convert(by, total.tensor.element)
            return builder.multiply(total, builder.broadcast(by, total.shape, ()))

        def finish(*values: Value) -> Iterable[Value]:
            sums = [scaled(total, values[-1]) for total in values[:-1]] if scale else values
            found = spread(sums, list(map(is_differentiable, weights)))
            return [g or builder.full(w.tensor, 0) for g, w in zip(found, weights, strict=True)]

        operands = [*totals, scale] if scale else totals
        return self._fragment(stage, operands, builder.region([v.type for v in operands], finish))

    def _summing(self, body: Region, flags: Flags) -> Region:
        """A copy that takes one more argument for each result that is flagged, and adds it on."""
        builder, own = self._builder, len(body.arguments)

        def summed(*arguments: Value) -> Iterable[Value]:
            results, totals = call(builder, body, arguments[:own]), spread(arguments[own:], flags)
            return [
                builder.add(t, x) if t else x for x, t in itertools.zip_longest(results, totals)
            ]

        return builder.region([*body.type.arguments, *compress(body.type.results, flags)], summed)

    def _fragment(self, stage: int, operands: Values, body: Region) -> Values:
        """Work that belongs to no microbatch. It is merged into one of the mesh's passes."""
        body = without_dead_values(erase_markers(body, keep_checks=True))
        used = set(Region((), body.ops, body.results).captures())
        is_used = [argument in used for argument in body.arguments]
        body = Region(compress(body.arguments, is_used), body.ops, body.results)
        mesh = self._meshes[stage % self.depth.meshes]
        add = partial(add_fragment, self._builder, mesh, list(compress(operands, is_used)))
        return self._checking(body, add)

    def _call(self, origin: Origin, microbatch: int, body: Region, operands: Values) -> Values:
        attributes = {"origin": origin, mpmd.CALL_COUNTER: Typed(microbatch, "ui32")}
        create = partial(self._builder.create, mpmd.NAMED_COMPUTATION, operands, attributes)
        return self._checking(body, lambda region: create([region]))

    def _checking(self, body: Region, add: Callable[[Region], Values]) -> Values:
        """Add a fragment. Its report goes straight to the caller, so no other waits for it."""
        results = add(
            erase_checks(body) if self._sites is None else lower_checks(body, self._sites)
        )
        self._reports += results[len(body.results) :]
        return results[: len(body.results)]
