"""`load` and `save`, which tell a saved program from a module's text."""

from __future__ import annotations

import contextlib
import io
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from plait.backend.archive import MAGIC, Archive
from plait.errors import Location, PlaitError, PlaitTypeError
from plait.system import on_large_stack, replacing


def load(path: str | os.PathLike[str]) -> Any:
    """The `Module` in a file of MLIR or XLS text, or the function in a file that `save` wrote.

    A saved program holds machine code, so load only one that you would trust as a program.
    """
    name = _name_of(path)
    with opened(name) as file:
        return read(file, name)


@contextlib.contextmanager
def opened(name: str) -> Iterator[BinaryIO]:
    """The file of this name. What goes wrong meanwhile is a `PlaitError` that has a place."""
    try:
        with open(name, "rb") as file:
            yield file if file.seekable() else io.BytesIO(file.read())
    except OSError as error:
        raise PlaitError(f"cannot read it: {error.strerror}", Location(name)) from None
    except PlaitError as error:
        raise error.at(Location(name)) from None


def text_in(file: BinaryIO, name: str) -> str:
    """The text of a file, or that of a saved program's module."""
    from plait.text.source import decode

    return decode(Archive(file).get("module", b"") if _is_saved(file) else file.read(), name)


def _is_saved(file: BinaryIO) -> bool:
    """Whether it starts as a saved program does, even one whose line endings have been changed."""
    start = file.read(len(MAGIC))
    file.seek(0)
    return start.startswith(MAGIC.rstrip())


def read(file: BinaryIO, name: str, backend: str | None = None) -> Any:
    """As `load`, from an open file. `backend` replaces the one that a program was saved for."""
    if not _is_saved(file):
        from plait.text import parse

        return parse(text_in(file, name), name)

    def read_saved() -> Any:
        from plait.driver.saving import read_program  # Even loading LLVM overflows a small stack.

        return read_program(file, backend)

    return on_large_stack(read_saved)


def save(program: Callable[..., tuple[Any, ...]], path: str | os.PathLike[str]) -> None:
    """Keep what `compile` gave in a file: its machine code, and its module for other machines."""
    name = _name_of(path)

    def write() -> None:
        from plait.driver.saving import write_program

        with replacing(Path(path)) as file:
            write_program(file, program)

    try:
        on_large_stack(write)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise PlaitError(f"cannot write it: {error.strerror}", Location(name)) from None


def _name_of(path: object) -> str:
    if not isinstance(path, (str, os.PathLike)):
        raise PlaitTypeError(f"expected a path, not {type(path).__name__}")
    return os.fspath(path)
