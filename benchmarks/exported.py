"""Run whole programs, as JAX exports them, in plait and in XLA, and print a Markdown table.

Each runs alone in a fresh process, and they take turns twice. A ratio is XLA's time over plait's.
"First" is the time from the text to the first result, with empty caches. "Temporary" is the memory
that a call needs besides its arguments and results.
"""

import argparse
import importlib
import statistics
import time

import engines
import numpy as np

SUITES = ["programs", "more_programs", "flax_programs", "solver_programs"]
TOLERANCE = 2e-4  # Of each result's largest magnitude.


def with_plait(text, inputs):
    import plait

    start = time.perf_counter()
    compiled = plait.compile(plait.parse(text))
    timed = time_calls(lambda: compiled(*inputs), start)

    from plait.driver.cpu import cpu_image

    return *timed, cpu_image(plait.parse(text), frozenset()).memory.temporary_bytes


def with_xla(text, inputs):
    import jax
    from jaxlib import xla_client
    from jaxlib.cpu import _lapack

    _lapack.initialize()  # JAX does this as it lowers. Without it, a call to LAPACK crashes.
    device = jax.devices("cpu")[0]
    start = time.perf_counter()
    compiled = device.client.compile_and_load(text, [device], xla_client.CompileOptions())
    arrays = [jax.device_put(array, device) for array in inputs]
    timed = time_calls(lambda: [np.asarray(x) for x in compiled.execute(arrays)], start)
    return *timed, compiled.get_compiled_memory_stats().temp_size_in_bytes


def time_calls(call, start):
    results = call()
    first, times = time.perf_counter() - start, []
    while len(times) < 6 or sum(times) < 0.4:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return [np.array(result) for result in results], statistics.median(times), first


def compare(make):
    import jax

    function, arguments = make()
    text = jax.jit(function, keep_unused=True).lower(*arguments).as_text()
    inputs = [np.asarray(leaf) for leaf in jax.tree.leaves(arguments)]
    runs = [engines.alone(engine, text, inputs) for engine in (with_plait, with_xla) * 2]
    for got, want in zip(runs[0][0], runs[1][0], strict=True):
        np.testing.assert_allclose(got, want, 0, TOLERANCE * np.abs(want).max() + 1e-7, strict=True)
    return [[min(run[figure] for run in runs[side::2]) for side in (0, 1)] for figure in (1, 2, 3)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suite", choices=SUITES, default="programs")
    rows, ratios = [], []
    for make in importlib.import_module(parser.parse_args().suite).PROGRAMS:
        times, firsts, memory = compare(make)
        ratios.append(times[1] / times[0])
        cells = [*(f"{t * 1e3:.1f}" for t in times), f"{ratios[-1]:.2f}"]
        cells += [f"{t:.2f}" for t in firsts] + [f"{n / 1e6:.1f}" for n in memory]
        rows.append([f"`{make.__name__}`", *cells])
    rows.append(
        ["geometric mean", "", "", f"**{statistics.geometric_mean(ratios):.2f}**", *[""] * 4]
    )
    header = ["program", "plait, ms", "XLA, ms", "ratio", "first: plait, s", "XLA, s"]
    engines.print_table([*header, "temporary: plait, MB", "XLA, MB"], rows)


if __name__ == "__main__":
    main()
