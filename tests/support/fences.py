"""Runs generated code on arrays that touch a forbidden page, so that a stray access is a crash."""

import ctypes
import functools
import math
import mmap
from unittest import mock

import numpy as np
from support.kernels import lowered

from plait.driver.cpu import cpu_image
from plait.runtime import program


def fenced(shape, dtype, at_end):
    """An array that ends at a fence, or starts at one."""
    page, nbytes = mmap.PAGESIZE, math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.frombuffer(mmap.mmap(-1, nbytes + -nbytes % page + 2 * page), np.uint8)
    memory[:] = 0x7B
    for fence in (memory[:page], memory[-page:]):
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence.ctypes.data), page, 0)
    inside = memory[page:-page]
    return (inside[-nbytes:] if at_end else inside[:nbytes]).view(dtype).reshape(shape)


def assert_matches_within_fences(function, *arrays):
    """The results are exactly NumPy's, and nothing outside them or the arguments is touched."""
    expected = function(np, *arrays)
    expected = expected if isinstance(expected, tuple) else (expected,)
    image = cpu_image(lowered(function, *arrays), frozenset())
    for at_end in (True, False):
        arguments = tuple(fenced(x.shape, x.dtype, at_end) for x in arrays)
        for argument, x in zip(arguments, arrays, strict=True):
            argument[...] = x
        maker = functools.partial(functools.partial, fenced, at_end=at_end)
        with mock.patch.object(program, "_maker", maker):
            results = program.CpuProgram(image)(arguments)
        for got, want in zip(results, expected, strict=True):
            np.testing.assert_array_equal(got, want, strict=True)
