"""Writes a module as MLIR text, in the pretty form wherever an op has one."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from plait.errors import Location
from plait.ir import Function, Module, Op, Region, Type, Value
from plait.text.attribute_printer import (
    dictionary_text,
    listed,
    optional_attributes_text,
    symbol_text,
)
from plait.text.scanner import STRING
from plait.text.syntax import Terminator, Trivia, syntax_of

_INDENT = "  "
_ILLEGAL_IN_NAME = re.compile(r"^(?=\d)|[^\w$.-]", re.ASCII)
_ALIAS_USE = re.compile(rf"{STRING}|(#[\w$]++)(?![.<])")


def print_mlir(module: Module, trivia: Trivia | None = None) -> str:
    return Printer(trivia or Trivia()).module(module)


class Printer:
    """Its methods give text. Only `op` and `function` put the indentation in front of it."""

    def __init__(self, trivia: Trivia) -> None:
        self.trivia = trivia
        self.indent = ""
        self._terminator = "func.return"
        self._names = _Names()
        self._used_aliases: set[str] = set()
        self._type_texts: dict[Type, str] = {}

    # What dialects write their ops with.

    def value(self, value: Value) -> str:
        return self._names.of[value]

    def values(self, values: Iterable[Value]) -> str:
        return ", ".join([self._names.of[value] for value in values])

    def types(self, values: Iterable[Value]) -> str:
        texts = self._type_texts
        return ", ".join(
            [texts.get(v.type) or texts.setdefault(v.type, str(v.type)) for v in values]
        )

    def signature(self, op: Op) -> str:
        """` : (operand types) -> result types`."""
        results = self.types(op.results)
        results = results if len(op.results) == 1 else f"({results})"
        return f" : ({self.types(op.operands)}) -> {results}"

    def shared_type(self, op: Op) -> str:
        """` : type` if the operands and the one result share it, or else the whole signature."""
        type = op.result.type
        if all(operand.type == type for operand in op.operands):
            return f" : {self.types(op.results)}"
        return self.signature(op)

    def operand_types(self, values: Sequence[Value]) -> str:
        return f" : {self.types(values)}" if values else ""

    def name_argument(self, argument: Value) -> str:
        return self._names.add_argument(argument)

    def name_like(self, value: Value, other: Value) -> None:
        """Give `value` the name of `other`, as where two regions share their arguments' names."""
        self._names.of[value] = self._names.of[other]

    def arguments(self, arguments: Iterable[Value]) -> str:
        """Name a region's arguments, and give `(%a: type, %b: type)`."""
        return f"({listed([self._argument(argument) for argument in arguments])})"

    def region(self, region: Region, *, label: bool = False) -> str:
        """`{ ... }`. Name its arguments first, unless a block `label` is to declare them."""
        outer, terminator = self.indent, self._terminator
        lines = ["{"]
        if label and region.arguments:
            lines.append(f"{outer}^bb0{self.arguments(region.arguments)}:")
        self.indent += _INDENT
        lines += [self.op(op) for op in region.ops]
        lines += [self.indent + self._terminator_text(terminator, region), f"{outer}}}"]
        self.indent, self._terminator = outer, terminator
        return "\n".join(lines)

    # Ops.

    def op(self, op: Op) -> str:
        syntax, name = syntax_of(op.kind), op.kind.name
        results = self._names.add_results(op.results)
        self._terminator = syntax.terminator
        text = syntax.write(self, op) if syntax.write else None
        if text is None:
            name, text = f'"{name}"', self._generic(op)
        elif self.indent == 2 * _INDENT:  # Only directly in a function may the prefix be left out.
            name = name.removeprefix("func.")
        return f"{self.indent}{results}{name}{text}{self._location(op.location)}"

    def _generic(self, op: Op) -> str:
        properties, attributes = syntax_of(op.kind).encode(op)
        text = f"({self.values(op.operands)})"
        if properties:
            text += f" <{dictionary_text(properties)}>"
        if op.regions:
            text += f" ({listed([self.region(region, label=True) for region in op.regions])})"
        return text + optional_attributes_text(attributes) + self.signature(op)

    def _terminator_text(self, usual: str, region: Region) -> str:
        name, attributes, origin = self.trivia.terminators.get(region) or Terminator(usual)
        values, types = self.values(region.results), self.types(region.results)
        if attributes:
            text = f'"{name}"({values}) {dictionary_text(attributes)} : ({types}) -> ()'
        else:
            text = name.removeprefix("func.") + (f" {values} : {types}" if values else "")
        return text + self._origin(origin)

    def _argument(self, argument: Value, attributes: str = "") -> str:
        origin = self._origin(self.trivia.argument_origins.get(argument))
        return f"{self.name_argument(argument)}: {argument.type}{attributes}{origin}"

    # Functions and modules.

    def function(self, function: Function) -> str:
        self._names, self._terminator = _Names(), "func.return"
        words = ["func.func", function.visibility, symbol_text(function.name)]
        text = " ".join(filter(None, words)) + self._parameters(function) + _results(function)
        if function.attributes:
            text += f" attributes {dictionary_text(function.attributes)}"
        if not function.is_declaration:
            text += f" {self.region(function.body)}"
        return f"{self.indent}{text}{self._location(function.location)}"

    def _parameters(self, function: Function) -> str:
        texts = []
        for index, argument in enumerate(function.body.arguments):
            attributes = optional_attributes_text(function.argument_attributes.get(index, {}))
            if function.is_declaration:
                texts.append(f"{argument.type}{attributes}")
            else:
                texts.append(self._argument(argument, attributes))
        return f"({listed(texts)})"

    def module(self, module: Module) -> str:
        head = f"module {symbol_text(module.name)}" if module.name else "module"
        if module.attributes:
            head += f" attributes {dictionary_text(module.attributes)}"
        self.indent = _INDENT
        lines = [f"{head} {{"]
        for member in self._members(module):
            lines.append(self.op(member) if isinstance(member, Op) else self.function(member))
        lines.append(f"}}{self._location(module.location)}")
        return "\n".join([*self._alias_definitions(), *lines, ""])

    def _members(self, module: Module) -> list[Op | Function]:
        """In the order they were read, unless a pass has added or removed some."""
        members: dict[str, Op | Function] = {**module.symbols, **module.functions}
        order = self.trivia.symbol_order
        return [members[name] for name in (order if members.keys() == set(order) else members)]

    # Locations.

    def _location(self, location: Location | None) -> str:
        return self._origin(location.origin) if location else ""

    def _origin(self, origin: str | None) -> str:
        """` loc(...)`, or nothing if it uses an alias that this module has lost."""
        if not origin:
            return ""
        aliases = _aliases_in(origin)
        if not aliases <= self.trivia.location_aliases.keys():
            return ""
        self._used_aliases |= aliases
        return f" loc({origin})"

    def _alias_definitions(self) -> list[str]:
        """Those still in use. Each comes after the ones it uses, as when they were read."""
        lines = []
        for name, origin in reversed(self.trivia.location_aliases.items()):
            if name in self._used_aliases:
                self._used_aliases |= _aliases_in(origin)
                lines.append(f"{name} = loc({origin})")
        return lines[::-1]


