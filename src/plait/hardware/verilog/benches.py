"""Writes a test bench that checks a module against plait's own results, on seeded random inputs.

The expected values come from the design as it was given, so the bench checks the optimiser too.
It prints `PASS`, or ends the simulation with `$fatal` at the first fault.
"""

from __future__ import annotations

import contextlib
import random
import warnings
from collections.abc import Mapping, Sequence

from plait.dialects import bits
from plait.dialects.bits.layout import bit_count, is_aggregate, join, mask, members
from plait.dialects.bits.networks import elaborate
from plait.dialects.bits.procs import Channel, blocks
from plait.errors import CheckError, PlaitError
from plait.hardware.netlist import without_diagnostics
from plait.hardware.verilog.fifos import End
from plait.hardware.verilog.functions import FunctionModule
from plait.hardware.verilog.networks import NetworkModule
from plait.hardware.verilog.options import VerilogOptions
from plait.hardware.verilog.syntax import TRUE, all_of, any_of, displayed, number
from plait.hardware.verilog.text import ModuleText
from plait.interp.bits import interpret_bits
from plait.ir import Module, Type
from plait.text.xls import parse_value, value_text

_VALUES = 100  # For a function, and for each channel.
_TRIES = 10 * _VALUES  # Inputs drawn in search of those that pass a function's assertions.
_TICKS = 1_000
_CYCLES_PER_STEP = 4  # Allowed for a stage or a transfer. Under random stalls one takes about 2.


def function_bench(design: Module, unit: FunctionModule, options: VerilogOptions) -> str:
    """Offers the inputs in order, with random gaps and stalls where the module has the ports."""
    rows = _examples(design)
    bench, wires = _bench_around(unit.text)
    types, stages = design.entry().type, unit.latency
    fed, checked, seed = (_counter(bench, name) for name in ("fed", "checked", "seed"))
    for position, port in unit.inputs.items():
        values = [arguments[position] for arguments, _ in rows]
        table = _table(bench, f"{port}_values", values, types.arguments[position])
        bench.assign(wires[port], f"{table}[{fed} % {len(rows)}]")
    offers = _coin(bench, "offers", seed) if options.valid else TRUE
    moves = _coin(bench, "moves", seed) if options.stall else TRUE
    for port, value, exists in (
        ("in_valid", offers, options.valid),
        ("stall", f"!{moves}", options.stall),
    ):
        if exists:
            bench.assign(wires[port], value)
    due = offers
    if stages:  # A bit for each stage, set if it holds an input.
        flight = bench.names.claim("in_flight")
        bench.add(f"reg [{stages}:1] {flight} = 0;")
        shifted = f"{{{flight}[{stages - 1}:1], {offers}}}" if stages > 1 else offers
        bench.add(f"always @(posedge clk) if (!rst && {moves}) {flight} <= {shifted};")
        due = f"{flight}[{stages}]"
    size = bit_count(*types.results)
    expected = _table(bench, "expected", [result for _, result in rows], *types.results)
    with bench.block(f"always @(posedge clk) if (!rst && {moves}) begin"):
        bench.add(f"if ({offers}) {fed} <= {fed} + 1;")
        if options.valid:  # With no reset, it is unknown until the pipeline has filled.
            is_known = TRUE if options.reset else f"{checked} > 0"
            wrong = all_of(is_known, f"{wires['out_valid']} !== {due}")
            bench.add(
                f'if ({wrong}) $fatal(1, "FAIL: out_valid is wrong after %0d results", {checked});'
            )
        with bench.block(f"if ({due}) begin"):
            if size:
                _compare(bench, "out", wires["out"], expected, checked)
            bench.add(f"{checked} <= {checked} + 1;")
    _finish(bench, f"{checked} == {len(rows)}", checked, "results")
    return _text(bench)


