"""Opens cuBLAS and cuSOLVER, and turns their statuses into errors.

They are called through ctypes, because CuPy's bindings refuse to run while a graph is captured.
"""

from __future__ import annotations

import ctypes
from typing import Any

from plait.errors import OutOfMemoryError, PlaitError
from plait.ir.types import BF16, C64, C128, F16, F32, F64

DATA_TYPES = {F32: 0, F64: 1, F16: 2, C64: 4, C128: 5, BF16: 14}  # `cudaDataType`.

# `cublasStatus_t` and `cusolverStatus_t`.
_STATUSES = {
    "cublas": {
        1: "NOT_INITIALIZED",
        3: "ALLOC_FAILED",
        7: "INVALID_VALUE",
        8: "ARCH_MISMATCH",
        11: "MAPPING_ERROR",
        13: "EXECUTION_FAILED",
        14: "INTERNAL_ERROR",
        15: "NOT_SUPPORTED",
    },
    "cusolver": {
        1: "NOT_INITIALIZED",
        2: "ALLOC_FAILED",
        3: "INVALID_VALUE",
        4: "ARCH_MISMATCH",
        5: "MAPPING_ERROR",
        6: "EXECUTION_FAILED",
        7: "INTERNAL_ERROR",
        9: "NOT_SUPPORTED",
    },
}
_INSTALL = "pip install --upgrade 'plait[cuda]'"


class NvidiaLibrary:
    """One of the libraries, with a handle for the GPU, which must be active."""

    def __init__(self, name: str, create: str) -> None:
        self._name, self._functions = name, load(name)
        self._handle = self.new(create)

    def new(self, create: str) -> ctypes.c_void_p:
        """The opaque object that a function of this name makes."""
        made = ctypes.c_void_p()
        self._invoke(create, ctypes.byref(made))
        return made

    def call(self, function: str, *arguments: Any) -> None:
        """Call a function on the handle. Python's integers become C's `int`s."""
        self._invoke(function, self._handle, *arguments)

    def _invoke(self, name: str, *arguments: Any) -> None:
        function = getattr(self._functions, name, None)
        if function is None:
            raise PlaitError(f"this version of {self._name} has no {name}: {_INSTALL}")
        if status := function(*arguments):
            cause = _STATUSES[self._name].get(status, str(status))
            error = OutOfMemoryError if cause == "ALLOC_FAILED" else PlaitError
            raise error(f"{name} failed with {self._name.upper()}_STATUS_{cause}")


def load(name: str) -> Any:
    """The library that CuPy would load: from NVIDIA's wheels, conda or a toolkit."""
    from cuda.pathfinder import load_nvidia_dynamic_lib

    try:
        return ctypes.CDLL(load_nvidia_dynamic_lib(name).abs_path)
    except (OSError, RuntimeError) as error:
        reason = str(error).partition("\n")[0]
        raise PlaitError(f"{name} did not load ({reason}): {_INSTALL}") from None
