"""Hands work to the thread pool from Python: a generated kernel, or a Python function."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plait.codegen.cpu import SYMBOL, KernelText
from plait.runtime.machine_code import load
from plait.runtime.threads import pool, thread_count

_WORD = ctypes.c_int64
_Kernel = ctypes.CFUNCTYPE(None, *[_WORD] * 4)  # The frame, the arguments, and a range of tasks.
_Share = ctypes.CFUNCTYPE(None, _WORD, _Kernel, *[_WORD] * 4)
_LEAST_CHUNK_CYCLES = 25_000
_CHUNKS_PER_THREAD = 8


def _run(kernel: Any, frame: int, arguments: int, tasks: int, grain: int) -> None:
    if grain < tasks and thread_count() > 1:
        _Share(pool().share)(pool().memory, kernel, frame, arguments, tasks, grain)
    else:
        kernel(frame, arguments, 0, tasks)


class Launcher:
    """Runs a kernel on the buffers in these slots of a frame."""

    def __init__(self, kernel: KernelText, slots: Sequence[int]) -> None:
        self._code = load(kernel.text, SYMBOL)
        self._kernel, self._tasks = _Kernel(self._code.address), kernel.tasks
        self._words = np.array([*reversed(kernel.sizes), *slots], np.int64)
        self._arguments = self._words.ctypes.data + 8 * len(kernel.sizes)
        chunks = min(_CHUNKS_PER_THREAD * thread_count(), kernel.cycles // _LEAST_CHUNK_CYCLES)
        self._grain = -(-kernel.tasks // max(1, int(chunks)))

    def run(self, frame: int) -> None:
        _run(self._kernel, frame, self._arguments, self._tasks, self._grain)


def in_parallel(task: Callable[[int], None], count: int) -> None:
    """Call `task` on each number below `count`. It gains only if it releases Python's lock."""
    done, errors = set(), []

    def kernel(frame: int, arguments: int, first: int, end: int) -> None:
        try:
            for number in range(first, end):
                task(number)
                done.add(number)
        except BaseException as error:  # It cannot pass through the pool's native code.
            errors.append(error)

    _run(_Kernel(kernel), 0, 0, count, 1)
    if len(done) < count:  # With no error, Ctrl-C came between native code and the `try`.
        raise errors[0] if errors else KeyboardInterrupt
