import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.evaluation import evaluate

import plait
from plait.dialects import chlo
from plait.dialects import stablehlo as hlo
from plait.interp.comparators import sort_keys
from plait.ir import TensorType
from plait.ir.types import I64

INTEGERS = st.lists(st.integers(-20, 20), max_size=40)


def sorted_by(precedes, numbers):
    def build(b, x):
        comparator = b.region([TensorType((), I64)] * 2, lambda p, q: [precedes(b, p, q)])
        return b.create(hlo.SORT, [x], {"dimension": 0}, [comparator])

    return evaluate(build, np.array(numbers, np.int64))[0].tolist()


@given(INTEGERS)
def test_a_computed_key_sorts_stably(numbers):
    def larger(b, p, q):
        return b.compare("LT", b.apply(hlo.ABS, q), b.apply(hlo.ABS, p))

    assert sorted_by(larger, numbers) == sorted(numbers, key=lambda n: -abs(n))


@given(INTEGERS)
def test_a_comparator_without_keys_sorts_stably(numbers):
    def smaller(b, p, q):
        return b.compare("LT", b.multiply(b.subtract(p, q), b.add(p, q)), 0)

    assert sorted_by(smaller, numbers) == sorted(numbers, key=abs)


@given(INTEGERS, st.sampled_from(["f4", "f8", "i1", "i8"]), st.data())
def test_top_k_prefers_the_first_of_equals(numbers, dtype, data):
    k = data.draw(st.integers(0, len(numbers)))
    _, positions = evaluate(
        lambda b, x: b.create(chlo.TOP_K, [x], {"k": k}), np.array(numbers, dtype)
    )
    assert positions.tolist() == sorted(range(len(numbers)), key=lambda i: -numbers[i])[:k]


@pytest.mark.parametrize(
    ("function", "count"),
    [
        (jnp.sort, 1),
        (jnp.argsort, 1),
        (lambda x: jnp.sort(x + 1j), 2),
        (lambda x: jnp.lexsort([x, -x, x * x]), 3),
    ],
)
def test_the_comparators_of_jax_have_keys(function, count):
    module = plait.parse(jax.jit(function).lower(np.ones(5)).as_text())
    (sort,) = [op for op in module.walk() if op.kind is hlo.SORT]
    assert len(sort_keys(sort.regions[0])) == count
