"""The bounds that docs/accuracy.md promises."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from mpmath import mp
from support.lanes import run

from plait.dialects import chlo
from plait.dialects import stablehlo as hlo

BENCHMARK = runpy.run_path(str(Path(__file__).parents[4] / "benchmarks" / "accuracy.py"))
OPS = hlo.OPS | chlo.OPS


@pytest.mark.parametrize("level", ["", "avx2"], ids=["host", "avx2"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", BENCHMARK["FUNCTIONS"])
def test_within_three_units(name, dtype, level, use_processor):
    use_processor(level)
    error, where = BENCHMARK["worst_error"](
        name, dtype, 16_000, lambda op, *arrays: run(OPS[op], *arrays, lanes=8)
    )
    assert 0.3 < error <= 3, where


def test_angles_closest_to_a_quarter_turn():
    x = np.array([6381956970095103 * 2.0**797, np.pi / 2, 45.553093477052, 5920787228742393.0 / 64])
    with mp.workprec(100):
        want = [float(mp.cos(angle)) for angle in x]
    np.testing.assert_allclose(run(hlo.COSINE, x), want, rtol=5e-16)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_results_that_a_float_can_hold_are_exact(dtype):
    def apply(kind, *lists):
        return run(kind, *(np.array(numbers, dtype) for numbers in lists)).tolist()

    assert apply(hlo.POWER, [10, 2, 9, -3, 7], [2, -3, 0.5, 5, 1]) == [100, 0.125, 3, -243, 7]
    assert apply(hlo.CBRT, [27, -8, 1000]) == [3, -2, 10]
    assert apply(hlo.RSQRT, [1, 4, 0.0625]) == [1, 0.5, 4]
    assert apply(hlo.EXPONENTIAL, [0]) == apply(hlo.COSINE, [0]) == apply(chlo.ERFC, [0]) == [1]
    assert apply(hlo.TANH, [50]) == apply(chlo.ERF, [50]) == apply(hlo.LOGISTIC, [50]) == [1]
    assert apply(hlo.LOG, [1]) == apply(chlo.ACOS, [1]) == apply(chlo.ACOSH, [1]) == [0]
    assert apply(chlo.LGAMMA, [1, 2]) == [0, 0]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("kind", "exact", "zeros"),
    [
        (chlo.LGAMMA, lambda x: mp.log(abs(mp.gamma(x))), [-2.4570247382208, -4.0393618397405]),
        (chlo.DIGAMMA, mp.digamma, [-0.50408300826446, -1.5734984731624, -25.756275]),
    ],
    ids=["lgamma", "digamma"],
)
def test_gamma_functions_of_negative_numbers(kind, exact, zeros, dtype):
    rng = np.random.default_rng(0)
    x = np.array([*zeros, *rng.uniform(-20, 0, 200), *-(2 ** rng.uniform(-70, 20, 100))], dtype)
    x = x[x != np.round(x)]
    with mp.workprec(120):
        for point, got in zip(map(mp.mpf, x.tolist()), run(kind, x).tolist(), strict=True):
            want = exact(point)
            scale = abs(want) if dtype is np.float32 else max(abs(want), abs(exact(1 - point)), 1)
            assert abs(got - want) <= 4 * np.spacing(dtype(scale)), point
