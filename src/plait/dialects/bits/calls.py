"""Ops that run another function: which one, with what types, and how many ops that comes to."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from plait.dialects import bits
from plait.dialects.bits.layout import members, type_text
from plait.errors import PlaitError
from plait.ir import BitsType, Function, Module, Op, Type, require


def callee_name(op: Op) -> str:
    return next(op.references())


def is_foreign(function: Function) -> bool:
    """Whether hardware uses a Verilog module in its place, and its body is only a model of that.

    The attribute `foreign` is then the template of the module's instantiation.
    """
    return "foreign" in function.attributes


def with_models(module: Module) -> Module:
    """The module with each foreign function made an ordinary one, so that its model is run."""
    return module.with_functions(
        replace(f, attributes={k: v for k, v in f.attributes.items() if k != "foreign"})
        for f in module.functions.values()
    )


def invariants(loop: Op) -> slice:
    """Which of a loop's operands are passed unchanged to every trip."""
    return slice(1 if loop.kind is bits.COUNTED_FOR else 3, None)


def check_call(op: Op, callee: Function) -> None:
    """Raise `PlaitError` unless the callee has the type that the op needs."""
    arguments, result = [value.type for value in op.operands], op.result.type
    if op.kind is bits.MAP:
        arguments, result = [members(arguments[0])[0]], members(result)[0]
    elif op.kind in bits.LOOPS:
        arguments = [_counter_type(op, callee), result, *arguments[invariants(op)]]
    if (tuple(arguments), (result,)) != (callee.type.arguments, callee.type.results):
        raise PlaitError(
            f"{callee.name} has type {signature_text(callee)}, but is called as "
            f"({', '.join(map(type_text, arguments))}) -> {type_text(result)}"
        )


def signature_text(function: Function) -> str:
    arguments = ", ".join(map(type_text, function.type.arguments))
    return f"({arguments}) -> {type_text(function.type.results[0])}"


def _counter_type(loop: Op, body: Function) -> Type:
    counter = next(iter(body.type.arguments), None)
    if not isinstance(counter, BitsType):
        raise PlaitError(f"the first parameter of {body.name} is the counter, so it must be bits")
    if loop.kind is bits.COUNTED_FOR:
        needed = max(0, (loop["trip_count"] - 1) * loop["stride"]).bit_length()
    else:
        needed = max(bits.width(loop.operands[1]) + 1, bits.width(loop.operands[2]))
    require(counter.width >= needed, f"the counter of {body.name} needs at least {needed} bits")
    return counter


def inlined_sizes(module: Module, copies: Callable[[Op, int], int]) -> dict[str, int]:
    """Each function's count of ops, if a call becomes `copies(call, callee's size)` of its callee.

    As in XLS, a function comes after those that it calls.
    """
    sizes: dict[str, int] = {}
    for name, function in module.functions.items():
        calls = [(op, sizes[callee_name(op)]) for op in function.body.ops if op.kind in bits.CALLS]
        sizes[name] = len(function.body.ops) + sum(copies(op, n) * n for op, n in calls)
    return sizes
