"""Tangles of reductions, products and views over equal extents, where loops share variables."""

import random

import numpy as np
import pytest
from support.kernels import assert_matches_numpy, whole_numbers


def total(m, x, axis):
    return m.sum(x, axis=axis, keepdims=True, dtype=x.dtype)


# Each takes two arrays of three dimensions, whose extents are all n or 1. Integers wrap exactly.
STEPS = [
    lambda m, n, axis, a, b: a + b,
    lambda m, n, axis, a, b: a * b,
    lambda m, n, axis, a, b: a ^ (b // 7),
    lambda m, n, axis, a, b: a - total(m, a * b, axis),
    lambda m, n, axis, a, b: total(m, a, axis),
    lambda m, n, axis, a, b: total(m, a + b, (axis, axis - 1)),
    lambda m, n, axis, a, b: m.max(a, axis=axis, keepdims=True) * b,
    lambda m, n, axis, a, b: m.astype(m.argmin(a, axis=axis, keepdims=True), a.dtype) + b,
    lambda m, n, axis, a, b: m.broadcast_to(a, (*a.shape[:2], n)) @ m.broadcast_to(b, (n, n, n)),
    lambda m, n, axis, a, b: m.swapaxes(a, axis, axis - 1),
    lambda m, n, axis, a, b: m.swapaxes(a, axis, axis - 1) - b,
    lambda m, n, axis, a, b: m.flip(a, axis=axis) + m.roll(b, 2, axis=axis),
    lambda m, n, axis, a, b: m.cumsum(a, axis=axis, dtype=a.dtype),
    lambda m, n, axis, a, b: m.pad(a, 1)[:-2, 2:, 1:-1] + b,
    lambda m, n, axis, a, b: m.take_along_axis(
        *m.broadcast_arrays(a, b % a.shape[axis]), axis=axis
    ),
]


def tangle(seed):
    """A function and its arguments."""
    rng = random.Random(seed)
    n = rng.choice([2, 3, 3, 5, 8, 17, 17, 33, 70])
    recipe = [
        (rng.choice(STEPS), rng.randrange(3), -rng.randint(1, 2), rng.randrange(3 + made))
        for made in range(rng.randint(3, 9))
    ]

    def function(m, *arrays):
        values = list(arrays)
        for step, axis, first, second in recipe:
            values.append(step(m, n, axis, values[first], values[second]))
        return (values[-1], values[-3]) if seed % 3 == 0 else values[-1] + values[-2]

    shapes = [(n, n, n), (rng.choice([1, n]), n, n), (n, rng.choice([1, n]), n)]
    return function, [whole_numbers(*s, dtype=np.int32, seed=k) for k, s in enumerate(shapes)]


@pytest.mark.parametrize("seed", range(50))
def test_tangles(seed):
    function, arrays = tangle(seed)
    assert_matches_numpy(function, *arrays)


def test_a_saved_row_does_not_depend_on_the_lanes_of_an_outer_loop():
    def function(m, a, v, w, u):
        return (w * (a @ v.mT).mT).sum(1)[:, None, :] + v.mT @ u

    arrays = [whole_numbers(2, 5, 3, seed=seed) for seed in range(3)]
    assert_matches_numpy(function, whole_numbers(2, 3, 3), *arrays)
