import pytest

from plait.dialects.bits.layout import join, split
from plait.ir import TOKEN, ArrayType, BitsType, TupleType


@pytest.mark.parametrize(
    ("type", "elements", "number"),
    [
        (ArrayType(BitsType(4), 3), [1, 2, 0], 0x021),
        (TupleType((BitsType(4), TOKEN, BitsType(0), BitsType(8))), [1, 0, 0, 2], 0x102),
        (ArrayType(BitsType(0), 2), [0, 0], 0),
        (TupleType(()), [], 0),
    ],
)
def test_arrays_start_at_the_bottom_and_tuples_at_the_top(type, elements, number):
    assert join(elements, type) == number
    assert split(number, type) == elements


def test_a_long_array_lies_as_little_endian_bytes_do():
    data = bytes(range(256)) * 512
    type, number = ArrayType(BitsType(8), len(data)), int.from_bytes(data, "little")
    assert join(data, type) == number
    assert bytes(split(number, type)) == data
