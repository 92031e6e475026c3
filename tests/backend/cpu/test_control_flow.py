import numpy as np
import pytest
from support.agreement import assert_agree
from support.fences import assert_matches_within_fences
from support.kernels import repeat, whole_numbers
from support.random_nests import random_nest

import plait
import plait.numpy as xp
from plait.backend.cpu import control_flow, inlining
from plait.driver.cpu import cpu_image
from plait.runtime.program import CpuProgram

# Arrays that stay in registers, that inline kernels use, that are launched, and that threads share.
SIZES = (1, 4, 40, 300, 20_000)


def assert_nest_agrees(seed):
    module, arguments = random_nest(seed, SIZES[seed % len(SIZES)], only_in_place=seed % 3 == 0)
    expected = plait.compile(module, "interpreter")(*arguments)
    donated = frozenset([0, 1, 4] if seed % 2 else [])
    given = tuple(x.copy() for x in arguments)
    assert_agree(CpuProgram(cpu_image(module, donated))(given), expected)
    kept = [n for n in range(len(given)) if n not in donated]
    assert_agree([given[n] for n in kept], [arguments[n] for n in kept])


@pytest.mark.parametrize("seed", range(20))
def test_random_nests_agree_with_the_interpreter(seed):
    assert_nest_agrees(seed)


@pytest.mark.parametrize("seed", range(20, 25))
def test_nests_that_are_cut_into_many_functions(seed, override):
    override(inlining, _MOST_NODES=80)
    assert_nest_agrees(seed)


@pytest.mark.parametrize("length", [3, 5, 300])
def test_a_loop_keeps_its_traded_buffers_across_polls(length, override):
    def function(m, *arrays):
        def turn(state):
            a, b, c = state
            return b, c, a[::-1] * 3 + b

        return tuple(repeat(m, 1000, turn, arrays))

    override(control_flow, CYCLES_BETWEEN_POLLS=0, _CYCLES_PER_TRIP=1e7)
    arrays = [whole_numbers(length, dtype=np.int32, seed=seed) for seed in range(3)]
    assert_matches_within_fences(function, *arrays)


def test_a_nest_of_scalar_loops_and_branches_is_one_function():
    def steps(n):
        def step(state):
            n, count = state
            return plait.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), count + 1

        return plait.while_loop(lambda state: state[0] > 1, step, (n, n - n))[1]

    function = plait.jit(lambda n: plait.fori_loop(1, n, lambda i, total: total + steps(i), n - n))
    assert len(cpu_image(function.lower(np.asarray(0)), frozenset()).functions) == 1
    assert int(function(np.asarray(11))) == 67


def test_a_scalar_reaches_a_large_kernel_and_comes_back():
    def step(i, state):
        x, total = state
        x = plait.cond(total % 2 == 0, lambda: x + i, lambda: xp.sort(-x))
        return x, total + x.sum() % 7

    function = plait.jit(lambda x: plait.fori_loop(0, 9, step, (x, x[0] * 0)))
    x = whole_numbers(50_000, dtype=np.int64)
    assert_agree(function(x), plait.compile(function.lower(x), "interpreter")(x))


FLOATS = [0.0, -0.0, 1.0, -1.5, 2.5, 1e-40, 7e9, -3e38, 100.3, np.inf, -np.inf, np.nan]
INTEGERS = [0, 1, -1, 7, 31, 32, 64, -128, 2**31 - 1, -(2**31)]
ON_FLOATS = "add divide remainder maximum pow atan2 exp log1p sin tanh sqrt sign rint nextafter"
ON_INTEGERS = "multiply floor_divide remainder pow bitwise_left_shift bitwise_right_shift abs"


@pytest.mark.parametrize(
    ("dtype", "numbers", "names"),
    [(np.float32, FLOATS, ON_FLOATS), (np.int32, INTEGERS, ON_INTEGERS)],
)
def test_optimised_scalars_have_the_bits_of_vectors(dtype, numbers, names):
    def results(x, y):
        found = [x * y + x, x.astype(np.uint8), y.astype(np.int64), y.astype(np.float16)]
        for name in names.split():
            second = abs(y % 99) if name == "pow" and dtype is np.int32 else y
            found.append(getattr(xp, name)(*(x, second)[: getattr(np, name).nin]))
        return found

    x, y = (grid.ravel() for grid in np.meshgrid(*[np.array(numbers, dtype)] * 2))
    one_by_one = plait.jit(lambda *xs: plait.scan(lambda _, x: (0, results(*x)), 0, xs)[1])
    for got, want in zip(one_by_one(x, y), plait.jit(results)(x, y), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)
