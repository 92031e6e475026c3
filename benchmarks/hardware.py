"""Measures the example designs: inputs evaluated per second, or gates beside XLS's.

    python benchmarks/hardware.py [--gates] [FILE.ir ...]

Each design is first optimised by its own tool. plait evaluates a batch of random inputs in one
call, on one core, and the time includes allocating the results. `--gates` needs yosys.
"""

import argparse
import re
import statistics
import subprocess
import tempfile
import timeit
from pathlib import Path

import numpy as np
import xls

import plait
from plait.dialects.bits.columns import columns
from plait.hardware.batches import nested
from plait.ir import TupleType

DESIGNS = Path(__file__).parents[1] / "examples" / "hardware" / "designs"
ROWS = 1 << 20
SYNTHESIS = (
    "read_verilog design.v; synth -flatten -noabc -auto-top; "
    "abc -g AND,NAND,OR,NOR,XOR,XNOR,ANDNOT,ORNOT,MUX; opt_clean; stat; ltp -noff"
)


def throughput(module, path):
    """Millions of inputs a second."""
    function, rng = module.entry(), np.random.default_rng(0)
    inputs = TupleType(function.type.arguments)
    arrays = [
        rng.integers(1 << column.width, size=(ROWS, *column.row_shape), dtype=column.dtype)
        for column in columns(inputs)
    ]
    batch, run = nested(inputs, iter(arrays)), plait.compile(module, "cpu")
    return [ROWS / min(timeit.repeat(lambda: run(*batch), number=1, repeat=5)) / 1e6]


def synthesised(verilog):
    """The number of gates, and the longest path."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "design.v").write_text(verilog)
        log = subprocess.check_output(["yosys", "-p", SYNTHESIS], cwd=folder, text=True)
    return [int(re.findall(rf"{label}(\d+)", log)[-1]) for label in ("cells: +", "length=")]


def gates(module, path):
    package = xls.Package.parse_ir(xls.optimize_ir(path.read_text(), module.entry().name))
    generated = package.schedule_and_codegen(
        use_system_verilog=False, array_index_bounds_checking=True, add_invariant_assertions=False
    )
    ours, theirs = synthesised(plait.verilog(module)), synthesised(generated.get_verilog_text())
    return ours[0], theirs[0], ours[1], theirs[1]


def print_row(*cells):
    print("|", " | ".join(c if isinstance(c, str) else f"{c:.4g}" for c in cells), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--gates", action="store_true")
    parser.add_argument("files", nargs="*", type=Path, default=sorted(DESIGNS.glob("*.ir")))
    options = parser.parse_args()
    measure, headings = throughput, ["M inputs/s"]
    if options.gates:
        measure, headings = gates, ["plait, gates", "XLS, gates", "plait, depth", "XLS, depth"]
    print_row("design", *headings)
    print_row(*["---"] * (len(headings) + 1))
    table = []
    for path in options.files:
        module = plait.transform(plait.load(path), "optimize")
        table.append(measure(module, path))
        print_row(f"`{path.stem}`", *table[-1])
    print_row("geometric mean", *map(statistics.geometric_mean, zip(*table, strict=True)))


if __name__ == "__main__":
    main()
