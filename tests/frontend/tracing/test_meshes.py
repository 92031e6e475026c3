import numpy as np
import pytest
from support.sharded import collectives_in

import plait
import plait.numpy as xp
from plait.runtime.sharded_array import ShardedArray

MESH = plait.Mesh({"data": 2, "model": 4})


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def tile_shapes(x):
    return [tile.shape for _, tile in plait.local_shards(x)]


def loss(weights, x):
    return xp.mean((xp.tanh(x @ weights[0]) @ weights[1]) ** 2)


def descend(weights, x):
    return plait.tree_map(lambda w, g: w - 0.1 * g, weights, plait.grad(loss)(weights, x))


@pytest.mark.parametrize("width", [8, 7])
def test_a_training_loop_never_gathers_its_weights(width, monkeypatch):
    x, expected = normal(6, 5), [normal(5, width), normal(width, 3)]
    weights = [
        plait.shard(expected[0], MESH, None, "model"),
        plait.shard(expected[1], MESH, "model"),
    ]
    step = plait.jit(lambda weights, x: descend(weights, plait.shard(x, MESH, "data")))
    with monkeypatch.context() as patched:
        patched.delattr(ShardedArray, "__array__")
        for _ in range(3):
            weights, expected = step(weights, x), descend(expected, xp.asarray(x))
    assert tile_shapes(weights[0])[:3] == [(5, 2)] * 3
    assert set(collectives_in(plait.partition(step.lower(weights, x)))) == {"all_reduce"}
    for got, want in zip(weights, expected, strict=True):
        np.testing.assert_allclose(got, want)


def test_lazy_expressions_stay_sharded():
    x = plait.shard(xp.asarray(normal(8, 4)), MESH, ("data", "model"))
    plait.block(x)
    y = xp.exp(x) + 1
    expected = np.exp(normal(8, 4)) + 1
    assert tile_shapes(y) == [(1, 4)] * 8
    np.testing.assert_allclose(y, expected)
    np.testing.assert_allclose(float(xp.sum(y)), expected.sum())


def test_shard_copies_a_numpy_array():
    x = normal(4, 4)
    sharded = plait.shard(x, MESH, "model")
    x[:] = 0
    np.testing.assert_array_equal(sharded, normal(4, 4))


def test_from_shards_reads_each_tile_once():
    whole, asked = normal(5, 4), []
    x = plait.from_shards(lambda i: asked.append(i) or whole[i], (5, 4), "float32", MESH, "model")
    assert sorted((rows.start, rows.stop) for rows, _ in asked) == [(0, 2), (2, 4), (4, 5), (5, 5)]
    np.testing.assert_array_equal(x, whole.astype(np.float32))
    for index, tile in plait.local_shards(x):
        np.testing.assert_array_equal(tile, whole.astype(np.float32)[index])


def test_shard_under_vmap_and_jvp():
    def f(x):
        return xp.sum(plait.shard(x * x, MESH, "model"))

    x = normal(3, 6)
    np.testing.assert_allclose(plait.vmap(plait.grad(f))(x), 2 * x)
    np.testing.assert_allclose(plait.jvp(f, (x[0],), (x[1],))[1], 2 * x[0] @ x[1])


def test_an_open_dimension_may_be_split():
    def f(x, y):
        return plait.shard(x, MESH, "data", ...) + plait.shard(y, MESH, "data", "model")

    local = plait.partition(plait.jit(f).lower(normal(4, 8), normal(4, 8)))
    assert [type.shape for type in local.entry().type.arguments] == [(2, 2), (2, 2)]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: plait.shard(normal(4), MESH, "batch"), 'unknown axis "batch"'),
        (lambda: plait.shard(normal(4, 4), MESH, "data", "data"), 'axis "data" is used twice'),
        (lambda: plait.shard(xp.zeros(4), MESH, "data", None), "too long"),
        (lambda: plait.shard(xp.zeros(4), MESH, 0), "0 is not an axis name"),
        (lambda: plait.shard(xp.zeros(4), {"data": 2}, "data"), "expected a plait.Mesh"),
        (lambda: plait.Mesh({"data": 0}), '"data" has size 0'),
        (lambda: plait.Mesh({"data": 1.5}), "a name and a size"),
        (lambda: plait.Mesh([2, 4]), "needs a dict"),
        (lambda: plait.from_shards(lambda _: [1], (4,), float, MESH, "data"), r"shape \(2,\), not"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(plait.PlaitError, match=message):
        mistake()


def test_meshes_of_different_sizes_do_not_mix():
    x, y = plait.shard(normal(8), MESH, "data"), plait.shard(normal(8), plait.Mesh({"x": 2}), "x")
    with pytest.raises(plait.PlaitError, match="devices"):
        plait.block(x + y)
