"""Divides a model into a prologue, the stages that each microbatch goes through, and an epilogue.

In the masked loss `sqrt(sum(mask * error(h, y)) / sum(mask))`:

    prologue    `sum(mask)`, which needs all the rows but no weights
    stages      the layers, and each microbatch's term of the quotient
    epilogue    `sqrt` of the sum of those terms

Whatever else needs the whole batch, such as a metric that sorts it, is done in the epilogue too.
A layer's work on rows must stay in its stage, so there an obstacle is an error.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from plait.autodiff.dependence import call, inputs_of
from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.distributed.mpmd.batches.analysis import CutAnalysis
from plait.distributed.mpmd.batches.building import Microbatch, WantedValue
from plait.distributed.mpmd.batches.forms import (
    SUMMED,
    WHOLE,
    BatchForm,
    BatchForms,
    BatchRows,
    BatchShare,
    Obstacle,
    OpCut,
    rows_taken,
)
from plait.ir import Op, Region, TensorType, Value
from plait.ir.types import I64
from plait.opt.dead_code import without_dead_ops


class TracedModel(NamedTuple):
    """The loss and the metrics of the whole batch."""

    weights: Sequence[Sequence[Value]]  # Of each stage.
    batch: Sequence[Value]  # The inputs and the targets.
    constants: Mapping[Value, Any]  # With their elements, as anything array-like.
    ops: Sequence[Sequence[Op]]  # Of each stage, and then of the loss, which joins the last.
    results: Sequence[Value]  # The loss first.


class StageFunction(NamedTuple):
    """`body` takes weights, what the prologue gives, and the stage before's results."""

    body: Region
    weights: int
    given: Sequence[WantedValue | None]  # None for the number of the microbatch's first row.


