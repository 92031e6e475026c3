"""The thread pool. Its workers wait in generated code, so handing them a kernel takes no Python.

Each thread starts on its own share of the tasks, which keeps the same data in the same core's
cache from one kernel to the next, and then helps with the others' shares. The caller is thread 0.
It can finish every task by itself, so a worker that is asleep or absent only costs time.
"""

from __future__ import annotations

import ctypes
import enum
import functools
import os

import numpy as np

from plait import system
from plait.backend.codegen.compilation import Source
from plait.backend.codegen.llvm import Code, Val
from plait.backend.codegen.target import host_target
from plait.errors import PlaitValueError
from plait.runtime.machine_code import load
from plait.runtime.mpi import processes_here

MOST_THREADS = 1024
_SPINS = 2048  # About 100 µs of waiting, after which a thread offers its core to others,
_PATIENCE = 8192  # and a few milliseconds, after which a worker sleeps. Waking it can take as long.
_LINE = 16  # Words. Fields that different threads write lie this far apart.
_MOST_CORES = 1024  # The bits of C's `cpu_set_t`.


class _Shared(enum.IntEnum):
    """The words of the pool's memory. Each thread's own follow them."""

    TAKEN = 0  # 1 while some caller owns the pool.
    JOBS = 1  # How many there have been.
    OPEN = _LINE  # The number of the job that workers may join, or 0.
    KERNEL = enum.auto()
    FRAME = enum.auto()
    ARGUMENTS = enum.auto()
    GRAIN = enum.auto()  # How many tasks a thread takes at a time.
    CALLERS_CORE = enum.auto()
    INSIDE = 2 * _LINE  # How many workers have joined the job and not left it.
    THREADS = 3 * _LINE
    WAIT = enum.auto()  # The addresses of C functions: take a lock, release it, yield the core.
    WAKE = enum.auto()
    YIELD = enum.auto()
    GET_CORE = enum.auto()  # Those of `system.placement_functions`, if each thread can have a core.
    GET_ALLOWED = enum.auto()
    SET_ALLOWED = enum.auto()
    END = 4 * _LINE


class _Own(enum.IntEnum):
    NEXT_TASK = 0
    END_TASK = 1
    ASLEEP = _LINE
    LOCK = enum.auto()
    NUMBER = enum.auto()
    END = 2 * _LINE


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

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._share, self._worker = (load(*source) for source in pool_sources())
        self._words = np.zeros(_Shared.END + threads * _Own.END, np.int64)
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
        words[_Shared.THREADS], words[_Shared.YIELD] = self._threads, system.yield_function()
        words[_Shared.WAIT] = system.address_of(api.PyThread_acquire_lock)
        words[_Shared.WAKE] = system.address_of(api.PyThread_release_lock)
        if self._threads <= system.usable_cores():
            words[_Shared.GET_CORE : _Shared.SET_ALLOWED + 1] = system.placement_functions()
        for number in range(1, self._threads):
            own = _Shared.END + number * _Own.END
            words[own + _Own.NUMBER], words[own + _Own.LOCK] = number, new_lock()
            with system.large_new_stacks():
                start(self._worker.address, self.memory + 8 * own)


@functools.cache
def pool() -> Pool:
    return Pool(thread_count())


@functools.cache
def pool_sources() -> tuple[Source, Source]:
    return Source(_share_text(), "share"), Source(_worker_text(), "worker")


