"""Turns a program with dynamic dimensions into one for a given set of shapes."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

from plait.dialects import chlo, sdy
from plait.dialects import stablehlo as hlo
from plait.dialects.sdy.manual import tile_type, whole_type
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.dialects.stablehlo.constraints import check, without
from plait.errors import PlaitError, PlaitValueError
from plait.ir import (
    Module,
    Op,
    Rebuilder,
    Region,
    Signature,
    TensorType,
    Trait,
    TupleType,
    Type,
    Value,
)
from plait.ir.builder import result_types
from plait.ir.types import all_admit
from plait.opt.dead_code import remove_dead_code
from plait.opt.inline import inline_calls
from plait.opt.shape_values import shape_value
from plait.opt.static_forms import DependsOnData, StaticOp, has_dynamic_shapes, static_form

_MOST_KNOWN_ELEMENTS = 128  # Enough for two numbers for each dimension, as in a padding.
_TOO_MANY_ELEMENTS = 1 << 56
_SIMPLE_TRAITS = frozenset([Trait.CONSTANT, Trait.ELEMENTWISE, Trait.VIEW])


def specialise(module: Module, argument_types: Sequence[Type]) -> Module:
    """Give the default entry these static argument types, and make every shape in it static.

    Calls are inlined, arithmetic on shapes is done now, ops that take shapes as operands become
    their static forms, and `shape_assertion`s are checked. It refuses a shape that depends on
    data. A module with nothing dynamic in it comes back as it is.

    >>> import plait
    >>> from plait.ir.types import F32
    >>> module = plait.parse('''func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
    ...   %y = stablehlo.concatenate %x, %x, dim = 0
    ...       : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
    ...   return %y : tensor<?xf32>
    ... }''')
    >>> print(specialise(module, [TensorType((3,), F32)]).entry().type)
    (tensor<3xf32>) -> (tensor<6xf32>)
    """
    entry, types = module.entry(), tuple(argument_types)
    if not all_admit(entry.type.arguments, types):
        given = ", ".join(map(str, types))
        raise PlaitValueError(f"({given}) does not fit @{entry.name}{entry.type}", entry.location)
    if entry.type.arguments == types and not has_dynamic_shapes(module):
        return module
    module = inline_calls(module)
    entry = module.entry()
    body = _Refiner(module).refined(entry.body, types, {})
    functions = {**module.functions, entry.name: entry.with_body(body)}
    return remove_dead_code(module.with_functions(functions.values()))


def _merged(inferred: Type, declared: Type) -> Type:
    """The type with every extent that either knows."""
    if isinstance(inferred, TensorType) and isinstance(declared, TensorType):
        return declared.with_shape(map(max, inferred.shape, declared.shape))
    if isinstance(inferred, TupleType) and isinstance(declared, TupleType):
        return TupleType(tuple(map(_merged, inferred.members, declared.members)))
    return declared


class _Refiner(Rebuilder[TensorBuilder]):
    """One walk forward, which knows each value's shape and the small integers among the values."""

    def __init__(self, module: Module) -> None:
        super().__init__(TensorBuilder())
        self.functions = module.functions
        self.known: dict[Value, NDArray[Any]] = {}

    def refined(
        self, region: Region, types: Sequence[Type], known: Mapping[int, NDArray[Any]]
    ) -> Region:
        """The region with arguments of these types, some of them of known value."""
        arguments = [Value(t, old.name) for old, t in zip(region.arguments, types, strict=True)]
        self.known |= {arguments[index]: array for index, array in known.items()}
        with self.builder.nested() as ops:
            results = self.inline(region, arguments)
        return Region(arguments, ops, results)

    def visit(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        try:
            results = self._in_static_form(op, operands)
            if results is None:
                results = self._with_static_types(op, operands)
            _check_results(op, _types(results))
        except PlaitError as error:
            raise error.at(op.location) from None
        for result in results:
            self._learn(result)
        return results

    def _in_static_form(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value] | None:
        if (form := static_form(op)) is None:
            return None
        try:
            return form(StaticOp(self.builder, op, operands, self.known, self.functions))
        except DependsOnData:
            return None

    def _with_static_types(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        types = _argument_types(op, _types(operands))
        passed = {i: self.known[operands[i]] for i in _passed_in(op) if operands[i] in self.known}
        regions = tuple(
            [self.refined(region, types or region.type.arguments, passed) for region in op.regions]
        )
        signature = Signature(_types(operands), op.attributes, regions, op.types)
        names = [result.name for result in op.results]
        results = self.builder.create(
            op.kind, operands, op.attributes, regions, _result_types(op, signature), names
        )
        if op.kind is hlo.WHILE:
            self.known |= {results[index]: array for index, array in passed.items()}
        return results

    def _learn(self, value: Value) -> None:
        """Work out a value that may be part of a shape, if its operands are known."""
        op, type = value.op, value.type
        if op is None or not isinstance(type, TensorType) or value in self.known:
            return
        if type.element.is_inexact or type.size > _MOST_KNOWN_ELEMENTS:
            return
        is_simple = op.kind is hlo.IOTA or not _SIMPLE_TRAITS.isdisjoint(op.kind.traits)
        if is_simple and all(operand in self.known for operand in op.operands):
            self.known[value] = shape_value(op, [self.known[operand] for operand in op.operands])


def _passed_in(op: Op) -> Sequence[int]:
    """The positions at which the arguments of an op's regions always equal its operands."""
    if op.kind is hlo.WHILE:
        body = op.regions[1]
        return [i for i, argument in enumerate(body.arguments) if body.results[i] is argument]
    if op.kind is sdy.MANUAL_COMPUTATION:
        return [i for i, sharding in enumerate(op["in_shardings"]) if not sharding.is_split]
    return range(len(op.operands)) if op.kind is sdy.NAMED_COMPUTATION else ()


def _argument_types(op: Op, operands: tuple[Type, ...]) -> Sequence[Type] | None:
    """What an op's regions take, if that follows from its operands' shapes."""
    if op.kind is sdy.MANUAL_COMPUTATION:
        return _across_border(op, tile_type, operands, op["in_shardings"])
    if op.kind is chlo.SCAN:
        count, d = chlo.scan_input_count(op.attributes), op["dimension"]
        scanned = [x for x in operands[:count] if isinstance(x, TensorType)]
        return [*(x.with_shape(without(x.shape, [d])) for x in scanned), *operands[count:]]
    return operands if op.kind in (hlo.WHILE, sdy.NAMED_COMPUTATION) else None


def _result_types(op: Op, signature: Signature) -> Sequence[Type]:
    result_types(op.kind, signature)  # Only to check it: this gives back the declared types.
    inferred = op.kind.rule(signature)
    if op.kind is sdy.MANUAL_COMPUTATION:
        tiles = signature.regions[0].type.results
        inferred = _across_border(op, whole_type, tiles, op["out_shardings"])
    elif op.kind is hlo.CUSTOM_CALL and op["call_target_name"] == "Sharding":
        inferred = signature.operands
    return list(map(_merged, inferred, op.types))


def _across_border(
    op: Op,
    resized: Callable[[TensorType, sdy.Sharding, Sequence[str]], TensorType],
    types: Sequence[Type],
    shardings: Sequence[sdy.Sharding],
) -> list[Type]:
    """The types on the other side of a manual computation's border."""
    return [
        resized(type, sharding, op["manual_axes"])
        if isinstance(type, TensorType) and sharding.dims
        else type
        for type, sharding in zip(types, shardings, strict=True)
    ]


def _check_results(op: Op, types: tuple[Type, ...]) -> None:
    check(all_admit(op.types, types), "{}: it gives {}, not {}", op.kind, types, op.types)
    for type in types:
        message = "{}: the shape of its result, a {}, depends on data; it must follow from shapes"
        check(type.is_static, message, op.kind, type)
        if isinstance(type, TensorType):
            size = math.prod(filter(None, type.shape))
            check(size < _TOO_MANY_ELEMENTS, "{}: a {} is too large", op.kind, type)


def _types(values: Sequence[Value]) -> tuple[Type, ...]:
    return tuple([value.type for value in values])
