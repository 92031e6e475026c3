"""Each row is a program that means the same in NumPy and in plait.numpy."""

import numpy as np
import pytest
from support.arrays import assert_same, check, check_lazy, normal

import plait
import plait.numpy as xp
from plait import PlaitError

CUBE, MATRIX, VECTOR = normal(3, 4, 5), normal(4, 5), normal(5)
WHOLE = np.array([[3, 1, 4, 1, 5], [9, 2, 6, 5, 3]], np.int16)
HOLES = np.array([[1.0, np.nan, -2.0, 0.0], [np.nan] * 4, [-0.0, np.inf, 3.0, 3.0]])
PAD_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")

# fmt: off
PROGRAMS = {
    "ranges": (lambda m: [
        m.arange(5), m.arange(9, 0, -2), m.arange(0.5, 2, 0.25), m.arange(3, 3),
        m.arange(9, 1, -3, dtype=m.uint8), m.linspace(0, 1, 7), m.linspace(2, 3, 4, False),
        m.linspace(0, 1, 1), m.linspace(-5, 5, 4, dtype=m.int32), m.logspace(0, 2, 3),
    ],),
    "filled": (lambda m, x: [
        m.zeros((2, 3), m.int8), m.ones(3), m.full((2,), 7), m.full((2, 5), x[0]), m.zeros(()),
        m.ones_like(x, dtype=bool), m.full_like(x, 2.9), m.eye(3, 4, k=1), m.identity(2),
        m.tri(3, k=-1), m.tril(x, 1), m.triu(x), m.meshgrid(x[0], x[:, 0]), m.indices((2, 3)),
        m.diag(x), m.diag(x[0], -2), m.diag(x[0], 1), m.array([[x[0, 0], 1.5], x[:, 1]]),
    ], WHOLE),
    "views": (lambda m, x: [
        x.reshape(-1, 6), x.T, x.mT, x.transpose(1, 0, 2), m.moveaxis(x, (0, 1), (-1, 0)),
        m.swapaxes(x, 0, 2), m.expand_dims(x, (0, -1)), m.squeeze(x[:1, :, :1]), x.ravel("F"),
        m.flip(x), m.fliplr(x), m.rot90(x, 3), m.broadcast_to(x[:, :1], (2, 3, 7, 5)),
        m.unstack(x, axis=1), m.split(x, 2, 1), m.array_split(x, 3, 2), m.split(x, [1, 9], -1),
        m.atleast_3d(x[0, 0]), m.diagonal(x, 1, 2, 0), m.diagonal(x, -9),
    ], CUBE),
    "joining": (lambda m, x, n: [
        m.concatenate([x, n, x[:0]]), m.concatenate([x, n], axis=None), m.stack([x, -x], -1),
        m.vstack([x, x[0]]), m.hstack([n[0], x[1]]), m.dstack([x, x]), m.column_stack([x[:, 0], x]),
        m.append(n, 2), m.roll(x, 7), m.roll(x, (1, -2), (0, 1)), m.tile(n, (2, 1, 3)),
        m.repeat(x, 2), m.repeat(n, [0, 3], axis=0), m.delete(x, [0, -1], 1),
    ], MATRIX, WHOLE),
    "padding": (lambda m, x: [
        *[m.pad(x, ((1, 0), (2, 3)), mode) for mode in PAD_MODES],
        *[m.pad(x, (7, 11), mode) for mode in PAD_MODES[2:]],
        m.pad(x, 1, constant_values=((1, 2), (3, 4))),
    ], WHOLE),
    "reductions": (lambda m, x, n: [
        x.sum(), x.sum((0, -1), keepdims=True), x.sum(()), n.sum(0), (n > 2).sum(), n.prod(1),
        x.max(1), n.min(), m.max(x[:0], 0, initial=1), m.ptp(x, 2), x.mean(0), n.mean(),
        x.var(1, ddof=1), n.std(), (x > 0).any(2), n.all(), m.count_nonzero(n - 1, axis=1),
        x.argmax(), n.argmin(1), m.argmax(n > 4, axis=1, keepdims=True), x[:0].sum(0),
    ], CUBE, WHOLE),
    "not a number": (lambda m, x: [
        x.max(1), x.argmax(1), x.argmin(1), m.nansum(x, 1), m.nanprod(x[:1]), m.nanmax(x, 1),
        m.nanmin(x, 0), m.nanmean(x, 1), m.nanstd(x[0]), m.sort(x), m.argsort(x, stable=True),
        m.median(x, 1), m.searchsorted(m.sort(x[0]), x), m.searchsorted(m.sort(x[0]), x, "right"),
    ], HOLES),
    "cumulative": (lambda m, x, n: [
        x.cumsum(), m.cumsum(n, 1), m.cumprod(x, 0), m.diff(x, 2), m.diff(n > 3),
        m.cumulative_sum(x, axis=1, include_initial=True), m.diff(n, prepend=n[:, :1], append=0.5),
    ], MATRIX, WHOLE),
    "ufunc methods": (lambda m, x, n: [
        m.add.reduce(x), m.multiply.accumulate(n, 1), m.maximum.accumulate(n, axis=1),
        m.minimum.reduce(x, None), m.subtract.outer(x[0], n), m.less.outer(n, 3),
        m.nanargmax(m.where(x > 1, m.nan, x), 1), m.nanargmin(x), x.view("int64"),
        m.partition(x, 2)[:, 2], m.argpartition(x, 1, 0)[1], x[m.triu_indices(4, 1)],
        x[m.tril_indices(3, 1, 5)],
    ], MATRIX, WHOLE),
    "products": (lambda m, c, a, v: [
        a @ v, v @ a.T, v @ v, c @ a.T, a @ c.mT, c[:, None] @ c.mT, m.dot(c, a.T), m.dot(v, 2),
        m.inner(a, c), m.outer(v, a), m.vdot(a, a), m.vecdot(c, a), m.tensordot(c, a),
        m.tensordot(c, a, ([1], [0])), m.kron(a, v), m.cross(a[:, :3], v[:3]), m.trace(c, 1),
        (a > 0) @ (a.T < 0), a[:, :0] @ a.T[:0],
    ], CUBE, MATRIX, VECTOR),
    "einsum": (lambda m, c, a, v: [
        m.einsum("ij,kj", a, a), m.einsum("bij,ij,j->b", c, a, v), m.einsum("ii", a[:, :4]),
        m.einsum("...ij,...kj->...ik", c, a), m.einsum("iji->ji", c[:, :, :3]), m.einsum("ba", a),
        m.einsum("bij,bij->bi", c, c[:1]), m.einsum("i, j -> ji", v, a[:, 0]),
        m.einsum("i...,->...", c, 2.0),
    ], CUBE, MATRIX, VECTOR),
    "searching": (lambda m, x, n: [
        m.sort(n, 0), m.sort(x, None), m.argsort(n, kind="stable"), m.sort(x + 1j * x[::-1]),
        m.searchsorted(m.sort(n[0]), n, "right"), m.searchsorted(n[0, :0], 3), m.isin(n, [1, 6]),
        m.isin(n, m.arange(1, 99, 2), invert=True), m.digitize(x, [1, 0, -1]),
        m.take(x, n), m.take(x, n, 0, mode="wrap"), m.take_along_axis(x, m.argsort(x, 0), 0),
        m.unravel_index(n, (2, 5)), x[m.ix_([0, 2], [4, 1])],
    ], MATRIX, WHOLE),
    "statistics": (lambda m, x, n: [
        m.median(x), m.median(n, 0, keepdims=True), m.quantile(x, [0, 0.3, 1], (0, 2)),
        *[m.quantile(n, 0.4, method=way) for way in ("lower", "higher", "nearest", "midpoint")],
        m.percentile(x, 90, 1), m.average(x, 2, n[0]), m.cov(x[0]), m.corrcoef(x[0, 0], x[1, 0]),
        m.histogram(n, 4), m.histogram(x, [-1, 0, 0.5, 2], density=True),
        m.histogram(x, 5, (-1, 1), weights=x * x),
    ], CUBE, WHOLE),
    "signals": (lambda m, x, v: [
        *[f(a, b, mode) for f in (m.convolve, m.correlate) for mode in ("full", "same", "valid")
          for a, b in ((v, v[:4]), (v[:2], v))],
        m.interp(x, m.sort(v), v), m.interp(v, m.sort(v), v * v, -1, 1), m.interp(x, v[:1], v[:1]),
        m.interp(x * 5, v, v, period=3), m.gradient(x), m.gradient(v, m.cumsum(v * v)),
        m.trapezoid(x, v), m.trapezoid(x, dx=2, axis=0), m.polyval(v, x),
        m.polyval(m.ones(9, m.uint8), 2),
    ], MATRIX, VECTOR),
    "fourier": (lambda m, x: [
        m.fft.fft(x), m.fft.ifft(x, 7, 0, "ortho"), m.fft.rfft(x, 3), m.fft.irfft(x + 1j),
        m.fft.hfft(x, norm="forward"), m.fft.ihfft(x), m.fft.fft2(x), m.fft.rfftn(x),
        m.fft.irfftn(x, (2, 5), (0, 1)), m.fft.ifftn(x.astype("float32"), axes=(2, 0)),
        m.fft.fftfreq(5, 0.1), m.fft.rfftfreq(6), m.fft.fftshift(x), m.fft.ifftshift(x, 2),
    ], CUBE),
}
DATA_DEPENDENT = {
    "nonzero": lambda m, n: [m.nonzero(n > 3), m.where(n > 8), m.argwhere(n == 1)],
    "mask": lambda m, n: n[n > 3],
    "unique": lambda m, n: [m.unique(n, return_counts=True), m.unique(n, axis=1), m.unique_all(n)],
    "sets": lambda m, n: [f(n[0], n[1]) for f in (m.union1d, m.intersect1d, m.setdiff1d)],
    "bincount": lambda m, n: [m.bincount(n[0]), m.bincount(n[1], n[0], 12)],
    "repeat": lambda m, n: m.repeat(n[0], n[1]),
}
MISTAKES = [
    (lambda x: x.reshape(3, -1), ValueError, r"\(4, 5\).*\(3, -1\)"),
    (lambda x: x @ x, ValueError, r"\(4, 5\) and \(4, 5\)"),
    (lambda x: xp.concat([x, x.T]), ValueError, r"\(4, 5\) and \(5, 4\)"),
    (lambda x: xp.stack([x, x[0]]), ValueError, r"\(4, 5\) and \(5,\)"),
    (lambda x: xp.broadcast_to(x, (5, 5)), ValueError, r"\(4, 5\).*\(5, 5\)"),
    (lambda x: xp.einsum("ij,jk", x, x), ValueError, r"\(4, 5\) and \(4, 5\)"),
    (lambda x: x.sum(2), np.exceptions.AxisError, "axis 2"),
    (lambda x: x.sum((0, -2)), ValueError, "repeated"),
    (lambda x: x.sum(0.5), TypeError, "integer"),
    (lambda x: x[:0].max(), ValueError, "empty"),
    (lambda x: x[:0].argmin(0), ValueError, "empty"),
    (lambda x: xp.zeros(-1), ValueError, "negative"),
    (lambda x: xp.zeros((2**40, 2**40)), ValueError, "too big"),
    (lambda x: xp.zeros(2, "U3"), TypeError, "U3"),
    (lambda x: xp.asarray([[1], [1, 2]]), ValueError, "inhomogeneous"),
    (lambda x: xp.arange(0, 1, 0), ValueError, "steps of 0"),
    (lambda x: xp.quantile(x, 2), ValueError, "between"),
    (lambda x: xp.pad(x, -1), ValueError, "negative"),
    (lambda x: xp.split(x, 3), ValueError, "equal"),
    (lambda x: xp.top_k(x, 6), ValueError, "6"),
    (lambda x: xp.fft.fft(x, 0), ValueError, "one point"),
    (lambda x: xp.ones(1, device="gpu"), ValueError, "gpu"),
    (lambda x: bool(x), ValueError, "ambiguous"),
    (lambda x: float(x), TypeError, r"\(4, 5\)"),
]
# fmt: on


