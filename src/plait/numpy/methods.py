"""The array's methods that are written with the namespace's functions.

Those functions need the class, so its own module cannot import them.
"""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

import plait.numpy.arithmetic as arithmetic
import plait.numpy.exports as exports
import plait.numpy.indexing as indexing
import plait.numpy.shapes as shapes
import plait.numpy.sorting as sorting
from plait.numpy.arguments import one_of
from plait.numpy.arrays import Array, peek
from plait.numpy.conversion import asarray
from plait.numpy.data_types import is_complex
from plait.numpy.devices import CPU
from plait.numpy.operands import placed
from plait.numpy.python_integers import weakened
from plait.numpy.shuffles import row_to_assign
from plait.numpy.ufunc_methods import apply_numpy_ufunc
from plait.runtime.cuda.arrays import DLPACK_CUDA
from plait.runtime.cuda.device import gpu

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
_DLPACK_CPU = 1

# `x.name(...)` is `name(x, ...)`.
_FUNCTIONS = (
    "all", "any", "argmax", "argmin", "argsort", "astype", "clip", "copy", "cumprod", "cumsum",
    "diagonal", "dot", "max", "mean", "min", "nonzero", "prod", "ravel", "repeat", "round",
    "searchsorted", "squeeze", "std", "sum", "swapaxes", "take", "trace", "var",
)  # fmt: skip


def attach_methods(xp: ModuleType) -> None:
    """Give `Array` its methods, once the namespace `xp` is complete."""

    def array_ufunc(_: Array, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return apply_numpy_ufunc(xp, ufunc, method, inputs, options)

    def array_namespace(_: Array, /, *, api_version: str | None = None) -> ModuleType:
        if api_version is not None:
            one_of(api_version, "api_version", API_VERSIONS)
        return xp

    members = {name: getattr(xp, name) for name in _FUNCTIONS} | {
        "T": property(shapes.transpose),
        "mT": property(shapes.matrix_transpose),
        "flat": property(shapes.flat),
        "real": _assignable(arithmetic.real),
        "imag": _assignable(arithmetic.imag),
        "at": property(indexing.Updater, doc="`x.at[i].add(y)` and its kin give an updated copy."),
        "conj": _conj,
        "conjugate": _conj,
        "flatten": _flatten,
        "reshape": _reshape,
        "sort": _sort,
        "to_device": _to_device,
        "transpose": _transpose,
        "view": _view,
        "__array__": _to_numpy,
        "__array_namespace__": array_namespace,
        "__array_ufunc__": array_ufunc,
        "__copy__": xp.copy,
        "__deepcopy__": lambda x, memo: xp.copy(x),
        "__dlpack__": _dlpack,
        "__dlpack_device__": _dlpack_device,
        "__getitem__": indexing.get_item,
        "__reduce__": lambda x: (asarray, (np.asarray(x),)),
        "__round__": _round,
        "__setitem__": _set_item,
    }
    for name, member in members.items():
        setattr(Array, name, member)


def _assignable(part: Callable[[Array], Array]) -> property:
    return property(part, lambda x, value: part(x).fill(value))


def _set_item(x: Array, key: Any, value: Any, /) -> None:
    if type(key) is int and type(value) is Array and value.own_node is None:
        value = row_to_assign(x, key, value)
    indexing.set_item(x, key, value)


def _round(x: Array, ndigits: int | None = None) -> Any:
    if ndigits is None:
        return round(x.item())
    result = arithmetic.round(x, ndigits)
    return weakened(result) if x.spec.weak else result


def _conj(x: Array) -> Array:
    """Unlike the function, this gives a real array itself, as NumPy's method does."""
    return arithmetic.conj(x) if is_complex(x.dtype) else x


def _reshape(x: Array, *shape: Any, order: str = "C", copy: bool | None = None) -> Array:
    return shapes.reshape(x, shape[0] if len(shape) == 1 else shape, order=order, copy=copy)


def _transpose(x: Array, *axes: Any) -> Array:
    return shapes.transpose(x, axes[0] if len(axes) == 1 else axes or None)


def _flatten(x: Array, order: str = "C") -> Array:
    return shapes.reshape(x, -1, order=order, copy=True)


def _view(x: Array, dtype: Any = None) -> Array:
    """A view of the same elements; or, given a dtype, of their bits read as that."""
    return x[...] if dtype is None else shapes.reinterpreted(x, dtype)


def _sort(x: Array, axis: int = -1) -> None:
    x[...] = sorting.sort(x, axis=axis)


def _to_device(x: Array, device: Any, /, *, stream: Any = None) -> Array:
    return placed(x, device)


def _to_numpy(x: Array, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
    if copy or (dtype is not None and dtype != x.dtype):
        return np.array(peek(x), dtype, copy=copy, order="C")
    return exports.shown(x)


def _dlpack(
    x: Array,
    /,
    *,
    stream: Any = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    if x.device != CPU:
        return exports.shared_on_gpu(
            x, stream=stream, max_version=max_version, dl_device=dl_device, copy=copy
        )
    value = np.array(x) if copy else exports.shared(x)
    # Before version 1 the protocol cannot say "read-only", so such a consumer gets a copy.
    if not value.flags.writeable and copy is None and (max_version or (0,))[0] < 1:
        value = value.copy()
    return value.__dlpack__(stream=stream, max_version=max_version, dl_device=dl_device, copy=copy)


def _dlpack_device(x: Array) -> tuple[int, int]:
    return (_DLPACK_CPU, 0) if x.device == CPU else (DLPACK_CUDA, gpu().number)
