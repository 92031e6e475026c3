import numpy as np
import pytest
from support.fences import assert_matches_within_fences
from support.kernels import repeat, whole_numbers

from plait.backend.cpu.small_loops import _TRIPS_AT_A_TIME
from plait.runtime import whole_loops


@pytest.mark.parametrize("trips", [2, _TRIPS_AT_A_TIME, 2 * _TRIPS_AT_A_TIME + 1])
def test_a_whole_loop_keeps_its_traded_buffers_across_a_break(trips, calls_to):
    def function(m, *arrays):
        def turn(state):
            a, b, c = state
            return b, c, a[::-1] * 3 + b

        return tuple(repeat(m, trips, turn, arrays))

    compiled = calls_to(whole_loops, "Trips")
    arrays = [whole_numbers(5, dtype=np.int32, seed=seed) for seed in range(3)]
    assert_matches_within_fences(function, *arrays)
    assert compiled
