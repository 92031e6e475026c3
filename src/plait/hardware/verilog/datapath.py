"""Writes the ops of a scheduled netlist, and the registers between its stages.

A wire has the name of its value, and a register that of its value after `pN_`, where `N` is the
stage that reads it. A value is one vector, except that a large array which is written to is a
Verilog array, so that a simulator need only look at the word that changed.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from plait.dialects import bits
from plait.dialects.bits import constant, width
from plait.dialects.bits.calls import callee_name
from plait.dialects.bits.layout import bit_count, split
from plait.dialects.bits.procs import StateElement
from plait.hardware.netlist import READ_WORD, WRITE_WORD
from plait.hardware.schedule import Schedule
from plait.hardware.sources import source_line
from plait.hardware.verilog.expressions import EXPRESSIONS
from plait.hardware.verilog.foreign import instantiate
from plait.hardware.verilog.syntax import (
    FALSE,
    all_of,
    bits_of,
    displayed,
    either,
    negated,
    number,
    sized,
)
from plait.hardware.verilog.text import ModuleText, RegisterWrite
from plait.ir import ArrayType, BitsType, Module, Op, Value

# Fewer constants fit on a line or two as `?:`, of which Yosys makes up to 8% fewer gates.
_MIN_TABLE_ENTRIES = 16


class Words(NamedTuple):
    """How a large array is divided."""

    length: int
    width: int


def _words(access: Op) -> Words:
    return Words(access["words"], width(access.operands[0]) // access["words"])


class Datapath:
    """Write each stage in turn: `begin`, `write` each op, `check`, and `hand_over`."""

    def __init__(
        self, text: ModuleText, module: Module, schedule: Schedule, ports: Mapping[Value, str]
    ) -> None:
        self.text, self.module, self.schedule = text, module, schedule
        self._current = dict(ports)  # The wire or register that has each value in this stage.
        self._arrays: dict[str, Words] = {}  # The signals that are Verilog arrays.
        self._vectors: dict[str, str] = {}  # For such an array or a literal, a wire that equals it.
        self._tables: dict[tuple[int, int, tuple[int, ...]], str] = {}
        self._direct_writes: set[Op] = set()  # To a state array, whose result nothing else reads.
        # A wire that the user called `sel` or `p1_x` must not lose that to a name made up here.
        self._names = dict(ports)
        for value in schedule.made:
            if value not in ports and needs_signal(value) and text.names.is_free(value.name):
                self._names[value] = text.names.claim(value.name)

    def begin(self, stage: int) -> None:
        summary = self.schedule.stages[stage]
        figures = f"about {summary.delay:g} gates deep, {summary.register_bits} register bits"
        self.text.heading(f"Stage {stage}: {figures}.")

    def signal(self, value: Value) -> str:
        """A value in the current stage, as a vector or a number."""
        if (known := constant(value)) is not None:
            return number(known, width(value))
        name = self._current[value]
        if name in self._arrays and name not in self._vectors:
            words = self._arrays[name]
            vector = self._vectors[name] = self.text.declare("wire", f"{name}_bits", width(value))
            self.text.for_each_word(
                vector,
                words.length,
                lambda i: self.text.assign(_word(vector, i, words), f"{name}[{i}]"),
            )
        return self._vectors.get(name, name)

    def named(self, value: Value) -> str:
        """A vector with this value. Unlike a number, it can be indexed."""
        signal = self.signal(value)
        if constant(value) is not None and signal not in self._vectors:
            self._vectors[signal] = self.text.wire("constant", width(value), signal)
        return self._vectors.get(signal, signal)

    def define(self, value: Value, expression: str) -> None:
        """Give a value its wire."""
        self.text.statement(f"wire {sized(self._claim(value), width(value))} = {expression};")
        if value.op is not None:
            self.text.cite(source_line(value.op, self.module))

    def write(self, op: Op) -> None:
        if not needs_signal(op.result) or op in self._direct_writes:
            return
        if op.kind is WRITE_WORD:
            self._write_word(op)
        elif op.kind is bits.INVOKE:
            self._instance(op)
        else:
            self.define(op.result, self._expression(op))

    def hand_over(self, stage: int, enable: str) -> None:
        """End a stage with a register for each value that a later one reads."""
        held = {v: self.signal(v) for v in self._current if self.schedule.last_read[v] > stage}
        self._current = {
            value: self.text.declare("reg", f"p{stage + 1}_{self._names[value]}", width(value))
            for value in held
        }
        loads = [
            RegisterWrite(self._current[v], source, number(0, width(v)))
            for v, source in held.items()
        ]
        self.text.load(loads, enable)

    def declare_state(self, state: Sequence[StateElement]) -> None:
        """Give a proc's state elements their registers, in the stage that reads them."""
        for element in state:
            write = element.following.made_by(WRITE_WORD)
            if write and write.operands[0] is element.current and self._only_feeds(element, state):
                self._direct_writes.add(write)
            self._declare("reg", element.current, _words(write) if write else None)

    def load_state(self, state: Sequence[StateElement], enable: str) -> None:
        loads: dict[str, list[RegisterWrite]] = defaultdict(
            list
        )  # By the condition that clears them.
        for element, following, initial in state:
            if (name := self._current[element]) in self._arrays:
                self._load_array(name, following, initial, enable)
            else:
                clear, value = self._split_clear(following, initial)
                loads[clear].append(
                    RegisterWrite(name, self.signal(value), number(initial, width(element)))
                )
        for clear, group in loads.items():
            self.text.load(group, enable, all_of(enable, clear))

    def check(self, stage: int, active: str, is_clocked: bool = True) -> None:
        """In simulation, report each of the stage's assertions that fails while `active` is set."""
        failures = {
            op: all_of(active, negated(self.signal(op.operands[1])))
            for op in self.schedule.stages[stage].ops
            if op.kind is bits.ASSERT
        }
        if not failures:
            return
        with self.text.simulation_only():
            for op, fails in failures.items():
                edge = "clk" if is_clocked else self._settled(fails)
                place = source_line(op, self.module)
                message = displayed(f"{place}{': ' * bool(place)}assertion failed: {op['message']}")
                self.text.add(f"always @(posedge {edge}) if ({fails})")
                self.text.add(f'  $display("ERROR at %0t in %m: ", $time, {message});')

    def _only_feeds(self, element: StateElement, state: Sequence[StateElement]) -> bool:
        """Whether an element's next value has no other use, in this stage or a later one."""
        value, schedule = element.following, self.schedule
        uses = [other.following for other in state]
        uses += [v for op in schedule.stages[schedule.made[value]].ops for v in op.operands]
        return uses.count(value) == 1 and schedule.last_read[value] == schedule.made[value]

    def _split_clear(self, following: Value, initial: int) -> tuple[str, Value]:
        """When a state element returns to its initial value, and what it becomes otherwise.

        The register's reset can do the first, which saves a gate for each bit.
        """
        select = following.made_by(bits.SEL)
        if select and width(following) > 1 and width(select.operands[0]) == 1:
            test, *arms = select.operands
            for chosen in (0, 1):
                other = arms[1 - chosen]
                if constant(arms[chosen]) == initial and {test, other} <= self._current.keys():
                    return (self.signal(test) if chosen else negated(self.signal(test))), other
        return FALSE, following

    def _settled(self, condition: str) -> str:
        """A register that follows a condition once the wires have settled, and so has no glitch."""
        register = self.text.declare("reg", "failing")
        self.text.add(
            "// verilator lint_off COMBDLY",
            f"always @* {register} <= {self.text.wire('fails', 1, condition)};",
            "// verilator lint_on COMBDLY",
        )
        return register

    def _claim(self, value: Value) -> str:
        if value not in self._names:
            kind = bits.mnemonic(value.op.kind) if value.op else "state"
            self._names[value] = self.text.names.claim(value.name or kind)
        self._current[value] = self._names[value]
        return self._names[value]

    def _declare(self, kind: str, value: Value, words: Words | None = None) -> str:
        name = self._claim(value)
        if words:
            self._arrays[name] = words
            self.text.add(f"{kind} {sized(name, words.width)} [0:{words.length - 1}];")
        else:
            self.text.add(f"{kind} {sized(name, width(value))};")
        if value.op is not None:
            self.text.cite(source_line(value.op, self.module))
        return name

    def _expression(self, op: Op) -> str:
        first = op.operands[0]
        if op.kind is READ_WORD:
            index, words = op.operands[1], _words(op)
            if (table := constant(first)) is None:
                return self._word_reader(first, words).format(self.signal(index))
            return self._lookup(op, index, split(table, ArrayType(op.result.type, words.length)))
        if op.kind is bits.SEL and len(op.operands) > _MIN_TABLE_ENTRIES:
            entries = [entry for entry in map(constant, op.operands[1:]) if entry is not None]
            if len(entries) == len(op.operands) - 1:
                return self._lookup(op, first, entries)
        if op.kind is bits.BIT_SLICE and (array := self._current.get(first, "")) in self._arrays:
            size = self._arrays[array].width
            position, start = divmod(op["start"], size)
            if start + op["width"] <= size:
                return bits_of(f"{array}[{position}]", size, start, op["width"])
        return EXPRESSIONS[op.kind](op, *map(self.signal, op.operands))

    def _lookup(self, op: Op, index: Value, entries: Sequence[int]) -> str:
        """A call of a function that holds a table as `case`. Equal tables share one function."""
        text, key = self.text, (width(index), width(op.result), tuple(entries))
        if key not in self._tables:
            name = self._tables[key] = text.names.claim(f"{op.result.name or 'constant'}_table")
            row = text.names.claim("row")
            head = f"function {sized(name, width(op.result))}(input {sized(row, width(index))});"
            with text.block(head, "endfunction"), text.block(f"case ({row})", "endcase"):
                labels = [*(number(i, width(index)) for i in range(len(entries) - 1)), "default"]
                for label, entry in zip(labels, entries, strict=True):
                    text.statement(f"{label}: {name} = {number(entry, width(op.result))};")
        return f"{self._tables[key]}({self.signal(index)})"

    def _word_reader(self, array: Value, words: Words) -> str:
        """The text of one word of an array, with `{}` in place of the index."""
        name = self._current.get(array, "")
        if self._arrays.get(name) == words:
            return f"{name}[{{}}]"
        return _word(self.named(array), "{}", words)

    def _write_word(self, op: Op) -> None:
        words, text = _words(op), self.text
        old = self._word_reader(op.operands[0], words)
        word, index, enable = map(self.signal, op.operands[1:])
        name = self._declare("wire", op.result, words)

        def assign(i: str) -> None:
            text.assign(
                f"{name}[{i}]", either(all_of(enable, f"{index} == {i}"), word, old.format(i))
            )

        text.for_each_word(name, words.length, assign)

    def _load_array(self, name: str, following: Value, initial: int, enable: str) -> None:
        words, text = self._arrays[name], self.text
        distinct = set(split(initial, ArrayType(BitsType(words.width), words.length)))
        if len(distinct) == 1:
            first = _verbatim(number(distinct.pop(), words.width))
        else:
            size = words.length * words.width
            first = _word(text.wire(f"{name}_initial", size, number(initial, size)), "{}", words)
        # An array of next values would cost a simulator its whole length for each word written.
        if (write := following.op) and write in self._direct_writes:
            word, index, writes = map(self.signal, write.operands[1:])
            new, enable = _verbatim(word), all_of(enable, writes, f"{index} == {{}}")
        else:
            new = self._word_reader(following, words)

        def load(i: str) -> None:
            loads = [RegisterWrite(f"{name}[{i}]", new.format(i), first.format(i))]
            text.load(loads, enable.format(i))

        text.for_each_word(name, words.length, load)

    def _instance(self, op: Op) -> None:
        arguments = [self.named(value) if bit_count(value.type) else "" for value in op.operands]
        callee, result = self.module.functions[callee_name(op)], self._declare("wire", op.result)
        instance = self.text.names.claim(f"{result}_instance")
        self.text.add(*instantiate(callee, instance, arguments, result).splitlines())


def needs_signal(value: Value) -> bool:
    """A token has no bits, and a literal is written out wherever it is read."""
    return bit_count(value.type) > 0 and constant(value) is None


def _word(vector: str, index: str, words: Words) -> str:
    if words.width == 1:
        return vector if words.length == 1 else f"{vector}[{index}]"
    return f"{vector}[{index} * {words.width} +: {words.width}]"


def _verbatim(text: str) -> str:
    """A format string that gives this text, whatever braces it has."""
    return text.replace("{", "{{").replace("}", "}}")
