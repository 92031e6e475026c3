"""`plait eval`, `plait verilog` and `plait equiv`."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable

from plait.cli.conventions import (
    Status,
    Subparsers,
    add_command,
    progress,
    read_module,
    read_source,
    refuse_to_replace,
    shown_name,
    write_text,
)
from plait.errors import PlaitError

_EVAL_EXAMPLES = """
    plait eval alu.ir --input 'bits[3]:4; bits[8]:0x2a; bits[8]:7'
    plait eval alu.ir --input-file vectors.txt --backend interpreter
"""
_VERILOG_EXAMPLES = """
    plait verilog alu.ir --optimize -o alu.v
    plait verilog fir.mlir --period 30 --valid --reset --name fir
    plait verilog decoder.ir --optimize --stages 2 --testbench
"""
_EQUIV_EXAMPLES = """
    plait equiv alu.ir rewritten.ir --timeout 10
"""


def add_commands(subparsers: Subparsers) -> None:
    summary = "call an XLS function, and print its result"
    parser = add_command(subparsers, "eval", _eval, summary, _EVAL_EXAMPLES)
    _add_function(parser, "XLS IR")
    inputs = parser.add_mutually_exclusive_group().add_argument
    inputs("--input", default="", metavar="'ARG; ARG'", help="the arguments, as XLS values")
    inputs("--input-file", metavar="FILE", help="the arguments of one call on each line")
    parser.add_argument("--backend", default="", help="cpu or interpreter")

    summary = "write an XLS function or proc, or a function on integer tensors, as Verilog"
    parser = add_command(subparsers, "verilog", _verilog, summary, _VERILOG_EXAMPLES)
    _add_function(parser, "XLS IR or StableHLO")
    add = parser.add_argument
    add("--stages", type=int, default=0, metavar="N", help="pipeline stages; 0 is combinational")
    add("--period", type=float, metavar="GATES", help="take the stages that this period needs")
    add("--name", help="the module's name; by default the function's")
    add("--valid", action="store_true", help="add the ports in_valid and out_valid")
    add("--stall", action="store_true", help="add a port that holds every stage still")
    add("--reset", action="store_true", help="add a synchronous, active-high reset")
    add("--no-assertions", action="store_true", help="leave out the checks for simulation")
    add("--stream", action="store_true", help="take the arrays of a scan one row at a time")
    add("--testbench", action="store_true", help="add a module that checks the design")
    add("--optimize", action="store_true", help="run the optimiser first")
    add("-o", "--output", metavar="OUT", help="write here, and not to standard output")

    summary = "prove two functions equal, or print an input on which they differ"
    parser = add_command(subparsers, "equiv", _equiv, summary, _EQUIV_EXAMPLES)
    _add_function(parser, "XLS IR or StableHLO")
    add = parser.add_argument
    add("other", metavar="OTHER", help="the file to compare it with")
    add("--timeout", type=float, default=60, metavar="SECONDS", help="then the answer is unknown")


def _add_function(parser: argparse.ArgumentParser, formats: str) -> None:
    parser.add_argument("file", metavar="FILE", help=f"{formats}; - reads standard input")
    parser.add_argument("--entry", "--top", metavar="NAME", help="the function; by default the top")


def _eval(options: argparse.Namespace) -> int:
    from plait.driver.hardware import evaluate
    from plait.hardware.text_calls import TextCall

    module = read_module(options.file)

    def call(text: str) -> None:
        arguments = text.split(";") if text.strip() else []
        TextCall(module, options.entry, arguments).show_traces(
            lambda text: print(text, file=sys.stderr)
        )
        print(evaluate(module, arguments, options.entry, options.backend))

    if options.input_file:
        _call_each_line(options.input_file, call)
    else:
        call(options.input)
    return Status.SUCCESS


def _call_each_line(path: str, call: Callable[[str], None]) -> None:
    for number, line in enumerate(read_source(path).splitlines(), start=1):
        if text := line.partition("//")[0].strip():
            try:
                call(text)
            except PlaitError as error:
                error.message += f" (called from {shown_name(path)}:{number})"
                raise


def _verilog(options: argparse.Namespace) -> int:
    from plait.driver.hardware import verilog

    refuse_to_replace(options.output, [options.file], "Verilog")
    module = read_module(options.file)
    with progress("writing Verilog"):
        text = verilog(
            module,
            options.entry,
            options.stages,
            options.name,
            period=options.period,
            valid=options.valid,
            stall=options.stall,
            reset=options.reset,
            assertions=not options.no_assertions,
            stream=options.stream,
            testbench=options.testbench,
            optimize=options.optimize,
        )
    write_text(text, options.output)
    return Status.SUCCESS


def _equiv(options: argparse.Namespace) -> int:
    from plait.driver.hardware import equivalence

    first, second = read_module(options.file), read_module(options.other)
    with progress("proving"):
        verdict = equivalence(first, second, options.entry, options.timeout)
    print(verdict)
    return Status.SUCCESS if verdict.is_equal else Status.FAILED_CHECK
