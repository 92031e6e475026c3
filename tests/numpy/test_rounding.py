"""An array has one value, and for arithmetic, casts and ranges it is NumPy's, bit for bit.

`PLAIT_FUZZ_SEEDS=2000 pytest tests/numpy/test_rounding.py` tries more random programs.
"""

import itertools
import os
import platform

import numpy as np
import pytest
from support.arrays import check, normal
from support.gpus import emulated_gpu
from support.random_arithmetic import THRESHOLDS, Program

import plait
import plait.numpy as xp
from plait.frontend.lazy import programs

SEEDS = range(int(os.environ.get("PLAIT_FUZZ_SEEDS", 3 * len(THRESHOLDS))))
LEVELS = ["avx512", "avx2", "sse"]
DTYPES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", "c16"]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="NumPy's differ by processor")


def assert_same_bits(got, want):
    """Any NaN will do for another."""
    for mine, theirs in zip(got, want, strict=True):
        mine, theirs = np.asarray(mine), np.asarray(theirs)
        np.testing.assert_array_equal(mine, theirs, strict=True)
        if theirs.dtype.kind == "f":
            assert ((np.signbit(mine) == np.signbit(theirs)) | np.isnan(theirs)).all()


def jitted(program):
    return plait.jit(lambda *arrays: program(xp, *arrays))


@pytest.mark.parametrize("seed", SEEDS)
def test_random_arithmetic(seed, use_processor):
    program = Program(seed)
    want = program(np, *program.inputs)
    if seed // len(THRESHOLDS) % 3 == 2:
        use_processor("sse")
    assert_same_bits(jitted(program)(*program.inputs), want)
    # Read one by one, lazy results compute again what they share, and then start to store it.
    assert_same_bits(program(xp, *map(xp.asarray, program.inputs)), want)


@pytest.mark.parametrize("seed", SEEDS[::5])
def test_random_arithmetic_from_a_file(seed):
    program = Program(len(SEEDS) + seed)
    module = plait.parse(str(jitted(program).lower(*program.inputs)))
    assert_same_bits(plait.compile(module, "cpu")(*program.inputs), program(np, *program.inputs))


@pytest.mark.parametrize("seed", [seed for seed in SEEDS[::5] if seed % len(THRESHOLDS) < 8])
def test_random_arithmetic_on_a_gpu(seed, monkeypatch):
    monkeypatch.delenv("PLAIT_CPU", raising=False)  # The emulator needs instructions for halves.
    program = Program(2 * len(SEEDS) + seed)
    with emulated_gpu():
        compiled = plait.compile(jitted(program).lower(*program.inputs), "cuda")
        assert_same_bits(compiled(*program.inputs), program(np, *program.inputs))


@pytest.mark.parametrize("count", [7, 12, 40])
def test_repeated_shuffles_keep_their_indices_in_64_bits(count):
    def shuffled(m, x):
        for _ in range(count):
            x = x.T.reshape(480, 640)
        return x

    check(shuffled, np.arange(480 * 640).reshape(480, 640))


def test_strides_under_padding_keep_their_indices_in_64_bits():
    def thinned(m, x):
        for _ in range(15):
            x = m.pad(x[::1000], (50_000, 49_900)) + 1
        return x

    check(thinned, np.arange(100_000))


def test_a_product_cancels_itself():
    def distances(m, x):
        x = x * 10.0
        return ((x[:, None] - x) ** 2).sum(-1)

    def softmax(m, s):
        e = m.exp(s * 128**-0.5 - (s * 128**-0.5).max(1, keepdims=True))
        return e / e.sum(1, keepdims=True)

    check(distances, normal(200, 3), tolerance=0)
    check(softmax, np.full((64, 128), -1e30, np.float32), tolerance=0)


# Sums


@pytest.mark.parametrize("level", LEVELS)
def test_long_sums_are_as_accurate_as_pairwise_ones(level, use_processor):
    use_processor(level)
    total = plait.jit(xp.sum)
    for size in (700, 5001, 40_000, 10**6):
        # Equal terms are the hardest, since their errors all lean one way.
        arrays = [np.full(size, term, np.float32) for term in np.exp(normal(40))]
        ours, numpys = (
            sum(abs(float(f(x)) / x.sum(dtype=float) - 1) for x in arrays) for f in (total, np.sum)
        )
        assert ours <= 1.25 * numpys


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_sum_over_a_long_axis_and_a_short_one_takes_every_term(level, dtype, use_processor):
    use_processor(level)
    draw = np.random.default_rng(0).integers
    arrays = [draw(0, 4, (20_000, width)).astype(dtype) for width in (2, 3, 4, 5, 7, 9)]
    sums = plait.jit(lambda xs: [(x.sum(), x[::-1, ::-1].sum()) for x in xs])(arrays)
    assert np.array_equal(sums, [(x.sum(), x.sum()) for x in arrays])


