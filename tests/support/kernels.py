"""Runs array functions as generated code, beside NumPy, and shows how they were fused."""

import numpy as np

import plait
import plait.numpy as xp
from plait.backend.kernel.plan import Control, Launch
from plait.driver.cpu import plan_kernels


def whole_numbers(*shape, dtype=np.float32, seed=0):
    """Small integers in no order. Their sums are exact, so any regrouping gives the same result."""
    return np.random.default_rng(seed).integers(-8, 9, shape).astype(dtype)


def repeat(m, count, body, state):
    """A loop in either namespace."""
    if m is not np:
        return plait.fori_loop(0, count, lambda _, state: body(state), state)
    for _ in range(count):
        state = body(state)
    return state


def lowered(function, *arrays):
    """`function` takes a namespace first."""
    return plait.jit(lambda *xs: function(xp, *xs)).lower(*arrays)


def assert_matches_numpy(function, *arrays, rtol=0):
    results = plait.compile(lowered(function, *arrays), "cpu")(*arrays)
    expected = function(np, *arrays)
    expected = expected if isinstance(expected, tuple) else (expected,)
    for got, want in zip(results, expected, strict=True):
        np.testing.assert_allclose(got, want, rtol, rtol * np.abs(want).max(initial=0), strict=True)


def launches(function, *arrays):
    def inside(plan):
        for step in plan.steps:
            if isinstance(step, Launch):
                yield step
            elif isinstance(step, Control):
                for nested in step.plans:
                    yield from inside(nested)

    return list(inside(plan_kernels(lowered(function, *arrays))[1]))
