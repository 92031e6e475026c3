"""Collects one Verilog module's ports and statements, and keeps its names distinct."""

from __future__ import annotations

import textwrap
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Literal, NamedTuple

from plait.dialects.bits.names import Namespace
from plait.hardware.verilog.keywords import CPP_WORDS, KEYWORDS, SYSTEMVERILOG_ONLY
from plait.hardware.verilog.syntax import FALSE, TRUE, any_of, inert, sized

_COLUMNS = 100
_MAX_GENERATED = 1_024  # Verilator unrolls no more trips of one generate loop.


class Port(NamedTuple):
    direction: Literal["input", "output"]
    name: str
    width: int = 1


class RegisterWrite(NamedTuple):
    """What a register takes at a clock edge, and what it takes in reset."""

    register: str
    value: str
    initial: str = FALSE


class ModuleText:
    """A method that declares a signal takes a hint for its name, and gives the name."""

    def __init__(self, name: str, reset: str = FALSE) -> None:
        self.name = _public_name(Namespace(KEYWORDS), name)
        self.reset = reset
        self.names = Namespace(KEYWORDS)
        self.ports: list[Port] = []
        self.controls: set[str] = set()  # Which of `clk` and `rst` are what their names say.
        self._escaped: dict[str, str] = {}  # For the wire behind a port, the port's keyword.
        self._lines: list[str] = []
        self._indent = "  "
        self._source = ""  # The last one that a comment gave.

    def declare_ports(
        self, before: Sequence[Port], chosen: Sequence[Port], after: Sequence[Port] = ()
    ) -> list[str]:
        """Declare all of the ports. Give the names of those whose names the user has `chosen`."""
        for port in (*before, *after):
            self.names.claim(port.name)
        # A port that can keep its name does so before another is renamed to it.
        order = sorted(range(len(chosen)), key=lambda i: not self.names.is_free(chosen[i].name))
        names = {i: self._claim_port(chosen[i]) for i in order}
        renamed = [port._replace(name=names[i]) for i, port in enumerate(chosen)]
        self.controls = {port.name for port in before} & {"clk", "rst"}
        self.ports = [*before, *renamed, *after]
        if not self.names.is_free(self.name):  # It is legal, and users instantiate it by this name.
            message = f"Verilator refuses a top module with a port of its own name, {self.name!r}"
            warnings.warn(f"{message}; give the module another name", stacklevel=1)
        self.names.claim(self.name)
        return [port.name for port in renamed]

    def _claim_port(self, port: Port) -> str:
        """The name by which the module's body knows a port.

        A port called `byte` is legal Verilog-2005, and users connect to it by that name. Escaped,
        it is the same name and legal SystemVerilog too, so only the wire behind it is renamed.
        """
        if port.name not in SYSTEMVERILOG_ONLY or port.name in self._escaped.values():
            return _public_name(self.names, port.name)
        wire = self.declare("wire", port.name, port.width)
        self._escaped[wire] = port.name
        ends = wire, self.outer_name(wire)
        self.add("assign {} = {};".format(*(ends if port.direction == "input" else ends[::-1])))
        return wire

    def outer_name(self, port: str) -> str:
        """A port's name as the header declares it, and as an instance connects it."""
        return f"\\{self._escaped[port]} " if port in self._escaped else port

    def add(self, *lines: str) -> None:
        self._lines += [self._indent + line for line in lines]

    def heading(self, comment: str) -> None:
        """Start a paragraph. Any user's text in the comment must be `inert`."""
        self._lines += [""] * bool(self._lines)
        self.add(f"// {comment}")
        self._source = ""

    @contextmanager
    def block(self, opening: str, closing: str = "end") -> Iterator[None]:
        self.add(opening)
        outer, self._indent = self._indent, self._indent + "  "
        yield
        self._indent = outer
        self.add(closing)

    def declare(self, kind: str, hint: str, width: int = 1, words: int = 0) -> str:
        """A `wire` or a `reg`, or an array of so many `words`."""
        name = self.names.claim(hint)
        self.add(f"{kind} {sized(name, width)}{f' [0:{words - 1}]' if words else ''};")
        return name

    def wire(self, hint: str, width: int, expression: str) -> str:
        name = self.names.claim(hint)
        self.statement(f"wire {sized(name, width)} = {expression};")
        return name

    def condition(self, hint: str, expression: str) -> str:
        """A one-bit wire, unless the expression is already as short as a name."""
        return self.wire(hint, 1, expression) if " " in expression else expression

    def assign(self, target: str, expression: str) -> None:
        self.statement(f"assign {target} = {expression};")

    def statement(self, line: str) -> None:
        """A statement with no string in it, which can therefore be wrapped."""
        room = _COLUMNS - len(self._indent)
        if len(line) <= room:
            self.add(line)
        else:
            self.add(*textwrap.wrap(line, room, subsequent_indent="    ", break_long_words=False))

    def cite(self, source: str) -> None:
        """Put a source line after the latest statement, unless it was the last to be cited."""
        if source and source != self._source:
            self._lines[-1] += f"  // from {inert(source)}"
            self._source = source

    def load(self, loads: Sequence[RegisterWrite], enable: str = TRUE, clear: str = FALSE) -> None:
        """Clock some registers. They take their initial values in reset, or when `clear` is set."""
        if not loads:
            return
        with self.block("always @(posedge clk) begin"):
            clear, arms = any_of(self.reset, clear), []
            if clear != FALSE:
                arms.append((f"if ({clear}) ", [f"{r} <= {value};" for r, _, value in loads]))
            test = "" if enable == TRUE else f"if ({enable}) "
            arms.append(("else " * len(arms) + test, [f"{r} <= {value};" for r, value, _ in loads]))
            for opening, statements in arms:
                self._arm(opening, statements)

    def _arm(self, opening: str, statements: Sequence[str]) -> None:
        if opening and len(statements) > 1:
            with self.block(f"{opening}begin"):
                self._arm("", statements)
        else:
            for statement in statements:
                self.statement(opening + statement)

    def for_each_word(self, array: str, words: int, write: Callable[[str], None]) -> None:
        """Generate what `write` adds, given the text of a word's index, for each word."""
        index = self._word_index
        with self.block("generate", "endgenerate"):
            for start in range(0, words, _MAX_GENERATED):
                stop, label = min(start + _MAX_GENERATED, words), self.names.claim(f"{array}_words")
                trips = f"{index} = {start}; {index} < {stop}; {index} = {index} + 1"
                with self.block(f"for ({trips}) begin : {label}"):
                    write(index)

    @cached_property
    def _word_index(self) -> str:
        return self.declare("genvar", "i")

    @contextmanager
    def simulation_only(self) -> Iterator[None]:
        """Synthesis tools define `SYNTHESIS` (IEEE 1364.1), and simulators do not."""
        self._lines.append("`ifndef SYNTHESIS")
        yield
        self._lines.append("`endif")

    def __str__(self) -> str:
        ports = [
            f"  {p.direction} wire {sized(self.outer_name(p.name), p.width)}" for p in self.ports
        ]
        head = (
            [f"module {self.name}(", ",\n".join(ports), ");"] if ports else [f"module {self.name};"]
        )
        if self._escaped or any(port.name in CPP_WORDS for port in self.ports):
            head = ["// verilator lint_off SYMRSVDWORD", *head, "// verilator lint_on SYMRSVDWORD"]
        return "\n".join([*head, *self._lines, "endmodule", ""])


def _public_name(namespace: Namespace, wanted: str) -> str:
    name = namespace.claim(wanted)
    if name != wanted:
        warnings.warn(f"{wanted!r} cannot keep its name in Verilog, and is {name}", stacklevel=1)
    return name
