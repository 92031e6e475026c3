"""What all commands do alike: help, reading and writing files, progress, and reporting errors."""

from __future__ import annotations

import argparse
import contextlib
import enum
import io
import os
import stat
import sys
import textwrap
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, TypeAlias

from plait.errors import CheckError, Location, PlaitError
from plait.system import replacing

if TYPE_CHECKING:
    from plait.ir import Module

Subparsers: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"

_QUIET_SECONDS = 1.0


class Status(enum.IntEnum):
    SUCCESS = 0
    FAILED_CHECK = 1
    BAD_INPUT = 2
    BUG = 70
    INTERRUPTED = 130  # These two are what a shell gives for SIGINT and SIGPIPE.
    BROKEN_PIPE = 141


def add_command(
    subparsers: Subparsers,
    name: str,
    run: Callable[[argparse.Namespace], int],
    summary: str,
    examples: str,
) -> argparse.ArgumentParser:
    parser = subparsers.add_parser(
        name,
        help=summary,
        description=summary,
        epilog=f"examples:\n{textwrap.indent(textwrap.dedent(examples).strip(), '  ')}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.set_defaults(run=run)
    return parser


def shown_name(path: str) -> str:
    return "<stdin>" if path == "-" else path


def input_file(path: str) -> contextlib.AbstractContextManager[BinaryIO]:
    """A file to read, or standard input for `-`."""
    from plait.driver.files import opened

    return io.BytesIO(sys.stdin.buffer.read()) if path == "-" else opened(path)


def read_source(path: str) -> str:
    """The text in a file, which for a saved program is its module."""
    from plait.driver.files import text_in

    with input_file(path) as file:
        return text_in(file, shown_name(path))


def read_module(path: str) -> Module:
    """The module in a file, or on standard input for `-`."""
    from plait.text import parse

    return parse(read_source(path), shown_name(path))


def is_same_file(output: str, source: str) -> bool:
    """Whether both lead to one regular file, through links or a redirected standard input too."""
    try:
        read = os.fstat(sys.stdin.fileno()) if source == "-" else os.stat(source)
        return stat.S_ISREG(read.st_mode) and os.path.samestat(read, os.stat(output))
    except (OSError, ValueError):
        return False


def refuse_to_replace(output: str | None, sources: Iterable[str], product: str) -> None:
    """Raise if writing the output would destroy one of the command's inputs."""
    if output not in (None, "-") and any(is_same_file(str(output), path) for path in sources):
        message = f"this is an input, and {product} would replace it; name another output"
        raise PlaitError(message, Location(str(output)))


@contextlib.contextmanager
def output_file(path: str) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is whole."""
    try:
        with replacing(Path(path)) as file:
            yield file
    except BrokenPipeError:
        raise
    except OSError as error:
        raise PlaitError(f"cannot write it: {error.strerror}", Location(path)) from None


def write_text(text: str, path: str | None = None) -> None:
    """Write to the file, or to standard output for `-` or None."""
    if path is None or path == "-":
        sys.stdout.write(text)
        return
    with output_file(path) as file:
        file.write(text.encode())


@contextlib.contextmanager
def progress(activity: str) -> Iterator[None]:
    """On a terminal, show a spinner and the time so far once this has taken a second."""
    if not sys.stderr.isatty():
        yield
        return
    finished = threading.Event()
    spinner = threading.Thread(target=_spin, args=(activity, finished), daemon=True)
    spinner.start()
    try:
        yield
    finally:
        finished.set()
        spinner.join()


def _spin(activity: str, finished: threading.Event) -> None:
    if finished.wait(_QUIET_SECONDS):
        return
    from rich.console import Console
    from rich.text import Text

    seconds = _QUIET_SECONDS
    with Console(stderr=True).status(Text(activity)) as status:
        while not finished.wait(_QUIET_SECONDS):
            seconds += _QUIET_SECONDS
            status.update(Text(f"{activity} ({seconds:.0f} s)"))


def report(error: PlaitError, path: str) -> Status:
    """Print the error, as one in the file `path` if it has no place, and give the exit status."""
    from plait.text.source import with_excerpt

    place = error.at(Location(shown_name(path))).location
    if not error.excerpt and place and place.column and os.path.isfile(place.file):
        with contextlib.suppress(PlaitError):
            with_excerpt(error, read_source(place.file))
    print(error, file=sys.stderr)
    return Status.FAILED_CHECK if isinstance(error, CheckError) else Status.BAD_INPUT
