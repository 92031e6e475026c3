"""How values from outside become nodes and arrays."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

import plait.numpy as xp
from plait.errors import PlaitError, PlaitTypeError, PlaitValueError
from plait.frontend.lazy.nodes import Node, concrete
from plait.frontend.lazy.traces import TracerError
from plait.ir.types import ELEMENT_OF_DTYPE
from plait.numpy.arguments import PlaitOverflowError
from plait.numpy.arrays import Array
from plait.numpy.data_types import PYTHON_SCALARS, DType, dtype_of
from plait.numpy.devices import (
    CPU,
    CUDA,
    check_device,
    default_device,
    is_foreign_gpu_array,
    placed,
)
from plait.numpy.memory import Loan, Terms, copied
from plait.runtime.cuda import arrays as gpu_arrays


def node_of(x: Any) -> Node:
    """The node for the value that `x` has now. A Python scalar's is weak."""
    if type(x) is Array:
        return x.own_node or x.node
    if (spec := PYTHON_SCALARS.get(type(x))) is not None:
        return Node(spec, to_numpy(x, spec.dtype), 0)
    return asarray(x).node


def as_array(x: Any) -> Array:
    """`x` as a function's operand. Unlike `asarray`, it leaves a Python scalar weak."""
    return x if type(x) is Array else Array(node_of(x))


def as_viewable(x: Any) -> Array:
    """`x` as the operand of a function that gives a view, which must alias a NumPy array too."""
    if type(x) is Array:
        return x
    return borrowing(np.asarray(x)) if _can_be_borrowed(x) else Array(node_of(x))


def _can_be_borrowed(x: Any) -> bool:
    is_plain = isinstance(x, np.ndarray) and not is_masked(x)
    return is_plain and x.dtype in ELEMENT_OF_DTYPE and x.flags.aligned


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


def asarray(
    obj: Any, /, dtype: Any = None, *, device: Any = None, copy: bool | None = None
) -> Array:
    """An array of `obj`'s values. Memory from outside plait is copied, unless `copy` is False.

    With `copy=False` the memory is shared, so each side sees what the other writes.
    """
    if type(obj) is Array and dtype is device is None and not copy and not obj.spec.weak:
        return obj
    check_device(device)
    wanted = None if dtype is None else dtype_of(dtype)
    if type(obj) is Array:
        if copy is False and device is not None and device != obj.device:
            raise PlaitValueError(f"an array cannot move to {device!r} without a copy")
        if wanted is None or obj.dtype == wanted:
            return xp.astype(obj, obj.dtype, copy=bool(copy), device=device)
        if copy is False:
            raise PlaitValueError(f"{obj.dtype} cannot become {wanted} without a copy")
        return xp.astype(xp.python_integers.fitting(obj, wanted), wanted, device=device)
    if is_foreign_gpu_array(obj):
        memory = gpu_arrays.from_dlpack(obj, copy)
        shared = borrowing(memory) if copy is False else Array(concrete(memory))
        return asarray(shared, wanted, device=device, copy=copy)
    if is_masked(obj):
        raise PlaitTypeError("plait arrays have no mask; fill the masked array first")
    if copy is False:
        return asarray(_borrowed(obj, wanted), device=device, copy=False)
    try:
        source = to_numpy(obj, None if isinstance(obj, np.ndarray) else wanted)
    except TracerError:
        if not isinstance(obj, (list, tuple)):
            raise
        return xp.stack([item if wanted is None else asarray(item, wanted) for item in obj])
    value = copied(source, dtype_of(source.dtype) if wanted is None else wanted)
    result = Array(concrete(value), is_declared=True)
    return result if (device or default_device()) == CPU else placed(result, CUDA)


def _borrowed(obj: Any, wanted: DType | None) -> Array:
    try:
        source = np.asarray(obj, wanted, copy=False)
    except ValueError:
        source = None
    if not _can_be_borrowed(source):
        raise PlaitValueError("only an aligned array of the right dtype needs no copy")
    return borrowing(source)


def array(obj: Any, /, dtype: Any = None, *, copy: bool | None = True, ndmin: int = 0) -> Array:
    """A new array of `obj`'s values."""
    result = asarray(obj, dtype, copy=copy)
    result.is_declared |= result is not obj
    return xp.reshape(result, (1,) * (ndmin - result.ndim) + result.shape) if ndmin else result


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Array:
    """An array from another library. As in `asarray`, it is copied unless `copy` is False."""
    if type(x) is Array or is_foreign_gpu_array(x):
        return asarray(x, device=device, copy=copy)
    return asarray(np.from_dlpack(x), device=device or CPU, copy=copy)


def _is_labelled(kind: type) -> bool:
    """Whether these are pandas' or xarray's objects, which match up their elements by label."""
    packages = {parent.__module__.partition(".")[0] for parent in kind.__mro__}
    return hasattr(kind, "__array_ufunc__") and not packages.isdisjoint(("pandas", "xarray"))


is_labelled: Callable[[type], bool] = cache(_is_labelled)


def without_labels(x: Any) -> Any:
    return asarray(x) if is_labelled(type(x)) else x


def is_masked(obj: object) -> bool:
    """Only a subclass of arrays can be, which spares most programs the import of `numpy.ma`."""
    is_subclass = type(obj) is not np.ndarray and isinstance(obj, np.ndarray)
    return is_subclass and isinstance(obj, np.ma.MaskedArray)
