"""Memory that plait shares with NumPy, and memory that a copy must not keep."""

import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.arrays import assert_same, normal

import plait
import plait.numpy as xp
from plait import PlaitError
from plait.frontend.lazy import summaries

VIEWS = [
    lambda m, a: m.asarray(a, copy=False),
    lambda m, a: m.asarray(a[::2, ::-3], copy=False),
    lambda m, a: m.asarray(a.T, copy=False).reshape(-1),
    lambda m, a: m.from_dlpack(a, copy=False)[1:, 2],
    lambda m, a: m.ravel(a),
    lambda m, a: m.ravel(a.T),
    lambda m, a: m.reshape(a, (4, 9)).T,
    lambda m, a: m.flip(m.swapaxes(a, 0, 1)),
    lambda m, a: m.squeeze(m.expand_dims(a, 1)),
    lambda m, a: m.split(a, 2)[1],
    lambda m, a: m.atleast_3d(a),
    lambda m, a: m.ascontiguousarray(a),
    lambda m, a: m.real(a),
    lambda m, a: m.einsum("ii->i", a),
    lambda m, a: m.einsum("ji", a),
    lambda m, a: m.asarray(a, copy=False).flat,
]


@pytest.mark.parametrize("make", VIEWS)
def test_a_view_of_a_numpy_array_aliases_it(make):
    def program(m):
        a = normal(6, 6)
        x = make(m, a)
        before = x[:] * 2
        x[0] = 7
        kept = x.copy()
        a += 1
        x[[1, 2]] = x[[2, 1]]
        x[x[:] > 1] = -1
        x[1:] += x[:-1]
        return m.array(a), x[:], before, kept

    assert_same(program(xp), program(np))


def test_borrowing_respects_read_only_memory_and_reads_it_in_place():
    a = normal(5)
    a.flags.writeable = False
    x = xp.asarray(a, copy=False)
    assert x.node.value.ctypes.data == a.ctypes.data
    with pytest.raises(PlaitError, match="read-only"):
        x[0] = 1
    with pytest.raises(PlaitError, match="needs no copy"):
        xp.asarray(a, xp.float32, copy=False)


def test_a_traced_function_cannot_write_to_borrowed_memory():
    with pytest.raises(PlaitError, match="shares memory"):
        plait.jit(lambda x: xp.ravel(np.zeros(3)).fill(x))(1.0)


@pytest.mark.parametrize("size", [4, 5000])
@pytest.mark.parametrize(
    ("source", "target"),
    [("f4", "u4"), ("f8", "u1"), ("u1", "i4"), ("c16", "f8"), ("f4", "c8"), ("?", "u1")],
)
def test_a_view_of_bits_is_written_through(source, target, size):
    def program(x):
        x = x * x
        bits = x[1:].view(target)
        bits[...] = bits[::-1, ::-1].copy()
        bits[0, 0] = 1
        return x, bits

    data = (np.arange(3 * size).reshape(3, size) % 5).astype(source)
    for run in (program, plait.jit(program)):
        assert_same(run(xp.asarray(data)), program(data))


def test_a_view_of_another_width_needs_a_contiguous_last_axis():
    with pytest.raises(PlaitError, match="contiguous"):
        xp.ones((4, 4)).T.view("f4")


@pytest.mark.parametrize("subscripts", ["iii->i", "iji->ji", "...ii->...i", "ijk->kji"])
@pytest.mark.parametrize("side", [3, 20])
def test_einsum_gives_a_writable_view_if_it_sums_nothing(subscripts, side):
    def program(m, x):
        x = x + 1
        m.einsum(subscripts, x)[1:] *= -2
        return x

    data = normal(side, side, side)
    assert_same(program(xp, xp.asarray(data)), program(np, data))
    assert_same(plait.jit(lambda x: program(xp, x))(data), program(np, data))


@pytest.mark.parametrize(
    "write",
    [
        lambda x, mask, value: x.__setitem__(mask, value),
        lambda x, mask, value: xp.copyto(x, value, where=mask),
        lambda x, mask, value: xp.add(x, 1, out=x, where=mask),
        lambda x, mask, value: xp.add.at(x, np.flatnonzero(mask), 1),
    ],
)
def test_threads_write_through_separate_masks(write):
    x, interval = xp.zeros(400), sys.getswitchinterval()

    def fill(k):
        for value in range(1, 31):
            write(x, np.arange(400) % 4 == k, value)

    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(fill, range(4)))
    finally:
        sys.setswitchinterval(interval)
    assert_same(x, np.full(400, 30.0))


@pytest.mark.parametrize("is_pending", [False, True])
@pytest.mark.parametrize(
    "keep",
    [
        lambda u: u[:100].copy(),
        lambda u: u[:100].flatten(),
        lambda u: u[::2].astype(xp.float32),
        lambda u: xp.asarray(u, xp.float16),
        lambda u: xp.array(u[:, :200]),
        lambda u: xp.ascontiguousarray(u[::2]),
    ],
)
def test_a_kept_copy_lets_its_source_go(keep, is_pending, monkeypatch):
    monkeypatch.setattr(summaries, "_MOST_BYTES", 1 << 20)
    sources, frames = [], []
    for i in range(12):
        u = xp.asarray(np.full((400, 400), float(i)))
        sources.append(weakref.ref(u.node))
        frames.append(keep(u + 0 if is_pending else u))
    assert sources[0]() is None
    assert [float(frame.max()) for frame in frames] == list(range(12))


@pytest.mark.parametrize("part", [lambda u: u[:90], lambda u: u[::2, ::2]])
def test_a_kept_expression_of_a_small_part_lets_the_rest_go(part, monkeypatch):
    monkeypatch.setattr(summaries, "_MOST_BYTES", 1 << 20)
    sources, frames = [], []
    for i in range(12):
        u = xp.asarray(np.full((400, 400), float(i)))
        sources.append(weakref.ref(u.node))
        frames.append(part(u) * 2)
    assert sources[0]() is None
    assert [float(frame.max()) for frame in frames] == list(range(0, 24, 2))


def test_a_kept_mask_lets_its_source_go(monkeypatch):
    monkeypatch.setattr(summaries, "_MOST_BYTES", 1 << 20)
    sources, masks = [], []
    for i in range(12):
        u = xp.asarray(np.full((400, 400), float(i)))
        sources.append(weakref.ref(u.node))
        masks.append(u > 2)
    assert sources[0]() is None
    assert [bool(mask.all()) for mask in masks] == [i > 2 for i in range(12)]


@pytest.mark.parametrize(
    "view", [lambda m, x: m.diff(x, 0), lambda m, x: m.trim_zeros(x[::-1], "f")]
)
def test_functions_that_give_their_argument_back_give_a_view(view):
    ours, theirs = xp.asarray([0.0, 1, 0, 2, 0, 0]), np.array([0.0, 1, 0, 2, 0, 0])
    for m, x in ((xp, ours), (np, theirs)):
        view(m, x)[...] += 5
    np.testing.assert_array_equal(ours, theirs)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_a_numpy_matrix_never_multiplies_elementwise():
    a = np.array([[1.0, 2], [3, 4]])
    np.testing.assert_array_equal(xp.asarray(a) * np.matrix(a), a @ a)
    with pytest.raises(plait.PlaitError, match="whose \\* would become elementwise"):
        plait.jit(lambda x: x * x)(np.matrix(a))
