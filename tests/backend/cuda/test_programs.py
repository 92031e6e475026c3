"""Whole programs give the interpreter's results."""

import jax.numpy as jnp
import numpy as np
import pytest
from support import jax_programs
from support.agreement import assert_agree
from support.gpu_programs import PROGRAMS, gpu_program, module_of
from support.random_nests import random_nest
from support.random_programs import random_program

import plait

pytestmark = [
    pytest.mark.usefixtures("any_gpu"),
    pytest.mark.filterwarnings("ignore:.*(no GPU form|much faster)"),
]


def assert_runs_as_interpreted(module, arguments):
    expected = plait.compile(module, "interpreter")(*arguments)
    assert_agree(plait.compile(module, "cuda")(*arguments), expected)


@pytest.mark.parametrize("name", PROGRAMS)
def test_each_geometry(name):
    assert_runs_as_interpreted(*gpu_program(name))


@pytest.mark.parametrize("seed", range(8))
def test_random_programs(seed):
    assert_runs_as_interpreted(*random_program(seed, empty=seed % 4 == 0))


@pytest.mark.parametrize("seed", range(4))
def test_random_nests(seed):
    assert_runs_as_interpreted(*random_nest(seed, 300 if seed % 2 else 4))


@pytest.mark.parametrize("name", ["control_flow", "fourier", "pooling", "sorting", "top_k"])
def test_jax_programs(name):
    text, arguments, _ = jax_programs.exported(name)
    assert_runs_as_interpreted(plait.parse(text), arguments)


def test_sums_have_the_same_bits_on_every_run():
    run, x = plait.compile(gpu_program("everything")[0], "cuda"), jax_programs.normal(70_001)
    assert len({np.asarray(run(x)[0]).tobytes() for _ in range(3)}) == 1


def test_exp_keeps_its_accuracy_and_its_special_values():
    edges = [0, -0.0, np.inf, -np.inf, np.nan, 3e38, -3e38, 88.72, 88.73, -87.34, -103.9, -104]
    x = np.array([*edges, *np.linspace(-110, 90, 20_001)], np.float32)
    (found,) = plait.compile(module_of(jnp.exp, x), "cuda")(x)
    with np.errstate(over="ignore"):
        np.testing.assert_array_max_ulp(found, np.exp(x.astype(float)).astype(x.dtype), 3)
    np.testing.assert_array_equal(np.asarray(found)[:7], [1, 1, np.inf, 0, np.nan, np.inf, 0])
