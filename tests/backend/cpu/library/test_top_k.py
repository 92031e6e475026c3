import numpy as np
import pytest
from jax import lax
from support.library_calls import assert_same_bits, exported, with_ties


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64, np.uint32])
@pytest.mark.parametrize(
    ("shape", "k"), [((1,), 1), ((5,), 5), ((3, 17), 1), ((2, 101, 70), 9), ((999,), 300)]
)
def test_the_first_of_equal_elements_wins_in_the_total_order(dtype, shape, k):
    assert_same_bits(*exported(lambda x: lax.top_k(x, k), with_ties(*shape, dtype=dtype)))


def test_rows_that_rise_or_fall_throughout():
    rising = np.arange(-500, 500, dtype=np.float32)
    assert_same_bits(*exported(lambda x: lax.top_k(x, 20), np.stack([rising, -rising])))
