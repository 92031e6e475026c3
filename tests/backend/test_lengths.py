"""A program with run-time lengths gives the bits of the static one, and NumPy's results.

`PLAIT_FUZZ_SEEDS=2000 pytest tests/backend/test_lengths.py` tries more random programs.
"""

import os
import random

import numpy as np
import pytest
from support.fences import fenced
from support.random_lengths import random_arguments, random_bounded_program

from plait.driver.bounded import build_bounded
from plait.driver.compiler import build_runner
from plait.opt.lengths import with_lengths

SEEDS = range(int(os.environ.get("PLAIT_FUZZ_SEEDS", 40)))


def within_fences(arrays, at_end):
    copies = tuple(fenced(x.shape, x.dtype, at_end) for x in arrays)
    for copy, x in zip(copies, arrays, strict=True):
        copy[...] = x
    return copies


def assert_close(got, want):
    scale = 1 + np.abs(want).max(initial=0) if want.dtype.kind == "f" else 0
    tolerance = scale * (2e-3 if want.dtype == np.float32 else 1e-10)
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance, strict=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_programs(seed):
    module, lengths = random_bounded_program(seed)
    draw = random.Random(seed)
    first = {length: draw.randint(length.low, length.high) for length in lengths}
    donated = frozenset([0] * (seed % 2))
    program = build_bounded(module, first, "cpu", donated)
    if program is None:
        pytest.skip("it needs exact shapes")
    assert program.serves(list(first.values()))

    ends = [[draw.choice(pair) for pair in program.ranges] for _ in range(2)]
    for number, sizes in enumerate([*ends, list(first.values())]):
        static = with_lengths(module, dict(zip(lengths, sizes, strict=True)))
        arguments = random_arguments(static, seed)
        results = program.runner(sizes)(within_fences(arguments, at_end=number != 1))
        expected = build_runner(static, "interpreter")(tuple(arguments))
        for got, want in zip(results, expected, strict=True):
            assert_close(got, want)
        if number != 1:
            twins = build_runner(static, "cpu")(tuple(arguments))
            assert [x.tobytes() for x in results] == [x.tobytes() for x in twins], sizes
