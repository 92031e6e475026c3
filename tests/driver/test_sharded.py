"""Programs that JAX exports, partitioned and run; and what they must not send."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from support.sharded import collectives_in

import plait
from plait.distributed.spmd import store
from plait.driver.sharded import partition_with_report
from plait.ir import verify


def mesh_of(**axes):
    count = np.prod(list(axes.values()))
    return Mesh(np.array(jax.devices()[:count]).reshape(*axes.values()), tuple(axes))


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def on(mesh, x, *spec):
    return lax.with_sharding_constraint(x, NamedSharding(mesh, P(*spec)))


def exported(function, *inputs):
    return plait.parse(jax.jit(function).lower(*inputs).as_text())


def collectives_of(function, *inputs):
    """Check plait's results against JAX's, and give what the per-device program sends."""
    module = exported(function, *inputs)
    results = plait.compile(module, "interpreter")(*inputs)
    for got, want in zip(results, jax.tree.leaves(jax.jit(function)(*inputs)), strict=True):
        np.testing.assert_allclose(np.asarray(got), want, rtol=1e-10, atol=1e-12)
    local = plait.partition(module)
    verify(plait.parse(str(local)))
    assert "sdy." not in str(local)
    return collectives_in(local)


BATCH = mesh_of(data=4)


def test_sorting_rows_gathers_nothing():
    assert collectives_of(lambda x: jnp.sort(on(BATCH, x, "data"), axis=1), normal(8, 5)) == {}


def test_shuffling_rows_gathers_nothing():
    def shuffle(x, keys):
        return jnp.take_along_axis(on(BATCH, x, "data"), jnp.argsort(keys, axis=1), axis=1)

    assert collectives_of(shuffle, normal(8, 5), normal(8, 6)[:, :5]) == {}


def test_shuffling_rows_with_random_keys_gathers_nothing():
    def shuffle(x):
        return jax.random.permutation(jax.random.key(0), on(BATCH, x, "data"), 1, independent=True)

    assert collectives_of(shuffle, normal(8, 5)) == {}


def test_sorting_a_split_dimension_moves_the_split():
    sent = collectives_of(lambda x: jnp.sort(on(BATCH, x, "data"), axis=0), normal(8, 8))
    assert sent == {"all_to_all": 2}


@pytest.mark.parametrize("index", [np.s_[:, 1:3], np.s_[3:6], np.s_[5], np.s_[1:7, 2], np.s_[:, 0]])
@pytest.mark.parametrize("method", ["set", "add"])
def test_writing_to_a_static_slice_gathers_nothing(index, method):
    def write(x, y):
        return getattr(on(BATCH, x, "data").at[index], method)(y)

    x = normal(8, 4)
    assert set(collectives_of(write, x, x[index] + 1)) <= {"collective_permute", "all_reduce"}


@pytest.mark.parametrize("rows", [3, 1])
def test_the_mean_of_rows_that_two_devices_do_not_divide(rows):
    mesh = mesh_of(data=2)

    def means(x):
        x = jnp.exp(on(mesh, x, "data"))
        return x.mean(), x.mean(0), x.mean(1)

    assert collectives_of(means, normal(rows, 4))


def test_one_row_goes_to_all_without_a_gather():
    def double(x):
        x = on(BATCH, x, "data")
        return x.at[5].set(2 * x[5])

    assert collectives_of(double, normal(8, 4)) == {"all_reduce": 1}


def test_a_length_of_five_over_four_devices():
    def work(x):
        x = on(BATCH, -jnp.exp(x), "data")
        return x, x.sum(), x.max(), x.prod(), x.argmax(), x @ x, x[::-1], jnp.cumsum(x)

    assert collectives_of(work, normal(5))


def test_partial_sums_are_scattered_to_a_sharded_consumer():
    def product(x, w):
        return on(BATCH, on(BATCH, x, None, "data") @ on(BATCH, w, "data"), "data")

    assert collectives_of(product, normal(8, 64), normal(64, 8)) == {"reduce_scatter": 1}


def test_partial_sums_are_added_before_they_are_sent():
    def products(x, y):
        x, y = on(BATCH, x, "data"), on(BATCH, y, "data")
        return on(BATCH, x.T @ x + (y.T @ x).T)

    (transfer,) = partition_with_report(exported(products, *[normal(16, 4)] * 2)).transfers
    assert transfer.sent == 1.5 * 4 * 4 * 8


def test_small_all_reduces_are_combined():
    def moments(x):
        x = on(BATCH, x, "data")
        return x.mean(0), (x * x).mean(), jnp.abs(x).sum(0), x.max()

    assert collectives_of(moments, normal(8, 3)) == {"all_reduce": 2}


def test_a_stencil_exchanges_only_halos():
    def smooth(x):
        x = on(BATCH, x, "data")
        wide = jnp.pad(x, 1)
        return on(BATCH, wide[:-2, 1:-1] + wide[2:, 1:-1] + jnp.roll(x, 1, 0), "data")

    assert set(collectives_of(smooth, normal(32, 4))) == {"collective_permute"}


def test_a_roll_sends_only_what_crosses_a_border():
    module = exported(lambda x: jnp.roll(on(BATCH, x, "data"), 2, 0), normal(32, 4))
    assert [transfer.sent for transfer in partition_with_report(module).transfers] == [2 * 4 * 8]


def test_empty_parts_gather_nothing():
    def join(x):
        x = on(BATCH, x, "data")
        return lax.concatenate_p.bind(lax.slice(x, (0, 0), (8, 0)), x, dimension=1)

    assert collectives_of(join, normal(8, 4)) == {}


def test_a_convolutional_network_trains_on_split_images():
    def loss(w, x):
        layout = ("NHWC", "HWIO", "NHWC")
        y = lax.conv_general_dilated(
            on(BATCH, x, None, "data"), w, (2, 2), "SAME", None, None, layout
        )
        return (
            lax.reduce_window(y, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME") ** 2
        ).sum()

    sent = collectives_of(jax.grad(loss, (0, 1)), normal(3, 3, 2, 2), normal(1, 32, 8, 2))
    assert set(sent) == {"collective_permute", "all_reduce"}


def test_a_large_table_is_never_sent():
    mesh = mesh_of(data=2, model=4)

    def update(table, ids):
        table, ids = on(mesh, table, "model"), on(mesh, ids, "data")
        return on(mesh, table.at[ids].add(on(mesh, table[ids], "data")), "model")

    inputs = normal(4000, 8), np.arange(0, 4000, 25)
    assert collectives_of(update, *inputs)
    transfers = partition_with_report(exported(update, *inputs)).transfers
    assert sum(transfer.sent for transfer in transfers) < 2 * 160 * 8 * 8


@pytest.mark.parametrize("manual", [{"data", "model"}, {"data"}])
def test_manual_computations(manual):
    mesh = mesh_of(data=2, model=4)

    def local(x, w):
        y = lax.ppermute(jnp.tanh(x @ w), "data", [(0, 1), (1, 0)])
        return lax.psum(y * (1 + lax.axis_index("data")), "data")

    def whole(x, w):
        specs = {"in_specs": (P("data"), P()), "out_specs": P()}
        return jax.shard_map(local, mesh=mesh, axis_names=manual, **specs)(
            x, on(mesh, w, None, "model")
        )

    module, inputs = exported(whole, *(inputs := (normal(6, 4), normal(4, 6)))), inputs
    first, second = np.split(np.tanh(inputs[0] @ inputs[1]), 2)
    np.testing.assert_allclose(plait.compile(module)(*inputs)[0], second + 2 * first)


def test_a_fallback_is_reported():
    def factorise(x):
        return jnp.fft.fft(on(BATCH, x, "data"))

    (fallback,) = partition_with_report(exported(factorise, normal(8))).fallbacks
    assert fallback.op.kind.name == "stablehlo.fft"
    assert fallback.reason == "it needs dimension 0 of operand 0 whole"


def test_large_gathered_weights_are_not_kept_for_the_backward_pass(monkeypatch):
    def loss(weights, x):
        x = on(BATCH, x, "data")
        for w in weights:
            x = on(BATCH, jnp.tanh(x @ on(BATCH, w, "data")), "data")
        return x.sum()

    inputs = [normal(8, 8)] * 3, normal(64, 8)
    module = exported(jax.grad(loss, (0, 1)), *inputs)
    assert collectives_in(plait.partition(module))["all_gather"] == 3
    monkeypatch.setattr(store, "GATHERED_BYTES_KEPT", 0)
    assert collectives_in(plait.partition(module))["all_gather"] == 5


IDENTITY = """
sdy.mesh @a = <["x"=%d]>
sdy.mesh @b = <["x"=%d]>
func.func @main(%%x: tensor<4xf64> {sdy.sharding = #sdy.sharding<@a, [{%s}]>})
    -> (tensor<4xf64> {sdy.sharding = #sdy.sharding<@b, [{%s}]>}) {
  return %%x : tensor<4xf64>
}"""


@pytest.mark.parametrize("form", [(1, 1, '"x"', '"x"'), (4, 4, "", "")])
def test_what_shards_nothing_runs_locally(form):
    (result,) = plait.compile(plait.parse(IDENTITY % form))(normal(4))
    assert type(result) is np.ndarray
    np.testing.assert_array_equal(result, normal(4))


def test_a_result_does_not_alias_an_argument():
    x = normal(4)
    (result,) = plait.compile(plait.parse(IDENTITY % (2, 2, '"x"', '"x"')))(x)
    x[:] = 0
    np.testing.assert_array_equal(result, normal(4))


def test_a_sharded_result_is_resharded_for_the_next_call():
    (split,) = plait.compile(plait.parse(IDENTITY % (4, 4, "", '"x"')))(normal(4))
    for form in [(4, 4, '"x":(2)2', '"x"'), (2, 2, '"x"', ""), (4, 4, "", "")]:
        np.testing.assert_array_equal(
            plait.compile(plait.parse(IDENTITY % form))(split)[0], normal(4)
        )


def test_only_modules_can_be_partitioned():
    with pytest.raises(plait.PlaitError, match="not str"):
        plait.partition("func.func")


def test_another_mesh_cannot_split_along_a_manual_axis():
    module = plait.parse("""
    sdy.mesh @m = <["x"=2, "y"=2]>
    sdy.mesh @n = <["a"=4]>
    func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
      %0 = sdy.manual_computation(%x) in_shardings=[<@m, [{"x"}]>] out_shardings=[<@m, [{"x"}]>]
          manual_axes={"x"} (%a: tensor<4xf32>) {
        %r = sdy.sharding_constraint %a <@n, [{"a"}]> : tensor<4xf32>
        sdy.return %r : tensor<4xf32>
      } : (tensor<8xf32>) -> tensor<8xf32>
      return %0 : tensor<8xf32>
    }""")
    with pytest.raises(plait.PlaitError, match="overlaps the manual axes"):
        plait.partition(module)


def test_a_second_process_loads_a_sharded_program_without_planning_it(tmp_path):
    script = """if True:
        import sys, numpy as np, plait, plait.numpy as xp
        total = plait.jit(lambda x: xp.sum(plait.shard(x, plait.Mesh({"x": 2}), "x")))
        print(float(total(np.arange(8.0))), "plait.backend.kernel.fusion" in sys.modules)"""
    environment = os.environ | {"PLAIT_CACHE_DIR": str(tmp_path), "PLAIT_BACKEND": "cpu"}
    command = [sys.executable, "-c", script]
    outputs = [subprocess.check_output(command, env=environment, text=True) for _ in range(2)]
    assert outputs == ["28.0 True\n", "28.0 False\n"]
