"""Describes an op as plain data, for a program that must have Python run it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from plait.backend.image import ArraySpec, HostCall
from plait.backend.kernel.plan import Library
from plait.errors import Location
from plait.ir import Builder, Function, Module, Op, Rebuilder, Region, Value
from plait.opt.dead_code import remove_dead_functions


def array_spec(value: Value) -> ArraySpec:
    return ArraySpec(value.shape, value.tensor.element.name)


def describe_call(
    call: Library, slots: Sequence[int], module: Module, has_routine: bool
) -> HostCall:
    """An op that `has_routine` is run from its name and options, and any other from its text."""
    op, inputs = call.op, call.inputs
    arrays = tuple(map(array_spec, inputs + call.outputs))
    options = tuple([item for item in op.attributes.items() if _is_plain(item)])
    text = "" if has_routine else _module_text(op, module)
    return HostCall(op.kind.name, tuple(slots), arrays, len(inputs), options, text, op.location)


def read_module(text: str, location: Location | None) -> Module:
    """The module that a `HostCall` holds, whose entry has just the op. Errors name `location`."""
    from plait.text import parse

    return _placed(parse(text), location)


def _is_plain(value: object) -> bool:
    return all(map(_is_plain, value)) if type(value) is tuple else type(value) in (bool, int, str)


def _module_text(op: Op, module: Module) -> str:
    """The op as a module's only public function, with the functions that it calls."""
    from plait.text import print_mlir

    entry = module.entry()
    alone = Function(entry.name, Region(dict.fromkeys(op.inputs()), [op], op.results), "public")
    others = [replace(f, visibility="private") for f in module.functions.values() if f is not entry]
    whole = Module({f.name: f for f in (alone, *others)}, default_entry=entry.name)
    return print_mlir(_placed(remove_dead_functions(whole), None))


def _placed(module: Module, location: Location | None) -> Module:
    class Placer(Rebuilder[Builder]):
        def visit(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
            regions = tuple(map(self.region, op.regions))
            placed = Op(op.kind, operands, op.types, op.attributes, regions, location)
            return self.builder.append(placed)

    functions = module.map_bodies(Placer(Builder()).region).functions.values()
    return module.with_functions(replace(function, location=location) for function in functions)
