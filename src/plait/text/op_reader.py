"""Reads ops and regions, and keeps the names of values. Dialects read their own syntax with it."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from plait.errors import Location, PlaitError
from plait.ir import Attributes, Op, OpDef, Region, Signature, Trait, Type, Value
from plait.ir.builder import result_types
from plait.text.attribute_reader import AttributeReader
from plait.text.precedents import Precedent, Precedents
from plait.text.scanner import SPACE
from plait.text.syntax import Parts, Terminator, Trivia, syntax_of

_NAME = r"%[\w$.-]++"
_VALUE_NAME = re.compile(_NAME, re.ASCII)
_USE = rf"{_NAME}(?:#\d++)?"
_VALUE_USE = re.compile(f"({_USE})", re.ASCII)
_VALUE_LIST = re.compile(f"{_USE}(?:{SPACE},{SPACE}{_USE})*+", re.ASCII)
_USE_OR_COMMENT = re.compile(f"({_USE})|//.*", re.ASCII)
_SINGLE_RESULT = re.compile(f"({_NAME}) =", re.ASCII)
_OP_NAME = re.compile(r'"([\w$.-]+)"|([A-Za-z_][\w$.-]*)', re.ASCII)
_TERMINATOR = re.compile(r'"?(?:\w+\.)?return\b')
_BLOCK_LABEL = re.compile(r"\^[\w$.-]+")
_ALIASED_LOCATION = re.compile(r"loc\((#\w+)\)")
# A short line that defines one value, and that the next line does not continue.
_WHOLE_LINE = re.compile(rf'({_NAME}) = ([^\r\n]{{1,1000}}+)(?=\r?\n\s*+(?!loc)[%"\w])', re.ASCII)
_LOCATION_SUFFIX = " loc(#"


class ValueScope(NamedTuple):
    """What an op asks of its regions."""

    terminator: str
    is_isolated: bool


FUNCTION_SCOPE = ValueScope("func.return", is_isolated=True)


class Argument(NamedTuple):
    """A region's argument, read before the region opens."""

    name: str
    value: Value
    position: int


class _Spelling(NamedTuple):
    """What an op's name, bare or in quotes, says about how to read the rest."""

    kind: OpDef
    read: Callable[[Reader], Parts]
    decode: Callable[[Parts], Attributes]
    scope: ValueScope


