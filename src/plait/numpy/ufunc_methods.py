"""Makes the elementwise functions stand in for NumPy's ufuncs: `add.at`, and `numpy.add` itself."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

import plait.numpy.reductions as reductions
from plait.dialects import stablehlo as hlo
from plait.errors import PlaitTypeError
from plait.ir import OpDef
from plait.numpy.arrays import Array
from plait.numpy.conversion import as_array, is_labelled
from plait.numpy.indexing import update_at
from plait.numpy.memory import check_writable_now
from plait.numpy.ufuncs import Binary, checked_out, with_options

# The functions that have `reduce` and `accumulate`, with the op and the reduction that each is.
_COMBINING: dict[str, tuple[OpDef, Callable[..., Array]]] = {
    "add": (hlo.ADD, reductions.sum),
    "multiply": (hlo.MULTIPLY, reductions.prod),
    "maximum": (hlo.MAXIMUM, reductions.max),
    "minimum": (hlo.MINIMUM, reductions.min),
}


def attach_ufunc_methods(xp: ModuleType) -> None:
    """Give the namespace's binary functions their methods, which are written with its others."""
    for name, function in vars(xp).items():
        if name in xp.__all__ and "plan" in getattr(function, "__dict__", ()):
            function.outer, function.at = partial(_outer, function), partial(_at, function)
        if name in _COMBINING:
            function.reduce = partial(_reduce, name)
            function.accumulate = partial(_accumulate, name)


def _outer(function: Binary, x1: Any, x2: Any, /) -> Array:
    x, y = as_array(x1), as_array(x2)
    return function(x[(..., *[None] * y.ndim)], y)


def _at(function: Any, x: Any, key: Any, value: Any, /) -> None:
    if isinstance(x, np.ndarray):
        getattr(np, function.__name__).at(x, key, value)
    else:
        update_at(function, checked_out(x), key, value)


def _reduce(name: str, x: Any, /, axis: Any = 0, **options: Any) -> Any:
    if is_labelled(type(x)):
        return getattr(np, name).reduce(x, axis=axis, **options)
    return _COMBINING[name][1](x, axis, **options)


def _accumulate(name: str, x: Any, /, axis: int = 0) -> Any:
    if is_labelled(type(x)):
        return getattr(np, name).accumulate(x, axis=axis)
    x = as_array(x)
    return reductions.cumulative(x, _COMBINING[name][0], axis, _reduce(name, x, ()).dtype)


def apply_numpy_ufunc(
    xp: ModuleType, ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: dict[str, Any]
) -> Any:
    """What NumPy's `ufunc` does with plait arrays. It stays lazy where `xp` has the function."""
    is_ours = getattr(np, ufunc.__name__, None) is ufunc and ufunc.__name__ in xp.__all__
    if method == "at" and type(inputs[0]) is Array:
        if is_ours and hasattr(function := getattr(xp, ufunc.__name__), "at"):
            return function.at(*inputs)
        raise PlaitTypeError(f"{ufunc.__name__}.at cannot change a plait array; use x.at[index]")
    outputs = options.get("out", ())
    if is_ours and method == "__call__":
        function = getattr(xp, ufunc.__name__)
        if not options:
            return function(*inputs)
        is_lazy = ufunc.nout == 1 and all(type(output) is Array for output in outputs)
        if is_lazy and options.keys() <= {"out", "where", "dtype"}:
            out, where = outputs[0] if outputs else None, options.get("where", True)
            return with_options(function, inputs, out, where, options.get("dtype"))
    if any(type(output) is Array for output in outputs):
        raise PlaitTypeError(f"{ufunc.__name__} cannot write to a plait array with these options")
    if outputs and any(type(x) is Array and x.is_traced for x in inputs):
        check_writable_now(outputs[0])  # As for `total += x`, where `total` is NumPy's.
    options = {name: _evaluated(value) for name, value in options.items()}
    return getattr(ufunc, method)(*map(_evaluated, inputs), **options)


def _evaluated(x: Any) -> Any:
    return np.asarray(x) if type(x) is Array else x
