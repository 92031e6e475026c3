"""Rules for ops that move elements to places known only at run time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plait.autodiff.batching import shifted, widened
from plait.autodiff.forward import not_differentiable, tangents_by_expansion
from plait.autodiff.rulebook import Batch, Derivatives, Flags, RuleBuilder, Rules, Values, linear
from plait.autodiff.rules.elementwise import batch_elementwise
from plait.autodiff.terms import Term
from plait.dialects import chlo
from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.constraints import Shape
from plait.dialects.stablehlo.indexing import GATHER_NAMES, SCATTER_NAMES, Indexing
from plait.ir import Op, OpDef, Region, TensorType, Value
from plait.ir.types import I64

# Building gathers and scatters.


def _attributes(indexing: Indexing, names: Sequence[str]) -> dict[str, Any]:
    return dict(zip((*names, "index_vector_dim"), indexing, strict=True))


def _gather(builder: RuleBuilder, x: Value, indices: Value, how: Indexing, sizes: Shape) -> Value:
    attributes = _attributes(how, GATHER_NAMES)
    return builder.apply(hlo.GATHER, x, indices, slice_sizes=sizes, **attributes)


def _scatter(
    builder: RuleBuilder,
    kind: OpDef | None,
    x: Value,
    indices: Value,
    updates: Value,
    how: Indexing,
) -> Value:
    """With no `kind`, updates replace what was there."""
    element, attributes = x.tensor.element, _attributes(how, SCATTER_NAMES)
    if kind is None:
        body = builder.region([TensorType((), element)] * 2, lambda _, new: [new])
    else:
        body = builder.combiner(kind, element)
    return builder.create(hlo.SCATTER, [x, indices, updates], attributes, [body])[0]


def _clamped(
    builder: RuleBuilder, indices: Value, how: Indexing, shape: Shape, sizes: Shape
) -> Value:
    """Indices as a gather reads them: moved so that each window is inside the operand."""
    limits = [shape[d] - sizes[d] for d in how.index_map]
    if len(limits) == 1:
        highest = builder.scalar(limits[0])
    else:
        vector = builder.constant(np.array(limits, np.int64))
        highest = builder.broadcast(vector, indices.shape, [how.vector_dimension])
    return builder.apply(hlo.CLAMP, builder.scalar(0), builder.convert(indices, I64), highest)


def _read_targets(builder: RuleBuilder, scatter: Op, x: Value) -> Value:
    """For each update, the element of `x` that it goes to, or zero if its window is dropped."""
    _, indices, updates = scatter.operands
    how = Indexing.of(scatter.attributes, SCATTER_NAMES)
    if not x.tensor.size or not updates.tensor.size:
        return builder.full(updates.tensor.with_element(x.tensor.element), 0)
    window = iter([updates.shape[d] for d in how.window])
    single = how.collapsed + how.operand_batching
    sizes = tuple([1 if d in single else next(window) for d in range(x.tensor.rank)])
    clamped = _clamped(builder, indices, how, x.shape, sizes)
    is_inside = builder.compare("EQ", clamped, builder.convert(indices, I64))
    if how.vector_dimension < indices.tensor.rank:
        is_inside = builder.reduce(is_inside, hlo.AND, [how.vector_dimension])
    places = [d for d in range(updates.tensor.rank) if d not in how.window]
    found = _gather(builder, x, clamped, how, sizes)
    is_inside = builder.broadcast(is_inside, found.shape, places)
    return builder.select(is_inside, found, builder.zeros_like(found))


def take_along(builder: RuleBuilder, x: Value, indices: Value, dimension: int) -> Value:
    rank = x.tensor.rank
    others = tuple([d for d in range(rank) if d != dimension])
    how = Indexing((), (dimension,), others, others, (dimension,), rank)
    return _gather(builder, x, indices, how, tuple([min(n, 1) for n in x.shape]))


# Tangents.


class _Scatter:
    """The tangent of a scatter, for each way of combining an update with its target."""

    def __init__(self, builder: RuleBuilder, op: Op, tangents: Derivatives) -> None:
        self.builder, self.op, self.tangents = builder, op, tangents
        self.x, self.updates = Term(builder, op.operands[0]), Term(builder, op.operands[2])
        self.dx = Term(builder, builder.or_zeros(tangents[0], self.x.value))
        self.du = Term(builder, builder.or_zeros(tangents[2], self.updates.value))

    def into(self, target: Term, updates: Term, kind: OpDef | None = hlo.ADD) -> Term:
        how, indices = Indexing.of(self.op.attributes, SCATTER_NAMES), self.op.operands[1]
        return target.wrap(_scatter(self.builder, kind, target.value, indices, updates.value, how))

    def targets(self, x: Term) -> Term:
        return x.wrap(_read_targets(self.builder, self.op, x.value))

    def adding(self) -> Term:
        return self.into(self.dx, self.du)

    def subtracting(self) -> Term:
        return self.into(self.dx, -self.du)

    def replacing(self) -> Term:
        """Scattering a number for each update shows which of those with one target wins."""
        builder, updates = self.builder, self.updates.value.tensor
        numbers = builder.reshape(builder.iota(TensorType((updates.size,), I64), 0), updates.shape)
        tickets = Term(builder, numbers) + 1
        nobody = Term(builder, builder.full(self.x.value.tensor.with_element(I64), 0))
        winners = self.into(nobody, tickets, None)
        kept = self.dx.where(winners.compare("EQ", 0))
        return self.into(kept, self.du.where(self.targets(winners).compare("EQ", tickets)))

    def choosing(self) -> Term:
        """The values that tie for the maximum, or the minimum, share it equally."""
        result = Term(self.builder, self.op.result)
        x_wins = self.x.compare("EQ", result)
        update_wins = self.updates.compare("EQ", self.targets(result))
        ties = self.into(x_wins.typed_as(result), update_wins.typed_as(result))
        return self.into(self.dx.where(x_wins), self.du.where(update_wins)) / ties

    def multiplying(self) -> Term:
        """Each update is scaled by the other factors. Zeros are counted, and not divided by."""
        x, updates = self.x, self.updates
        is_zero = updates.compare("EQ", 0).typed_as(x)
        other_zeros = self.targets(self.into(x.like(0), is_zero)) - is_zero
        others = self.targets(self.into(x, updates.nonzero(), hlo.MULTIPLY)) / updates.nonzero()
        of_x = self.dx * self.into(x.like(1), updates, hlo.MULTIPLY)
        return self.into(of_x, self.du * others.where(other_zeros.compare("EQ", 0)))

    def by_the_product(self) -> Term:
        """Dividing by each update, or raising to each, is doing that once with their product."""
        builder, op = self.builder, self.op
        how, kind = Indexing.of(op.attributes, SCATTER_NAMES), _combining_kind(op.regions[0])
        assert kind is not None

        def expanded(x: Value, indices: Value, updates: Value) -> Values:
            ones = builder.full(x.tensor, 1)
            return [
                builder.apply(kind, x, _scatter(builder, hlo.MULTIPLY, ones, indices, updates, how))
            ]

        (tangent,) = tangents_by_expansion(builder, op, self.tangents, expanded)
        return self.x.wrap(builder.or_zeros(tangent, op.result))


_SCATTER_TANGENTS: dict[OpDef | None, Callable[[_Scatter], Term]] = {
    hlo.ADD: _Scatter.adding,
    hlo.SUBTRACT: _Scatter.subtracting,
    hlo.MAXIMUM: _Scatter.choosing,
    hlo.MINIMUM: _Scatter.choosing,
    hlo.MULTIPLY: _Scatter.multiplying,
    hlo.DIVIDE: _Scatter.by_the_product,
    hlo.POWER: _Scatter.by_the_product,
}


def _combining_kind(body: Region) -> OpDef | None:
    """The one op of a scatter's region, besides the casts that round each step to another type."""

    def uncast(value: Value) -> Value:
        while cast := value.made_by(hlo.CONVERT):
            value = cast.operands[0]
        return value

    op = uncast(body.results[0]).op
    is_plain = op is not None and tuple(map(uncast, op.operands)) == body.arguments
    return op.kind if op and is_plain else hlo.combining_kind(body)


