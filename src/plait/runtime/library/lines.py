"""Fourier transforms and sorts by NumPy. Both work on lines, which threads share out."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.runtime import buffers
from plait.runtime.library.sharing import in_parallel

Array = NDArray[Any]
# Reads each line of its first array along an axis, and writes that line of its second.
Action = Callable[[Array, Array, int], None]

_LEAST_TASK_ELEMENTS = 16384
_MOST_TASKS = 16


def fft(options: Mapping[str, Any], source: Array, result: Array) -> None:
    how = options["fft_type"]
    *others, last = range(source.ndim - len(options["fft_length"]), source.ndim)
    if how == "IRFFT":  # The real transform comes last, and the others need complex memory.
        between = buffers.empty(source.shape, source.dtype) if others else source
        steps = [*((_backward, between, axis) for axis in others), (_to_real, result, last)]
    else:
        action = _backward if how == "IFFT" else _forward
        steps = [(action, result, axis) for axis in (last, *others)]
    for action, target, axis in steps:
        _on_lines(action, source, target, axis)
        source = target


def _forward(source: Array, target: Array, axis: int) -> None:
    transform = np.fft.fft if source.dtype.kind == "c" else np.fft.rfft
    if target.dtype == np.complex128:
        transform(source, axis=axis, out=target)
        return
    # Unless it is asked to scale, NumPy works in double precision, at a quarter of the speed.
    transform(source, axis=axis, norm="forward", out=target)
    parts = target.view(np.float32)
    parts *= source.shape[axis]


def _backward(source: Array, target: Array, axis: int) -> None:
    np.fft.ifft(source, axis=axis, out=target)


def _to_real(source: Array, target: Array, axis: int) -> None:
    np.fft.irfft(source, target.shape[axis], axis, out=target)


def sort(options: Mapping[str, Any], source: Array, result: Array) -> None:
    """Sorts plain integers, ascending. Passes reduce the other large sorts to that."""
    _on_lines(_sorted, source, result, options["dimension"] % source.ndim)


def _sorted(source: Array, target: Array, axis: int) -> None:
    target[...] = source
    target.sort(axis)


def _on_lines(action: Action, source: Array, target: Array, axis: int) -> None:
    """The cuts depend on the shape alone, so that results do not depend on the threads."""
    outer, inner = math.prod(source.shape[:axis]), math.prod(source.shape[axis + 1 :])
    size, count = max(source.size, target.size), max(outer, inner)
    tasks = min(_MOST_TASKS, size // _LEAST_TASK_ELEMENTS, count)
    if tasks < 2:
        with np.errstate(all="ignore"):
            return action(source, target, axis)
    sources, targets = (x.reshape(outer, -1, inner) for x in (source, target))

    def task(number: int) -> None:
        part = slice(count * number // tasks, count * (number + 1) // tasks)
        where = np.s_[part] if count == outer else np.s_[..., part]
        with np.errstate(all="ignore"):
            action(sources[where], targets[where], 1)

    return in_parallel(task, tasks)
