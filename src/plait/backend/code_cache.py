"""Keeps object files on disk between runs. Any number of processes may share the folder."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import os
from pathlib import Path

from plait.system import write_atomically

MOST_BYTES = 256 << 20
_SUFFIX = ".plait-code"
_WRITES_BETWEEN_TRIMS = 256
_writes = itertools.count()


def folder() -> Path | None:
    if (chosen := os.environ.get("PLAIT_CACHE_DIR")) is not None:
        return Path(chosen) if chosen else None
    import platformdirs

    return platformdirs.user_cache_path("plait")


def fetch(key: str) -> bytes | None:
    """The code stored under `key`; None if there is none, or if it is damaged or another's."""
    if (home := folder()) is None:
        return None
    path = home / (key + _SUFFIX)
    try:
        data = path.read_bytes()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        path.touch()  # Trimming takes the files that were used longest ago.
    seal, code = data[:32], data[32:]
    return code if seal == _seal(key, code) else None


def keep(key: str, code: bytes) -> None:
    """Store code if the folder allows it. A full or read-only disk only makes later runs slower."""
    if (home := folder()) is None:
        return
    with contextlib.suppress(OSError):
        home.mkdir(0o700, parents=True, exist_ok=True)
        write_atomically(home / (key + _SUFFIX), _seal(key, code) + code)
        if next(_writes) % _WRITES_BETWEEN_TRIMS == 0:
            trim(home, MOST_BYTES)


def trim(home: Path, most_bytes: int) -> None:
    files = []
    for path in home.glob("*" + _SUFFIX):
        with contextlib.suppress(FileNotFoundError):  # Another process may be trimming too.
            status = path.stat()
            files.append((status.st_mtime, status.st_size, path))
    for _, size, path in sorted(files, reverse=True):
        most_bytes -= size
        if most_bytes < 0:
            path.unlink(missing_ok=True)


def _seal(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()