def _aliases_in(origin: str) -> set[str]:
    return set(_ALIAS_USE.findall(origin)) - {""}


def _results(function: Function) -> str:
    types, attributes = function.type.results, function.result_attributes
    texts = [f"{t}{optional_attributes_text(attributes.get(i, {}))}" for i, t in enumerate(types)]
    if len(types) == 1 and not attributes.get(0):
        return f" -> {texts[0]}"
    return f" -> ({listed(texts)})" if types else ""


class _Names:
    """Gives the values of one function legal names, all different, close to their own."""

    def __init__(self) -> None:
        self.of: dict[Value, str] = {}
        self._taken: set[str] = set()
        self._suffixes: Counter[str] = Counter()
        self._numbers = itertools.count()
        self._argument_numbers = itertools.count()

    def add_argument(self, argument: Value) -> str:
        name = self._unique(argument.name or f"arg{next(self._argument_numbers)}")
        self.of[argument] = name
        return name

    def add_results(self, results: Sequence[Value]) -> str:
        """Name an op's results, and give what is written before the op's name."""
        if not results:
            return ""
        if all(result.name for result in results):
            self.of.update({result: self._unique(result.name) for result in results})
            return f"{listed([self.of[result] for result in results])} = "
        name = f"%{next(self._numbers)}"
        if len(results) == 1:
            self.of[results[0]] = name
            return f"{name} = "
        self.of.update({result: f"{name}#{index}" for index, result in enumerate(results)})
        return f"{name}:{len(results)} = "

    def _unique(self, hint: str) -> str:
        name = stem = _ILLEGAL_IN_NAME.sub("_", hint)
        while name in self._taken:
            name = f"{stem}_{self._suffixes[stem]}"
            self._suffixes[stem] += 1
        self._taken.add(name)
        return f"%{name}"
