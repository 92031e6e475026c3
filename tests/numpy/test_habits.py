"""Habits of NumPy scripts, each of which must mean the same once the import is changed."""

import numpy as np
import pytest
from support.arrays import assert_same, normal

import plait
import plait.numpy as xp
from plait import PlaitError

MATRIX = normal(4, 5)
LABELS = np.array([2, 0, 2, 1, 0, 2])


def clock(m, x):
    time, times = 0.0, []
    for row in x:
        time += row.max()
        times.append(time)
    count = m.sum(x > 0)
    count /= 2
    return [*times, count]


def declared_cells(m, x):
    cells = [m.zeros(()), m.asarray(1.0), m.array(x.sum()), x[0, 0, ...]]
    for cell in cells:
        cell += 1
    return [*cells, x]


def tally(m, labels):
    counts = dict.fromkeys(m.unique(labels), 0)
    for label in labels:
        counts[label] += 1
    return [m.asarray([counts[0], counts[1], counts[2], len(set(labels))])]


def copies_and_views(m, x):
    for row in (x[:, 0].ravel(), x[1].ravel(), x.T.ravel("F"), m.ascontiguousarray(x[::2])):
        row += 1
    x.flat[::6] = 0
    return [x]


def shuffled(m, x):
    m.random.default_rng(0).shuffle(x)
    m.random.default_rng(1).shuffle(x, axis=1)
    m.random.RandomState(2).shuffle(x)
    m.random.seed(3)
    m.random.shuffle(x)
    return [x]


def masked(m, x):
    keep = x > -0.5
    reductions = (m.sum, m.prod, m.mean, m.var, m.std, m.all, m.any)
    return [
        *[reduce(x, axis=1, where=keep) for reduce in reductions],
        x.astype(m.float32).mean(where=keep[0] | keep[1]),
        x.max(axis=0, where=~keep, initial=-9),
        x.astype(m.int8).min(where=keep, initial=5),
        m.divide(1, x, out=m.zeros_like(x), where=keep),
        m.exp(x, out=x, where=keep[0]),
    ]


def typed_ufuncs(m, x):
    small = m.full(3, 100, m.int8)
    return [
        m.add(small, small, dtype=m.int32),
        m.add(small, 300, dtype=m.int16),
        m.subtract(x > 0, x < 0, dtype=m.int8),
        m.divide(small, 3, dtype=m.float32),
        m.exp(x, dtype=m.float32),
        m.power(small, 2, dtype=float),
        m.less(x, 0.5, dtype=bool),
        m.abs(x * 1j, dtype=m.float64),
        m.matmul(small, small, dtype=m.int64),
        np.multiply(small, 2, dtype=m.int64),
        np.add(x, 1, out=m.zeros_like(x), where=x > 0),
        m.negative(x, m.zeros_like(x)),
    ]


def outputs(m, x):
    names = "sum prod max min ptp all any mean var std median nansum nanmax nanmean nanstd"
    rows = m.zeros((len(names.split()), 5))
    for name, row in zip(names.split(), rows, strict=True):
        assert getattr(m, name)(x, axis=0, out=row) is row
    return [
        rows,
        m.argmax(x, 1, m.zeros(4, int)),
        m.sum(m.asarray([0.5, 0.7]), out=m.zeros((), int)),
        m.asarray([1e8, 1, -1e8], m.float32).sum(out=m.zeros(())),
        np.cumsum(x, 1, out=m.zeros_like(x)),
        m.percentile(x, 30, 1, m.zeros(4)),
        x.round(1, out=m.zeros_like(x)),
        x.take([1], 0, out=m.zeros((1, 5))),
        x.dot(x.T, out=m.zeros((4, 4))),
    ]


def grids(m, x):
    return [
        m.mgrid[:3, 1:2:4j],
        m.mgrid[5:0:-2],
        *m.ogrid[-2:3, 0:1:0.25],
        m.r_[0, x[0].astype(m.float32), 1.5],
        m.r_[1:4, 0:1:3j],
        m.c_[m.ones(4), x],
        m.fromfunction(lambda i, j: 10 * i + j, (2, 3), dtype=int),
    ]


def insertions(m, x):
    m.put_along_axis(x, m.argsort(x, axis=1)[:, :2], 0, axis=1)
    return [
        m.insert(x, 0, 1, axis=1),
        m.insert(x, -1, [1, 2, 3, 4], axis=1),
        m.insert(x, [1], [[1], [2], [3], [4]], axis=1),
        m.insert(x, 4, x[:2], axis=0),
        m.insert(x, [20, 3, 3], [7, 8, 9]),
        m.insert(x[0], slice(1, 3), 0),
        m.lexsort((x[:, 0], m.round(x[:, 1]), x[:, 2] > 0)),
    ]


