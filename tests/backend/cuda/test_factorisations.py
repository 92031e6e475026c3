"""Factorisations stay on the GPU, and give what NumPy's do."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support.agreement import assert_agree
from support.gpu_programs import BF16, module_of

import plait
import plait.numpy as xp

pytestmark = [pytest.mark.usefixtures("any_gpu"), pytest.mark.filterwarnings("error:.*GPU form")]

# One matrix, tiny ones, a stack for a batched routine, and one that is taken a matrix at a time.
SQUARES = [
    ((9, 9), "f8"),
    ((3, 4, 4), "f4"),
    ((2, 3, 6, 6), "c8"),
    ((2, 70, 70), "f4"),
    ((7, 7), "c16"),
]
OBLONGS = [((7, 4), "c16"), ((3, 4, 9), "c8"), ((5, 6, 3), "f4"), ((2, 20, 70), "f8")]


def random(shape, dtype):
    parts = np.random.default_rng(0).normal(size=(2, *shape))
    return (parts[0] + 1j * parts[1] if dtype[0] == "c" else parts[0]).astype(dtype)


def on_gpu(name, *arrays, **options):
    found = plait.jit(lambda *xs: getattr(xp.linalg, name)(*xs, **options))(
        *[xp.asarray(x, device="cuda") for x in arrays]
    )
    return [np.asarray(x) for x in (found if isinstance(found, tuple) else [found])]


def assert_close(found, expected):
    assert_agree([found], [np.asarray(expected, found.dtype)], ulps=400)


def assert_unitary(q):
    assert_close(q.mT.conj() @ q, np.zeros_like(q[..., :1, :1]) + np.eye(q.shape[-1]))


@pytest.mark.parametrize(("shape", "dtype"), SQUARES)
def test_solves_and_cholesky(shape, dtype):
    b = random(shape, dtype)
    a = b @ b.mT.conj() + len(b.T) * np.eye(shape[-1], dtype=dtype)
    shuffled = np.roll(a, 1, -2)
    assert_close(*on_gpu("solve", shuffled, b[..., :2]), np.linalg.solve(shuffled, b[..., :2]))
    assert_close(*on_gpu("cholesky", a), np.linalg.cholesky(a))
    assert_close(*on_gpu("cholesky", a, upper=True), np.linalg.cholesky(a, upper=True))


@pytest.mark.parametrize(("shape", "dtype"), SQUARES)
def test_eigh_reads_only_its_triangle(shape, dtype):
    a = random(shape, dtype)
    a += a.mT.conj()
    values, vectors = on_gpu("eigh", np.where(np.tri(shape[-1], dtype=bool), a, np.nan))
    assert_close(values, np.linalg.eigvalsh(a))
    assert_close(vectors * values[..., None, :], a @ vectors)
    assert_unitary(vectors)
    assert_close(*on_gpu("eigvalsh", np.triu(a), UPLO="U"), values)


@pytest.mark.parametrize(("shape", "dtype"), OBLONGS)
def test_qr(shape, dtype):
    a = random(shape, dtype)
    for mode in ("reduced", "complete"):
        for found, expected in zip(on_gpu("qr", a, mode=mode), np.linalg.qr(a, mode), strict=True):
            assert_close(found, expected)


@pytest.mark.parametrize(("shape", "dtype"), OBLONGS)
@pytest.mark.parametrize("is_full", [False, True])
def test_svd(shape, dtype, is_full):
    a, rank = random(shape, dtype), min(shape[-2:])
    a[..., 0] = 0
    u, values, vh = on_gpu("svd", a, full_matrices=is_full)
    assert [u.shape, values.shape, vh.shape] == [x.shape for x in np.linalg.svd(a, is_full)]
    assert_close(u[..., :rank] * values[..., None, :] @ vh[..., :rank, :], a)
    assert_unitary(u)
    assert_unitary(vh.mT)
    assert_close(*on_gpu("svdvals", a), np.linalg.svdvals(a))


@pytest.mark.parametrize("name", ["svdvals", "eigvalsh"])
def test_each_matrix_has_its_own_scale_and_its_own_failure(name):
    scales = np.array([1, 1e-35, 1e36, 0, np.nan, np.inf], "f4")[:, None]
    a = random((6, 4, 4), "f4")
    scaled = a * scales[..., None]
    with pytest.raises(np.linalg.LinAlgError):
        on_gpu(name, scaled)
    unchecked = plait.jit(getattr(xp.linalg, name)).lower(scaled)
    found = np.asarray(plait.compile(unchecked, "cuda")(scaled)[0])
    assert_close(found[:3] / scales[:3], getattr(np.linalg, name)(a[:3]))
    np.testing.assert_array_equal(found[3:], [[0] * 4, [np.nan] * 4, [np.nan] * 4])


@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize("side", [3, 12])
def test_singular_matrices(count, side):
    a = random((count, side, side), "f4")
    a[..., 0] = 0
    np.testing.assert_array_equal(*on_gpu("det", a), [0] * count)
    for name in ("inv", "cholesky"):
        with pytest.raises(np.linalg.LinAlgError):
            getattr(xp.linalg, name)(xp.asarray(a, device="cuda"))


def test_what_jax_exports():
    def work(a, b):
        options = {"left_side": False, "lower": True, "transpose_a": True}
        return (
            lax.linalg.triangular_solve(a, b, conjugate_a=True, **options),
            lax.linalg.triangular_solve(a.real.astype(BF16), b.real.astype(BF16), **options),
            lax.linalg.lu(b)[0],
            jnp.linalg.slogdet(a)[1],
        )

    arguments = random((2, 4, 4), "c8") + 4 * np.eye(4, dtype="c8"), random((2, 3, 4), "c8")
    module = module_of(work, *arguments)
    assert_agree(*[plait.compile(module, on)(*arguments) for on in ("cuda", "interpreter")])
