"""Finds the arms of a select that apply one op to operands that differ in only one place."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping

from plait.ir import Op, Value
from plait.ir.attributes import attribute_key
from plait.records import record


@record
class Candidate:
    """Arms of `select` that are all `model`, but for its operand at `position`.

    Arms are numbered from 0, after the selector. `alternatives` holds the operand of each of
    these arms, or None for an arm that is just the shared operand.
    """

    select: Op
    model: Op
    position: int
    alternatives: Mapping[int, Value | None]

    @property
    def selector(self) -> Value:
        return self.select.operands[0]

    @property
    def arms(self) -> tuple[Value, ...]:
        return self.select.operands[1:]

    @property
    def shared(self) -> tuple[Value, ...]:
        return _without(self.model.operands, self.position)

    @property
    def is_whole(self) -> bool:
        """Whether it takes in every arm."""
        return len(self.alternatives) == len(self.arms)

    @property
    def replaced(self) -> list[Value]:
        """The arms that hold an op, as many times as the select uses each."""
        return [self.arms[i] for i, operand in self.alternatives.items() if operand is not None]

    def operands_with(self, choice: Value) -> list[Value]:
        """The operands of the lifted op."""
        return [*self.shared[: self.position], choice, *self.shared[self.position :]]


def find_candidates(
    select: Op,
    likeness: Callable[[Op, int], Hashable | None],
    has_identity: Callable[[Op, int], bool],
) -> list[Candidate]:
    """Every way to lift two or more arms, those with the most arms first.

    `likeness(op, position)` is equal for operands that one select could choose among, and None
    for one that cannot be lifted. `has_identity` says whether some operand there leaves the
    other unchanged, so that an arm which is just that other operand can join in.
    """
    arms = select.operands[1:]
    groups: dict[Hashable, dict[int, tuple[Op, int]]] = defaultdict(dict)
    for index, arm in enumerate(arms):
        for key, op, position in _openings(arm, likeness):
            groups[key].setdefault(index, (op, position))
    places: dict[Value, list[int]] = defaultdict(list)
    for index, arm in enumerate(arms):
        places[arm].append(index)
    candidates = []
    for members in groups.values():
        model, position = next(iter(members.values()))
        alternatives: dict[int, Value | None] = {
            index: op.operands[place] for index, (op, place) in members.items()
        }
        if has_identity(model, position):
            alternatives |= dict.fromkeys(places[model.operands[1 - position]])
        if len({arms[index] for index in alternatives}) > 1:
            in_order = dict(sorted(alternatives.items()))
            candidates.append(Candidate(select, model, position, in_order))
    return sorted(candidates, key=lambda candidate: -len(candidate.alternatives))


def _openings(
    arm: Value, likeness: Callable[[Op, int], Hashable | None]
) -> Iterator[tuple[Hashable, Op, int]]:
    """For each operand of an arm, a key that is equal for arms that differ only there."""
    op = arm.op
    if op is None or op.regions or len(op.results) != 1 or op.has_effects():
        return
    for position in range(len(op.operands)):
        if (alike := likeness(op, position)) is not None:
            shared = _without(op.operands, position)
            rest: Hashable = position, shared
            if op.commutes():
                rest = tuple(sorted(shared, key=id))
            yield (op.kind, attribute_key(op.attributes), alike, rest), op, position


def _without(operands: tuple[Value, ...], position: int) -> tuple[Value, ...]:
    return operands[:position] + operands[position + 1 :]
