"""Generated code against the interpreter, on random programs and on those that JAX exports."""

import numpy as np
import pytest
from support import random_programs
from support.agreement import assert_agree
from support.jax_programs import PROGRAMS, exported
from support.random_programs import random_program
from support.targets import AARCH64

import plait
from plait.backend.codegen.compilation import Source, object_files
from plait.backend.codegen.target import host_target
from plait.backend.cpu import generate
from plait.backend.kernel.plan import Launch
from plait.driver.cpu import plan_kernels
from plait.ir import verify
from plait.ir.types import BF16, BOOL, F32, F64, I32, U8

has_avx2 = pytest.mark.skipif("avx2" not in host_target().features, reason="needs AVX2")


def assert_back_ends_agree(module, arguments, ulps=32):
    verify(plan_kernels(module)[0])
    results = [plait.compile(module, name)(*arguments) for name in ("cpu", "interpreter")]
    assert_agree(*results, ulps)


@pytest.fixture
def long_extents(monkeypatch):
    """Long enough for unrolled loops, runs, blocks and threads."""
    monkeypatch.setattr(random_programs, "EXTENTS", (1, 2, 3, 4, 17, 64, 70, 129, 300, 5000, 40000))
    monkeypatch.setattr(random_programs, "MAX_ELEMENTS", 100_000)


@pytest.mark.parametrize("seed", range(60))
def test_random_programs(seed):
    assert_back_ends_agree(*random_program(seed, empty=seed % 4 == 0))


@pytest.mark.parametrize("seed", range(25))
def test_large_random_programs(seed, long_extents):
    assert_back_ends_agree(*random_program(seed, 5, elements=(F32, F32, F64, I32, U8, BOOL, BF16)))


@has_avx2
@pytest.mark.parametrize("level", ["avx2", "sse"])
@pytest.mark.parametrize("seed", range(100, 108))
def test_older_processors(level, seed, long_extents, monkeypatch):
    monkeypatch.setenv("PLAIT_CPU", level)
    assert host_target().vector_bytes == {"avx2": 32, "sse": 16}[level]
    assert_back_ends_agree(*random_program(seed, 5, elements=(F32, F64, I32)))


@pytest.mark.parametrize("name", PROGRAMS)
def test_exported_programs(name):
    text, arguments, _ = exported(name)
    assert_back_ends_agree(plait.parse(text), arguments, ulps=256)


def test_code_is_generated_for_aarch64():
    def layer(x, w):
        e = plait.numpy.exp(x @ w)
        return (e / e.sum(axis=1, keepdims=True)).T

    module = plait.jit(layer).lower(np.ones((100, 70), np.float32), np.ones((70, 90), np.float32))
    kernels = [step.kernel for step in plan_kernels(module)[1].steps if isinstance(step, Launch)]
    assert kernels
    for kernel in kernels:
        (code,) = object_files(
            [Source(generate(kernel, AARCH64, 2, False).text, "kernel")], AARCH64
        )
        assert code[:4] == b"\x7fELF" and int.from_bytes(code[18:20], "little") == 183  # EM_AARCH64
