"""Compares the results of two ways to run one program."""

import ml_dtypes
import numpy as np

from plait.ir.types import element_of


def assert_agree(actual, expected, ulps=32):
    """Shapes, dtypes and integers must be equal.

    Floats may differ by `ulps` units in the last place of the largest finite expected element, or
    by one eighth as many in the types of 16 bits or fewer.
    """
    assert len(actual) == len(expected)
    for i, pair in enumerate(zip(actual, expected, strict=True)):
        got, want = map(np.asarray, pair)
        assert (got.shape, got.dtype) == (want.shape, want.dtype), f"result {i}"
        element = element_of(want.dtype)
        if not element.is_inexact:
            np.testing.assert_array_equal(got, want, err_msg=f"result {i}")
            continue
        unit = float(ml_dtypes.finfo(want.dtype).eps) / (8 if element.bits <= 16 else 1)
        wide = np.complex128 if want.dtype.kind == "c" else np.float64
        got, want = got.astype(wide), want.astype(wide)
        scale = np.abs(want[np.isfinite(want)]).max(initial=0)
        np.testing.assert_allclose(got, want, 0, ulps * unit * scale, err_msg=f"result {i}")
