"""The kinds of rule that the transforms apply, and the builder that carries them.

A tangent or a cotangent of None is zero, so that no arithmetic is spent on it. A batched value
has its batch as dimension 0. An op's *inputs* are its operands and then what its regions capture.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import field, fields
from itertools import compress
from typing import Any

from plait.dialects.stablehlo.builder import TensorBuilder
from plait.ir import Op, OpDef, Value
from plait.records import record

Values = Sequence[Value]
Flags = Sequence[bool]
Derivatives = Sequence[Value | None]
Pullback = Callable[[Derivatives], Derivatives]


class RuleBuilder(TensorBuilder):
    """What each rule is handed, so that a rule for control flow can transform the regions."""

    def __init__(self, rules: Rules) -> None:
        super().__init__()
        self.rules = rules

    def zeros_like(self, value: Value) -> Value:
        return self.full(value.tensor, 0)

    def or_zeros(self, derivative: Value | None, like: Value) -> Value:
        return derivative or self.zeros_like(like)

    def written_out(self, derivatives: Derivatives, like: Values, flags: Flags) -> list[Value]:
        """The derivatives that are flagged, with real zeros, as a region must give them."""
        return list(map(self.or_zeros, compress(derivatives, flags), compress(like, flags)))

    def total(self, *terms: Value | None) -> Value | None:
        result = None
        for term in filter(None, terms):
            result = self.add(result, term) if result else term
        return result

    def like(self, op: Op, *operands: Value, **changes: Any) -> Values:
        """An op like `op` on other operands, with some attributes changed and types inferred."""
        return self.create(op.kind, operands, {**op.attributes, **changes}, op.regions)

    def repeat(self, op: Op, *operands: Value) -> Values:
        """`op` again, on other operands of the same types."""
        return self.create(op.kind, operands, op.attributes, op.regions, op.types)


# From an op that is already built and its operands' tangents, its results' tangents. They must be
# made with ops that have transpose rules, as that is how reverse mode is derived.
TangentRule = Callable[[RuleBuilder, Op, Derivatives], Value | Derivatives | None]

# (builder, op, linear, *cotangents): for an op that is linear in the operands flagged, their
# cotangents. Those operands have types but no values. One result's cotangent is never None.
TransposeRule = Callable[..., Derivatives]

# For ops whose regions are transformed. These build the op too, on the inputs given.
ForwardRule = Callable[[RuleBuilder, Op, Values, Derivatives], tuple[Values, Derivatives]]
ReverseRule = Callable[[RuleBuilder, Op, Values, Flags], tuple[Values, Pullback]]


@record
class Batch:
    """The inputs of an op or a region, of which those flagged hold `size` examples."""

    values: Values
    flags: Flags
    size: int


# From an op on one example and the batch of its inputs, its results. None asks for a loop.
BatchRule = Callable[[RuleBuilder, Op, Batch], Value | Values | None]


@record
class Rules:
    """A table of each kind. Each family of ops has one of these, and `|` joins them."""

    tangent: Mapping[OpDef, TangentRule] = field(default_factory=dict)
    transpose: Mapping[OpDef, TransposeRule] = field(default_factory=dict)
    forward: Mapping[OpDef, ForwardRule] = field(default_factory=dict)
    reverse: Mapping[OpDef, ReverseRule] = field(default_factory=dict)
    batch: Mapping[OpDef, BatchRule] = field(default_factory=dict)

    def __or__(self, other: Rules) -> Rules:
        return Rules(*[{**getattr(self, f.name), **getattr(other, f.name)} for f in fields(self)])


def linear(builder: RuleBuilder, op: Op, tangents: Derivatives) -> Values:
    """The tangent rule of an op that is linear in its inexact operands together."""
    operands = [
        builder.or_zeros(tangent, x) if x.tensor.element.is_inexact else x
        for x, tangent in zip(op.operands, tangents, strict=True)
    ]
    return builder.repeat(op, *operands)


def bilinear(builder: RuleBuilder, op: Op, tangents: Derivatives) -> Value | None:
    """The tangent rule of a product."""
    (x, y), (dx, dy) = op.operands, tangents
    return builder.total(dx and builder.repeat(op, dx, y)[0], dy and builder.repeat(op, x, dy)[0])


def piecewise_constant(builder: RuleBuilder, op: Op, tangents: Derivatives) -> None:
    return None
