"""Hands a Python function to the thread pool, as if it were a kernel."""

from __future__ import annotations

import ctypes
from collections.abc import Callable

from plait.runtime.threads import running_pool

_WORD = ctypes.c_int64
_Kernel = ctypes.CFUNCTYPE(None, *[_WORD] * 4)  # The frame, the arguments, and a range of tasks.
_Share = ctypes.CFUNCTYPE(None, _WORD, _Kernel, *[_WORD] * 5)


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

    if pool := running_pool():
        _Share(pool.share)(pool.memory, _Kernel(kernel), 0, 0, 0, count, 1)
    else:
        kernel(0, 0, 0, count)
    if len(done) < count:  # With no error, Ctrl-C came between native code and the `try`.
        raise errors[0] if errors else KeyboardInterrupt