def _replaces(body: Region) -> bool:
    return body.results == body.arguments[1:]


def _scatter_tangent(builder: RuleBuilder, op: Op, tangents: Derivatives) -> Value:
    (body,) = op.regions
    kind = _combining_kind(body)
    rule = _Scatter.replacing if _replaces(body) else _SCATTER_TANGENTS.get(kind)
    if rule is None:
        raise not_differentiable(op, " with this update computation")
    return rule(_Scatter(builder, op, tangents)).value


def _sort_tangent(builder: RuleBuilder, op: Op, tangents: Derivatives) -> Derivatives:
    """Sorting the positions along with the operands shows where each tangent goes."""
    (before,), dimension = op.regions, op["dimension"] % op.operands[0].tensor.rank
    positions = builder.iota(op.operands[0].tensor.with_element(I64), dimension)
    unused = [Value(TensorType((), I64)), Value(TensorType((), I64))]
    comparator = Region([*before.arguments, *unused], before.ops, before.results)
    order = builder.create(hlo.SORT, [*op.operands, positions], op.attributes, [comparator])[-1]
    return [tangent and take_along(builder, tangent, order, dimension) for tangent in tangents]


def _top_k_tangent(builder: RuleBuilder, op: Op, tangents: Derivatives) -> Derivatives:
    (tangent,), positions = tangents, op.results[1]
    return tangent and take_along(builder, tangent, positions, positions.tensor.rank - 1), None


