import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support.library_calls import assert_same_bits, exported, library_ops, with_ties

from plait.ir.types import I64

DTYPES = [np.float32, np.float64, jnp.bfloat16, np.int8, np.uint32, np.int64, bool]


@pytest.mark.parametrize("dtype", DTYPES)
def test_short_rows_are_sorted_stably_by_kernels(dtype):
    def function(x):
        return jnp.sort(x), jnp.argsort(x.T, 0, descending=True)

    text, arguments = exported(function, with_ties(3001, 5, dtype=dtype))
    assert not library_ops(text)
    assert_same_bits(text, arguments)


def test_a_later_key_breaks_ties():
    keys = with_ties(2, 3001, 6, dtype=np.int32)
    x = with_ties(3001, 6, dtype=np.float32)
    text, arguments = exported(lambda *xs: lax.sort(xs, num_keys=2), *keys, x)
    assert not library_ops(text)
    assert_same_bits(text, arguments)


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_a_sort_and_a_top_k_in_a_loop_need_no_calls(dtype):
    def function(rows):
        return lax.map(lambda x: (jnp.argsort(x), lax.top_k(x, 3)), rows)

    text, arguments = exported(function, with_ties(40, 37, dtype=dtype))
    assert not library_ops(text)
    assert_same_bits(text, arguments)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int32])
@pytest.mark.parametrize("axis", [0, 1])
def test_long_rows_become_a_plain_sort_of_integers(dtype, axis):
    def function(x):
        return lax.sort_key_val(x, lax.broadcasted_iota(np.int32, x.shape, axis), axis)

    text, arguments = exported(function, with_ties(200, 301, dtype=dtype))
    (call,) = library_ops(text)
    assert call.result.tensor.element is I64
    assert_same_bits(text, arguments)
