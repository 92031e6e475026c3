"""The ops that are neither kernels nor products: libraries run some, and the host the rest."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from plait.errors import Location
from plait.runtime.cuda import solvers
from plait.runtime.cuda.device import Gpu
from plait.runtime.library.calls import LoadedCall

# Runs an op on the addresses of its inputs and then its results.
GpuRoutine = Callable[[Sequence[int]], None]


def library_routine(gpu: Gpu, call: LoadedCall) -> GpuRoutine:
    if call.name == "cuda.solver":
        return lambda addresses: solvers.solve(gpu, call, addresses)
    if call.is_collective:
        return lambda addresses: _on_host(gpu, call, addresses)
    if not call.is_interpreted:
        return lambda addresses: _on_gpu(gpu, call, addresses)
    name = call.options.get("call_target_name", call.name)
    if not name.startswith("check."):
        warn_of(call.location, f"{name} has no GPU form, so its operands go to the host and back")
    return lambda addresses: _on_host(gpu, call, addresses)


def warn_of(location: Location | None, problem: str) -> None:
    """Tell the user that an op will be slow, and where it is."""
    warnings.warn(f"{location}: {problem}" if location else problem, RuntimeWarning, 2)


def _on_gpu(gpu: Gpu, call: LoadedCall, addresses: Sequence[int]) -> None:
    x, result = [
        gpu.view(address, type.shape, type.element.dtype, None)
        for address, type in zip(addresses, call.types, strict=True)
    ]
    result[...] = _ROUTINES[call.name](gpu.cupy, call.options, x)


def _on_host(gpu: Gpu, call: LoadedCall, addresses: Sequence[int]) -> None:
    places = [
        (address, np.empty(type.shape, type.element.dtype))
        for address, type in zip(addresses, call.types, strict=True)
    ]
    for address, array in places[: call.inputs]:
        gpu.read(address, array)
    call(*[array for _, array in places])
    for address, array in places[call.inputs :]:
        gpu.write(address, array)


def _fft(cupy: Any, options: Mapping[str, Any], x: Any) -> Any:
    fft, lengths = cupy.fft, options["fft_length"]
    routines = {"FFT": fft.fftn, "IFFT": fft.ifftn, "RFFT": fft.rfftn, "IRFFT": fft.irfftn}
    return routines[options["fft_type"]](x, lengths, tuple(range(-len(lengths), 0)))


_ROUTINES: dict[str, Callable[[Any, Mapping[str, Any], Any], Any]] = {
    "cuda.argsort": lambda cupy, options, x: cupy.argsort(x, kind="stable"),
    "stablehlo.fft": _fft,
}
