"""Reads the nodes of a function or a proc, checking each op as it is made."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from plait.dialects import bits
from plait.dialects.bits.calls import callee_name, check_call
from plait.dialects.bits.layout import type_text
from plait.dialects.bits.rules import BIT
from plait.errors import PlaitError
from plait.ir import Builder, Function, Op, OpDef, Region, SymbolRef, Type, Value, require
from plait.text.scanner import STRING, Scanner
from plait.text.xls.syntax import RESERVED, SYNTAX, ArgumentKind
from plait.text.xls.values import placeholder_count, read_type, read_value

T = TypeVar("T")

_NAME = re.compile(r"[A-Za-z_][\w.]*+", re.ASCII)
_KEYWORD = re.compile(r"(\w++)\s*+=", re.ASCII)
_STRING = re.compile(STRING)
_POSITIONS = re.compile(r"\[\s*+(?:\(\s*+\d++\s*+,\s*+\d++\s*+,\s*+\d++\s*+\)\s*+,?\s*+)*+]")

# Their operands do not settle their result's type.
_DECLARED = (
    *(bits.LITERAL, bits.UMUL, bits.SMUL, bits.UMULP, bits.SMULP),
    *(bits.INVOKE, bits.MAP, bits.RECEIVE),
)
_DEFAULTS: dict[OpDef, dict[str, Any]] = {
    bits.COUNTED_FOR: {"stride": 1},
    bits.RECEIVE: {"blocking": True},
}

# How to read the value of each keyword that may be given.
KeywordReaders = Mapping[str, Callable[[], Any]]


def unescaped(text: str) -> str:
    """What a string with C's escapes stands for. Raises `UnicodeError` unless that is UTF-8."""
    return text.encode().decode("unicode_escape").encode("latin-1").decode()


