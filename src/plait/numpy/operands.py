"""How numbers and other libraries' arrays become nodes, which ops can then take."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.dialects.stablehlo.builder import TensorBuilder
from plait.errors import PlaitError, PlaitTypeError, PlaitValueError
from plait.frontend.lazy.nodes import Node, Spec, Step, concrete
from plait.frontend.lazy.recording import record
from plait.frontend.lazy.traces import current
from plait.ir import Value
from plait.numpy.arguments import PlaitOverflowError
from plait.numpy.arrays import Array
from plait.numpy.data_types import PYTHON_SCALARS, DType, dtype_of
from plait.numpy.devices import (
    CPU,
    CUDA,
    check_device,
    default_device,
    device_of,
    is_foreign_gpu_array,
)
from plait.numpy.memory import Loan, Terms, copied, value_of
from plait.numpy.steps import built_step
from plait.runtime.cuda.arrays import from_dlpack, on_device, upload


def node_of(x: Any) -> Node:
    """The node for the value that `x` has now. A Python scalar's is weak.

    A list of traced arrays has none: `conversion.as_array` stacks those.
    """
    if type(x) is Array:
        return x.own_node or x.node
    if (spec := PYTHON_SCALARS.get(type(x))) is not None:
        return Node(spec, to_numpy(x, spec.dtype), 0)
    return imported(x).node


def imported(obj: Any, dtype: DType | None = None, device: Any = None) -> Array:
    """A copy of something that is not plait's. One from a GPU keeps its dtype and stays there."""
    if is_foreign_gpu_array(obj):
        return Array(concrete(from_dlpack(obj, None)))
    refuse_masked(obj)
    source = to_numpy(obj, None if isinstance(obj, np.ndarray) else dtype)
    value = copied(source, dtype_of(source.dtype) if dtype is None else dtype)
    result = Array(concrete(value), is_declared=True)
    return result if (device or default_device()) == CPU else placed(result, CUDA)


def borrowing(memory: Any) -> Array:
    """An array whose memory is another library's: a NumPy array of any strides, or on the GPU."""
    result = Array(None, is_declared=True)
    result.loan = Loan(concrete(memory), Terms.BORROWED)
    return result


def to_numpy(x: Any, dtype: DType | None = None) -> NDArray[Any]:
    """`numpy.asarray`, with plait's errors."""
    try:
        return np.asarray(x, dtype)
    except PlaitError:
        raise
    except OverflowError as error:
        raise PlaitOverflowError(str(error)) from None
    except ValueError as error:
        raise PlaitValueError(f"cannot make an array: {error}") from None
    except TypeError as error:
        raise PlaitTypeError(f"cannot make an array: {error}") from None


def placed(x: Array, device: Any) -> Array:
    """`x`, or a copy of it on another device. A traced function runs where its arguments are."""
    check_device(device)
    if device is None or current.trace is not None or device_of(node := x.node) == device:
        return x
    if device == CPU:
        return Array(concrete(value_of(node)))
    if node.value is not None:
        return Array(concrete(upload(node.value)))
    # It stays pending, but now depends on something that is on the GPU.
    truth = concrete(on_device(np.array(True)))
    return Array(record(_selecting_step(truth.spec, node.spec), (truth, node)))


@lru_cache(maxsize=64)
def _selecting_step(*specs: Spec) -> Step:
    def select(builder: TensorBuilder, truth: Value, x: Value) -> Value:
        return builder.select(builder.broadcast(truth, x.shape, ()), x, x)

    return built_step(select, specs, {})


def is_masked(obj: object) -> bool:
    """Only a subclass of arrays can be, which spares most programs the import of `numpy.ma`."""
    is_subclass = type(obj) is not np.ndarray and isinstance(obj, np.ndarray)
    return is_subclass and isinstance(obj, np.ma.MaskedArray)


def refuse_masked(obj: object) -> None:
    if is_masked(obj):
        raise PlaitTypeError("plait arrays have no mask; fill the masked array first")
