"""Steps of a stencil that pass their rows on through rings."""

import random

import numpy as np
import pytest
from support.fences import assert_matches_within_fences
from support.kernels import launches, whole_numbers

from plait.backend.cpu import stencils
from plait.backend.kernel import decisions


@pytest.fixture(autouse=True)
def every_step_is_a_kernel_and_outgrows_the_cache(override, use_costs):
    use_costs(extra_kernel=0, l2_bytes=12 << 10)
    override(decisions, _recomputing_cost=repeats_or_nothing)
    override(stencils, _LEAST_ROWS_PER_EXTRA=2)


def repeats_or_nothing(op, requests, *_):
    return 1e30 if decisions._repeats(op, requests)[0] and op.results[0].shape else 0


def cross(m, u):
    return (u[:-2, 1:-1] ^ u[2:, 1:-1]) + u[1:-1, :-2] * u[1:-1, 2:]


def rolled(m, u):
    return m.roll(u[:-1], 1, axis=1) * u[1:] + m.roll(u[1:], -2, axis=1)


def upwind(m, u):
    padded = m.pad(u, ((3, 0), (0, 1)), constant_values=5)
    return padded[:-3, 1:] * u + padded[2:-1, :-1]


def cube(m, u):
    padded = m.pad(u, 1)
    return padded[:-2, 1:-1, 2:] * padded[2:, :-2, 1:-1] + padded[1:-1, 2:, :-2]


def centred(m, u):
    return u[1:] * 3 - m.max(u[:-1] ^ u[1:], axis=1, keepdims=True)


STEPS = {
    "shrinking": (cross, (100, 83)),
    "padded": (lambda m, u: cross(m, m.pad(u, 1)), (100, 83)),
    "growing": (lambda m, u: cross(m, m.pad(u, ((4, 1), (0, 3)))), (100, 83)),
    "rolled": (rolled, (100, 83)),
    "reaching one way": (upwind, (100, 83)),
    "three dimensions": (cube, (70, 7, 19)),
    "with a reduction": (centred, (100, 83)),
}


def stages(function, *arrays):
    return [stage for launch in launches(function, *arrays) for stage in launch.kernel.stages]


@pytest.mark.parametrize("name", STEPS)
def test_steps_are_joined_on_any_number_of_threads(name, cut_for_threads):
    step, shape = STEPS[name]

    def function(m, u):
        return step(m, step(m, step(m, u)))

    u = whole_numbers(*shape, dtype=np.int32)
    assert len(stages(function, u)) >= 2
    for threads in (3, 128):
        cut_for_threads(threads)
        assert_matches_within_fences(function, u)


def test_a_stage_keeps_a_ring_for_each_of_its_fields(cut_for_threads):
    def function(m, u, v):
        for _ in range(2):
            u, v = cross(m, u) + v[2:, 2:], cross(m, v) * u[:-2, 1:-1]
        return u + v

    arrays = [whole_numbers(100, 83, dtype=np.int32, seed=seed) for seed in (0, 1)]
    assert [len(stage.stores) for stage in stages(function, *arrays)] == [2]
    cut_for_threads(3)
    assert_matches_within_fences(function, *arrays)


@pytest.mark.parametrize(
    "far", [lambda m, u: m.roll(u, 1, axis=0), lambda m, u: u[::-1], lambda m, u: u.T]
)
def test_a_step_that_reads_distant_rows_is_left_apart(far):
    def function(m, u):
        u = cross(m, u)
        return far(m, u) * u

    u = whole_numbers(90, 90, dtype=np.int32)
    assert [launch.kernel.stages for launch in launches(function, u)] == [(), ()]
    assert_matches_within_fences(function, u)


def web(seed):
    """Steps that each read two earlier ones, some rows away, so that stages are skipped over."""
    rng = random.Random(seed)
    recipe = [
        [(rng.randrange(max(0, made - 2), made + 1), rng.randint(-2, 2)) for _ in range(2)]
        for made in range(rng.randint(3, 6))
    ]

    def shifted(m, u, rows):
        return m.pad(u, ((2, 2), (0, 0)))[2 + rows : 2 + rows + len(u)]

    def function(m, u):
        values = [u]
        for (a, up), (b, down) in recipe:
            x, y = shifted(m, values[a], up), shifted(m, values[b], down)
            values.append(
                x * m.roll(y, 1, axis=1) + (y ^ values[-1]) + m.roll(values[-1], 2, axis=1)
            )
        return values[-1]

    return function


@pytest.mark.parametrize("seed", range(4))
def test_a_stage_may_serve_several_later_steps(seed, cut_for_threads):
    u = whole_numbers(100, 70, dtype=np.int32)
    assert len(stages(web(seed), u)) >= 2
    cut_for_threads(3)
    assert_matches_within_fences(web(seed), u)
