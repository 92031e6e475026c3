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


OUTSIDE = [
    np.s_[np.array([-7, -4, 3, 4])],
    np.s_[1:, np.array([[5], [-1]]), np.array([0, -7, 5], np.int8)],
    np.s_[np.array([200, 1], np.uint8), :, 6],
    np.s_[:, 9],
    np.s_[2, -2],
]


@pytest.mark.parametrize("mode", ["clip", "fill"])
@pytest.mark.parametrize("key", OUTSIDE, ids=range(len(OUTSIDE)))
def test_modes_are_jaxs(key, mode):
    import jax

    def program(x):
        read, part = x.at[key].get(mode=mode), x.at[key]
        return read, part.set(-1.0, mode=mode), part.add(2.0, mode=mode), part.divide(2, mode=mode)

    with jax.enable_x64():
        want = tuple(map(np.asarray, program(jax.numpy.asarray(X))))
    assert_same(program(xp.asarray(X)), want)
    assert_same(plait.jit(program)(X), want)


@pytest.mark.parametrize("mode", ["clip", "wrap"])
def test_numpys_modes(mode):
    def program(m, x, index):
        flat, strided = x.copy(), x.copy()
        m.put(flat, index * 31, [1.0, 2.0], mode=mode)
        m.put(strided.T, index[:2], 3.0, mode=mode)
        chosen = m.choose(index, [x[0, 0, :3], -1, x[:2, 0, :3]], mode=mode)
        return m.take(x, index, 1, mode=mode), flat, strided, chosen

    check(program, X, np.array([-7, 2, 5]))


@pytest.mark.parametrize(
    ("dtype", "filler"), [("f4", np.nan), ("i2", -(2**15)), ("u1", 255), ("?", True)]
)
def test_what_fills(dtype, filler):
    x, index = np.zeros(3, dtype), np.array([-3, 3])
    for take in (xp.take, xp.take_along_axis):
        fill = plait.jit(lambda x, i, take=take: take(x, i, mode="fill"))
        assert_same(fill(x, index), np.array([0, filler], dtype))
        assert_same(fill(x[:0], index), np.full(2, filler, dtype))
        assert_same(take(x, index, mode="fill", fill_value=1), np.array([0, 1], dtype))


def test_an_element_that_is_filled_has_no_gradient():
    total = lambda x: x.at[np.array([1, 9])].get(mode="fill", fill_value=0).sum()  # noqa: E731
    assert plait.grad(total)(np.ones(3)).tolist() == [0, 1, 0]


@pytest.mark.parametrize("jit", [plait.jit, lambda f: f], ids=["jit", "lazy"])
@pytest.mark.parametrize(
    ("use", "error"),
    [
        (lambda i: (x := xp.zeros((1, 2)), xp.put(x, i, 1)), IndexError),
        (lambda i: xp.choose(i, [1, 2]), ValueError),
        (lambda i: xp.choose(-i, [1, 2, 3]), ValueError),
        (lambda i: xp.unravel_index(i, (2, 1)), ValueError),
        (lambda i: xp.quantile(xp.ones(9), 1 - i * 0.6), ValueError),
        (lambda i: xp.zeros(0)[i], IndexError),
    ],
)
def test_the_kin_of_indexing_raise_as_numpy_does(use, error, jit):
    with pytest.raises(error):
        jit(use)(xp.asarray([0, 2]))


@pytest.mark.parametrize("shape", [(0,), (0, 3), (3, 0)])
def test_an_empty_mask(shape):
    def program(m, x):
        y = x.copy()
        y[y > 0] = 1
        y[y.sum(-1) > 0] = 2
        y[y < 0] = y[y < 0] * 2
        return y

    check(program, np.zeros(shape))


UPDATES = [
    ("int64", [2**62 + 1, 11, -7], 0.5),
    ("int64", [2**62 + 1, 11, -7], np.array([-1.5, 2.5, 0.25])),
    ("uint8", [200, 100, 7], np.array([300, 20, 3])),
    ("float32", [0.1, 1e8, 3], np.array([0.1, 1 / 3, 1e-3])),
    ("float32", [0.1, 1.7, 3], 0.7),
    ("float64", [1e300, 1e300, 3], 1e200),
]


@pytest.mark.parametrize(
    "name", ["add", "subtract", "multiply", "divide", "maximum", "floor_divide"]
)
@pytest.mark.parametrize(("dtype", "values", "update"), UPDATES, ids=range(len(UPDATES)))
def test_a_ufuncs_at_casts_after_each_step(name, dtype, values, update):
    def program(m, x, index):
        y = x.copy()
        getattr(np, name).at(y, index, update)
        getattr(m, name).at(y, index[2], np.ravel(update)[0])
        getattr(m, name).at(y[1:], slice(1), np.ravel(update)[0])
        return y

    x, index = np.array(values, dtype), np.array([1, 2, 1])
    with np.errstate(all="ignore"):
        want = program(np, x, index)
    assert np.array_equal(program(xp, xp.asarray(x), xp.asarray(index)), want)
    assert np.array_equal(plait.jit(lambda *xs: program(xp, *xs))(x, index), want)


def test_at_applies_each_update_in_turn():
    twice = np.array([0, 0])
    assert_same(xp.full(2, 10).at[twice].multiply(0.5), np.array([2, 10]))
    assert_same(xp.full(2, 100, "int8").at[twice].divide(20), np.array([0.25, 100]))
    assert_same(xp.full(1, 2.0**1000).at[twice].divide(2.0**600), np.array([2.0**-200]))
    assert_same(xp.full(1, -3.0).at[twice].power(np.array([2, 0.5])), np.array([3.0]))
    with pytest.raises(ValueError, match="negative integer power"):
        xp.full(2, 10).at[twice].power(-1)


@pytest.mark.parametrize(("name", "want"), [("add", [1, 1]), ("divide", [-1 / 16, -1 / 32])])
def test_updates_of_a_wider_dtype_have_a_derivative(name, want):
    def total(updates):
        x = xp.full(2, 1, "float32")
        getattr(xp, name).at(x, [0, 0], updates)
        return x.sum()

    assert plait.grad(total)(np.array([2.0, 4])).tolist() == want


@pytest.mark.parametrize(
    "key", [1, slice(1, None), np.array([2, 0]), np.array([True, False, True])]
)
@pytest.mark.parametrize(("name", "update"), [("add", -1 - 1e-10), ("multiply", 1e-50)])
def test_an_update_is_not_rounded_before_it_is_combined(name, update, key):
    x = np.full(3, 1 if name == "add" else 1e30, np.float32)
    function = lambda x: getattr(x.at[key], name)(np.float64(update))  # noqa: E731
    want = x.copy()
    want[key] = getattr(np, name)(x[key], np.float64(update))
    for got in (function(xp.asarray(x)), plait.jit(function)(x)):
        assert got.dtype == want.dtype and got.tolist() == want.tolist()


def test_wider_updates_have_a_derivative():
    total = lambda v: xp.zeros(2, xp.float32).at[np.array([0, 0])].add(v).sum()  # noqa: E731
    assert plait.grad(total)(np.ones(2)).tolist() == [1, 1]
