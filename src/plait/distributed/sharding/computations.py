"""Calls become named computations for propagation, and functions again after it."""

from __future__ import annotations

from collections.abc import Sequence

from plait.dialects import func, sdy
from plait.distributed.sharding.calls import (
    ORIGINAL_NAME,
    Symbols,
    argument_shardings,
    calls_in,
    expandable,
    original_name,
)
from plait.distributed.sharding.edges import (
    add_data_flow_edges,
    sink_func_data_flow_edges,
    sink_named_computation_edges,
)
from plait.distributed.sharding.editing import copied, ops_of, remade, with_signature, without
from plait.distributed.sharding.flows import computation_flows
from plait.ir import Builder, Function, Module, Op, Rebuilder, Value
from plait.opt.dead_code import remove_dead_functions

_THREAD = "execution_thread"  # An attribute of a function that its computation carries meanwhile.


def import_func_calls(
    module: Module, *, add_data_flow_edges_on_named_computations: bool = True
) -> Module:
    """Replace each call with an `sdy.named_computation` that holds a copy of the callee's body."""
    module = sink_func_data_flow_edges(module)
    importer = _Importer(module)
    for function in expandable(module):
        if calls_in(function):
            importer.functions[function.name] = function.with_body(importer.region(function.body))
    module = remove_dead_functions(module.with_functions(importer.functions.values()))
    if add_data_flow_edges_on_named_computations:
        return add_data_flow_edges(module, {sdy.NAMED_COMPUTATION: computation_flows})
    return module


class _Importer(Rebuilder[Builder]):
    def __init__(self, module: Module) -> None:
        super().__init__(Builder())
        self.functions = dict(module.functions)

    def visit(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        if op.kind is not func.CALL or self.functions[op["callee"].name].is_declaration:
            return self.keep(op, operands)
        callee = self.functions[op["callee"].name]
        optional = {
            "in_shardings": argument_shardings(callee),
            "out_shardings": sdy.result_shardings(op),
            _THREAD: callee.attributes.get(_THREAD),
        }
        attributes = without(op.attributes, "callee", sdy.SHARDING)
        attributes |= {name: value for name, value in optional.items() if value}
        attributes["name"] = original_name(callee)
        body = copied(callee.body)
        return self.builder.append(remade(op, sdy.NAMED_COMPUTATION, operands, attributes, (body,)))


def export_named_computations(module: Module) -> Module:
    """Outline each `sdy.named_computation` into a private function of its own, and call that."""
    if not ops_of(module, sdy.NAMED_COMPUTATION):
        return module
    module = sink_named_computation_edges(module)
    outliner = _Outliner(module)
    for function in module.functions.values():
        if not function.is_declaration:
            body = outliner.region(function.body)
            outliner.symbols.functions[function.name] = function.with_body(body)
    return outliner.symbols.finished()


class _Outliner(Rebuilder[Builder]):
    def __init__(self, module: Module) -> None:
        super().__init__(Builder())
        self.symbols = Symbols(module)

    def visit(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        if op.kind is not sdy.NAMED_COMPUTATION:
            return self.keep(op, operands)
        carried = {name: value for name, value in op.attributes.items() if name == _THREAD}
        carried[ORIGINAL_NAME] = op["name"]
        body = self.region(op.regions[0])
        function = Function(op["name"], body, "private", carried, location=op.location)
        function = with_signature(function, dict(enumerate(sdy.body_argument_shardings(op))), {})
        attributes = without(op.attributes, "name", "in_shardings", "out_shardings", _THREAD)
        attributes["callee"] = self.symbols.add(function)
        if shardings := sdy.result_shardings(op):
            attributes[sdy.SHARDING] = sdy.PerValue(shardings)
        return self.builder.append(remade(op, func.CALL, operands, attributes))
