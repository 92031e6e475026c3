import sys

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support.agreement import assert_agree
from support.jax_programs import normal
from support.library_calls import assert_as_interpreted, exported, lapack_call, positive, run
from support.processes import run_python

from plait.runtime.library.calls import LoadedCall


def oblong(a):
    u, s, vt = jnp.linalg.svd(a, full_matrices=False)
    whole = jnp.linalg.svd(a)[0]
    return (
        [lax.linalg.lu(a)[:2], jnp.linalg.qr(a), jnp.linalg.qr(a, "complete")],
        [s, u * s[..., None, :] @ vt, whole @ whole.mT, jnp.linalg.svdvals(a)],
    )


def square(a):
    w, v = jnp.linalg.eigh(a)
    bands = a[..., 0].at[..., 0].set(0), a[..., -1] + 9, a[..., 0].at[..., -1].set(0)
    return (
        [
            jnp.linalg.cholesky(a),
            jnp.linalg.solve(a, a[..., :2] + 1),
            w,
            v * w[..., None, :] @ v.mT,
        ],
        lax.linalg.tridiagonal_solve(*bands, a[..., :2]),
    )


@pytest.mark.parametrize(
    ("function", "a"),
    [
        (oblong, normal(1, 1)),
        (oblong, normal(3, 2, 7)),
        (oblong, normal(41, 35, 18, dtype=np.float64)),
        (square, positive(1)),
        (square, positive(3, 7, 33)),
        (square, positive(70, dtype=np.float64)),
    ],
)
def test_real_routines_need_no_interpreter(function, a, monkeypatch):
    text, arguments = exported(function, a)
    expected = run(text, arguments, "interpreter")
    monkeypatch.setattr(LoadedCall, "interpret", lambda *_: pytest.fail("interpreted"))
    assert_agree(run(text, arguments), expected, ulps=200)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_matrix_that_is_not_finite_spoils_only_its_own_results(bad):
    a = positive(40, 3)
    a[7, 1, 1] = bad
    assert_as_interpreted(*exported(lambda a: (jnp.linalg.svdvals(a), jnp.linalg.eigvalsh(a)), a))


def test_statuses_are_lapacks():
    a = np.float32([np.eye(3), np.diag([1, 0, 1]), np.diag([1, 1, -1])])
    assert run(*lapack_call("sgetrf", a, results="3x3x3xf32 3x3xi32 3xi32"))[2].tolist() == [
        0,
        2,
        0,
    ]
    assert run(*lapack_call("spotrf", a, results="3x3x3xf32 3xi32", uplo="L"))[1].tolist() == [
        0,
        2,
        3,
    ]


def test_scipys_package_is_not_imported_and_still_works_afterwards():
    code = """
        import sys
        print(plait.jit(xp.linalg.det)(np.eye(3) * 2), "scipy.linalg" in sys.modules)
        import scipy.linalg
        print(scipy.linalg.det(np.eye(3) * 2), scipy.linalg.cython_lapack.__name__)
    """
    assert run_python(code).split() == ["8.0", "False", "8.0", "scipy.linalg.cython_lapack"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_no_memory_for_scratch_is_an_error():
    code = """
        import mmap, resource
        eigh, a = plait.jit(xp.linalg.eigh), xp.asarray(np.eye(3000))
        eigh(np.eye(300))
        used = int(open("/proc/self/statm").read().split()[0]) * mmap.PAGESIZE
        resource.setrlimit(resource.RLIMIT_AS, (used + (200 << 20),) * 2)
        try:
            eigh(a)
        except MemoryError as error:
            print(isinstance(error, plait.PlaitError))
    """
    assert run_python(code) == "True"
