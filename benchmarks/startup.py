"""Time a new process from its `import plait` to a program's first result, and print a table.

"Cold" starts from the text with an empty cache, and "warm" with the cache that this left. "Saved"
loads the file that `plait.save` wrote, with no cache. Each time is the best of three.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
from programs import PROGRAMS

import plait

SCRIPT = """
import sys, time, numpy as np
inputs = list(np.load("inputs.npz").values())
start = time.perf_counter()
import plait
program = plait.load(sys.argv[1])
program = program if callable(program) else plait.compile(program)
program(*inputs)
print(time.perf_counter() - start)
"""


def first_result(folder, file, cache):
    command = [sys.executable, "-c", SCRIPT, file]
    environment = os.environ | {"PLAIT_CACHE_DIR": cache}
    return float(subprocess.check_output(command, cwd=folder, env=environment))


def measure(make, folder):
    function, arguments = make()
    text = jax.jit(function, keep_unused=True).lower(*arguments).as_text()
    (folder / "model.mlir").write_text(text)
    np.savez(folder / "inputs.npz", *jax.tree.leaves(arguments))
    plait.save(plait.compile(plait.parse(text)), folder / "model.plait")
    rounds = [
        [first_result(folder, *way) for way in [*[("model.mlir", cache)] * 2, ("model.plait", "")]]
        for cache in "abc"
    ]
    return np.min(rounds, axis=0)


def main():
    programs = {make.__name__: make for make in PROGRAMS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="PROGRAM", help=", ".join(programs))
    print("| program | cold, s | warm, s | saved, s | warm over cold |\n" + "| --- " * 5 + "|")
    for name in parser.parse_args().names or programs:
        with tempfile.TemporaryDirectory() as folder:
            cold, warm, saved = measure(programs[name], Path(folder))
        print(f"| `{name}` | {cold:.2f} | {warm:.2f} | {saved:.2f} | {warm / cold:.2f} |")


if __name__ == "__main__":
    main()