class _PoolCode(Code):
    memory: Val

    def at(self, field: int, thread: Val | None = None) -> Val:
        place = field if thread is None else thread * _Own.END + (_Shared.END + field)
        return self.offset(self.memory, place, "i64")

    def get(self, field: int, thread: Val | None = None) -> Val:
        return self.load(self.at(field, thread), "i64")

    def pause(self, spins: Val) -> None:
        with self.when(spins > _SPINS):
            self.call_at(self.get(_Shared.YIELD))
        if host_target().triple.startswith("x86"):
            self.call("llvm.x86.sse2.pause", [], "void")
        elif host_target().triple.startswith(("aarch64", "arm64")):
            self.call("llvm.aarch64.isb", [self.constant(15, "i32")], "void")

    def core(self) -> Val:
        """The number of the core that runs this thread, or -1."""
        function = self.get(_Shared.GET_CORE)
        return self.either(
            function.ne(0),
            lambda: [self.call_at(function, returns="i32").resize(64, signed=True)],
            lambda: [function.like(-1)],
        )[0]

    def leave_callers_core(self) -> None:
        """Forbid this thread that core for an instant, if it is there.

        In a virtual machine an idle core can look busy to Linux, which then wakes a worker on its
        waker's core, and may leave both there for seconds.
        """
        core, allowed = self.core(), self.stack(_MOST_CORES // 8)
        arguments = self.constant(0, "i32"), core.like(_MOST_CORES // 8), allowed
        with (
            self.when(core.eq(self.get(_Shared.CALLERS_CORE)) & (core >= 0)),
            self.when(self.call_at(self.get(_Shared.GET_ALLOWED), *arguments, returns="i32").eq(0)),
        ):
            place = self.offset(allowed, core >> 6, "i64")
            word = self.load(place, "i64")
            for bits in (word & ~(core.like(1) << (core & 63)), word):
                self.store(bits, place)
                self.call_at(self.get(_Shared.SET_ALLOWED), *arguments)

    def work(self, me: Val) -> None:
        """Run tasks until none is left: first this thread's own, then the others'."""
        threads, grain, kernel = (
            self.get(f) for f in (_Shared.THREADS, _Shared.GRAIN, _Shared.KERNEL)
        )
        frame, arguments = (
            self.load(self.at(f), "ptr") for f in (_Shared.FRAME, _Shared.ARGUMENTS)
        )

        def drain(turn: Val) -> None:
            owner = self.binary("urem", me + turn, threads)
            end = self.get(_Own.END_TASK, owner)

            def claim() -> Val:
                return self.atomic("add", self.at(_Own.NEXT_TASK, owner), grain)

            def run(first: Val) -> list[Val]:
                self.call_at(
                    kernel, frame, arguments, first, self.intrinsic("smin", first + grain, end)
                )
                return [claim()]

            self.repeat([claim()], lambda first: first < end, run)

        self.loop(0, threads, 1, drain)


def _share_text() -> str:
    code = _PoolCode("share")
    code.memory, kernel = code.parameter("ptr"), code.parameter("i64")
    frame, arguments = code.parameter("ptr"), code.parameter("ptr")
    first, end, grain = (code.parameter("i64") for _ in range(3))
    zero, threads = code.constant(0, "i64"), code.get(_Shared.THREADS)

    def deal(thread: Val) -> None:
        for field, bound in ((_Own.NEXT_TASK, thread), (_Own.END_TASK, thread + 1)):
            before = code.binary("udiv", (end - first) * bound + threads - 1, threads)
            code.store(first + before, code.at(field, thread))

    def wake(thread: Val) -> None:
        asleep = code.at(_Own.ASLEEP, thread)
        with (
            code.when(code.atomic_load(asleep).ne(0)),
            code.when(code.atomic("xchg", asleep, 0).ne(0)),
        ):
            code.call_at(code.get(_Shared.WAKE), code.get(_Own.LOCK, thread))

    def wait(spins: Val) -> list[Val]:
        code.pause(spins)
        return [spins + 1]

    def together() -> list[Val]:
        job = {_Shared.KERNEL: kernel, _Shared.FRAME: frame, _Shared.ARGUMENTS: arguments}
        job |= {_Shared.GRAIN: grain, _Shared.CALLERS_CORE: code.core()}
        for field, value in job.items():
            code.store(value, code.at(field))
        code.loop(0, threads, 1, deal)
        code.atomic("xchg", code.at(_Shared.OPEN), code.atomic("add", code.at(_Shared.JOBS), 1) + 1)
        code.loop(1, threads, 1, wake)
        code.work(zero)
        code.atomic("xchg", code.at(_Shared.OPEN), 0)
        code.repeat([zero], lambda _: code.atomic_load(code.at(_Shared.INSIDE)).ne(0), wait)
        code.atomic("xchg", code.at(_Shared.TAKEN), 0)
        return []

    def alone() -> list[Val]:
        code.call_at(kernel, frame, arguments, first, end)
        return []

    code.either(code.atomic("xchg", code.at(_Shared.TAKEN), 1).eq(0), together, alone)
    return code.finish()


def _worker_text() -> str:
    code = _PoolCode("worker")
    own = code.parameter("ptr")
    me, zero = code.load(code.offset(own, _Own.NUMBER, "i64"), "i64"), code.constant(0, "i64")
    code.memory = code.offset(own, -(me * _Own.END + _Shared.END), "i64")

    def block() -> None:
        code.call_at(code.get(_Shared.WAIT), code.get(_Own.LOCK, me), code.constant(1, "i32"))

    def turn(done: Val, spins: Val) -> list[Val]:
        def is_new(job: Val) -> Val:
            return job.ne(0) & job.ne(done)

        def join() -> list[Val]:
            code.atomic("add", code.at(_Shared.INSIDE), 1)
            job = code.atomic_load(code.at(_Shared.OPEN))  # It may have closed meanwhile.
            with code.when(job.ne(0)):
                code.work(me)
            code.atomic("add", code.at(_Shared.INSIDE), -1)
            return [job, zero]

        def idle() -> list[Val]:
            code.pause(spins)
            with code.when(spins.eq(_PATIENCE)):
                # A job that opens now either is seen here or sees the flag. Whoever lowers the
                # flag first decides whether the lock is released.
                code.atomic("xchg", code.at(_Own.ASLEEP, me), 1)
                missed = is_new(code.atomic_load(code.at(_Shared.OPEN)))
                (must_block,) = code.either(
                    missed,
                    lambda: [code.atomic("xchg", code.at(_Own.ASLEEP, me), 0).eq(0)],
                    lambda: [code.constant(1, "i1")],
                )
                with code.when(must_block):
                    block()
            return [done, code.select(spins.eq(_PATIENCE), zero, spins + 1)]

        with code.when(spins.eq(0)):  # It has just woken, or finished a job.
            code.leave_callers_core()
        return code.either(is_new(code.atomic_load(code.at(_Shared.OPEN))), join, idle)

    block()  # The lock starts free. From here on it is held, and releasing it wakes this thread.
    code.repeat([zero, zero], lambda *_: code.constant(1, "i1"), turn)
    return code.finish()
