"""Runs one program with NumPy and with plait.numpy, and compares the results."""

import numpy as np
import optree

import plait
import plait.numpy as xp
from plait.ir import verify


def normal(*shape, dtype="float64", seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(dtype)


def assert_same(got, want, tolerance=None):
    """Equal trees of arrays: in shape, dtype and, for floats up to rounding, value."""
    for mine, theirs in zip(optree.tree_leaves(got), optree.tree_leaves(want), strict=True):
        assert isinstance(mine, xp.Array), type(mine)
        mine, theirs = np.asarray(mine), np.asarray(theirs)
        assert (mine.shape, mine.dtype) == (theirs.shape, theirs.dtype), f"{mine!r}\n{theirs!r}"
        if theirs.dtype.kind in "biu" or tolerance == 0:
            np.testing.assert_array_equal(mine, theirs)
        else:
            rtol = tolerance or 200 * xp.finfo(theirs.dtype).eps
            wide = theirs.astype(complex if theirs.dtype.kind == "c" else float)
            scale = np.abs(wide[np.isfinite(wide)]).max(initial=0)
            np.testing.assert_allclose(mine.astype(wide.dtype), wide, rtol, rtol * min(scale, 1))


def check_lazy(program, *inputs, tolerance=None):
    """`program(namespace, *arrays)` gives NumPy's result. That result is returned."""
    with np.errstate(all="ignore"):
        want = program(np, *[x.copy() for x in inputs])
    assert_same(program(xp, *map(xp.asarray, inputs)), want, tolerance)
    return want


def check(program, *inputs, tolerance=None):
    """As `check_lazy`, and under `jit` too."""
    want = check_lazy(program, *inputs, tolerance=tolerance)
    jitted = plait.jit(lambda *arrays: program(xp, *arrays))
    verify(jitted.lower(*inputs))
    assert_same(jitted(*inputs), want, tolerance)
