"""Loops that are written out, rows that are computed side by side, and loops kept in order."""

import numpy as np
import pytest
from support.fences import assert_matches_within_fences
from support.kernels import launches, whole_numbers

import plait
from plait.backend.codegen.target import host_target
from plait.backend.cpu import memory, schedule, stores
from plait.backend.kernel.loops import simplify_loops


@pytest.fixture(autouse=True)
def tuned(override):
    override(schedule, _LEAST_TUNED_CYCLES=0, _LEAST_CYCLES_PER_WEIGHT=0, _FEWEST_ROWS=16)


def scheduled(function, *arrays):
    (launch,) = launches(function, *arrays)
    return schedule.schedule_nest(simplify_loops(launch.kernel), host_target().costs).kernel


@pytest.mark.parametrize("matrix", [(2, 2), (2, 3), (4, 4)])
def test_several_last_loops_are_unrolled(matrix):
    def function(m, x):
        return x.mT - m.sum(x, axis=(1, 2), keepdims=True)

    x = whole_numbers(131, *matrix)
    kernel = scheduled(function, x)
    assert (len(kernel.loops), len(kernel.stores)) == (1, x[0].size)
    assert_matches_within_fences(function, x)


@pytest.mark.parametrize("rows", [16, 17])
def test_short_rows_are_reduced_side_by_side(rows, cut_for_threads):
    def function(m, x):
        return x - m.max(x, axis=1, keepdims=True)

    cut_for_threads(3)
    x = whole_numbers(rows, 70) + np.arange(rows, dtype=np.float32)[:, None]
    assert scheduled(function, x).loops[0].extent == -(-rows // 4)
    assert_matches_within_fences(function, x)


@pytest.mark.parametrize("rows", [16, 17, 19])
def test_running_totals_share_a_loop(rows, override, calls_to, cut_for_threads):
    def across_no_lanes(kernel, costs):
        return schedule.NestSchedule(kernel, None, 1.0)

    override(schedule, _with_best_vector=across_no_lanes)
    cut_for_threads(3)
    loops = calls_to(stores, "_emit_scans")
    assert_matches_within_fences(lambda m, x: m.cumsum(x, axis=1), whole_numbers(rows, 45))
    assert [len(totals) for _, totals in loops] == [4]


def test_running_totals_of_which_one_is_the_same_in_every_lane():
    def function(m, x):
        return m.cumsum(m.stack([m.ones_like(x), x], axis=-1), axis=0)

    x = whole_numbers(50, 100)
    assert len(scheduled(function, x).stores) == 2
    assert_matches_within_fences(function, x)


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64])
def test_overlapping_windows_are_scattered_in_order_and_by_vectors(dtype, calls_to):
    limits = np.iinfo(dtype)
    text = """
        func.func @main(%x: tensor<90xi32>, %at: tensor<6x1xi32>, %rows: tensor<6x70xi32>)
            -> tensor<90xi32> {
          %0 = "stablehlo.scatter"(%x, %at, %rows) <{
            scatter_dimension_numbers = #stablehlo.scatter<
              update_window_dims = [1], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>
          }> ({
          ^bb0(%old: tensor<i32>, %new: tensor<i32>):
            %both = stablehlo.subtract %new, %old : tensor<i32>
            stablehlo.return %both : tensor<i32>
          }) : (tensor<90xi32>, tensor<6x1xi32>, tensor<6x70xi32>) -> tensor<90xi32>
          return %0 : tensor<90xi32>
        }"""
    module = plait.parse(text.replace("6x1xi32", f"6x1xi{limits.bits}"))
    x, rows = whole_numbers(90, dtype=np.int32), whole_numbers(6, 70, dtype=np.int32, seed=1)
    starts = np.array([[3], [4], [21], [20], [-1], [limits.min + 3]], dtype)
    expected = x.copy()
    for (start,), row in zip(starts, rows, strict=True):
        if 0 <= start <= 20:
            expected[start : start + 70] = row - expected[start : start + 70]
    writes = calls_to(memory, "write")
    np.testing.assert_array_equal(plait.compile(module, "cpu")(x, starts, rows)[0], expected)
    assert min(scope.lanes for scope, *_ in writes) > 1