class Reader(AttributeReader):
    def __init__(self, text: str, filename: str) -> None:
        super().__init__(text, filename)
        self.trivia = Trivia()
        self.scope = FUNCTION_SCOPE
        self._values: dict[str, Value] = {}  # In order of definition, so a region can pop its own.
        self._spellings: dict[str, _Spelling] = {}
        self._precedents = Precedents()

    # Values.

    def value(self) -> Value:
        start = self.position
        return self._named(self.match(_VALUE_USE, "a value")[0], start)

    def _named(self, name: str, start: int) -> Value:
        value = self._values.get(name) or self._values.get(name.removesuffix("#0"))
        if value is None:
            raise self.error(f"{name} is not defined here", start)
        return value

    def values(self) -> list[Value]:
        """Any number of values. A comma that something else follows is left unread."""
        start, found = self.position, self.accept_match(_VALUE_LIST)
        if found is None:
            return []
        try:
            return [self._values[name] for name in found[0].split(", ")]
        except KeyError:  # The spacing is unusual, or a name needs a closer look.
            uses = _USE_OR_COMMENT.finditer(self.text, start, found.end())
            return [self._named(use[1], use.start()) for use in uses if use[1]]

    def check_types(self, values: Sequence[Value], types: Sequence[Type], start: int) -> None:
        """Insist that the values have the types that were written for them at `start`."""
        if len(values) != len(types):
            raise self.error(f"there are {len(types)} types for {len(values)} operands", start)
        for index, (value, type) in enumerate(zip(values, types, strict=True)):
            if value.type is not type and value.type != type:
                message = f"operand {index} is written as {type}, but it is a {value.type}"
                raise self.error(message, start)

    def signature(self, operands: Sequence[Value]) -> tuple[Type, ...]:
        """Read `: (operand types) -> result types`, check the first and give the second."""
        self.expect(":")
        return self.checked_function_type(operands)

    def checked_function_type(self, operands: Sequence[Value]) -> tuple[Type, ...]:
        start, type = self.position, self.function_type()
        self.check_types(operands, type.arguments, start)
        return type.results

    def shared_type(self, operands: Sequence[Value]) -> tuple[Type, ...]:
        """Read `: type` for the operands and the one result alike, or else a whole signature."""
        self.expect(":")
        if self.peek("("):
            return self.checked_function_type(operands)
        start, type = self.position, self.type()
        self.check_types(operands, [type] * len(operands), start)
        return (type,)

    def operand_types(self, operands: Sequence[Value]) -> tuple[Type, ...]:
        """Read `: type, type`, with one for each operand. With no operands there is nothing."""
        if not operands:
            return ()
        self.expect(":")
        start, types = self.position, self.types()
        self.check_types(operands, types, start)
        return types

    def value_name(self) -> str:
        return self.match(_VALUE_NAME, "the name of a value")[0]

    def argument(self) -> Argument:
        """`%name: type`, and its location."""
        start, name = self.position, self.value_name()
        self.expect(":")
        argument = new_argument(name, self.type(), start)
        self.argument_origin(argument)
        return argument

    def argument_origin(self, argument: Argument) -> None:
        if origin := self.origin():
            self.trivia.argument_origins[argument.value] = origin

    def arguments(self) -> list[Argument]:
        """`(%a: type, %b: type)`."""
        return self.bracketed("(", self.argument)

    def _define(self, name: str, value: Value, position: int) -> None:
        if self._values.setdefault(name, value) is not value:
            raise self.error(f"{name} is defined twice", position)

    def origin(self) -> str:
        """The text inside a `loc(...)` here, if there is one."""
        if not self.peek("loc"):
            return ""
        if aliased := self.accept_match(_ALIASED_LOCATION):
            return aliased[1]
        if not self.accept("loc"):
            return ""
        if not self.peek("("):
            raise self.expected("'('")
        return self.balanced()[1:-1]

    # Regions.

    def region(self, arguments: Sequence[Argument] = ()) -> Region:
        """`{ ... }`, for the op being read. A block label may stand in for `arguments`."""
        outer, scope = self._values, self.scope
        visible_outside = len(outer)
        if scope.is_isolated:
            self._values = {}
        self.descend()
        self.expect("{")
        if self.accept_match(_BLOCK_LABEL):
            if not arguments and self.peek("("):
                arguments = self.arguments()
            self.expect(":")
        for argument in arguments:
            self._define(*argument)
        ops = self._ops()
        region = self._terminated(arguments, ops, scope.terminator)
        if self.peek("^"):
            raise self.error("a region must have only one block")
        self.expect("}")
        self.ascend()
        self._values, self.scope = outer, scope
        while len(outer) > visible_outside:
            outer.popitem()
        return region

    def _ops(self) -> list[Op]:
        ops: list[Op] = []
        while True:
            if (op := self._op_on_one_line()) is None:
                if self.peek("}") or _TERMINATOR.match(self.text, self.position):
                    return ops
                op = self.op()
                if syntax_of(op.kind).is_symbol:
                    raise PlaitError(f"{op.kind} must stand outside functions", op.location)
            ops.append(op)

    def _terminated(self, arguments: Sequence[Argument], ops: list[Op], terminator: str) -> Region:
        start = self.position
        found = self.match(_OP_NAME, terminator)
        name = _qualified(found[1] or found[2])
        # JAX ends some functions with `stablehlo.return`.
        if name != terminator and (name, terminator) != ("stablehlo.return", "func.return"):
            raise self.error(f"this region must end with {terminator}", start)
        if found[1]:
            results, attributes, _, _ = self.generic_parts()
        else:
            attributes = self.optional_attributes()  # Dialects differ on where these go.
            results = self.values()
            attributes |= self.optional_attributes()
            self.operand_types(results)
        region = Region([argument.value for argument in arguments], ops, results)
        written = Terminator(name, attributes, self.origin())
        if written != Terminator(terminator):
            self.trivia.terminators[region] = written
        return region

    # Ops.

    def op(self) -> Op:
        """One op in either form, checked by its type rule."""
        start, location = self.position, self.location()
        groups, spelling = self._result_groups(), self._spelling(start)
        self.scope = spelling.scope
        try:
            op = self._checked(spelling, spelling.read(self), groups, location)
        except PlaitError as error:
            raise error.at(location) from None
        self._define_results(groups, op, start)
        return op

    def _result_groups(self) -> list[tuple[str, int]]:
        """The names before `=`, each with how many results it stands for."""
        if single := self.accept_match(_SINGLE_RESULT):
            return [(single[1], 1)]
        if not self.peek("%"):
            return []
        groups = self.separated(lambda: (self.value_name(), self._group_size()))
        self.expect("=")
        return groups

    def _group_size(self) -> int:
        if not self.accept(":"):
            return 1
        start, size = self.position, self.integer()
        if size < 1:
            raise self.error("a name must stand for at least one result", start)
        return size

    def _spelling(self, op_start: int) -> _Spelling:
        found = self.match(_OP_NAME, "an op")
        if found[0] not in self._spellings:
            kind = self._op_kind(_qualified(found[1] or found[2]), found.start())
            syntax = syntax_of(kind)
            read = Reader.generic_parts if found[1] else syntax.read
            if read is None:
                raise self.error(f'{kind} has only the generic form, "{kind}"(...)', op_start)
            scope = ValueScope(syntax.terminator, Trait.ISOLATED in kind.traits)
            self._spellings[found[0]] = _Spelling(kind, read, syntax.decode, scope)
        return self._spellings[found[0]]

    def _op_kind(self, name: str, start: int) -> OpDef:
        dialect = self.dialect(name.partition(".")[0])
        if dialect is not None and name in dialect.ops:
            return dialect.ops[name]
        import difflib

        message = f"plait does not support the op {name[:80]}"
        if dialect is None:
            message += "; it reads func, StableHLO, CHLO, sdy and mpmd"
        elif name in dialect.refused:
            message += f": {dialect.refused[name]}"
        elif close := difflib.get_close_matches(name[:80], dialect.ops, 1, cutoff=0.9):
            message += f"; did you mean {close[0]}?"
        raise self.error(message, start)

    def generic_parts(self) -> Parts:
        """`(operands) <{properties}> (regions) {attributes} : signature`."""
        operands = self.bracketed("(", self.value)
        attributes = self.properties()
        regions = self.bracketed("(", self.region) if self.peek("(") else []
        attributes |= self.optional_attributes()
        return Parts(operands, attributes, self.signature(operands), regions)

    def properties(self) -> dict[str, object]:
        if not self.accept("<"):
            return {}
        properties = self.dictionary()
        self.expect(">")
        return properties

    def _checked(
        self, spelling: _Spelling, parts: Parts, groups: list[tuple[str, int]], location: Location
    ) -> Op:
        kind = spelling.kind
        try:
            attributes = spelling.decode(parts)
        except PlaitError as error:
            raise PlaitError(f"{kind}: {error.message}", error.location) from None
        operands, regions = tuple(parts.operands), tuple(parts.regions)
        declared = None if parts.types is None else tuple(parts.types)
        signature = Signature(tuple([v.type for v in operands]), attributes, regions, declared)
        types = result_types(kind, signature)
        named = sum([size for _, size in groups])
        if groups and named != len(types):
            raise PlaitError(f"{kind} has {len(types)} results, but {named} are named")
        if origin := self.origin():
            location = location._replace(origin=origin)
        hints = [_hint(name) for name, _ in groups] if named == len(groups) else []
        return Op(kind, operands, types, attributes, regions, location, hints)

    def _define_results(self, groups: list[tuple[str, int]], op: Op, position: int) -> None:
        first = 0
        for name, size in groups:
            self._define(name, op.results[first], position)
            if size > 1:
                for index in range(size):
                    self._define(f"{name}#{index}", op.results[first + index], position)
            first += size

    def _op_on_one_line(self) -> Op | None:
        """Read an op that fills a line, by precedent if it can; None if this is no such line."""
        start, line = self.position, _WHOLE_LINE.match(self.text, self.position)
        if line is None:
            return None
        name, text, origin = line[1], line[2], ""
        suffix = text.rfind(_LOCATION_SUFFIX)
        if suffix > 0 and (aliased := _ALIASED_LOCATION.fullmatch(text, suffix + 1)):
            text, origin = text[:suffix], aliased[1]
        pieces = _VALUE_USE.split(text)
        try:
            operands = tuple(map(self._values.__getitem__, pieces[1::2]))
        except KeyError:
            return None
        outline, operand_types = tuple(pieces[::2]), tuple([operand.type for operand in operands])
        if precedent := self._precedents.find(outline, operand_types):
            kind, _, attributes, types = precedent
            op = Op(
                kind, operands, types, attributes, (), self.location(start, origin), [_hint(name)]
            )
            self._define(name, op.results[0], start)
            self.advance_to(line.end())
            return op
        op = self.op()
        is_the_line = self.token_end == line.end() and op.operands == operands and not op.regions
        if is_the_line and op.location and op.location.origin == origin:
            self._precedents.add(
                outline, Precedent(op.kind, operand_types, op.attributes, op.types)
            )
        return op


def new_argument(name: str, type: Type, position: int) -> Argument:
    return Argument(name, Value(type, _hint(name)), position)


def _hint(name: str) -> str:
    """A value's name in the IR. A number says nothing, so the printer may choose another."""
    return "" if name[1].isdigit() else name[1:]


def _qualified(name: str) -> str:
    return f"func.{name}" if name in ("call", "return") else name
