"""The two ops that tie run-time lengths to ordinary scalars.

Any other op may have extents in its types and attributes. It then means what it would mean with
the lengths' values in their place, so no op has a second, dynamic form.

    %j = plait.length %counter {length = j}       From here on, `j` is the value of `%counter`.
    %row = stablehlo.slice %a [0:(j)]             A tensor<(j)xf64>.
    %last = plait.extent {value = (j - 1)}        An ordinary i64 again.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from plait.index.extents import Extent, Length, evaluate
from plait.ir import Op, OpDef, Signature, TensorType, Trait, TupleType, Type, require
from plait.ir.types import I64

SCALAR = TensorType((), I64)


def _length(op: Signature) -> Sequence[Type]:
    require(op.operands == (SCALAR,), f"it takes one {SCALAR}")
    require(isinstance(op.attributes.get("length"), Length), "it needs the attribute length")
    return [SCALAR]


def _extent(op: Signature) -> Sequence[Type]:
    require(not op.operands and "value" in op.attributes, "it takes only the attribute value")
    return [SCALAR]


# Gives `length` the value of its operand, which must be in range, for the rest of its region. The
# types that mention the length do not use the op's result, so it counts as having an effect.
LENGTH = OpDef("plait.length", _length, (Trait.EFFECT,))
EXTENT = OpDef("plait.extent", _extent)


def extents_of(op: Op) -> Iterator[Extent]:
    """The extents in the op's own types and attributes."""
    pending: list[Any] = [*[x.type for x in op.operands + op.results], *op.attributes.values()]
    while pending:
        if isinstance(item := pending.pop(), Extent):
            yield item
        elif isinstance(item, tuple):
            pending += item
        elif isinstance(item, TensorType):
            pending += item.shape
        elif isinstance(item, TupleType):
            pending += item.members


def has_extents(op: Op) -> bool:
    return next(extents_of(op), None) is not None


def mentions(op: Op, lengths: Collection[Length]) -> bool:
    """Whether the op, or one nested in it, depends on any of the lengths."""
    extents = (extent for inner in op.walk() for extent in extents_of(inner))
    return bool(lengths) and any(not extent.lengths.isdisjoint(lengths) for extent in extents)


def with_sizes(item: Any, sizes: Mapping[Length, int]) -> Any:
    """A type, or an attribute, with each length in `sizes` replaced."""
    if isinstance(item, Extent):
        return evaluate(item, sizes)
    if isinstance(item, TensorType):
        return TensorType(with_sizes(item.shape, sizes), item.element, item.encoding)
    if isinstance(item, TupleType):
        return TupleType(with_sizes(item.members, sizes))
    if type(item) is tuple:
        return tuple([with_sizes(member, sizes) for member in item])
    if isinstance(item, Mapping):
        return {name: with_sizes(member, sizes) for name, member in item.items()}
    return item
