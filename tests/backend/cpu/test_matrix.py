import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.agreement import assert_agree
from support.fences import assert_matches_within_fences
from support.kernels import assert_matches_numpy, launches, whole_numbers

import plait
from plait.backend.codegen.target import host_target
from plait.backend.cpu import matrix, passes, tiling
from plait.backend.kernel.loops import simplify_loops
from plait.backend.kernel.plan import Launch
from plait.driver.cpu import plan_kernels

EXTENTS = st.sampled_from([1, 2, 5, 9, 16, 33, 64, 70, 130, 530])


@settings(max_examples=40)
@given(
    st.tuples(EXTENTS, EXTENTS, st.sampled_from([4, 19, 64, 1100])),
    st.tuples(st.booleans(), st.booleans(), st.booleans()),
    st.sampled_from([np.float32, np.float32, np.float64, np.int32, np.int8]),
)
def test_products_in_every_layout_with_an_epilogue(extents, turned, dtype):
    def function(m, a, b, bias):
        product = (a.T if turned[0] else a) @ (b.T if turned[1] else b) + bias
        return product.T if turned[2] else product

    rows, columns, depth = extents
    a = whole_numbers(*(rows, depth)[:: -1 if turned[0] else 1], dtype=dtype)
    b = whole_numbers(*(depth, columns)[:: -1 if turned[1] else 1], dtype=dtype, seed=1)
    assert_matches_numpy(function, a, b, whole_numbers(columns, dtype=dtype))


@pytest.mark.parametrize("rows", [1, 7, 20])
def test_a_few_rows_stream_a_large_factor(rows):
    assert_matches_numpy(
        lambda m, a, b: a @ b + 1, whole_numbers(rows, 333), whole_numbers(333, 5003)
    )


def test_complex_products():
    a, b = (whole_numbers(40, 50, seed=n) + 1j * whole_numbers(40, 50, seed=n + 2) for n in (0, 1))
    assert_matches_numpy(lambda m, a, b: a @ b.T, a, b)


@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (3, 3), (40, 1)])
def test_long_thin_products_stay_accurate(rows, columns):
    a, b = np.full((rows, 400_000), 0.1, np.float32), np.ones((400_000, columns), np.float32)
    np.testing.assert_allclose(plait.jit(lambda a, b: a @ b)(a, b), 40_000, rtol=5e-6)


def test_heads_are_split_and_joined_without_a_copy():
    def function(m, weights, values):
        heads = m.permute_dims(m.reshape(values, (2, 50, 3, 24)), (0, 2, 1, 3))
        return m.reshape(m.permute_dims(weights @ heads, (0, 2, 1, 3)), (2, 40, 72))

    arrays = whole_numbers(2, 3, 40, 50), whole_numbers(2, 50, 72)
    assert len(launches(function, *arrays)) == 1
    assert_matches_numpy(function, *arrays)


def test_a_left_factor_that_is_read_across_its_rows_is_copied_first():
    def function(m, a, b):
        return a.T @ b

    arrays = whole_numbers(200, 300), whole_numbers(200, 260)
    assert len(launches(function, *arrays)) == 2
    assert_matches_numpy(function, *arrays)


@pytest.mark.parametrize("layout", [("NHWC", "HWIO", "NHWC"), ("NCHW", "OIHW", "NCHW")])
@pytest.mark.parametrize(("stride", "groups"), [(1, 1), (2, 2)])
def test_convolutions_and_their_gradients_use_the_matrix_kernel(layout, stride, groups):

    def convolve(x, w):
        return jax.lax.conv_general_dilated(
            x, w, (stride, stride), "SAME", dimension_numbers=layout, feature_group_count=groups
        )

    def function(x, w):
        y, pull = jax.vjp(convolve, x, w)
        return y, *pull(y % 3)

    extents = {"N": 3, "H": 13, "W": 19, "C": 20, "O": 24, "I": 20 // groups}
    x = whole_numbers(*[extents[d] for d in layout[0]])
    w = whole_numbers(*[3 if d in "HW" else extents[d] for d in layout[1]])
    module = plait.parse(jax.jit(function).lower(x, w).as_text())
    assert_agree(plait.compile(module, "cpu")(x, w), function(x, w), ulps=0)
    kernels = [step.kernel for step in plan_kernels(module)[1].steps if isinstance(step, Launch)]
    found = [
        tiling.tile_product(simplify_loops(kernel), host_target().costs, 2) for kernel in kernels
    ]
    assert sum(x is not None for x in found) == 3


@pytest.fixture
def tilings(calls_to):
    calls = calls_to(passes, "emit_matrix_kernel")
    return lambda: [arguments[0] for arguments in calls]


@pytest.mark.parametrize(
    ("level", "rows", "columns", "tile"),
    [
        ("avx512", 50, 41, (9, 48)),
        ("avx512", 50, 80, (5, 80)),
        ("avx512", 4, 90, (4, 96)),
        ("avx512", 48, 13, (24, 16)),
        ("avx2", 31, 70, (3, 24)),
        ("sse", 31, 11, (3, 12)),
    ],
)
@pytest.mark.parametrize("is_turned", [False, True])
def test_tiles_of_odd_shapes(level, rows, columns, tile, is_turned, tilings, use_processor):
    def function(m, a, b, bias):
        return a @ (b.T if is_turned else b) + bias

    use_processor(level)
    b = whole_numbers(*(67, columns)[:: -1 if is_turned else 1], seed=1)
    assert_matches_within_fences(function, whole_numbers(rows, 67), b, whole_numbers(columns))
    assert [(t.height, t.width) for t in tilings()] == [tile]


@pytest.mark.parametrize("threads", [1, 5])
def test_sum_loops_that_only_the_right_factor_keeps_apart(
    threads, tilings, use_costs, calls_to, cut_for_threads
):
    def function(m, a, b):
        return m.einsum("ikl,lkj->ij", a, b)

    cut_for_threads(threads)
    use_costs(l2_bytes=32 << 10)
    merges = calls_to(matrix, "merge_last_loops")
    assert_matches_within_fences(function, whole_numbers(61, 59, 5), whole_numbers(5, 59, 70))
    (found,) = tilings()
    assert found.cut.trips < 59
    assert [v.extent for v in matrix.merge_last_loops(*merges[0])[1]] == [59 * 5]


def test_the_longer_side_fills_the_lanes(tilings, use_processor):
    use_processor("avx2")
    assert_matches_within_fences(
        lambda m, a, b: a.T @ b, whole_numbers(300, 130), whole_numbers(300, 9)
    )
    assert [(t.row.extent, t.column.extent) for t in tilings()] == [(9, 130)]


def test_a_product_stores_the_transpose_that_a_reduction_reads():
    def function(m, a, b):
        turned = (a @ b + 1).T
        return turned - m.max(turned, axis=1, keepdims=True)

    arrays = whole_numbers(70, 30), whole_numbers(30, 50)
    assert launches(function, *arrays)[0].makes[0].shape == (50, 70)
    assert_matches_within_fences(function, *arrays)
