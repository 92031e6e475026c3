"""Batching: builds a region for many examples at once. An op with no rule runs in a loop."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import compress

from plait.autodiff.dependence import call, dependent_results, inputs_of, is_batchable
from plait.autodiff.rulebook import Batch, Flags, RuleBuilder, Values
from plait.autodiff.stacks import counted_loop, empty_stack, read_row, write_row
from plait.dialects import stablehlo as hlo
from plait.ir import Op, Rebuilder, Region, Value


def map_region(builder: RuleBuilder, region: Region, batch: Batch) -> Batch:
    """Build a closed region for a batch. Results that are the same for all stay unbatched."""
    mapper = _Mapper(builder, set(compress(region.arguments, batch.flags)), batch.size)
    results = mapper.inline(region, batch.values)
    return Batch(results, [result in mapper.batched for result in region.results], batch.size)


def batched_region(
    builder: RuleBuilder, region: Region, flags: Flags, size: int, finish: Callable[[Batch], Values]
) -> Region:
    """A region that takes batches where flagged, and gives `finish` of the batch of results."""
    types = [
        v.tensor.with_shape((size, *v.shape)) if flag else v.type
        for v, flag in zip(region.arguments, flags, strict=True)
    ]
    return builder.region(
        types, lambda *values: finish(map_region(builder, region, Batch(values, flags, size)))
    )


def widened(builder: RuleBuilder, batch: Batch, wanted: Flags | None = None) -> list[Value]:
    """The values, repeated where needed so that those `wanted` (by default all) are batched."""
    wanted = [True] * len(batch.flags) if wanted is None else wanted
    return [
        repeated(builder, value, batch.size) if want and not has else value
        for value, has, want in zip(batch.values, batch.flags, wanted, strict=True)
    ]


def repeated(builder: RuleBuilder, value: Value, size: int) -> Value:
    return builder.broadcast(value, (size, *value.shape), shifted(range(value.tensor.rank)))


def shifted(dimensions: Iterable[int], by: int = 1) -> tuple[int, ...]:
    """Where an example's dimensions are in a batch."""
    return tuple([d + by for d in dimensions])


def with_attributes(change: Callable[[Op], dict[str, object]]) -> Callable[..., Values]:
    """The rule that batches every operand, and changes attributes to suit."""

    def rule(builder: RuleBuilder, op: Op, batch: Batch) -> Values:
        return builder.like(op, *widened(builder, batch), **change(op))

    return rule


def apply_to_elements(builder: RuleBuilder, scalar_region: Region, tensors: Values) -> Values:
    """Apply a region on scalars to each element of some tensors of one shape."""
    shape, size = tensors[0].shape, tensors[0].tensor.size
    flat = Batch([builder.reshape(x, [size]) for x in tensors], [True] * len(tensors), size)
    results = widened(builder, map_region(builder, scalar_region, flat))
    return [builder.reshape(result, shape) for result in results]


class _Mapper(Rebuilder[RuleBuilder]):
    def __init__(self, builder: RuleBuilder, batched: set[Value], size: int) -> None:
        super().__init__(builder)
        self.batched = batched  # Values of the original region.
        self.size = size

    def visit(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        inputs = inputs_of(op)
        flags = [value in self.batched for value in inputs]
        if not any(flags):
            return self.keep(op, operands)
        self.batched.update(compress(op.results, dependent_results(op, flags, is_batchable)))
        batch = Batch(self.mapped(inputs), flags, self.size)
        results = self._by_rule(op, batch)
        if results is None:
            return _in_a_loop(self.builder, op, batch)
        return [results] if isinstance(results, Value) else results

    def _by_rule(self, op: Op, batch: Batch) -> Value | Values | None:
        """None if the op must run in a loop."""
        rule, count = self.builder.rules.batch.get(op.kind), len(op.operands)
        if rule is None:
            return None
        if len(batch.values) == count or op.kind in (hlo.WHILE, hlo.IF, hlo.CASE):
            return rule(self.builder, op, batch)
        if any(batch.flags[count:]):  # Only control flow can capture a batch.
            return None
        regions = tuple([self.region(region) for region in op.regions])  # On the new captures.
        op = Op(op.kind, op.operands, op.types, op.attributes, regions, op.location)
        return rule(self.builder, op, Batch(batch.values[:count], batch.flags[:count], batch.size))


def _in_a_loop(builder: RuleBuilder, op: Op, batch: Batch) -> Values:
    def step(index: Value, *stacks: Value) -> Values:
        example = [
            read_row(builder, value, index) if flag else value
            for value, flag in zip(batch.values, batch.flags, strict=True)
        ]
        results = call(builder, Region(inputs_of(op), [op], op.results), example)
        return [write_row(builder, s, index, row) for s, row in zip(stacks, results, strict=True)]

    stacks = [empty_stack(builder, result.tensor, batch.size) for result in op.results]
    return counted_loop(builder, batch.size, stacks, step)
