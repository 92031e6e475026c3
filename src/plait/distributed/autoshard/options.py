"""Reads a mesh and an amount of memory as the user writes them."""

from __future__ import annotations

import math
import re
from decimal import Decimal

from plait.dialects import sdy
from plait.dialects.sdy.checks import check_mesh
from plait.errors import PlaitValueError

_AXIS = re.compile(r"\s*([^:,\s]+)\s*:\s*([0-9]{1,9})\s*")
_AMOUNT = re.compile(r"\s*([0-9]{1,20}(?:\.[0-9]{1,20})?)\s*([a-zA-Z]*)\s*")
_DECIMAL_UNITS = {"B": 1, "kB": 10**3, "MB": 10**6, "GB": 10**9, "TB": 10**12}
_BINARY_UNITS = {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40}
_UNITS = _DECIMAL_UNITS | _BINARY_UNITS


def read_mesh(text: str) -> sdy.Mesh:
    """The mesh that a list of axes and their sizes describes.

    >>> print(read_mesh("data:2,model:4"))
    <["data"=2, "model"=4]>
    """
    axes = [_AXIS.fullmatch(part) for part in text.split(",")]
    if not all(axes):
        raise PlaitValueError(f"cannot read the mesh {text!r}; write it as data:2,model:4")
    mesh = sdy.Mesh(tuple([(axis[1], int(axis[2])) for axis in axes if axis]))
    check_mesh(mesh)
    return mesh


def read_memory(amount: str | int | None) -> float:
    """The bytes in an amount of memory; infinity if none is given."""
    if amount is None:
        return math.inf
    match = _AMOUNT.fullmatch(str(amount))
    units = {name.lower(): size for name, size in _UNITS.items()} | {"": 1}
    if not match or match[2].lower() not in units or not Decimal(match[1]):
        raise PlaitValueError(
            f"cannot read {amount!r} as an amount of memory; "
            f"write a positive number and one of {', '.join(_UNITS)}, as in 64MiB"
        )
    return int(Decimal(match[1]) * units[match[2].lower()])


def written_memory(amount: int) -> str:
    """An amount for people to read, rounded up so that it is enough.

    >>> written_memory(1000), written_memory(3 * 2**20 + 1)
    ('1000B', '3.01MiB')
    """
    for name, size in reversed(_BINARY_UNITS.items()):
        if amount >= size:
            return f"{math.ceil(100 * amount / size) / 100:g}{name}"
    return f"{amount}B"
