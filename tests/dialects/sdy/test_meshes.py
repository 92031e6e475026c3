"""The arithmetic of sub-axes, against sets of the bits of a device's number."""

from hypothesis import given
from hypothesis import strategies as st

from plait.dialects.sdy import Axis, merged
from plait.dialects.sdy.meshes import common_prefix, difference, is_prefix, prefix_avoiding

X = Axis("x", 32, 1, 32)
bit_lists = st.lists(st.integers(0, 4), unique=True)


def axes_of(bits):
    return merged(X.between(2**bit, 2 ** (bit + 1)) for bit in bits)


def bits_of(axes):
    return [b for a in axes for b in range(a.pre_size.bit_length() - 1, a.end.bit_length() - 1)]


@given(bit_lists)
def test_merging_keeps_the_bits(bits):
    assert bits_of(axes_of(bits)) == bits


@given(bit_lists, bit_lists)
def test_difference_and_avoidance(first, second):
    assert bits_of(difference(axes_of(first), axes_of(second))) == [
        bit for bit in first if bit not in second
    ]
    end = next((i for i, bit in enumerate(first) if bit in second), None)
    assert bits_of(prefix_avoiding(axes_of(first), axes_of(second))) == first[:end]


@given(bit_lists, st.integers(0, 5), bit_lists)
def test_prefixes(first, length, tail):
    second = list(dict.fromkeys(first[:length] + tail))
    shared = max(n for n in range(min(len(first), len(second)) + 1) if first[:n] == second[:n])
    assert bits_of(common_prefix(axes_of(first), axes_of(second))) == first[:shared]
    assert is_prefix(axes_of(first), axes_of(second)) == (shared == len(first))


def test_two_ways_of_cutting_an_axis_cannot_coexist():
    six = Axis("x", 6, 1, 6)
    assert six.between(1, 2).can_coexist(six.between(2, 6))
    assert not six.between(1, 2).can_coexist(six.between(3, 6))
