"""plait.random gives JAX's numbers."""

import jax
import numpy as np
import pytest
from support.derivative_cases import quickly

import plait
import plait.numpy as xp
from plait import random

LOGITS = np.random.default_rng(0).normal(size=(3, 5))
WEIGHTS = np.array([0.1, 0.5, 0.15, 0.25])

EXACT = {
    "split": lambda r, k: r.split(k, (2, 3)),
    "fold_in": lambda r, k: r.fold_in(k, 77),
    "bits": lambda r, k: r.bits(k, (3, 5)),
    "bytes": lambda r, k: r.bits(k, (9,), np.uint8),
    "uniform": lambda r, k: r.uniform(k, (4, 3)),
    "uniform float32": lambda r, k: r.uniform(k, (9,), np.float32),
    "uniform float16": lambda r, k: r.uniform(k, (9,), np.float16),
    "uniform bfloat16": lambda r, k: r.uniform(k, (9,), xp.bfloat16),
    "bernoulli": lambda r, k: r.bernoulli(k, WEIGHTS, (5, 4)),
    "randint": lambda r, k: r.randint(k, (7, 2), -3, np.array([10, 2**40])),
    "randint of every byte": lambda r, k: r.randint(k, (40,), 0, 256, np.uint8),
    "randint of every word": lambda r, k: r.randint(k, (9,), 0, 2**32, np.uint32),
    "randint of nothing": lambda r, k: r.randint(k, (3,), 4, 2),
    "categorical": lambda r, k: r.categorical(k, LOGITS),
    "categorical by column": lambda r, k: r.categorical(k, LOGITS, 0, (4, 5)),
    "permutation": lambda r, k: r.permutation(k, 2000),
    "permutation of columns": lambda r, k: r.permutation(k, LOGITS, axis=1),
    "choice": lambda r, k: r.choice(k, LOGITS, (2, 2), axis=1),
    "choice by weight": lambda r, k: r.choice(k, 4, (9,), p=WEIGHTS),
    "choice once each": lambda r, k: r.choice(k, 9, (4,), replace=False),
    "choice once each by weight": lambda r, k: r.choice(k, 4, (3,), replace=False, p=WEIGHTS),
}
ROUNDED = {
    "uniform in a range": lambda r, k: r.uniform(k, (5, 4), minval=-2, maxval=WEIGHTS),
    "normal": lambda r, k: r.normal(k, (50,)),
    "normal float32": lambda r, k: r.normal(k, (50,), np.float32),
    "exponential": lambda r, k: r.exponential(k, (9,)),
    "gumbel": lambda r, k: r.gumbel(k, (9,)),
}


@pytest.mark.parametrize("name", [*EXACT, *ROUNDED])
def test_numbers_are_those_of_jax(name):
    draw, seed = (EXACT | ROUNDED)[name], -(2**40) - 5
    got = np.asarray(draw(random, random.key(seed)))
    want = np.asarray(quickly(lambda seed: draw(jax.random, jax.random.PRNGKey(seed)))(seed))
    if name in EXACT:
        np.testing.assert_array_equal(got, want, strict=True)
    else:
        np.testing.assert_allclose(got, want, 200 * np.finfo(want.dtype).eps, strict=True)


def test_compiled_and_batched_draws_equal_single_ones():
    keys = random.split(random.key(1), 3)
    batched = plait.jit(plait.vmap(lambda k: random.uniform(k, (70, 1001), xp.float32)))(keys)
    single = quickly(lambda k: jax.random.uniform(k, (70, 1001), np.float32))
    np.testing.assert_array_equal(batched, [single(key) for key in np.asarray(keys)])


@pytest.mark.parametrize(
    ("draw", "error", "message"),
    [
        (lambda k: random.normal(3), TypeError, "expected one key"),
        (lambda k: random.key(1.5), TypeError, "a seed must be one integer"),
        (lambda k: random.uniform(k, (2,), int), TypeError, "floating-point"),
        (lambda k: random.bits(k, (2,), float), TypeError, "unsigned"),
        (lambda k: random.normal(k, (-1,)), ValueError, "negative"),
        (lambda k: random.bernoulli(k, WEIGHTS, (3,)), ValueError, "broadcast"),
        (lambda k: random.randint(k, (), 0.5, 2), TypeError, "integer bounds"),
        (lambda k: random.choice(k, 3, (4,), replace=False), ValueError, "cannot draw 4"),
    ],
)
def test_bad_arguments(draw, error, message):
    with pytest.raises(error, match=message) as caught:
        draw(random.key(0))
    assert isinstance(caught.value, plait.PlaitError)
