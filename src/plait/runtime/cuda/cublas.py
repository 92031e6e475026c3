"""Matrix products.

cuBLAS is called through nvmath's bindings, which come with CuPy, because CuPy's own refuse to run
while a graph is being captured.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from plait.errors import PlaitError, PlaitValueError
from plait.ir import Op
from plait.ir.types import BF16, C64, C128, F16, F32, F64
from plait.runtime.cuda.device import Gpu
from plait.runtime.cuda.kernels import Enqueue

# The values of `cudaDataType`, `cublasComputeType_t` and `cublasGemmAlgo_t`.
_DATA_TYPES = {F32: 0, F64: 1, F16: 2, C64: 4, C128: 5, BF16: 14}
_COMPUTE_32F, _COMPUTE_64F, _COMPUTE_32F_FAST_TF32 = 68, 70, 77
_DEFAULT_ALGORITHM = -1


def product(gpu: Gpu, op: Op) -> Enqueue:
    """cuBLAS reads matrices by columns, so it is asked for the transpose: `rhs.T @ lhs.T`."""
    (lhs, rhs), (is_lhs_turned, is_rhs_turned) = op.operands, op["transposed"]
    count, rows, columns = op.result.shape
    depth, result = lhs.shape[1 if is_lhs_turned else 2], op.result.tensor.element
    factor_type, compute_type = _DATA_TYPES[lhs.tensor.element], _compute_type(op)
    one, zero = np.ones(1, result.dtype), np.zeros(1, result.dtype)
    library, handle = _library(gpu)

    def multiply(addresses: Sequence[int], stream: Any) -> None:
        left, right, out = addresses
        library.set_stream(handle, stream.ptr)
        library.gemm_strided_batched_ex(
            *(handle, int(is_rhs_turned), int(is_lhs_turned), columns, rows, depth),
            one.ctypes.data,
            *(right, factor_type, rhs.shape[2], depth * columns),
            *(left, factor_type, lhs.shape[2], rows * depth),
            zero.ctypes.data,
            *(out, _DATA_TYPES[result], columns, rows * columns),
            *(count, compute_type, _DEFAULT_ALGORITHM),
        )

    return multiply


def _compute_type(op: Op) -> int:
    if op.result.tensor.element in (F64, C128):
        return _COMPUTE_64F
    choice = os.environ.get("PLAIT_TF32") or "0"
    if choice not in ("0", "1"):
        raise PlaitValueError(f"PLAIT_TF32 must be 0 or 1, not {choice!r}")
    is_wide = op.operands[0].tensor.element in (F32, C64)
    return _COMPUTE_32F_FAST_TF32 if choice == "1" and is_wide else _COMPUTE_32F


@functools.cache
def _library(gpu: Gpu) -> tuple[Any, int]:
    """The bindings, and a handle for the GPU, which must be active."""
    try:
        from nvmath.bindings import cublas

        return cublas, cublas.create()
    except Exception as error:  # Its errors share no other base.
        raise PlaitError(
            f"cuBLAS could not start ({error}): "
            "check that the GPU has memory free, and pip install 'plait[cuda]'"
        ) from None
