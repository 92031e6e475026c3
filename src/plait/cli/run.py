"""`plait run` runs a program on arrays from files, and `plait compile` saves one for it."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
import time
import timeit
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from plait.cli.conventions import (
    Status,
    Subparsers,
    add_command,
    input_file,
    progress,
    refuse_to_replace,
    shown_name,
)
from plait.errors import Location, PlaitError
from plait.runtime import mpi

if TYPE_CHECKING:
    from plait.ir import Module

_TIMED_RUNS = 5

_EXAMPLES = """
    plait run model.mlir                      on seeded random inputs
    plait run model.mlir --inputs in.npz --output out.npz
    plait run model.mlir --inputs x.npy w.npy --entry predict --time
    mpiexec -n 4 plait run sharded.mlir       with the devices spread over four processes
"""
_COMPILE_EXAMPLES = """
    plait compile model.mlir -o model.plait
    plait run model.plait --inputs in.npz     with nothing left to compile
"""


def add_commands(subparsers: Subparsers) -> None:
    parser = add_command(subparsers, "run", run, "compile a StableHLO file and run it", _EXAMPLES)
    parser.add_argument(
        "file", metavar="FILE", help="MLIR text or a saved program; - for standard input"
    )
    parser.add_argument(
        "--inputs",
        nargs="+",
        metavar="ARRAYS",
        help="one .npz with arrays named arg0, arg1, ... or as the arguments are, or one .npy each",
    )
    parser.add_argument(
        "--output", metavar="OUT.npz", help="save the results, named result0, result1, ..."
    )
    _add_choices(parser)
    parser.add_argument(
        "--time", action="store_true", help="show how long reading, compiling and running take"
    )

    summary = "compile a file, and save the program for `plait run` and `plait.load`"
    parser = add_command(subparsers, "compile", compile_file, summary, _COMPILE_EXAMPLES)
    parser.add_argument("file", metavar="FILE", help="MLIR or XLS text; - for standard input")
    parser.add_argument("-o", "--output", metavar="OUT", required=True, help="where to save it")
    _add_choices(parser)


def _add_choices(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--backend", metavar="NAME", help="cpu (the default), cuda or interpreter")
    parser.add_argument("--entry", metavar="NAME", help="the function to run (default: main)")


def compile_file(options: argparse.Namespace) -> int:
    from plait.driver.compiler import compile
    from plait.driver.files import save

    _check_output(options.output)
    refuse_to_replace(options.output, [options.file], "a saved program")
    with progress("compiling"):
        module, program = _read(options)
        save(program or compile(module, options.backend, options.entry), options.output)
    return Status.SUCCESS


def _read(options: argparse.Namespace) -> tuple[Module, Any]:
    """The file's module, and its program if it is saved, which keeps its back end and entry."""
    from plait.driver.files import read
    from plait.ir import Module

    with input_file(options.file) as file:
        loaded = read(file, shown_name(options.file), options.backend)
    if isinstance(loaded, Module):
        return loaded, None
    if options.entry not in (None, name := loaded.module.entry().name):
        raise PlaitError(f"this program was compiled for the entry {name!r}, not {options.entry!r}")
    return loaded.module, loaded


def _check_output(output: str) -> None:
    """Say so now, and not after a long compile, if the output has nowhere to go."""
    if output == "-":
        raise PlaitError("the output is binary, so `-` will not do; name a file")
    if output.endswith(("/", os.sep)) or Path(output).is_dir():
        raise PlaitError("cannot write it: this names a folder", Location(output or "."))
    if not Path(output).absolute().parent.is_dir():
        raise PlaitError("cannot write it: its folder does not exist", Location(output))


def run(options: argparse.Namespace) -> int:
    from plait.cli import arrays
    from plait.driver.compiler import compile

    mpi.start()  # First, so that a rank that fails can end the others.
    if options.output:
        _check_output(options.output)
        refuse_to_replace(options.output, [options.file], "a file of arrays")
        arrays.check_output(options.output, options.inputs or ())
    seconds: dict[str, float] = {}
    with _step("reading", seconds):
        module, program = _read(options)
    if module.syntax == "xls":
        raise PlaitError("this is XLS IR; `plait eval` runs it")
    types = [type.plain for type in module.entry(options.entry).type.arguments]
    if options.inputs:
        arguments = arrays.load(options.inputs, module, options.entry)
    else:
        arguments = arrays.random(types)
    with _step("compiling", seconds):
        program = program or compile(module, options.backend, options.entry)
    with _step("running", seconds):
        # Every rank takes part in gathering a sharded result, although only one shows it.
        results = arrays.named_results(program(*arguments))
    if options.time:
        runs = timeit.repeat(lambda: program(*arguments), number=1, repeat=_TIMED_RUNS)
        seconds[f"running again (best of {_TIMED_RUNS})"] = min(runs)
    if mpi.process_index() == 0:
        if options.output:
            arrays.save(options.output, results)
        for name, array in results.items():
            print(arrays.preview(name, array))
        if options.time:
            for step, taken in seconds.items():
                print(f"{step}: {taken * 1e3:.3f} ms", file=sys.stderr)
    return Status.SUCCESS


@contextlib.contextmanager
def _step(name: str, seconds: dict[str, float]) -> Iterator[None]:
    with progress(name):
        start = time.perf_counter()
        yield
        seconds[name] = time.perf_counter() - start
