"""`asarray` and its kin, which make an array of anything that NumPy would take for one."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from plait.dialects.stablehlo.builder import TensorBuilder
from plait.errors import PlaitTypeError, PlaitValueError
from plait.frontend.lazy.nodes import concrete
from plait.frontend.lazy.traces import TracerError
from plait.ir import Value
from plait.ir.types import ELEMENT_OF_DTYPE
from plait.numpy.arguments import checked_axis
from plait.numpy.arrays import Array
from plait.numpy.binding import built
from plait.numpy.data_types import DType, dtype_of, is_integer, promote
from plait.numpy.devices import CPU, check_device, is_foreign_gpu_array
from plait.numpy.operands import borrowing, imported, is_masked, node_of, placed, refuse_masked
from plait.numpy.primitives import converted
from plait.numpy.python_integers import fitting
from plait.numpy.views import detached
from plait.runtime.cuda import arrays as gpu_arrays


def as_array(x: Any) -> Array:
    """`x` as a function's operand. Unlike `asarray`, it leaves a Python scalar weak."""
    if type(x) is Array:
        return x
    return asarray(x) if isinstance(x, (list, tuple)) else Array(node_of(x))


def as_viewable(x: Any) -> Array:
    """`x` as the operand of a function that gives a view, which must alias a NumPy array too."""
    if type(x) is Array:
        return x
    return borrowing(np.asarray(x)) if _can_be_borrowed(x) else as_array(x)


def _can_be_borrowed(x: Any) -> bool:
    is_plain = isinstance(x, np.ndarray) and not is_masked(x)
    return is_plain and x.dtype in ELEMENT_OF_DTYPE and x.flags.aligned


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
            return astype(obj, obj.dtype, copy=bool(copy), device=device)
        if copy is False:
            raise PlaitValueError(f"{obj.dtype} cannot become {wanted} without a copy")
        return astype(fitting(obj, wanted), wanted, device=device)
    if is_foreign_gpu_array(obj):
        memory = gpu_arrays.from_dlpack(obj, copy)
        shared = borrowing(memory) if copy is False else Array(concrete(memory))
        return asarray(shared, wanted, device=device, copy=copy)
    if copy is False:
        refuse_masked(obj)
        return asarray(_borrowed(obj, wanted), device=device, copy=False)
    try:
        return imported(obj, wanted, device)
    except TracerError:
        if not isinstance(obj, (list, tuple)):
            raise
        return stack([item if wanted is None else asarray(item, wanted) for item in obj])


def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Array:
    """Convert to a dtype. With `copy=False`, an array that already has it is itself the result."""
    source = as_array(x) if copy else as_viewable(x)
    result = placed(converted(source, dtype_of(dtype)), device)
    return detached(result, source) if copy or result is not source else result


def as_arrays(arrays: Any, name: str) -> list[Array]:
    """The sequence that the function of this name is to join."""
    if not hasattr(arrays, "__getitem__"):
        raise PlaitTypeError(f"{name} needs a sequence of arrays, not a {type(arrays).__name__}")
    if not len(arrays):
        raise PlaitValueError(f"{name} needs at least one array")
    return [as_array(x) for x in arrays]


def stack(arrays: Any, /, axis: int = 0, *, dtype: Any = None) -> Array:
    parts = as_arrays(arrays, "stack")
    for x in parts:
        if x.shape != parts[0].shape:
            raise PlaitValueError(f"the shapes {parts[0].shape} and {x.shape} cannot be stacked")
    if dtype is None and is_integer(promote([x.spec for x in parts])):
        parts = [converted(x, x.dtype) for x in parts]  # A Python integer may not fit the others.
    dtype = promote([x.spec for x in parts]) if dtype is None else dtype_of(dtype)
    axis = checked_axis(axis, parts[0].ndim + 1)
    return _stacked(*[converted(x, dtype) for x in parts], axis=axis)


@built
def _stacked(builder: TensorBuilder, *parts: Value, axis: int) -> Value:
    shape = (*parts[0].shape[:axis], 1, *parts[0].shape[axis:])
    return builder.concatenate([builder.reshape(part, shape) for part in parts], axis)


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
    return result.reshape((1,) * (ndmin - result.ndim) + result.shape) if ndmin else result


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
