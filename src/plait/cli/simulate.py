"""`plait simulate`: run a package's procs on values from the command line or from files."""

from __future__ import annotations

import argparse
import json
import sys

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
from plait.errors import Location, PlaitError

_EXAMPLES = """
    plait simulate sum.ir --ticks 100 --input 'samples=1; 2; bits[8]:0x2a'
    plait simulate sum.ir --ticks 100000 --input-file samples=samples.txt --json -o out.json
"""


def add_commands(subparsers: Subparsers) -> None:
    summary = "run XLS procs, and print what they send"
    add = add_command(subparsers, "simulate", _simulate, summary, _EXAMPLES).add_argument
    add("file", metavar="FILE", help="XLS IR; - reads standard input")
    add("--ticks", type=int, required=True, metavar="N", help="the most activations of each proc")
    for flag, form, meaning in (
        ("--input", "'CHANNEL=VALUE; VALUE'", "the values of one input channel"),
        ("--input-file", "CHANNEL=FILE", "the same, from a file with one value on each line"),
    ):
        add(flag, type=_assignment, action="append", default=[], metavar=form, help=meaning)
    add("--entry", "--top", metavar="NAME", help="the proc that instantiates the others")
    add("--bounded", action="store_true", help="make a send wait while its FIFO is full")
    add("--no-traces", action="store_true", help="do not show traces on standard error")
    add("--json", action="store_true", help="print an object with a list for each output channel")
    add("-o", "--output", metavar="OUT", help="write here, and not to standard output")


def _assignment(text: str) -> tuple[str, str]:
    channel, equals, rest = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected a channel's name and '=' in {text!r}")
    return channel.strip(), rest


def _simulate(options: argparse.Namespace) -> int:
    from plait.driver.procs import simulate

    sources = [options.file, *(path for _, path in options.input_file)]
    refuse_to_replace(options.output, sources, "the outputs")
    if sources.count("-") > 1:
        raise PlaitError("only one file can be standard input", Location(shown_name("-")))
    module, inputs = read_module(options.file), _inputs(options)
    trace = None if options.no_traces else lambda message: print(message, file=sys.stderr)
    with progress("simulating"):
        outputs = simulate(module, inputs, options.ticks, options.entry, trace, options.bounded)
    lines = (f"{channel}: {value}\n" for channel, values in outputs.items() for value in values)
    write_text(json.dumps(outputs) + "\n" if options.json else "".join(lines), options.output)
    return Status.SUCCESS


def _inputs(options: argparse.Namespace) -> dict[str, list[str]]:
    given = [(channel, text.split(";")) for channel, text in options.input]
    for channel, path in options.input_file:
        lines = read_source(path).splitlines()
        given.append((channel, [line.partition("//")[0] for line in lines]))
    inputs: dict[str, list[str]] = {}
    for channel, texts in given:
        if channel in inputs:
            raise PlaitError(f"the input {channel} is given twice")
        inputs[channel] = list(filter(None, map(str.strip, texts)))
    return inputs
