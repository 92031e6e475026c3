"""Fills in the template that instantiates a foreign function's Verilog module.

The template is XLS's: `{fn}` is the instance's name, `{x}` a parameter, `{return}` the result,
`{x.0.1}` or `{return.1}` a member of a tuple, and `{{` and `}}` are braces. The rest is the
designer's own Verilog, and is copied.
"""

from __future__ import annotations

import re
import textwrap
from collections.abc import Sequence

from plait.dialects.bits.layout import bit_count, offset_of
from plait.errors import PlaitError
from plait.hardware.verilog.syntax import bits_of
from plait.ir import Function, TupleType, Type

_PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([^{}]*)\}|[{}]")


def instantiate(function: Function, instance: str, arguments: Sequence[str], result: str) -> str:
    """The statement, given the names of the instance and of the wires that it is to join."""
    parameters = zip(function.body.arguments, arguments, strict=True)
    signals = {parameter.name: (name, parameter.type) for parameter, name in parameters}
    signals["return"] = result, function.type.results[0]

    def refuse(cause: str) -> PlaitError:
        return PlaitError(f"the Verilog template of {function.name} {cause}", function.location)

    def fill(found: re.Match[str]) -> str:
        if found[0] in ("{{", "}}"):
            return found[0][0]
        if found[1] is None:
            raise refuse(f"has a {found[0]} with no partner")
        if found[1] == "fn":
            return instance
        name, *path = found[1].split(".")
        if name not in signals or (wires := _member(*signals[name], path)) is None:
            raise refuse(f"has {found[0][:40]!r}, which names no bits of a parameter or the result")
        return wires

    template: str = function.attributes["foreign"]
    if not re.search(r"\{return[.}]", template):
        raise refuse("never connects {return}")
    statement = _PLACEHOLDER.sub(fill, textwrap.dedent(template)).strip()
    if re.search(r";\s*(//.*)?\Z", statement):
        return statement
    return statement + ("\n;" if "//" in statement.rpartition("\n")[2] else ";")


def _member(signal: str, whole: Type, path: Sequence[str]) -> str | None:
    type, offset = whole, 0
    for step in path:
        if not isinstance(type, TupleType) or step not in map(str, range(len(type.members))):
            return None
        type, offset = type.members[int(step)], offset + offset_of(type, int(step))
    return bits_of(signal, bit_count(whole), offset, bit_count(type)) if bit_count(type) else None
