"""Devices that share a GPU exchange their tiles there, and get what they would on the host."""

import numpy as np
import pytest

import plait

MANUAL = """
sdy.mesh @mesh = <["x"=4]>
func.func @main(%x: tensor<16x6xi32>) -> tensor<{whole}xi32> {{
  %y = sdy.manual_computation(%x) in_shardings=[<@mesh, [{{"x"}}, {{}}]>]
      out_shardings=[<@mesh, [{{"x"}}, {{}}]>] manual_axes={{"x"}} (%tile: tensor<4x6xi32>) {{
    %made = "stablehlo.{name}"(%tile) {region} {{{attributes}}}
        : (tensor<4x6xi32>) -> tensor<{tile}xi32>
    sdy.return %made : tensor<{tile}xi32>
  }} : (tensor<16x6xi32>) -> tensor<{whole}xi32>
  return %y : tensor<{whole}xi32>
}}"""

SUBTRACTION = """({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    %c = stablehlo.subtract %a, %b : tensor<i32>
    stablehlo.return %c : tensor<i32>
})"""
PAIRS = "replica_groups = dense<[[3, 0], [1, 2]]> : tensor<2x2xi64>"
UNEVEN = "replica_groups = dense<[[3, 0, 1], [2, -1, -1]]> : tensor<2x3xi64>"


def all_to_all(split, concat):
    dimensions = f"split_dimension = {split} : i64, concat_dimension = {concat} : i64"
    return f"{PAIRS}, {dimensions}, split_count = 2 : i64"


@pytest.mark.parametrize(
    ("name", "attributes", "rows", "columns"),
    [
        ("all_reduce", UNEVEN, 4, 6),
        ("all_gather", f"{PAIRS}, all_gather_dim = 1 : i64", 4, 12),
        ("reduce_scatter", f"{PAIRS}, scatter_dimension = 1 : i64", 4, 3),
        ("all_to_all", all_to_all(0, 1), 2, 12),
        ("all_to_all", all_to_all(1, 0), 8, 3),
        ("all_to_all", all_to_all(1, 1), 4, 6),
        ("collective_broadcast", "replica_groups = dense<[[2, 0]]> : tensor<1x2xi64>", 4, 6),
        ("collective_permute", "source_target_pairs = dense<[[0, 3]]> : tensor<1x2xi64>", 4, 6),
    ],
)
def test_each_collective(name, attributes, rows, columns, fake_gpu):
    shapes = {"tile": f"{rows}x{columns}", "whole": f"{4 * rows}x{columns}"}
    region = SUBTRACTION if "reduce" in name else ""
    module = plait.parse(MANUAL.format(name=name, region=region, attributes=attributes, **shapes))
    x = np.arange(96, dtype=np.int32).reshape(16, 6) ** 2
    (found,), (expected,) = (plait.compile(module, on)(x) for on in ("cuda", "interpreter"))
    assert not fake_gpu.counts["downloads"]
    np.testing.assert_array_equal(found, expected)
