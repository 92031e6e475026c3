"""How fast `plait.load` reads long programs and large constants. Prints a Markdown table.

Each file is read in a fresh process, whose peak memory is measured. The best of three counts.
Needs Linux.
"""

import argparse
import multiprocessing
import random
import resource
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import plait

TYPE = "tensor<64x64xf32>"


def function(lines: Iterable[str]) -> Iterator[str]:
    yield f"func.func @main(%v0: {TYPE}) {{\n"
    yield from (f"  {line}\n" for line in lines)
    yield "  return\n}\n"


def repeating_ops(count: int) -> Iterator[str]:
    """As exporters write them: few kinds of line, each many times."""
    forms = [
        f"add {{0}}, {{1}} : {TYPE}",
        f"multiply {{0}}, {{1}} : {TYPE}",
        f"tanh {{0}} : {TYPE}",
        f"transpose {{0}}, dims = [1, 0] : ({TYPE}) -> {TYPE}",
        f"dot_general {{0}}, {{1}}, contracting_dims = [1] x [0] : ({TYPE}, {TYPE}) -> {TYPE}",
    ]
    generator = random.Random(0)
    for i in range(count):
        operands = f"%v{i}", f"%v{generator.randrange(i + 1)}"
        yield f"%v{i + 1} = stablehlo.{generator.choice(forms).format(*operands)}"


def distinct_ops(count: int) -> Iterator[str]:
    """The reader's worst case: every constant and every type is new."""
    for i in range(count // 3):
        type = f"tensor<{i + 1}xf32>"
        yield f"%c{i} = stablehlo.constant dense<{i}.5> : tensor<f32>"
        yield f"%b{i} = stablehlo.broadcast_in_dim %c{i}, dims = [] : (tensor<f32>) -> {type}"
        yield f"%s{i} = stablehlo.add %b{i}, %b{i} : {type}"


def hex_constants(megabytes: int) -> Iterator[str]:
    elements = 1_250_000  # Ten megabytes of digits.
    digits = random.Random(0).randbytes(4 * elements).hex()
    for i in range(megabytes // 10):
        yield f'%c{i} = stablehlo.constant dense<"0x{digits}"> : tensor<{elements}xi32>'


def measure(path: Path) -> tuple[int, float, float]:
    """The ops in the file, the seconds to read it, and the process's peak megabytes."""
    plait.parse("".join(function(repeating_ops(5))))  # Leave imports out of the time.
    start = time.process_time()
    module = plait.load(path)
    seconds = time.process_time() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    return sum(1 for _ in module.walk()), seconds, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ops", type=int, default=200_000)
    parser.add_argument("--megabytes", type=int, default=200)
    options = parser.parse_args()
    files = [
        ("repeating lines", repeating_ops(options.ops // 10)),
        ("repeating lines", repeating_ops(options.ops)),
        ("no line like another", distinct_ops(options.ops // 10)),
        ("no line like another", distinct_ops(options.ops)),
        ("hex constants", hex_constants(options.megabytes)),
    ]
    print("| file | MB | ops | CPU seconds | ops a second | peak MB |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "program.mlir"
        for name, lines in files:
            with path.open("w") as file:
                file.writelines(function(lines))
            with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
                ops, seconds, peak = min(pool.apply(measure, [path]) for _ in range(3))
            figures = f"{ops:,} | {seconds:.2f} | {ops / seconds:,.0f} | {peak:.0f}"
            print(f"| {name} | {path.stat().st_size / 1e6:.0f} | {figures} |")


if __name__ == "__main__":
    main()
