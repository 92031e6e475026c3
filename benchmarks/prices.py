"""Measure the main prices of the cost model on one core, and print them beside the model's.

Each is the time of a compiled loop whose body does the one thing, less that of a loop that does
not. Times become cycles by a chain of integer multiplications, each of which takes three.
"""

import argparse
import os
import time

os.environ["PLAIT_NUM_THREADS"] = "1"

import numpy as np

import plait
import plait.numpy as xp
from plait.backend.codegen.target import host_target
from plait.backend.costs import LINE_BYTES
from plait.dialects import stablehlo as hlo
from plait.ir.types import F32

SMALL = 2048  # Elements. A few such arrays fit in the first cache.
MULTIPLY_CYCLES = 3
RNG = np.random.default_rng(0)


def seconds(body, state, *fixed, trips=1000):
    """The least time of one trip of `state = body(state, *fixed)`."""

    def loop(count, state, *fixed):
        return plait.fori_loop(0, count, lambda _, x: body(x, *fixed), state)

    run = plait.compile(plait.jit(loop).lower(np.int32(0), state, *fixed), "cpu")

    def once(count):
        start = time.perf_counter()
        run(np.int32(count), state, *fixed)
        return time.perf_counter() - start

    return (min(once(2 * trips) for _ in range(9)) - min(once(trips) for _ in range(9))) / trips


def repeated(step, count):
    def body(x, *fixed):
        for _ in range(count):
            x = step(x, *fixed)
        return x

    return body


def floats(count):
    return RNG.uniform(1, 2, count).astype(np.float32)


def rows(costs):
    """What is measured, the cycles that it took, and the cycles that the model gives it."""
    cycle = seconds(repeated(lambda x: x * x, 200), np.int64(3)) / 200 / MULTIPLY_CYCLES
    lanes, x, y = costs.lanes(F32), floats(SMALL), floats(SMALL)

    def each_vector(body, state, *fixed, trips=1000):
        return seconds(body, state, *fixed, trips=trips) / cycle / (state.size / lanes)

    copy = each_vector(xp.negative, x)
    yield "a vector's load and store", copy, costs.load + costs.store
    for kind, step, count in [
        (hlo.ADD, xp.add, 8),
        (hlo.MAXIMUM, lambda x, y: xp.maximum(x, y) + y, 4),
        (hlo.DIVIDE, lambda x, y: y / x, 2),
        (hlo.EXPONENTIAL, lambda x, y: xp.exp(y - x), 1),
        (hlo.LOG, lambda x, y: xp.log(x + y), 1),
        (hlo.POWER, lambda x, y: y ** (y - x), 1),
    ]:
        cycles = (each_vector(repeated(step, count), x, y) - copy) / count
        yield f"a vector's {kind.name}", cycles, costs.op(kind, F32, lanes)

    places = RNG.permutation(SMALL).astype(np.uint32)
    gather = each_vector(lambda x, places: x[places % SMALL], x, places)
    yield "a gathered lane", (gather - copy) / lanes, costs.gather_lane
    scatter = each_vector(lambda x, y, places: x.at[places % SMALL].set(y), x, y, places)
    yield "a scattered lane", (scatter - copy) / lanes, costs.scatter_lane
    transpose = each_vector(lambda x: -x.T, floats((64, 64)))
    yield "a vector's transposition", transpose - copy, costs.transpose

    for name, nbytes, trips, price in [
        ("the second cache", costs.l2_bytes // 4, 200, costs.l2_line),
        ("memory", 4 * costs.l3_bytes, 2, costs.memory_line),
    ]:
        both_ways = each_vector(xp.negative, floats(nbytes // 4), trips=trips)
        yield f"a line to or from {name}", both_ways / 2 * LINE_BYTES / costs.vector_bytes, price


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    print("| cycles of | measured | model |\n| --- | --- | --- |")
    for name, measured, model in rows(host_target().costs):
        print(f"| {name} | {measured:.2f} | {model:.2f} |")


if __name__ == "__main__":
    main()
