"""The thread pool. Its workers wait in generated code, so handing them a kernel takes no Python.

`backend/cpu/pool.py` writes that code, and the first program that has work to share brings it.
"""

from __future__ import annotations

import ctypes
import functools
import os

import numpy as np

from plait import system
from plait.backend.abi import PoolWord, WorkerWord
from plait.backend.codegen.object_code import compiling
from plait.backend.image import ObjectCode
from plait.errors import PlaitValueError
from plait.runtime.machine_code import link
from plait.runtime.mpi import processes_here

MOST_THREADS = 1024

_started: list[Pool] = []


@functools.cache
def thread_count() -> int:
    """PLAIT_NUM_THREADS, or this process's share of the cores that it may use."""
    text = os.environ.get("PLAIT_NUM_THREADS", "").strip()
    if not text:
        return max(1, system.usable_cores() // processes_here())
    if not (text.isdecimal() and 1 <= int(text) <= MOST_THREADS):
        raise PlaitValueError(f"PLAIT_NUM_THREADS must be from 1 to {MOST_THREADS}, not {text!r}")
    return int(text)


class Pool:
    """`share` is the address of `share(memory, kernel, frame, arguments, first, end, grain)`."""

    def __init__(self, threads: int, share: ObjectCode, worker: ObjectCode) -> None:
        self._threads, self._share, self._worker = threads, link(share), link(worker)
        self._words = np.zeros(PoolWord.END + threads * WorkerWord.END, np.int64)
        self.share, self.memory = self._share.address, self._words.ctypes.data
        # The workers outlive the interpreter's last clean-up, so this must never be freed.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        self._start()
        system.after_fork(self._start)

    def _start(self) -> None:
        # CPython's own locks and threads serve on every system, and need no interpreter lock.
        api, word, words = ctypes.pythonapi, ctypes.c_void_p, self._words
        new_lock = ctypes.PYFUNCTYPE(word)(("PyThread_allocate_lock", api))
        start = ctypes.PYFUNCTYPE(ctypes.c_ulong, word, word)(("PyThread_start_new_thread", api))
        words[:] = 0
        words[PoolWord.THREADS], words[PoolWord.YIELD] = self._threads, system.yield_function()
        words[PoolWord.WAIT] = system.address_of(api.PyThread_acquire_lock)
        words[PoolWord.WAKE] = system.address_of(api.PyThread_release_lock)
        if self._threads <= system.usable_cores():
            words[PoolWord.GET_CORE : PoolWord.SET_ALLOWED + 1] = system.placement_functions()
        for number in range(1, self._threads):
            own = PoolWord.END + number * WorkerWord.END
            words[own + WorkerWord.NUMBER], words[own + WorkerWord.LOCK] = number, new_lock()
            with system.large_new_stacks():
                start(self._worker.address, self.memory + 8 * own)


def start_pool(share: ObjectCode, worker: ObjectCode) -> Pool:
    """This process's pool, which is started from this code unless it is running already."""
    with compiling:
        if not _started:
            _started.append(Pool(thread_count(), share, worker))
    return _started[0]


def running_pool() -> Pool | None:
    return _started[0] if _started else None
