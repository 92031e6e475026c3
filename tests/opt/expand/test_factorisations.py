import itertools

import numpy as np
import pytest
from support.jax_programs import normal
from support.library_calls import assert_as_interpreted, lapack_call, library_ops, positive, run
from support.rare_ops import example

MANY = 501


def getrf(a):
    count, rows, columns = a.shape
    letter, element = ("s", "f32") if a.dtype == np.float32 else ("d", "f64")
    results = f"{count}x{rows}x{columns}x{element} {count}x{min(rows, columns)}xi32 {count}xi32"
    return lapack_call(f"{letter}getrf", a, results=results)


def assert_expanded_as_interpreted(text, arguments):
    assert not library_ops(text)
    assert_as_interpreted(text, arguments)


@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (2, 2), (6, 6), (5, 3), (2, 4)])
def test_lu_has_lapacks_factors_and_pivots(rows, columns):
    assert_expanded_as_interpreted(*getrf(normal(MANY, rows, columns, dtype=np.float64)))


def test_lu_breaks_ties_and_passes_zero_pivots_as_lapack_does():
    # Elimination on these is exact, and many are singular.
    a = np.random.default_rng(0).integers(-1, 2, (MANY, 3, 3)).astype(np.float32)
    assert set(run(*getrf(a))[2]) == {0, 1, 2, 3}
    assert_expanded_as_interpreted(*getrf(a))


def test_a_nan_spoils_only_its_own_matrix_and_leaves_the_pivots_in_range():
    a = normal(MANY, 3, 3)
    a[0], a[1, 2, 0], a[2, 0, 2] = np.nan, np.nan, np.nan
    factors, pivots, _ = run(*getrf(a))
    assert np.isnan(factors[:3, 2, 2]).all() and np.isfinite(factors[3:]).all()
    assert ((np.arange(3) < pivots) & (pivots <= 3)).all()


@pytest.mark.parametrize("uplo", "LU")
def test_potrf_keeps_the_other_triangle_and_says_which_step_fails(uplo):
    a = positive(MANY, 4)
    unread = np.tri(4, k=-1, dtype=bool)
    a[:, unread.T if uplo == "L" else unread] = np.nan
    call = {"results": f"{MANY}x4x4xf32 {MANY}xi32", "uplo": uplo}
    assert_expanded_as_interpreted(*lapack_call("spotrf", a, **call))
    a[0, 0, 0], a[1, 2, 2], a[2, 1:] = 0, -1, a[2, 1:] * -1
    assert run(*lapack_call("spotrf", a, **call))[1][:4].tolist() == [1, 3, 2, 0]


@pytest.mark.parametrize("count", [1, MANY])
@pytest.mark.parametrize(("side", "lower"), [(1, "true"), (5, "true"), (3, "false")])
def test_cholesky_gives_nans_for_a_matrix_that_is_not_positive(count, side, lower):
    a = positive(2, count, side)
    a[1, 0, -1, -1] = -1
    text, arguments = example(
        f"stablehlo.cholesky {{lower = {lower}}}", a, results=f"2x{count}x{side}x{side}xf32"
    )
    assert len(library_ops(text)) == (count == 1)
    assert_as_interpreted(text, arguments)


@pytest.mark.parametrize("count", [1, MANY])
@pytest.mark.parametrize(
    ("left", "lower", "turned"), list(itertools.product([True, False], repeat=3))
)
def test_every_form_of_triangular_solve(count, left, lower, turned):
    a, is_unit = positive(count, 4), left ^ lower ^ turned
    unread = np.tri(4, k=0 if is_unit else -1, dtype=bool)
    a[:, unread.T if lower else unread] = np.nan
    flags = f"left_side = {left}, lower = {lower}, unit_diagonal = {is_unit}".lower()
    how = f"transpose_a = #stablehlo<transpose {'TRANSPOSE' if turned else 'NO_TRANSPOSE'}>"
    b = normal(count, 4, 2) if left else normal(count, 2, 4)
    text, arguments = example(
        f"stablehlo.triangular_solve {{{flags}, {how}}}",
        a,
        b,
        results="x".join(map(str, (*b.shape, "f32"))),
    )
    assert len(library_ops(text)) == (count == 1)
    assert_as_interpreted(text, arguments)


def test_a_zero_on_the_diagonal_gives_infinities_and_nans():
    a, b = np.tile(np.float32([[1, 0, 0], [2, 0, 0], [0, 1, 1]]), (MANY, 1, 1)), normal(MANY, 3, 1)
    b[0, :2] = 0
    letters = {"side": "L", "uplo": "L", "trans_x": "N", "diag": "N"}
    assert_expanded_as_interpreted(
        *lapack_call("strsm", a, b, results=f"{MANY}x3x1xf32", **letters)
    )
