"""The matrix products that cuBLAS computes."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from ctypes import c_longlong, c_size_t, c_void_p
from typing import Any

import numpy as np

from plait.ir.types import C128, F32, F64
from plait.runtime.cuda.device import Enqueue, Gpu
from plait.runtime.cuda.nvidia import DATA_TYPES, NvidiaLibrary
from plait.runtime.library.calls import LoadedCall

# The values of `cublasComputeType_t`, `cublasGemmAlgo_t` and `cublasMath_t`.
_COMPUTE_32F, _COMPUTE_64F, _COMPUTE_32F_FAST_TF32 = 68, 70, 77
_DEFAULT_ALGORITHM = -1
_DISALLOW_REDUCED_PRECISION_REDUCTION = 16
_WORKSPACE_BYTES = 32 << 20  # What cuBLAS's manual advises for Hopper.


def product(gpu: Gpu, call: LoadedCall) -> Enqueue:
    """cuBLAS reads matrices by columns, so it is asked for the transpose: `rhs.T @ lhs.T`."""
    (lhs, rhs, product), (is_lhs_transposed, is_rhs_transposed) = (
        call.types,
        call.options["transposed"],
    )
    count, rows, columns = product.shape
    depth, result = lhs.shape[1 if is_lhs_transposed else 2], product.element
    summed_in = F32 if result.is_narrow_float else result
    one, zero = (np.array(number, summed_in.dtype).tobytes() for number in (1, 0))
    single = _COMPUTE_32F_FAST_TF32 if call.options["tf32"] else _COMPUTE_32F
    compute_type = _COMPUTE_64F if result in (F64, C128) else single
    # The type, the length of a row and the size of each matrix.
    lhs_form, rhs_form, result_form = (
        (DATA_TYPES[x.element], x.shape[2], c_longlong(x.shape[1] * x.shape[2]))
        for x in (lhs, rhs, product)
    )
    library, (left, right, out) = cublas(gpu), call.slots

    def multiply(frame: Sequence[int], stream: Any) -> None:
        library.on(stream).call(
            "cublasGemmStridedBatchedEx",
            *(is_rhs_transposed, is_lhs_transposed, columns, rows, depth),
            *(one, c_void_p(frame[right]), *rhs_form, c_void_p(frame[left]), *lhs_form),
            *(zero, c_void_p(frame[out]), *result_form),
            *(count, compute_type, _DEFAULT_ALGORITHM),
        )

    return multiply


class _Cublas(NvidiaLibrary):
    def __init__(self, gpu: Gpu) -> None:
        super().__init__("cublas", "cublasCreate_v2")
        self.call("cublasSetMathMode", _DISALLOW_REDUCED_PRECISION_REDUCTION)
        self._workspace = gpu.allocate(_WORKSPACE_BYTES)
        self._stream = None

    def on(self, stream: Any) -> NvidiaLibrary:
        """A new stream drops the workspace, without which cuBLAS would allocate inside graphs."""
        if stream is not self._stream:
            workspace = c_void_p(self._workspace.ptr), c_size_t(_WORKSPACE_BYTES)
            self.call("cublasSetStream_v2", c_void_p(stream.ptr))
            self.call("cublasSetWorkspace_v2", *workspace)
            self._stream = stream
        return self


cublas = functools.cache(_Cublas)
