"""Brings the writes that a traced function made to its stand-ins to the arrays themselves."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait.errors import PlaitValueError
from plait.frontend.lazy.evaluation import evaluate
from plait.numpy.arrays import Array, peek
from plait.numpy.devices import is_foreign_gpu_array
from plait.numpy.memory import check_writable_now
from plait.numpy.operands import borrowing
from plait.numpy.views import write
from plait.runtime.cuda import arrays as gpu_arrays
from plait.runtime.cuda.device import gpu


def is_mutable(x: Any) -> bool:
    """Whether a write can change it. For a number or one of JAX's arrays, `+=` only rebinds."""
    if type(x) is Array:
        return not x.is_scalar
    is_array = hasattr(x, "__setitem__") and hasattr(x, "shape") and not isinstance(x, np.generic)
    return is_array and not type(x).__module__.startswith("jax")


def write_back(target: Any, value: Array) -> None:
    """`target[...] = value`, for an array of any library."""
    if not is_mutable(target):
        return
    if type(target) is Array:
        write(target, value)
        return
    check_writable_now(target)
    if is_foreign_gpu_array(target):
        evaluate([value.node])
        _write_on_gpu(target, gpu_arrays.on_device(value.node.value))
    else:
        target[...] = peek(value)


def _write_on_gpu(target: Any, value: gpu_arrays.DeviceArray) -> None:
    """Copy a value into another library's array, and wait: that may read it on its own stream."""
    device = gpu()
    value.settle()
    with device.active():
        theirs = device.cupy.from_dlpack(target)
        device.synchronise()
        theirs[...] = device.view(value.address, value.shape, value.dtype, value)
        device.synchronise()


def as_shared(x: Any) -> Any:
    """An argument as a plait array that aliases it, for a function that runs without a trace."""
    if type(x) is Array or not is_mutable(x):
        return x
    if not isinstance(x, np.ndarray) or not x.dtype.isnative:
        raise PlaitValueError(
            f"a {type(x).__name__} of {x.dtype} cannot be an argument of a call that writes to "
            "arrays which overlap. Pass a copy, or plait's own arrays"
        )
    return borrowing(np.asarray(x))
