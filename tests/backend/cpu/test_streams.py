"""Arrays that outrun the caches."""

import numpy as np
import pytest
from support.fences import assert_matches_within_fences
from support.kernels import whole_numbers

from plait.backend.codegen.llvm import Code
from plait.backend.codegen.target import Target
from plait.backend.cpu import streams


@pytest.fixture
def uncached(override, calls_to, use_processor, use_costs):
    use_processor("avx2")
    override(Target, writes_past_caches=True)
    use_costs(l2_bytes=16 << 10, l3_bytes=16 << 10)
    return calls_to(Code, "store_past_caches")


@pytest.mark.parametrize("dtype", [np.int8, np.float32, np.float64])
@pytest.mark.parametrize(
    ("function", "shape"),
    [(lambda m, x: (x + 1, -x), (30_001,)), (lambda m, x: x[:, 3:] - x[:, :1], (200, 195))],
    ids=["flat", "rows"],
)
def test_large_results_skip_the_caches_wherever_they_lie(function, shape, dtype, uncached):
    assert_matches_within_fences(function, whole_numbers(*shape, dtype=dtype))
    assert uncached


def test_a_reduction_down_columns_fetches_its_next_block(use_costs, calls_to):
    use_costs(l2_bytes=256 << 10, l3_bytes=256 << 10)
    fetches = calls_to(streams, "_fetch_lines")
    assert_matches_within_fences(lambda m, x: m.sum(x, axis=1), whole_numbers(5, 40, 200))
    assert any(stream.address.constant == 40 * 200 for _, stream, _ in fetches)


def test_small_results_and_ragged_rows_are_cached(uncached):
    assert_matches_within_fences(lambda m, x: x + 1, whole_numbers(2500))
    assert_matches_within_fences(lambda m, x: x - x[:, :1], whole_numbers(200, 195))
    assert not uncached
