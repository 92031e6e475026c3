import itertools
import math
import operator
import pickle

import ml_dtypes
import numpy as np
import pytest
from support.arrays import assert_same, check, check_lazy, normal

import plait
import plait.numpy as xp
from plait import PlaitError

FLOATS = [0.0, -0.0, 0.1, 0.5, -1.0, 1.0, 2.5, -3.5, 7.0, 1e-30, 1e30, np.inf, -np.inf, np.nan]
DTYPES = ["bool", "int8", "uint8", "int32", "int64", "uint64", "float16", "float32", "complex64"]


def pairs(values, dtype):
    return np.array(list(itertools.product(values, repeat=2)), dtype).T.copy()


def integer_edges(dtype):
    limits = np.iinfo(dtype)
    small = [0, 1, 2, 7, limits.bits - 1, limits.bits, 100]
    return [*small, limits.max, *([-1, -7, limits.min] if limits.min else [])]


def applying(names):
    return lambda m, *arrays: [getattr(m, name)(*arrays) for name in names.split()]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_unary_functions_of_floats(dtype):
    names = """abs acos acosh asin asinh atan atanh cbrt ceil cos cosh deg2rad exp exp2 expm1 fabs
        floor isfinite isinf isnan isneginf isposinf log log10 log1p log2 logical_not nan_to_num
        negative positive rad2deg reciprocal rint round sign signbit sin sinh sqrt square tan tanh
        trunc real imag conj angle"""
    check(applying(names), np.array(FLOATS, dtype))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_binary_functions_of_floats(dtype):
    names = """add subtract multiply divide maximum minimum fmax fmin fmod remainder atan2 hypot
        copysign logaddexp nextafter heaviside pow equal not_equal less less_equal greater
        greater_equal logical_and logical_or logical_xor isclose"""
    check(applying(names), *pairs(FLOATS, dtype))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64", "uint64"])
def test_integer_edges_are_numpys(dtype):
    names = """add subtract multiply floor_divide remainder fmod left_shift right_shift bitwise_and
        bitwise_or bitwise_xor maximum minimum less divide"""
    x, y = pairs(integer_edges(dtype), dtype)
    check(applying(names), x, y)
    check(applying("abs negative sign invert square floor round isnan bitwise_count"), x)


def test_complex_functions():
    z = normal(20) + 1j * normal(20, seed=1)
    check(applying("abs angle conj exp log log2 log10 sqrt sign sin real imag isinf round"), z)
    check(applying("add multiply divide pow equal less"), z, z[::-1].copy())


def test_complex_special_values_are_the_standards():
    inf, nan = math.inf, math.nan
    cases = [
        (xp.exp, (inf, nan), (inf, nan)),
        (xp.expm1, (-inf, inf), (-1, 0)),
        (xp.sinh, (inf, inf), (inf, nan)),
        (xp.cosh, (0, inf), (nan, 0)),
        (xp.tanh, (0, nan), (0, nan)),
        (xp.tanh, (30, nan), (nan, nan)),
        (xp.acos, (0, nan), (math.pi / 2, nan)),
        (xp.asinh, (nan, 0), (nan, 0)),
        (xp.atanh, (0, nan), (0, nan)),
    ]
    compiled = plait.jit(lambda z: [case[0](z[i]) for i, case in enumerate(cases)])
    results = compiled(np.array([complex(*given) for _, given, _ in cases]))
    parts = [(complex(z).real, complex(z).imag) for z in results]
    np.testing.assert_array_equal(parts, [wanted for *_, wanted in cases])


def test_zeros_keep_numpys_signs():
    x, y = pairs([0.0, -0.0, 0.3, -0.3, 2.0, -2.0], "float64")

    def signs(m, x, y):
        results = applying("floor_divide remainder copysign")(m, x, y)
        results += applying("sign trunc ceil round negative")(m, x)
        return [m.signbit(r) & ~m.isnan(r) for r in results]

    check(signs, x, y)