def network_bench(design: Module, unit: NetworkModule) -> str:
    """Stalls every channel at random. It checks the handshakes, and the values that it can know."""
    rng = random.Random(0)
    inputs = {
        channel: [
            _random_value(rng, channel.type)
            for _ in range(1 if channel.is_single_value else _VALUES)
        ]
        for channel in unit.ports
        if channel.is_input
    }
    outputs = _simulated(design, inputs)
    is_exact = not _warn_of_timing(design)
    bench, wires = _bench_around(unit.text)
    seed, expected, offers = _counter(bench, "seed"), {}, []
    for channel, ports in unit.ports.items():
        end = End(*[wires.get(port, "") for port in ports])
        if channel.is_input:
            _feed(bench, channel, end, inputs[channel], seed)
        elif not channel.is_single_value:
            values = outputs[channel.name][:_VALUES] if is_exact else []
            expected[_drain(bench, channel, end, values, seed)] = len(values)
            offers += [end.valid] if outputs[channel.name] else []
    _watch(
        bench,
        expected,
        any_of(*offers) if offers else TRUE,
        _TICKS * _CYCLES_PER_STEP * (unit.steps + 1),
    )
    return _text(bench)


def _watch(bench: ModuleText, expected: Mapping[str, int], offers: str, limit: int) -> None:
    """End the run, given the count that each output should reach within `limit` cycles.

    Even with no values to compare, it is a fault if `offers` never holds.
    """
    cycle, is_alive = _counter(bench, "cycle"), _flag(bench, "is_alive")
    counts = [f"{taken} == {count}" for taken, count in expected.items()]
    is_complete = all_of(*counts, is_alive)
    with bench.block("always @(posedge clk) begin"):
        bench.add(f"{cycle} <= {cycle} + 1;")
        bench.statement(f"if (!rst && ({offers})) {is_alive} <= 1;")
        bench.add(f'if ({cycle} == {limit}) $fatal(1, "FAIL: values are missing");')
    ends = all_of(f"{cycle} >= {_TICKS}", is_complete)
    _finish(bench, ends, " + ".join(expected) or "0", "values, and the handshakes")


def _examples(design: Module) -> list[tuple[list[int], int]]:
    """Arguments that fail no assertion, each with its result."""
    rng, function = random.Random(0), design.entry()
    rows: list[tuple[list[int], int]] = []
    for _ in range(_TRIES):
        arguments = [_random_value(rng, type) for type in function.type.arguments]
        with contextlib.suppress(CheckError):
            rows.append((arguments, interpret_bits(design, function, arguments)))
        if len(rows) == _VALUES:
            break
    if not rows:
        message = f"there is no test bench, since {_TRIES:,} random inputs all failed an assertion"
        raise PlaitError(message, function.location)
    return rows


def _warn_of_timing(design: Module) -> bool:
    """Warn, and give True, if a network's values depend on when they arrive."""
    for instance in elaborate(design).instances:
        for op, channel in instance.transfers():
            races = channel.is_single_value and not channel.is_input
            if op.kind is bits.RECEIVE and (races or not blocks(op)):
                cause = f"what {instance.name} receives on {channel.name} depends on timing"
                warnings.warn(f"{cause}, so the test bench checks only handshakes", stacklevel=1)
                return True
    return False


def _simulated(design: Module, inputs: Mapping[Channel, Sequence[int]]) -> dict[str, list[int]]:
    """What each streaming output gives. FIFOs are bounded, so hardware must get as far."""
    from plait.hardware.simulation.simulator import Simulator

    design = without_diagnostics(design)
    network = elaborate(design)
    texts = {
        c.name: [value_text(value, c.type) for value in values] for c, values in inputs.items()
    }
    simulator = Simulator(design, network, is_traced=False, is_bounded=True)
    sent, deadlock = simulator.run(texts, _TICKS, print)
    if deadlock:
        message = f"the test bench checks values only until its inputs cause a {deadlock.message}"
        warnings.warn(message, stacklevel=1)
    return {
        channel.name: [parse_value(text, channel.type) for text in sent[channel.name]]
        for channel in network.channels
        if channel.is_output and not channel.is_single_value
    }


def _random_value(rng: random.Random, type: Type) -> int:
    """Small numbers and all ones are common, since designs treat them specially."""
    if is_aggregate(type):
        return join([_random_value(rng, member) for member in members(type)], type)
    size = bit_count(type)
    return rng.choice([mask(size), rng.getrandbits(min(size, 3)), *[rng.getrandbits(size)] * 4])


