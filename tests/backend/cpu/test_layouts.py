"""Inputs that are rearranged before they are read, and where that happens in a loop."""

import numpy as np
import pytest
from support.fences import assert_matches_within_fences
from support.kernels import lowered, repeat, whole_numbers

from plait.backend.kernel.plan import Control, LayoutCopy
from plait.driver.cpu import plan_kernels


def copies(plan, depth=0):
    """How many loops lie around each copy."""
    for step in plan.steps:
        if isinstance(step, LayoutCopy):
            yield depth
        elif isinstance(step, Control):
            for inner in step.plans:
                yield from copies(inner, depth + 1)


def assert_copies_at(depths, function, *shapes):
    arrays = [whole_numbers(*shape, dtype=np.int32, seed=n) for n, shape in enumerate(shapes)]
    assert list(copies(plan_kernels(lowered(function, *arrays))[1])) == depths
    assert_matches_within_fences(function, *arrays)


def weights_that_no_loop_changes(m, x, w):
    return repeat(m, 2, lambda x: repeat(m, 3, lambda x: x @ w.T + 1, x) ^ x, x)


def weights_that_the_outer_loop_changes(m, x, w):
    def outer(state):
        x, w = state
        return repeat(m, 3, lambda x: x @ w + 1, x), w * 3

    return tuple(repeat(m, 2, outer, (x, w)))


def weights_that_every_trip_changes(m, x, w):
    return tuple(repeat(m, 3, lambda state: (state[0] @ state[1], state[1] * 3), (x, w)))


@pytest.mark.parametrize(
    ("function", "depths"),
    [
        (weights_that_no_loop_changes, [0]),
        (weights_that_the_outer_loop_changes, [1]),
        (weights_that_every_trip_changes, []),
    ],
)
def test_panels_are_packed_outside_the_loops_that_leave_them_alone(function, depths, use_processor):
    use_processor("avx2")
    assert_copies_at(depths, function, (12, 192), (192, 192))


def test_a_panel_may_be_as_wide_as_the_whole_factor():
    assert_copies_at([0], weights_that_no_loop_changes, (12, 37), (37, 37))


def distances(m, x, centres):
    return m.sum(m.abs(x[:, None] - centres), axis=2, dtype=x.dtype)


def test_an_input_that_is_read_across_its_rows_many_times_is_transposed():
    assert_copies_at([0], distances, (900, 35), (64, 35))


def test_a_transposed_input_is_copied_once_before_a_loop():
    def function(m, x, centres):
        return repeat(m, 2, lambda x: distances(m, x, centres)[:, ::-1] // 64, x)

    assert_copies_at([0], function, (900, 35), (35, 35))
