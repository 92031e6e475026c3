"""Run-time lengths on a GPU, which takes the programs whose results no order of threads changes."""

import os
import random

import numpy as np
import pytest
from support.random_lengths import module_of, random_arguments, random_bounded_program

from plait.backend.cuda import assembly, ptx
from plait.dialects import stablehlo as hlo
from plait.driver.bounded import build_bounded, refusal
from plait.driver.runners import build_runner
from plait.index.extents import Length
from plait.ir import TensorType
from plait.ir.types import F32, I32
from plait.opt.lengths import with_lengths

SEEDS = range(int(os.environ.get("PLAIT_FUZZ_SEEDS", 24)))


def assert_agrees(module, sizes):
    program = build_bounded(module, sizes, "cuda")
    for chosen in ([low for low, _ in program.ranges], list(sizes.values())):
        static = with_lengths(module, dict(zip(sizes, chosen, strict=True)))
        arguments = tuple(random_arguments(static, 0))
        expected = build_runner(static, "interpreter")(arguments)
        for got, want in zip(program.runner(chosen)(arguments), expected, strict=True):
            np.testing.assert_array_equal(np.asarray(got), want, strict=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_programs(any_gpu, seed):
    programs = (random_bounded_program(1000 * seed + n, [I32]) for n in range(1000))
    module, lengths = next(found for found in programs if not refusal(found[0], "cuda"))
    draw = random.Random(seed)
    assert_agrees(module, {length: draw.randint(length.low, length.high) for length in lengths})


def test_a_large_stencil_in_bands_and_a_transposition(any_gpu):
    n = Length("n", 1025, 2048)

    def body(b, x):
        above, middle, below = (b.slice_along(x, 0, k, n - 2 + k) for k in range(3))
        return b.subtract(b.add(above, below), middle), b.transpose(
            b.slice_along(x, 1, 0, 70), (1, 0)
        )

    assert_agrees(module_of([TensorType((n, n), F32)], body), {n: 1030})


def test_the_kernels_compile_to_ptx(fake_gpu, monkeypatch):
    texts = []
    monkeypatch.setattr(assembly, "ptx", lambda text, _: texts.append(text) or text)
    n = Length("n", 33, 64)
    peaks = module_of([TensorType((n, n), F32)], lambda b, x: [b.reduce(x, hlo.MAXIMUM, [1]), x])
    assert_agrees(peaks, {n: 50})
    assert len(texts) == 2 and all(".entry kernel" in ptx(text, "sm_80") for text in texts)


def test_a_sum_of_floats_is_left_to_exact_shapes():
    n = Length("n", 1025, 2048)
    total = module_of([TensorType((n,), F32)], lambda b, x: [b.reduce(x, hlo.ADD, [0])])
    assert build_bounded(total, {n: 1500}, "cuda") is None
