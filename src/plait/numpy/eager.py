"""Functions that NumPy computes at once. They take and give plait arrays, but cannot be traced.

So does any function that is given a pandas or an xarray object, since only NumPy's hands the work
back to that library, which keeps the labels, aligns by them and skips missing values.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from types import FunctionType
from typing import Any

import numpy as np

from plait.frontend.lazy.traces import TracerError
from plait.ir.types import ELEMENT_OF_DTYPE
from plait.numpy.arguments import numpys_errors
from plait.numpy.arrays import Array
from plait.numpy.conversion import asarray, is_labelled

# These are asked for the bare elements, or write to a plait array.
_CONVERTERS = frozenset(
    ["array", "asanyarray", "asarray", "copyto", "fill_diagonal", "from_dlpack", "put_along_axis"]
)


def _converted(item: Any, convert: Callable[[Any], Any]) -> Any:
    """The item converted, or its members if it is a list or a tuple."""
    if type(item) in (list, tuple):
        return type(item)(_converted(member, convert) for member in item)
    return convert(item)


def _from_numpy(x: Any) -> Any:
    return asarray(x) if type(x) is np.ndarray and x.dtype in ELEMENT_OF_DTYPE else x


def _eager(original: Callable[..., Any], advice: str = "") -> Callable[..., Any]:
    name = original.__name__

    def to_numpy(x: Any) -> Any:
        if type(x) is Array and x.is_traced:
            raise TracerError(
                f"{name} is computed by NumPy, so it cannot take a traced array{advice}"
            )
        return np.asarray(x) if type(x) is Array else x

    def function(*arguments: Any, **options: Any) -> Any:
        options = {option: _converted(value, to_numpy) for option, value in options.items()}
        with numpys_errors(name):
            result = original(*_converted(arguments, to_numpy), **options)
        return _converted(result, _from_numpy)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`numpy.{name}`, which evaluates its arguments."
    return function


def trim_zeros(filt: Any, /, *arguments: Any, **options: Any) -> Any:
    """`numpy.trim_zeros`, which evaluates its argument and gives a view of it."""
    if type(filt) is not Array or filt.is_traced or not filt.ndim:
        return _eager(np.trim_zeros)(filt, *arguments, **options)
    values = np.array(filt)
    with numpys_errors("trim_zeros"):
        part = np.trim_zeros(values, *arguments, **options)
    first = (part.ctypes.data - values.ctypes.data) // values.itemsize
    corner = np.unravel_index(first, values.shape) if part.size else (0,) * part.ndim
    return filt[tuple(slice(start, start + n) for start, n in zip(corner, part.shape, strict=True))]


def by_numpy(name: str) -> Callable[..., Any]:
    """NumPy's function of this name, for operands among which one has labels."""
    return _eager(getattr(np, name), " beside one with labels. Use .to_numpy() to drop them")


def defer_labelled(namespace: dict[str, Any]) -> None:
    """Make the namespace's functions hand labelled arguments to NumPy's of the same name.

    Elementwise functions see to that themselves, off their quick path.
    """
    wrappers: dict[Any, Any] = {}
    for name in namespace["__all__"]:
        function = namespace.get(name)
        if type(function) is not FunctionType or name not in vars(np) or name in _CONVERTERS:
            continue
        if function.__module__.startswith("plait.numpy.") and function.__module__ != __name__:
            namespace[name] = wrapper = wrappers.setdefault(function, _deferring(function, name))
            wrapper.__module__, wrapper.__qualname__ = namespace["__name__"], name  # To pickle.


def _deferring(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    @wraps(function)
    def deferring(*arguments: Any, **options: Any) -> Any:
        for argument in arguments:
            if type(argument) is not Array and is_labelled(type(argument)):
                return by_numpy(name)(*arguments, **options)
        return function(*arguments, **options)

    return deferring


apply_along_axis = _eager(np.apply_along_axis)
bartlett = _eager(np.bartlett)
blackman = _eager(np.blackman)
block = _eager(np.block)
compress = _eager(np.compress)
diag_indices = _eager(np.diag_indices)
fromiter = _eager(np.fromiter)
gcd = _eager(np.gcd)
genfromtxt = _eager(np.genfromtxt)
geomspace = _eager(np.geomspace)
hamming = _eager(np.hamming)
hanning = _eager(np.hanning)
histogram2d = _eager(np.histogram2d)
histogramdd = _eager(np.histogramdd)
kaiser = _eager(np.kaiser)
lcm = _eager(np.lcm)
load = _eager(np.load)
loadtxt = _eager(np.loadtxt)
modf = _eager(np.modf)
nanmedian = _eager(np.nanmedian)
nanpercentile = _eager(np.nanpercentile)
nanquantile = _eager(np.nanquantile)
packbits = _eager(np.packbits)
polyder = _eager(np.polyder)
polyfit = _eager(np.polyfit)
polyint = _eager(np.polyint)
ravel_multi_index = _eager(np.ravel_multi_index)
resize = _eager(np.resize)
roots = _eager(np.roots)
save = _eager(np.save)
savetxt = _eager(np.savetxt)
savez = _eager(np.savez)
unpackbits = _eager(np.unpackbits)
unwrap = _eager(np.unwrap)
vander = _eager(np.vander)
