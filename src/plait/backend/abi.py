"""What generated code and the runtime agree on: the layout of a program's words, frame and pool.

An image's words are a *launch list*: launches and host calls, one after another. The loader puts a
`Header` in front, and two words for each slot, which give the position of an array among those of
a run and an offset into it.

A launch is a `LaunchWord` record, then the function's sizes from last to first, then its slots. A
host call is two words: zero, and the address of a Python function, which is called with the tuple
of the run's arrays. Two zeros end a list.
"""

from __future__ import annotations

import enum

ALIGNMENT = 64  # Bytes, of each temporary and each large array: a cache line, and a whole vector.
# Bytes. A smaller result comes from the C library, which recycles it faster but does not align it.
LEAST_ALIGNED_RESULT = 120 << 10
NO_ARENA = -1
MOST_STACK_SLOTS = 256  # A frame of up to so many may lie on the stack.
CALL_WORDS = 2


class Header(enum.IntEnum):
    SLOTS = 0  # How many there are.
    # The position of the array that starts with the frame. With `NO_ARENA`, it is on the stack.
    ARENA = enum.auto()
    # The address of a Python function, which is called now and then so that Ctrl-C is noticed.
    POLL = enum.auto()
    SHARE = enum.auto()  # The addresses of the pool's function of that name, and of its memory.
    POOL = enum.auto()
    END = enum.auto()


class LaunchWord(enum.IntEnum):
    FUNCTION = 0
    TASKS = enum.auto()
    BATCH = enum.auto()  # How many tasks run between two chances to notice Ctrl-C.
    GRAIN = enum.auto()  # How many tasks a thread takes at a time; 0 if the caller runs them all.
    CYCLES = enum.auto()  # An estimate, for one batch.
    SIZES = enum.auto()  # How many there are.
    LENGTH = enum.auto()  # Of the whole record, in words.
    END = enum.auto()


class FrameWord(enum.IntEnum):
    """The state of one run. The slots' addresses follow it, so a kernel counts them from `END`."""

    FAILED = 0  # 1 once Python has raised an exception, which ends the run.
    FUEL = enum.auto()  # The cycles that are left before the next poll.
    PROGRAM = enum.auto()  # The address of the words.
    THREAD = enum.auto()  # Python's state of this thread, which has let go of the interpreter lock.
    RUN = enum.auto()  # The address of the function that runs a launch list.
    ARRAYS = enum.auto()  # The address of the tuple of the run's arrays.
    END = enum.auto()


_LINE = 16  # Words. Fields that different threads write lie this far apart.


class PoolWord(enum.IntEnum):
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


class WorkerWord(enum.IntEnum):
    """The words that the pool has for each thread."""

    NEXT_TASK = 0
    END_TASK = 1
    ASLEEP = _LINE
    LOCK = enum.auto()
    NUMBER = enum.auto()
    END = 2 * _LINE
