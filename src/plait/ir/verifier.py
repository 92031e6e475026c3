"""Checks that a module is well formed. Tests run it after every pass."""

from __future__ import annotations

from plait.errors import Location, PlaitError
from plait.ir.attributes import SymbolRef
from plait.ir.builder import result_types
from plait.ir.nodes import Module, Op, Region, Signature, Trait, Value
from plait.ir.types import FunctionType


def verify(module: Module) -> None:
    """Raise `PlaitError` unless each value is defined once, before use, and each op is valid."""
    for function in module.functions.values():
        if not function.is_declaration:
            _verify_region(function.body, set(), set(), function.location)
    verify_references(module)


def verify_references(module: Module) -> None:
    """The checks that a `Builder` cannot make: symbols exist, and calls fit their callees."""
    for op in module.walk():
        # As in MLIR, what a custom call names is its own business.
        is_checked = op.attributes and "call_target_name" not in op.attributes
        for name in op.references() if is_checked else ():
            if name not in module.functions and name not in module.symbols:
                raise PlaitError(f"{op.kind}: @{name} is not defined", op.location)
        if isinstance(callee := op.attributes.get("callee"), SymbolRef):
            _verify_call(op, callee.name, module)


def _verify_call(op: Op, callee: str, module: Module) -> None:
    if callee not in module.functions:
        raise PlaitError(f"{op.kind}: @{callee} is not a function", op.location)
    called = FunctionType(tuple([v.type for v in op.operands]), op.types)
    defined = module.functions[callee].type
    if called != defined:
        message = f"{op.kind}: @{callee} has type {defined}, but is called as {called}"
        raise PlaitError(message, op.location)


def _verify_region(
    region: Region, visible: set[Value], seen: set[Value], location: Location | None
) -> None:
    local: list[Value] = []

    def define(values: tuple[Value, ...], place: Location | None) -> None:
        if not seen.isdisjoint(values):
            raise PlaitError(f"one of {values} is defined twice", place)
        seen.update(values)
        visible.update(values)
        local.extend(values)

    def use(values: tuple[Value, ...], place: Location | None) -> None:
        for value in values:
            if value not in visible:
                raise PlaitError(f"{value} is used where it is not defined", place)

    define(region.arguments, location)
    for op in region.ops:
        use(op.operands, op.location)
        for nested in op.regions:
            outer = set() if Trait.ISOLATED in op.kind.traits else visible
            _verify_region(nested, outer, seen, op.location)
        operands = tuple([v.type for v in op.operands])
        try:
            result_types(op.kind, Signature(operands, op.attributes, op.regions, op.types))
        except PlaitError as error:
            raise error.at(op.location) from None
        define(op.results, op.location)
    use(region.results, location)
    visible.difference_update(local)
