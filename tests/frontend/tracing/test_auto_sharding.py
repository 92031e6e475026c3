import numpy as np
import pytest

import plait
import plait.numpy as xp

MESH = plait.Mesh({"data": 2, "model": 2})
RNG = np.random.default_rng(0)
W, X = RNG.standard_normal((64, 64)) / 8, RNG.standard_normal((16, 64))


def step(w, x):
    return w - 0.1 * plait.grad(lambda w: xp.sum(xp.tanh(x @ w)))(w)


def test_one_program_serves_a_training_loop():
    sharded = plait.jit(step, auto_shard=MESH, memory="64KiB")
    w = sharded(W, X)
    compiles = plait.cache_info().compiles
    w = sharded(w, X)
    assert plait.cache_info().compiles == compiles
    assert [tile.size for _, tile in plait.local_shards(w)] == [W.size // 4] * 4
    expected = W
    for _ in range(2):
        expected = expected - 0.1 * X.T @ (1 - np.tanh(X @ expected) ** 2)
    np.testing.assert_allclose(np.asarray(w), expected, atol=1e-12)


def test_an_argument_keeps_the_sharding_that_it_comes_with():
    module = plait.jit(step, auto_shard=MESH).lower(plait.shard(W, MESH, "model"), X)
    assert plait.partition(module).entry().type.arguments[0].shape == (32, 64)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"memory": 1000}, "needs auto_shard=mesh"),
        ({"auto_shard": True}, "expected a plait.Mesh"),
        ({"auto_shard": MESH, "memory": -1}, "amount of memory"),
        ({"auto_shard": MESH, "memory": 1000}, "no plan fits in 1000B per device"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(plait.PlaitError, match=message):
        plait.jit(step, **options)(W, X)
