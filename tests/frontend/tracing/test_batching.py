import numpy as np
import pytest

import plait
import plait.numpy as xp

A = np.arange(24.0).reshape(2, 3, 4)


def test_axes_follow_trees():
    def function(pair, mode, *, shift):
        return {"sum": getattr(xp, mode)(pair["x"] * pair["y"]) + shift, "y": pair["y"]}

    mapped = plait.vmap(function, ({"x": -1, "y": None}, None), {"sum": 0, "y": None})
    result = mapped({"x": A, "y": A[0, :, 0]}, "sum", shift=np.arange(4))
    np.testing.assert_array_equal(result["sum"], np.einsum("ijk,j->k", A, A[0, :, 0]) + range(4))
    np.testing.assert_array_equal(result["y"], A[0, :, 0])


def test_nesting_and_output_axes():
    outer = plait.vmap(plait.vmap(xp.dot, (None, 0)), (0, None), 1)
    np.testing.assert_array_equal(outer(A[0], A[1, :2]), A[1, :2] @ A[0].T)


def test_results_that_do_not_vary_are_repeated():
    np.testing.assert_array_equal(plait.vmap(lambda: 2.0, axis_size=3)(), [2, 2, 2])


def test_an_empty_batch():
    assert plait.vmap(lambda x, i: xp.sort(x)[i])(np.ones((0, 3)), np.ones(0, int)).shape == (0,)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: plait.vmap(xp.add)(A, A[0]), r"one size, not \[2, 3\]"),
        (lambda: plait.vmap(xp.sin)(1.0), "axis 0"),
        (lambda: plait.vmap(xp.sin, None)(A), "axis_size"),
        (lambda: plait.vmap(xp.sin, (0, 0))(A), "in_axes do not match"),
        (lambda: plait.vmap(xp.sin, 0.5)(A), "integers and None"),
        (lambda: plait.vmap(xp.sin, out_axes=None)(A), "differs from example"),
    ],
)
def test_misuse(misuse, message):
    with pytest.raises(plait.PlaitError, match=message):
        misuse()
