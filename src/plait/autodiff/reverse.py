"""Reverse mode: build a region while recording a tape, then walk the tape backwards.

Most ops need no rule of their own for this. Their tangent rule builds ops that are linear in the
tangents, and the transposes of those, last first, carry cotangents back.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial
from itertools import compress

from plait.autodiff.dependence import dependent_results, inputs_of, is_differentiable
from plait.autodiff.forward import not_differentiable, tangents_of
from plait.autodiff.rulebook import Derivatives, Flags, Pullback, RuleBuilder, Values
from plait.dialects import stablehlo as hlo
from plait.ir import Op, Rebuilder, Region, Value
from plait.opt.tensor.constants import splat_of


class Tape(Rebuilder[RuleBuilder]):
    """Builds a closed region's `results`, and can then `pull` cotangents back through it.

    Where `known` has a value for one of the region's, later ops use it, so the op may be dead.
    """

    def __init__(
        self,
        builder: RuleBuilder,
        region: Region,
        arguments: Values,
        active: Flags,
        known: Mapping[Value, Value] | None = None,
    ) -> None:
        super().__init__(builder)
        self._region = region
        self._known = known or {}
        self._active = set(compress(region.arguments, active))
        self._steps: list[tuple[Op, Pullback]] = []
        self.results = self.inline(region, arguments)

    def visit(self, op: Op, operands: tuple[Value, ...]) -> Values:
        pairs = zip(op.results, self._record(op, operands), strict=True)
        return [self._known.get(original, built) for original, built in pairs]

    def _record(self, op: Op, operands: tuple[Value, ...]) -> Values:
        inputs = inputs_of(op)
        active = [value in self._active for value in inputs]
        if not any(active) or not any(flags := dependent_results(op, active, is_differentiable)):
            return self.keep(op, operands)
        if rule := self.builder.rules.reverse.get(op.kind):
            results, pullback = rule(self.builder, op, self.mapped(inputs), active)
        else:
            results = self.keep(op, operands)
            pullback = partial(_pull_through, self.builder, self.builder.ops[-1], inputs, active)
        self._active.update(compress(op.results, flags))
        self._steps.append((op, pullback))
        return results

    def pull(self, cotangents: Derivatives, totals: Derivatives = ()) -> Derivatives:
        """The arguments' cotangents, given the results'. They are added to `totals`, if given."""
        sums = _Sums(self.builder, self._active)
        sums.add(self._region.arguments[: len(totals)], totals)
        sums.add(self._region.results, cotangents)
        for op, pullback in reversed(self._steps):
            if any(found := sums.of(op.results)):
                self.builder.location = op.location
                sums.add(inputs_of(op), pullback(found))
        return sums.of(self._region.arguments)


def _pull_through(
    builder: RuleBuilder, op: Op, inputs: Values, active: Flags, cotangents: Derivatives
) -> Derivatives:
    """Apply the op's tangent rule to unknowns, and transpose the ops that depend on them."""
    unknowns = [Value(v.type) if flag else None for v, flag in zip(inputs, active, strict=True)]
    with builder.nested() as ops:
        tangents = tangents_of(builder, op, unknowns)
    linear, linear_ops = set(filter(None, unknowns)), []
    for step in ops:
        if linear.isdisjoint(step.operands):  # A coefficient, which the transposes will read.
            builder.append(step)
        else:
            linear.update(step.results)
            linear_ops.append(step)
    sums = _Sums(builder, linear)
    sums.add(tangents, cotangents)
    for step in reversed(linear_ops):
        if any(found := sums.of(step.results)):
            if (rule := builder.rules.transpose.get(step.kind)) is None:
                raise not_differentiable(op, " in reverse")
            flags = [operand in linear for operand in step.operands]
            sums.add(step.operands, rule(builder, step, flags, *found))
    return sums.of(unknowns)


class _Sums:
    """The cotangent found so far for each of some values."""

    def __init__(self, builder: RuleBuilder, wanted: set[Value]) -> None:
        self.builder = builder
        self.wanted = wanted
        self.sums: dict[Value, Value] = {}

    def of(self, values: Iterable[Value | None]) -> Derivatives:
        return [value and self.sums.get(value) for value in values]

    def add(self, values: Iterable[Value | None], cotangents: Derivatives) -> None:
        for value, cotangent in zip(values, cotangents, strict=True):
            if value and cotangent and value in self.wanted:
                total = self.sums.get(value)
                self.sums[value] = self._plus(total, cotangent) if total else cotangent

    def _plus(self, total: Value, term: Value) -> Value:
        """A term that is zero but for a window is added in place: a scan stays linear in time."""
        builder, sparse = self.builder, term.made_by(hlo.DYNAMIC_UPDATE_SLICE, hlo.SCATTER)
        if sparse is None or splat_of(sparse.operands[0]) != 0:
            return builder.add(total, term)
        if sparse.kind is hlo.DYNAMIC_UPDATE_SLICE:
            _, window, *starts = sparse.operands
            window = builder.add(builder.dynamic_slice(total, starts, window.shape), window)
            return builder.dynamic_update_slice(total, window, starts)
        if hlo.combining_kind(sparse.regions[0]) is hlo.ADD:
            return builder.repeat(sparse, total, *sparse.operands[1:])[0]
        return builder.add(total, term)
