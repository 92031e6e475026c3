"""The errors that a user's input can cause, and the places that they point at."""

from __future__ import annotations

from typing import NamedTuple, Self


class Location(NamedTuple):
    """A place in a file. Lines and columns count from 1; 0 means unknown."""

    file: str
    line: int = 0
    column: int = 0
    # Where the file's producer says that the op came from: the text inside MLIR's `loc(...)`.
    origin: str = ""

    def __str__(self) -> str:
        return ":".join(str(part) for part in (self.file, self.line, self.column) if part)


class PlaitError(Exception):
    """The base of every error caused by a user's input."""

    def __init__(self, message: str, location: Location | None = None, excerpt: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.location = location
        self.excerpt = excerpt  # The source line, and a caret under the place.

    def at(self, location: Location | None) -> Self:
        """This error, placed at `location` unless it already has a place."""
        self.location = self.location or location
        return self

    def __str__(self) -> str:
        text = f"{self.location}: error: {self.message}" if self.location else self.message
        return f"{text}\n{self.excerpt}" if self.excerpt else text


class CheckError(PlaitError):
    """A check or an assertion inside a running program failed."""


class OutOfMemoryError(PlaitError, MemoryError):
    """An allocation cannot succeed."""


# Each of these is also the built-in error that NumPy or the Array API standard names.


class PlaitValueError(PlaitError, ValueError):
    """An argument has the wrong shape or value."""


class PlaitTypeError(PlaitError, TypeError):
    """An argument has the wrong type or dtype."""


class PlaitIndexError(PlaitError, IndexError):
    """An index is out of range or malformed."""
