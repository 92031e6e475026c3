"""Everything that depends on the operating system. Linux is tested; the rest is portable code."""

from __future__ import annotations

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a file that takes `path`'s place only once it is whole."""
    path = path.resolve()
    if path.exists() and not path.is_file():  # A device or a pipe must not be replaced.
        with path.open("wb") as file:
            yield file
        return
    partial = path.with_name(f".plait-{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as file:
            yield file
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)
