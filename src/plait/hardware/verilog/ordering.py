"""Works out which of a proc's sends and receives, its *transfers*, must wait for which."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Container, KeysView

from plait.dialects import bits
from plait.dialects.bits.builder import BitsBuilder
from plait.dialects.bits.networks import Instance
from plait.dialects.bits.procs import Channel
from plait.hardware.analysis.hotness import hotness
from plait.hardware.schedule import Gap
from plait.ir import Op, OpDef, Value

_MAX_PROOFS = 2_000  # Each takes about a millisecond. Without one, two transfers just take turns.


def predicate(transfer: Op) -> Value:
    return transfer.operands[-1]


class Ordering:
    """For each transfer of one proc instance:

    - `rivals` has the earlier ones at the same end of its channel that can happen in the same
      activation. That is proved from the predicates, whatever the channel's strictness promises.
    - `before` has all that it depends on through data and tokens. It also has its rivals, and what
      their predicates depend on: a rival that is not going to happen holds nothing up.
    """

    def __init__(self, instance: Instance) -> None:
        self.channels = dict(instance.transfers())
        self.ends: dict[tuple[Channel, OpDef], list[Op]] = defaultdict(list)
        self.rivals: dict[Op, list[Op]] = {}
        self._proofs: dict[frozenset[Value], bool] = {}
        for op, channel in self.channels.items():
            earlier = self.ends[channel, op.kind]
            shares = channel.is_single_value and op.kind is bits.RECEIVE
            self.rivals[op] = [] if shares else [o for o in earlier if not self.exclude(o, op)]
            earlier.append(op)
        self.before = self._dependences(instance)

    def exclude(self, first: Op, second: Op) -> bool:
        """Whether two transfers are known never to happen in the same activation."""
        pair = predicate(first), predicate(second)
        key = frozenset(pair)
        if key not in self._proofs and len(self._proofs) < _MAX_PROOFS:
            self._proofs[key] = not hotness(BitsBuilder().concat(*pair)).can_be_multi_hot
        return self._proofs.get(key, False)

    def _dependences(self, instance: Instance) -> dict[Op, KeysView[Op]]:
        flags = {op: 1 << position for position, op in enumerate(self.channels)}
        masks: dict[Value, int] = defaultdict(int)  # The transfers that each value depends on.
        for op in instance.proc.body.ops:
            mask = flags.get(op, 0)
            for value in op.operands:
                mask |= masks[value]
            for rival in self.rivals.get(op, ()):
                mask |= flags[rival] | masks[predicate(rival)]
            masks[op.result] = mask
        others = {op: masks[op.result] & ~flags[op] for op in flags}
        return {op: {o: None for o in flags if others[op] & flags[o]}.keys() for op in flags}

    def gaps(self, on_loops: Container[Channel]) -> list[Gap]:
        """What the schedule must respect, given the channels that lie on a loop of procs."""
        gaps = []
        for ops in self.ends.values():  # One stage, so that activations cannot overtake each other.
            for first, second in itertools.pairwise(ops):
                gaps += [Gap(first.result, second.result), Gap(second.result, first.result)]
        sends = [op for op in self.channels if op.kind is bits.SEND]
        receives = [op for op in self.channels if op.kind is bits.RECEIVE]
        for send, receive in itertools.product(sends, receives):
            if send in self.before[receive]:  # The next request can then leave during the wait.
                gaps.append(Gap(send.result, receive.result, 1, is_wish=True))
            elif receive not in self.before[send] and all(
                self.channels[op] in on_loops for op in (send, receive)
            ):  # It may be waiting for the answer to this send, so it must not hold that up.
                gaps.append(Gap(send.result, receive.result))
        return gaps
