import numpy as np
import pytest
from support.fences import assert_matches_within_fences
from support.kernels import repeat, whole_numbers

from plait.backend.cpu import control_flow


@pytest.mark.parametrize("trips", [2, 1000])
def test_a_loop_keeps_its_traded_buffers_across_polls(trips, override):
    def function(m, *arrays):
        def turn(state):
            a, b, c = state
            return b, c, a[::-1] * 3 + b

        return tuple(repeat(m, trips, turn, arrays))

    override(control_flow, CYCLES_BETWEEN_POLLS=0, _CYCLES_PER_TRIP=1e7)
    arrays = [whole_numbers(5, dtype=np.int32, seed=seed) for seed in range(3)]
    assert_matches_within_fences(function, *arrays)
