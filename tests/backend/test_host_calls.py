"""An op that Python runs reaches it as text, and must mean the same after that."""

import numpy as np
import pytest

import plait

ODD_CALL = """
#place = loc("model.py":3:4)
#note = #vendor.note<"x", [1, 2]>
!vector = tensor<3xf32>
module @m attributes {vendor.flag} {
  func.func @main(%x: !vector) -> !vector {
    %token = stablehlo.create_token : !stablehlo.token
    %pair = stablehlo.custom_call @"odd name"(%x, %token, %x) {
      backend_config = {scale = 2.5 : f32, label = "a\\22b\\0A"}, api_version = 4 : i32,
      has_side_effect = true, vendor.note = #note, vendor.other = #vendor.wrap<#note>,
      operand_layouts = [dense<0> : tensor<1xindex>, dense<> : tensor<0xindex>,
                         dense<0> : tensor<1xindex>],
      result_layouts = [dense<0> : tensor<1xindex>, dense<> : tensor<0xindex>]
    } : (!vector, !stablehlo.token, !vector) -> tuple<!vector, !stablehlo.token> loc(#place)
    %y = stablehlo.get_tuple_element %pair[0] : (tuple<!vector, !stablehlo.token>) -> !vector
    return %y : !vector
  }
}
"""

CAPTURING_SORT = """
func.func private @distance(%x: tensor<f32>, %from: tensor<f32>) -> tensor<f32> {
  %difference = stablehlo.subtract %x, %from : tensor<f32>
  %size = stablehlo.abs %difference : tensor<f32>
  return %size : tensor<f32>
}
func.func @start(%x: tensor<300xf32>, %from: tensor<f32>) -> tensor<300xf32> {
  %y = "stablehlo.sort"(%x) <{dimension = 0 : i64, is_stable = true}> ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %c = func.call @distance(%a, %from) : (tensor<f32>, tensor<f32>) -> tensor<f32>
    %d = func.call @distance(%b, %from) : (tensor<f32>, tensor<f32>) -> tensor<f32>
    %less = stablehlo.compare LT, %c, %d : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %less : tensor<i1>
  }) : (tensor<300xf32>) -> tensor<300xf32>
  return %y : tensor<300xf32>
}
"""


def test_a_call_keeps_its_options_whatever_else_its_file_declared():
    def odd(x, y, scale, label):
        assert label == 'a"b\n'
        return x * np.float32(scale) + y

    plait.register_custom_call("odd name", odd)
    (result,) = plait.compile(plait.parse(ODD_CALL), "cpu")(np.ones(3, np.float32))
    assert result.tolist() == [3.5] * 3


@pytest.mark.parametrize("origin", [0, 100])
def test_a_region_keeps_what_it_captures(origin):
    x = np.arange(300, dtype=np.float32)
    (result,) = plait.compile(plait.parse(CAPTURING_SORT), "cpu")(x, np.float32(origin))
    np.testing.assert_array_equal(result, x[np.argsort(abs(x - origin), kind="stable")])
