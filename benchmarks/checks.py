"""Times programs that have computed indices, with their checks and with the checks erased."""

import argparse
import statistics
import time

import numpy as np

import plait
from plait.driver.runners import build_runner
from plait.frontend.lazy.programs import checked_module_of, module_of
from plait.frontend.tracing.trace import trace

TRIPS = 200_000
NUMBERS = np.random.default_rng(0)


def table_and_indices(size, count, dtypes=("f8", "i8")):
    return NUMBERS.random(size).astype(dtypes[0]), NUMBERS.integers(0, size, count).astype(
        dtypes[1]
    )


def gather(x, i):
    return x[i]


def scatter(x, i):
    return x.at[i].add(1.5)


def recurrence(x, n):
    return plait.fori_loop(1, n, lambda i, x: x.at[i].add(0.5 * x[i - 1]), x)


def histogram(x, bins):
    return plait.fori_loop(0, TRIPS, lambda i, x: x.at[bins[i]].add(1), x)


def programs():
    yield "gather 4M of 4M", gather, table_and_indices(4_000_000, 4_000_000)
    yield "gather 4M of 1,000", gather, table_and_indices(1000, 4_000_000)
    yield "gather 1M of 100,000, 32 bits", gather, table_and_indices(100_000, 10**6, ("f4", "i4"))
    yield "gather and sum", lambda x, i: x[i].sum(), table_and_indices(100_000, 4_000_000)
    yield "gather rows of 128", gather, (NUMBERS.random((10_000, 128)), np.arange(20_000) % 10_000)
    yield "scatter 4M into 4M", scatter, table_and_indices(4_000_000, 4_000_000)
    yield "scatter 4M into 1,000", scatter, table_and_indices(1000, 4_000_000)
    yield "scalar loop, traced bound", recurrence, (NUMBERS.random(TRIPS), np.array(TRIPS))
    yield "scalar loop, histogram", histogram, table_and_indices(1000, TRIPS)


def medians(runners, arguments, seconds):
    """The runners take turns, so that each meets the same noise."""
    times, end = [[] for _ in runners], time.perf_counter() + seconds
    while time.perf_counter() < end:
        for n in NUMBERS.permutation(len(runners)):
            start = time.perf_counter()
            runners[n](arguments)
            times[n].append(time.perf_counter() - start)
    return map(statistics.median, times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=3, help="for each program")
    seconds = parser.parse_args().seconds
    for name, function, arguments in programs():
        body = trace(function, *arguments, bake=True).region
        module, reports = checked_module_of(body, ())
        plain = build_runner(module_of(body, ()), "cpu")
        runners = plain, reports.raising(build_runner(module, "cpu"))
        without, checked = medians(runners, arguments, seconds)
        added = checked / without - 1
        print(f"{name:30} {without * 1e3:7.2f} ms {checked * 1e3:7.2f} ms {added:+5.0%}")


if __name__ == "__main__":
    main()
