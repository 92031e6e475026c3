"""The syntax of `func.call`. Functions and returns belong to the reader and printer themselves."""

from __future__ import annotations

from plait.dialects import func
from plait.ir import Op, SymbolRef
from plait.text.attribute_printer import optional_attributes_text, symbol_text
from plait.text.op_reader import Reader
from plait.text.printer import Printer
from plait.text.syntax import Dialect, OpSyntax, Parts


def _read_call(reader: Reader) -> Parts:
    callee = SymbolRef(reader.symbol())
    operands = reader.bracketed("(", reader.value)
    attributes = reader.optional_attributes() | {"callee": callee}
    return Parts(operands, attributes, reader.signature(operands))


def _write_call(printer: Printer, op: Op) -> str:
    call = f"{symbol_text(op['callee'].name)}({printer.values(op.operands)})"
    attributes = optional_attributes_text(op.attributes, without=["callee"])
    return f" {call}{attributes}{printer.signature(op)}"


DIALECT = Dialect(func.OPS, {func.CALL: OpSyntax(_read_call, _write_call)})
