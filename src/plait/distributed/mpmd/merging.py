"""Joins fragments, so that each mesh runs few programs and large ones."""

from __future__ import annotations

import bisect
import math
from collections import defaultdict
from dataclasses import dataclass

from plait.dialects import mpmd
from plait.distributed.mpmd.fragments import (
    is_inferred,
    is_named,
    map_pipelines,
    microbatch_of,
    producers,
    regrouped,
    reordered,
    source_of,
    users_of,
    without_transfers,
)
from plait.ir import Function, Module, Op, Region

# A place in the program: the number of an op that stays where it is, and how many transfers later.
MergePosition = tuple[float, int]

_START: MergePosition = (-1, 0)
_END: MergePosition = (math.inf, 0)


def merge_inferred_fragments(module: Module) -> Module:
    """Move each inferred fragment into another on its mesh. Named fragments stay apart.

    It goes into the last named fragment that it waits for, if that is on its mesh. Otherwise it
    goes into the first one that waits for it, or into one that runs between those two.
    """
    return map_pipelines(module, lambda function: _Absorber(function.body).merged())


class _Absorber:
    def __init__(self, body: Region) -> None:
        self._body, self._ops = body, without_transfers(body)
        self._before = _predecessors(self._ops)
        self._slots: dict[Op, MergePosition] = {}
        self._hosts: defaultdict[str | None, list[MergePosition]] = defaultdict(list)  # Sorted.
        self._earliest: dict[Op, MergePosition] = {}

    def merged(self) -> Region:
        self._follow_producers()
        self._follow_consumers()
        groups: defaultdict[tuple[MergePosition, str], list[Op]] = defaultdict(list)
        for op in self._ops:
            groups[self._slots[op], _mesh_of(op) or ""].append(op)
        return regrouped(self._body, [groups[key] for key in sorted(groups)])

    def _follow_producers(self) -> None:
        for number, op in enumerate(self._ops):
            if not is_inferred(op):
                self._slots[op] = self._earliest[op] = (number, 0)
                self._hosts[_mesh_of(op)].append((number, 0))
                continue
            waits = [_shifted(self._earliest[p], hops) for p, hops in self._before[op]]
            self._earliest[op] = slot = max(waits, default=_START)
            if self._hosts_between(op, slot, slot):
                self._slots[op] = slot

    def _follow_consumers(self) -> None:
        latest: defaultdict[Op, MergePosition] = defaultdict(lambda: _END)
        for op in reversed(self._ops):
            if op not in self._slots:
                self._slots[op] = self._choose(op, self._earliest[op], latest[op])
            for producer, hops in self._before[op]:
                latest[producer] = min(latest[producer], _shifted(self._slots[op], -hops))

    def _choose(self, op: Op, earliest: MergePosition, latest: MergePosition) -> MergePosition:
        hosts, choices = self._hosts[_mesh_of(op)], self._hosts_between(op, earliest, latest)
        if not choices:
            bisect.insort(hosts, earliest)
            return earliest
        # What another mesh waits for is done early, so that no schedule is held up by it.
        last = hosts[choices[-1]]
        return last if latest in (last, _END) else hosts[choices[0]]

    def _hosts_between(self, op: Op, first: MergePosition, last: MergePosition) -> range:
        hosts = self._hosts[_mesh_of(op)]
        return range(bisect.bisect_left(hosts, first), bisect.bisect_right(hosts, last))


def _mesh_of(op: Op) -> str | None:
    return op["mesh_name"] if op.kind is mpmd.FRAGMENT else None


def _shifted(slot: MergePosition, hops: int) -> MergePosition:
    return slot[0], slot[1] + hops


def _predecessors(ops: list[Op]) -> dict[Op, list[tuple[Op, int]]]:
    """What each op must follow, with 1 where the two cannot be in one fragment."""
    before: dict[Op, list[tuple[Op, int]]] = {}
    last_effect: dict[str | None, Op] = {}
    for op in ops:
        mesh, before[op] = _mesh_of(op), []
        for value in op.inputs():
            if producer := source_of(value).op:
                is_apart = producer is not value.op or _mesh_of(producer) != mesh
                before[op].append((producer, int(is_apart)))
        if op.has_effects():
            if mesh in last_effect:
                before[op].append((last_effect[mesh], 0))
            last_effect[mesh] = op
    return before


@dataclass(eq=False)
class _MergedFragments:
    members: list[Op]
    position: int
    users: set[Op]  # The ops outside it that use its results.
    producers: set[Op]  # And those whose results it uses.


def merge_named_fragments(module: Module) -> Module:
    """Join a named fragment with its first user, if both are one pass of one stage and microbatch.

    What results are the units that a schedule orders.
    """
    return map_pipelines(module, _with_units_merged)


def _with_units_merged(function: Function) -> Region:
    body = reordered(function.body, without_transfers(function.body))
    users = users_of(body)
    group_of = {
        op: _MergedFragments(
            [op], position, {u for v in op.results for u in users[v]}, set(producers(op))
        )
        for position, op in enumerate(body.ops)
    }
    for op in reversed(body.ops):
        while op.kind is mpmd.FRAGMENT and _absorb_first_user(group_of[op], group_of):
            pass
    groups = dict.fromkeys(group_of[op] for op in without_transfers(body))
    return regrouped(body, [group.members for group in sorted(groups, key=_position)])


def _position(group: _MergedFragments) -> int:
    return group.position


def _absorb_first_user(group: _MergedFragments, group_of: dict[Op, _MergedFragments]) -> bool:
    users = sorted({group_of[op] for op in group.users}, key=_position)
    user = next((other for other in users if other.members[0].kind is mpmd.FRAGMENT), None)
    if user is None or not _are_one_unit(group.members + user.members):
        return False
    others = [op for op in user.producers if group_of[op] is not group]
    if user is users[0]:
        group.position = user.position
    elif any(group_of[op].position > group.position for op in others) or _is_sent(group, user):
        return False
    group.members += user.members
    group.users = (group.users | user.users).difference(group.members)
    group.producers.update(others)
    group_of.update(dict.fromkeys(user.members, group))
    return True


def _is_sent(producer: _MergedFragments, user: _MergedFragments) -> bool:
    """Whether one of the user's operands comes from the producer by way of a transfer."""
    sent = [v for op in user.members for v in op.operands if v.made_by(mpmd.TRANSFER)]
    return any(source_of(value).op in producer.members for value in sent)


def _are_one_unit(fragments: list[Op]) -> bool:
    passes = {origin.transposes for op in fragments for origin in op["origin"]}
    halves = {mpmd.WEIGHT_GRADIENTS in op.attributes for op in fragments}
    meshes = {op["mesh_name"] for op in fragments}
    stages = {op.attributes.get("stage_id") for op in fragments} - {None}
    microbatches = set(map(microbatch_of, fragments)) - {None}
    differences = max(map(len, (passes, halves, meshes, stages, microbatches)))
    return differences == 1 and all(map(is_named, fragments))
