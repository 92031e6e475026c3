import jax
import jax.numpy as jnp
import numpy as np
import pytest

import plait


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
@pytest.mark.parametrize("pair", [[0.0, -0.0], [-0.0, 0.0]])
def test_negative_zero_is_the_smaller_however_many_are_combined(pair, dtype):
    def extremes(x):
        first = jnp.zeros(x.size, int)
        largest = jnp.max(x), jax.lax.cummax(x)[-1], x.at[first].max(x)[0]
        smallest = jnp.min(x), jax.lax.cummin(x)[-1], x.at[first].min(x)[0]
        return jnp.stack([*largest, *smallest])

    x = np.array(pair * 20, dtype)
    module = plait.parse(jax.jit(extremes).lower(x).as_text())
    (result,) = plait.compile(module, "interpreter")(x)
    assert result.dtype == dtype and not result.any()
    assert np.signbit(result).tolist() == [False] * 3 + [True] * 3
