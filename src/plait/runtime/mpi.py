"""Devices spread over the processes that `mpiexec` starts, and the end of a job that goes wrong.

MPI is started only when devices are first needed. A process that ends must tell the others, or
abort the job, since they would wait for it for ever.
"""

from __future__ import annotations

import array
import atexit
import contextlib
import itertools
import os
import signal
import sys
import time
import zlib
from collections.abc import Sequence
from functools import cache
from types import TracebackType
from typing import TYPE_CHECKING, Any

from plait.errors import PlaitError
from plait.system import is_socket, leads_session

if TYPE_CHECKING:
    from plait.runtime.collectives import Array

# What the launchers of MPICH and of Open MPI tell each process.
_INDEX = ("PMI_RANK", "OMPI_COMM_WORLD_RANK")
_COUNT = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
_INDEX_HERE = ("MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK")
_COUNT_HERE = ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE")

_SAME_CALLS = "every rank must make the same calls on sharded arrays, and reading one is a call"
_SECONDS_FOR_LAST_WORDS = 0.2  # The launcher drops any output that it has not read by the abort.


def _from_launcher(names: Sequence[str], default: int) -> int:
    return next((int(os.environ[name]) for name in names if name in os.environ), default)


def process_index() -> int:
    """This process's rank under `mpiexec`; otherwise 0."""
    return _from_launcher(_INDEX, 0)


def process_count() -> int:
    """How many processes `mpiexec` started; otherwise 1."""
    return _from_launcher(_COUNT, 1)


def process_index_here() -> int:
    """This process's place among those of the job on this host."""
    return _from_launcher(_INDEX_HERE, 0)


def processes_here() -> int:
    """How many of the job's processes share this host's cores."""
    return _from_launcher(_COUNT_HERE, 1)


def start() -> None:
    """Under `mpiexec`, meet the other processes, all of which must call this too."""
    if process_count() > 1:
        job()


def abort(status: int) -> None:
    """End every process of the job, if it has been started."""
    if job.cache_info().currsize:
        job().abort(status)


@cache
def watch_for_exit() -> None:
    """From now on, the others notice if this process exits, and an uncaught exception ends all."""
    atexit.register(_leave)
    report = sys.excepthook

    def report_and_abort(
        kind: type[BaseException], error: BaseException, traceback: TracebackType | None
    ) -> None:
        report(kind, error, traceback)
        abort(1)
        # Until MPI has started, only a death by a signal makes MPICH's launcher end the others.
        _flush_output()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)

    sys.excepthook = report_and_abort


def _leave() -> None:
    if job.cache_info().currsize:
        job().leave()
    elif _must_start_mpi_to_leave():
        with contextlib.suppress(PlaitError):  # Without MPI, no other process can be waiting.
            job().leave()


def _must_start_mpi_to_leave() -> bool:
    """MPICH's launcher ignores an exit before MPI starts, while the others wait for it to start.

    The launcher makes each rank lead a session. A rank's children inherit its variables, but must
    not speak for it; and a script that has started MPI itself has its own rules.
    """
    is_rank = is_socket(_from_launcher(["PMI_FD"], -1)) and leads_session()
    return is_rank and "mpi4py.MPI" not in sys.modules


def _flush_output() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    time.sleep(_SECONDS_FOR_LAST_WORDS)


@cache
def job() -> Job:
    if processes_here() > (os.cpu_count() or 1):
        os.environ.setdefault("MPIR_CVAR_ENABLE_HEAVY_YIELD", "1")  # Or waiting starves working.
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise PlaitError(f"running under mpiexec needs `pip install plait[mpi]`: {error}") from None
    if MPI.COMM_WORLD.size != process_count():
        raise PlaitError("mpiexec and mpi4py belong to different MPI libraries")
    return Job(MPI)


class Job:
    """This process's link to the others. Arrays travel as bytes, so any dtype will do."""

    def __init__(self, library: Any) -> None:
        self._library = library
        self._world = library.COMM_WORLD.Dup()
        self._attendance = library.COMM_WORLD.Dup()
        self._communicators: dict[tuple[int, ...], Any] = {}
        self.has_given_up = False
        watch_for_exit()

    def _communicator(self, ranks: tuple[int, ...]) -> Any:
        if ranks not in self._communicators:
            self._communicators[ranks] = self._world.Create_group(self._world.group.Incl(ranks))
        return self._communicators[ranks]

    def all_gather(self, ranks: tuple[int, ...], sent: Array, into: Array, rows: list[int]) -> None:
        """Fill `into` with so many rows from each rank."""
        counts = _byte_counts(into, rows)
        self._communicator(ranks).Allgatherv(_bytes(sent), (_bytes(into), counts))

    def all_to_all(self, ranks: tuple[int, ...], sent: Array, into: Array, rows: list[int]) -> None:
        """Send each rank so many rows, and fill `into` with as many from each."""
        counts = _byte_counts(into, rows)
        self._communicator(ranks).Alltoallv((_bytes(sent), counts), (_bytes(into), counts))

    def send(self, sent: Array, rank: int, tag: int = 0) -> Any:
        """Start sending. The request that this gives goes to `wait`."""
        return self._world.Isend(_bytes(sent), rank, tag)

    def receive(self, into: Array, rank: int, tag: int = 0) -> Any:
        return self._world.Irecv(_bytes(into), rank, tag)

    def wait(self, requests: list[Any]) -> None:
        self._library.Request.Waitall(requests)

    def roll_call(self, errand: bytes) -> None:
        """Meet the other processes. One that is exiting answers too, so none waits in vain."""
        absent, agreed = self._meet(process_count(), errand)
        if not agreed:
            self.has_given_up = True
            me = f"rank {process_index()}"
            raise PlaitError(
                f"rank {absent} has ended, but {me} still needs it: {_SAME_CALLS}"
                if absent < process_count()
                else f"{me} is about to do something else than another rank: {_SAME_CALLS}"
            )

    def _meet(self, answer: int, errand: bytes) -> tuple[int, bool]:
        """The least answer, and whether all came on the same errand."""
        checksum = zlib.crc32(errand)
        cells = array.array("q", [answer, checksum, -checksum])
        self._attendance.Allreduce(self._library.IN_PLACE, cells, self._library.MIN)
        return cells[0], cells[1] == -cells[2]

    def leave(self) -> None:
        """Answer the others' next roll call, or abort if they may be waiting for more than that."""
        if self._library.Is_finalized():
            return
        if self.has_given_up:
            self.abort(1)
        self._meet(process_index(), b"exit")

    def abort(self, status: int) -> None:
        _flush_output()
        self._library.COMM_WORLD.Abort(status)


def _bytes(x: Array) -> Array:
    return x.reshape(-1).view("u1")


def _byte_counts(table: Array, rows: list[int]) -> tuple[list[int], list[int]]:
    """How many bytes each rank's rows have, and where they start."""
    counts = [count * table[0].nbytes for count in rows]
    return counts, [0, *itertools.accumulate(counts[:-1])]
