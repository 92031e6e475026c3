"""How an element is held in memory and in a register. Either way it is one `Val`.

| element             | in memory              | in a register                     |
| ------------------- | ---------------------- | --------------------------------- |
| bool                | `i8`, true if not zero | `i1`                              |
| integers of 2 and 4 | the low bits of `i8`   | `i8`, extended                    |
| floats under 32     | their bits             | a `float` that is already rounded |
| complex             | an integer of the pair | the same                          |
"""

from __future__ import annotations

from typing import Any

import numpy as np

from plait.backend.codegen.elements import integers, narrow_floats
from plait.backend.codegen.llvm import Code, Val
from plait.ir import ElementType, Kind


def memory_scalar(element: ElementType) -> str:
    if element.kind is Kind.FLOAT and not element.is_narrow_float:
        return register_scalar(element)
    return f"i{max(8, element.bits)}"


def register_scalar(element: ElementType) -> str:
    if element.kind is Kind.FLOAT:
        return "double" if element.bits == 64 else "float"
    return "i1" if element.kind is Kind.BOOL else f"i{max(8, element.bits)}"


def from_memory(stored: Val, element: ElementType) -> Val:
    if element.kind is Kind.BOOL:
        return stored.ne(0)
    if element.is_integer:
        return integers.wrap(stored, element)
    return narrow_floats.decode(stored, element) if element.is_narrow_float else stored


def to_memory(value: Val, element: ElementType) -> Val:
    if element.kind is Kind.BOOL:
        return value.resize(8)
    if element.is_integer:
        return integers.zero_extend(value, element.bits)
    return narrow_floats.encode(value, element) if element.is_narrow_float else value


def constant(code: Code, number: Any, element: ElementType, lanes: int = 1) -> Val:
    """A NumPy scalar, in its register form."""
    array, scalar = np.asarray(number, element.dtype), register_scalar(element)
    if element.kind is Kind.COMPLEX:
        return code.constant(int.from_bytes(array.tobytes(), "little"), scalar, lanes)
    if element.kind is not Kind.FLOAT:
        return code.constant(int(array), scalar, lanes)
    if np.isnan(array):  # Going through a Python float could change its payload.
        bits = int.from_bytes(array.tobytes(), "little")
        stored = code.constant(bits, f"i{8 * array.itemsize}", lanes)
        return from_memory(stored.reinterpret(memory_scalar(element)), element)
    return code.constant(float(array), scalar, lanes)
