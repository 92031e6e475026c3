"""A small process beside each rank, to abort the job after an exit that MPICH's launcher misses.

The launcher ignores an exit before MPI has started, and the other ranks wait for ever. A rank
cannot always announce one: it may not have imported plait yet, and behind a wrapper script it
cannot know that no program follows it. So while a rank waits, its guard counts the ranks.

After that the launcher does end the job, but with the status that the wrapper gives, which may be
0. So the guard also aborts if its own rank ends without having dismissed it.

A thread could do neither, since starting MPI holds Python's lock. This file therefore also runs as
a script, on the standard library alone. It needs Linux's /proc, and does nothing without that.
"""

from __future__ import annotations

import contextlib
import os
import select
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

_LAUNCHER = "hydra_pmi_proxy"
_ABORT = b"cmd=abort exitcode=1\n"  # In the launcher's protocol, PMI-1.
_STARTED, _DISMISSED = b"s", b"d"
_SECONDS_BETWEEN_LOOKS = 0.5


class Guard:
    """Starts a rank's guard, and talks to it. `socket` leads to the launcher, if there is one."""

    def __init__(self, socket: int | None, rank: int, ranks_here: int) -> None:
        self._pipe: int | None = None
        if socket is None or (launcher := _launcher()) is None or not sys.executable:
            return
        reading, self._pipe = os.pipe()
        numbers = map(str, (socket, rank, os.getpid(), launcher, ranks_here))
        command = [sys.executable, "-I", "-S", __file__, *numbers]
        subprocess.run(command, stdin=reading, pass_fds=[socket], check=False)
        os.close(reading)

    def note_start(self) -> None:
        """Every rank has started MPI."""
        self._tell(_STARTED)

    def dismiss(self) -> None:
        self._tell(_DISMISSED)

    def _tell(self, news: bytes) -> None:
        if self._pipe is not None:
            with contextlib.suppress(BrokenPipeError):
                os.write(self._pipe, news)


class _Process(NamedTuple):
    name: str
    parent: int


def _living(pid: int) -> _Process | None:
    try:
        head, _, tail = Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")
        state, parent, *_ = tail.split()
    except (OSError, ValueError):
        return None
    return None if state == "Z" else _Process(head.partition("(")[2], int(parent))


def _launcher() -> int | None:
    """The id of the launcher on this host, which is an ancestor of this process."""
    pid = os.getppid()
    while (process := _living(pid)) and process.name != _LAUNCHER:
        pid = process.parent
    return pid if process else None


def _count_children(parent: int) -> int:
    processes = map(_living, map(int, filter(str.isdigit, os.listdir("/proc"))))
    return sum(process.parent == parent for process in processes if process)


def _await_fault(rank: int, pid: int, launcher: int, expected: int) -> str | None:
    """What has gone wrong, or None once the rank has dismissed its guard."""
    has_started, before = False, None
    while True:
        is_alive = _living(pid)  # The pipe may outlive the rank, in a child that it forked.
        has_news = select.select([0], [], [], _SECONDS_BETWEEN_LOOKS if is_alive else 0)[0]
        news = os.read(0, 1) if has_news else None
        if news == _DISMISSED:
            return None
        if news == _STARTED:
            has_started = True
        elif has_news or not is_alive:
            return f"rank {rank} has ended abruptly"
        elif not has_started:
            # A count that still changes is that of a launcher which is starting its ranks.
            if (count := _count_children(launcher)) == before and count < expected:
                return f"another rank has ended, but rank {rank} still needs it"
            before = count


def _guard(socket: int, rank: int, pid: int, launcher: int, expected: int) -> None:
    if fault := _await_fault(rank, pid, launcher, expected):
        print(f"plait: error: {fault}", file=sys.stderr, flush=True)
        time.sleep(_SECONDS_BETWEEN_LOOKS)  # The launcher drops what it has not yet read.
        os.write(socket, _ABORT)


# It leaves the rank's children, for which the rank's own code may wait.
if __name__ == "__main__" and not os.fork():
    with contextlib.suppress(KeyboardInterrupt, OSError):
        _guard(*map(int, sys.argv[1:]))
