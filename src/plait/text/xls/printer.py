"""Prints a module of the bits dialect as an XLS package."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Mapping

from plait.dialects import bits
from plait.dialects.bits.layout import type_text
from plait.dialects.bits.names import Namespace
from plait.ir import Function, Module, Op, Value
from plait.text.xls.syntax import RESERVED, SYNTAX, Form, Keyword
from plait.text.xls.values import literal_text

# XLS reads `add.7` as the `add` whose id is 7, and ids are unique in a package.
_NUMBERED = re.compile(r"(\w+)\.([1-9]\d{0,8})")
_ESCAPES = {code: f"\\{code:03o}" for code in range(32)} | str.maketrans(
    {"\n": "\\n", "\t": "\\t", '"': '\\"', "\\": "\\\\"}
)


def print_xls(module: Module) -> str:
    files = module.attributes.get("files", {})
    numbered = _numbered_names(module)
    sections = [
        f"package {module.name}",
        "\n".join([f"file_number {number} {_quoted(path)}" for number, path in files.items()]),
        *("\n".join(_function_lines(f, numbered)) for f in module.functions.values()),
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def _numbered_names(module: Module) -> dict[Value, str]:
    """Names like `add.7` for ops with no name of the user's. An op keeps its number if it can."""
    numbers: dict[int, Op] = {}
    others = []
    for op in module.walk():
        found = _NUMBERED.fullmatch(op.result.name)
        if found and found[1] == bits.mnemonic(op.kind) and int(found[2]) not in numbers:
            numbers[int(found[2])] = op
        elif found or not op.result.name:
            others.append(op)
    numbers.update(zip(itertools.count(max(numbers, default=0) + 1), others))
    return {op.result: f"{bits.mnemonic(op.kind)}.{number}" for number, op in numbers.items()}


def _function_lines(function: Function, numbered: Mapping[Value, str]) -> Iterator[str]:
    body, namespace = function.body, Namespace(RESERVED)
    values = [*body.arguments, *(op.result for op in body.ops)]
    values.sort(key=lambda value: not namespace.is_free(value.name))  # `x_1` before `x.1`.
    names = {value: numbered.get(value) or namespace.claim(value.name) for value in values}
    (result,) = body.results

    def declared(value: Value) -> str:
        return f"{names[value]}: {type_text(value.type)}"

    yield from function.attributes.get("annotations", ())
    head = f"fn {function.name}({', '.join(map(declared, body.arguments))})"
    yield f"{'top ' * (function.visibility == 'public')}{head} -> {type_text(result.type)} {{"
    for op in body.ops:
        call = f"{bits.mnemonic(op.kind)}({', '.join(_arguments(op, names))})"
        yield f"  {'ret ' * (op.result is result)}{declared(op.result)} = {call}"
    if result.op is None:
        yield f"  ret {declared(result)} = param(name={names[result]})"
    yield "}"


def _arguments(op: Op, names: Mapping[Value, str]) -> Iterator[str]:
    syntax = SYNTAX[op.kind]
    operands = [names[operand] for operand in op.operands]
    yield from operands[: syntax.positional]
    listed = operands[syntax.positional :]
    default = listed.pop() if _has_default(op) else None
    for keyword in syntax.keywords:
        if keyword.form is Form.OPERANDS and (listed or keyword.required):
            yield f"{keyword.name}=[{', '.join(listed)}]"
        elif keyword.form is Form.OPERAND and default:
            yield f"{keyword.name}={default}"
        elif keyword.name in op.attributes:
            yield f"{keyword.name}={_attribute(op, keyword)}"
    if op.location and op.location.origin.startswith("[("):
        yield f"pos={op.location.origin}"


def _has_default(op: Op) -> bool:
    if op.kind is bits.SEL:
        return len(op.operands) - 1 < 1 << bits.width(op.operands[0])
    return op.kind is bits.PRIORITY_SEL


def _attribute(op: Op, keyword: Keyword) -> str:
    value = op[keyword.name]
    if keyword.form is Form.VALUE:
        return literal_text(value, op.result.type)
    if keyword.form is Form.FUNCTION:
        return str(value.name)
    return _quoted(value) if keyword.form is Form.STRING else str(value).lower()


def _quoted(text: str) -> str:
    return f'"{text.translate(_ESCAPES)}"'
