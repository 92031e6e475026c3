"""Reads a package of XLS IR: its functions, channels and procs."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from plait.dialects import bits
from plait.dialects.bits.calls import callee_name
from plait.dialects.bits.names import Namespace
from plait.dialects.bits.procs import is_proc, proc_of
from plait.errors import Location, PlaitError
from plait.ir import Function, Module, Region
from plait.text.scanner import MAX_NESTING, STRING
from plait.text.xls.bodies import unescaped
from plait.text.xls.printer import print_xls
from plait.text.xls.procs import ProcReader

_QUOTED = rf'"""(?s:\\.|[^\\])*?"""|{STRING}|`[^`\n]*+`'
_ANNOTATION = re.compile(rf'#\[(?:{_QUOTED}|[^]"`])*+]')
_TEMPLATE = re.compile(rf"#\[\s*+ffi_proto\b(?s:.*?)\bcode_template\s*+:\s*+((?:{STRING}\s*+)++)")
# What XLS makes on its way to Verilog. plait keeps their text, and reads no further.
_UNREAD = re.compile(r"(?:block|scheduled_(?:fn|proc|block))\b")
_BRACE = re.compile(rf"{_QUOTED}|//.*|[(){{}}]")
_CALLED = re.compile(r"\b(?:to_apply|body|foreign_function)\s*+=\s*+([\w.]++)")


def parse_xls(text: str, filename: str = "<text>") -> Module:
    """Read and verify a package.

    The `top` function or proc is public, and the other functions are private. Left unmarked, so
    that no pass drops them, are other procs, what a block calls, and everything if neither is top.
    """
    return _PackageReader(text, filename).package()


class _PackageReader(ProcReader):
    def __init__(self, text: str, filename: str) -> None:
        super().__init__(text, filename)
        self.call_depths: dict[str, int] = {}
        self.unread: list[str] = []
        self.top: Function | None = None

    def package(self) -> Module:
        name = self.name() if self.accept("package") else "main"
        files = {}
        while not self.at_end():
            if self.accept("file_number"):
                number = self.integer()
                files[number] = self.quoted()
            elif self.accept("chan"):
                self.channel(self.channels)
            else:
                self.definition()
        if not self.unread:
            self.check_global_channels()
        functions = self.marked()
        top = next((f.name for f in functions if f.visibility == "public"), None)
        if top is None and len(self.functions) == 1 and self.procs:
            (top,) = self.functions
        return Module(
            {function.name: function for function in functions},
            name=name,
            attributes={"files": files, "channels": self.channels, "unread": tuple(self.unread)},
            default_entry=top or "main",
            syntax="xls",
            printer=print_xls,
            location=Location(self.filename),
        )

    def marked(self) -> list[Function]:
        """The functions and then the procs, each with its visibility and a name of its own."""
        called = {name for text in self.unread for name in _CALLED.findall(text)}
        namespace, marked = Namespace([*self.functions, *self.procs]), []
        renamed = {name: namespace.claim(name) for name in self.procs if name in self.functions}
        for function in (*self.functions.values(), *self.procs.values()):
            stays = self.top is None or is_proc(function) or function.name in called
            visibility = "public" if function is self.top else "" if stays else "private"
            if renamed and is_proc(function):
                function = _with_procs_renamed(function, renamed)
            marked.append(replace(function, visibility=visibility))
        return marked

    def definition(self) -> None:
        start, attributes = self.position, self.annotations()
        location, is_top = self.location(), self.accept("top")
        if self.accept_match(_UNREAD):
            self.unread.append(self.skipped(start))
            return
        is_function = not self.accept("proc")
        if is_function and not self.accept("fn"):
            raise self.expected("'fn', 'proc', 'chan' or 'block'")
        name, known = self.name(), self.functions if is_function else self.procs
        if name in known:
            what = "function" if is_function else "proc"
            raise PlaitError(f"the {what} {name} is defined twice", location)
        if is_top and self.top:
            raise PlaitError(f"{self.top.name} and {name} cannot both be top", location)
        if is_function:
            body = self.function_body()
            self.call_depths[name] = self.call_depth(body, location)
        else:
            body, attributes["proc"] = self.proc_body()
        known[name] = Function(name, body, attributes=attributes, location=location)
        self.top = known[name] if is_top else self.top

    def annotations(self) -> dict[str, Any]:
        """The attributes of a function, from lines such as `#[name(value)]`."""
        texts: list[str] = []
        attributes: dict[str, Any] = {}
        while self.peek("#"):
            start = self.position
            annotation = self.match(_ANNOTATION, "an attribute, such as #[name(value)]")
            texts.append(annotation[0].replace("\r\n", "\n"))
            if template := _TEMPLATE.match(texts[-1]):
                parts = [part[1:-1] for part in re.findall(STRING, template[1])]
                try:
                    attributes["foreign"] = unescaped("".join(parts))
                except UnicodeError:
                    raise self.error("an escape in this template is not UTF-8", start) from None
        return {**attributes, "annotations": tuple(texts)}

    def call_depth(self, body: Region, location: Location) -> int:
        callees = [callee_name(op) for op in body.ops if op.kind in bits.CALLS]
        depth = 1 + max((self.call_depths[callee] for callee in callees), default=0)
        if depth > MAX_NESTING:
            raise PlaitError(f"calls nest deeper than the limit of {MAX_NESTING}", location)
        return depth

    def skipped(self, start: int) -> str:
        """The text from `start` to the brace that ends the definition here."""
        depth = 0
        for found in _BRACE.finditer(self.text, self.position):
            depth += (found[0] in ("(", "{")) - (found[0] in (")", "}"))
            if found[0] == "}" and not depth:
                self.advance_to(found.end())
                return self.text[start : found.end()].replace("\r\n", "\n")
        raise self.error("this definition has no closing '}'", start)


def _with_procs_renamed(function: Function, names: Mapping[str, str]) -> Function:
    """A proc, with new names for itself and its children. In XLS one may be a function's too."""
    proc = proc_of(function)
    if scope := proc.scope:
        children = [replace(i, proc=names.get(i.proc, i.proc)) for i in scope.instantiations]
        proc = replace(proc, scope=replace(scope, instantiations=tuple(children)))
    name = names.get(function.name, function.name)
    return replace(function, name=name, attributes={**function.attributes, "proc": proc})