# Transposes.


def _transpose_gather(builder: RuleBuilder, op: Op, linear: Flags, ct: Value) -> Derivatives:
    (x, indices), how = op.operands, Indexing.of(op.attributes, GATHER_NAMES)
    if not ct.tensor.size:
        return None, None
    indices = _clamped(builder, indices, how, x.shape, op["slice_sizes"])
    return _scatter(builder, hlo.ADD, builder.zeros_like(x), indices, ct, how), None


def _transpose_scatter_add(builder: RuleBuilder, op: Op, linear: Flags, ct: Value) -> Derivatives:
    return ct, None, _read_targets(builder, op, ct)


def _transpose_dynamic_slice(builder: RuleBuilder, op: Op, linear: Flags, ct: Value) -> Derivatives:
    x, *starts = op.operands
    return builder.dynamic_update_slice(builder.zeros_like(x), ct, starts), *[None] * len(starts)


def _transpose_update(builder: RuleBuilder, op: Op, linear: Flags, ct: Value) -> Derivatives:
    _, update, *starts = op.operands
    of_update = builder.dynamic_slice(ct, starts, update.shape)
    of_operand = builder.dynamic_update_slice(ct, builder.zeros_like(update), starts)
    return of_operand, of_update, *[None] * len(starts)


# Batching.


def _batched_indexing(how: Indexing, operand: bool, indices: bool) -> Indexing:
    """The same indexing when the operand, the indices or both have a batch dimension."""
    both = (0,) if operand and indices else ()
    in_window = () if indices else (0,)  # With shared indices, each window spans the batch.
    return Indexing(
        in_window + shifted(how.window),
        shifted(how.collapsed, operand),
        both + shifted(how.operand_batching, operand),
        both + shifted(how.index_batching, indices),
        shifted(how.index_map, operand),
        how.vector_dimension + indices,
    )


