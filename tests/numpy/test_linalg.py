import numpy as np
import pytest
from support.arrays import assert_same, check, normal

import plait
import plait.numpy as xp


def stack(rows, columns, dtype):
    x = normal(2, rows, columns) + 1j * normal(2, rows, columns, seed=1)
    return (x if dtype == "complex128" else x.real).astype(dtype)


def adjoint(m, a):
    return m.conj(a.mT)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_square_matrices(dtype):
    def program(m, a):
        positive, linalg = a @ adjoint(m, a) + m.eye(7, dtype=dtype), m.linalg
        return [
            [linalg.solve(a, a[0, 0]), linalg.solve(a[0], a[:, :, :2]), linalg.inv(a)],
            [linalg.det(a), linalg.slogdet(a), linalg.matrix_power(a, 5), linalg.cond(a)],
            [linalg.cholesky(positive), linalg.cholesky(positive, upper=True)],
            [linalg.eigvalsh(positive), m.sort(m.abs(linalg.eigvals(a)))],
        ]

    check(program, stack(7, 7, dtype), tolerance=2e-3 if dtype == "float32" else 1e-10)


@pytest.mark.parametrize("shape", [(5, 3), (3, 5)])
def test_oblong_matrices(shape):
    def program(m, a):
        linalg = m.linalg
        u, s, vh = linalg.svd(a, full_matrices=False)
        return [
            [linalg.qr(a), linalg.qr(a, "complete"), (u * s[:, None]) @ vh, linalg.svdvals(a)],
            [linalg.pinv(a), linalg.matrix_rank(a.mT @ a), linalg.lstsq(a[0], a[1, :, 0])[:2]],
            [linalg.norm(a, order, (1, 2)) for order in (None, "nuc", 1, -2, np.inf)],
            [linalg.vector_norm(a, axis=1, ord=order) for order in (0, 1, 3, -np.inf)],
        ]

    check(program, stack(*shape, "float64"), tolerance=1e-10)


def test_eigenvectors_satisfy_their_equation():
    a = stack(4, 4, "float64")
    for decompose, matrix in ((xp.linalg.eig, a), (xp.linalg.eigh, a + a.mT)):
        values, vectors = plait.jit(decompose)(matrix)
        assert_same(matrix @ vectors, np.asarray(vectors * values[:, None]), 1e-10)
        assert_same(xp.linalg.norm(vectors, axis=1), np.ones((2, 4)))


def test_empty_matrices():
    def program(m, a):
        return m.linalg.det(a), m.linalg.inv(a), m.linalg.eigh(a), m.linalg.svd(m.ones((2, 0)))

    check(program, np.ones((2, 0, 0)))


@pytest.mark.parametrize("function", [xp.linalg.inv, xp.linalg.cholesky])
def test_a_failure_is_an_error_or_in_a_printed_module_nan(function):
    a = np.stack([np.eye(2), [[1.0, 1.0], [1.0, 1.0]]])
    with pytest.raises(np.linalg.LinAlgError) as caught:
        function(a)
    assert isinstance(caught.value, plait.PlaitError)
    for traced in (
        plait.jit(function),
        plait.vmap(function),
        plait.grad(lambda a: function(a).sum()),
    ):
        with pytest.raises(np.linalg.LinAlgError, match=r"test_linalg\.py.*the matrix is"):
            np.asarray(traced(a))
    ((good, bad),) = plait.compile(plait.jit(function).lower(a))(a)
    assert (good == np.eye(2)).all() and np.isnan(bad[1]).all()


@pytest.mark.parametrize("function", [xp.linalg.inv, xp.linalg.cholesky])
def test_a_factorisation_that_does_not_run_does_not_fail(function):
    a = np.stack([np.eye(2), np.ones((2, 2))])
    guarded = plait.vmap(lambda m: plait.cond(m[0, 1] == 0, function, lambda m: m, m))
    assert np.array_equal(plait.jit(guarded)(a), a)
    assert np.array_equal(plait.cond(False, lambda: function(a), lambda: a), a)
