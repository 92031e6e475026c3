"""Reads the commonest types at a stroke: static tensors, and signatures made only of those.

Each function gives None for text that needs a closer look, and one object for equal texts.
"""

from __future__ import annotations

import functools
import math
import re

from plait.ir import FunctionType, TensorType
from plait.ir.types import ELEMENTS

MAX_ELEMENTS = 1 << 48

_CACHED_TYPES = 1024
_TENSOR = r"tensor<(?:\d{1,12}x){0,8}+(?:u?i|b?f)\d++>"
PLAIN_TENSOR = re.compile(_TENSOR, re.ASCII)
PLAIN_SIGNATURE = re.compile(rf"\({_TENSOR}(?:, {_TENSOR})*+\) -> {_TENSOR}", re.ASCII)


@functools.lru_cache(_CACHED_TYPES)
def plain_tensor(text: str) -> TensorType | None:
    if not PLAIN_TENSOR.fullmatch(text):
        return None
    *extents, element = text[len("tensor<") : -1].split("x")
    shape = tuple(map(int, extents))
    if element not in ELEMENTS or not 0 < math.prod(shape) <= MAX_ELEMENTS:
        return None
    return TensorType(shape, ELEMENTS[element])


@functools.lru_cache(_CACHED_TYPES)
def plain_signature(text: str) -> FunctionType | None:
    arguments, arrow, result = text.partition(") -> ")
    if not arrow or not arguments.startswith("("):
        return None
    texts = [*arguments[1:].split(", "), result]
    types = tuple(filter(None, map(plain_tensor, texts)))
    return FunctionType(types[:-1], types[-1:]) if len(types) == len(texts) else None
