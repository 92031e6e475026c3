import numpy as np
import pytest
from support.agreement import assert_agree
from support.kernels import assert_matches_numpy, lowered, whole_numbers

import plait
from plait.dialects import stablehlo as hlo
from plait.driver.cpu import plan_kernels


def test_rows_that_a_broadcast_repeats_are_multiplied_once():
    def function(m, a, b):
        return m.broadcast_to(a, (30, 20)) @ b

    arrays = whole_numbers(20), whole_numbers(20, 40, seed=1)
    module, _ = plan_kernels(lowered(function, *arrays))
    assert [op.result.tensor.size for op in module.walk() if op.kind is hlo.DOT_GENERAL] == [40]
    assert_matches_numpy(function, *arrays)


def scatter(element, start, combined):
    x, update, scalar = (f"tensor<{shape}{element}>" for shape in ("6x8x", "3x", ""))
    return plait.parse(f"""
        func.func @main(%x: {x}, %update: {update}) -> {x} {{
          %start = stablehlo.constant dense<{start}> : tensor<2xi32>
          %0 = "stablehlo.scatter"(%x, %start, %update) <{{
            scatter_dimension_numbers = #stablehlo.scatter<
              update_window_dims = [0], inserted_window_dims = [0],
              scatter_dims_to_operand_dims = [1, 0], index_vector_dim = 0>}}> ({{
          ^bb0(%old: {scalar}, %new: {scalar}):
            %both = {combined} : ({scalar}, {scalar}) -> {scalar}
            stablehlo.return %both : {scalar}
          }}) : ({x}, tensor<2xi32>, {update}) -> {x}
          return %0 : {x}
        }}""")


def assert_scatters_agree(module, *arrays):
    assert_agree(*[plait.compile(module, name)(*arrays) for name in ("cpu", "interpreter")], 0)


@pytest.mark.parametrize(
    ("start", "combined", "is_update"),
    [
        ([5, 2], "stablehlo.add %new, %old", True),
        ([0, 5], "stablehlo.maximum %old, %new", True),
        ([0, 5], "stablehlo.subtract %new, %old", False),
        ([6, 2], "stablehlo.add %old, %new", False),  # The window does not fit, so it is skipped.
        ([2, -1], "stablehlo.add %old, %new", False),
    ],
)
def test_a_scatter_of_one_slice_is_an_update(start, combined, is_update):
    module = scatter("f32", start, combined)
    assert (hlo.SCATTER not in [op.kind for op in plan_kernels(module)[0].walk()]) == is_update
    assert_scatters_agree(module, whole_numbers(6, 8), whole_numbers(3, seed=1))


def test_a_scatter_of_one_slice_keeps_the_attributes_of_its_op():
    module = scatter("i1", [1, 2], "stablehlo.compare GT, %old, %new")
    assert_scatters_agree(module, np.ones((6, 8), bool), np.array([True, False, True]))
