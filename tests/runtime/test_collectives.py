"""What only hand-written manual computations ask of the collectives."""

import numpy as np
import pytest

import plait

MANUAL = """
sdy.mesh @mesh = <["x"=4]>
func.func @main(%x: tensor<4xi32>) -> tensor<4xi32> {
  %y = sdy.manual_computation(%x) in_shardings=[<@mesh, [{"x"}]>] out_shardings=[<@mesh, [{"x"}]>]
      manual_axes={"x"} (%tile: tensor<1xi32>) {
    COLLECTIVE : (tensor<1xi32>) -> tensor<1xi32>
    sdy.return %made : tensor<1xi32>
  } : (tensor<4xi32>) -> tensor<4xi32>
  return %y : tensor<4xi32>
}"""

DIGITS = """%made = "stablehlo.all_reduce"(%tile) ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    %ten = stablehlo.constant dense<10> : tensor<i32>
    %shifted = stablehlo.multiply %a, %ten : tensor<i32>
    %sum = stablehlo.add %shifted, %b : tensor<i32>
    stablehlo.return %sum : tensor<i32>
  }) {replica_groups = GROUPS}"""
BROADCAST = '%made = "stablehlo.collective_broadcast"(%tile) {replica_groups = GROUPS}'


def run(collective, groups, backend="interpreter"):
    table = f"dense<{groups}> : tensor<{len(groups)}x{len(groups[0])}xi64>"
    module = plait.parse(MANUAL.replace("COLLECTIVE", collective.replace("GROUPS", table)))
    return np.asarray(plait.compile(module, backend)(np.int32([1, 2, 3, 4]))[0]).tolist()


@pytest.mark.parametrize("backend", ["interpreter", "cpu"])
def test_any_region_combines_in_the_order_of_its_group(backend):
    assert run(DIGITS, [[3, 0, 1], [2, -1, -1]], backend) == [412, 412, 3, 412]


def capturing(definition):
    """`DIGITS`, with its ten defined before it."""
    inner = "%ten = stablehlo.constant dense<10> : tensor<i32>"
    return f"%ten = {definition}\n{DIGITS.replace(inner, '')}"


def test_a_region_may_use_an_outer_constant_but_no_other_outer_value():
    constant = capturing("stablehlo.constant dense<10> : tensor<i32>")
    assert run(constant, [[0, 1], [2, 3]], "cpu") == [12, 12, 34, 34]
    with pytest.raises(plait.PlaitError, match="no outer values but constants"):
        run(capturing("stablehlo.reshape %tile : (tensor<1xi32>) -> tensor<i32>"), [[0, 1], [2, 3]])


@pytest.mark.parametrize("backend", ["interpreter", "cpu"])
def test_a_broadcast_gives_zeros_outside_its_groups(backend):
    assert run(BROADCAST, [[2, 0]], backend) == [3, 0, 3, 0]


@pytest.mark.parametrize(
    ("collective", "groups", "message"),
    [(DIGITS, [[0, 1]], "must hold all 4 devices"), (BROADCAST, [[0, 7]], "names device 7")],
)
def test_groups_must_fit_the_mesh(collective, groups, message):
    with pytest.raises(plait.PlaitError, match=message):
        run(collective, groups)
