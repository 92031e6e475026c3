"""plait.nn and its gradients, against JAX."""

import jax
import numpy as np
import pytest
from jax import lax
from support.derivative_cases import quickly

import plait
import plait.numpy as xp
from plait import nn

RNG = np.random.default_rng(0)
ROWS = np.array([[-30.0, -1, 0, 2.5], [800, 0.3, 799, -4]])
IMAGES, KERNELS = RNG.normal(size=(2, 4, 7, 6)), RNG.normal(size=(6, 2, 3, 2))
IDS = np.array([2, -1, 0, 2, 9, 0, 2])


def window_sum(x):
    return lax.reduce_window(x, 0.0, lax.add, (1, 1, 3, 3), (1, 1, 2, 2), "SAME")


SAME_NAME = ("relu", "sigmoid", "silu", "softplus", "gelu", "softmax", "log_softmax", "logsumexp")
CASES = {name: (getattr(nn, name), getattr(jax.nn, name), ROWS) for name in SAME_NAME} | {
    "exact gelu": (lambda x: nn.gelu(x, False), lambda x: jax.nn.gelu(x, False), ROWS),
    "conv": (
        lambda x: nn.conv(x, KERNELS, (2, 1), "SAME", (1, 2), groups=2),
        lambda x: lax.conv_general_dilated(
            x, KERNELS, (2, 1), "SAME", rhs_dilation=(1, 2), feature_group_count=2
        ),
        IMAGES,
    ),
    "conv in one dimension": (
        lambda k: nn.conv(IMAGES[0], k, padding=[(2, 1)]),
        lambda k: lax.conv_general_dilated(IMAGES[0], k, (1,), [(2, 1)]),
        RNG.normal(size=(3, 7, 2)),
    ),
    "max_pool with ties": (
        lambda x: nn.max_pool(x, 2),
        lambda x: lax.reduce_window(x, -np.inf, lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID"),
        IMAGES.round(),
    ),
    "avg_pool": (
        lambda x: nn.avg_pool(x, (3, 3), 2, "SAME"),
        lambda x: window_sum(x) / window_sum(np.ones(x.shape)),
        IMAGES,
    ),
    **{
        name: (
            lambda x, name=name: getattr(nn, name)(x, IDS, 3)[::2],
            lambda x, name=name: getattr(jax.ops, name)(x, IDS, 3)[::2],
            IMAGES[0, 0],
        )
        for name in ("segment_sum", "segment_max", "segment_min")
    },
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_match_jax(name):
    ours, theirs, x = CASES[name]
    got, pullback = plait.vjp(ours, x)
    cotangent = RNG.normal(size=got.shape)
    want, wanted = quickly(lambda x: (theirs(x), *jax.vjp(theirs, x)[1](cotangent)))(x)
    np.testing.assert_allclose(got, want, 1e-10, 1e-12, strict=True)
    np.testing.assert_allclose(pullback(cotangent)[0], wanted, 1e-10, 1e-12, strict=True)


def test_edges():
    assert np.isnan(float(nn.relu(np.nan)))
    assert float(nn.logsumexp(xp.full(3, -np.inf))) == -np.inf
    assert nn.segment_sum(np.ones(7), IDS).shape == (10,)
    np.testing.assert_array_equal(nn.one_hot(np.array([1, 5]), 2), [[0, 1], [0, 0]])


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: nn.conv(IMAGES, KERNELS[0]), "conv takes"),
        (lambda: nn.conv(IMAGES, KERNELS), "feature"),
        (lambda: nn.conv(IMAGES, KERNELS, stride=0, groups=2), "positive"),
        (lambda: nn.max_pool(IMAGES, 2, padding="FULL"), "padding must be one of"),
        (lambda: nn.max_pool(ROWS, 2), "cannot pool"),
        (lambda: nn.segment_sum(ROWS, IDS), "an id for each row"),
    ],
)
def test_bad_arguments(misuse, message):
    with pytest.raises(plait.PlaitError, match=message):
        misuse()
