"""Replaces calls with copies of the functions that they call."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from plait.dialects import func
from plait.dialects import stablehlo as hlo
from plait.errors import PlaitError
from plait.ir import Builder, Function, Module, Op, Rebuilder, Value
from plait.opt.dead_code import remove_dead_functions

MAX_INLINED_OPS = 2_000_000

_CALLEE_ATTRIBUTES = {func.CALL: "callee", hlo.COMPOSITE: "decomposition"}


def inline_calls(module: Module) -> Module:
    """Replace each call and composite with the body of its function.

    It needs a module without recursion, as the readers ensure. Private functions that nothing
    names any more are dropped, and calls of declarations stay. It refuses to make a function of
    more than `MAX_INLINED_OPS` ops.
    """
    module = remove_dead_functions(module)
    if not any(_callee(op, module) for op in module.walk()):
        return module
    named = {name for op in module.walk() if not _callee(op, module) for name in op.references()}
    named.add(module.default_entry)
    kept = [
        function
        for name, function in module.functions.items()
        if name in named or function.visibility != "private" or function.is_declaration
    ]
    _check_growth(kept, module)
    return module.with_functions(kept).map_bodies(lambda body: _Inliner(module).region(body))


def _callee(op: Op, module: Module) -> Function | None:
    attribute = _CALLEE_ATTRIBUTES.get(op.kind)
    function = module.functions[op[attribute].name] if attribute else None
    return None if function is None or function.is_declaration else function


def _check_growth(functions: Sequence[Function], module: Module) -> None:
    """Count what inlining would make, before making any of it."""

    @cache
    def size(function: Function) -> int:
        callees = [_callee(op, module) for op in function.body.walk()]
        return len(callees) + sum(map(size, filter(None, callees)))

    for function in functions:
        if size(function) > MAX_INLINED_OPS:
            raise PlaitError(
                f"with its calls inlined, @{function.name} would have {size(function):,} ops; "
                f"the limit is {MAX_INLINED_OPS:,}",
                function.location,
            )


class _Inliner(Rebuilder[Builder]):
    def __init__(self, module: Module) -> None:
        super().__init__(Builder())
        self.module = module

    def visit(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        callee = _callee(op, self.module)
        return self.inline(callee.body, operands) if callee else self.keep(op, operands)