class BodyReader(Scanner):
    def __init__(self, text: str, filename: str) -> None:
        super().__init__(text, filename)
        self.functions: dict[str, Function] = {}  # Those read so far, which may be called.
        self.values: dict[str, Value] = {}  # Of the body being read.

    def function_body(self) -> Region:
        """From a function's parameters to its closing brace."""
        self.values = {}
        parameters = self.bracketed("(", self.parameter)
        self.expect("->")
        returned, builder, result = read_type(self), Builder(), None
        self.expect("{")
        while not self.peek("}"):
            start, returns = self.position, self.accept("ret")
            value = self.node(builder, self.function_node)
            if returns and result is not None:
                raise self.error("a function has only one `ret`", start)
            if returns:
                self.check_type("the function's result", returned, value, start)
                result = value
        if result is None:
            raise self.error("the function has no `ret`")
        self.expect("}")
        return Region(parameters, builder.ops, [result])

    def parameter(self) -> Value:
        start, name = self.position, self.name()
        self.expect(":")
        value = Value(read_type(self), name)
        if self.accept("id"):
            self.expect("=")
            self.integer()
        return self.define(name, value, start)

    def define(self, name: str, value: Value, start: int) -> Value:
        if self.values.setdefault(name, value) is not value:
            raise self.error(f"{name} is defined twice", start)
        return value

    def node(self, builder: Builder, operation: Callable[[Builder, Type, str], Value]) -> Value:
        """`name: type = ...`, where `operation` reads the rest."""
        start, builder.location, name = self.position, self.location(), self.name()
        self.expect(":")
        type = read_type(self)
        self.expect("=")
        try:
            value = operation(builder, type, name)
        except PlaitError as error:
            raise error.at(builder.location) from None
        self.check_type(name, type, value, start)
        return self.define(name, value, start)

    def function_node(self, builder: Builder, type: Type, name: str) -> Value:
        if self.accept("param"):
            return self.parameter_node()
        return self.op(builder, self.kind("function"), type, name)

    def op(self, builder: Builder, kind: OpDef, type: Type, name: str) -> Value:
        readers = {key.name: self.reader(key.kind, type) for key in SYNTAX[kind].keywords}
        operands, keywords = self.node_arguments(builder, readers)
        if kind in bits.TRANSFERS and "predicate" not in keywords:
            keywords["predicate"] = [builder.apply(bits.LITERAL, type=BIT, value=1)]
        return self.build(builder, kind, operands, keywords, type, name)

    def node_arguments(
        self, builder: Builder, readers: KeywordReaders
    ) -> tuple[list[Value], dict[str, Any]]:
        """A node's operands and keywords. Its `pos` joins the builder's location."""
        readers = {**readers, "id": self.integer, "pos": self.positions}
        operands, keywords = self.arguments(self.operand, readers)
        assert builder.location
        builder.location = builder.location._replace(origin=keywords.pop("pos", ""))
        return operands, keywords

    def parameter_node(self) -> Value:
        start = self.position
        readers: KeywordReaders = {"name": self.operand, "id": self.integer, "pos": self.positions}
        operands, keywords = self.arguments(self.operand, readers)
        value: Value | None = keywords.get("name")
        if operands or value is None or value.op is not None:
            raise self.error("param takes the name of a parameter", start)
        return value

    def kind(self, holder: str) -> OpDef:
        start, name = self.position, self.match(_NAME, "an op")[0]
        if (kind := bits.OPS.get(f"bits.{name}")) is None:
            raise self.error(f"{name[:40]} is not an op that a {holder} can hold", start)
        return kind

    def arguments(
        self, item: Callable[[], T], readers: KeywordReaders
    ) -> tuple[list[T], dict[str, Any]]:
        """In parentheses, any number of items and then any of the keywords."""
        items: list[T] = []
        keywords: dict[str, Any] = {}

        def argument() -> None:
            start = self.position
            if (keyword := self.accept_match(_KEYWORD)) is None:
                if keywords:
                    raise self.expected("a keyword argument")
                items.append(item())
            elif keyword[1] in keywords:
                raise self.error(f"{keyword[1]} is given twice", start)
            elif keyword[1] not in readers:
                raise self.error(f"expected {' or '.join(readers)}, not {keyword[1][:40]}", start)
            else:
                keywords[keyword[1]] = readers[keyword[1]]()

        self.bracketed("(", argument)
        return items, keywords

    def reader(self, kind: ArgumentKind, type: Type) -> Callable[[], Any]:
        return {
            ArgumentKind.INTEGER: self.integer,
            ArgumentKind.BOOLEAN: self.boolean,
            ArgumentKind.STRING: self.quoted,
            ArgumentKind.FUNCTION: self.callee,
            ArgumentKind.NAME: self.name,
            ArgumentKind.VALUE: lambda: read_value(self, type),
            ArgumentKind.OPERAND: lambda: [self.operand()],
            ArgumentKind.OPERANDS: lambda: self.bracketed("[", self.operand),
        }[kind]

    def build(
        self,
        builder: Builder,
        kind: OpDef,
        operands: list[Value],
        keywords: dict[str, Any],
        type: Type,
        name: str,
    ) -> Value:
        syntax = SYNTAX[kind]
        if syntax.positional not in (None, len(operands)):
            raise PlaitError(f"{kind}: {syntax.positional} operands come before its keywords")
        attributes = dict(_DEFAULTS.get(kind, ()))
        for keyword in syntax.keywords:
            if keyword.name not in keywords:
                require(not keyword.required, f"{kind}: it needs {keyword.name}=")
            elif keyword.kind in (ArgumentKind.OPERAND, ArgumentKind.OPERANDS):
                operands += keywords[keyword.name]
            else:
                attributes[keyword.name] = keywords[keyword.name]
        types = [type] if kind in _DECLARED else None
        (value,) = builder.create(kind, operands, attributes, types=types, names=[name])
        self.check(builder.ops[-1], keywords)
        return value

    def check(self, op: Op, keywords: dict[str, Any]) -> None:
        """What a type rule cannot see."""
        if op.kind in bits.CALLS:
            check_call(op, self.functions[callee_name(op)])
        elif op.kind is bits.SEL:
            covered = len(keywords["cases"]) == 1 << bits.width(op.operands[0])
            message = "it has a default exactly when the selector can pass the last case"
            require(covered != ("default" in keywords), f"{op.kind}: {message}")
        elif op.kind is bits.TRACE:
            fits = placeholder_count(op["format"]) == len(keywords["data_operands"])
            require(fits, f"{op.kind}: its format needs one placeholder for each data operand")

    def check_type(self, what: str, declared: Type, value: Value, start: int) -> None:
        if value.type != declared:
            message = f"{what} is declared as {type_text(declared)}, but is {type_text(value.type)}"
            raise self.error(message, start)

    def name(self) -> str:
        start, name = self.position, self.match(_NAME, "a name")[0]
        if name in RESERVED:
            raise self.error(f"expected a name, but {name} is reserved", start)
        return name

    def operand(self) -> Value:
        start, name = self.position, self.name()
        if name not in self.values:
            raise self.error(f"{name[:40]} is not defined before this use", start)
        return self.values[name]

    def callee(self) -> SymbolRef:
        start, name = self.position, self.name()
        if name not in self.functions:
            raise self.error(f"no function named {name[:40]} is defined before this use", start)
        return SymbolRef(name)

    def positions(self) -> str:
        return "".join(self.match(_POSITIONS, "a list of (file, line, column)")[0].split())

    def quoted(self) -> str:
        """A string with C's escapes."""
        start, body = self.position, self.match(_STRING, "a string that ends on its line")[0][1:-1]
        try:
            return unescaped(body)
        except UnicodeError:
            raise self.error("this string has an escape that is not UTF-8", start) from None
