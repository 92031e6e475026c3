"""Writes attributes, strings and symbols as MLIR does. Types write themselves, with `str`."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from plait.index.extents import Extent, Length
from plait.ir import Attributes, Dense, Opaque, SymbolRef, Type, Typed
from plait.text.literals import write_literal
from plait.text.syntax import DIALECT_NAMES, UNIT, DenseArray, load_dialect

_BARE_NAME = re.compile(r"[A-Za-z_][\w$.]*", re.ASCII)
_NEEDS_ESCAPE = re.compile(rb'[^ -~]|["\\]')


def string_text(text: str) -> str:
    data = text.encode(errors="surrogateescape")
    escaped = _NEEDS_ESCAPE.sub(lambda m: b"\\\\" if m[0] == b"\\" else b"\\%02X" % ord(m[0]), data)
    return f'"{escaped.decode()}"'


def name_text(name: str) -> str:
    return name if _BARE_NAME.fullmatch(name) else string_text(name)


def symbol_text(name: str) -> str:
    return f"@{name_text(name)}"


def listed(items: Iterable[object]) -> str:
    """Numbers or types, with commas between them."""
    return ", ".join(map(str, items))


def attribute_text(value: Any) -> str:
    kind: type = type(value)
    return _writer(kind)(value)


def dictionary_text(attributes: Attributes) -> str:
    entries = [
        name_text(name) if value is UNIT else f"{name_text(name)} = {attribute_text(value)}"
        for name, value in sorted(attributes.items())
    ]
    return f"{{{', '.join(entries)}}}"


def optional_attributes_text(attributes: Attributes, *, without: Iterable[str] = ()) -> str:
    """A space and the dictionary, or nothing if it would be empty."""
    shown = {name: value for name, value in attributes.items() if name not in without}
    return f" {dictionary_text(shown)}" if shown else ""


def number_text(number: float) -> str:
    if isinstance(number, bool):
        return "true" if number else "false"
    if not isinstance(number, float):
        return str(number)
    short = f"{number:.6e}"
    return short if float(short) == number else f"{number:.16e}"


def _float_text(number: float) -> str:
    if np.isfinite(number):
        return f"{number_text(number)} : f64"
    return f"0x{int(np.float64(number).view(np.uint64)):016X} : f64"


def _dense_array_text(array: DenseArray) -> str:
    return f"array<{array.element}{': ' if array else ''}{listed(map(number_text, array))}>"


def _list_text(items: tuple[Any, ...]) -> str:
    return f"[{listed(item if type(item) is int else attribute_text(item) for item in items)}]"


_WRITERS: Mapping[type, Callable[[Any], str]] = {
    bool: number_text,
    int: lambda number: f"{number} : i64",
    float: _float_text,
    str: string_text,
    DenseArray: _dense_array_text,
    tuple: _list_text,
    Mapping: dictionary_text,
    Dense: lambda dense: f"dense<{write_literal(dense)}> : {dense.type}",
    Typed: lambda typed: f"{number_text(typed.value)} : {typed.type}",
    SymbolRef: lambda symbol: symbol_text(symbol.name),
    Opaque: lambda opaque: opaque.text,
    Type: str,
    Length: lambda length: f"#plait.length<{length.name}, {length.low} to {length.high}>",
    Extent: str,
}


@functools.cache
def _writer(kind: type) -> Callable[[Any], str]:
    if kind in _WRITERS:
        return _WRITERS[kind]
    for base in (Type, Mapping, Dense, Length, Extent):
        if issubclass(kind, base):
            return _WRITERS[base]
    for name in DIALECT_NAMES:
        if writer := load_dialect(name).attribute_writers.get(kind):
            return writer
    raise TypeError(f"no dialect can write an attribute of class {kind.__name__}")
