"""The Array API's inspection namespace."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait.errors import PlaitError
from plait.numpy.arguments import MOST_DIMENSIONS
from plait.numpy.data_types import COMPLEX128, FLOAT64, INT64, DType, isdtype
from plait.numpy.devices import CPU, DEVICES, check_device, default_device
from plait.runtime.cuda.device import gpu

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_STANDARD_DTYPES = ("bool", *_INTEGERS, "float32", "float64", "complex64", "complex128")


class NamespaceInfo:
    def capabilities(self) -> dict[str, Any]:
        """These hold outside `jit`."""
        return {
            "boolean indexing": True,
            "data-dependent shapes": True,
            "max dimensions": MOST_DIMENSIONS,
        }

    def default_device(self) -> str:
        return default_device()

    def devices(self) -> tuple[str, ...]:
        try:
            gpu()
        except PlaitError:
            return (CPU,)
        return DEVICES

    def default_dtypes(self, *, device: Any = None) -> dict[str, DType]:
        check_device(device)
        return {
            "real floating": FLOAT64,
            "complex floating": COMPLEX128,
            "integral": INT64,
            "indexing": INT64,
        }

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, DType]:
        check_device(device)
        names = [name for name in _STANDARD_DTYPES if kind is None or isdtype(name, kind)]
        return {name: np.dtype(name) for name in names}


def __array_namespace_info__() -> NamespaceInfo:
    return NamespaceInfo()
