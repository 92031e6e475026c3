"""Rewrites of a module's run-time lengths: replace them, or take them from new arguments."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from plait.dialects import lengths as ops
from plait.dialects.lengths import with_sizes
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.index.extents import Length, evaluate
from plait.ir import Module, Op, Rebuilder, Region, Value


def with_lengths(module: Module, sizes: Mapping[Length, int]) -> Module:
    """The module with each of these lengths replaced, by an integer or by another extent."""
    return module.map_bodies(_Resizer(sizes).region)


class _Resizer(Rebuilder[TensorBuilder]):
    def __init__(self, sizes: Mapping[Length, int]) -> None:
        super().__init__(TensorBuilder())
        self.sizes = dict(sizes)

    def region(self, region: Region) -> Region:
        arguments = [Value(with_sizes(x.type, self.sizes), x.name) for x in region.arguments]
        with self.builder.nested() as body:
            results = self.inline(region, arguments)
        return Region(arguments, body, results)

    def visit(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        if op.kind is ops.EXTENT:
            return [self.builder.scalar(evaluate(op["value"], self.sizes))]
        if op.kind is ops.LENGTH:  # Its range may end at one of the lengths that are replaced.
            old = op["length"]
            self.sizes[old] = type(old)(old.name, old.low, evaluate(old.high, self.sizes))
        types, attributes = with_sizes((op.types, op.attributes), self.sizes)
        regions = tuple([self.region(region) for region in op.regions])
        names = [result.name for result in op.results]
        return self.builder.append(
            Op(op.kind, operands, types, attributes, regions, op.location, names)
        )


def with_length_arguments(module: Module, lengths: Sequence[Length]) -> Module:
    """The module with one more argument of its entry for each length, which gives it its value."""
    old, builder = module.entry().body, TensorBuilder()
    scalars = [Value(ops.SCALAR, length.name) for length in lengths]
    for scalar, length in zip(scalars, lengths, strict=True):
        builder.apply(ops.LENGTH, scalar, length=length)
    return _with_entry(
        module, Region([*old.arguments, *scalars], [*builder.ops, *old.ops], old.results)
    )


def with_sizes_of_results(module: Module) -> tuple[Module, list[Length]]:
    """The module with one more result for each length that its entry computes, and those."""
    old = module.entry().body
    bindings = [op for op in old.ops if op.kind is ops.LENGTH]
    body = Region(old.arguments, old.ops, [*old.results, *[op.result for op in bindings]])
    return _with_entry(module, body), [op["length"] for op in bindings]


def _with_entry(module: Module, body: Region) -> Module:
    entry = module.entry()
    return module.with_functions({**module.functions, entry.name: entry.with_body(body)}.values())
