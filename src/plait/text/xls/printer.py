"""Prints a module of the bits dialect as an XLS package."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping

from plait.dialects import bits
from plait.dialects.bits.layout import type_text
from plait.dialects.bits.names import Namespace
from plait.dialects.bits.procs import (
    Channel,
    ChannelScope,
    Options,
    global_channels,
    is_proc,
    proc_of,
    procs_in,
)
from plait.ir import Function, Module, Op, Value
from plait.text.xls.syntax import RESERVED, SYNTAX, ArgumentKind, Keyword
from plait.text.xls.values import literal_text

# XLS reads `add.7` as the `add` whose id is 7, and ids are unique in a package.
_NUMBERED = re.compile(r"(\w+)\.([1-9]\d{0,8})")
_ANY_ID = re.compile(r"(?:\bid\s*=\s*|\.)(\d{1,18})")
_BLOCKING = "blocking", True  # As in XLS, this goes without saying.
_ESCAPES = {code: f"\\{code:03o}" for code in range(32)} | str.maketrans(
    {"\n": "\\n", "\t": "\\t", '"': '\\"', "\\": "\\\\"}
)


def print_xls(module: Module) -> str:
    files = module.attributes.get("files", {})
    ids = _Ids(module)
    channels = global_channels(module).values()
    unread = module.attributes.get("unread", ())
    sections = [
        f"package {module.name}",
        "\n".join([f"file_number {number} {_quoted(path)}" for number, path in files.items()]),
        "\n".join(map(_channel_line, channels if procs_in(module) or unread else ())),
        *("\n".join(_Printer(f, ids).lines()) for f in module.functions.values()),
        *unread,
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


class _Ids:
    """Gives each node of a package its own id. An op named like `add.7` keeps its number if it can.

    XLS needs them all: it would number a node that has none with an id that a later one may claim.
    """

    def __init__(self, module: Module) -> None:
        unread = module.attributes.get("unread", ())
        taken = {int(number) for text in unread for number in _ANY_ID.findall(text)}
        self._kept: dict[Value, int] = {}
        for op in module.walk():
            found = _NUMBERED.fullmatch(op.result.name)
            if found and found[1] == bits.mnemonic(op.kind) and int(found[2]) not in taken:
                self._kept[op.result] = int(found[2])
                taken.add(int(found[2]))
        self._free = itertools.filterfalse(taken.__contains__, itertools.count(1))

    def take(self, value: Value | None = None) -> int:
        return self._kept.pop(value) if value in self._kept else next(self._free)


class _Printer:
    """Prints one function or proc."""

    def __init__(self, function: Function, ids: _Ids) -> None:
        self.function, self.body, self.package_ids = function, function.body, ids
        values = [*self.body.arguments, *(op.result for op in self.body.ops)]
        self.ids = {value: ids.take(value) for value in values}
        self.names: dict[Value, str] = {}
        namespace = Namespace(RESERVED)
        values.sort(key=lambda value: not namespace.is_free(value.name))  # `x_1` before `x.1`.
        for value in values:
            if value.op and (not value.name or _NUMBERED.fullmatch(value.name)):
                self.names[value] = f"{bits.mnemonic(value.op.kind)}.{self.ids[value]}"
            else:
                self.names[value] = namespace.claim(value.name)

    def lines(self) -> Iterator[str]:
        top = "top " * (self.function.visibility == "public")
        head, *body = self.proc() if is_proc(self.function) else self.fn()
        yield from self.function.attributes.get("annotations", ())
        yield f"{top}{head} {{"
        yield from (f"  {line}" for line in body)
        yield "}"

    def fn(self) -> Iterator[str]:
        (result,) = self.body.results
        parameters = ", ".join(f"{self.declared(v)} id={self.ids[v]}" for v in self.body.arguments)
        yield f"fn {self.function.name}({parameters}) -> {type_text(result.type)}"
        yield from ("ret " * (op.result is result) + self.op(op) for op in self.body.ops)
        if result.op is None:
            yield f"ret {self.node(result, 'param', [f'name={self.names[result]}'])}"

    def proc(self) -> Iterator[str]:
        proc, state = proc_of(self.function), self.body.arguments
        initial = ", ".join(map(literal_text, proc.initial, self.body.type.arguments))
        parameters = [*map(self.declared, state), f"init={{{initial}}}"] if state else []
        interface = _interface(proc.scope) if proc.scope else ""
        yield f"proc {self.function.name}{interface}({', '.join(parameters)})"
        yield from _scope_lines(proc.scope) if proc.scope else ()
        for element in state:
            yield self.node(element, "state_read", [f"state_element={self.names[element]}"])
        yield from map(self.op, self.body.ops)
        for element, following in zip(state, self.body.results, strict=True):
            id = self.package_ids.take()
            update = f"param={self.names[element]}, value={self.names[following]}"
            yield f"next_value.{id}: () = next_value({update}, id={id})"

    def op(self, op: Op) -> str:
        return self.node(op.result, bits.mnemonic(op.kind), _arguments(op, self.names))

    def node(self, value: Value, mnemonic: str, arguments: Iterable[str]) -> str:
        listed = [*arguments, f"id={self.ids[value]}"]
        if value.op and value.op.location and value.op.location.origin.startswith("[("):
            listed.append(f"pos={value.op.location.origin}")
        return f"{self.declared(value)} = {mnemonic}({', '.join(listed)})"

    def declared(self, value: Value) -> str:
        return f"{self.names[value]}: {type_text(value.type)}"


def _channel_line(channel: Channel) -> str:
    parts = [type_text(channel.type), *_options(channel.options)]
    if values := [literal_text(value, channel.type) for value in channel.initial_values]:
        parts.insert(1, f"initial_values={{{', '.join(values)}}}")
    return f"chan {channel.name}({', '.join(parts)})"


def _interface(scope: ChannelScope) -> str:
    ports = [
        f"{channel.name}: {type_text(channel.type)} {'in' if channel.is_input else 'out'}"
        for channel in scope.interface
    ]
    return f"<{', '.join(ports)}>"


def _scope_lines(scope: ChannelScope) -> Iterator[str]:
    yield from map(_channel_line, scope.channels)
    for (name, direction), options in scope.ends.items():
        yield f"chan_interface {name}(direction={direction}, {', '.join(_options(options))})"
    for child in scope.instantiations:
        arguments = ", ".join([*child.channels, f"proc={child.proc}"])
        yield f"proc_instantiation {child.name}({arguments})"


def _options(options: Options) -> Iterator[str]:
    for keyword, value in options.items():
        yield f"{keyword}={str(value).lower() if isinstance(value, bool) else value}"


def _arguments(op: Op, names: Mapping[Value, str]) -> Iterator[str]:
    syntax = SYNTAX[op.kind]
    operands = [names[operand] for operand in op.operands]
    yield from operands[: syntax.positional]
    listed = operands[syntax.positional :]
    last = listed.pop() if _has_lone_operand(op) else None
    for keyword in syntax.keywords:
        if keyword.kind is ArgumentKind.OPERANDS and (listed or keyword.required):
            yield f"{keyword.name}=[{', '.join(listed)}]"
        elif keyword.kind is ArgumentKind.OPERAND and last:
            yield f"{keyword.name}={last}"
        elif keyword.name in op.attributes and (keyword.name, op[keyword.name]) != _BLOCKING:
            yield f"{keyword.name}={_attribute(op, keyword)}"


def _has_lone_operand(op: Op) -> bool:
    """Whether its last operand is a default or a predicate, and has a keyword to itself."""
    if op.kind is bits.SEL:
        return len(op.operands) - 1 < 1 << bits.width(op.operands[0])
    return op.kind in (bits.PRIORITY_SEL, *bits.TRANSFERS)


def _attribute(op: Op, keyword: Keyword) -> str:
    value = op[keyword.name]
    if keyword.kind is ArgumentKind.VALUE:
        return literal_text(value, op.result.type)
    if keyword.kind is ArgumentKind.FUNCTION:
        return str(value.name)
    if keyword.kind is ArgumentKind.NAME:
        return str(value)
    return _quoted(value) if keyword.kind is ArgumentKind.STRING else str(value).lower()


def _quoted(text: str) -> str:
    return f'"{text.translate(_ESCAPES)}"'
