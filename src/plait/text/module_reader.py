"""Reads a whole MLIR file: aliases, the module, its functions and its other symbols."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import Any

from plait.errors import Location, PlaitError
from plait.ir import Attributes, Function, FunctionType, Module, Op, Region, Type, Value
from plait.ir.verifier import verify_references
from plait.text.attribute_reader import ALIAS_NAME
from plait.text.call_graph import verify_calls
from plait.text.op_reader import FUNCTION_SCOPE, Argument, Reader, new_argument
from plait.text.printer import print_mlir
from plait.text.syntax import Trivia, syntax_of

_NAME_LOCATION = re.compile(r'"([^"]+)"(?:\(.*\))?')
_VISIBILITY = re.compile(r"(?:public|private|nested)\b")
_EMPTY_REGION = re.compile(r"\{\s*\}")
_MODULE = re.compile(r'(?:builtin\.)?module\b(?!\.)|"builtin\.module"')


class ModuleReader(Reader):
    def __init__(self, text: str, filename: str) -> None:
        super().__init__(text, filename)
        self._members_by_name: dict[str, Function | Op] = {}

    def module(self) -> Module:
        """The verified module. A file of bare functions is one too."""
        self._skip_to_ops()
        location, attributes = Location(self.filename), {}
        if found := self.accept_match(_MODULE):
            location = self.location(found.start())
            attributes = self._generic_module() if '"' in found[0] else self._pretty_module()
            location = location._replace(origin=self.origin())
            self._skip_to_ops()
            if not self.at_end():
                raise self.expected("the end of the text, after the module")
        while not self.at_end():
            self._member()
            self._skip_to_ops()
        members = self._members_by_name
        self.trivia.symbol_order = list(members)
        module = Module(
            {name: member for name, member in members.items() if isinstance(member, Function)},
            {name: member for name, member in members.items() if isinstance(member, Op)},
            name=_take(attributes, "sym_name", str, location, ""),
            attributes=attributes,
            printer=functools.partial(print_mlir, trivia=self.trivia),
            location=location,
        )
        self._verify(module)
        return module

    def _verify(self, module: Module) -> None:
        verify_references(module)
        verify_calls(module)
        for dialect in self.dialects.values():
            if dialect.verify is not None:
                dialect.verify(module)

    def _skip_to_ops(self) -> None:
        """Read the aliases here, and pass the resources, which constants look up themselves."""
        while True:
            if alias := self.accept_match(ALIAS_NAME):
                self.expect("=")
                if origin := self.origin():
                    self.trivia.location_aliases[alias[0]] = origin
                else:
                    self.define_alias(alias[0])
            elif self.peek("{-#"):
                end = self.text.find("#-}", self.position)
                if end < 0:
                    raise self.error("the text ends inside these resources")
                self.advance_to(end + len("#-}"))
            else:
                return

    def _pretty_module(self) -> dict[str, Any]:
        name = {"sym_name": self.symbol()} if self.peek("@") else {}
        attributes = self.dictionary() if self.accept("attributes") else {}
        self._members()
        return name | attributes

    def _generic_module(self) -> dict[str, Any]:
        self.expect("(", ")")
        attributes = self.properties()
        self.expect("(")
        self._members()
        self.expect(")")
        attributes |= self.optional_attributes()
        self.signature(())
        return attributes

    def _members(self) -> None:
        self.expect("{")
        if self.accept("^"):
            self.word()
            self.expect(":")
        while not self.accept("}"):
            self._member()

    def _member(self) -> None:
        location = self.location()
        member: Function | Op
        if self.accept("func.func"):
            member = self._pretty_function(location)
        elif self.accept('"func.func"'):
            member = self._generic_function(location)
        elif _MODULE.match(self.text, self.position):
            raise self.error("a file must hold only one module")
        else:
            member = self.op()
        name = member.name if isinstance(member, Function) else _symbol_name(member, location)
        if name in self._members_by_name:
            raise PlaitError(f"@{name} is defined twice", location)
        self._members_by_name[name] = member

    def _pretty_function(self, location: Location) -> Function:
        visibility = self.accept_match(_VISIBILITY)
        name = self.symbol()
        arguments = self.bracketed("(", self._function_argument)
        results = self._function_results() if self.accept("->") else []
        attributes = self.dictionary() if self.accept("attributes") else {}
        body = None
        if self.peek("{") and not self.peek("{-#"):
            self.scope = FUNCTION_SCOPE
            body = self.region([argument for argument, _ in arguments])
        type = FunctionType(
            tuple([argument.value.type for argument, _ in arguments]),
            tuple([type for type, _ in results]),
        )
        return Function(
            name,
            _checked_body(name, type, body, location),
            visibility[0] if visibility else "",
            attributes,
            _by_position([entries for _, entries in arguments]),
            _by_position([entries for _, entries in results]),
            location._replace(origin=self.origin()),
            is_declaration=body is None,
        )

    def _function_argument(self) -> tuple[Argument, Attributes]:
        start, name = self.position, f"%{self.position}"  # A declaration names no arguments.
        if self.peek("%"):
            name = self.value_name()
            self.expect(":")
        argument, attributes = new_argument(name, self.type(), start), self.optional_attributes()
        self.argument_origin(argument)
        return argument, attributes

    def _function_results(self) -> list[tuple[Type, Attributes]]:
        if self.peek("("):
            return self.bracketed("(", lambda: (self.type(), self.optional_attributes()))
        return [(self.type(), {})]

    def _generic_function(self, location: Location) -> Function:
        self.expect("(", ")")
        attributes = self.properties()
        self.expect("(")
        self.scope = FUNCTION_SCOPE
        body = None if self.accept_match(_EMPTY_REGION) else self.region()
        self.expect(")")
        attributes |= self.optional_attributes()
        self.signature(())
        name = _take(attributes, "sym_name", str, location)
        type = _take(attributes, "function_type", FunctionType, location)
        visibility = _take(attributes, "sym_visibility", str, location, "")
        if visibility and not _VISIBILITY.fullmatch(visibility):
            raise PlaitError(f"@{name} must be public, private or nested", location)
        return Function(
            name,
            _checked_body(name, type, body, location),
            visibility,
            attributes,
            _take_dictionaries(attributes, "arg_attrs", len(type.arguments), location),
            _take_dictionaries(attributes, "res_attrs", len(type.results), location),
            location._replace(origin=self.origin()),
            is_declaration=body is None,
        )


def argument_names(module: Module, function: Function) -> list[str]:
    """What the text calls each argument: the name in its location, as JAX writes it, or its own."""
    trivia: Trivia = getattr(module.printer, "keywords", {}).get("trivia") or Trivia()
    names = []
    for argument in function.body.arguments:
        origin = trivia.argument_origins.get(argument, "")
        named = _NAME_LOCATION.fullmatch(trivia.location_aliases.get(origin, origin))
        names.append(named[1] if named else argument.name)
    return names


def _symbol_name(op: Op, location: Location) -> Any:
    if not syntax_of(op.kind).is_symbol:
        raise PlaitError(f"{op.kind} must stand inside a function", location)
    return _take(dict(op.attributes), "sym_name", str, location)


def _checked_body(name: str, type: FunctionType, body: Region | None, location: Location) -> Region:
    """The body, if it has the function's type. A declaration gets one that only carries types."""
    if body is None:
        return Region(map(Value, type.arguments), (), map(Value, type.results))
    if body.type != type:
        raise PlaitError(f"@{name} is declared as {type}, but its body is {body.type}", location)
    return body


def _take(
    attributes: dict[str, Any], name: str, kind: type, location: Location, default: Any = None
) -> Any:
    value = attributes.pop(name, default)
    if not isinstance(value, kind):
        raise PlaitError(f"the attribute {name} is missing, or is of the wrong kind", location)
    return value


def _take_dictionaries(
    attributes: dict[str, Any], name: str, count: int, location: Location
) -> dict[int, Attributes]:
    entries = _take(attributes, name, tuple, location, ({},) * count)
    if len(entries) != count or not all(isinstance(entry, dict) for entry in entries):
        raise PlaitError(f"{name} must be a list of {count} dictionaries", location)
    return _by_position(entries)


def _by_position(entries: Sequence[Attributes]) -> dict[int, Attributes]:
    return {index: entry for index, entry in enumerate(entries) if entry}
