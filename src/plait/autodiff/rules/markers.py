"""Rules for `stop_gradient`, `checkpoint`, `custom_vjp` and checks."""

from __future__ import annotations

from functools import partial
from itertools import compress

from plait.autodiff.batching import batched_region, widened
from plait.autodiff.dependence import call, dependent_results, inputs_of, is_differentiable
from plait.autodiff.forward import push_forward
from plait.autodiff.markers import CHECKPOINT, CUSTOM_VJP, STOP_GRADIENT, WITH_FLOAT
from plait.autodiff.reverse import Tape
from plait.autodiff.rulebook import Batch, Derivatives, Flags, Pullback, RuleBuilder, Rules, Values
from plait.autodiff.rules.elementwise import batch_elementwise
from plait.checks.ops import CHECK
from plait.dialects import chlo
from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.rounding import PRODUCTS
from plait.errors import PlaitValueError
from plait.ir import Op, Region, Trait
from plait.opt.tensor.constants import array_of

_LINEAR = frozenset(
    {hlo.ADD, hlo.SUBTRACT, hlo.NEGATE, hlo.SELECT, hlo.CONVERT, hlo.REDUCE_PRECISION, CHECK}
    | {hlo.REAL, hlo.IMAG, hlo.COMPLEX, chlo.CONJ}
)


def _checkpoint_forward(
    builder: RuleBuilder, op: Op, inputs: Values, tangents: Derivatives
) -> tuple[Values, Derivatives]:
    return push_forward(builder, op.regions[0], inputs, tangents)


def _checkpoint_reverse(
    builder: RuleBuilder, op: Op, inputs: Values, active: Flags
) -> tuple[Values, Pullback]:
    def pullback(cotangents: Derivatives) -> Derivatives:
        # The barrier stops the optimiser from sharing this copy's ops with the forward pass.
        values = [*inputs, *cotangents]
        held = [value for value in values if value and array_of(value) is None]
        fresh = dict(zip(held, builder.create(hlo.OPTIMIZATION_BARRIER, held), strict=True))
        tape = Tape(builder, op.regions[0], [fresh.get(value, value) for value in inputs], active)
        return tape.pull([value and fresh.get(value, value) for value in cotangents])

    return builder.repeat(op, *inputs), pullback


def _run_forward_rule(builder: RuleBuilder, op: Op, inputs: Values) -> tuple[Values, Values]:
    """A custom derivative's results, and the leading arguments of its backward region."""
    if len(op.regions) == 1:
        message = (
            "a custom_vjp whose rules call the function itself, as those of pinv and lstsq do, "
            "has no derivative this high"
        )
        raise PlaitValueError(message, op.location)
    values, count = call(builder, op.regions[1], inputs), len(op.results)
    return values[:count], [*inputs, *values[count:]]


def _custom_reverse(
    builder: RuleBuilder, op: Op, inputs: Values, active: Flags
) -> tuple[Values, Pullback]:
    _refuse_captured_derivatives(op, active)
    results, saved = _run_forward_rule(builder, op, inputs)

    def pullback(cotangents: Derivatives) -> Derivatives:
        found = call(builder, op.regions[2], [*saved, *map(builder.or_zeros, cotangents, results)])
        return [*found, *[None] * (len(inputs) - len(found))]

    return results, pullback


def _custom_forward(
    builder: RuleBuilder, op: Op, inputs: Values, tangents: Derivatives
) -> tuple[Values, Derivatives]:
    """The backward region is linear in the cotangents, so its own pullback pushes tangents."""
    _refuse_captured_derivatives(op, list(map(bool, tangents)))
    results, saved = _run_forward_rule(builder, op, inputs)
    backward, arguments = op.regions[2], [*saved, *map(builder.zeros_like, results)]
    active = [*[False] * len(saved), *map(is_differentiable, op.results)]
    _require_linear(backward, active)
    found = Tape(builder, backward, arguments, active).pull(tangents[: len(backward.results)])
    return results, found[len(saved) :]


def _require_linear(backward: Region, active: Flags) -> None:
    """Refuse a rule that clips or normalises its cotangent, say. That has no transpose."""
    linear = set(compress(backward.arguments, active))
    for op in backward.ops:
        flags = [value in linear for value in inputs_of(op)]
        if not any(flags):
            continue
        is_linear = Trait.ELEMENTWISE not in op.kind.traits or op.kind in _LINEAR
        if op.kind in (hlo.MULTIPLY, *PRODUCTS):
            is_linear = not all(flags)
        elif op.kind is hlo.DIVIDE:
            is_linear = not flags[1]
        if not is_linear:
            raise PlaitValueError(
                f"jvp needs a custom_vjp rule that is linear in its cotangent: {op.kind} is not",
                op.location,
            )
        linear.update(compress(op.results, dependent_results(op, flags, is_differentiable)))


def _refuse_captured_derivatives(op: Op, active: Flags) -> None:
    if len(op.regions) > 1 and any(active[len(op.regions[2].results) :]):
        raise PlaitValueError(
            "a custom_vjp function has no derivative with respect to an array that it closes over; "
            "pass the array as an argument",
            op.location,
        )


def _batch_marker(builder: RuleBuilder, op: Op, batch: Batch) -> Values:
    def summed_where_shared(cotangents: Batch) -> Values:
        pairs = zip(widened(builder, cotangents), batch.flags, strict=False)
        return [ct if flag else builder.reduce(ct, hlo.ADD, [0]) for ct, flag in pairs]

    widen = partial(widened, builder)
    regions = [batched_region(builder, r, batch.flags, batch.size, widen) for r in op.regions[:2]]
    for backward in op.regions[2:]:
        flags = [*batch.flags, *[True] * (len(backward.arguments) - len(batch.flags))]
        regions.append(batched_region(builder, backward, flags, batch.size, summed_where_shared))
    return builder.create(op.kind, batch.values, regions=regions)


RULES = Rules(
    tangent={CHECK: lambda builder, op, tangents: tangents[0]},
    forward={CHECKPOINT: _checkpoint_forward, CUSTOM_VJP: _custom_forward},
    reverse={CHECKPOINT: _checkpoint_reverse, CUSTOM_VJP: _custom_reverse},
    batch={
        **dict.fromkeys((STOP_GRADIENT, WITH_FLOAT, CHECK), batch_elementwise),
        **dict.fromkeys((CHECKPOINT, CUSTOM_VJP), _batch_marker),
    },
)
