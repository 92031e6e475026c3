"""What other libraries do with plait's arrays, and plait with theirs."""

import pickle
import random

import numpy as np
import pytest
import scipy.linalg
from support.arrays import assert_same, normal

import plait
import plait.numpy as xp

DATA = normal(6, 4)


def scribble(exported):
    """Overwrite a read-only array, as a library that ignores the flag does."""
    interface = exported.__array_interface__

    class Unlocked:
        __array_interface__ = interface | {"data": (interface["data"][0], False)}

    np.asarray(Unlocked())[...] = 0


@pytest.mark.parametrize("part", [lambda x: x, lambda x: x[1:], lambda x: x.T])
@pytest.mark.parametrize("export", [np.asarray, np.from_dlpack])
@pytest.mark.parametrize("is_exported_first", [False, True])
def test_an_export_reaches_no_copy_and_no_pending_expression(export, part, is_exported_first):
    x = xp.asarray(DATA)
    exported = export(part(x)) if is_exported_first else None
    others = x.copy(), x * 2, x[1:].copy()
    scribble(exported if is_exported_first else export(part(x)))
    assert_same(others, (DATA, DATA * 2, DATA[1:]))


def test_scipy_overwrites_only_its_argument():
    b = xp.arange(3.0) + 1
    kept = b.copy()
    scipy.linalg.solve(np.eye(3) * 2 + 1, b, overwrite_b=True)
    assert kept.tolist() == [1, 2, 3]


def test_dlpack_shares_both_ways_until_the_consumer_lets_go():
    def program(m):
        x = m.asarray(DATA) + 1
        row = x[2]
        theirs = np.from_dlpack(x[1:])
        theirs *= 2
        seen = row + 0
        row[::2] = 5
        x += 1
        return x, seen, m.array(theirs)

    ours = program(xp)
    assert_same(ours, program(np))
    assert ours[0].node is ours[0].node


def test_an_array_is_written_in_place_again_once_its_export_is_gone():
    x = xp.asarray(DATA)
    address = np.asarray(x).ctypes.data
    x[0] = 1
    shown = np.asarray(x)
    x[0] = 2
    assert (shown.ctypes.data, shown[0, 0], x[0, 0]) == (address, 1, 2)


def test_a_view_of_a_pending_array_is_exported_without_a_copy():
    x = (xp.asarray(DATA) + 1).T
    assert np.shares_memory(np.asarray(x), np.asarray(x))
    x[0] = 3
    assert np.asarray(x)[0, 0] == 3


@pytest.mark.filterwarnings("ignore:you are shuffling")
@pytest.mark.parametrize("part", [lambda x: x, lambda x: x.T[1:], lambda x: x[:, 0]])
@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, random.Random])
@pytest.mark.parametrize("wrap", [xp.asarray, lambda a: xp.asarray(a, copy=False)])
def test_a_shuffle_does_what_it_does_to_a_numpy_array(make, part, wrap):
    for seed in range(5):
        ours, theirs = wrap(DATA.copy()), DATA.copy()
        make(seed).shuffle(part(ours))
        make(seed).shuffle(part(theirs))
        assert_same(ours, theirs)


LABELLED = [
    lambda m, a, b: m.sqrt(a),
    lambda m, a, b: m.add(a, b),
    lambda m, a, b: m.power(a, b),
    lambda m, a, b: m.greater(a, 2),
    lambda m, a, b: m.maximum(m.ones(3), b),
    lambda m, a, b: m.ones(3) * a + b,
    lambda m, a, b: m.mean(a),
    lambda m, a, b: m.cumsum(a),
    lambda m, a, b: m.clip(a, 2, 5),
    lambda m, a, b: m.round(b / 3),
]


@pytest.mark.parametrize("function", LABELLED)
@pytest.mark.parametrize("library", ["pandas", "xarray"])
def test_labelled_arrays_are_left_to_numpy(library, function):
    pandas = pytest.importorskip("pandas")
    a, b = pandas.Series([9, np.nan, 4], list("xyz")), pandas.Series([1.0, 2, 3], list("zxy"))
    if library == "xarray":
        a, b = (pytest.importorskip("xarray").DataArray(s.sort_index()) for s in (a, b))
    assert repr(function(xp, a, b)) == repr(function(np, a, b))


def test_a_traced_function_keeps_labels_or_refuses_them():
    series = pytest.importorskip("pandas").Series([1, np.nan, 3])
    assert plait.jit(lambda s: xp.sum(s * 2))(series) == 8
    for call in (lambda: plait.grad(xp.sum)(series), lambda: plait.jit(lambda x: x * series)(1.0)):
        with pytest.raises(plait.PlaitError, match="to_numpy"):
            call()


def test_a_ufuncs_methods_keep_labels():
    series = pytest.importorskip("pandas").Series([2, 0, np.nan], list("xyz"))
    assert xp.maximum.accumulate(series).equals(np.maximum.accumulate(series))
    assert repr(xp.add.reduce(series)) == repr(np.add.reduce(series))


def test_a_series_is_an_index():
    series = pytest.importorskip("pandas").Series([2, 0, 1], list("xyz"))
    assert_same(
        [xp.arange(3.0)[series], xp.arange(3)[series > 0]],
        [np.array([2.0, 0, 1]), np.array([0, 2])],
    )


def test_a_cast_that_need_not_copy_shares_a_numpy_arrays_memory():
    a = np.zeros(2)
    xp.astype(a, xp.float64, copy=False)[0] = 1
    xp.astype(a, xp.float32, copy=False)[1] = 1
    assert a.tolist() == [1, 0]


def test_labels_are_dropped_on_request():
    series, x = pytest.importorskip("pandas").Series([1.0, 2]), xp.ones(2)
    x += series
    assert_same(x * xp.asarray(series), np.array([2.0, 6]))
    assert pickle.loads(pickle.dumps(xp.mean)) is xp.mean


def test_an_array_that_dlpack_cannot_describe_is_gathered():
    class Spread:
        shape, dtype = DATA.shape, DATA.dtype

        def __array__(self, dtype=None, copy=None):
            return DATA

        def __dlpack_device__(self):
            raise BufferError("only supported for unsharded arrays")

    assert_same([xp.asarray(Spread()), plait.jit(xp.positive)(Spread())], [DATA, DATA])