@pytest.mark.filterwarnings("ignore:All-NaN", "ignore:Mean of empty")
@pytest.mark.parametrize("name", PROGRAMS)
def test_gives_numpys_results(name):
    check(*PROGRAMS[name])


@pytest.mark.parametrize("name", DATA_DEPENDENT)
def test_a_shape_that_depends_on_values_needs_them(name):
    program = DATA_DEPENDENT[name]
    check_lazy(program, WHOLE)
    with pytest.raises(PlaitError, match="depends on the values"):
        plait.jit(lambda n: program(xp, n))(WHOLE)


@pytest.mark.parametrize(("mistake", "kind", "words"), MISTAKES)
def test_mistakes_are_raised_at_once(mistake, kind, words):
    with pytest.raises(kind, match=words) as caught:
        mistake(xp.asarray(MATRIX))
    assert isinstance(caught.value, PlaitError)


def test_top_k_and_descending_sorts_are_stable():
    x = xp.asarray(WHOLE)
    order = np.argsort(-WHOLE, stable=True)
    assert_same(xp.argsort(x, descending=True), order)
    assert_same(xp.top_k(x, 4), (-np.sort(-WHOLE)[:, :4], order[:, :4]))


def test_bincount_with_a_length_can_be_traced():
    counts = plait.jit(lambda n: xp.bincount(n, length=4))(np.array([1, 1, 3, 4, -1]))
    assert counts.tolist() == [0, 2, 0, 1]


def test_every_public_name_exists_once():
    for module in (xp, xp.fft, xp.linalg):
        assert len(set(module.__all__)) == len(module.__all__)
        assert all(hasattr(module, name) for name in module.__all__)
