"""Random functions at sequences of shapes, against NumPy and against code for each shape alone."""

import os
import warnings
from functools import partial

import numpy as np
import pytest
from support.resizable import matrices, random_function, random_sizes

import plait
import plait.numpy as xp
from plait.driver import families
from plait.driver.runners import build_runner
from plait.frontend.lazy.programs import forget_programs
from plait.opt.lengths import with_lengths

SEEDS = range(*map(int, os.environ.get("PLAIT_TEST_SEEDS", "0 16").split()))


class Interpreted:
    """A bounded program that costs nothing to make, so that many more calls can be tried."""

    def __init__(self, module, sizes, backend, donated):
        self.module, self.lengths = module, tuple(sizes)

    def serves(self, sizes):
        return all(x.low <= n <= x.bound for x, n in zip(self.lengths, sizes, strict=True))

    def runner(self, sizes):
        module = with_lengths(self.module, dict(zip(self.lengths, sizes, strict=True)))

        def run(arrays):
            assert [x.shape for x in arrays] == [t.shape for t in module.entry().type.arguments]
            return build_runner(module, "interpreter")(arrays)

        return run


@pytest.fixture
def interpreted(monkeypatch):
    monkeypatch.setenv("PLAIT_BACKEND", "cpu")
    monkeypatch.setattr(families, "build_bounded", Interpreted)
    monkeypatch.setattr(families, "build_runner", lambda m, *_: build_runner(m, "interpreter"))
    forget_programs()
    yield
    forget_programs()


def outcome(function, *arguments):
    """The result, or the kind of error."""
    with warnings.catch_warnings(action="ignore"):
        try:
            return np.asarray(function(*arguments))
        except (ValueError, IndexError) as error:
            return IndexError if isinstance(error, IndexError) else ValueError


def assert_close(actual, expected, sizes):
    if isinstance(expected, type) or isinstance(actual, type):
        assert actual is expected, sizes
    else:
        np.testing.assert_allclose(actual, expected, 1e-8, 1e-8, strict=True, err_msg=str(sizes))


def lazily(function):
    return lambda *arrays: function(xp, *map(xp.asarray, arrays))


def jitted(function):
    return plait.jit(partial(function, xp))


@pytest.mark.parametrize("route", [jitted, lazily])
@pytest.mark.parametrize("seed", SEEDS)
def test_every_length_gives_numpys_result(interpreted, route, seed):
    function = random_function(seed)
    ours = route(function)
    for sizes in random_sizes(seed, 14):
        given = matrices(*sizes)
        assert_close(outcome(ours, *given), outcome(function, np, *given), sizes)


def gradient(function):
    return plait.grad(lambda x, y: xp.sin(function(xp, x, y)).mean())


def mapped(function):
    return lambda x, y: plait.vmap(lambda s: function(xp, x * s, y))(y.sum(axis=0))


@pytest.mark.parametrize("transform", [gradient, mapped])
@pytest.mark.parametrize("seed", SEEDS[::2])
def test_a_transform_gives_what_a_fresh_trace_does(interpreted, transform, seed):
    function = transform(random_function(seed + 1000))
    ours = plait.jit(function)
    for sizes in random_sizes(seed, 7):
        given = matrices(*sizes)
        assert_close(outcome(ours, *given), outcome(plait.jit(function), *given), sizes)


@pytest.mark.parametrize("route", [jitted, lazily])
@pytest.mark.parametrize("seed", SEEDS[::4])
def test_shared_code_gives_the_bits_of_specialised_code(route, seed):
    function = random_function(seed + 2000 + (route is lazily))
    calls = [[x.astype(np.float32) for x in matrices(*sizes)] for sizes in random_sizes(seed, 5)]
    ours = route(function)
    for given, actual in zip(calls, [outcome(ours, *given) for given in calls], strict=True):
        forget_programs()
        expected = outcome(route(function), *given)
        assert actual is expected or actual.tobytes() == expected.tobytes(), given[0].shape
