"""The source lines that a report points at."""

from __future__ import annotations

import linecache
import os
import re
from collections.abc import Mapping

from plait.dialects import sdy
from plait.errors import Location
from plait.ir import Op
from plait.report import schema

_LONGEST_QUOTE = 240
_ALIAS_DEFINITION = re.compile(r"^(#[\w$]+) = loc\((.*)\)$", re.MULTILINE)
# Strings without a line number are matched too, so that nothing inside one is taken for an alias.
_POSITION_OR_ALIAS = re.compile(r'"((?:[^"\\]|\\.)*)"(?::(\d{1,9}))?|(#[\w$]+)')


class Places:
    """Numbers each line once. `texts` holds the files that cannot be read again, such as pipes."""

    def __init__(self, module_text: str, texts: Mapping[str, str]) -> None:
        self.records: list[schema.Place] = []
        self._numbers: dict[tuple[str, int, int | None], int] = {}
        self._lines = {file: text.split("\n") for file, text in texts.items()}
        self._aliases: dict[str, tuple[str, int] | None] = {}
        for alias, origin in _ALIAS_DEFINITION.findall(module_text):
            self._aliases[alias] = self._first_position(origin)

    def of(self, op: Op | None) -> int | None:
        return self.at(op.location) if op else None

    def at(self, location: Location | None) -> int | None:
        if location is None or not location.line:
            return None
        origin = None
        if position := self._first_position(location.origin):
            # A module may name any file at all, and a report gets passed around.
            origin = self._number(*position, None, quote=position[0].endswith(".py"))
        return self._number(location.file, location.line, origin, quote=True)

    def text_at(self, op: Op) -> str:
        """How an op that was read from a file starts there."""
        if op.location is None or not op.location.column:
            return ""
        file, line, column, _ = op.location
        return self._line(file, line)[column - 1 : column + _LONGEST_QUOTE]

    def _first_position(self, origin: str) -> tuple[str, int] | None:
        """Of a stack of calls in MLIR's `loc(...)`, the first is the innermost."""
        for file, line, alias in _POSITION_OR_ALIAS.findall(origin):
            if position := (file, int(line)) if line else self._aliases.get(alias):
                return position
        return None

    def _number(self, file: str, line: int, origin: int | None, quote: bool) -> int:
        key = file, line, origin
        if key not in self._numbers:
            self._numbers[key] = len(self.records)
            text = self._line(file, line).strip() if quote else ""
            self.records.append(
                {
                    "file": file,
                    "line": line,
                    "text": _clipped(text, _LONGEST_QUOTE),
                    "origin": origin,
                }
            )
        return self._numbers[key]

    def _line(self, file: str, line: int) -> str:
        if file not in self._lines:
            linecache.checkcache(file)
            # A notebook's cells are only in the cache, and a pipe must not be opened again.
            is_readable = file in linecache.cache or os.path.isfile(file)
            self._lines[file] = linecache.getlines(file) if is_readable else []
        lines = self._lines[file]
        return lines[line - 1] if 0 < line <= len(lines) else ""


def _clipped(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def op_name(op: Op | None) -> str:
    """Where the sharding and partitioning tables have no op, they mean the function's return."""
    if op is None:
        return "return"
    # Propagation turns each call into a named computation.
    return "call" if op.kind is sdy.NAMED_COMPUTATION else op.kind.name.partition(".")[2]