class Staging:
    """The parts of a model. The prologue and the epilogue first take `data`."""

    def __init__(self, model: TracedModel, sizes: Sequence[int]) -> None:
        self.model, self.sizes = model, sizes
        self.data = [*model.batch, *model.constants]
        weights, self._ops = [*itertools.chain(*model.weights)], [*itertools.chain(*model.ops)]
        forms: list[BatchForm] = [WHOLE] * (len(weights) + len(model.constants))
        forms += [BatchRows(0) if len(sizes) > 1 else WHOLE] * len(model.batch)
        region = Region([*weights, *model.constants, *model.batch], self._ops, model.results)
        self.cut = CutAnalysis(region, forms, sum(sizes), model.constants)
        self.from_data = set(self.data)  # The values that depend on no weight.
        self.obstacles: dict[Value, Obstacle] = {}  # Why each value must wait for the epilogue.
        for op in self._ops:
            self._place(op)
        self._refuse_layers_in_the_epilogue()
        self.epilogue, self.handed = self._epilogue()
        self.stages = {size: self._stages(size) for size in dict.fromkeys(sizes)}

    def _place(self, op: Op) -> None:
        inputs = inputs_of(op)
        if self.from_data.issuperset(inputs):
            self.from_data.update(op.results)
            self._place_without_weights(op)
            return
        obstacle = next(filter(None, map(self.obstacles.get, inputs)), None)
        if obstacle is None:
            try:
                self.cut.add(op, self._plan(op))
            except Obstacle as error:
                obstacle = error
        if obstacle is not None:
            self.obstacles.update(dict.fromkeys(op.results, obstacle))

    def _plan(self, op: Op) -> OpCut:
        """If need be, an op on rows takes the whole of what the prologue can make."""
        inputs = inputs_of(op)
        if len(self.sizes) == 1:
            return OpCut((WHOLE,) * len(inputs), (WHOLE,) * len(op.results))
        try:
            return self.cut.plan(op, self.cut.forms_of(inputs))
        except Obstacle:
            forms = [WHOLE if v in self.from_data else self.cut.forms[v] for v in inputs]
            if any(isinstance(form, BatchRows) for form in forms):
                with contextlib.suppress(Obstacle):
                    return self.cut.plan(op, forms)
            raise

    def _place_without_weights(self, op: Op) -> None:
        """What needs all the rows is left to the prologue, and is cut afterwards if it has rows."""
        forms: BatchForms
        try:
            plan = self._plan(op)
        except Obstacle:
            forms = [self._form_like_an_input(op, result) for result in op.results]
        else:
            if SUMMED not in plan.results:
                self.cut.add(op, plan)
                return
            forms = [WHOLE if form is SUMMED else form for form in plan.results]
        self.cut.forms.update(zip(op.results, forms, strict=True))

    def _form_like_an_input(self, op: Op, result: Value) -> BatchForm:
        for value in inputs_of(op):
            form, is_alike = self.cut.forms[value], len(value.shape) == len(result.shape)
            if (
                isinstance(form, BatchRows)
                and is_alike
                and value.shape[form.dim] == result.shape[form.dim]
            ):
                return form
        return WHOLE

    def _refuse_layers_in_the_epilogue(self) -> None:
        for_loss = set(without_dead_ops(Region((), self._ops, self.model.results[:1])).ops)
        for op in itertools.chain(*self.model.ops[:-1]):
            has_rows = any(isinstance(self.cut.forms.get(v), BatchRows) for v in inputs_of(op))
            if has_rows and op in for_loss and op.results and op.results[0] in self.obstacles:
                raise self.obstacles[op.results[0]]

    def _epilogue(self) -> tuple[Region, list[WantedValue]]:
        """The region, and what it takes from the last stage."""
        needed, ops = set(self.model.results), []
        for op in reversed(self._ops):
            is_unplanned = op not in self.cut.plans
            if (is_unplanned and op.has_effects()) or (
                not needed.isdisjoint(op.results) and (is_unplanned or self._is_remade(op))
            ):
                ops.append(op)
                needed.update(inputs_of(op))
        ops.reverse()
        taken = Region(self.data, ops, self.model.results).captures()
        forms = [SUMMED if form is WHOLE else form for form in self.cut.forms_of(taken)]
        region = Region([*self.data, *taken], ops, self.model.results)
        return region, list(zip(taken, forms, strict=True))

    def _is_remade(self, op: Op) -> bool:
        """Whether the epilogue does better to repeat an op than to be handed its result."""
        return op.kind is hlo.BROADCAST_IN_DIM or self.from_data.issuperset(op.results)

    def _stages(self, size: int) -> list[StageFunction]:
        microbatch = _Outermost(self, BatchShare(size, sum(self.sizes)))
        *layers, loss = self.model.ops
        stage_of = {op: s for s, ops in enumerate(layers) for op in ops}
        stage_of |= dict.fromkeys(loss, len(layers) - 1)
        ops: list[list[Op]] = [[] for _ in layers]
        for op, plan in microbatch.work_for(self.handed):
            microbatch.builder.ops = ops[stage_of[op]]
            microbatch.emit(op, plan)
        microbatch.builder.ops = ops[-1]
        results = [microbatch.fetch(*request) for request in self.handed]
        stages = []
        for weights, own in zip(self.model.weights[::-1], ops[::-1], strict=True):
            used = Region(weights, own, results).captures()
            given = [value for value in used if value in microbatch.given]
            flowing = [value for value in used if value not in microbatch.given]
            body = Region([*weights, *given, *flowing], own, results)
            stages.append(
                StageFunction(body, len(weights), [microbatch.given[value] for value in given])
            )
            results = flowing
        return stages[::-1]

    def prologue(self, stage: int) -> Region:
        """Gives what one stage needs, for each microbatch in turn."""
        builder, rows = TensorBuilder(), sum(self.sizes)
        starts = [0, *itertools.accumulate(self.sizes[:-1])]
        given = [self.stages[size][stage].given for size in self.sizes]
        needed = list(dict.fromkeys(r[0] for r in itertools.chain(*given) if r))
        ops = [op for op in self._ops if op.results and self.from_data.issuperset(op.results)]
        computing = without_dead_ops(Region(self.data, ops, needed))

        def pieces(*data: Value) -> Iterable[Value]:
            whole = dict(zip(needed, call(builder, computing, data), strict=True))
            # As constants of their own they would be copied into fragments, which must stay equal.
            numbers = builder.constant(starts)
            for index, (size, requests) in enumerate(zip(self.sizes, given, strict=True)):
                for value, form in (request or (None, WHOLE) for request in requests):
                    if value is None:
                        yield builder.reshape(builder.slice_along(numbers, 0, index, index + 1), ())
                    elif isinstance(form, BatchRows):
                        yield rows_taken(
                            builder, whole[value], form, BatchShare(size, rows), starts[index]
                        )
                    else:
                        yield whole[value]

        return builder.region([value.type for value in self.data], pieces)


class _Outermost(Microbatch):
    """Asks the prologue for whatever it does not compute."""

    def __init__(self, staging: Staging, share: BatchShare) -> None:
        super().__init__(TensorBuilder(), staging.cut, share, Value(TensorType((), I64), "start"))
        self._from_data = staging.from_data
        self.given: dict[Value, WantedValue | None] = {self.start: None}
        self.built = {(w, WHOLE): w for weights in staging.model.weights for w in weights}

    def is_given(self, value: Value, form: BatchForm) -> bool:
        if value not in self._from_data:
            return False
        usual = self.cut.forms[value]
        return value.op not in self.cut.plans or usual not in (WHOLE, form)

    def converted(self, value: Value, form: BatchForm) -> Value:
        if form is SUMMED or not self.is_given(value, form):
            return super().converted(value, form)
        argument = Value(self.share.type_of(value.tensor, form), value.name)
        self.given[argument] = value, form
        return argument