def _gather_batch(builder: RuleBuilder, batch: Batch, how: Indexing, sizes: Shape) -> Value:
    (x, indices), (has_x, has_indices) = batch.values, batch.flags
    if has_x:
        sizes = (min(1, batch.size) if has_indices else batch.size, *sizes)
    return _gather(builder, x, indices, _batched_indexing(how, has_x, has_indices), sizes)


def _batch_gather(builder: RuleBuilder, op: Op, batch: Batch) -> Value:
    how = Indexing.of(op.attributes, GATHER_NAMES)
    return _gather_batch(builder, batch, how, op["slice_sizes"])


def _batch_scatter(builder: RuleBuilder, op: Op, batch: Batch) -> Values:
    at = len(op.results)  # The indices come between the inputs and the updates.
    operands = widened(builder, batch, [i != at for i in range(len(op.operands))])
    how = _batched_indexing(Indexing.of(op.attributes, SCATTER_NAMES), True, batch.flags[at])
    return builder.like(op, *operands, indices_are_sorted=False, **_attributes(how, SCATTER_NAMES))


def _index_vectors(builder: RuleBuilder, batch: Batch, first: int) -> tuple[Value, Indexing]:
    """The starts of a dynamic slice as a vector for each example, and how one of them indexes."""
    starts = widened(builder, Batch(batch.values[first:], batch.flags[first:], batch.size))
    vectors = builder.concatenate([builder.reshape(start, (batch.size, 1)) for start in starts], 1)
    dimensions = tuple(range(len(starts)))
    return vectors, Indexing(dimensions, (), (), (), dimensions, 0)


def _with_leading_zero(builder: RuleBuilder, starts: Values) -> Values:
    return [builder.zeros_like(starts[0]) if starts else builder.scalar(0), *starts]


def _batch_dynamic_slice(builder: RuleBuilder, op: Op, batch: Batch) -> Value:
    x, *starts = batch.values
    if not any(batch.flags[1:]):
        sizes = (batch.size, *op.result.shape)
        return builder.dynamic_slice(x, _with_leading_zero(builder, starts), sizes)
    vectors, how = _index_vectors(builder, batch, 1)
    pair = Batch([x, vectors], [batch.flags[0], True], batch.size)
    return _gather_batch(builder, pair, how, op.result.shape)


def _batch_update(builder: RuleBuilder, op: Op, batch: Batch) -> Value:
    x, update, *starts = widened(builder, batch, [i < 2 for i in range(len(op.operands))])
    if not any(batch.flags[2:]):
        return builder.dynamic_update_slice(x, update, _with_leading_zero(builder, starts))
    vectors, how = _index_vectors(builder, batch, 2)
    how = _batched_indexing(how, True, True)
    vectors = _clamped(builder, vectors, how, x.shape, update.shape)
    return _scatter(builder, None, x, vectors, update, how)


def _batch_sort(builder: RuleBuilder, op: Op, batch: Batch) -> Values:
    dimension = op["dimension"] % op.operands[0].tensor.rank + 1
    return builder.like(op, *widened(builder, batch), dimension=dimension)


RULES = Rules(
    tangent={
        hlo.GATHER: linear,
        hlo.DYNAMIC_SLICE: linear,
        hlo.DYNAMIC_UPDATE_SLICE: linear,
        hlo.SCATTER: _scatter_tangent,
        hlo.SORT: _sort_tangent,
        chlo.TOP_K: _top_k_tangent,
    },
    transpose={
        hlo.GATHER: _transpose_gather,
        hlo.DYNAMIC_SLICE: _transpose_dynamic_slice,
        hlo.DYNAMIC_UPDATE_SLICE: _transpose_update,
        hlo.SCATTER: _transpose_scatter_add,
    },
    batch={
        hlo.GATHER: _batch_gather,
        hlo.DYNAMIC_SLICE: _batch_dynamic_slice,
        hlo.DYNAMIC_UPDATE_SLICE: _batch_update,
        hlo.SCATTER: _batch_scatter,
        hlo.SORT: _batch_sort,
        chlo.TOP_K: batch_elementwise,
    },
)
