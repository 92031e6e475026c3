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
    from numpy.typing import NDArray

    from plait.runtime.mpi_guard import Guard

    Array = NDArray[Any]

# What the launchers of MPICH and of Open MPI tell each process.
_INDEX = ("PMI_RANK", "OMPI_COMM_WORLD_RANK")
_COUNT = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
_INDEX_HERE = ("MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK")
_COUNT_HERE = ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE")

_SAME_CALLS = "every rank must make the same calls on sharded arrays, and reading one is a call"
_FAREWELL = "plait-rank-has-ended"  # In the launcher's directory of names.
_SECONDS_BETWEEN_LOOKS = 0.5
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
    """Hook this process's exit and its uncaught exceptions.

    From now on, the others notice if this process exits, and an uncaught exception ends all.

    A forked child inherits these hooks, but must not speak for the rank.
    """
    report, owner = sys.excepthook, os.getpid()

    def report_and_abort(
        kind: type[BaseException], error: BaseException, traceback: TracebackType | None
    ) -> None:
        report(kind, error, traceback)
        if os.getpid() != owner:
            return
        abort(1)
        if _is_launched_directly():
            # Until MPI has started, only a death by a signal makes MPICH's launcher end the others.
            _flush_output()
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)
        if library := _started_by_the_script():
            _flush_output()
            library.COMM_WORLD.Abort(1)

    def leave() -> None:
        if os.getpid() == owner:
            _leave()

    atexit.register(leave)
    sys.excepthook = report_and_abort


def _leave() -> None:
    """Tell the other ranks that this one is ending.

    MPICH's launcher ignores an exit before MPI starts, while the others wait for it to start.
    """
    if job.cache_info().currsize:
        job().leave()
    elif library := _started_by_the_script():
        # The others may never use plait, so this must be nothing that they have to answer.
        with contextlib.suppress(library.Exception):
            library.Publish_name(_FAREWELL, str(process_index()))
    elif _is_launched_directly() and "mpi4py.MPI" not in sys.modules:
        with contextlib.suppress(PlaitError):  # Without MPI, no other process can be waiting.
            job().leave()


def _is_launched_directly() -> bool:
    """Whether this process is a rank itself, and not a child of one.

    MPICH's launcher makes each rank lead a session. Its children inherit only its variables.
    """
    return _launchers_socket() is not None and leads_session()


def _launchers_socket() -> int | None:
    descriptor = _from_launcher(["PMI_FD"], -1)
    return descriptor if is_socket(descriptor) else None


def _started_by_the_script() -> Any:
    """mpi4py's module, if MPI is running."""
    library: Any = sys.modules.get("mpi4py.MPI")
    return library if library and library.Is_initialized() and not library.Is_finalized() else None


def _has_ended(rank: object) -> str:
    return f"rank {rank} has ended, but rank {process_index()} still needs it: {_SAME_CALLS}"


def _flush_output() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    time.sleep(_SECONDS_FOR_LAST_WORDS)


@cache
def job() -> MpiJob:
    """This process's link to the others, which the first call makes by starting MPI."""
    from plait.runtime.mpi_guard import Guard

    if processes_here() > (os.cpu_count() or 1):
        os.environ.setdefault("MPIR_CVAR_ENABLE_HEAVY_YIELD", "1")  # Or waiting starves working.
    if "mpi4py.MPI" in sys.modules and sys.modules["mpi4py.MPI"].Is_finalized():
        raise PlaitError("this script has finalised MPI, which cannot be started again")
    guard = Guard(_launchers_socket(), process_index(), processes_here())
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        guard.dismiss()
        raise PlaitError(f"running under mpiexec needs `pip install plait[mpi]`: {error}") from None
    guard.note_start()
    if MPI.COMM_WORLD.size != process_count():
        guard.dismiss()
        raise PlaitError("mpiexec and mpi4py belong to different MPI libraries")
    return MpiJob(MPI, guard)


class MpiJob:
    """This process's link to the others. Arrays travel as bytes, so any dtype will do."""

    def __init__(self, library: Any, guard: Guard) -> None:
        self._library, self._guard = library, guard
        self._world = self._joined()
        self._attendance = library.COMM_WORLD.Dup()
        self._communicators: dict[tuple[int, ...], Any] = {}
        self.has_given_up = self._has_left = False
        # MPI deletes this attribute first thing, if the script finalises it.
        on_finalising = library.Comm.Create_keyval(delete_fn=lambda *_: self.leave())
        library.COMM_SELF.Set_attr(on_finalising, None)
        watch_for_exit()

    def _joined(self) -> Any:
        """A copy of the world, unless a rank that started MPI by itself has said farewell."""
        library = self._library
        world, request = library.COMM_WORLD.Idup()
        next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS
        while not request.Test():
            if time.monotonic() > next_look:
                next_look += _SECONDS_BETWEEN_LOOKS
                with contextlib.suppress(library.Exception):  # There is no such name.
                    absent = library.Lookup_name(_FAREWELL)
                    print(f"plait: error: {_has_ended(absent)}", file=sys.stderr)
                    self.abort(1)
        return world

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
            raise PlaitError(
                _has_ended(absent)
                if absent < process_count()
                else f"rank {process_index()} is about to do something else than another rank: "
                f"{_SAME_CALLS}. The programs, and the arguments that are not split, must be equal"
            )

    def _meet(self, answer: int, errand: bytes) -> tuple[int, bool]:
        """The least answer, and whether all came on the same errand."""
        checksum = zlib.crc32(errand)
        cells = array.array("q", [answer, checksum, -checksum])
        self._attendance.Allreduce(self._library.IN_PLACE, cells, self._library.MIN)
        return cells[0], cells[1] == -cells[2]

    def leave(self) -> None:
        """Answer the others' next roll call, or abort if they may be waiting for more than that."""
        if self._has_left:
            return
        self._has_left = True
        if self.has_given_up:
            self.abort(1)
        self._meet(process_index(), b"exit")
        self._guard.dismiss()

    def abort(self, status: int) -> None:
        _flush_output()
        self._guard.dismiss()
        self._library.COMM_WORLD.Abort(status)


def _bytes(x: Array) -> Array:
    return x.reshape(-1).view("u1")


def _byte_counts(table: Array, rows: list[int]) -> tuple[list[int], list[int]]:
    """How many bytes each rank's rows have, and where they start."""
    counts = [count * table[0].nbytes for count in rows]
    return counts, [0, *itertools.accumulate(counts[:-1])]
