"""`plait run`: compile a module, run it on arrays from files, and show or save the results."""

from __future__ import annotations

import argparse
import contextlib
import sys
import time
import timeit
from collections.abc import Iterator
from pathlib import Path

from plait.cli.conventions import (
    Status,
    Subparsers,
    add_command,
    progress,
    read_module,
    refuse_to_replace,
)
from plait.errors import Location, PlaitError
from plait.runtime import mpi

_TIMED_RUNS = 5

_EXAMPLES = """
    plait run model.mlir                      on seeded random inputs
    plait run model.mlir --inputs in.npz --output out.npz
    plait run model.mlir --inputs x.npy w.npy --entry predict --time
    mpiexec -n 4 plait run sharded.mlir       with the devices spread over four processes
"""


def add_commands(subparsers: Subparsers) -> None:
    parser = add_command(subparsers, "run", run, "compile a StableHLO file and run it", _EXAMPLES)
    parser.add_argument("file", metavar="FILE", help="MLIR text, or - for standard input")
    parser.add_argument(
        "--inputs",
        nargs="+",
        metavar="ARRAYS",
        help="one .npz with arrays named arg0, arg1, ... or as the arguments are, or one .npy each",
    )
    parser.add_argument(
        "--output", metavar="OUT.npz", help="save the results, named result0, result1, ..."
    )
    parser.add_argument("--backend", metavar="NAME", help="cpu (the default), cuda or interpreter")
    parser.add_argument("--entry", metavar="NAME", help="the function to run (default: main)")
    parser.add_argument(
        "--time", action="store_true", help="show how long reading, compiling and running take"
    )


def run(options: argparse.Namespace) -> int:
    from plait.cli import arrays
    from plait.driver.compiler import compile

    mpi.start()  # First, so that a rank that fails can end the others.
    if options.output:
        if not Path(options.output).absolute().parent.is_dir():
            raise PlaitError("cannot write it: its folder does not exist", Location(options.output))
        refuse_to_replace(options.output, [options.file], "a file of arrays")
        arrays.check_output(options.output, options.inputs or ())
    seconds: dict[str, float] = {}
    with _step("reading", seconds):
        module = read_module(options.file)
    if module.syntax == "xls":
        raise PlaitError("this is XLS IR; `plait eval` runs it")
    types = [type.plain for type in module.entry(options.entry).type.arguments]
    if options.inputs:
        arguments = arrays.load(options.inputs, module, options.entry)
    else:
        arguments = arrays.random(types)
    with _step("compiling", seconds):
        program = compile(module, options.backend, options.entry)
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
