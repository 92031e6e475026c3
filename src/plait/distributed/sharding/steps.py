"""Turns a module into the steps that propagation takes: each a rule over a few tensors."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from plait.dialects import func, sdy
from plait.dialects import stablehlo as hlo
from plait.dialects.sdy import ShardingRule
from plait.dialects.sdy.shardings import shape_of
from plait.distributed.sharding.calls import entry_functions
from plait.distributed.sharding.editing import all_regions
from plait.distributed.sharding.flows import Boundary
from plait.distributed.sharding.priorities import Role, role_of
from plait.distributed.sharding.rules import identity_rule, rule_for
from plait.distributed.sharding.rules.custom_calls import generator_state_rule
from plait.distributed.sharding.strategies import Direction
from plait.distributed.sharding.table import ShardingTable
from plait.ir import Op, Value


class Behaviour(NamedTuple):
    """Steps that are equal in this give equal answers for equal shardings."""

    rule: ShardingRule
    role: Role = Role.FORWARDING
    shares_operands: bool = False  # Whether something else uses one of them too.
    only_direction: Direction | None = None  # If set, it holds at every stage.
    is_edge: bool = True  # An edge only copies shardings, so it need never be conservative.


@dataclass(slots=True, eq=False)
class PropagationStep:
    """A factor rule over a few tensors, which propagation applies until nothing changes."""

    op: Op | None  # None for the step between a returned value and its function's result.
    tensors: tuple[Value, ...]  # The homes of the rule's operands, then of its results.
    behaviour: Behaviour
    boundary: Boundary | None = None  # Between the last tensor and the others.


def result_steps(table: ShardingTable) -> Iterator[PropagationStep]:
    """The steps that tie what each entry function returns to its results."""
    for function in entry_functions(table.module):
        results = table.function_results[function.name]
        for returned, result in zip(function.body.results, results, strict=True):
            if shape := shape_of(result.type):
                behaviour = Behaviour(identity_rule(shape), only_direction=Direction.BOTH)
                yield PropagationStep(None, (table.home(returned), result), behaviour)


class StepFinder:
    """Finds the step of each op that has one."""

    def __init__(self, table: ShardingTable, conservative: bool) -> None:
        self.table = table
        self.conservative = conservative
        used = [value for op in table.ops for value in op.operands]
        used += [value for region in all_regions(table.module) for value in region.results]
        self.shared = {v for v, count in Counter(used).items() if count > 1 and shape_of(v.type)}
        self.generator_states = {
            op.operands[0].op for op in table.ops if op.kind is hlo.RNG_BIT_GENERATOR
        }
        self.call_operands: defaultdict[Value, list[Value]] = defaultdict(list)
        for call in (op for op in table.ops if op.kind is func.CALL):
            arguments = table.module.functions[call["callee"].name].body.arguments
            for argument, operand in zip(arguments, call.operands, strict=True):
                self.call_operands[argument].append(operand)

    def rule(self, op: Op) -> ShardingRule | None:
        if op in self.generator_states and (rule := generator_state_rule(op)):
            return rule
        return rule_for(op, conservative=self.conservative)

    def steps(self) -> list[PropagationStep]:
        found = map(self._step, self.table.ops)
        return [step for step in found if step is not None and step.behaviour.rule.factors]

    def _step(self, op: Op) -> PropagationStep | None:
        if op.kind is sdy.DATA_FLOW_EDGE:
            flow = self.table.flows.get(op.operands[0])
            return flow and self._edge(op, [use.value for use in flow.sources], flow.boundary)
        if op.kind is sdy.FUNC_DATA_FLOW_EDGE:
            return self._edge(op, self._across_call(op.operands[0]))
        tensors = self._homes(op.operands + op.results)
        if op.kind is sdy.PROPAGATION_BARRIER:
            allowed = Direction[op["allowed_direction"]]
            identity = identity_rule(op.result.shape)
            return PropagationStep(
                op, tensors, Behaviour(identity, Role.ELEMENTWISE, only_direction=allowed)
            )
        if (rule := self.rule(op)) is None:
            return None
        shares_operands = not self.shared.isdisjoint(op.operands)
        return PropagationStep(
            op, tensors, Behaviour(rule, role_of(op), shares_operands, is_edge=False)
        )

    def _edge(
        self, op: Op, sources: Sequence[Value], boundary: Boundary | None = None
    ) -> PropagationStep:
        rule = identity_rule(shape_of(op.result.type), len(sources))
        return PropagationStep(op, self._homes((*sources, op.result)), Behaviour(rule), boundary)

    def _across_call(self, value: Value) -> list[Value]:
        """What a function's argument, or a call's result, takes its value from."""
        if value.op is None:
            return self.call_operands[value]
        callee = self.table.module.functions[value.op["callee"].name]
        return [] if callee.is_declaration else [callee.body.results[value.op.results.index(value)]]

    def _homes(self, values: tuple[Value, ...]) -> tuple[Value, ...]:
        return tuple(map(self.table.homes.get, values, values))
