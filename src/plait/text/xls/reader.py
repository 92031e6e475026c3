"""Reads a package of XLS IR, checking each op as it is made."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from plait.dialects import bits
from plait.dialects.bits.calls import callee_name, check_call
from plait.dialects.bits.layout import type_text
from plait.errors import Location, PlaitError
from plait.ir import Builder, Function, Module, Op, OpDef, Region, SymbolRef, Type, Value, require
from plait.text.scanner import MAX_NESTING, STRING, Scanner
from plait.text.xls.printer import print_xls
from plait.text.xls.syntax import RESERVED, SYNTAX, Form
from plait.text.xls.values import placeholder_count, read_type, read_value

_NAME = re.compile(r"[A-Za-z_][\w.]*+", re.ASCII)
_KEYWORD = re.compile(r"(\w++)\s*+=", re.ASCII)
_STRING = re.compile(STRING)
_POSITIONS = re.compile(r"\[\s*+(?:\(\s*+\d++\s*+,\s*+\d++\s*+,\s*+\d++\s*+\)\s*+,?\s*+)*+]")
_ANNOTATION = re.compile(rf'#\[(?:"""(?s:\\.|[^\\])*?"""|{STRING}|`[^`\n]*+`|[^]"`])*+]')
_NOT_FUNCTIONS = re.compile(r"(?:scheduled_)?(?:proc|block)\b|chan\b|scheduled_fn\b")

# Their operands do not settle their result's type.
_DECLARED = (bits.LITERAL, bits.UMUL, bits.SMUL, bits.UMULP, bits.SMULP, bits.INVOKE, bits.MAP)


def parse_xls(text: str, filename: str = "<text>") -> Module:
    """Read and verify a package of functions.

    The `top` function is public and the others private; with no `top`, all are left unmarked.
    """
    return _PackageReader(text, filename).package()


class _PackageReader(Scanner):
    def __init__(self, text: str, filename: str) -> None:
        super().__init__(text, filename)
        self.functions: dict[str, Function] = {}
        self.call_depths: dict[str, int] = {}
        self.top: str | None = None
        self.values: dict[str, Value] = {}  # Of the function being read.

    def package(self) -> Module:
        name = self.name() if self.accept("package") else "main"
        files = {}
        while not self.at_end():
            if self.accept("file_number"):
                number = self.integer()
                files[number] = self.quoted()
            else:
                self.function()
        functions = {
            name: replace(function, visibility="public" if name == self.top else "private")
            for name, function in self.functions.items()
        }
        return Module(
            functions if self.top else self.functions,
            name=name,
            attributes={"files": files},
            default_entry=self.top or "main",
            syntax="xls",
            printer=print_xls,
            location=Location(self.filename),
        )

    def function(self) -> None:
        annotations = []
        while self.peek("#"):
            annotation = self.match(_ANNOTATION, "an attribute, such as #[name(value)]")
            annotations.append(annotation[0].replace("\r\n", "\n"))
        location, is_top = self.location(), self.accept("top")
        if other := self.accept_match(_NOT_FUNCTIONS):
            message = f"{other[0]} {self.name()} is not a function, and plait reads only functions"
            raise PlaitError(message, location)
        self.expect("fn")
        name = self.name()
        if name in self.functions:
            raise PlaitError(f"the function {name} is defined twice", location)
        if is_top and self.top:
            raise PlaitError(f"{self.top} and {name} cannot both be top", location)
        body = self.body()
        callees = [callee_name(op) for op in body.ops if op.kind in bits.CALLS]
        self.call_depths[name] = 1 + max((self.call_depths[c] for c in callees), default=0)
        if self.call_depths[name] > MAX_NESTING:
            raise PlaitError(f"calls nest deeper than the limit of {MAX_NESTING}", location)
        self.top = name if is_top else self.top
        attributes = {"annotations": tuple(annotations)}
        self.functions[name] = Function(name, body, attributes=attributes, location=location)

    def body(self) -> Region:
        self.values = {}
        parameters = self.bracketed("(", self.parameter)
        self.expect("->")
        returned, builder, result = read_type(self), Builder(), None
        self.expect("{")
        while not self.peek("}"):
            start, returns = self.position, self.accept("ret")
            value = self.node(builder)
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
        return self.define(value, start)

    def define(self, value: Value, start: int) -> Value:
        if self.values.setdefault(value.name, value) is not value:
            raise self.error(f"{value.name} is defined twice", start)
        return value

    def node(self, builder: Builder) -> Value:
        start, location, name = self.position, self.location(), self.name()
        self.expect(":")
        type = read_type(self)
        self.expect("=")
        if self.accept("param"):
            value = self.parameter_node()
        else:
            kind = self.kind()
            forms = {key.name: self.reader(key.form, type) for key in SYNTAX[kind].keywords}
            operands, keywords = self.arguments(forms)
            builder.location = location._replace(origin=keywords.pop("pos", ""))
            try:
                value = self.build(builder, kind, operands, keywords, type, name)
            except PlaitError as error:
                raise error.at(location) from None
        self.check_type(name, type, value, start)
        return self.define(value, start)

    def parameter_node(self) -> Value:
        start = self.position
        operands, keywords = self.arguments({"name": self.operand})
        value: Value | None = keywords.get("name")
        if operands or value is None or value.op is not None:
            raise self.error("param takes the name of a parameter", start)
        return value

    def kind(self) -> OpDef:
        start, name = self.position, self.match(_NAME, "an op")[0]
        if (kind := bits.OPS.get(f"bits.{name}")) is None:
            raise self.error(f"{name[:40]} is not an op that a function can hold", start)
        return kind

    def arguments(self, forms: dict[str, Callable[[], Any]]) -> tuple[list[Value], dict[str, Any]]:
        forms |= {"id": self.integer, "pos": self.positions}
        operands: list[Value] = []
        keywords: dict[str, Any] = {}

        def argument() -> None:
            start = self.position
            if (keyword := self.accept_match(_KEYWORD)) is None:
                if keywords:
                    raise self.expected("a keyword argument")
                operands.append(self.operand())
            elif keyword[1] in keywords:
                raise self.error(f"{keyword[1]} is given twice", start)
            elif keyword[1] not in forms:
                raise self.error(f"expected {' or '.join(forms)}, not {keyword[1][:40]}", start)
            else:
                keywords[keyword[1]] = forms[keyword[1]]()

        self.bracketed("(", argument)
        return operands, keywords

    def reader(self, form: Form, type: Type) -> Callable[[], Any]:
        return {
            Form.INTEGER: self.integer,
            Form.BOOLEAN: self.boolean,
            Form.STRING: self.quoted,
            Form.FUNCTION: self.callee,
            Form.VALUE: lambda: read_value(self, type),
            Form.OPERAND: lambda: [self.operand()],
            Form.OPERANDS: lambda: self.bracketed("[", self.operand),
        }[form]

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
        attributes = {"stride": 1} if kind is bits.COUNTED_FOR else {}
        for keyword in syntax.keywords:
            if keyword.name not in keywords:
                require(not keyword.required, f"{kind}: it needs {keyword.name}=")
            elif keyword.form in (Form.OPERAND, Form.OPERANDS):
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
            return body.encode().decode("unicode_escape").encode("latin-1").decode()
        except UnicodeError:
            raise self.error("this string has an escape that is not UTF-8", start) from None
