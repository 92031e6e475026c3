"""Devices spread over the processes that `mpiexec` starts, and the end of a job that goes wrong.

MPI is started only when devices are first needed. A process that fails must abort the job, or the
others would wait for it for ever.
"""

from __future__ import annotations

import atexit
import itertools
import os
import sys
import time
from collections.abc import Sequence
from functools import cache
from types import TracebackType
from typing import TYPE_CHECKING, Any

from plait.errors import PlaitError

if TYPE_CHECKING:
    from plait.runtime.collectives import Array

# What the launchers of MPICH and of Open MPI tell each process.
_INDEX = ("PMI_RANK", "OMPI_COMM_WORLD_RANK")
_COUNT = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
_COUNT_HERE = ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE")

_SECONDS_FOR_LAST_WORDS = 0.2  # The launcher drops any output that it has not read by the abort.


def _from_launcher(names: Sequence[str], default: int) -> int:
    return next((int(os.environ[name]) for name in names if name in os.environ), default)


def process_index() -> int:
    """This process's rank under `mpiexec`; otherwise 0."""
    return _from_launcher(_INDEX, 0)


def process_count() -> int:
    """How many processes `mpiexec` started; otherwise 1."""
    return _from_launcher(_COUNT, 1)


def processes_here() -> int:
    """How many of the job's processes share this host's cores."""
    return _from_launcher(_COUNT_HERE, 1)


def abort(status: int) -> None:
    """End every process of the job. Without a job, do nothing."""
    if job.cache_info().currsize:
        job().abort(status)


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
        self._report = sys.excepthook
        sys.excepthook = self._report_and_abort
        atexit.register(self._leave)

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

    def send(self, array: Array, rank: int, tag: int = 0) -> Any:
        """Start sending. The request that this gives goes to `wait`."""
        return self._world.Isend(_bytes(array), rank, tag)

    def receive(self, into: Array, rank: int, tag: int = 0) -> Any:
        return self._world.Irecv(_bytes(into), rank, tag)

    def wait(self, requests: list[Any]) -> None:
        self._library.Request.Waitall(requests)

    def roll_call(self) -> None:
        """Meet the other processes. One that is exiting answers too, so none waits in vain."""
        if (absent := self._first_absent(process_count())) < process_count():
            self.has_given_up = True
            raise PlaitError(
                f"rank {absent} has ended, but rank {process_index()} still needs it: every rank "
                "must make the same calls on sharded arrays, and reading one is such a call"
            )

    def _first_absent(self, answer: int) -> int:
        cell = memoryview(bytearray(8)).cast("q")
        cell[0] = answer
        self._attendance.Allreduce(self._library.IN_PLACE, cell, self._library.MIN)
        return cell[0]

    def _leave(self) -> None:
        if self._library.Is_finalized():
            return
        if self.has_given_up:
            self.abort(1)
        self._first_absent(process_index())

    def _report_and_abort(
        self, kind: type[BaseException], error: BaseException, traceback: TracebackType | None
    ) -> None:
        self._report(kind, error, traceback)
        self.abort(1)

    def abort(self, status: int) -> None:
        sys.stdout.flush()
        sys.stderr.flush()
        time.sleep(_SECONDS_FOR_LAST_WORDS)
        self._library.COMM_WORLD.Abort(status)


def _bytes(array: Array) -> Array:
    return array.reshape(-1).view("u1")


def _byte_counts(table: Array, rows: list[int]) -> tuple[list[int], list[int]]:
    """How many bytes each rank's rows have, and where they start."""
    counts = [count * table[0].nbytes for count in rows]
    return counts, [0, *itertools.accumulate(counts[:-1])]
