"""What routines are made of: views of a program's memory, generated loops, and the thread pool."""

from __future__ import annotations

import array
import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.codegen.llvm import Code, Val
from plait.codegen.target import host_target
from plait.ir import TensorType
from plait.runtime import buffers
from plait.runtime.machine_code import load
from plait.runtime.threads import pool, thread_count

# Takes the addresses of an op's inputs and results, and what keeps that memory alive. It gives
# False to leave these inputs to the interpreter.
Routine = Callable[[Sequence[int], object], bool]

_SYMBOL = "routine"
_WORD, _BYTE = ctypes.c_int64, np.dtype(np.uint8)
_Kernel = ctypes.CFUNCTYPE(None, *[_WORD] * 4)  # Two words, the first task and the end.
_Share = ctypes.CFUNCTYPE(None, _WORD, _Kernel, *[_WORD] * 4)
_TASKS_PER_THREAD = 8
_LEAST_TASK_NANOSECONDS = 10_000


class _Borrowed:
    def __init__(self, address: int, nbytes: int, owners: object) -> None:
        self.owners = owners
        self.__array_interface__ = {"data": (address, False), "shape": (nbytes,), "typestr": "|u1"}


def borrowed(address: int, type: TensorType, owners: object) -> NDArray[Any]:
    """The tensor at an address inside one of `owners`, all of which it keeps alive."""
    memory = np.asarray(_Borrowed(address, type.nbytes, owners))
    return np.ndarray(type.shape, type.element.dtype, memory)


def _run(kernel: Any, first: int, second: int, tasks: int) -> None:
    if tasks > 1 and thread_count() > 1:
        _Share(pool().share)(pool().memory, kernel, first, second, tasks, 1)
    else:
        kernel(first, second, 0, tasks)


def in_parallel(task: Callable[[int], None], count: int) -> None:
    """Call `task` on each number below `count`. It gains only if it releases Python's lock."""
    done, errors = set(), []

    def kernel(_: int, __: int, first: int, end: int) -> None:
        try:
            for number in range(first, end):
                task(number)
                done.add(number)
        except BaseException as error:  # It cannot pass through the pool's native code.
            errors.append(error)

    _run(_Kernel(kernel), 0, 0, count)
    if len(done) < count:  # With no error, Ctrl-C came between native code and the `try`.
        raise errors[0] if errors else KeyboardInterrupt


class RoutineCode(Code):
    """A loop over a batch. Its numbers are read as it runs, so the code serves every shape.

    It is handed some words: a flag for refusing the inputs, the buffers' addresses, the numbers.
    """

    def __init__(self, buffer_count: int) -> None:
        super().__init__(_SYMBOL, host_target().features)
        self._words, self._scratch = self.parameter("ptr"), self.parameter("ptr")
        self._tasks = self.parameter("i64"), self.parameter("i64")
        self._first_number = 1 + buffer_count
        self._numbers: list[int] = []
        self._scratch_bytes = 0
        self._own_scratch = Val(self, "", "ptr")

    def _word(self, position: int) -> Val:
        return self.offset(self._words, position, "i64")

    def buffer(self, position: int) -> Val:
        return self.load(self._word(1 + position), "ptr")

    def number(self, value: int) -> Val:
        self._numbers.append(value)
        return self.load(self._word(self._first_number + len(self._numbers) - 1), "i64")

    def scratch(self, nbytes: int) -> Val:
        """Memory that only the running task uses."""
        start = self._scratch_bytes
        self._scratch_bytes += -(-nbytes // buffers.ALIGNMENT) * buffers.ALIGNMENT
        return self.offset(self._own_scratch, self.number(start))

    def refuse(self) -> None:
        self.store(self.constant(1, "i64"), self._word(0))

    def routine(self, count: int, body: Callable[[Val], None], shared_time: float) -> Routine:
        """Runs `body` on each number below `count`. Threads may share so many nanoseconds of it."""
        most = _TASKS_PER_THREAD * thread_count()
        grain = -(-count // max(1, min(most, int(shared_time / _LEAST_TASK_NANOSECONDS))))
        tasks, place = -(-count // grain), len(self._numbers)
        stride, step, total = self.number(0), self.number(grain), self.number(count)

        def task(number: Val) -> None:
            self._own_scratch = self.offset(self._scratch, number * stride)
            self.loop(number * step, self.intrinsic("smin", (number + 1) * step, total), 1, body)

        self.loop(*self._tasks, 1, task)
        self._numbers[place] = self._scratch_bytes  # Known only now that the body is written.
        code, numbers = load(self.finish(), _SYMBOL), self._numbers
        scratch_shape = (tasks * self._scratch_bytes,)

        def run(addresses: Sequence[int], owners: object) -> bool:
            words = array.array("q", [0, *addresses, *numbers])
            scratch = buffers.empty(scratch_shape, _BYTE)
            _run(_Kernel(code.address), words.buffer_info()[0], scratch.ctypes.data, tasks)
            return not words[0]

        return run
