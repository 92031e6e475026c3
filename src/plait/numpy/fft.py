"""Discrete Fourier transforms: the Array API's `fft` extension, and NumPy's 2-D forms."""

from __future__ import annotations

import math
from collections.abc import Sequence, Sized
from typing import Any

from plait.dialects import stablehlo as hlo
from plait.errors import PlaitTypeError, PlaitValueError
from plait.numpy.arguments import Axes, checked_axes, checked_axis, integer, integers, one_of
from plait.numpy.arithmetic import conj
from plait.numpy.arrays import Array
from plait.numpy.binding import apply, composite
from plait.numpy.comparisons import where
from plait.numpy.conversion import as_array, asarray
from plait.numpy.creation import arange
from plait.numpy.data_types import COMPLEX64, inexact_dtype, is_complex, result_type, working_dtype
from plait.numpy.primitives import converted, lengthened
from plait.numpy.shapes import moveaxis, roll

__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifft2", "ifftn", "ifftshift",
    "ihfft", "irfft", "irfft2", "irfftn", "rfft", "rfft2", "rfftfreq", "rfftn",
]  # fmt: skip

Lengths = Sequence[int] | None
Norm = str | None

_OPPOSITES = {None: "forward", "backward": "forward", "ortho": "ortho", "forward": "backward"}


def _transform(how: str, x: Any, lengths: Sequence[Any] | None, axes: Axes, norm: Norm) -> Array:
    """Transform several axes. `how` is the op's `fft_type` for the last of them."""
    one_of(norm, "norm", _OPPOSITES)
    x = as_array(x)
    if lengths is not None and not isinstance(lengths, Sized):
        raise PlaitTypeError(f"the lengths must be a sequence, not {lengths!r}")
    if axes is None:
        axes = range(-(x.ndim if lengths is None else len(lengths)), 0)
    numbers = [checked_axis(axis, x.ndim) for axis in integers(axes, "an axis")]
    lengths = [None] * len(numbers) if lengths is None else lengths
    if len(lengths) != len(numbers):
        raise PlaitValueError(f"the lengths {lengths} do not match the axes {axes}")
    hows = [how.replace("R", "")] * (len(numbers) - 1) + [how]
    steps = list(zip(hows, numbers, lengths, strict=False))
    steps = [(h, axis, _length(h, x.shape[axis], n)) for h, axis, n in steps]
    for each, axis, length in steps if how == "IRFFT" else reversed(steps):
        x = _along(x, how=each, axis=axis, length=length, norm=norm)
    return Array(x.node)


def _length(how: str, extent: int, given: Any) -> int:
    if given is None:
        length = 2 * (extent - 1) if how == "IRFFT" else extent
    else:
        length = extent if given == -1 else integer(given, "a length")
    if length < 1:
        raise PlaitValueError(f"a transform needs at least one point, not {length}")
    return length


@composite
def _along(x: Array, *, how: str, axis: int, length: int, norm: Norm) -> Array:
    if how == "RFFT" and is_complex(x.dtype):
        raise PlaitTypeError(f"a real transform is not defined for {x.dtype}")
    dtype = working_dtype(inexact_dtype(x.dtype))
    x = converted(x, dtype if how == "RFFT" else result_type(dtype, COMPLEX64))
    taken = length // 2 + 1 if how == "IRFFT" else length
    rows = lengthened(moveaxis(x, axis, -1)[..., :taken], taken)
    result = moveaxis(apply(hlo.FFT, rows, fft_type=how, fft_length=(length,)), -1, axis)
    if norm in (None, "backward"):
        return result
    scale = math.sqrt(length) if norm == "ortho" else length
    return result * (scale if how.startswith("I") else 1 / scale)


def fft(x: Any, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Array:
    return _transform("FFT", x, [n], axis, norm)


def ifft(x: Any, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Array:
    return _transform("IFFT", x, [n], axis, norm)


def rfft(x: Any, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Array:
    return _transform("RFFT", x, [n], axis, norm)


def irfft(x: Any, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Array:
    return _transform("IRFFT", x, [n], axis, norm)


def hfft(x: Any, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Array:
    return irfft(conj(x), n, axis, _OPPOSITES.get(norm, norm))


def ihfft(x: Any, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Array:
    return conj(rfft(x, n, axis, _OPPOSITES.get(norm, norm)))


def fftn(x: Any, /, s: Lengths = None, axes: Axes = None, norm: Norm = "backward") -> Array:
    return _transform("FFT", x, s, axes, norm)


def ifftn(x: Any, /, s: Lengths = None, axes: Axes = None, norm: Norm = "backward") -> Array:
    return _transform("IFFT", x, s, axes, norm)


def rfftn(x: Any, /, s: Lengths = None, axes: Axes = None, norm: Norm = "backward") -> Array:
    return _transform("RFFT", x, s, axes, norm)


def irfftn(x: Any, /, s: Lengths = None, axes: Axes = None, norm: Norm = "backward") -> Array:
    return _transform("IRFFT", x, s, axes, norm)


def fft2(x: Any, /, s: Lengths = None, axes: Axes = (-2, -1), norm: Norm = "backward") -> Array:
    return fftn(x, s, axes, norm)


def ifft2(x: Any, /, s: Lengths = None, axes: Axes = (-2, -1), norm: Norm = "backward") -> Array:
    return ifftn(x, s, axes, norm)


def rfft2(x: Any, /, s: Lengths = None, axes: Axes = (-2, -1), norm: Norm = "backward") -> Array:
    return rfftn(x, s, axes, norm)


def irfft2(x: Any, /, s: Lengths = None, axes: Axes = (-2, -1), norm: Norm = "backward") -> Array:
    return irfftn(x, s, axes, norm)


def _resolution(count: int, spacing: float) -> float:
    if isinstance(spacing, (int, float)) and not spacing:
        raise PlaitValueError("the spacing of samples cannot be zero")
    return 1 / (count * spacing)


def fftfreq(n: int, /, d: float = 1.0, *, dtype: Any = None, device: Any = None) -> Array:
    counts = arange(_length("FFT", 0, n), device=device)
    return asarray(where(counts < (n + 1) // 2, counts, counts - n) * _resolution(n, d), dtype)


def rfftfreq(n: int, /, d: float = 1.0, *, dtype: Any = None, device: Any = None) -> Array:
    return asarray(arange(_length("FFT", 0, n) // 2 + 1, device=device) * _resolution(n, d), dtype)


def _shifted(x: Array, axes: Axes, direction: int) -> Array:
    numbers = checked_axes(axes, x.ndim)
    return roll(x, [direction * (x.shape[axis] // 2) for axis in numbers], numbers)


def fftshift(x: Any, /, axes: Axes = None) -> Array:
    return _shifted(as_array(x), axes, 1)


def ifftshift(x: Any, /, axes: Axes = None) -> Array:
    return _shifted(as_array(x), axes, -1)
