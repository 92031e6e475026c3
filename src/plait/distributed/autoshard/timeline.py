"""A function as a flat list of steps: what each reads and makes, and how often it runs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from plait.dialects import sdy
from plait.dialects import stablehlo as hlo
from plait.distributed.autoshard.space import SearchSpace
from plait.distributed.autoshard.strategies import Task, holding, task_of
from plait.distributed.sharding.flows import FLOWS
from plait.distributed.sharding.table import ShardingTable
from plait.distributed.spmd.memory import is_made_on_demand
from plait.ir import Function, Op, Region, TensorType, Trait, Value
from plait.ir.liveness import last_uses
from plait.opt.tensor.loops import trip_count

_GUESSED_TRIPS = 10
_LONGEST_UPDATE = 8  # Ops from an argument to the result that replaces it.
_UPDATING = (hlo.DYNAMIC_UPDATE_SLICE, hlo.SCATTER, *sdy.IDENTITIES)


class Computation(NamedTuple):
    """An op; or, without one, the start of a value that no op computes, such as an argument."""

    op: Op | None
    task: Task
    operands: tuple[Value, ...]
    results: tuple[Value, ...]
    repeats: int


class Handover(NamedTuple):
    """`source` has to be laid out as `target` is, as when a loop's state is handed on."""

    source: Value
    target: Value
    repeats: int


class Timeline:
    """An event's time is its index. Values are named by their homes in the table."""

    def __init__(self, table: ShardingTable, function: Function, space: SearchSpace) -> None:
        self.table = table
        self.space = space
        self.events: list[Computation | Handover] = []
        self._uses: defaultdict[int, list[Value]] = defaultdict(list)  # By time.
        self.results = table.function_results[function.name]
        self.replaced = _replaced_arguments(function.body)  # By the position of the result.
        self._first_in_group: dict[int, Value] = {}
        for argument in function.body.arguments:
            self._hold(argument, table[argument])
        self._add_region(function.body, 1)
        self._add_results(function.body)
        self._use((*function.body.arguments, *function.body.results))
        self.last_uses = last_uses([self._uses[time] for time in range(len(self.events))])

    def _add_results(self, body: Region) -> None:
        for position, (value, result) in enumerate(zip(body.results, self.results, strict=True)):
            written = self.table[result]
            if written is None and position in self.replaced:
                self._hand_over(value, self.replaced[position], 1)
            elif written is not None or (value.op and is_made_on_demand(value.op)):
                self._hold(result, written)
                self._hand_over(value, result, 1)

    def _add_region(self, region: Region, repeats: int) -> None:
        for op in region.ops:
            if op.kind is sdy.MANUAL_COMPUTATION:
                self._add_manual_computation(op, repeats)
            elif op.kind in FLOWS:
                self._add_flows(op, repeats)
            elif op.kind is sdy.SHARDING_GROUP:
                first = self._first_in_group.setdefault(op["group_id"], op.operands[0])
                self._hand_over(op.operands[0], first, repeats)
            else:
                self._add_op(op, repeats)
            self._use(op.inputs())

    def _add_op(self, op: Op, repeats: int) -> None:
        written = tuple([self.table[result] for result in op.results])
        is_free = is_made_on_demand(op) and not any(written)
        if not is_free and any(map(can_be_split, op.operands + op.results)):
            operands = tuple(map(self.table.home, op.operands))
            task = task_of(op, written, self.space)
            if not any(map(can_be_split, op.operands)) and is_made_on_demand(op):
                task, operands = holding(op.result.type, written[0], self.space), ()
            self.events.append(Computation(op, task, operands, op.results, repeats))

    def _add_flows(self, op: Op, repeats: int) -> None:
        flows = list(FLOWS[op.kind](op))
        sources = [(use, flow.owner) for flow in flows for use in flow.sources]
        for flow in flows:
            self._hold(flow.owner, self.table[flow.owner])
        inside = repeats * _trips(op)
        for user in (op, *op.regions):
            if isinstance(user, Region):
                self._add_region(user, inside)
            for use, owner in sources:
                if use.user is user:
                    self._hand_over(use.value, owner, repeats if user is op else inside)
        self._use(tuple([flow.owner for flow in flows]))

    def _add_manual_computation(self, op: Op, repeats: int) -> None:
        """The user has laid out both its sides, and propagation sees to its body."""
        for operand, sharding in zip(op.operands, op["in_shardings"], strict=True):
            self._hold(inside := Value(operand.type), sharding.closed())
            self._hand_over(operand, inside, repeats)
        for result, sharding in zip(op.results, op["out_shardings"], strict=True):
            self._hold(result, sharding.closed())

    def _hold(self, value: Value, written: sdy.Sharding | None) -> None:
        if can_be_split(value):
            self.events.append(
                Computation(None, holding(value.type, written, self.space), (), (value,), 1)
            )

    def _hand_over(self, source: Value, target: Value, repeats: int) -> None:
        if can_be_split(source):
            self.events.append(Handover(self.table.home(source), self.table.home(target), repeats))
            self._use((source,))

    def _use(self, values: tuple[Value, ...]) -> None:
        self._uses[len(self.events) - 1] += map(self.table.home, values)


def can_be_split(value: Value) -> bool:
    return isinstance(value.type, TensorType) and min(value.type.shape, default=0) > 0


def _trips(op: Op) -> int:
    trips = trip_count(op) if op.kind is hlo.WHILE else 1
    return _GUESSED_TRIPS if trips is None else trips


def _replaced_arguments(body: Region) -> dict[int, Value]:
    """The results that are an argument's next value, as new weights are in a training step.

    Each must come out as its argument went in, or a plan could leave its gathers to the next call.
    """
    unclaimed, replaced = set(body.arguments), {}
    for position, result in enumerate(body.results):
        for value in _updated_values(result):
            if value in unclaimed and value.type == result.type:
                unclaimed.remove(value)
                replaced[position] = value
                break
    return replaced


def _updated_values(result: Value) -> Iterator[Value]:
    """The values that a result is made from element by element, the nearest first."""
    values = [result]
    for _ in range(_LONGEST_UPDATE):
        yield from values
        values = list(dict.fromkeys(older for value in values for older in _updated_by(value)))


def _updated_by(value: Value) -> tuple[Value, ...]:
    op = value.op
    if op is None:
        return ()
    if op.kind is hlo.WHILE:
        return (op.operands[op.results.index(value)],)
    if op.kind in _UPDATING:
        return op.operands[:1]
    return op.operands if Trait.ELEMENTWISE in op.kind.traits else ()