def _bench_around(unit: ModuleText) -> tuple[ModuleText, dict[str, str]]:
    """A module with a clock, a reset and an instance of the unit, and its wire for each port."""
    bench = ModuleText(f"{unit.name}_bench")
    wires = {name: bench.names.claim(name) for name in ("clk", "rst")}
    bench.add("reg clk = 0, rst = 1;", "always #1 clk = !clk;", "initial #4 rst = 0;")
    for port in unit.ports:
        if port.name not in unit.controls:
            wires[port.name] = bench.declare("wire", port.name, port.width)
    connections = ", ".join(f".{unit.outer_name(p.name)}({wires[p.name]})" for p in unit.ports)
    bench.statement(f"{unit.name} {bench.names.claim('unit')}({connections});")
    return bench, wires


def _counter(bench: ModuleText, hint: str) -> str:
    name = bench.names.claim(hint)
    bench.add(f"integer {name} = 0;")
    return name


def _flag(bench: ModuleText, hint: str) -> str:
    name = bench.names.claim(hint)
    bench.add(f"reg {name} = 0;")
    return name


def _coin(bench: ModuleText, hint: str, seed: str, is_tossed: str = TRUE) -> str:
    """A bit that takes a random value in each cycle in which `is_tossed` holds."""
    name = _flag(bench, hint)
    bench.add(f"always @(posedge clk) if ({is_tossed}) {name} <= $random({seed}) < 0;")
    return name


def _table(bench: ModuleText, hint: str, values: Sequence[int], type: Type) -> str:
    if not (size := bit_count(type)):
        return ""
    name = bench.declare("reg", hint, size, words=len(values))
    with bench.block("initial begin"):
        for position, value in enumerate(values):
            bench.statement(f"{name}[{position}] = {number(value, size)};")
    return name


def _compare(bench: ModuleText, label: str, got: str, table: str, index: str) -> None:
    report = f'"FAIL: value %0d of ", {index}, {displayed(label)}, " is %h, not %h", {got}'
    bench.add(f"if ({got} !== {table}[{index}])", f"  $fatal(1, {report}, {table}[{index}]);")


def _feed(bench: ModuleText, channel: Channel, end: End, values: Sequence[int], seed: str) -> None:
    """Offer the values again and again, so that no result is left waiting in a pipeline."""
    table, fed = _table(bench, f"{channel.name}_values", values, channel.type), "0"
    if not channel.is_single_value:
        fed = _counter(bench, f"{channel.name}_fed")
        offers = _coin(bench, f"{channel.name}_offers", seed, f"!{end.valid} || {end.ready}")
        bench.assign(end.valid, f"!rst && {offers}")
        bench.add(f"always @(posedge clk) if ({end.valid} && {end.ready}) {fed} <= {fed} + 1;")
    if end.data:
        bench.assign(end.data, f"{table}[{fed} % {len(values)}]")


def _drain(bench: ModuleText, channel: Channel, end: End, values: Sequence[int], seed: str) -> str:
    """Check an output channel, and give the counter of the values that have been compared."""
    name, size = channel.name, bit_count(channel.type)
    table = _table(bench, f"{name}_expected", values, channel.type) if values else ""
    taken, waited = _counter(bench, f"{name}_taken"), _flag(bench, f"{name}_waited")
    bench.assign(end.ready, _coin(bench, f"{name}_accepts", seed))
    offer = f"{{{end.valid}, {end.data}}}" if size else end.valid
    before = bench.declare("reg", f"{name}_before", size + 1)
    with bench.block("always @(posedge clk) if (!rst) begin"):
        for fault, cause in (
            (f"^{offer} === 1'bx", "is unknown"),
            (f"{waited} && {offer} !== {before}", "changed before it was taken"),
        ):
            bench.add(f"if ({fault})", f"  $fatal(1, {displayed(f'FAIL: {name} {cause}')});")
        bench.add(f"{before} <= {offer};", f"{waited} <= {end.valid} && !{end.ready};")
        with bench.block(f"if ({end.valid} && {end.ready} && {taken} < {len(values)}) begin"):
            if table:
                _compare(bench, name, end.data, table, taken)
            bench.add(f"{taken} <= {taken} + 1;")
    return taken


def _finish(bench: ModuleText, condition: str, count: str, things: str) -> None:
    with bench.block(f"always @(negedge clk) if ({condition}) begin"):
        bench.add(f'$display("PASS: %0d {things}", {count});', "$finish;")


def _text(bench: ModuleText) -> str:
    return f"`ifndef SYNTHESIS\n{bench}`endif\n"