@pytest.mark.parametrize("size", [20, 100, 3000, 30_001, 100_000])
def test_a_sum_is_the_same_whether_or_not_its_terms_are_stored(size):
    x = normal(size, dtype="float32")
    terms = plait.jit(lambda x: xp.sin(xp.exp(x)))
    assert plait.jit(lambda x: terms(x).sum())(x) == plait.jit(xp.sum)(terms(x))


@pytest.mark.parametrize("length", [3, 8, 12, 40])
def test_a_sum_that_is_read_in_two_ways_has_one_value(length):
    def gaps(x):
        norms = (x * x).sum(1)
        return xp.diagonal(norms[:, None] - norms), norms[::-1].max() - norms.max()

    assert not any(map(np.any, plait.jit(gaps)(normal(70, length, dtype="float32"))))


@pytest.mark.parametrize("through", [lambda s: s, lambda s: s * 2, lambda s: s[:, None] + [0, 1]])
def test_a_held_sum_is_not_computed_twice(through):
    x = xp.asarray(normal(500, 40))
    held = through((x * x).sum(1))
    float(held.max())
    pending = [held.node]
    for node in pending:
        pending += node.operands
        assert node.value is not None or not node.origin.regroups


def test_a_sum_stays_the_same_once_its_held_product_is_stored():
    x, sums = xp.asarray(normal(50, 999, dtype="float32")), set()
    for _ in range(3):
        product = xp.tanh(x) * x
        sums.add(np.asarray(product.sum(1)).tobytes())
        float(product.max())
    assert len(sums) == 1


@pytest.mark.parametrize(
    "work", [xp.exp, xp.sum, xp.cumsum, lambda x: x @ x, lambda x: x[:7].sum(), lambda x: x / 3]
)
def test_a_result_does_not_change_when_its_graph_is_hot(work, monkeypatch):
    monkeypatch.setattr(programs, "RUNS_BEFORE_COMPILING", 2)
    x = xp.asarray(normal(1001, dtype="float32"))
    assert len({np.asarray(work(x)).tobytes() for _ in range(4)}) == 1


def test_a_function_of_a_constant_is_not_folded_to_other_bits():
    x = normal(200, dtype="float32")
    assert not plait.jit(lambda y: xp.tanh(xp.asarray(x.tolist(), "f4")) - xp.tanh(y))(x).any()


# Complex numbers, casts and ranges


@on_x86
@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_complex_arithmetic(dtype, monkeypatch):
    monkeypatch.delenv("PLAIT_CPU", raising=False)  # NumPy fuses if the real processor can.

    def arithmetic(m, z, w):
        both_ways = z * w, w * z, z * (1.1 + 0.7j), (1.1 + 0.7j) * z, z / w, z / 3, 3 / z
        return *both_ways, z**2, z**-1, m.reciprocal(z), m.round(z, 2), z / (w * 0)

    check(arithmetic, *normal(2, 600, 2).view(complex)[..., 0].astype(dtype), tolerance=0)


def castable(dtype):
    """Halfway cases, and numbers on both sides of each integer's range."""
    powers = [2**n + d for n in (7, 8, 11, 15, 16, 24, 31, 32, 53, 62) for d in (-1, 0, 1, 3)]
    whole = np.array([0, 1, 300, 65520, *powers, *[-n for n in powers], -(2**63)])
    if np.dtype(dtype).kind in "biu":
        return whole.astype(dtype)
    ties = [1 + 2.0**-11 + 2.0**-40, 1 + 2.0**-24, 65519.999, 2.0**-25 + 2.0**-60, 1e-40]
    return np.array([*whole, *ties, -0.0, -0.9, -1.5, 1e19, 2e19, np.inf, -np.inf, np.nan], dtype)


