"""Runs factorisations and triangular solves with cuSOLVER and cuBLAS.

Each routine works in place, on stacks of matrices that are held by columns. Many small matrices go
to a batched function, and others go one by one to a function that fills the GPU with each.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from ctypes import byref, c_int, c_int64, c_size_t, c_void_p, create_string_buffer
from typing import Any, NamedTuple

import numpy as np

from plait.opt.expand.lapack_calls import routine_name
from plait.runtime.cuda.arrays import upload
from plait.runtime.cuda.cublas import cublas
from plait.runtime.cuda.device import Gpu
from plait.runtime.cuda.nvidia import DATA_TYPES, NvidiaLibrary
from plait.runtime.library.calls import LoadedCall

# LAPACK's letters, in the order of the enumerations that stand for them.
_FILL, _SIDE, _TRANSPOSE, _DIAGONAL, _VECTORS = "LU", "LR", "NTC", "NU", "NV"
_MOST_EIGENPROBLEMS = 1 << 14  # In one call, since its workspace is many times their size.


class _Stack(NamedTuple):
    address: int
    stride: int  # From one matrix to the next, in bytes.

    def at(self, number: int) -> c_void_p:
        return c_void_p(self.address + number * self.stride)


def solve(gpu: Gpu, call: LoadedCall, addresses: Sequence[int]) -> None:
    """The call's last input is copied to its first result, and is then overwritten there."""
    last, options = call.inputs - 1, call.options
    stacks = [
        _Stack(address, x.nbytes // x.shape[0])
        for address, x in zip(addresses, call.types, strict=True)
    ]
    gpu.copy(addresses[last + 1], addresses[last], call.types[last + 1].nbytes, gpu.stream)
    del stacks[last]
    _ROUTINES[options["routine"]](_Call(gpu, call), *stacks, **dict(options["options"]))


@functools.cache
def _cusolver(gpu: Gpu) -> NvidiaLibrary:
    return NvidiaLibrary("cusolver", "cusolverDnCreate")  # It starts on the default stream.


@functools.cache
def _default_settings(gpu: Gpu, kind: str) -> c_void_p:
    return _cusolver(gpu).new(f"cusolverDnCreate{kind}")


class _Call:
    """One run of an op. It keeps the memory that it takes until all its work is queued."""

    def __init__(self, gpu: Gpu, call: LoadedCall) -> None:
        self.gpu, self.is_batched = gpu, call.options["is_batched"]
        first_result = call.types[call.inputs]
        (self.count, self.n, self.m), self.element = first_result.shape, first_result.element
        self._kept: list[Any] = []

    def solver(self, routine: str, *arguments: Any, times: int = 1) -> None:
        self._repeat(_cusolver(self.gpu), "cusolverDn", routine, arguments, times)

    def blas(self, routine: str, *arguments: Any, times: int = 1) -> None:
        self._repeat(cublas(self.gpu).on(self.gpu.stream), "cublas", routine, arguments, times)

    def _repeat(
        self,
        library: NvidiaLibrary,
        prefix: str,
        routine: str,
        arguments: Sequence[Any],
        times: int,
    ) -> None:
        name = routine_name(routine, self.element)
        for n in range(times):
            placed = [x.at(n) if isinstance(x, _Stack) else x for x in arguments]
            library.call(prefix + name[0].upper() + name[1:], *placed)

    def workspace(self, routine: str, *before: Any, after: Sequence[Any] = ()) -> list[Any]:
        """The address and the length of as much as the routine asks for."""
        length = c_int()
        self.solver(f"{routine}_bufferSize", *before, byref(length), *after)
        return [self.scratch(length.value * self.element.dtype.itemsize), length]

    def scratch(self, nbytes: int) -> c_void_p:
        self._kept.append(self.gpu.allocate(max(1, nbytes)))
        return c_void_p(self._kept[-1].ptr)

    def table(self, stack: _Stack) -> c_void_p:
        """Where each matrix lies, as batched functions want to be told."""
        addresses = stack.address + stack.stride * np.arange(self.count)
        self._kept.append(upload(addresses, may_be_pinned=False))
        return c_void_p(self._kept[-1].address)


def _potrf(c: _Call, a: _Stack, status: _Stack, *, uplo: str) -> None:
    fill = _FILL.index(uplo)
    if c.is_batched:
        c.solver("potrfBatched", fill, c.n, c.table(a), c.n, status, c.count)
    else:
        matrix = fill, c.n, a, c.n
        c.solver("potrf", *matrix, *c.workspace("potrf", *matrix), status, times=c.count)


def _getrf(c: _Call, a: _Stack, pivots: _Stack, status: _Stack) -> None:
    if c.is_batched and c.m == c.n:
        c.blas("getrfBatched", c.n, c.table(a), c.n, pivots, status, c.count)
    else:
        matrix = c.m, c.n, a, c.m
        work, _ = c.workspace("getrf", *matrix)
        c.solver("getrf", *matrix, work, pivots, status, times=c.count)


def _trsm(c: _Call, a: _Stack, b: _Stack, *, side: str, uplo: str, trans_x: str, diag: str) -> None:
    how = _SIDE.index(side), _FILL.index(uplo), _TRANSPOSE.index(trans_x), _DIAGONAL.index(diag)
    head = *how, c.m, c.n, np.ones((), c.element.dtype).tobytes()
    order = c.m if side == "L" else c.n
    if c.is_batched:
        c.blas("trsmBatched", *head, c.table(a), order, c.table(b), c.m, c.count)
    else:
        c.blas("trsm_v2", *head, a, order, b, c.m, times=c.count)


def _geqrf(c: _Call, a: _Stack, scales: _Stack) -> None:
    if c.is_batched:
        c.blas("geqrfBatched", c.m, c.n, c.table(a), c.m, c.table(scales), byref(c_int()), c.count)
    else:
        matrix = c.m, c.n, a, c.m
        work = c.workspace("geqrf", *matrix)
        c.solver("geqrf", *matrix, scales, *work, c.scratch(4), times=c.count)


def _orgqr(c: _Call, scales: _Stack, a: _Stack, *, reflections: int) -> None:
    given = c.m, c.n, reflections, a, c.m, scales
    c.solver("orgqr", *given, *c.workspace("orgqr", *given), c.scratch(4), times=c.count)


def _syevd(c: _Call, a: _Stack, values: _Stack, status: _Stack, *, mode: str, uplo: str) -> None:
    library, settings = _cusolver(c.gpu), _default_settings(c.gpu, "Params")
    type, real_type, order = DATA_TYPES[c.element], DATA_TYPES[c.element.real], c_int64(c.n)
    how = settings, _VECTORS.index(mode), _FILL.index(uplo), order
    for first in range(0, c.count, _MOST_EIGENPROBLEMS):
        count = c_int64(min(_MOST_EIGENPROBLEMS, c.count - first))
        given = *how, type, a.at(first), order, real_type, values.at(first), type
        on_gpu, on_host = c_size_t(), c_size_t()
        library.call(
            "cusolverDnXsyevBatched_bufferSize", *given, byref(on_gpu), byref(on_host), count
        )
        memory = c.gpu.allocate(on_gpu.value)
        work = c_void_p(memory.ptr), on_gpu, create_string_buffer(on_host.value), on_host
        library.call("cusolverDnXsyevBatched", *given, *work, status.at(first), count)


def _gesvd(
    c: _Call, a: _Stack, values: _Stack, u: _Stack, vh: _Stack, status: _Stack, *, mode: str
) -> None:
    """Needs no fewer rows than columns."""
    given = ord(mode), ord(mode), c.m, c.n, a, c.m, values, u, c.m, vh, c.n
    c.solver("gesvd", *given, *c.workspace("gesvd", c.m, c.n), None, status, times=c.count)


def _gesvdj(
    c: _Call, a: _Stack, values: _Stack, u: _Stack, v: _Stack, status: _Stack, *, mode: str
) -> None:
    """Jacobi's method, for sides of up to 32. It gives the whole of U, and V itself."""
    given = mode != "N", c.m, c.n, a, c.m, values, u, c.m, v, c.n
    rest = _default_settings(c.gpu, "GesvdjInfo"), c.count
    work = c.workspace("gesvdjBatched", *given, after=rest)
    c.solver("gesvdjBatched", *given, *work, status, *rest)


_ROUTINES: dict[str, Callable[..., None]] = {
    "potrf": _potrf,
    "getrf": _getrf,
    "trsm": _trsm,
    "geqrf": _geqrf,
    "orgqr": _orgqr,
    "syevd": _syevd,
    "gesvd": _gesvd,
    "gesvdj": _gesvdj,
}
