import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support.jax_programs import normal
from support.library_calls import (
    assert_as_interpreted,
    exported,
    lapack_call,
    library_ops,
    positive,
    run,
)

import plait
from plait.interp import custom_calls


def repeated_solve(a, b):
    return lax.fori_loop(0, 50, lambda _, x: jnp.linalg.solve(a + jnp.diag(x * x), b), b)


@pytest.mark.parametrize(("side", "calls"), [(3, 0), (300, 3)])
def test_only_small_solves_in_a_loop_become_kernels(side, calls):
    text, arguments = exported(repeated_solve, positive(side)[::-1].copy(), normal(side) / 9)
    assert len(library_ops(text)) == calls
    if not calls:
        assert_as_interpreted(text, arguments)


def test_one_small_solve_is_not_worth_compiling():
    assert len(library_ops(exported(jnp.linalg.solve, positive(3), normal(3))[0])) == 3


@pytest.mark.parametrize(
    ("target", "results", "letters"),
    [
        ("sgetrf", "500x3x3xf32 500x2xi32 500xi32", {}),
        ("sgetrf", "500x3x3xf32 500x3xi32", {}),
        ("dgetrf", "500x3x3xf32 500x3xi32 500xi32", {}),
        ("spotrf", "500x3x4xf32 500xi32", {"uplo": "L"}),
        ("spotrf", "500x3x3xf32 499xi32", {"uplo": "L"}),
        ("spotrf", "500x3x3xf32 500xi32", {}),
    ],
)
def test_a_malformed_call_is_an_error(target, results, letters):
    with pytest.raises(plait.PlaitError, match="is not valid"):
        run(*lapack_call(target, positive(500, 3), results=results, **letters))


def test_a_registered_function_replaces_a_lapack_routine(monkeypatch):
    monkeypatch.setattr(custom_calls, "_registered", {})
    plait.register_custom_call("lapack_spotrf_ffi", lambda a, uplo: (-a, np.ones(500, np.int32)))
    a = positive(500, 3)
    factor, _ = run(*lapack_call("spotrf", a, results="500x3x3xf32 500xi32", uplo="L"))
    np.testing.assert_array_equal(factor, -a)
