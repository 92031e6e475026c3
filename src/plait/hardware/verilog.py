"""Writes a scheduled netlist as a Verilog-2005 module."""

from __future__ import annotations

import textwrap
import warnings
from collections import defaultdict
from collections.abc import Iterator

from plait.dialects import bits
from plait.dialects.bits import width
from plait.dialects.bits.names import Namespace
from plait.hardware.expressions import EXPRESSIONS, number
from plait.hardware.keywords import KEYWORDS
from plait.hardware.schedule import schedule
from plait.ir import Function, Op, Value

_COLUMNS = 100


def write_verilog(function: Function, stages: int) -> str:
    """`function` is a netlist. With `stages`, the module has a clock and that many cycles' latency.

    A wire has the name of its value, and a register that of its value after `pN_`, where `N` is
    the stage that reads it.
    """
    return "\n".join(_Writer(function, stages).lines()) + "\n"


class _Writer:
    def __init__(self, function: Function, stages: int) -> None:
        self.body, self.stages = function.body, stages
        self.schedule = schedule(self.body, stages)
        self.name = _public_name(Namespace(KEYWORDS), function.name)
        self.clocks = ["clk"] if stages else []
        self.namespace = Namespace({*KEYWORDS, "out", *self.clocks})
        self.ports = [value for value in self.body.arguments if width(value)]
        # A port that can keep its name does so before another is renamed to it.
        ports = sorted(self.ports, key=lambda port: not self.namespace.is_free(port.name))
        self.names = {port: _public_name(self.namespace, port.name) for port in ports}
        self.current = dict(self.names)  # The wire or register that has each value in this stage.
        self.wires: dict[int, list[Op]] = defaultdict(list)  # By stage.
        for op in self.body.ops:
            if op.kind is not bits.LITERAL:
                self.wires[self.schedule.made[op.result]].append(op)
        self._keep_source_names()

    def _keep_source_names(self) -> None:
        """A wire that the user called `sel` or `p1_x` must not lose that to a name made up here."""
        for stage in sorted(self.wires):
            for op in self.wires[stage]:
                if self.namespace.is_free(op.result.name):
                    self.names[op.result] = self.namespace.claim(op.result.name)

    def lines(self) -> Iterator[str]:
        (result,) = self.body.results
        ports = [f"input wire {clock}" for clock in self.clocks]
        ports += [f"input wire {_declared(port, self.names[port])}" for port in self.ports]
        ports += [f"output wire {_declared(result, 'out')}"] if width(result) else []
        yield f"module {self.name}("
        yield ",\n".join(f"  {port}" for port in ports)
        yield ");"
        if not self.stages:
            yield from map(self._wire, self.wires[0])
        for stage in range(self.stages):
            yield from self._stage(stage)
        if width(result):
            yield f"  assign out = {self._text(result)};"
        yield "endmodule"

    def _stage(self, stage: int) -> Iterator[str]:
        summary = self.schedule.stages[stage]
        figures = f"about {summary.delay:g} gates deep, {summary.register_bits} register bits"
        if stage:
            yield ""
        yield f"  // Stage {stage}: {figures}."
        yield from map(self._wire, self.wires[stage])
        yield from self._registers(stage)

    def _text(self, value: Value) -> str:
        known = bits.constant(value)
        return self.current[value] if known is None else number(known, width(value))

    def _wire(self, op: Op) -> str:
        value = op.result
        expression = EXPRESSIONS[op.kind](op, *map(self._text, op.operands))
        name = self.names.get(value) or self.namespace.claim(value.name or bits.mnemonic(op.kind))
        self.names[value] = self.current[value] = name
        line = f"  wire {_declared(value, name)} = {expression};"
        if len(line) <= _COLUMNS:
            return line
        return textwrap.fill(line, _COLUMNS, subsequent_indent="      ", break_long_words=False)

    def _registers(self, stage: int) -> Iterator[str]:
        held = {v: name for v, name in self.current.items() if self.schedule.last_read[v] > stage}
        self.current = {}
        for value in held:
            self.current[value] = self.namespace.claim(f"p{stage + 1}_{self.names[value]}")
            yield f"  reg {_declared(value, self.current[value])};"
        if held:
            yield "  always @(posedge clk) begin"
            yield from (f"    {self.current[value]} <= {source};" for value, source in held.items())
            yield "  end"


def _declared(value: Value, name: str) -> str:
    return name if width(value) == 1 else f"[{width(value) - 1}:0] {name}"


def _public_name(namespace: Namespace, wanted: str) -> str:
    name = namespace.claim(wanted)
    if name != wanted:
        warnings.warn(f"{wanted!r} cannot keep its name in Verilog, and is {name}", stacklevel=1)
    return name
