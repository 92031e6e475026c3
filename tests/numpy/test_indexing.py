import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices
from support.arrays import assert_same, check, check_lazy, normal

import plait
import plait.numpy as xp

X = normal(4, 5, 6)
ROWS, COLUMNS = np.array([[3], [-4]]), np.array([1, -1, 0], np.int8)
ADVANCED = [
    np.s_[[2, 0]],
    np.s_[ROWS, COLUMNS],
    np.s_[ROWS, ::-2, COLUMNS],
    np.s_[1:, ROWS, COLUMNS],
    np.s_[2, :, COLUMNS],
    np.s_[None, :, 3, COLUMNS],
    np.s_[:, ROWS, None, COLUMNS],
    np.s_[:, ROWS, ..., COLUMNS],
    np.s_[X > 0],
    np.s_[:, X[0] > 0],
    np.s_[X[..., 0] > 0, 2:],
    np.s_[1, :, X[0, 0] > 0],
    np.s_[[True, False, True, True], COLUMNS],
    np.s_[True],
    np.s_[0, False],
    np.s_[[]],
    np.s_[np.array([1, 2], np.uint64), np.array(3)],
]


def reading_and_writing(key):
    def program(m, x):
        part = x[key] * 2.0
        filled, replaced = x.copy(), x.copy()
        filled[key] = -1
        replaced[key] = part
        return part, filled, replaced

    return program


@given(basic_indices(X.shape, allow_newaxis=True))
def test_basic_indices(key):
    check(reading_and_writing(key), X)


@pytest.mark.parametrize("key", ADVANCED, ids=range(len(ADVANCED)))
def test_advanced_indices(key):
    check(reading_and_writing(key), X)


def test_large_gathers_stay_lazy():
    x, index = normal(9000), np.arange(9000)[::-1] % 77
    taken = xp.asarray(x)[xp.asarray(index)]
    assert taken.node.value is None
    assert_same(taken, x[index])


def test_a_traced_mask_can_be_assigned_through():
    def program(m, x):
        y = x.copy()
        y[y < 0] = 0
        y[:, y[0, :, 0] > 0] = y[0, 0]
        return y

    check(program, X)


def test_the_last_of_repeated_assignments_wins():
    def program(m, x):
        x[[1, 1, 0]] = m.asarray([5, 6, 7])
        x[[2, 2]] += 1
        return x

    check_lazy(program, np.arange(4))


@pytest.mark.parametrize("name", ["add", "subtract", "multiply", "divide", "power", "min", "max"])
def test_at_counts_every_update(name):
    x, index, values = np.abs(normal(4, 3)), np.array([3, 0, 3]), normal(3, 3)
    ufunc = getattr(np, {"min": "minimum", "max": "maximum"}.get(name, name))
    want, sliced = x.copy(), x.copy()
    ufunc.at(want, index, values)
    sliced[1:] = ufunc(x[1:], values)

    def update(x, index):
        return getattr(x.at[index], name)(values), getattr(x.at[1:], name)(values)

    given = xp.asarray(x)
    assert_same(update(given, index), (want, sliced))
    assert_same(plait.jit(update)(x, index), (want, sliced))
    assert_same(given, x)


@given(st.integers(-(2**62), 2**62) | st.integers(-6, 6), st.booleans())
def test_a_lowered_index_out_of_range_is_clamped_or_dropped(index, is_array):
    x, place = np.arange(4.0), index + 4 * (index < 0)
    given = np.array([index] if is_array else index)
    read, written = _read_and_write_unchecked(given.shape)(np.asarray(x), given)
    assert read.item() == min(max(place, 0), 3)
    assert written.tolist() == [9 if i == place else i for i in range(4)]


@plait.jit
def _read_and_write(x, index):
    return x[index], x.at[index].set(9)


@pytest.mark.parametrize(
    ("key", "words"),
    [
        (4, "index 4 .* axis 0 of size 4"),
        (np.s_[:, [0, -6]], "index -6 .* axis 1"),
        (xp.arange(5) * 2, "index 8"),
        ((0, 0, 0, 0), "too many"),
        ((..., ...), "one ellipsis"),
        (0.5, "only integers"),
        ("a", "only integers"),
        (np.ones(2), "float64"),
        (np.ones(3, bool), r"\(3,\).*\(4, 5, 6\)"),
        (np.s_[[0, 1], [0, 1, 2]], r"\(2,\) and \(3,\)"),
    ],
)
def test_bad_indices(key, words):
    x = xp.asarray(X)
    for use in (lambda: x[key], lambda: x.__setitem__(key, 0)):
        with pytest.raises(IndexError, match=words) as caught:
            use()
        assert isinstance(caught.value, plait.PlaitError)


def test_a_value_of_the_wrong_shape_changes_nothing():
    x = xp.asarray(X)
    with pytest.raises(ValueError, match=r"\(7,\).*\(5, 6\)"):
        x[0] = np.ones(7)
    assert_same(x, X)


@functools.cache
def _read_and_write_unchecked(shape):
    return plait.compile(_read_and_write.lower(np.arange(4.0), np.zeros(shape, int)))
