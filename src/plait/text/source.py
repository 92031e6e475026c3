"""From text to a module: tells the formats apart, and shows where errors are."""

from __future__ import annotations

import re

from plait.errors import Location, PlaitError, PlaitTypeError
from plait.ir import Module
from plait.system import collector_paused
from plait.text.module_reader import ModuleReader
from plait.text.scanner import SPACE

_EXCERPT_WIDTH = 120

_NOTHING = re.compile(rf"{SPACE}\Z")
_XLS = re.compile(rf"{SPACE}(?:(?:package|top|fn|proc|block|scheduled_\w+|chan|file_number)\s|#\[)")
_HLO = re.compile(rf"{SPACE}(?:HloModule|ENTRY)\s")
_LONE_RETURN = re.compile(r"\r(?!\n)")  # It ends a line, and so a comment.
_BYTECODE_MAGIC = b"ML\xefR"

_IS_BYTECODE = (
    "this is MLIR bytecode, and plait reads MLIR text; in JAX, save `lowered.as_text()` or "
    "`exported.mlir_module()`, or convert the file with `stablehlo-translate --deserialize`"
)
_IS_HLO = (
    "this is XLA's HLO text, and plait reads StableHLO; in JAX, save `jax.jit(f).lower(x)"
    ".as_text()` without compiling it, or convert the file with `hlo-translate --hlo-to-mlir`"
)


def decode(data: bytes, filename: str) -> str:
    try:
        return str(memoryview(data), "utf-8-sig")
    except UnicodeDecodeError as error:
        if _BYTECODE_MAGIC in data:  # `jax.export` serialises it behind a header of its own.
            raise PlaitError(_IS_BYTECODE, Location(filename)) from None
        line = data.count(b"\n", 0, error.start) + 1
        message = f"this is not UTF-8 text: line {line} has the byte {error.object[error.start]:#x}"
        raise PlaitError(message, Location(filename)) from None


def parse(text: str, filename: str = "<text>") -> Module:
    """Read and verify MLIR text (func, StableHLO, CHLO, sdy, mpmd) or XLS IR text."""
    if not isinstance(text, str):
        raise PlaitTypeError(f"expected text, not {type(text).__name__}; `plait.load` reads a file")
    text = _LONE_RETURN.sub("\n", text.removeprefix("\ufeff"))
    if is_blank(text):
        raise PlaitError("there is no program in it", Location(filename))
    if _HLO.match(text):
        raise PlaitError(_IS_HLO, Location(filename))
    try:
        with collector_paused():
            if _XLS.match(text):
                from plait.text.xls import parse_xls

                return parse_xls(text, filename)
            return ModuleReader(text, filename).module()
    except PlaitError as error:
        raise with_excerpt(error.at(Location(filename)), text) from None


def is_blank(text: str) -> bool:
    """Whether it holds only spaces and comments."""
    return _NOTHING.match(text) is not None


def with_excerpt(error: PlaitError, text: str) -> PlaitError:
    """The error, showing the line of `text` that it points at, with a caret under the place."""
    if error.excerpt or error.location is None or not error.location.column:
        return error
    line_start = 0
    for _ in range(error.location.line - 1):
        line_start = text.find("\n", line_start) + 1
    place = line_start + error.location.column - 1
    start = line_start if place - line_start < _EXCERPT_WIDTH else place - _EXCERPT_WIDTH // 2
    line = text[start : start + _EXCERPT_WIDTH + 1].partition("\n")[0].rstrip()
    shown = "".join(c if c.isprintable() else " " for c in line[:_EXCERPT_WIDTH])
    before, after = "..." * (start > line_start), "..." * (len(line) > _EXCERPT_WIDTH)
    error.excerpt = f"{before}{shown}{after}\n{' ' * (len(before) + place - start)}^"
    return error
