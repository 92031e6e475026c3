import numpy as np
import pytest

from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.interp import interpret
from plait.ir import Function, Module, TensorType, verify
from plait.ir.types import I32
from plait.opt.unroll import unroll_short_loops


def counted_loop(start, stop, step, change):
    b = TensorBuilder()

    def main(x):
        return b.while_loop(
            [b.scalar(start, I32), x],
            lambda i, _: b.compare("LT", i, stop),
            lambda i, x: [b.add(i, step), change(b, x)],
        )

    return Module({"main": Function("main", b.region([TensorType((100,), I32)], main))})


def triple(b, x):
    return b.multiply(x, 3)


@pytest.mark.parametrize(
    ("bounds", "change", "remains"),
    [
        ((2, 11, 2), triple, False),
        ((0, 5000, 1), triple, True),
        ((0, 3, 1), lambda b, x: b.reverse(x, [0]), True),
    ],
)
def test_only_short_elementwise_loops_are_unrolled(bounds, change, remains):
    before = counted_loop(*bounds, change)
    after = unroll_short_loops(before)
    verify(after)
    assert any(op.kind is hlo.WHILE for op in after.walk()) == remains
    x = np.arange(100, dtype=np.int32)
    np.testing.assert_equal(*(interpret(m, m.entry(), [x]) for m in (before, after)))
