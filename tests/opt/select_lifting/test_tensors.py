import numpy as np
import pytest

import plait
from plait.dialects import stablehlo as hlo
from plait.ir import verify
from plait.opt.select_lifting import lift_selects

T = "tensor<4xf32>"


def choice(first, second, returned="%y"):
    return plait.parse(f"""
    func.func @main(%p: tensor<4xi1>, %x: {T}, %a: {T}, %b: {T}) -> ({T}, {T}) {{
      %two = stablehlo.constant dense<2.0> : {T}
      %0 = stablehlo.{first} : {T}
      %1 = stablehlo.{second} : {T}
      %y = stablehlo.select %p, %0, %1 : tensor<4xi1>, {T}
      return %y, {returned} : {T}, {T}
    }}""")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("exponential %a", "exponential %b"),
        ("divide %a, %x", "divide %b, %x"),
        ("add %a, %x", "add %x, %b"),
    ],
)
def test_one_op_does_the_work_of_two(first, second):
    module = choice(first, second)
    result = lift_selects(module)
    verify(result)
    assert [op.kind is hlo.SELECT for op in result.walk()] == [True, False]
    x, a, b = np.array([[0, -1, np.inf, 2], [-0.0, np.nan, 1, 2], [5, 6, np.inf, 0]], np.float32)
    arguments = np.array([True, False, False, True]), x, a, b
    before, after = (plait.compile(m, "interpreter")(*arguments) for m in (module, result))
    np.testing.assert_array_equal(after, before)


@pytest.mark.parametrize(
    ("module", "reasons"),
    [
        (lambda: choice("tanh %a", "tanh %b", "%0"), ["the arms have other users"]),
        (
            lambda: choice("power %x, %two", "power %x, %a"),
            ["the op is cheaper with a constant operand"],
        ),
        (lambda: choice("subtract %a, %x", "subtract %x, %b"), []),
    ],
)
def test_what_saves_no_work_is_left(module, reasons):
    module, log = module(), []
    assert str(lift_selects(module, log)) == str(module)
    assert [decision.reason for decision in log] == reasons
