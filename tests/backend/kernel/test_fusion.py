"""What fuses, what is stored, and that either way the result is NumPy's."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.kernels import assert_matches_numpy, launches, whole_numbers

import plait


def softmax(m, x):
    e = m.exp(x - m.max(x, axis=-1, keepdims=True))
    return e / m.sum(e, axis=-1, keepdims=True)


def shared_work(m, x):
    e = m.exp(x)
    return e + 1, e * x


def column_statistics(m, x):
    return m.sum(x, axis=0), m.sum(x * x, axis=0), m.max(x, axis=0)


def cosine(m, x):
    y = m.flip(x)
    return m.sum(x * y) / m.sqrt(m.sum(x * x) * m.sum(y * y))


def dense_layer(m, x):
    return m.tanh(x @ x.T / 4096 + x[:, 0])


def costly_row(m, x):
    return x * m.sin(m.exp(x[0] / 8))


def centred_columns(m, x):
    return x - m.max(x[:50], axis=0)


@pytest.mark.parametrize(
    ("function", "kernels"),
    [
        (softmax, 1),
        (shared_work, 1),
        (dense_layer, 1),
        (column_statistics, 2),  # Blocks of rows, then the blocks.
        (cosine, 3),  # One pass sums the rows. Then come blocks of rows, and the blocks.
        (costly_row, 2),
        (centred_columns, 2),
    ],
)
def test_how_many_kernels(function, kernels):
    x = whole_numbers(300, 500)
    assert len(launches(function, x)) == kernels
    assert_matches_numpy(function, x, rtol=1e-5)


def test_a_refusal_to_fuse_says_why():
    first, _ = launches(costly_row, whole_numbers(300, 500))
    assert first.reasons == ("computing it at each use would cost more",)


VIEWS = [
    lambda m, x: m.reshape(x, (-1, 6)),
    lambda m, x: m.reshape(x, (4, 3, -1)),
    lambda m, x: m.reshape(x, (-1,)),
    lambda m, x: m.permute_dims(x, tuple(range(x.ndim))[::-1]),
    lambda m, x: m.flip(x, axis=0),
    lambda m, x: m.roll(x, 5, axis=-1),
    lambda m, x: m.tile(x, (2,)),
    lambda m, x: m.broadcast_to(x, (2, *x.shape)),
    lambda m, x: m.reshape(m.tile(m.reshape(x, (-1,)), (2,))[1::2], x.shape),
]


@settings(max_examples=40)
@given(st.lists(st.sampled_from(VIEWS), min_size=1, max_size=6), st.sampled_from([12, 420]))
def test_any_stack_of_views_over_a_shared_value_is_one_kernel(views, columns):
    def function(m, x):
        shared = viewed = x * 2 + 1
        for view in views:
            viewed = view(m, viewed)
        return m.reshape(viewed, (-1, *x.shape)) - shared

    x = np.arange(10 * columns, dtype=np.int32).reshape(10, columns)
    assert len(launches(function, x)) == 1
    assert_matches_numpy(function, x)


def test_a_value_used_twice_at_every_level_does_not_explode():
    def function(m, x):
        for level in range(40):
            x = x ^ m.roll(x, 3**level % 1000)
        return x

    x = np.arange(1009, dtype=np.int32) ** 2
    assert max(len(launch.kernel.nodes()) for launch in launches(function, x)) < 2000
    assert_matches_numpy(function, x)


def test_a_long_chain_is_cut_into_kernels_that_share_code():
    def function(m, x, y):
        for _ in range(2000):
            x = x * y + y
        return x

    arrays = whole_numbers(50, dtype=np.int64), whole_numbers(50, dtype=np.int64, seed=1)
    before = plait.cache_info().compiles
    assert_matches_numpy(function, *arrays)
    assert len(launches(function, *arrays)) > 5
    assert plait.cache_info().compiles - before <= 5


def test_many_parts_are_concatenated_by_one_piece_of_code():
    def function(m, *parts):
        return m.concat([part + 1 for part in parts])

    before = plait.cache_info().compiles
    assert_matches_numpy(function, *[whole_numbers(200, seed=n) for n in range(40)])
    assert plait.cache_info().compiles - before <= 4
