"""Rules for `while`.

Reverse mode needs a loop whose number of trips is known. The forward loop stacks each trip's state
and costly results, and the backward loop computes the rest of each trip again from those. Stacks
that the backward loop does not read are dead values, and are removed.
"""

from __future__ import annotations

from functools import partial

from plait.autodiff.batching import map_region, widened
from plait.autodiff.dependence import (
    call,
    closed_regions,
    dependent_results,
    either,
    inputs_of,
    is_batchable,
    is_differentiable,
    spread,
    through_region,
)
from plait.autodiff.forward import push_forward
from plait.autodiff.reverse import Tape
from plait.autodiff.rulebook import Batch, Derivatives, Flags, Pullback, RuleBuilder, Rules, Values
from plait.autodiff.rules.branches import map_where, select_examples
from plait.autodiff.stacks import counted_loop, empty_stack, read_row, write_row
from plait.checks.intervals import counted_trips
from plait.dialects import stablehlo as hlo
from plait.errors import PlaitValueError
from plait.ir import Op, Region, Value
from plait.opt.tensor.loops import is_invariant


def _forward(
    builder: RuleBuilder, op: Op, inputs: Values, tangents: Derivatives
) -> tuple[Values, Derivatives]:
    (condition, body), count = closed_regions(op), len(op.operands)
    active = dependent_results(op, list(map(bool, tangents)), is_differentiable)
    captures = inputs[count:]

    def test(*state: Value) -> Value:
        return call(builder, condition, [*state[:count], *captures])[0]

    def step(*state: Value) -> Values:
        given = [*spread(state[count:], active), *tangents[count:]]
        results, found = push_forward(builder, body, [*state[:count], *captures], given)
        return [*results, *builder.written_out(found, results, active)]

    initial = [*inputs[:count], *builder.written_out(tangents, inputs, active)]
    results = builder.while_loop(initial, test, step)
    return results[:count], spread(results[count:], active)


def _reverse(
    builder: RuleBuilder, op: Op, inputs: Values, active: Flags
) -> tuple[Values, Pullback]:
    trips = counted_trips(op, dict(zip(inputs_of(op), inputs, strict=True)))
    if trips is None:
        return call(builder, Region(inputs_of(op), [op], op.results), inputs), partial(_refuse, op)
    loop = _RecordedLoop(builder, op, inputs, active, trips)
    return loop.results, loop.pull


def _refuse(op: Op, cotangents: Derivatives) -> Derivatives:
    raise PlaitValueError(
        "reverse mode cannot differentiate a while loop whose number of trips is known only at "
        "run time; use scan, fori_loop with constant bounds, jvp or custom_vjp",
        op.location,
    )


def _worth_storing(body: Region, count: int) -> list[Value]:
    """The state, products, and what is picked from the state, which may then need no stack."""
    captures = set(body.arguments[count:])
    picks = [op for op in body.ops if op.kind in (hlo.DYNAMIC_SLICE, hlo.GATHER)]
    return [
        *body.arguments[:count],
        *(op.result for op in body.ops if op.kind in (hlo.DOT_GENERAL, hlo.CONVOLUTION)),
        *(op.result for op in picks if op.operands[0] not in captures),
    ]


class _RecordedLoop:
    """Builds a counted loop that stacks values of each trip, and can then build its pullback."""

    def __init__(
        self, builder: RuleBuilder, op: Op, inputs: Values, active: Flags, trips: int
    ) -> None:
        self.builder, self.inputs, self.trips = builder, inputs, trips
        self.body, self.count = closed_regions(op)[1], len(op.operands)
        self.active = [*dependent_results(op, active, is_differentiable), *active[self.count :]]
        fixed = {self.body.arguments[i] for i in range(self.count) if is_invariant(op, i)}
        self.stored = [v for v in _worth_storing(self.body, self.count) if v not in fixed]
        empty = [empty_stack(builder, value.tensor, trips) for value in self.stored]
        results = counted_loop(builder, trips, [*inputs[: self.count], *empty], self._step)
        self.results, self.stacks = results[: self.count], results[self.count :]

    def _step(self, index: Value, *values: Value) -> Values:
        body, count = self.body, self.count
        exposing = Region(body.arguments, body.ops, [*body.results, *self.stored])
        results = call(self.builder, exposing, [*values[:count], *self.inputs[count:]])
        rows = zip(values[count:], results[count:], strict=True)
        return [*results[:count], *[write_row(self.builder, s, index, row) for s, row in rows]]

    def pull(self, cotangents: Derivatives) -> Derivatives:
        """The backward loop carries the state's cotangents, and the sums of the captures'."""
        cotangents = [*cotangents, *[None] * (len(self.inputs) - self.count)]
        carried = list(map(bool, cotangents))
        while True:  # Each attempt may show that cotangents reach more of the inputs.
            reached = list(carried)
            initial = self.builder.written_out(cotangents, self.inputs, carried)
            step = partial(self._step_back, carried, reached)
            results = counted_loop(self.builder, self.trips, initial, step)
            if reached == carried:
                return spread(results, carried)
            carried = reached

    def _step_back(
        self, carried: Flags, reached: list[bool], index: Value, *values: Value
    ) -> Values:
        builder, count, given = self.builder, self.count, spread(values, carried)
        trip = builder.subtract(builder.scalar(self.trips - 1), index)
        known = {
            v: read_row(builder, s, trip) for v, s in zip(self.stored, self.stacks, strict=True)
        }
        arguments = [known.get(a, x) for a, x in zip(self.body.arguments, self.inputs, strict=True)]
        tape = Tape(builder, self.body, arguments, self.active, known)
        found = tape.pull(given[:count], [*[None] * count, *given[count:]])
        reached[:] = either(carried, list(map(bool, found)))
        return builder.written_out(found, self.inputs, carried)


def _batch(builder: RuleBuilder, op: Op, batch: Batch) -> Values:
    """If examples stop at different times, those that have stopped keep their state."""
    (condition, body), count = closed_regions(op), len(op.operands)
    wanted = dependent_results(op, batch.flags, is_batchable)
    flags = [*wanted, *batch.flags[count:]]
    (stops_vary,) = through_region(condition, flags, is_batchable)

    def inputs(state: Values) -> Batch:
        return Batch([*state, *batch.values[count:]], flags, batch.size)

    def test(*state: Value) -> Value:
        (running,) = map_region(builder, condition, inputs(state)).values
        return builder.reduce(running, hlo.OR, [0]) if stops_vary else running

    def step(*state: Value) -> Values:
        if not stops_vary:
            return widened(builder, map_region(builder, body, inputs(state)), wanted)
        (running,) = map_region(builder, condition, inputs(state)).values
        stepped = widened(builder, map_where(builder, running, body, inputs(state)))
        return list(map(partial(select_examples, builder, running), stepped, state))

    return builder.while_loop(widened(builder, batch, flags)[:count], test, step)


RULES = Rules(
    forward={hlo.WHILE: _forward}, reverse={hlo.WHILE: _reverse}, batch={hlo.WHILE: _batch}
)
