"""Takes tuples apart and drops tokens, so that every value is a tensor."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from plait.dialects import stablehlo as hlo
from plait.errors import PlaitError
from plait.ir import (
    Attributes,
    Builder,
    Function,
    Module,
    Op,
    Region,
    TokenType,
    TupleType,
    Type,
    Value,
)


def flatten_tuples(module: Module) -> Module:
    """Replace each tuple with its tensors, depth first, and drop tokens.

    Signatures change in the same way. Ops with effects keep their order without tokens.

    >>> from plait import parse
    >>> from plait.report.examples import show_pass
    >>> module = parse('''func.func @main(%pair: tuple<tensor<f32>, tensor<i32>>) -> tensor<i32> {
    ...   %0 = stablehlo.get_tuple_element %pair[1]
    ...       : (tuple<tensor<f32>, tensor<i32>>) -> tensor<i32>
    ...   return %0 : tensor<i32>
    ... }''')
    >>> show_pass("flatten-tuples", module)
    before:
      func.func @main(%pair: tuple<tensor<f32>, tensor<i32>>) -> tensor<i32> {
        %0 = stablehlo.get_tuple_element %pair[1] : (tuple<tensor<f32>, tensor<i32>>) -> tensor<i32>
        return %0 : tensor<i32>
      }
    after:
      func.func @main(%pair: tensor<f32>, %pair_0: tensor<i32>) -> tensor<i32> {
        return %pair_0 : tensor<i32>
      }
    """
    return module.with_functions(map(_flatten_function, module.functions.values()))


def leaf_types(type: Type) -> Iterator[Type]:
    """The types that stand for `type` in a flattened signature."""
    if isinstance(type, TupleType):
        for member in type.members:
            yield from leaf_types(member)
    elif not isinstance(type, TokenType):
        yield type


def _are_flat(values: Iterable[Value]) -> bool:
    return not any(isinstance(value.type, (TupleType, TokenType)) for value in values)


def _flatten_function(function: Function) -> Function:
    body = function.body
    if _are_flat(body.arguments + body.results) and all(_are_flat(o.results) for o in body.walk()):
        return function
    flattener = _Flattener()
    if function.is_declaration:
        flat = Region(flattener.fresh(body.arguments), (), flattener.fresh(body.results))
    else:
        flat = flattener.region(body)
    return replace(
        function,
        body=flat,
        argument_attributes=_renumbered(function.argument_attributes, body.arguments),
        result_attributes=_renumbered(function.result_attributes, body.results),
    )


def _renumbered(
    attributes: Mapping[int, Attributes], values: Sequence[Value]
) -> dict[int, Attributes]:
    owners = [i for i, value in enumerate(values) for _ in leaf_types(value.type)]
    return {
        position: attributes[i]
        for position, i in enumerate(owners)
        if i in attributes and _are_flat([values[i]])
    }


class _Flattener:
    def __init__(self) -> None:
        self.builder = Builder()
        self.leaves: dict[Value, Sequence[Value]] = {}

    def fresh(self, values: Sequence[Value]) -> list[Value]:
        leaves = [Value(type, value.name) for value in values for type in leaf_types(value.type)]
        self._bind(values, leaves)
        return leaves

    def region(self, region: Region) -> Region:
        arguments = self.fresh(region.arguments)
        with self.builder.nested() as ops:
            for op in region.ops:
                self.builder.location = op.location
                self._bind(op.results, self._visit(op))
        return Region(arguments, ops, self._flat(region.results))

    def _visit(self, op: Op) -> Sequence[Value]:
        """The leaves of all of the op's results."""
        if reason := hlo.UNRUNNABLE.get(op.kind):  # These cannot do without their tokens.
            raise PlaitError(f"{op.kind}: {reason}", op.location)
        operands = self._flat(op.operands)
        if op.kind in (hlo.TUPLE, hlo.AFTER_ALL):
            return operands
        if op.kind is hlo.GET_TUPLE_ELEMENT:
            return _member(op, operands)
        if op.kind is hlo.CREATE_TOKEN or (op.kind is hlo.OPTIMIZATION_BARRIER and not operands):
            return ()
        types = [leaf for type in op.types for leaf in leaf_types(type)]
        regions = tuple([self.region(region) for region in op.regions])
        names = [result.name for result in op.results]
        return self.builder.append(
            Op(op.kind, tuple(operands), types, op.attributes, regions, op.location, names)
        )

    def _flat(self, values: Iterable[Value]) -> list[Value]:
        return [leaf for value in values for leaf in self.leaves[value]]

    def _bind(self, values: Iterable[Value], leaves: Iterable[Value]) -> None:
        remaining = iter(leaves)
        for value in values:
            self.leaves[value] = [next(remaining) for _ in leaf_types(value.type)]


def _member(op: Op, leaves: Sequence[Value]) -> Sequence[Value]:
    whole = op.operands[0].type
    assert isinstance(whole, TupleType)
    start = sum(1 for member in whole.members[: op["index"]] for _ in leaf_types(member))
    return leaves[start : start + sum(1 for _ in leaf_types(op.result.type))]
