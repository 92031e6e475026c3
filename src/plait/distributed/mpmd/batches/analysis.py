"""Follows the rows of a batch through a region, and finds a plan for each op or an obstacle."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from graphlib import TopologicalSorter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.autodiff.dependence import closed_regions, inputs_of
from plait.autodiff.markers import CHECKPOINT, CUSTOM_VJP, erase_markers
from plait.dialects import sdy
from plait.dialects import stablehlo as hlo
from plait.distributed.mpmd.batches.dealing import check_dealing, manual_axes_of
from plait.distributed.mpmd.batches.forms import (
    SUMMED,
    WHOLE,
    BatchForm,
    BatchForms,
    BatchRows,
    Cut,
    Obstacle,
    OpCut,
)
from plait.distributed.mpmd.batches.plans import (
    can_follow,
    plan_along,
    plan_by_row_numbers,
    plan_on_terms,
)
from plait.interp import interpret
from plait.ir import Function, Module, Op, Region, Value


class CutAnalysis(Cut):
    """Works out a region's cut, as its ops are planned and added one by one."""

    def __init__(
        self, region: Region, arguments: BatchForms, rows: int, known: Mapping[Value, Any]
    ) -> None:
        """`known` has the elements of the arguments that are constants, as anything array-like."""
        super().__init__(region, arguments, rows)
        self._known = known
        self._sums: dict[Value, Op] = {}  # The op that added rows up, for messages.

    def add(self, op: Op, plan: OpCut) -> None:
        self.plans[op] = plan
        self.forms.update(zip(op.results, plan.results, strict=True))
        if SUMMED in plan.results:
            self._sums.update(dict.fromkeys(op.results, self._sum_behind(op) or op))

    def plan(self, op: Op, forms: BatchForms) -> OpCut:
        """How the op runs on inputs that have these forms. It raises an `Obstacle` if it cannot."""
        if set(forms) <= {WHOLE} and not _has_custom_derivative(op):
            return OpCut(tuple(forms), (WHOLE,) * len(op.results))
        if op.kind is hlo.WHILE:
            return self._loop(op, forms)
        if op.kind in (hlo.IF, hlo.CASE):
            return self._branches(op, forms)
        if op.kind in (CHECKPOINT, CUSTOM_VJP):
            return self._call(op, forms)
        if op.kind is sdy.MANUAL_COMPUTATION:
            return self._manual(op, forms)
        if op.kind is hlo.OPTIMIZATION_BARRIER:
            return OpCut(tuple(forms), tuple(forms))
        if plan := self._plain(op, forms):
            return plan
        if SUMMED not in forms:
            raise Obstacle(op, "makes different rows interact")
        total = self._sum_behind(op)
        place = f" at {total.location}" if total and total.location else ""
        raise Obstacle(op, f"needs the whole of a sum over rows, from {(total or op).kind}{place}")

    def _sum_behind(self, op: Op) -> Op | None:
        return next(filter(None, map(self._sums.get, inputs_of(op))), None)

    def _plain(self, op: Op, forms: BatchForms) -> OpCut | None:
        split = [(i, form) for i, form in enumerate(forms) if isinstance(form, BatchRows)]
        if len(forms) > len(op.operands):
            return None
        if not split:
            return plan_on_terms(op, forms)
        plan = plan_by_row_numbers(op, forms, self._evaluate) or plan_along(
            op, *split[0], self.rows
        )
        return plan if plan and can_follow(plan, forms) else None

    def _evaluate(self, value: Value) -> NDArray[Any] | None:
        needs: dict[Op, list[Op]] = {}
        pending, arguments = [value], dict[Value, Any]()
        while pending:
            if (op := (found := pending.pop()).op) is None:
                if found not in self._known:
                    return None
                arguments[found] = np.asarray(self._known[found])
            elif op not in needs:
                needs[op] = [v.op for v in op.inputs() if v.op]
                pending += op.inputs()
        ops = TopologicalSorter(needs).static_order()
        function = Function("main", erase_markers(Region(arguments, ops, [value])))
        return np.asarray(interpret(Module({"main": function}), function, [*arguments.values()])[0])

    # Ops with regions.

    def _inner(self, region: Region, arguments: BatchForms, op: Op, rows: int = 0) -> Cut:
        known = dict(self._known)
        if op.kind in (CHECKPOINT, CUSTOM_VJP):
            pairs = zip(region.arguments, op.operands, strict=False)
            known.update({inner: known[outer] for inner, outer in pairs if outer in known})
        cut = CutAnalysis(region, arguments, rows or self.rows, known)
        for inner in region.ops:
            cut.add(inner, cut.plan(inner, cut.forms_of(inputs_of(inner))))
        return cut

    def _loop(self, op: Op, forms: BatchForms) -> OpCut:
        condition, body = closed_regions(op)
        state, captures = tuple(forms[: len(op.operands)]), tuple(forms[len(op.operands) :])
        while True:
            step = self._inner(body, state + captures, op)
            if (wider := _common(op, state, step.results)) == state:
                break
            state = wider
        test = self._inner(condition, state + captures, op)
        if test.results != (WHOLE,):
            raise Obstacle(op, "decides when to stop from all the rows")
        return OpCut(state + captures, state, (test, step))

    def _branches(self, op: Op, forms: BatchForms) -> OpCut:
        if forms[0] is not WHOLE:
            raise Obstacle(op, "chooses a branch from all the rows")
        cuts = tuple([self._inner(region, forms[1:], op) for region in closed_regions(op)])
        return OpCut(tuple(forms), _common(op, *[cut.results for cut in cuts]), cuts)

    def _call(self, op: Op, forms: BatchForms) -> OpCut:
        """A custom derivative must also work a microbatch at a time. Only the first is taken."""
        primal = self._inner(op.regions[0], forms, op)
        if len(op.regions) == 1:
            return OpCut(tuple(forms), primal.results, (primal,))
        forward, count = self._inner(erase_markers(op.regions[1]), forms, op), len(op.results)
        results = _common(op, primal.results, forward.results[:count])
        given = [*forms, *forward.results[count:], *map(cotangent_form, results)]
        backward = self._inner(erase_markers(op.regions[2]), given, op)
        wanted = tuple(map(cotangent_form, forms[: len(backward.results)]))
        if not can_follow(OpCut(wanted, ()), backward.results):
            raise Obstacle(op, "has a backward rule that makes different rows interact")
        return OpCut(tuple(forms), results, (primal, forward, backward))

    def _manual(self, op: Op, forms: BatchForms) -> OpCut:
        ins = [manual_axes_of(op, sharding) for sharding in op["in_shardings"]]
        pairs = zip(ins, forms, strict=True)
        axes = max(
            [dims[form.dim] for dims, form in pairs if isinstance(form, BatchRows)], default=()
        )

        def attempt(forms: BatchForms) -> OpCut:
            cut = self._inner(op.regions[0], forms, op, self.rows // sdy.size_of(axes) or 1)
            check_dealing(op, cut, axes, self.rows)
            return OpCut(tuple(forms), cut.results, (cut,))

        # A whole value that is split as the rows are may be a weight, or have rows of its own.
        as_rows = [
            BatchRows(dims.index(axes))
            if form is WHOLE
            and axes
            and axes in dims
            and x.shape[dims.index(axes)] % self.rows == 0
            else form
            for x, dims, form in zip(op.operands, ins, forms, strict=True)
        ]
        if as_rows != list(forms):
            with contextlib.suppress(Obstacle):
                return attempt(as_rows)
        return attempt(forms)


def cotangent_form(form: BatchForm) -> BatchForm:
    """Each microbatch adds to the cotangent of what they share, and shares that of their sum."""
    return form if isinstance(form, BatchRows) else SUMMED if form is WHOLE else WHOLE


def _has_custom_derivative(op: Op) -> bool:
    return bool(op.regions) and any(o.kind is CUSTOM_VJP for o in op.walk())


def _common(op: Op, *choices: BatchForms) -> tuple[BatchForm, ...]:
    """The forms that all of several lists of values can be given."""
    columns = [set(column) - {WHOLE} for column in zip(*choices, strict=True)]
    if any(len(column) > 1 for column in columns):
        raise Obstacle(op, "gives a value whose rows are not always in the same place")
    return tuple([column.pop() if column else WHOLE for column in columns])
