"""Writes what each pass gives to the folder that PLAIT_DUMP names, in the order of the passes."""

from __future__ import annotations

import itertools
import os
from pathlib import Path

from plait.errors import PlaitError
from plait.system import write_atomically

_COMMENT_MARKS = {"mlir": "//", "ir": "//", "txt": "#", "ll": ";"}  # By the file's suffix.
_numbers = itertools.count()


def is_dumping() -> bool:
    return bool(os.environ.get("PLAIT_DUMP"))


def dump(name: str, suffix: str, text: str, seconds: float) -> None:
    """Write the result of the pass `name` to a new file, under a comment that gives its time."""
    folder = Path(os.environ["PLAIT_DUMP"])
    header = f"{_COMMENT_MARKS[suffix]} after {name}, which took {seconds * 1e3:.2f} ms\n"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / f"{os.getpid()}-{next(_numbers):04}-{name}.{suffix}"
        write_atomically(path, (header + text).encode())
    except OSError as error:
        raise PlaitError(f"PLAIT_DUMP: cannot write to {folder}: {error.strerror}") from None
