"""`plait explain`: what compiling a file decides, and why."""

from __future__ import annotations

import argparse
import io
import json
import sys
from typing import TYPE_CHECKING, Any

from plait.cli.conventions import (
    Status,
    Subparsers,
    add_command,
    progress,
    read_source,
    refuse_to_replace,
    shown_name,
    write_text,
)

if TYPE_CHECKING:
    from plait.ir import Module
    from plait.report.schema import Report

_EXAMPLES = """
    plait explain model.mlir                    shardings, collectives, memory and kernels
    plait explain model.mlir --value %12        why this value is sharded as it is
    plait explain model.mlir --time --html report.html
    plait explain alu.ir --stages 2             a design's stages, critical path and lifts
"""


def add_commands(subparsers: Subparsers) -> None:
    summary = "show what compiling a file decides, and why"
    parser = add_command(subparsers, "explain", explain, summary, _EXAMPLES)
    add = parser.add_argument
    add("file", metavar="FILE", help="MLIR text or XLS IR, or - for standard input")
    add("--entry", "--top", metavar="NAME", help="the function (default: main, or XLS's top)")
    add("--inputs", nargs="+", metavar="ARRAYS", help="as for run; they fix dynamic dimensions")
    add("--time", action="store_true", help="measure each kernel")
    add("--stages", type=int, metavar="N", help="explain it as hardware with N pipeline stages")
    add("--html", metavar="OUT", help="write a page with all of the report, in place of tables")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--all", action="store_true", help="show every row of each table")
    add("--json", action="store_true", help="print all of the report as JSON")
    add("--value", metavar="NAME", help="trace a sharding to its annotation; NAME or FILE:LINE")
    add("--ir-after", metavar="PASS", help="print the IR after this pass")


def explain(options: argparse.Namespace) -> int:
    from plait.report.explanation import report_on
    from plait.report.page import page
    from plait.text import parse

    refuse_to_replace(options.html, [options.file, *(options.inputs or ())], "the page")
    name, text = shown_name(options.file), read_source(options.file)
    with progress("compiling"):
        module = parse(text, name)
        arguments = _arguments(module, options)
        report = report_on(
            module, arguments, {name: text}, options.entry, options.time, options.stages
        )
    if options.html:
        write_text(page(report), options.html)
    _show(report, options)
    return Status.SUCCESS


def _arguments(module: Module, options: argparse.Namespace) -> tuple[Any, ...]:
    """Those that `plait run` would use, where their shapes are needed."""
    from plait.cli import arrays

    types = [type.plain for type in module.entry(options.entry).type.arguments]
    if options.inputs:
        return arrays.load(options.inputs, module, options.entry)
    return () if all(type.is_static for type in types) else arrays.random(types)


def _show(report: Report, options: argparse.Namespace) -> None:
    from rich.console import Console, Group

    from plait.report import terminal

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # Not every locale has the tables' arrows.
    # A pipe has no width, and the default of 80 columns would fold most rows.
    console = Console() if Console().is_terminal else Console(width=terminal.TEXT_WIDTH)
    if options.json:
        write_text(json.dumps(report) + "\n")
    elif options.ir_after:
        write_text(terminal.ir_after(report, options.ir_after))
    elif options.value:
        console.print(Group(*terminal.value_stories(report, options.value)))
    elif options.all or not options.html:
        console.print(Group(*terminal.tables(report, None if options.all else terminal.ROWS)))