def spoilt_taps(m, x):
    taps = [[np.nan, 1, 2], [1, np.nan, 3, np.nan], [1, 2, 3, 4, np.nan]]
    taps += [[np.inf, 1, 2], [1, -np.inf, 3, np.inf]]
    modes = ("full", "same", "valid")
    slid = [m.convolve(x[0], m.asarray(v), mode) for v in taps for mode in modes]
    slid.append(m.convolve(x[0], m.where(x[1] > 0, x[1], np.nan)))
    slid.append(m.convolve(m.where(x[0] > 0, np.inf, x[0]), m.where(x[1] > 0, x[1], -np.inf)))
    return [*slid, m.correlate(m.asarray(taps[0]), x[0], "full")]


def singular_systems(m, x):
    flat = m.diag(m.asarray([1.0, 0.0]))
    return [m.linalg.cond(0 * flat), m.linalg.lstsq(flat, x[0, :2], rcond=-1)[0]]


def keywords(m, x):
    return [
        m.pad(x, pad_width=1),
        m.sum(x, axis=0, initial=2),
        m.prod(x, initial=2),
        m.clip(x, a_min=0, a_max=None),
        m.percentile(x, q=30),
        m.repeat(x, repeats=2),
        m.tile(x, reps=2),
        m.take(x, indices=[1]),
        m.moveaxis(x, source=0, destination=1),
        m.arange(start=1, stop=4),
        *m.linspace(start=0, stop=1, num=5, retstep=True),
    ]


def left_to_numpy(m, x):
    return [
        m.polyfit(x[0], x[1], 2, w=abs(x[2])),
        *m.histogram2d(x[0], x[1], bins=2),
        m.block([[x, x], [x, -x]]),
        m.apply_along_axis(lambda row: m.sum(row**2), 0, x),
    ]


HABITS = [clock, declared_cells, copies_and_views, shuffled, masked, grids, insertions]
HABITS += [typed_ufuncs, outputs, spoilt_taps]


@pytest.mark.parametrize("habit", [*HABITS, keywords, singular_systems, left_to_numpy, tally])
def test_a_habit_means_the_same(habit):
    data = LABELS if habit is tally else MATRIX
    for got, want in zip(habit(xp, xp.asarray(data)), habit(np, data.copy()), strict=True):
        assert type(got) is xp.Array
        assert_same(got, want)


@pytest.mark.parametrize("habit", [clock, declared_cells, masked, grids, insertions, spoilt_taps])
def test_a_habit_can_be_traced(habit):
    results = plait.jit(lambda x: habit(xp, x))(MATRIX.copy())
    for got, want in zip(results, habit(np, MATRIX.copy()), strict=True):
        assert_same(got, want)


def test_a_shift_can_be_traced():
    roll = plait.jit(lambda x, shift: (xp.roll(x, shift), xp.roll(x, (1, shift), (0, 1))))
    for shift in (0, 3, -27):
        flat, both = roll(MATRIX, shift)
        assert_same(flat, np.roll(MATRIX, shift))
        assert_same(both, np.roll(MATRIX, (1, shift), (0, 1)))


@pytest.mark.parametrize(
    ("mistake", "kind"),
    [
        (lambda x: x.max(where=x > 0), ValueError),
        (lambda x: x.sum(where=[True, False]), ValueError),
        (lambda x: x.sum(axis=0, out=xp.zeros((2, 5))), ValueError),
        (lambda x: x.sum(out=0.0), TypeError),
        (lambda x: xp.add(x, 1, dtype=int), TypeError),
        (lambda x: xp.sin(x > 0, dtype=int), TypeError),
        (lambda x: x[[[0], [1, 2]]], ValueError),
        (lambda x: xp.histogram(x, 2.5), TypeError),
        (lambda x: xp.rot90(x, 1, (0,)), ValueError),
        (lambda x: xp.tensordot(x, x, ([0],)), ValueError),
        (lambda x: xp.vstack(3), TypeError),
        (lambda x: xp.arange(10**400), ValueError),
        (lambda x: xp.zeros((1,) * 70), ValueError),
        (lambda x: xp.fft.fftn(x, 3), TypeError),
        (lambda x: xp.interp(x, x[0], x[1], period=0), ValueError),
        (lambda x: xp.insert(x, 21, 0), IndexError),
        (lambda x: xp.lexsort((x[0], x[:, 0])), ValueError),
        (lambda x: xp.polyfit(x[0], x[:, 0], 1), TypeError),
        (lambda x: plait.jit(xp.unwrap)(x), TypeError),
        (lambda x: x.T.flat.fill(0), ValueError),
    ],
)
def test_mistakes_are_plait_errors(mistake, kind):
    with pytest.raises(kind) as caught:
        mistake(xp.asarray(MATRIX))
    assert isinstance(caught.value, PlaitError)
