"""Matrix products.

cuBLAS is called through ctypes, because CuPy's bindings refuse to run while a graph is captured.
"""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Callable, Sequence
from ctypes import c_int, c_longlong, c_size_t, c_void_p
from typing import Any

import numpy as np

from plait.errors import PlaitError, PlaitValueError
from plait.ir import Op
from plait.ir.types import BF16, C64, C128, F16, F32, F64
from plait.runtime.cuda.device import Enqueue, Gpu

# The values of `cudaDataType`, `cublasComputeType_t` and `cublasGemmAlgo_t`.
_DATA_TYPES = {F32: 0, F64: 1, F16: 2, C64: 4, C128: 5, BF16: 14}
_COMPUTE_32F, _COMPUTE_64F, _COMPUTE_32F_FAST_TF32 = 68, 70, 77
_DEFAULT_ALGORITHM = -1
_WORKSPACE_BYTES = 32 << 20  # What cuBLAS's manual advises for Hopper.

_MATRICES = (c_void_p, c_int, c_int, c_longlong)  # Address, type, row length and size of each.
_PRODUCT = (*[c_int] * 5, c_void_p, *_MATRICES, *_MATRICES, c_void_p, *_MATRICES, *[c_int] * 3)


def product(gpu: Gpu, op: Op, slots: Sequence[int]) -> Enqueue:
    """cuBLAS reads matrices by columns, so it is asked for the transpose: `rhs.T @ lhs.T`."""
    (lhs, rhs), (is_lhs_turned, is_rhs_turned) = op.operands, op["transposed"]
    count, rows, columns = op.result.shape
    depth, result = lhs.shape[1 if is_lhs_turned else 2], op.result.tensor.element
    factor_type, compute_type = _DATA_TYPES[lhs.tensor.element], _compute_type(op)
    one, zero = (np.array(number, result.dtype).tobytes() for number in (1, 0))
    cublas, (left, right, out) = _cublas(gpu), slots

    def multiply(frame: Sequence[int], stream: Any) -> None:
        cublas.use(stream)
        cublas.multiply(
            *(is_rhs_turned, is_lhs_turned, columns, rows, depth),
            one,
            *(frame[right], factor_type, rhs.shape[2], depth * columns),
            *(frame[left], factor_type, lhs.shape[2], rows * depth),
            zero,
            *(frame[out], _DATA_TYPES[result], columns, rows * columns),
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


class _Cublas:
    """A handle for the GPU, which must be active, and the functions that take it."""

    def __init__(self, gpu: Gpu) -> None:
        self._library, self._handle = load_library(), c_void_p()
        _check("cublasCreate", self._library.cublasCreate_v2(ctypes.byref(self._handle)))
        self._set_stream = self._function("cublasSetStream_v2", c_void_p)
        self._set_workspace = self._function("cublasSetWorkspace_v2", c_void_p, c_size_t)
        self.multiply = self._function("cublasGemmStridedBatchedEx", *_PRODUCT)
        self._workspace = gpu.allocate(_WORKSPACE_BYTES)
        self._stream = None

    def use(self, stream: Any) -> None:
        """A new stream drops the workspace, without which cuBLAS would allocate inside graphs."""
        if stream is not self._stream:
            self._set_stream(stream.ptr)
            self._set_workspace(self._workspace.ptr, _WORKSPACE_BYTES)
            self._stream = stream

    def _function(self, name: str, *parameters: Any) -> Callable[..., None]:
        function = getattr(self._library, name)
        function.argtypes = c_void_p, *parameters
        return lambda *arguments: _check(name, function(self._handle, *arguments))


_cublas = functools.cache(_Cublas)


def load_library() -> Any:
    """The library that CuPy would load: from NVIDIA's wheels, conda or a toolkit."""
    from cuda.pathfinder import load_nvidia_dynamic_lib

    try:
        return ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)
    except (OSError, RuntimeError) as error:
        reason = str(error).partition("\n")[0]
        raise PlaitError(f"cuBLAS did not load ({reason}): pip install 'plait[cuda]'") from None


def _check(name: str, status: int) -> None:
    if status:
        raise PlaitError(f"{name} failed with status {status}: check that the GPU has memory free")
