"""Finds the line of source code that an op on bits came from."""

from __future__ import annotations

import re

from plait.ir import Module, Op

_POSITION = re.compile(r"\[\((\d{1,9}),(\d{1,9}),")  # XLS's file number, and its line from 0.


def source_line(op: Op, module: Module) -> str:
    """Such as `alu.x:12`, or empty. IR that lists its source files is not itself the source."""
    if op.location is None:
        return ""
    file, line = op.location.file, op.location.line
    if files := module.attributes.get("files"):
        position = _POSITION.match(op.location.origin)
        if position is None or int(position[1]) not in files:
            return ""
        file, line = files[int(position[1])], int(position[2]) + 1
    return f"{file.rpartition('/')[2]}:{line}" if line else ""
