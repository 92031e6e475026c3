"""How a vector loop ends: with a trip that moves back, or with a mask."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.fences import assert_matches_within_fences
from support.kernels import assert_matches_numpy, repeat, whole_numbers

from plait.backend.cpu import vectors

FORMS = {
    "flat": lambda m, x: x * x + 1,
    "rows": lambda m, x: x[:, 1:] - x[:, :-1],
    "broadcast": lambda m, x: x - x[:, :1],
    "reduced": lambda m, x: x - m.max(x, axis=0),
    "scanned": lambda m, x: m.cumsum(x, axis=0, dtype=x.dtype),
    "turned": lambda m, x: x.T + 1,
    "product": lambda m, x: x[:40] @ x.T + 1,
    "in place": lambda m, x: repeat(m, 1001, lambda y: x[0] - y, x),
}
# Each is a little over or under a register, a task's block or a tile.
EXTENTS = st.builds(
    int.__add__, st.sampled_from([4, 8, 16, 32, 64, 128, 256, 288, 768]), st.integers(-2, 3)
)


@pytest.mark.parametrize("level", ["", "avx2"], ids=["host", "avx2"])
@pytest.mark.parametrize("name", FORMS)
def test_every_extent_is_finished_exactly(name, level, cut_for_threads, use_processor):
    @settings(max_examples=12)
    @given(EXTENTS, EXTENTS, st.sampled_from([np.int8, np.int16, np.float32, np.float64]))
    def check(rows, columns, dtype):
        assert_matches_within_fences(FORMS[name], whole_numbers(rows, columns, dtype=dtype))

    use_processor(level)
    cut_for_threads(3)
    check()


def test_a_tail_needs_no_mask_where_masks_are_slow(calls_to, use_processor):
    use_processor("avx2")
    masked = calls_to(vectors.Segment, "masked_trips")
    assert_matches_numpy(FORMS["rows"], whole_numbers(500, 28, dtype=np.int8))
    assert_matches_numpy(FORMS["turned"], whole_numbers(131, 259, dtype=np.int8))
    assert not masked


def test_a_kernel_that_overwrites_its_input_repeats_no_trip(calls_to):
    masked = calls_to(vectors.Segment, "masked_trips")
    assert_matches_numpy(FORMS["in place"], whole_numbers(500, 37))
    assert masked
