"""Replaces calls with copies of the functions that they call."""

from __future__ import annotations

import graphlib
from collections.abc import Iterator, Mapping

from plait.dialects import func
from plait.dialects import stablehlo as hlo
from plait.errors import PlaitError
from plait.ir import Function, Module, Op, Region, Value
from plait.opt.dead_code import remove_dead_functions

MAX_INLINED_OPS = 2_000_000
MAX_INLINED_NESTING = 64

_CALLEE_ATTRIBUTES = {func.CALL: "callee", hlo.COMPOSITE: "decomposition"}


def inline_calls(module: Module) -> Module:
    """Replace each call and composite with the body of its function.

    Private functions that nothing names any more are dropped. Calls of declarations stay. It
    refuses recursion, and a function that would pass `MAX_INLINED_OPS` ops or whose regions
    would nest deeper than `MAX_INLINED_NESTING`.
    """
    module = remove_dead_functions(module)
    functions = {name: f for name, f in module.functions.items() if not f.is_declaration}
    callees = {name: _callees(f, functions) for name, f in functions.items()}
    if not any(callees.values()):
        return module
    _check_growth(functions, callees)
    named = {name for op in module.walk() if not _callee(op, functions) for name in op.references()}
    kept = [
        function
        for name, function in module.functions.items()
        if function.visibility != "private"
        or function.is_declaration
        or name in named
        or name == module.default_entry
    ]
    return module.with_functions(
        f.with_body(_Inliner(functions).copy(f.body)) if callees.get(f.name) else f for f in kept
    )


def _callee(op: Op, functions: Mapping[str, Function]) -> Function | None:
    attribute = _CALLEE_ATTRIBUTES.get(op.kind)
    return functions.get(op[attribute].name) if attribute else None


def _callees(function: Function, functions: Mapping[str, Function]) -> set[str]:
    return {callee.name for op in function.body.walk() if (callee := _callee(op, functions))}


def _check_growth(functions: Mapping[str, Function], callees: Mapping[str, set[str]]) -> None:
    """Count what inlining would make, before making any of it."""
    measured: dict[str, tuple[int, int]] = {}

    def measure(region: Region) -> tuple[int, int]:
        size, nesting = len(region.ops), 0
        for op in region.ops:
            if callee := _callee(op, functions):
                ops, depth = measured[callee.name]
                size, nesting = size + ops, max(nesting, depth)
            for ops, depth in map(measure, op.regions):
                size, nesting = size + ops, max(nesting, depth + 1)
        return size, nesting

    for name in _callees_first(functions, callees):
        size, nesting = measured[name] = measure(functions[name].body)
        if callees[name] and (size > MAX_INLINED_OPS or nesting > MAX_INLINED_NESTING):
            raise PlaitError(
                f"with its calls inlined, @{name} would have {size:,} ops nested {nesting} deep; "
                f"the limits are {MAX_INLINED_OPS:,} and {MAX_INLINED_NESTING}",
                functions[name].location,
            )


def _callees_first(functions: Mapping[str, Function], callees: Mapping[str, set[str]]) -> list[str]:
    try:
        return list(graphlib.TopologicalSorter(callees).static_order())
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        path = " calls ".join(f"@{name}" for name in cycle)
        message = f"recursion is not supported: {path}"
        raise PlaitError(message, functions[cycle[0]].location) from None


class _Inliner:
    """Copies regions. Calls are followed with a stack of its own, so that chains may be long."""

    def __init__(self, functions: Mapping[str, Function]) -> None:
        self.functions = functions
        self.copies: dict[Value, Value] = {}

    def copy(self, region: Region) -> Region:
        arguments = [Value(v.type, v.name) for v in region.arguments]
        self.copies.update(zip(region.arguments, arguments, strict=True))
        ops = [self._copy_op(op) for op in self._expanded(region)]
        return Region(arguments, ops, self._copied(region.results))

    def _expanded(self, region: Region) -> Iterator[Op]:
        """The region's ops, with the ops of each callee in place of its call."""
        stack: list[tuple[Iterator[Op], tuple[Value, ...], tuple[Value, ...]]]
        stack = [(iter(region.ops), (), ())]
        while stack:
            pending, call_results, returned = stack[-1]
            op = next(pending, None)
            if op is None:
                stack.pop()
                self._bind(call_results, returned)
            elif callee := _callee(op, self.functions):
                self._bind(callee.body.arguments, op.operands)
                stack.append((iter(callee.body.ops), op.results, callee.body.results))
            else:
                yield op

    def _copy_op(self, op: Op) -> Op:
        operands, regions = self._copied(op.operands), tuple([self.copy(r) for r in op.regions])
        names = [result.name for result in op.results]
        copy = Op(op.kind, operands, op.types, op.attributes, regions, op.location, names)
        self.copies.update(zip(op.results, copy.results, strict=True))
        return copy

    def _bind(self, names: tuple[Value, ...], values: tuple[Value, ...]) -> None:
        self.copies.update(zip(names, self._copied(values), strict=True))

    def _copied(self, values: tuple[Value, ...]) -> tuple[Value, ...]:
        return tuple([self.copies[value] for value in values])
