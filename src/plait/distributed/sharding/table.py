"""A module's shardings as a table by value, which can be changed and written back."""

from __future__ import annotations

from collections.abc import Sequence

from plait.dialects import sdy
from plait.dialects.sdy import Sharding
from plait.dialects.sdy.shardings import completed
from plait.distributed.sharding.editing import Edit, with_signature
from plait.distributed.sharding.flows import FLOWS, Flow, Flows
from plait.ir import Function, Module, Op, Value


class ShardingTable:
    """Values that must be sharded alike share one *home*, under which their sharding is kept.

    The home of a loop's argument is the loop's result, and that of a value with a data-flow edge
    is the edge's result. Any other value is its own.
    """

    def __init__(self, module: Module, flows: Flows = FLOWS) -> None:
        self.module = module
        self.ops = list(module.walk())
        self.shardings: dict[Value, Sharding] = {}  # By home.
        self.homes: dict[Value, Value] = {}
        self.flows: dict[Value, Flow] = {}  # By owner.
        # For each function, values that stand for its results as its callers see them.
        self.function_results: dict[str, list[Value]] = {}
        self._holders: dict[Value, Op] = {}  # The op that has the sharding of a region's argument.
        self._parameters = {v for f in module.functions.values() for v in f.body.arguments}
        for function in module.functions.values():
            self._read_function(function)
        for op in self.ops:
            if op.attributes:
                self.shardings.update(zip(op.results, sdy.result_shardings(op), strict=False))
            if op.kind in flows:
                self._read_flows(op, list(flows[op.kind](op)))
            elif op.kind is sdy.DATA_FLOW_EDGE and op.operands[0] in self.flows:
                self._move_home(self.flows[op.operands[0]], op.result)
        self._as_read = dict(self.shardings)

    def _read_function(self, function: Function) -> None:
        results = [Value(value.type, value.name) for value in function.body.results]
        self.function_results[function.name] = results
        for values, attributes in (
            (function.body.arguments, function.argument_attributes),
            (results, function.result_attributes),
        ):
            for position, found in attributes.items():
                if sdy.SHARDING in found:
                    self.shardings[values[position]] = found[sdy.SHARDING]

    def _read_flows(self, op: Op, flows: Sequence[Flow]) -> None:
        for flow in flows:
            self.flows[flow.owner] = flow
            self.homes.update(dict.fromkeys(flow.aliases, flow.owner))
        arguments = [flow.owner for flow in flows if flow.owner.op is None]
        self._holders.update(dict.fromkeys(arguments, op))
        self.shardings.update(zip(arguments, sdy.body_argument_shardings(op), strict=False))

    def _move_home(self, flow: Flow, edge: Value) -> None:
        self.homes.update(dict.fromkeys((flow.owner, *flow.aliases), edge))
        self.shardings.pop(flow.owner, None)

    def home(self, value: Value) -> Value:
        return self.homes.get(value, value)

    def can_hold(self, value: Value) -> bool:
        """Whether the value has a place for a sharding. The arguments of a reducer have none."""
        return (
            self.home(value).op is not None or value in self._holders or value in self._parameters
        )

    def __getitem__(self, value: Value) -> Sharding | None:
        return self.shardings.get(self.homes.get(value, value))

    def __setitem__(self, value: Value, sharding: Sharding) -> None:
        self.shardings[self.home(value)] = sharding

    def written(self, edit: Edit | None = None) -> Module:
        """The module with the table's shardings, and with any other changes in `edit`."""
        edit = edit or Edit()
        changed = {v for v, s in self.shardings.items() if s is not self._as_read.get(v)}
        for op in {value.op for value in changed if value.op is not None}:
            write_results(edit, op, [self[result] for result in op.results])
        for op in {self._holders[value] for value in changed & self._holders.keys()}:
            write_arguments(edit, op, [self[argument] for argument in op.regions[0].arguments])
        return edit.apply(self.module.with_functions(map(self._written, self.module.functions)))

    def _written(self, name: str) -> Function:
        function = self.module.functions[name]
        arguments = dict(enumerate(map(self.shardings.get, function.body.arguments)))
        results = dict(enumerate(map(self.shardings.get, self.function_results[name])))
        return with_signature(function, arguments, results)


def write_results(edit: Edit, op: Op, shardings: Sequence[Sharding | None]) -> None:
    """Give the op's results these shardings, unless all are None."""
    if full := completed(shardings, op.types):
        edit.change(op, sdy.with_result_shardings(op.kind, edit.attributes(op), full))


def write_arguments(edit: Edit, op: Op, shardings: Sequence[Sharding | None]) -> None:
    """Give the arguments of the op's region these shardings, unless all are None."""
    full = completed(shardings, op.regions[0].type.arguments)
    if full and op.kind is sdy.MANUAL_COMPUTATION:
        pairs = zip(op["in_shardings"], full, strict=True)
        full = tuple(
            [sdy.with_free_axes(outer, inner, op["manual_axes"]) for outer, inner in pairs]
        )
    if full:
        edit.update(op, {"in_shardings": full})
