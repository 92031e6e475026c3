"""Remembers the ops that filled a line, so that a line like one of them need not be parsed.

Most lines of a long program repeat an earlier one but for the names of their values, and those need
no checking either. Most of the rest are constants, or differ only in their types as well, and so
need just the type rule.
"""

from __future__ import annotations

import re
from collections.abc import Hashable
from typing import NamedTuple

from plait.errors import PlaitError
from plait.ir import Attributes, OpDef, Signature, TensorType, Type
from plait.ir.builder import result_types
from plait.text.literals import read_literal
from plait.text.plain_types import plain_signature, plain_tensor

_MOST_KEPT = 1 << 12
_CONSTANT = re.compile(r'(\w+\.constant) dense<([^>/"]*)> : (\S+)')

# The text of an op around its operands: ("stablehlo.add ", ", ", " : tensor<f32>").
Outline = tuple[str, ...]


class Precedent(NamedTuple):
    """An op with one result and no regions, without its names."""

    kind: OpDef
    operand_types: tuple[Type, ...]
    attributes: Attributes
    types: tuple[Type, ...]


class Precedents:
    def __init__(self) -> None:
        self._exact: dict[Outline, Precedent] = {}
        self._untyped: dict[Hashable, Precedent] = {}
        self._constants: dict[str, OpDef] = {}  # By name.

    def add(self, outline: Outline, precedent: Precedent) -> None:
        self._keep(outline, precedent)
        key, types = _without_types(outline, precedent.operand_types)
        if types == precedent.types:
            self._untyped[key] = precedent
        elif not precedent.operand_types and (constant := _CONSTANT.fullmatch(outline[0])):
            self._constants[constant[1]] = precedent.kind

    def find(self, outline: Outline, operand_types: tuple[Type, ...]) -> Precedent | None:
        """What the line means. None if it must be parsed, which is also how errors are reported."""
        found = self._exact.get(outline)
        if found is not None and found.operand_types == operand_types:
            return found
        try:
            found = (
                self._retyped(outline, operand_types) if operand_types else self._constant(*outline)
            )
        except PlaitError:
            return None
        if found is not None:
            self._keep(outline, found)
        return found

    def _retyped(self, outline: Outline, operand_types: tuple[Type, ...]) -> Precedent | None:
        key, types = _without_types(outline, operand_types)
        if (like := self._untyped.get(key)) is None:
            return None
        result_types(like.kind, Signature(operand_types, like.attributes, (), types))
        return Precedent(like.kind, operand_types, like.attributes, types)

    def _constant(self, text: str) -> Precedent | None:
        if (parts := _CONSTANT.fullmatch(text)) is None:
            return None
        kind, type = self._constants.get(parts[1]), plain_tensor(parts[3])
        if kind is None or type is None:
            return None
        return Precedent(kind, (), {"value": read_literal(parts[2], type)}, (type,))

    def _keep(self, outline: Outline, precedent: Precedent) -> None:
        if len(self._exact) == _MOST_KEPT:  # Lines resemble recent ones most.
            self._exact.clear()
            self._untyped.clear()
        self._exact[outline] = precedent


def _without_types(
    outline: Outline, operand_types: tuple[Type, ...]
) -> tuple[Hashable, tuple[Type, ...]]:
    """A key for lines that differ only in their final types, and this line's result types.

    There are neither unless the types are plain and are the operands'. The key holds a rank,
    because the defaults of some attributes depend on it.
    """
    first = operand_types[0] if operand_types else None
    if not isinstance(first, TensorType):
        return None, ()
    head, _, written = outline[-1].rpartition(" : ")
    is_signature = written.startswith("(")
    key = outline[:-1], head, is_signature, len(first.shape)
    if is_signature:
        signature = plain_signature(written)
        if signature is not None and signature.arguments == operand_types:
            return key, signature.results
    elif operand_types.count(plain_tensor(written)) == len(operand_types):
        return key, (first,)
    return None, ()
