"""The matrix kernel gives float32's results, whatever the layout, tile or values."""

import functools
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.gpu_programs import convolution_gradients, convolve, kernels_of, module_of, whole
from support.jax_programs import normal

import plait
from plait.backend.costs import AMPERE, HOPPER
from plait.backend.cuda import products
from plait.backend.cuda.matrix import tiles
from plait.backend.cuda.products import Float32
from plait.driver import cuda
from plait.runtime.cuda.device import gpu


@pytest.fixture(autouse=True, params=[AMPERE, HOPPER], ids=["ampere", "hopper"])
def costs(request, any_gpu, monkeypatch):
    """Hopper runs Ampere's instructions too."""
    if request.param == HOPPER and cuda.gpu_cost_model(gpu().capability) != HOPPER:
        pytest.skip("needs an H100 or an H200")
    monkeypatch.setattr(cuda, "gpu_cost_model", lambda capability: request.param)
    monkeypatch.setattr(cuda, "_float32_products", lambda gpu: Float32.KERNEL)
    monkeypatch.setattr(products, "beats_cublas", lambda shape, _: min(shape[1:]) >= 24)
    return request.param


def on_tensor_cores(function, *arguments):
    module = module_of(function, *arguments)
    assert any("mma" in kernel.text for kernel in kernels_of(module))
    return [np.asarray(x) for x in plait.compile(module, "cuda")(*arguments)]


def assert_exact(function, *arguments):
    """Sums of small whole numbers are exact in any order."""
    expected = plait.compile(module_of(function, *arguments), "interpreter")(*arguments)
    for found, wanted in zip(on_tensor_cores(function, *arguments), expected, strict=True):
        np.testing.assert_array_equal(found, wanted, strict=True)


@pytest.mark.parametrize("number", range(len(AMPERE.tiles)))
@pytest.mark.parametrize("subscripts", ["ik,kj->ij", "ki,jk->ij"])
def test_each_tile_with_each_layout(number, subscripts, costs, monkeypatch):
    tile = costs.tiles[number]
    monkeypatch.setattr(cuda, "gpu_cost_model", lambda _: replace(costs, tiles=(tile,)))
    extents = {"i": tile.rows + 4, "j": tile.columns - 4, "k": 88}
    factors = [whole(*map(extents.get, letters)) for letters in subscripts[:5].split(",")]
    assert_exact(functools.partial(jnp.einsum, subscripts), *factors)


@pytest.mark.parametrize(
    ("subscripts", "left", "right"),
    [
        ("ik,kj->ij", (67, 35), (35, 25)),
        ("ki,jk->ji", (33, 26), (31, 33)),
        ("bqhd,bkhd->bhqk", (2, 24, 2, 32), (2, 28, 2, 32)),
        ("akbl,lck->cab", (5, 6, 5, 7), (7, 26, 6)),
    ],
)
def test_odd_extents_and_several_loops_to_a_side(subscripts, left, right):
    assert_exact(functools.partial(jnp.einsum, subscripts), whole(*left), whole(*right))


def test_convolutions_need_no_copy_of_their_patches():
    strided = functools.partial(convolve, window_strides=(2, 1), rhs_dilation=(1, 2))
    assert_exact(strided, whole(2, 5, 7, 8), whole(24, 5, 3, 2))
    assert_exact(convolution_gradients, whole(2, 4, 4, 48), whole(2, 1, 24, 48))


def test_a_long_sum_with_few_tiles_is_cut_into_parts():
    def layer(a, b):
        return jnp.maximum(a.T @ b, 0)

    arguments = whole(1300, 25), whole(1300, 28)
    assert kernels_of(module_of(layer, *arguments))[0].blocks == 10
    assert_exact(layer, *arguments)
    weights = jax.grad(lambda w, x: jnp.sum(convolve(x, w) * x))
    assert_exact(weights, whole(24, 24, 1, 2), whole(3, 24, 14, 18))


def test_the_epilogue_shares_the_launch():
    def layer(x, w, bias, skip):
        return (jnp.maximum(x[1:, ::-1] @ w + bias, 0) + skip).astype(np.int8)

    arguments = whole(41, 32), whole(32, 28), whole(28), whole(40, 1)
    assert len(kernels_of(module_of(layer, *arguments))) == 1
    assert_exact(layer, *arguments)


def test_long_sums_are_as_accurate_as_numpys(monkeypatch):
    monkeypatch.setattr(tiles, "_MOST_PARTS", 1)
    a, b = abs(normal(24, 2048)), abs(normal(2048, 24, seed=1))
    (found,), exact = on_tensor_cores(jnp.matmul, a, b), a.astype(float) @ b
    assert abs(found / exact - 1).max() < 8 * np.finfo(np.float32).eps


def test_a_permutation_moves_every_bit_of_any_number():
    x = np.random.default_rng(0).integers(0, 1 << 32, (32, 64), np.uint32).view(np.float32)
    x[~np.isfinite(x)] = np.finfo(np.float32).max
    x[:, 0] = np.ldexp(normal(32), -130)
    x[:, 1:32] = np.ldexp(np.frexp(x[:, 1:32])[0], np.arange(-145, 95, 7)[:31])
    order = np.random.default_rng(0).permutation(32)
    (found,) = on_tensor_cores(jnp.matmul, np.eye(32, dtype=np.float32)[order], x)
    np.testing.assert_array_equal(found, x[order])


def test_infinities_nans_and_huge_sums_are_numpys():
    a, b = whole(24, 40), whole(40, 24)
    a[1, 2], a[3, 4], a[5, 39], b[39, 6], b[8, 9] = np.inf, np.nan, -np.inf, np.inf, -np.inf
    a[10] *= 2.0**100
    a[11] *= 2.0**80
    b[:, 12] *= 2.0**20
    with np.errstate(invalid="ignore"):
        expected = (a[:, :, None] * b).sum(1)
    np.testing.assert_array_equal(on_tensor_cores(jnp.matmul, a, b)[0], expected)