@on_x86
@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
@pytest.mark.parametrize(("level", "source"), list(itertools.product(LEVELS, DTYPES)))
def test_every_cast(level, source, use_processor):
    use_processor(level)
    x = castable(source)
    casts = plait.jit(lambda x: [x.astype(target) for target in DTYPES])
    # One at a time, since NumPy's vector loop differs from its own scalar one beyond uint32.
    singles = [[x[n : n + 1].astype(target) for target in DTYPES] for n in range(len(x))]
    columns = map(np.concat, zip(*singles, strict=True))
    assert_same_bits(casts(np.tile(x, 9)), [np.tile(column, 9) for column in columns])
    for n, want in enumerate(singles):
        assert_same_bits(casts(x[n : n + 1]), want)


RANGES = """
    arange(0.1, 1, 0.1, 'f4'); arange(0.5, 5, 1.5, 'i8'); arange(1, 9, 0.013); arange(9.0, 1, -0.7)
    arange(1e8, 1e8 + 3, 0.013); arange(0, 30, 0.1, 'f2'); arange(2**25, 2**25 + 30, dtype='f4')
    arange(np.float32(0.1), np.float32(9), np.float32(0.1)); arange(5, dtype=complex)
    linspace(-1, 1, 5001); linspace(0, 1, 1); linspace(0, 5e-324, 9); linspace(0, 1j, 9)
    linspace(-5, 7, 50, dtype=int); linspace(np.float32(0.3), 7, 99, False)
    linspace([0, 1], [1, 1], 11); mgrid[1:2:0.1, -1:1:7j]; mgrid[0.3:1.7:50j]; mgrid[0:3.0, 1:4]
    r_[0.3:1.7:50j, 1:2:0.1]
"""


@pytest.mark.parametrize("text", RANGES.strip().replace("\n    ", "; ").split("; "))
def test_ranges(text):
    check(lambda m: eval(f"m.{text}", {"m": m, "np": np}), tolerance=0)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_functions_that_are_only_arithmetic(dtype):
    def functions(m, x, y):
        rows, places = x.reshape(-1, 3), m.cumsum(abs(y))
        return [
            *(x // y, x % y, m.round(x, 2), m.deg2rad(x), m.rad2deg(x), m.polyval(y[:5], x)),
            *(m.gradient(x, 0.3), m.gradient(x, places), m.interp(x, places, y), m.cumsum(x * y)),
            *(m.cross(rows, rows[::-1]), rows.mean(1), rows.std(1), m.quantile(x, [0.1, 0.33])),
        ]

    check(functions, *normal(2, 600, dtype=dtype), tolerance=0)


def test_signs_of_complex_infinities():
    x, y = np.meshgrid(*[[0.0, 1.5, -1.5, np.inf, -np.inf, np.nan]] * 2)
    z = np.stack([x, y], -1).view(complex)[..., 0]
    check(lambda m, z: (m.sign(z).real, m.sign(z).imag), z)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_hypot_is_exact_for_whole_triangles_of_any_size(dtype):
    scales = 2.0 ** np.array([[0], [np.finfo(dtype).maxexp - 9], [np.finfo(dtype).minexp - 9]])
    sides = (np.array([[3, 5, 20, 0], [4, 12, 21, 0]])[:, None] * scales).astype(dtype)
    check(lambda m, x, y: m.hypot(x, y), *sides, tolerance=0)


# Derivatives where the plain formula cancels or overflows


@pytest.mark.parametrize("x", [0.0, 1e-30, 1e-6, 0.15, 0.17, 3.3])
def test_derivatives_of_sinc(x):
    # It is the mean of cos(pi x t) for t from -1 to 1, whose derivatives do not cancel.
    (t, weights), derivative = np.polynomial.legendre.leggauss(40), xp.sinc
    for order in range(4):
        want = (weights * (1j * np.pi * t) ** order * np.exp(1j * np.pi * x * t)).real.sum() / 2
        assert float(derivative(x)) == pytest.approx(want, rel=1e-11, abs=1e-13)
        derivative = plait.grad(derivative)


@pytest.mark.parametrize("x", [np.float32(1e22), np.float32(-1e30), 1e200, np.float32(1e-30)])
def test_derivatives_whose_squares_are_out_of_range(x):
    slopes = [
        (xp.asinh, 1 / np.hypot(1, float(x))),
        (lambda y: xp.atan2(y, x), 0.5 / float(x)),
        (lambda y: xp.hypot(y, x), np.sign(x) * 0.5**0.5),
    ]
    for function, want in slopes:
        assert float(plait.grad(function)(x)) == pytest.approx(want, rel=1e-6, abs=0)
    assert np.isfinite(plait.grad(plait.grad(xp.asinh))(x))
