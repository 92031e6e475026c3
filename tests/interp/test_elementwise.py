"""The edges that the programs judged by XLA do not reach."""

import ml_dtypes
import numpy as np
import pytest
from support.evaluation import apply

from plait.dialects import chlo
from plait.dialects import stablehlo as hlo
from plait.ir import TensorType
from plait.ir.types import ELEMENTS, U8

pytestmark = pytest.mark.filterwarnings("error")

# On Python's integers, given the width.
MEANINGS = {
    hlo.ADD: lambda x, y, n: x + y,
    hlo.MULTIPLY: lambda x, y, n: x * y,
    hlo.DIVIDE: lambda x, y, n: int(x / y) if y else -1,
    hlo.REMAINDER: lambda x, y, n: x - y * int(x / y) if y else x,
    hlo.POWER: lambda x, y, n: x ** abs(y) if y >= 0 or abs(x) == 1 else 0,
    hlo.MAXIMUM: lambda x, y, n: max(x, y),
    hlo.SHIFT_LEFT: lambda x, y, n: x << y % 2**n,
    hlo.SHIFT_RIGHT_LOGICAL: lambda x, y, n: x % 2**n >> y % 2**n,
    hlo.SHIFT_RIGHT_ARITHMETIC: lambda x, y, n: (x + 2**n // 2) % 2**n - 2**n // 2 >> y % 2**n,
    chlo.MULHI: lambda x, y, n: x * y >> n,
}


@pytest.mark.parametrize("name", ["i2", "ui2", "i4", "ui4"])
def test_every_pair_of_small_integers(name):
    element = ELEMENTS[name]
    limits, width = ml_dtypes.iinfo(element.dtype), element.bits
    values = range(limits.min, limits.max + 1)
    pairs = [(x, y) for x in values for y in values]
    for kind, meaning in MEANINGS.items():
        result = apply(kind, *np.array(pairs).T.astype(element.dtype))
        wrapped = [(meaning(x, y, width) - limits.min) % 2**width + limits.min for x, y in pairs]
        assert result.dtype == element.dtype and result.tolist() == wrapped, kind
    zeros = apply(hlo.COUNT_LEADING_ZEROS, np.array(values).astype(element.dtype))
    expected = [width - (x % 2**width).bit_length() for x in values]
    assert [count % 2**width for count in zeros.tolist()] == expected


@pytest.mark.parametrize("name", ["i4", "ui4", "i64", "ui64"])
def test_floats_saturate_to_integers(name):
    type = TensorType((5,), ELEMENTS[name])
    limits = ml_dtypes.iinfo(type.element.dtype)
    result = apply(hlo.CONVERT, [-1e30, 1e30, np.nan, 2.9, -0.9], type=type)
    assert result.tolist() == [limits.min, limits.max, 0, 2, 0]


def test_bit_casts_pack_the_lowest_part_first():
    nibbles = np.array([[1, -2]], ml_dtypes.int4)
    packed = apply(hlo.BITCAST_CONVERT, nibbles, type=TensorType((1,), U8))
    assert packed.tolist() == [0xE1]
    unpacked = apply(hlo.BITCAST_CONVERT, packed, type=TensorType((1, 2), ELEMENTS["i4"]))
    assert unpacked.tolist() == [[1, -2]]


def test_negative_zero_is_the_smaller():
    zeros = np.array([0.0, -0.0])
    assert not np.signbit(apply(hlo.MAXIMUM, zeros, -zeros)).any()
    assert np.signbit(apply(hlo.MINIMUM, zeros, -zeros)).all()


@pytest.mark.parametrize("name", ["f8E5M2", "bf16", "f16", "f64"])
def test_total_order(name):
    x = np.array([-np.nan, -np.inf, -1, -0.0, 0, 1, np.inf, np.nan]).astype(ELEMENTS[name].dtype)
    less = apply(hlo.COMPARE, x[:-1], x[1:], comparison_direction="LT", compare_type="TOTALORDER")
    assert less.all()


def test_a_power_of_one_half_is_not_a_square_root():
    assert apply(hlo.POWER, -np.inf, 0.5) == np.inf


def test_logistic_keeps_tiny_results():
    assert apply(hlo.LOGISTIC, [-720.0, 720.0]).tolist() == [np.exp(-720.0), 1]


def test_zeta_at_its_poles():
    np.testing.assert_array_equal(apply(chlo.ZETA, [2.0, 3.0], [-1.0, -1.0]), [np.inf, np.nan])


def test_special_functions_beside_zero():
    assert apply(chlo.LGAMMA, [1e-310, -1e-310]) == pytest.approx(713.8013788281542)
    assert np.signbit(apply(chlo.ERF_INV, [-0.0, 0.0])).tolist() == [True, False]
