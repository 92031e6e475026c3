"""Select lifting on tensors, where it is always legal for an elementwise op."""

from __future__ import annotations

from collections.abc import Hashable

from plait.dialects import stablehlo as hlo
from plait.ir import Builder, Op, Region, Trait, Value
from plait.opt.rewrite import count_uses
from plait.opt.select_lifting.candidates import Candidate, find_candidates
from plait.opt.select_lifting.decisions import Decision

# With a constant on the right, these have cheaper algorithms than the general one.
_CHEAPER_BY_A_CONSTANT = (hlo.DIVIDE, hlo.REMAINDER, hlo.POWER)


class TensorLifter:
    """Decides on the selects of one region, and of those nested in it."""

    def __init__(self, region: Region) -> None:
        self.uses = count_uses(region)
        regions = [region, *(nested for op in region.walk() for nested in op.regions)]
        self.homes = {op: home for home in regions for op in home.ops}

    def candidates(self, op: Op) -> list[Candidate]:
        # `x + 0` is not `x` for floats, and an identity would save no op.
        return find_candidates(op, _likeness, lambda *_: False) if op.kind is hlo.SELECT else []

    def decide(self, candidate: Candidate) -> Decision:
        refusal = self._refusal(candidate)
        return Decision.about(candidate, not refusal, refusal or "one op does the work of two")

    def _refusal(self, candidate: Candidate) -> str | None:
        if any(self.uses[arm] > 1 for arm in candidate.arms):
            return "the arms have other users"
        home = self.homes[candidate.select]
        if any(arm.op and self.homes[arm.op] is not home for arm in candidate.arms):
            return "the arms are computed outside the select's region"
        operands = [v for v in candidate.alternatives.values() if v is not None]
        is_special = candidate.model.kind in _CHEAPER_BY_A_CONSTANT and candidate.position == 1
        if is_special and any(map(_is_repeated, operands)):
            return "the op is cheaper with a constant operand"
        if all(map(_is_repeated, (*candidate.shared, *operands))):
            return "the arms repeat a few elements, so they cost less than the select"
        return None

    def lift(self, builder: Builder, candidate: Candidate) -> Value:
        model = candidate.model
        operands = [v for v in candidate.alternatives.values() if v is not None]
        choice = builder.apply(hlo.SELECT, candidate.selector, *operands)
        # The model's attributes fit both arms; the select's, such as a sharding, fit its result.
        attributes = {**candidate.select.attributes, **model.attributes}
        operands, types = candidate.operands_with(choice), candidate.select.types
        return builder.create(model.kind, operands, attributes, types=types)[0]

    def name_after(self, select: Op) -> str:
        return select.result.name


def _likeness(op: Op, position: int) -> Hashable | None:
    operand = op.operands[position]
    if Trait.ELEMENTWISE not in op.kind.traits or operand.shape != op.result.shape:
        return None
    return operand.type


def _is_repeated(value: Value) -> bool:
    return value.made_by(hlo.CONSTANT, hlo.BROADCAST_IN_DIM) is not None
