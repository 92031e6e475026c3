"""The corners of XLS's semantics, on the interpreter and in generated code."""

import pytest
from support.circuits import function_of

import plait
from plait.dialects import bits
from plait.interp.bits import SEMANTICS

CORNERS = [
    ("bits[8] = udiv(x, y)", 7, 0, 255),
    ("bits[8] = umod(x, y)", 7, 0, 0),
    ("bits[8] = sdiv(x, y)", 7, 0, 127),
    ("bits[8] = sdiv(x, y)", -7, 0, 128),
    ("bits[8] = sdiv(x, y)", -128, -1, 128),
    ("bits[8] = smod(x, y)", -7, 2, 255),
    ("bits[8] = shra(x, y)", -2, 200, 255),
    ("bits[8] = shll(x, y)", 1, 8, 0),
    ("bits[3] = encode(x)", 0b101000, 0, 7),
    ("bits[9] = one_hot(x, lsb_prio=false)", 0, 0, 256),
    ("bits[8] = bit_slice_update(x, y, x)", 0x0F, 6, 0xCF),
    ("bits[8] = sel(x, cases=[x], default=y)", 200, 9, 9),
]


@pytest.mark.parametrize("backend", ["interpreter", "cpu"])
@pytest.mark.parametrize(("op", "x", "y", "wanted"), CORNERS)
def test_corner(op, x, y, wanted, backend):
    module = function_of("x: bits[8], y: bits[8]", f"z: {op}")
    result = plait.evaluate(module, [str(x), str(y)], backend=backend)
    assert result == f"{op.split()[0]}:{wanted:#x}"


def test_only_calls_have_no_row_in_the_table():
    assert set(bits.OPS.values()) - set(SEMANTICS) == set(bits.CALLS)
