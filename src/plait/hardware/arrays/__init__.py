"""From a function on integer and boolean tensors to a circuit that computes every element."""

from __future__ import annotations

from plait.dialects import bits
from plait.dialects import stablehlo as hlo
from plait.hardware.arrays import control, elementwise, indexing, reductions
from plait.hardware.arrays.unroller import Rule, Unroller, Wires, check_type, wires_of
from plait.ir import (
    ArrayType,
    BitsType,
    Function,
    Module,
    Op,
    OpDef,
    Region,
    Trait,
    TupleType,
    Type,
    Value,
)
from plait.opt import tensor
from plait.opt.dead_code import without_dead_ops
from plait.opt.expand import expand_composites
from plait.opt.tuples import flatten_tuples
from plait.text.xls import print_xls

RULES: dict[OpDef, Rule] = {
    **elementwise.RULES,
    **indexing.RULES,
    **reductions.RULES,
    **control.RULES,
}


def circuit_of(module: Module) -> Module:
    """The entry function, on bits.

    A tensor becomes nested arrays, so its elements lie in row-major order from the lowest bit.
    Several results become a tuple.
    """
    module = tensor.optimise(flatten_tuples(expand_composites(module)))
    function = tensor.fold_constants(module).entry()
    unroller = Unroller(RULES)
    _check_types(function)
    parameters = list(map(_parameter, function.body.arguments, _parameter_names(function)))
    shapes = [argument.shape for argument in function.body.arguments]
    inputs = [wires_of(_unpacked(unroller, p), s) for p, s in zip(parameters, shapes, strict=True)]
    outputs = [_packed(unroller, wires) for wires in unroller.run(function.body, inputs)]
    result = outputs[0] if len(outputs) == 1 else unroller.builder.apply(bits.TUPLE, *outputs)
    body = without_dead_ops(Region(parameters, unroller.builder.ops, [result]))
    circuit = Function(_module_name(module, function), body, "public", location=function.location)
    return Module(
        {circuit.name: circuit},
        name=circuit.name,
        default_entry=circuit.name,
        syntax="xls",
        printer=print_xls,
        location=module.location,
    )


def _check_types(function: Function) -> None:
    """Blame an op that computes, in preference to one that only carries its operands to it."""
    for op in sorted(function.body.walk(), key=_only_carries):
        for value in (*op.operands, *op.results):
            check_type(value.type, op.kind.name, op.location)
    for argument, name in zip(function.body.arguments, _parameter_names(function), strict=True):
        check_type(argument.type, f"the parameter {name}", function.location)


def _only_carries(op: Op) -> bool:
    return not op.operands or op.kind is hlo.CONVERT or Trait.VIEW in op.kind.traits


def _module_name(module: Module, function: Function) -> str:
    """A traced function is `main`, in a module that is named after it."""
    is_traced = function.name == "main" and module.name.startswith("jit_")
    return module.name.removeprefix("jit_") if is_traced else function.name


def _parameter_names(function: Function) -> list[str]:
    hints = [argument.name for argument in function.body.arguments]
    return [hint if hint and not hint.isdigit() else f"arg{i}" for i, hint in enumerate(hints)]


def _parameter(argument: Value, name: str) -> Value:
    type: Type = BitsType(argument.tensor.element.bits)
    for extent in reversed(argument.shape):
        type = ArrayType(type, extent)
    return Value(type if argument.tensor.size else TupleType(()), name)


def _unpacked(unroller: Unroller, value: Value) -> list[Value]:
    if not isinstance(value.type, ArrayType):
        return [value] if isinstance(value.type, BitsType) else []
    b, leaves = unroller.builder, []
    for index in range(value.type.length):
        leaves += _unpacked(unroller, b.apply(bits.ARRAY_INDEX, value, b.literal(index, 32)))
    return leaves


def _packed(unroller: Unroller, wires: Wires) -> Value:
    if wires.size == 0:
        return unroller.builder.apply(bits.TUPLE)
    if wires.ndim == 0:
        value: Value = wires.item()
        return value
    rows = [_packed(unroller, wires[index, ...]) for index in range(len(wires))]
    return unroller.builder.apply(bits.ARRAY, *rows)
