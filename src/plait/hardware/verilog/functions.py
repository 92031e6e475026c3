"""Writes a function as a module: one block of logic, or a pipeline of fixed latency."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from plait.dialects import bits
from plait.dialects.bits.layout import bit_count
from plait.errors import PlaitValueError
from plait.hardware.schedule import schedule
from plait.hardware.verilog.datapath import Datapath
from plait.hardware.verilog.options import VerilogOptions
from plait.hardware.verilog.syntax import FALSE, TRUE, all_of, negated
from plait.hardware.verilog.text import ModuleText, Port, RegisterWrite
from plait.ir import Function, Module, Value


class FunctionModule(NamedTuple):
    text: ModuleText
    inputs: Mapping[int, str]  # The port of each parameter that has one, by position.
    latency: int


def write_function(module: Module, options: VerilogOptions) -> FunctionModule:
    """The module for a netlist's entry function."""
    function = module.entry()
    plan = schedule(module, function, options.goal)
    if not plan.latency and (options.stall or options.reset):
        raise PlaitValueError("stall and reset need registers: give stages or a period too")
    text = ModuleText(options.name or function.name, "rst" if options.reset else FALSE)
    ports = _declare_ports(text, function, options, is_clocked=plan.latency > 0)
    datapath = Datapath(text, module, plan, ports)
    valid = "in_valid" if options.valid else TRUE
    moves = "~stall" if options.stall else TRUE
    # Without a valid port, assertions must still wait until the first input has reached them.
    checked = [plan.made[op.result] for op in function.body.ops if op.kind is bits.ASSERT]
    last_tracked = plan.latency if options.valid else max(checked, default=0)
    for index, stage in enumerate(plan.stages):
        if plan.latency:
            datapath.begin(index)
        for op in stage.ops:
            datapath.write(op)
        datapath.check(index, all_of(valid, moves, negated(text.reset)), plan.latency > 0)
        if plan.latency:
            datapath.hand_over(index, all_of(valid if options.valid else TRUE, moves))
        if index < last_tracked:
            earlier, valid = valid, text.declare("reg", f"p{index + 1}_valid")
            text.load([RegisterWrite(valid, earlier)], moves)
    (result,) = function.body.results
    if bit_count(result.type):
        text.assign("out", datapath.signal(result))
    if options.valid:
        text.assign("out_valid", valid)
    inputs = {i: ports[value] for i, value in enumerate(function.body.arguments) if value in ports}
    return FunctionModule(text, inputs, plan.latency)


def _declare_ports(
    text: ModuleText, function: Function, options: VerilogOptions, is_clocked: bool
) -> dict[Value, str]:
    """Give each parameter's port. It is renamed if a port with a fixed name has its own."""
    wanted = {
        "clk": is_clocked,
        "rst": options.reset,
        "stall": options.stall,
        "in_valid": options.valid,
    }
    controls = [Port("input", name) for name, is_wanted in wanted.items() if is_wanted]
    parameters = [value for value in function.body.arguments if bit_count(value.type)]
    data = [Port("input", value.name, bit_count(value.type)) for value in parameters]
    size = bit_count(*function.type.results)
    outputs = [Port("output", "out", size)] if size else []
    outputs += [Port("output", "out_valid")] if options.valid else []
    names = text.declare_ports(controls, data, outputs)
    return dict(zip(parameters, names, strict=True))