def test_floor_division_of_floats_is_exact():
    check(lambda m, x, y: x // y, *pairs([1.0, 0.1, -0.1, 0.0, 7.5, -3.0, 1e20], "float64"))
    got = xp.asarray([math.inf, -1.0]) // xp.asarray([2.0, math.inf])
    assert str(got.tolist()) == "[inf, -0.0]"  # The Array API's answers.


@pytest.mark.parametrize(("dtype", "twos", "tens"), [("float32", 126, 11), ("float64", 1022, 23)])
def test_logarithms_of_exact_powers_are_whole(dtype, twos, tens):
    binary, decimal = np.arange(-twos, twos + 2), np.arange(tens)
    logs = plait.jit(lambda x, y: (xp.log2(x), xp.log10(y)))
    got = logs((2.0**binary).astype(dtype), (10.0**decimal).astype(dtype))
    assert_same(got, (binary.astype(dtype), decimal.astype(dtype)), tolerance=0)


@pytest.mark.parametrize("first", DTYPES)
def test_promotion_is_numpys(first):
    x = np.ones(2, first)
    others = [*(np.ones(2, second) for second in DTYPES), True, 2, 2.5, 2j, np.float32(2)]
    for other, combine in itertools.product(others, [operator.add, operator.truediv]):
        assert combine(xp.asarray(x), other).dtype == combine(x, other).dtype
        assert combine(other, xp.asarray(x)).dtype == combine(other, x).dtype
        assert xp.result_type(xp.asarray(x), other) == np.result_type(x, other)


def test_bfloat16_stays_narrow():
    data = normal(300).astype(ml_dtypes.bfloat16)
    x = xp.asarray(data)
    assert (x * 2.0 + 1).dtype == xp.exp(x).dtype == xp.sum(x).dtype == xp.bfloat16
    assert (x + xp.ones(300, xp.float16)).dtype == xp.float32
    assert float(xp.sum(xp.ones(1000, xp.bfloat16))) == 1000  # Summed in bfloat16, it stops at 256.
    assert_same(x * x, data * data, tolerance=0)


def test_comparisons_are_exact_beyond_a_dtype():
    small = np.array([0, 200], np.uint8)
    check(lambda m, x: [x < 1000, x == -1, x > -(10**30), 256 > x], small)  # noqa: SIM300
    signed, unsigned = np.array([-1, 2**63 - 1, 5]), np.array([2**64 - 1, 2**63, 5], np.uint64)
    check(applying("equal less greater_equal not_equal"), signed, unsigned)
    check(applying("less greater"), unsigned, signed)


def test_scalar_powers():
    exponents = [-3, -2, -1, 0, 1, 2, 3, 5, 8, 11, 0.5, 2.0, 1.7]
    check(lambda m, x: [x**p for p in exponents] + [2**x], np.abs(normal(9, dtype="float32")))
    check(lambda m, x: [x**p for p in (0, 2, 7, 13, 0.5, 2.0)], np.arange(9, dtype=np.int16))
    assert "power" not in str(plait.jit(lambda x: x**2 + x**3).lower(normal(3)))


def test_selection_and_clipping():
    def program(m, x, n):
        return [
            m.where(x > 0, x, 0),
            m.where(n, 1, 2.5),
            m.select([x > 1, x > 0], [n, x], -1),
            m.clip(x, -0.5, n),
            m.clip(n, None, 1000),
            m.round(x * 100, 1),
            m.round(n * 37, -1),
            m.sinc(x),
            divmod(n, 2),
        ]

    check(program, normal(3, 4, dtype="float32"), np.arange(4, dtype=np.int8))


def test_in_place_operators_keep_identity_and_dtype():
    def program(m, x):
        alias = x
        x += np.arange(3.0)
        x **= 2
        m.multiply(x, 3, out=x)
        return alias

    check_lazy(program, normal(2, 3, dtype="float32"))


@pytest.mark.parametrize(
    ("mistake", "kind", "words"),
    [
        (lambda: xp.ones((2, 3)) + xp.ones((4,)), ValueError, r"\(2, 3\) and \(4,\)"),
        (lambda: xp.ones(2) & 1, TypeError, "float64"),
        (lambda: -xp.ones(2, bool), TypeError, "bool"),
        (lambda: xp.ones(2, xp.uint8) + 300, OverflowError, "300"),
        (lambda: xp.arange(3) ** -1, ValueError, "negative"),
        (lambda: operator.iadd(xp.arange(3), 0.5), TypeError, "float64.*int64"),
        (lambda: operator.iadd(xp.ones(3), xp.ones((2, 3))), ValueError, r"\(2, 3\).*\(3,\)"),
        (lambda: xp.sin("a"), TypeError, "numbers"),
    ],
)
def test_mistakes_are_raised_at_once(mistake, kind, words):
    with pytest.raises(kind, match=words) as caught:
        mistake()
    assert isinstance(caught.value, PlaitError)


def test_functions_pickle_by_name():
    for function in (xp.add, xp.less, xp.asin, xp.bitwise_invert):
        assert pickle.loads(pickle.dumps(function)) is function


def test_a_zero_operand_keeps_its_sign():
    x = xp.ones(1)
    assert [math.copysign(1, (x * zero).item()) for zero in (0.0, -0.0)] == [1, -1]
