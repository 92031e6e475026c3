"""Keeps compiled code and whole programs on disk. Any number of processes may share the folder."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, MutableMapping
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from plait.backend.archive import Archive, write_archive
from plait.errors import PlaitError
from plait.system import replacing

MOST_BYTES = 256 << 20  # Of the folder: room for tens of thousands of kernels.
_SUFFIX = ".plait-code"
_BYTES_BETWEEN_TRIMS = MOST_BYTES // 32

_bytes_until_trim = 0
_bundle: ContextVar[MutableMapping[str, Any] | None] = ContextVar("bundle", default=None)


def folder() -> Path | None:
    if (chosen := os.environ.get("PLAIT_CACHE_DIR")) is not None:
        return Path(chosen) if chosen else None
    import platformdirs

    return platformdirs.user_cache_path("plait")


@contextlib.contextmanager
def bundled(entries: MutableMapping[str, Any]) -> Iterator[None]:
    """Meanwhile, look in `entries` before the folder, and add to them all that compiling uses.

    A saved program carries such a bundle, so that it needs nothing from the folder.
    """
    token = _bundle.set(entries)
    try:
        yield
    finally:
        _bundle.reset(token)


def is_bundling() -> bool:
    return _bundle.get() is not None


def note_use(key: str, entry: Any) -> None:
    """Add an entry to the bundle, if there is one."""
    if (bundle := _bundle.get()) is not None:
        bundle[key] = entry


def fetch(key: str) -> Any:
    """What is stored under `key`; None if there is nothing, or if it is damaged or another's."""
    if key in (bundle := _bundle.get() or {}):
        return bundle[key]
    if (home := folder()) is None:
        return None
    path = home / (key + _SUFFIX)
    try:
        with path.open("rb") as file:
            entry = Archive(file).get(key)
    except (OSError, PlaitError):
        return None
    with contextlib.suppress(OSError):
        path.touch()  # Trimming takes the files that were used longest ago.
    return entry


def keep(key: str, entry: Any) -> None:
    """Store plain data if the folder allows it. A full or read-only disk only slows later runs."""
    global _bytes_until_trim
    if (home := folder()) is None:
        return
    with contextlib.suppress(OSError):
        home.mkdir(0o700, parents=True, exist_ok=True)
        with replacing(home / (key + _SUFFIX)) as file:
            write_archive(file, {key: entry})
            _bytes_until_trim -= file.tell()
        if _bytes_until_trim < 0:
            _bytes_until_trim = _BYTES_BETWEEN_TRIMS
            trim(home, MOST_BYTES)


def trim(home: Path, most_bytes: int) -> None:
    """Delete the entries that were used longest ago, until the rest fit."""
    files = []
    for path in home.glob("*" + _SUFFIX):
        with contextlib.suppress(FileNotFoundError):  # Another process may be trimming too.
            status = path.stat()
            files.append((status.st_mtime, status.st_size, path))
    for _, size, path in sorted(files, reverse=True):
        most_bytes -= size
        if most_bytes < 0:
            path.unlink(missing_ok=True)
