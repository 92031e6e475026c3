"""Forward mode: each value is built together with its tangent."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from plait.autodiff.dependence import inputs_of, is_differentiable
from plait.autodiff.rulebook import Derivatives, RuleBuilder, Values
from plait.errors import PlaitTypeError
from plait.ir import Op, Rebuilder, Region, Value


def push_forward(
    builder: RuleBuilder, region: Region, arguments: Values, tangents: Derivatives
) -> tuple[Values, Derivatives]:
    """Build a closed region's results, and their tangents."""
    pusher = _Pusher(builder)
    pusher.note(region.arguments, tangents)
    results = pusher.inline(region, arguments)
    return results, [pusher.tangents.get(result) for result in region.results]


def tangents_of(builder: RuleBuilder, op: Op, tangents: Derivatives) -> Derivatives:
    """Apply the tangent rule of an op that is already built, given its inputs' tangents."""
    rule = builder.rules.tangent.get(op.kind)
    if rule is None:
        raise not_differentiable(op)
    if any(tangents[len(op.operands) :]):
        raise not_differentiable(op, " with respect to a value that its region captures")
    found = rule(builder, op, tangents[: len(op.operands)])
    if found is None:
        return [None] * len(op.results)
    return [found] if isinstance(found, Value) else found


def tangents_by_expansion(
    builder: RuleBuilder, op: Op, tangents: Derivatives, expand: Callable[..., Iterable[Value]]
) -> Derivatives:
    """The tangents of `expand(*operands)`, which computes what `op` does with simpler ops."""
    expansion = builder.region([operand.type for operand in op.operands], expand)
    return push_forward(builder, expansion, op.operands, tangents)[1]


def not_differentiable(op: Op, detail: str = "") -> PlaitTypeError:
    name = op.attributes.get("call_target_name", op.kind.name)
    advice = "give it a derivative with custom_vjp, or none with stop_gradient"
    return PlaitTypeError(f"cannot differentiate {name}{detail}; {advice}", op.location)


class _Pusher(Rebuilder[RuleBuilder]):
    def __init__(self, builder: RuleBuilder) -> None:
        super().__init__(builder)
        self.tangents: dict[Value, Value] = {}  # By the values of the original region.

    def note(self, values: Values, tangents: Derivatives) -> None:
        self.tangents.update((v, t) for v, t in zip(values, tangents, strict=True) if t)

    def visit(self, op: Op, operands: tuple[Value, ...]) -> Values:
        inputs = inputs_of(op)
        tangents: Derivatives = [self.tangents.get(value) for value in inputs]
        if not any(tangents) or not any(map(is_differentiable, op.results)):
            return self.keep(op, operands)
        if rule := self.builder.rules.forward.get(op.kind):
            results, tangents = rule(self.builder, op, self.mapped(inputs), tangents)
        else:
            results = self.keep(op, operands)
            tangents = tangents_of(self.builder, self.builder.ops[-1], tangents)
        self.note(op.results, tangents)
        return results
