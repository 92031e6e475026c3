"""From a function on integer and boolean tensors to a circuit, whole or as a stream of rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from plait.dialects import bits
from plait.dialects import stablehlo as hlo
from plait.dialects.bits.names import Namespace
from plait.dialects.bits.procs import Channel, Proc
from plait.errors import PlaitError
from plait.hardware.arrays import control, elementwise, indexing, reductions
from plait.hardware.arrays.streams import Streamer
from plait.hardware.arrays.unroller import Rule, Unroller, Wires, check_type, wires_of
from plait.ir import (
    TOKEN,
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
    function, unroller = _prepared(module), Unroller(RULES)
    parameters, inputs = [], []
    for argument, name in zip(function.body.arguments, _parameter_names(function), strict=True):
        parameters.append(Value(_bits_type(argument, argument.shape), name))
        inputs.append(wires_of(_unpacked(unroller, parameters[-1]), argument.shape))
    result = _result(unroller, unroller.run(function.body, inputs))
    return _package(module, function, Region(parameters, unroller.builder.ops, [result]))


def stream_of(module: Module) -> Module:
    """The entry function as a proc, each of whose activations is one trip of its scans.

    A parameter that is scanned becomes a channel of rows, and any other a single-value channel.
    The channel `out` gives what the function would return if the arrays ended with this row, of
    which it has only the last row of each stacked result.
    """
    if module.syntax == "xls":
        raise PlaitError("only a scan over tensors can become a stream", module.location)
    function = _prepared(module)
    streamer = Streamer(RULES, function)
    b, names = streamer.builder, Namespace(["out"])
    start, always = b.apply(bits.AFTER_ALL), b.literal(1, 1)
    channels, tokens, inputs = [], [], []
    for argument, name in zip(function.body.arguments, _parameter_names(function), strict=True):
        is_scanned = argument in streamer.streams
        shape = argument.shape[is_scanned:]
        options = {"ops": "receive_only", "kind": "streaming" if is_scanned else "single_value"}
        channels.append(Channel(names.claim(name), _bits_type(argument, shape), options))
        type = TupleType((TOKEN, channels[-1].type))
        got = b.apply(
            bits.RECEIVE, start, always, type=type, channel=channels[-1].name, blocking=True
        )
        tokens.append(b.apply(bits.TUPLE_INDEX, got, index=0))
        data = _unpacked(streamer, b.apply(bits.TUPLE_INDEX, got, index=1))
        inputs.append(wires_of(data, (1,) * is_scanned + shape))
    result = _result(streamer, streamer.step(inputs))
    channels.append(Channel("out", result.type, {"ops": "send_only", "kind": "streaming"}))
    b.apply(bits.SEND, b.apply(bits.AFTER_ALL, *tokens), result, always, channel="out")
    state = streamer.state
    body = Region([s.current for s in state], b.ops, [s.following for s in state])
    package = _package(module, function, body, proc=Proc(tuple(s.initial for s in state)))
    return replace(package, attributes={"channels": {c.name: c for c in channels}})


def _prepared(module: Module) -> Function:
    module = tensor.optimise(flatten_tuples(expand_composites(module)))
    function = tensor.fold_constants(module).entry()
    _check_types(function)
    return function


def _package(module: Module, source: Function, body: Region, **attributes: Proc) -> Module:
    name, body = _module_name(module, source), without_dead_ops(body)
    return Module(
        {name: Function(name, body, "public", attributes, location=source.location)},
        name=name,
        default_entry=name,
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


def _bits_type(argument: Value, shape: Sequence[int]) -> Type:
    type: Type = BitsType(argument.tensor.element.bits)
    for extent in reversed(shape):
        type = ArrayType(type, extent)
    return type if all(shape) else TupleType(())


def _unpacked(unroller: Unroller, value: Value) -> list[Value]:
    if not isinstance(value.type, ArrayType):
        return [value] if isinstance(value.type, BitsType) else []
    b, leaves = unroller.builder, []
    for index in range(value.type.length):
        leaves += _unpacked(unroller, b.apply(bits.ARRAY_INDEX, value, b.literal(index, 32)))
    return leaves


def _result(unroller: Unroller, results: Sequence[Wires]) -> Value:
    packed = [_packed(unroller, wires) for wires in results]
    return packed[0] if len(packed) == 1 else unroller.builder.apply(bits.TUPLE, *packed)


def _packed(unroller: Unroller, wires: Wires) -> Value:
    if wires.size == 0:
        return unroller.builder.apply(bits.TUPLE)
    if wires.ndim == 0:
        value: Value = wires.item()
        return value
    rows = [_packed(unroller, wires[index, ...]) for index in range(len(wires))]
    return unroller.builder.apply(bits.ARRAY, *rows)
