"""Rules of the ops that rearrange elements."""

from __future__ import annotations

import math

from plait.dialects import chlo, sdy
from plait.dialects import stablehlo as hlo
from plait.distributed.sharding.rules.builder import (
    NEED_REPLICATION,
    PASS_THROUGH,
    PERMUTATION,
    FactorRuleBuilder,
    resizing,
)
from plait.ir import Op, Value


def broadcast_in_dim(op: Op, rule: FactorRuleBuilder) -> None:
    before = op.operands[0].shape
    sources = {target: dim for dim, target in enumerate(op["broadcast_dimensions"])}
    for dim, size in enumerate(op.result.shape):
        source = sources.get(dim)
        if source is not None and before[source] != size:
            rule.add([source], [], 1)
            source = None
        rule.add([source], [dim], size)


def broadcast(op: Op, rule: FactorRuleBuilder) -> None:
    """Each operand is broadcast as NumPy would, unless the op has `broadcast_dimensions`."""
    shape = op.result.shape
    sources = []
    for operand in op.operands:
        targets = chlo.broadcast_dimensions(op.attributes, len(operand.shape), len(shape))
        sources.append({t: d for d, t in enumerate(targets) if operand.shape[d] == shape[t]})
    for dim, size in enumerate(shape):
        rule.add([source.get(dim) for source in sources], [dim], size)


def transpose(op: Op, rule: FactorRuleBuilder) -> None:
    for dim, source in enumerate(op["permutation"]):
        rule.add([source], [dim], op.result.shape[dim])


def reverse(op: Op, rule: FactorRuleBuilder) -> None:
    for dim, size in enumerate(op.result.shape):
        rule.add_shared(dim, size, PERMUTATION if dim in op["dimensions"] else PASS_THROUGH)


def bitcast_convert(op: Op, rule: FactorRuleBuilder) -> None:
    before, after = op.operands[0].shape, op.result.shape
    rule.add_batch(min(before, after, key=len))
    if len(before) < len(after):
        rule.add([], [len(before)], after[-1], NEED_REPLICATION)
    elif len(before) > len(after):
        rule.add([len(after)], [], before[-1], NEED_REPLICATION)


class _Cursor:
    """Walks one side of a reshape from major to minor, a factor at a time."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self.dim = 0
        self.taken = 1  # The product of the factors so far.

    @property
    def left(self) -> int:
        """What remains of the current dimension; 0 at the end."""
        if self.dim == len(self.shape):
            return 0
        return math.prod(self.shape[: self.dim + 1]) // self.taken

    def take(self, size: int) -> list[int]:
        """Step over a factor, and give the dimension that it is in."""
        dim = self.dim
        self.dim += size == self.left
        self.taken *= size
        return [dim]

    def catching_up(self, other: _Cursor) -> int:
        """The size of a factor of this side alone that gets it nearer to `other`."""
        gap, remainder = divmod(other.taken, self.taken)
        if not remainder and self.left % gap == 0:
            return gap
        common = math.gcd(self.left, other.left or 1)
        return self.left // common if self.left > common else self.left


def reshape(op: Op, rule: FactorRuleBuilder) -> None:
    """The sides share a factor wherever both have covered the same number of elements."""
    source, target = _Cursor(op.operands[0].shape), _Cursor(op.result.shape)
    while source.left or target.left:
        if source.left == 1:
            rule.add(source.take(1), [], 1)
        elif target.left == 1:
            rule.add([], target.take(1), 1)
        elif source.taken < target.taken:
            size = source.catching_up(target)
            rule.add(source.take(size), [], size)
        elif target.taken < source.taken:
            size = target.catching_up(source)
            rule.add([], target.take(size), size)
        elif (size := math.gcd(source.left, target.left)) > 1:
            rule.add(source.take(size), target.take(size), size)
        else:
            before, after = source.left, target.left
            rule.add(source.take(before), [], before)
            rule.add([], target.take(after), after)


def slice_or_pad(op: Op, rule: FactorRuleBuilder, *, conservative: bool = False) -> None:
    resizing(op, rule, PERMUTATION, blocked=conservative)


def concatenate(op: Op, rule: FactorRuleBuilder, *, conservative: bool = False) -> None:
    joined = PERMUTATION if _joins_slices(op) else NEED_REPLICATION
    for dim, size in enumerate(op.result.shape):
        if dim != op["dimension"]:
            rule.add_shared(dim, size)
        elif not conservative:
            rule.add_shared(dim, size, joined)


def _joins_slices(op: Op) -> bool:
    """Whether a concatenation only shifts data about, as a rotation or a wrapped border does."""
    sliced = [value.made_by(hlo.SLICE) is not None for value in op.operands]
    return all(sliced) or (any(sliced) and len({_unsliced(v) for v in op.operands}) == 1)


def _unsliced(value: Value) -> Value:
    maker = value.made_by(hlo.SLICE)
    return maker.operands[0] if maker else value


def dynamic_slice(op: Op, rule: FactorRuleBuilder) -> None:
    resizing(op, rule, NEED_REPLICATION, blocked=True)


def dynamic_update_slice(op: Op, rule: FactorRuleBuilder) -> None:
    update_kind = PASS_THROUGH if _starts_at_constants(op) else NEED_REPLICATION
    sizes = zip(op.operands[0].shape, op.operands[1].shape, strict=True)
    for dim, (size, update_size) in enumerate(sizes):
        if size == update_size:
            rule.add_shared(dim, size)
        else:
            rule.add([dim], [dim], size)
            rule.add([None, dim], [], update_size, update_kind)


def _starts_at_constants(op: Op) -> bool:
    return all(index.made_by(hlo.CONSTANT, sdy.CONSTANT) for index in op.operands[2:])


def _exchanging(op: Op, rule: FactorRuleBuilder, *dims: int) -> None:
    """A collective, which mixes what devices hold along `dims`."""
    before, after = op.operands[0].shape, op.results[0].shape
    for dim, size in enumerate(before):
        if dim not in dims:
            rule.add_shared(dim, size)
    for dim in dict.fromkeys(dims):
        rule.add([dim] * len(op.operands), [], before[dim], NEED_REPLICATION)
        rule.add([], [dim] * len(op.results), after[dim], NEED_REPLICATION)


def all_gather(op: Op, rule: FactorRuleBuilder) -> None:
    _exchanging(op, rule, op["all_gather_dim"])


def all_to_all(op: Op, rule: FactorRuleBuilder) -> None:
    _exchanging(op, rule, op["split_dimension"], op["concat_dimension"])


def reduce_scatter(op: Op, rule: FactorRuleBuilder) -> None:
    _exchanging(op, rule, op["scatter_dimension"])
