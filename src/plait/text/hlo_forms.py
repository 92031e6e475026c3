"""The shape that most pretty StableHLO and CHLO ops share: `HEAD {attributes} : TYPES`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from plait.ir import Op, OpDef, Type, Value
from plait.text.attribute_printer import listed, optional_attributes_text
from plait.text.hlo_attributes import decode, encode, plain_text, written
from plait.text.op_reader import Reader
from plait.text.printer import Printer
from plait.text.syntax import GENERIC, OpSyntax, Parts


class Head(NamedTuple):
    """The operands, and the attributes that have a place of their own."""

    read: Callable[[Reader], tuple[Sequence[Value], dict[str, Any]]]
    write: Callable[[Printer, Op], str]
    attributes: tuple[str, ...] = ()


class Types(NamedTuple):
    """What follows the attributes. Reading gives the result types."""

    read: Callable[[Reader, Sequence[Value]], Sequence[Type]]
    write: Callable[[Printer, Op], str]


OPERANDS = Head(lambda reader: (reader.values(), {}), lambda p, op: p.values(op.operands))
SIGNATURE = Types(Reader.signature, Printer.signature)
SHARED_TYPE = Types(Reader.shared_type, Printer.shared_type)


def form(head: Head = OPERANDS, types: Types = SIGNATURE) -> OpSyntax:
    def read(reader: Reader) -> Parts:
        operands, attributes = head.read(reader)
        if reader.peek("{"):
            attributes = reader.dictionary() | attributes
        return Parts(operands, attributes, types.read(reader, operands))

    def write(printer: Printer, op: Op) -> str:
        text = head.write(printer, op)
        space = " " if text and not text.startswith("(") else ""
        return space + text + other_attributes(op, head.attributes) + types.write(printer, op)

    return OpSyntax(read, write)


def other_attributes(op: Op, without: Sequence[str] = ()) -> str:
    """The dictionary of those that the op's pretty form has no place for."""
    if all(name in without for name in op.attributes):
        return ""
    known, others = encode(op, without)
    return optional_attributes_text(known | others)


def clauses(**attributes: str) -> Head:
    """Operands and then `keyword = value` for each attribute, as in `%x, dims = [1, 0]`."""

    def read(reader: Reader) -> tuple[list[Value], dict[str, Any]]:
        operands, values = reader.values(), dict[str, Any]()
        for keyword, name in attributes.items():
            if (operands or values) and not reader.accept(","):
                break  # If the attribute has no default, the type rule asks for it.
            reader.expect(keyword, "=")
            values[name] = clause_value(reader)
        return operands, values

    def write(printer: Printer, op: Op) -> str:
        given = written(op)
        texts = [
            f"{key} = {_clause_text(op[name])}" for key, name in attributes.items() if name in given
        ]
        return listed([*map(printer.value, op.operands), *texts])

    return Head(read, write, tuple(attributes.values()))


def clause_value(reader: Reader) -> Any:
    if (integers := reader.accept_integers()) is not None:
        return integers
    if reader.peek("["):
        return tuple(reader.bracketed("[", lambda: clause_value(reader)))
    if reader.peek('"'):
        return reader.string()
    if reader.peek(("true", "false")):
        return reader.boolean()
    return reader.integer() if reader.peek(tuple("-0123456789")) else reader.word()


def _clause_text(value: Any) -> str:
    """An enumeration's case is bare, and any other string is quoted."""
    return value if isinstance(value, str) and value.isidentifier() else plain_text(value)


def syntax_table(
    ops: Mapping[str, OpDef], forms: Mapping[OpDef, OpSyntax]
) -> dict[OpDef, OpSyntax]:
    """The syntax of every op: its pretty form if it has one, and how to convert its attributes."""
    return {
        kind: replace(
            forms.get(kind, GENERIC), decode=functools.partial(decode, kind), encode=encode
        )
        for kind in ops.values()
    }
