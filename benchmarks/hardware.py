"""Measures the example designs: inputs evaluated per second, or gates, each beside XLS.

    python benchmarks/hardware.py [--gates] [FILE.ir ...]

Each design is first optimised by its own tool. plait evaluates a batch of random inputs in one
call, on one core, and the time includes allocating the results. XLS's JIT takes one input for each
call from Python, with the arguments built beforehand. `--gates` needs yosys.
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
from plait.dialects.bits.layout import split
from plait.hardware.batches import Rows, nested
from plait.ir import TupleType
from plait.text.xls import value_text

DESIGNS = Path(__file__).parents[1] / "examples" / "hardware" / "designs"
ROWS = 1 << 20
XLS_ROWS = 2000
SYNTHESIS = (
    "read_verilog design.v; synth -flatten -noabc -auto-top; "
    "abc -g AND,NAND,OR,NOR,XOR,XNOR,ANDNOT,ORNOT,MUX; opt_clean; stat; ltp -noff"
)


def throughputs(module, package):
    """Millions of inputs a second, for plait and for XLS."""
    function, rng = module.entry(), np.random.default_rng(0)
    inputs = TupleType(function.type.arguments)
    arrays = [
        rng.integers(1 << column.width, size=(ROWS, *column.row_shape), dtype=column.dtype)
        for column in columns(inputs)
    ]
    batch, run = nested(inputs, iter(arrays)), plait.compile(module, "cpu")
    rows, jit = Rows(inputs, arrays), package.get_function(function.name).to_jit()
    texts = (map(value_text, split(rows[i], inputs), inputs.members) for i in range(XLS_ROWS))
    calls = [list(map(xls.Value.parse, call)) for call in texts]
    ours = min(timeit.repeat(lambda: run(*batch), number=1, repeat=5))
    theirs = min(timeit.repeat(lambda: list(map(jit.run, calls)), number=1, repeat=5))
    return ROWS / ours / 1e6, XLS_ROWS / theirs / 1e6


def synthesised(verilog):
    """The number of gates, and the longest path."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "design.v").write_text(verilog)
        log = subprocess.check_output(["yosys", "-p", SYNTHESIS], cwd=folder, text=True)
    return [int(re.findall(rf"{label}(\d+)", log)[-1]) for label in ("cells: +", "length=")]


def gates(module, package):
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
    measure, units = (gates, ["gates", "depth"]) if options.gates else (throughputs, ["M inputs/s"])
    headings = [f"{tool}, {unit}" for unit in units for tool in ("plait", "XLS")]
    print_row("design", *headings)
    print_row(*["---"] * (len(headings) + 1))
    table = []
    for path in options.files:
        module = plait.transform(plait.load(path), "optimize")
        package = xls.Package.parse_ir(xls.optimize_ir(path.read_text(), module.entry().name))
        table.append(measure(module, package))
        print_row(f"`{path.stem}`", *table[-1])
    print_row("geometric mean", *map(statistics.geometric_mean, zip(*table, strict=True)))


if __name__ == "__main__":
    main()
