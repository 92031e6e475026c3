"""What only hand-written manual computations ask of the collectives."""

import numpy as np
import pytest

import plait

MANUAL = """
sdy.mesh @mesh = <["x"=4]>
func.func @main(%x: tensor<4xi32>) -> tensor<4xi32> {
  %y = sdy.manual_computation(%x) in_shardings=[<@mesh, [{"x"}]>] out_shardings=[<@mesh, [{"x"}]>]
      manual_axes={"x"} (%tile: tensor<1xi32>) {
    %made = COLLECTIVE : (tensor<1xi32>) -> tensor<1xi32>
    sdy.return %made : tensor<1xi32>
  } : (tensor<4xi32>) -> tensor<4xi32>
  return %y : tensor<4xi32>
}"""

DIGITS = """"stablehlo.all_reduce"(%tile) ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    %ten = stablehlo.constant dense<10> : tensor<i32>
    %shifted = stablehlo.multiply %a, %ten : tensor<i32>
    %sum = stablehlo.add %shifted, %b : tensor<i32>
    stablehlo.return %sum : tensor<i32>
  }) {replica_groups = GROUPS}"""
BROADCAST = '"stablehlo.collective_broadcast"(%tile) {replica_groups = GROUPS}'


def run(collective, groups):
    table = f"dense<{groups}> : tensor<{len(groups)}x{len(groups[0])}xi64>"
    module = plait.parse(MANUAL.replace("COLLECTIVE", collective.replace("GROUPS", table)))
    return np.asarray(plait.compile(module, "interpreter")(np.int32([1, 2, 3, 4]))[0]).tolist()


def test_any_region_combines_in_the_order_of_its_group():
    assert run(DIGITS, [[3, 0, 1], [2, -1, -1]]) == [412, 412, 3, 412]


def test_a_broadcast_gives_zeros_outside_its_groups():
    assert run(BROADCAST, [[2, 0]]) == [3, 0, 3, 0]


@pytest.mark.parametrize(
    ("collective", "groups", "message"),
    [(DIGITS, [[0, 1]], "must hold all 4 devices"), (BROADCAST, [[0, 7]], "names device 7")],
)
def test_groups_must_fit_the_mesh(collective, groups, message):
    with pytest.raises(plait.PlaitError, match=message):
        run(collective, groups)
