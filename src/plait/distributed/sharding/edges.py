"""Data-flow edges: ops that give each flow, and each side of a call, a place for its sharding."""

from __future__ import annotations

from collections.abc import Iterable

from plait.dialects import func, sdy
from plait.dialects.sdy import Sharding
from plait.distributed.sharding.editing import Edit, Wrapper, ops_of
from plait.distributed.sharding.flows import FLOWS, Flows
from plait.distributed.sharding.table import ShardingTable, write_arguments, write_results
from plait.ir import DYNAMIC, Module, Op, Value


def add_data_flow_edges(module: Module, flows: Flows = FLOWS) -> Module:
    """Put an `sdy.data_flow_edge` after the owner of each flow of a loop, branch or computation."""
    ops = ops_of(module, *flows)
    edges = _edges_by_operand(module) if ops else {}
    edit = Edit()
    for op in ops:
        written = dict(zip(op.results, sdy.result_shardings(op), strict=False))
        if op.regions:
            arguments = op.regions[0].arguments
            written.update(zip(arguments, sdy.body_argument_shardings(op), strict=False))
        for owner in reversed(_shardable(flow.owner for flow in flows[op.kind](op))):
            if owner not in edges:
                attributes = {"sharding": written[owner]} if owner in written else {}
                edit.wrap(owner, Wrapper(sdy.DATA_FLOW_EDGE, attributes))
    return edit.apply(module)


def sink_data_flow_edges(module: Module, flows: Flows = FLOWS) -> Module:
    """Remove each `sdy.data_flow_edge`, and write its sharding on the op that it belongs to."""
    edges = _edges_by_operand(module)
    edit = Edit()
    for edge in edges.values():
        edit.remove(edge, edge.operands)
    for op in ops_of(module, *flows) if edges else ():
        _sink_edges_of(op, edges, edit)
    return edit.apply(module)


def _sink_edges_of(op: Op, edges: dict[Value, Op], edit: Edit) -> None:
    """Write on an op the shardings of the edges after its results and its region's arguments."""

    def shardings(owners: Iterable[Value]) -> list[Sharding | None]:
        return [edges[v].attributes.get("sharding") if v in edges else None for v in owners]

    write_results(edit, op, shardings(op.results))
    if op.regions:
        write_arguments(edit, op, shardings(op.regions[0].arguments))


def sink_named_computation_edges(module: Module) -> Module:
    """As `sink_data_flow_edges`, for named computations alone."""
    edges, edit = _edges_by_operand(module), Edit()
    for op in ops_of(module, sdy.NAMED_COMPUTATION) if edges else ():
        _sink_edges_of(op, edges, edit)
        for owner in edges.keys() & {*op.results, *op.regions[0].arguments}:
            edit.remove(edges[owner], (owner,))
    return edit.apply(module)


def add_func_data_flow_edges(module: Module) -> Module:
    """Put an `sdy.func_data_flow_edge` after each result of a call and argument of a callee."""
    table, edit = ShardingTable(module), Edit()
    calls = [op for op in table.ops if op.kind is func.CALL]
    callees = {call["callee"].name for call in calls}
    values = [result for call in calls for result in call.results]
    for function in module.functions.values():
        if function.name in callees or function.visibility == "private":
            values += function.body.arguments
    done = {op.operands[0] for op in table.ops if op.kind is sdy.FUNC_DATA_FLOW_EDGE}
    for value in reversed(_shardable(value for value in values if value not in done)):
        attributes = {sdy.SHARDING: sdy.PerValue([sharding])} if (sharding := table[value]) else {}
        edit.wrap(value, Wrapper(sdy.FUNC_DATA_FLOW_EDGE, attributes))
    return edit.apply(module)


def sink_func_data_flow_edges(module: Module) -> Module:
    """Remove each `sdy.func_data_flow_edge`, and write its sharding on the call or the function."""
    edges = ops_of(module, sdy.FUNC_DATA_FLOW_EDGE)
    if not edges:
        return module
    table, edit = ShardingTable(module), Edit()
    for edge in edges:
        (value,) = edge.operands
        edit.remove(edge, edge.operands)
        if sharding := table[edge.result]:
            table[value] = sharding
        elif stale := table[value]:
            table[value] = Sharding.unsplit(stale.mesh, value.type, is_open=True)
    return table.written(edit)


def _shardable(values: Iterable[Value]) -> list[Value]:
    """Those that have a known shape: not tokens, for instance."""
    return [v for v in values if hasattr(v.type, "shape") and DYNAMIC not in v.type.shape]


def _edges_by_operand(module: Module) -> dict[Value, Op]:
    return {op.operands[0]: op for op in ops_of(module, sdy.DATA_FLOW_EDGE)}
