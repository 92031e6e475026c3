"""A stack of small matrices gives what LAPACK gives for each of them."""

import itertools

import numpy as np
import pytest

from plait.interp import lapack, small_matrices
from plait.ir import Dense

COUNT = 70
TRSM_OPTIONS = [
    dict(zip(("side", "uplo", "trans_x", "diag"), letters, strict=True))
    for letters in itertools.product("LR", "LU", "NTC", "NU")
]
CASES = [
    *[("potrf", [(4, 4)], {"uplo": uplo}) for uplo in "LU"],
    *[("trsm", [(4, 4), (4, 3) if o["side"] == "L" else (3, 4)], o) for o in TRSM_OPTIONS],
    *[(name, [shape], {}) for name in ("getrf", "geqrf") for shape in ((1, 1), (5, 3), (3, 5))],
    *[("gesdd", [shape], {"mode": mode}) for shape in ((4, 3), (3, 4)) for mode in "NSA"],
    *[("syevd", [(4, 4)], {"mode": "V", "uplo": uplo}) for uplo in "LU"],
]


def stack(shape, dtype):
    real, imaginary = np.random.default_rng(0).standard_normal((2, COUNT, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def with_large_diagonal(matrices):
    return matrices + 9 * np.eye(matrices.shape[-1], dtype=matrices.dtype)


def assert_same_as_one_by_one(name, operands, options):
    each = [
        lapack._ROUTINES[name](*matrices, **options) for matrices in zip(*operands, strict=True)
    ]
    wanted = [np.array([0 if x is None else x for x in parts]) for parts in zip(*each, strict=True)]
    got = lapack.batched(name, operands, [Dense(x).type for x in wanted], **options)
    for ours, theirs in zip(got, wanted, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2000 * np.finfo(operands[0].dtype).eps)


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
@pytest.mark.parametrize(("name", "shapes", "options"), CASES)
def test_a_stack_agrees_with_lapack(name, shapes, options, dtype):
    operands = [stack(shape, dtype) for shape in shapes]
    if name in ("potrf", "trsm"):
        operands[0] = with_large_diagonal(operands[0])
    if dtype is np.complex128:
        small_matrices.ROUTINES[name](*operands, **options)  # It must not give up.
    assert_same_as_one_by_one(name, operands, options)


@pytest.mark.parametrize("bad", [0, np.nan])
@pytest.mark.parametrize(("name", "options"), [("potrf", {"uplo": "L"}), ("getrf", {})])
def test_one_bad_matrix_gets_its_own_status(name, options, bad):
    matrices = with_large_diagonal(stack((3, 3), np.float64))
    matrices[5] = bad
    assert_same_as_one_by_one(name, [matrices], options)
