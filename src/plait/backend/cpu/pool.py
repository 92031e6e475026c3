"""Writes the thread pool's two functions: `share`, which hands out a kernel's tasks, and `worker`.

Each thread starts on its own share of the tasks, which keeps the same data in the same core's
cache from one kernel to the next, and then helps with the others' shares. The caller is thread 0.
It can finish every task by itself, so a worker that is asleep or absent only costs time.
"""

from __future__ import annotations

import functools

from plait.backend.abi import PoolWord, WorkerWord
from plait.backend.codegen.compilation import Source
from plait.backend.codegen.llvm import Code, Val
from plait.backend.codegen.target import host_target

_SPINS = 2048  # About 100 µs of waiting, after which a thread offers its core to others,
_PATIENCE = 8192  # and a few milliseconds, after which a worker sleeps. Waking it can take as long.
_MOST_CORES = 1024  # The bits of C's `cpu_set_t`.


@functools.cache
def pool_sources() -> tuple[Source, Source]:
    """`share(memory, kernel, frame, arguments, first, end, grain)`, and `worker(its words)`."""
    return Source(_share_text(), "share"), Source(_worker_text(), "worker")


class _PoolCode(Code):
    memory: Val

    def at(self, field: int, thread: Val | None = None) -> Val:
        place = field if thread is None else thread * WorkerWord.END + (PoolWord.END + field)
        return self.offset(self.memory, place, "i64")

    def get(self, field: int, thread: Val | None = None) -> Val:
        return self.load(self.at(field, thread), "i64")

    def pause(self, spins: Val) -> None:
        with self.when(spins > _SPINS):
            self.call_at(self.get(PoolWord.YIELD))
        if host_target().triple.startswith("x86"):
            self.call("llvm.x86.sse2.pause", [], "void")
        elif host_target().triple.startswith(("aarch64", "arm64")):
            self.call("llvm.aarch64.isb", [self.constant(15, "i32")], "void")

    def core(self) -> Val:
        """The number of the core that runs this thread, or -1."""
        function = self.get(PoolWord.GET_CORE)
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
            self.when(core.eq(self.get(PoolWord.CALLERS_CORE)) & (core >= 0)),
            self.when(
                self.call_at(self.get(PoolWord.GET_ALLOWED), *arguments, returns="i32").eq(0)
            ),
        ):
            place = self.offset(allowed, core >> 6, "i64")
            word = self.load(place, "i64")
            for bits in (word & ~(core.like(1) << (core & 63)), word):
                self.store(bits, place)
                self.call_at(self.get(PoolWord.SET_ALLOWED), *arguments)

    def work(self, me: Val) -> None:
        """Run tasks until none is left: first this thread's own, then the others'."""
        threads, grain, kernel = (
            self.get(f) for f in (PoolWord.THREADS, PoolWord.GRAIN, PoolWord.KERNEL)
        )
        frame, arguments = (
            self.load(self.at(f), "ptr") for f in (PoolWord.FRAME, PoolWord.ARGUMENTS)
        )

        def drain(turn: Val) -> None:
            owner = self.binary("urem", me + turn, threads)
            end = self.get(WorkerWord.END_TASK, owner)

            def claim() -> Val:
                return self.atomic("add", self.at(WorkerWord.NEXT_TASK, owner), grain)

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
    zero, threads = code.constant(0, "i64"), code.get(PoolWord.THREADS)

    def deal(thread: Val) -> None:
        for field, bound in ((WorkerWord.NEXT_TASK, thread), (WorkerWord.END_TASK, thread + 1)):
            before = code.binary("udiv", (end - first) * bound + threads - 1, threads)
            code.store(first + before, code.at(field, thread))

    def wake(thread: Val) -> None:
        asleep = code.at(WorkerWord.ASLEEP, thread)
        with (
            code.when(code.atomic_load(asleep).ne(0)),
            code.when(code.atomic("xchg", asleep, 0).ne(0)),
        ):
            code.call_at(code.get(PoolWord.WAKE), code.get(WorkerWord.LOCK, thread))

    def wait(spins: Val) -> list[Val]:
        code.pause(spins)
        return [spins + 1]

    def together() -> list[Val]:
        job = {PoolWord.KERNEL: kernel, PoolWord.FRAME: frame, PoolWord.ARGUMENTS: arguments}
        job |= {PoolWord.GRAIN: grain, PoolWord.CALLERS_CORE: code.core()}
        for field, value in job.items():
            code.store(value, code.at(field))
        code.loop(0, threads, 1, deal)
        code.atomic(
            "xchg", code.at(PoolWord.OPEN), code.atomic("add", code.at(PoolWord.JOBS), 1) + 1
        )
        code.loop(1, threads, 1, wake)
        code.work(zero)
        code.atomic("xchg", code.at(PoolWord.OPEN), 0)
        code.repeat([zero], lambda _: code.atomic_load(code.at(PoolWord.INSIDE)).ne(0), wait)
        code.atomic("xchg", code.at(PoolWord.TAKEN), 0)
        return []

    def alone() -> list[Val]:
        code.call_at(kernel, frame, arguments, first, end)
        return []

    code.either(code.atomic("xchg", code.at(PoolWord.TAKEN), 1).eq(0), together, alone)
    return code.finish()


def _worker_text() -> str:
    code = _PoolCode("worker")
    own = code.parameter("ptr")
    me, zero = code.load(code.offset(own, WorkerWord.NUMBER, "i64"), "i64"), code.constant(0, "i64")
    code.memory = code.offset(own, -(me * WorkerWord.END + PoolWord.END), "i64")

    def block() -> None:
        code.call_at(
            code.get(PoolWord.WAIT), code.get(WorkerWord.LOCK, me), code.constant(1, "i32")
        )

    def turn(done: Val, spins: Val) -> list[Val]:
        def is_new(job: Val) -> Val:
            return job.ne(0) & job.ne(done)

        def join() -> list[Val]:
            code.atomic("add", code.at(PoolWord.INSIDE), 1)
            job = code.atomic_load(code.at(PoolWord.OPEN))  # It may have closed meanwhile.
            with code.when(job.ne(0)):
                code.work(me)
            code.atomic("add", code.at(PoolWord.INSIDE), -1)
            return [job, zero]

        def idle() -> list[Val]:
            code.pause(spins)
            with code.when(spins.eq(_PATIENCE)):
                # A job that opens now either is seen here or sees the flag. Whoever lowers the
                # flag first decides whether the lock is released.
                code.atomic("xchg", code.at(WorkerWord.ASLEEP, me), 1)
                missed = is_new(code.atomic_load(code.at(PoolWord.OPEN)))
                (must_block,) = code.either(
                    missed,
                    lambda: [code.atomic("xchg", code.at(WorkerWord.ASLEEP, me), 0).eq(0)],
                    lambda: [code.constant(1, "i1")],
                )
                with code.when(must_block):
                    block()
            return [done, code.select(spins.eq(_PATIENCE), zero, spins + 1)]

        with code.when(spins.eq(0)):  # It has just woken, or finished a job.
            code.leave_callers_core()
        return code.either(is_new(code.atomic_load(code.at(PoolWord.OPEN))), join, idle)

    block()  # The lock starts free. From here on it is held, and releasing it wakes this thread.
    code.repeat([zero, zero], lambda *_: code.constant(1, "i1"), turn)
    return code.finish()
