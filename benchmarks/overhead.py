"""Time the Python around a kernel: tiny calls, recording, and element access.

Usage: python benchmarks/overhead.py. Prints a Markdown table of microseconds per call, each the
best of several batches. JAX is timed too if it is installed.
"""

import importlib.util
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np

import plait
import plait.numpy as xp

SMALL = np.linspace(0, 1, 16, dtype=np.float32)
LARGE = np.linspace(0, 1, 1_000_000)
WARM_UP = 500  # Calls: enough for a tiny lazy expression to be compiled.

Cases = dict[str, Callable[[], Any]]


def fifty_ops(x: Any, y: Any) -> Any:
    for _ in range(10):
        x = (x * 0.5 + y) * y - x / 4.0
    return x


def cases(namespace: Any, jit: Callable[..., Any], wait: Callable[[Any], Any]) -> Cases:
    x, y, large = (namespace.asarray(a.copy()) for a in (SMALL, SMALL, LARGE))
    flat = jit(lambda a, b: a * b + 1.0)
    nested = jit(lambda tree: {"sum": tree["a"] * tree["b"][0] + 1.0})
    tree = {"a": x, "b": [y]}
    return {
        "jitted call, 16 elements": lambda: wait(flat(x, y)),
        "the same with NumPy arguments": lambda: wait(flat(SMALL, SMALL)),
        "the same with a dict in and out": lambda: wait(nested(tree)["sum"]),
        "one op, 16 elements, evaluated": lambda: wait(x + y),
        "50 ops, 16 elements, evaluated": lambda: wait(fifty_ops(x, y)),
        "read one element of a million": lambda: float(large[12345]),
    }


def microseconds(call: Callable[[], Any]) -> float:
    timeit.timeit(call, number=WARM_UP)
    return min(timeit.repeat(call, number=5, repeat=400)) / 5 * 1e6


def main() -> None:
    engines = {
        "plait": cases(xp, plait.jit, plait.block),
        "NumPy": cases(np, lambda function: function, lambda result: None),
    }
    for name, namespace in (("plait", xp), ("NumPy", np)):
        target = namespace.array(LARGE)
        engines[name]["write one element of a million"] = lambda t=target: t.__setitem__(12345, 1.0)
    if importlib.util.find_spec("jax"):
        import jax

        engines["JAX"] = cases(jax.numpy, jax.jit, lambda result: result.block_until_ready())
    print(f"| microseconds | {' | '.join(engines)} |\n| --- |{' ---: |' * len(engines)}")
    for row in engines["plait"]:
        cells = [f"{microseconds(e[row]):.1f}" if row in e else "" for e in engines.values()]
        print(f"| {row} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
