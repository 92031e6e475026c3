"""A hash of all that a module says, which is the same in every process."""

from __future__ import annotations

import hashlib
import pickle
from dataclasses import fields, is_dataclass
from types import MappingProxyType, SimpleNamespace
from typing import Any

import numpy as np

from plait.ir.attributes import Dense
from plait.ir.nodes import Function, Module, Op, OpDef, Region, Value


def digest(module: Module, *context: object) -> str:
    """Equal for modules that differ only in their values' names, and whose `context` is equal.

    Locations count, since a compiled program names them in its errors.
    """
    hashed = hashlib.sha256()
    functions = [_function(function) for function in module.functions.values()]
    symbols = [_op(op, {}) for op in module.symbols.values()]
    whole = functions, symbols, module.attributes, module.default_entry, module.location, context
    _Spelling(SimpleNamespace(write=hashed.update)).dump(whole)
    return hashed.hexdigest()


class _Spelling(pickle.Pickler):
    """Spells out any attribute as bytes, leaving nothing out. They are hashed, and never read."""

    def __init__(self, sink: Any) -> None:
        super().__init__(sink, protocol=5)
        self.fast = True  # Or the bytes would tell which equal objects are one object.

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Dense):
            stored = np.ascontiguousarray(value.first if value.is_splat else value.array)
            bits = pickle.PickleBuffer(stored.reshape(-1).view(np.uint8).data)
            return tuple, (str(value.type), bits)
        if isinstance(value, OpDef):
            return str, (value.name,)
        if isinstance(value, MappingProxyType):
            return dict, (dict(value),)
        if is_dataclass(type(value)):  # Without what it derives: a hash differs between processes.
            given = [getattr(value, field.name) for field in fields(value) if field.init]
            return type(value), tuple(given)
        return NotImplemented


def _function(f: Function) -> tuple[object, ...]:
    attributes = f.attributes, f.argument_attributes, f.result_attributes
    return f.name, f.visibility, attributes, f.location, f.is_declaration, _region(f.body, {})


def _region(region: Region, numbers: dict[Value, int]) -> tuple[object, ...]:
    for argument in region.arguments:
        numbers[argument] = len(numbers)
    ops = [_op(op, numbers) for op in region.ops]
    results = [numbers.get(x, str(x.type)) for x in region.results]  # A declaration has only types.
    return [str(x.type) for x in region.arguments], ops, results


def _op(op: Op, numbers: dict[Value, int]) -> tuple[object, ...]:
    operands = [numbers[x] for x in op.operands]
    regions = [_region(region, numbers) for region in op.regions]
    for result in op.results:
        numbers[result] = len(numbers)
    types = [str(x.type) for x in op.results]
    return op.kind.name, operands, op.attributes, regions, types, op.location
