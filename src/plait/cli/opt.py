"""`plait opt`: run passes on a module and print it, with the flags of `sdy_opt` and `mlir-opt`."""

from __future__ import annotations

import argparse
import inspect
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from plait.cli.conventions import (
    Status,
    Subparsers,
    add_command,
    progress,
    read_source,
    refuse_to_replace,
    report,
    shown_name,
    write_text,
)
from plait.errors import PlaitError

if TYPE_CHECKING:
    from plait.ir import Module

_SPLITTER = re.compile(r"^[ \t]*// -----[ \t\r]*$", re.MULTILINE)
_JOINER = "\n// -----\n"
_PIPELINE_PASS = re.compile(r"[\w.-]+\(|([\w-]+(?:\{[^{}]*\})?)|[,)\s]|(.)")
_OWN_FLAGS = (
    "help",
    "list-passes",
    "output",
    "pass",
    "pass-pipeline",
    "prove",
    "split-input-file",
    "top",
)

_EXAMPLES = """
    plait opt model.mlir -inline -simplify -o small.mlir
    plait opt model.mlir -sdy-basic-propagate='conservative-propagation=true'
    plait opt cases.mlir -split-input-file -sdy-propagation-pipeline
    plait opt crc.ir -optimize --prove
    plait opt --list-passes
"""


def add_commands(subparsers: Subparsers) -> None:
    parser = add_command(subparsers, "opt", run, "run passes on a file and print it", _EXAMPLES)
    parser.description = "Run passes in order and print the result. Any other flag names a pass."
    parser.usage = "%(prog)s [FILE] [-PASS[=OPTIONS]]... [-split-input-file] [-o OUT] [--prove]"
    add = parser.add_argument
    add("file", metavar="FILE", nargs="?", default="-", help="MLIR or XLS text (default: stdin)")
    add("--pass", dest="passes", action="append", default=[], help=argparse.SUPPRESS)
    add(
        "--pass-pipeline",
        dest="passes",
        action="extend",
        type=_pipeline,
        metavar="PASSES",
        help="passes as MLIR nests them: 'builtin.module(inline,func.func(cse))'",
    )
    add("-o", "--output", metavar="OUT", help="write here, not to standard output")
    add("--split-input-file", action="store_true", help="treat the parts between '// -----' apart")
    add("--top", metavar="NAME", help="the entry function, in place of XLS's top or of main")
    add("--prove", action="store_true", help="prove that each pass keeps an XLS function's meaning")
    add("--list-passes", action="store_true", help="describe each pass and its options")


def respelled(arguments: Sequence[str]) -> Iterator[str]:
    """The arguments as argparse needs them. Any flag, with one dash or two, may name a pass."""
    for index, argument in enumerate(arguments):
        flag = argument.lstrip("-")
        name = flag.partition("=")[0]
        if argument == "--":
            yield from arguments[index:]
            return
        if not argument.startswith("-") or name in ("", "h", "o"):
            yield argument
        else:
            yield f"--{flag}" if name in _OWN_FLAGS else f"--pass={flag}"


def _pipeline(text: str) -> list[str]:
    """The passes in a pipeline. Each takes the whole module, so the nesting does not matter."""
    found = _PIPELINE_PASS.findall(text)
    if any(stray for _, stray in found):
        raise argparse.ArgumentTypeError(f"cannot read the pipeline {text!r}")
    return [request for request, _ in found if request]


def run(options: argparse.Namespace) -> int:
    if options.list_passes:
        refuse_to_replace(options.output, [options.file], "the list of passes")
        write_text("".join(_descriptions()), options.output)
        return Status.SUCCESS
    text = read_source(options.file)
    if not options.split_input_file:
        write_text(_transformed(text, options), options.output)
        return Status.SUCCESS
    outputs, status = [], Status.SUCCESS
    for part in _parts(text):
        try:
            outputs.append(_transformed(part, options) if part else "")
        except PlaitError as error:  # The other parts are still worth seeing.
            outputs.append("")
            status = max(status, report(error, options.file))
    if status == Status.SUCCESS or options.output in (None, "-"):
        write_text(_JOINER.join(outputs), options.output)
    return status


def _parts(text: str) -> Iterator[str]:
    """Each part, behind enough empty lines to keep its place in the file. A blank one is empty."""
    from plait.text.source import is_blank

    lines = 0
    for part in _SPLITTER.split(text):
        yield "" if is_blank(part) else "\n" * lines + part
        lines += part.count("\n")


def _transformed(text: str, options: argparse.Namespace) -> str:
    from plait.driver.passes import transform
    from plait.text import parse

    with progress("optimising"):
        module = parse(text, shown_name(options.file))
        if options.top:
            module = _with_top(module, options.top)
        # As XLS's opt_main does, optimise hardware unless told what to do.
        passes = options.passes or (["optimize"] if module.syntax == "xls" else [])
        if options.prove:
            from plait.driver.hardware import transform_proved

            return str(transform_proved(module, *passes))
        return str(transform(module, *passes))


def _with_top(module: Module, name: str) -> Module:
    from plait.dialects.bits.networks import names_proc
    from plait.driver.compiler import rooted_at

    if names_proc(module, name):
        marks = {old: "" for old, f in module.functions.items() if f.visibility == "public"}
        marks[name] = "public"
        module = module.with_functions(
            replace(f, visibility=marks.get(f.name, f.visibility))
            for f in module.functions.values()
        )
    elif module.syntax == "xls":  # Its passes keep only what the public function calls.
        return rooted_at(replace(module, attributes={**module.attributes, "unread": ()}), name)
    return replace(module, default_entry=module.entry(name).name)


def _descriptions() -> Iterator[str]:
    from plait.driver.passes import all_passes, options_of

    for name, run_pass in all_passes().items():
        summary = (inspect.getdoc(run_pass) or "").partition("\n")[0]
        yield f"-{name}\n    {summary}\n"
        for option, default in options_of(run_pass).items():
            yield f"    {option}={str(default).lower() if isinstance(default, bool) else default}\n"
