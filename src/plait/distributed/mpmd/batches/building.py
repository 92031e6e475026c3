"""Writes the ops that one microbatch runs, by the plans that the analysis found."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from plait.autodiff.dependence import call, inputs_of
from plait.autodiff.markers import CHECKPOINT, CUSTOM_VJP
from plait.autodiff.rulebook import Values
from plait.dialects import sdy
from plait.dialects import stablehlo as hlo
from plait.dialects.sdy.manual import manual_computation
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.distributed.mpmd.batches.analysis import cotangent_form
from plait.distributed.mpmd.batches.forms import (
    SUMMED,
    WHOLE,
    BatchForm,
    BatchForms,
    BatchRows,
    BatchShare,
    Cut,
    Obstacle,
    OpCut,
    rows_taken,
)
from plait.distributed.mpmd.batches.plans import plan_along
from plait.ir import Op, Region, Value

WantedValue = tuple[Value, BatchForm]  # A value of the whole batch, and what is wanted of it.


class Microbatch:
    """Builds a region for the microbatch whose first row is number `start`, a scalar.

    Where only some rows of a whole value are needed, only those are computed if its op allows it.
    So a dropout mask costs what it did, and each microbatch draws its own part of the batch's.
    """

    def __init__(self, builder: TensorBuilder, cut: Cut, share: BatchShare, start: Value) -> None:
        self.builder, self.cut, self.share, self.start = builder, cut, share, start
        self.built: dict[WantedValue, Value] = {}

    def inline(self, arguments: Values, results: BatchForms) -> list[Value]:
        region = self.cut.region
        requests = zip(region.arguments, self.cut.forms_of(region.arguments), strict=True)
        self.built.update(zip(requests, arguments, strict=True))
        wanted = list(zip(region.results, results, strict=True))
        for op, plan in self.work_for(wanted):
            self.emit(op, plan)
        return [self.fetch(*request) for request in wanted]

    def is_given(self, value: Value, form: BatchForm) -> bool:
        """Whether `fetch` has it without running its op."""
        return False

    def work_for(self, requests: Iterable[WantedValue]) -> list[tuple[Op, OpCut]]:
        """The ops that are needed, in order. One whose result is wanted in two forms runs twice."""
        wanted: defaultdict[Value, list[BatchForm]] = defaultdict(list)
        work: list[tuple[Op, OpCut]] = []

        def want(requests: Iterable[WantedValue]) -> None:
            for value, form in requests:
                if form not in wanted[value] and not self.is_given(value, form):
                    wanted[value].append(form)

        want(requests)
        for op, usual in reversed(self.cut.plans.items()):
            plans = [self._plan_for(op, usual, form) for v in op.results for form in wanted[v]]
            for plan in dict.fromkeys([*plans, usual] if op.has_effects() else plans):
                work.append((op, plan))
                want(zip(inputs_of(op), plan.inputs, strict=True))
        return work[::-1]

    def _plan_for(self, op: Op, usual: OpCut, form: BatchForm) -> OpCut:
        if usual.results != (WHOLE,) or usual.regions or not isinstance(form, BatchRows):
            return usual
        plan = plan_along(op, len(op.operands), form, self.cut.rows)
        return plan if plan and plan.results == (form,) else usual

    def fetch(self, value: Value, form: BatchForm) -> Value:
        if (value, form) not in self.built:
            self.built[value, form] = self.converted(value, form)
        return self.built[value, form]

    def converted(self, value: Value, form: BatchForm) -> Value:
        """A whole value in another form. As a sum, it is the first microbatch's term."""
        assert form is not WHOLE, value
        builder, whole = self.builder, self.fetch(value, WHOLE)
        if self.share.size == self.share.rows:
            return whole
        if isinstance(form, BatchRows):
            return rows_taken(builder, whole, form, self.share, self.start)
        is_first = builder.broadcast(builder.compare("EQ", self.start, 0), whole.shape, ())
        return builder.select(is_first, whole, builder.full(whole.tensor, 0))

    def emit(self, op: Op, plan: OpCut) -> None:
        self.builder.location = op.location
        inputs = list(map(self.fetch, inputs_of(op), plan.inputs))
        if plan.regions:
            results = self._with_regions(op, plan, inputs)
        elif set(plan.inputs + plan.results) <= {WHOLE, SUMMED}:
            results = call(self.builder, Region(inputs_of(op), [op], op.results), inputs)
        else:
            results = self._on_rows(op, plan, inputs)
        self.built.update(zip(zip(op.results, plan.results, strict=True), results, strict=True))

    def _on_rows(self, op: Op, plan: OpCut, operands: list[Value]) -> Values:
        attributes: dict[str, Any] = dict(op.attributes)
        if plan.row_number is not None:
            operands[1] = self._renumbered(op, plan, operands[1])
        for name in attributes.keys() & {"limit_indices", "slice_sizes"}:
            form = plan.inputs[0]
            # A size of 1 means one row for each index.
            if isinstance(form, BatchRows) and op[name][form.dim] > 1:
                attributes[name] = self.share.scaled(op[name], form.dim)
        types = map(self.share.type_of, [v.tensor for v in op.results], plan.results)
        return self.builder.create(op.kind, operands, attributes, op.regions, types)

    def _renumbered(self, op: Op, plan: OpCut, indices: Value) -> Value:
        """Index vectors that count rows from the microbatch's first."""
        builder, form, entries = self.builder, plan.inputs[0], indices.shape[-1]
        assert isinstance(form, BatchRows)
        length = op.operands[0].shape[form.dim] // self.share.rows
        steps = builder.constant([length * (entry == plan.row_number) for entry in range(entries)])
        shift = builder.multiply(steps, builder.broadcast(self.start, steps.shape, ()))
        shift = builder.convert(shift, indices.tensor.element)
        last = indices.tensor.rank - 1
        return builder.subtract(indices, builder.broadcast(shift, indices.shape, [last]))

    # Ops with regions.

    def _inline(
        self, cut: Cut, arguments: Values, results: BatchForms, start: Value
    ) -> list[Value]:
        share = BatchShare(self.share.size * cut.rows // self.share.rows, cut.rows)
        return Microbatch(self.builder, cut, share, start).inline(arguments, results)

    def _with_regions(self, op: Op, plan: OpCut, inputs: list[Value]) -> Values:
        builder, count = self.builder, len(op.operands)

        def run(cut: Cut, results: BatchForms, *state: Value) -> list[Value]:
            return self._inline(cut, [*state, *inputs[count:]], results, self.start)

        if op.kind is hlo.WHILE:
            test, step = plan.regions
            return builder.while_loop(
                inputs[:count],
                lambda *state: run(test, [WHOLE], *state)[0],
                partial(run, step, plan.results),
            )
        if op.kind in (CHECKPOINT, CUSTOM_VJP):
            return self._marker(op, plan, inputs)
        if op.kind is sdy.MANUAL_COMPUTATION:
            return self._manual(op, plan, inputs)
        branches = [builder.region((), partial(run, cut, plan.results)) for cut in plan.regions]
        return builder.create(op.kind, inputs[:1], regions=branches)

    def _marker(self, op: Op, plan: OpCut, operands: list[Value]) -> Values:
        """Rebuild a checkpoint or a custom derivative for the microbatch.

        Its regions capture nothing, so the first row's number becomes one more operand.
        """
        count = len(operands)

        def region(cut: Cut, results: Sequence[BatchForm]) -> Region:
            forms = cut.forms_of(cut.region.arguments)
            types = list(map(self.share.type_of, [v.tensor for v in cut.region.arguments], forms))
            types.insert(count, self.start.tensor)
            return self.builder.region(
                types, lambda *v: self._inline(cut, v[:count] + v[count + 1 :], results, v[count])
            )

        regions = [
            region(cut, plan.results + cut.results[len(op.results) :]) for cut in plan.regions[:2]
        ]
        for backward in plan.regions[2:]:
            forms = plan.inputs[: len(backward.results)]
            regions.append(region(backward, list(map(cotangent_form, forms))))
        return self.builder.create(op.kind, [*operands, self.start], regions=regions)

    def _manual(self, op: Op, plan: OpCut, operands: list[Value]) -> Values:
        (cut,), shardings = plan.regions, list(op["in_shardings"])
        if self.share.size * cut.rows % self.share.rows:
            raise Obstacle(op, f"cannot deal {self.share.size} rows out to its devices evenly")
        shardings.append(sdy.Sharding(shardings[0].mesh, ()))
        pairs = list(zip([*operands, self.start], shardings, strict=True))
        results = manual_computation(
            self.builder,
            op["manual_axes"],
            pairs,
            op["out_shardings"],
            lambda *tiles: self._inline(cut, tiles[:-1], plan.results, tiles[-1]),
        )
        (body,) = self.builder.ops[-1].regions
        if cut.rows < self.share.rows and _reads_rows_by_number(body):
            raise Obstacle(op, "depends on the place of a row among those of its device")
        return results


def _reads_rows_by_number(body: Region) -> bool:
    """Whether the last argument is used, other than to tell if this is the first microbatch."""
    start = body.arguments[-1]
    return any(start in op.operands and op.kind is not hlo.COMPARE for op in body.walk())
