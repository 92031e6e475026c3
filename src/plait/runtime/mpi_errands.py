"""Says what a process is about to do, in bytes that are equal on ranks which do the same.

Ranks compare these at each roll call. Otherwise two that differ in one constant, or that read
different arrays of one type, would exchange their tiles and both get nonsense.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from plait.ir import Dense, Module, Region, Value
from plait.runtime import mpi

_COMPARED_ELEMENTS = 1 << 10  # Of each array that every rank is meant to have, on every call.


def program_digest(module: Module) -> bytes:
    """A hash of a module's ops, types, constants and shardings, but not its names or lines."""
    digest = hashlib.blake2b(digest_size=16)
    if mpi.process_count() > 1:
        for function in module.functions.values():
            facts = function.attributes, function.argument_attributes, function.result_attributes
            for part in (*_attribute_parts(facts), *_region_parts(function.body, {})):
                digest.update(part)
    return digest.digest()


def elements_sample(array: Any) -> bytes:
    """All of a small array on the host, and evenly spaced elements of a large one."""
    if not isinstance(array, np.ndarray):
        return b""
    step = array.size // _COMPARED_ELEMENTS | 1  # An odd step visits more than one column.
    return np.asarray(array.flat[::step]).tobytes()


def _region_parts(region: Region, numbers: dict[Value, int]) -> Iterator[bytes]:
    def numbered(values: tuple[Value, ...]) -> str:
        return str([(numbers.setdefault(v, len(numbers)), str(v.type)) for v in values])

    yield numbered(region.arguments).encode()
    for op in region.ops:
        yield f"{op.kind}{numbered(op.operands)}{numbered(op.results)}".encode()
        yield from _attribute_parts(op.attributes)
        for inner in op.regions:
            yield from _region_parts(inner, numbers)
    yield numbered(region.results).encode()


def _attribute_parts(value: Any) -> Iterator[bytes]:
    if isinstance(value, Dense):
        yield (value.first if value.is_splat else value.array).tobytes()
    elif isinstance(value, Mapping):
        for name in sorted(value):
            yield f"{name}=".encode()
            yield from _attribute_parts(value[name])
    elif type(value) is tuple and not all(type(item) is int for item in value):
        for item in value:
            yield from _attribute_parts(item)
    else:
        yield f"{value!r},".encode()
