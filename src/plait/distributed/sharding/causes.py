"""Why each value has the sharding that it has."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from plait.dialects.sdy import Axes, Sharding, ShardingRule
from plait.dialects.sdy.meshes import is_prefix
from plait.distributed.sharding.engine import Change, Shardings, seen_by
from plait.distributed.sharding.projection import Projection, project
from plait.distributed.sharding.steps import PropagationStep
from plait.distributed.sharding.table import ShardingTable
from plait.ir import Op, Value


class Offer(NamedTuple):
    """At `op`, the value `source` has `axes` on a factor that is part of our dimension `dim`."""

    op: Op | None  # None where a function returns a value.
    rule: ShardingRule
    factor: int
    dim: int
    source: Value
    axes: Axes


class Cause(NamedTuple):
    """One change of a value's sharding: the offers that it took, and those that lost."""

    value: Value  # The one changed directly; the other members of its group followed.
    sharding: Sharding
    taken: tuple[Offer, ...]
    lost: tuple[Offer, ...]


class Provenance:
    """What propagation did to the values of `table.module`, and why.

    The engine only logs what each step saw. The reasons are worked out when someone asks.
    """

    def __init__(
        self,
        table: ShardingTable,
        steps: Sequence[PropagationStep],
        history: Sequence[Change],
        groups: Mapping[Value, Sequence[Value]],
    ) -> None:
        self.table = table
        self._steps, self._history, self._groups = steps, history, groups

    def causes(self, value: Value) -> list[Cause]:
        """Each change, earliest first. With none, the sharding is as it was written."""
        return [_cause(change) for change in self._changes.get(self.table.home(value), ())]

    def conflicts(self, value: Value) -> list[Offer]:
        """The axes that its neighbours end with and it lacks. Each may cost communication."""
        home = self.table.home(value)
        found: list[Offer] = []
        for step in self._neighbours.get(home, ()):
            shardings = seen_by(step, self.table.shardings)
            position = step.tensors.index(home)
            own = project(step.behaviour.rule, shardings)[position]
            found += [o for o in _offers(step, shardings, position) if not _has(own, o)]
        return found

    @cached_property
    def _changes(self) -> dict[Value, list[Change]]:
        changes = defaultdict(list)
        for change in self._history:
            value = change.step.tensors[change.position]
            for member in self._groups.get(value, (value,)):
                changes[member].append(change)
        return changes

    @cached_property
    def _neighbours(self) -> dict[Value, list[PropagationStep]]:
        steps = defaultdict(list)
        for step in self._steps:
            for value in dict.fromkeys(step.tensors):
                steps[value].append(step)
        return steps


def _cause(change: Change) -> Cause:
    step, before, position, after = change
    rule = step.behaviour.rule
    old, new = (Projection(rule, rule.tensors[position], s) for s in (before[position], after))
    offers = [offer for offer in _offers(step, before, position) if not _has(old, offer)]
    taken = []
    for offer in offers:
        gained = new.factors[offer.factor].axes
        if gained != old.factors[offer.factor].axes and is_prefix(gained, offer.axes):
            taken.append(offer._replace(axes=gained))
    lost = [offer for offer in offers if not _has(new, offer)]
    return Cause(step.tensors[position], after, tuple(taken), tuple(lost))


def _offers(step: PropagationStep, shardings: Shardings, position: int) -> Iterator[Offer]:
    rule = step.behaviour.rule
    tensors = project(rule, shardings)
    for dim, factors in enumerate(rule.tensors[position]):
        for factor in factors:
            for source, other in zip(step.tensors, tensors, strict=True):
                if factor in other.factors:
                    yield Offer(step.op, rule, factor, dim, source, other.factors[factor].axes)


def _has(tensor: Projection, offer: Offer) -> bool:
    return is_prefix(offer.axes, tensor.factors[offer.factor].axes)
