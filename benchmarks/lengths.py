"""Time calls whose lengths keep changing, through `jit`, lazy arrays and `compile`.

Usage: python benchmarks/lengths.py [--only TEXT] [--range LOW HIGH] [--count N].
Each case is called at 100 shuffled lengths, on one axis or on two. The Markdown table gives

- the compiles in all, where a program of several kernels counts once for each;
- how many microseconds more a call at a new length takes than its repeat: the median;
- the time at an odd length, over that of code compiled for that length alone.

The `compile` rows need JAX, which exports each function with symbolic shapes.
"""

import argparse
import importlib.util
import math
import os
import random
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

os.environ["PLAIT_CACHE_DIR"] = ""  # Or a second run would count no compiles.

import plait
import plait.numpy as xp
from plait.frontend.lazy.programs import forget_programs

FIXED = 64  # The extent of an axis that does not vary.
ROUNDS = 3
TIMED_SECONDS = 0.05  # In each round: too short for a length to be specialised.

Function = Callable[..., Any]


def softmax(m: Any, x: Any) -> Any:
    e = m.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def layer_norm(m: Any, x: Any, gain: Any, bias: Any) -> Any:
    centred = x - x.mean(axis=-1, keepdims=True)
    variance = (centred * centred).mean(axis=-1, keepdims=True)
    return centred / m.sqrt(variance + 1e-5) * gain + bias


def product(m: Any, x: Any, y: Any) -> Any:
    return x @ y


def stencil(m: Any, u: Any) -> Any:
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]


def roll(m: Any, x: Any) -> Any:
    return m.roll(x, (3, -5), (0, 1)) + x


def attention(m: Any, q: Any, k: Any, v: Any) -> Any:
    return softmax(m, q @ k.T * q.shape[-1] ** -0.5) @ v


def scaled_by_length(m: Any, x: Any) -> Any:
    return x.sum(axis=0) * x.shape[0] ** -0.5


def with_positions(m: Any, x: Any) -> Any:
    """It passes on the length that varies, so `jit` has to trace it again each time."""
    return x + m.arange(len(x), dtype=x.dtype)[:, None]


def loss_gradient(m: Any, w: Any, x: Any) -> Any:
    return plait.grad(lambda w: (m.tanh(x @ w) ** 2).mean())(w)


def mapped_softmax(m: Any, x: Any) -> Any:
    return plait.vmap(partial(softmax, m))(x)


class Case(NamedTuple):
    function: Function
    shapes: str  # The axes of each argument, as letters.
    varying: tuple[str, ...]  # Two letters vary apart, and with "=" between them together.
    routes: tuple[str, ...] = ("jit", "lazy", "compile")


CASES = [
    Case(softmax, "ab", ("a", "b", "a=b", "ab")),
    Case(layer_norm, "ab b b", ("a", "b")),
    Case(product, "ab bc", ("a", "b", "c", "ab")),
    Case(stencil, "ab", ("a", "b", "a=b")),
    Case(roll, "ab", ("a", "b")),
    Case(attention, "ab ab ab", ("a",)),
    Case(scaled_by_length, "ab", ("a",), ("jit", "lazy")),
    Case(with_positions, "ab", ("a",), ("jit", "lazy")),
    Case(loss_gradient, "bc ab", ("a", "b"), ("jit",)),
    Case(mapped_softmax, "ab", ("a", "b"), ("jit",)),
]


def shapes_of(case: Case, sizes: dict[str, Any]) -> list[list[Any]]:
    return [[sizes.get(axis, FIXED) for axis in axes] for axes in case.shapes.split()]


@cache
def exported(case: Case, axes: str) -> plait.Module:
    import jax

    names = axes.replace("=", "")
    symbols = jax.export.symbolic_shape(", ".join(f"{name} + 8" for name in names))
    sizes = dict(zip(names, symbols, strict=True))
    specs = [jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes_of(case, sizes)]
    function = jax.jit(partial(case.function, jax.numpy))
    return plait.parse(jax.export.export(function)(*specs).mlir_module())


def fresh(route: str, case: Case, axes: str) -> Function:
    """The case's function by this route, with nothing compiled for it yet."""
    function = partial(case.function, xp)
    if route == "compile":
        return plait.compile(exported(case, axes))
    if route == "jit":
        return plait.jit(function)
    forget_programs()
    return lambda *arrays: plait.block(function(*arrays))


def arguments(route: str, case: Case, sizes: dict[str, int]) -> list[Any]:
    arrays = [np.full(shape, 0.5, np.float32) for shape in shapes_of(case, sizes)]
    return list(map(xp.asarray, arrays)) if route == "lazy" else arrays


def seconds(function: Function, given: list[Any]) -> float:
    start = time.perf_counter()
    function(*given)
    return time.perf_counter() - start


def sizes_for(axes: str, lengths: range, count: int) -> Iterator[dict[str, int]]:
    names, generator = axes.replace("=", ""), random.Random(0)
    draws = [generator.sample(lengths, count) for _ in names]
    for sizes in zip(*(draws[:1] * 2 if "=" in axes else draws), strict=True):
        yield dict(zip(names, sizes, strict=True))


def best_time(route: str, case: Case, axes: str, lengths: list[int]) -> float:
    """The least seconds at the last of these lengths, for a function that has seen only them."""
    function = fresh(route, case, axes)
    for length in lengths:
        function(*(given := arguments(route, case, dict.fromkeys(axes, length))))
    times, end = [], time.perf_counter() + TIMED_SECONDS
    while time.perf_counter() < end:
        times.append(seconds(function, given))
    return min(times)


def measure(route: str, case: Case, axes: str, lengths: range, count: int) -> str:
    """One row's figures. It needs a new process, since kernels are shared within one."""
    plait.jit(lambda x: x + 1)(np.ones(1 << 20))  # This also compiles the runtime's own code.
    function, before = fresh(route, case, axes), plait.cache_info().compiles
    extra = []
    for sizes in sizes_for(axes, lengths, count):
        new, repeat = (seconds(function, arguments(route, case, sizes)) for _ in range(2))
        extra.append(new - repeat)
    compiles = plait.cache_info().compiles - before

    odd = lengths[len(lengths) // 3] | 1
    shared = own = math.inf
    for _ in range(ROUNDS):
        shared = min(shared, best_time(route, case, axes, [odd + 9, odd]))
        own = min(own, best_time(route, case, axes, [odd]))
    return f"{compiles} | {statistics.median(extra) * 1e6:.0f} | {shared / own:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the rows whose names have all these words")
    parser.add_argument("--range", nargs=2, type=int, default=(1000, 2000))
    parser.add_argument("--count", type=int, default=100)
    options = parser.parse_args()
    lengths = range(options.range[0], options.range[1] + 1)
    pool = ProcessPoolExecutor(1, max_tasks_per_child=1)
    print("| case | route | axes | compiles | extra µs | time ratio |")
    print("| --- | --- | --- | ---: | ---: | ---: |")
    for case in CASES:
        for route in case.routes:
            for axes in case.varying:
                names = [case.function.__name__, route, axes]
                can_run = route != "compile" or importlib.util.find_spec("jax")
                if can_run and set(options.only.split()) <= set(names):
                    figures = pool.submit(
                        measure, route, case, axes, lengths, options.count
                    ).result()
                    print(f"| {' | '.join(names)} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
