"""The pretty forms of CHLO's ops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from plait.dialects import chlo
from plait.ir import Op, Trait, Type, Value
from plait.text import hlo_attributes
from plait.text.hlo_forms import OPERANDS, Head, Types, clause_value, form, syntax_table
from plait.text.op_reader import Reader
from plait.text.printer import Printer
from plait.text.stablehlo import CONSTANT_FORM
from plait.text.syntax import Dialect, OpSyntax, Parts


def _read_arrow(reader: Reader, operands: Sequence[Value]) -> Sequence[Type]:
    """`: operand types -> result types`, with no parentheses around the operands'."""
    reader.operand_types(operands)
    reader.expect("->")
    return reader.result_types()


def _write_arrow(printer: Printer, op: Op) -> str:
    results = printer.types(op.results)
    results = results if len(op.results) == 1 else f"({results})"
    return f"{printer.operand_types(op.operands)} -> {results}"


def _read_top_k(reader: Reader) -> tuple[list[Value], dict[str, Any]]:
    reader.expect("(")
    operand = reader.value()
    attributes = _read_settings(reader)
    reader.expect(")")
    return [operand], attributes


def _read_settings(reader: Reader) -> dict[str, Any]:
    """Any number of `, name = value`."""
    settings = {}
    while reader.accept(","):
        name = reader.word()
        reader.expect("=")
        settings[name] = clause_value(reader)
    return settings


def _write_top_k(printer: Printer, op: Op) -> str:
    return f"({printer.values(op.operands)}, k = {op['k']})"


def _read_scan(reader: Reader) -> Parts:
    inputs = reader.bracketed("(", reader.value)
    reader.expect("inits")
    initials = reader.bracketed("(", reader.value)
    reader.expect("dimension", "=")
    attributes: dict[str, Any] = {"dimension": reader.integer()}
    attributes["operandSegmentSizes"] = len(inputs), len(initials)
    attributes |= reader.dictionary() if reader.accept("attributes") else {}
    body = reader.region()
    return Parts(inputs + initials, attributes, reader.signature(inputs + initials), [body])


_ARROW = Types(_read_arrow, _write_arrow)
_ELEMENTWISE = [kind for kind in chlo.OPS.values() if Trait.ELEMENTWISE in kind.traits]

_FORMS = {
    **dict.fromkeys(_ELEMENTWISE, form(OPERANDS, _ARROW)),
    **dict.fromkeys(chlo.PLAIN_OPS, form()),
    chlo.CONSTANT: CONSTANT_FORM,
    chlo.SCAN: OpSyntax(_read_scan),
    chlo.TOP_K: form(Head(_read_top_k, _write_top_k, ("k",)), _ARROW),
}

DIALECT = Dialect(
    chlo.OPS,
    syntax_table(chlo.OPS, _FORMS),
    attribute_readers={"ragged_dot": hlo_attributes.RAGGED_DOT.read},
    refused=chlo.REFUSED,
)
