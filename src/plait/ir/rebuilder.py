"""The walk that every pass shares: copy a region, op by op, changing some."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Generic, TypeVar

from plait.ir.builder import Builder
from plait.ir.nodes import Op, Region, Value

B = TypeVar("B", bound=Builder)


class Rebuilder(Generic[B]):
    """Override `visit` to replace ops. An op whose inputs did not change is reused, not copied."""

    def __init__(self, builder: B) -> None:
        self.builder = builder
        self.mapping: dict[Value, Value] = {}
        self._copy_everything = False

    def visit(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        """The values that replace `op`'s results, given those that replace its operands."""
        return self.keep(op, operands)

    def keep(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        """Add `op` as it is, on new operands and with its regions rebuilt."""
        regions = tuple([self.region(region) for region in op.regions])
        if self._copy_everything or operands != op.operands or regions != op.regions:
            names = [result.name for result in op.results]
            op = Op(op.kind, operands, op.types, op.attributes, regions, op.location, names)
        return self.builder.append(op)

    def mapped(self, values: Iterable[Value]) -> tuple[Value, ...]:
        mapping = self.mapping
        return tuple([mapping.get(value, value) for value in values])

    def region(self, region: Region) -> Region:
        """The rebuilt region; the same object if nothing in it changed."""
        arguments = region.arguments
        if self._copy_everything:
            arguments = tuple([Value(v.type, v.name) for v in arguments])
        with self.builder.nested() as ops:
            results = self._replay(region, arguments)
        if (arguments, tuple(ops), results) == (region.arguments, region.ops, region.results):
            return region
        return Region(arguments, ops, results)

    def inline(self, region: Region, arguments: Iterable[Value]) -> tuple[Value, ...]:
        """Add a fresh copy of a region's ops to the open region, and give its results."""
        outer = self._copy_everything, self.builder.location
        self._copy_everything = True
        try:
            return self._replay(region, arguments)
        finally:
            self._copy_everything, self.builder.location = outer

    def _replay(self, region: Region, arguments: Iterable[Value]) -> tuple[Value, ...]:
        self.mapping.update(zip(region.arguments, arguments, strict=True))
        for op in region.ops:
            self.builder.location = op.location
            results = self.visit(op, self.mapped(op.operands))
            self.mapping.update(zip(op.results, results, strict=True))
        return self.mapped(region.results)
