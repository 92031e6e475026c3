"""Writes one proc instance: its pipeline, its state, and the handshakes of its transfers.

An activation stays in a stage until the stage is *done*: every transfer there whose predicate is
set has happened or is happening, and the next stage has room. Then the state is written.

- A send goes as soon as what it depends on has arrived, and a flag keeps it from going twice.
- A receive reads the value in place, and takes it from the channel only when the stage is done. If
  a later receive may want the next value, it takes its own at once, into a register.
- A non-blocking receive, or one on a single-value channel, keeps looking until a transfer that
  depends on it has happened.

So any transfers can share a stage, which then takes as many cycles as they need.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from plait.dialects import bits
from plait.dialects.bits import width
from plait.dialects.bits.layout import bit_count
from plait.dialects.bits.networks import Instance
from plait.dialects.bits.procs import Channel, blocks, state_of
from plait.hardware.schedule import Schedule
from plait.hardware.verilog.datapath import Datapath, needs_signal
from plait.hardware.verilog.fifos import End
from plait.hardware.verilog.ordering import Ordering, predicate
from plait.hardware.verilog.syntax import (
    FALSE,
    TRUE,
    all_of,
    any_of,
    either,
    joined,
    negated,
    number,
)
from plait.hardware.verilog.text import ModuleText, RegisterWrite
from plait.ir import Module, Op, OpDef

Ends = Mapping[tuple[Channel, OpDef], End]  # By the kind of op that uses each.


class ScheduledProc(NamedTuple):
    instance: Instance
    ordering: Ordering
    schedule: Schedule


def write_proc(text: ModuleText, module: Module, proc: ScheduledProc, ends: Ends) -> None:
    plan = proc.schedule
    registers = [e for e in state_of(proc.instance.proc) if bit_count(e.current.type)]
    datapath, stages = Datapath(text, module, plan, {}), _busy_stages(plan)
    done = {stage: text.declare("wire", f"p{stage}_done") for stage in stages}
    valid = TRUE
    for stage in stages:
        datapath.begin(stage)
        own = [element for element in registers if plan.made[element.current] == stage]
        datapath.declare_state(own)
        is_last, ops = stage == stages[-1], plan.stages[stage].ops
        handshakes = _Handshakes(datapath, proc.ordering, ends, valid, done[stage])
        finished, has_room = handshakes.write(ops, is_last), TRUE
        if not is_last:
            finished = text.condition(f"p{stage}_finished", finished)
            valid = text.declare("reg", f"p{stage + 1}_valid")
            has_room = text.condition(f"p{stage + 1}_free", any_of(negated(valid), done[stage + 1]))
            text.load([RegisterWrite(valid, finished)], has_room)
        text.assign(done[stage], all_of(finished, has_room))
        datapath.check(stage, all_of(done[stage], negated(text.reset)))
        datapath.load_state(own, done[stage])
        datapath.hand_over(stage, done[stage])


def _busy_stages(plan: Schedule) -> range:
    """The stages from the first that has something to do to the last."""
    busy = [
        stage
        for value, stage in plan.made.items()
        if needs_signal(value) or value.made_by(bits.ASSERT, *bits.TRANSFERS)
    ]
    return range(min(busy, default=0), max(busy, default=-1) + 1)


class _Handshakes:
    """Writes one stage's ops, given the signals for its holding an activation and being done."""

    def __init__(
        self, datapath: Datapath, ordering: Ordering, ends: Ends, valid: str, done: str
    ) -> None:
        self.datapath, self.text, self.ordering, self.ends = datapath, datapath.text, ordering, ends
        self.valid, self.done = valid, done
        self.flags: dict[Op, str] = {}  # Set if the transfer happened in an earlier cycle.
        self.settled: dict[Op, str] = {}  # Set if it does not hold the stage up.
        self.drives: dict[Op, str] = {}  # Its term of its channel's valid wire, or ready wire.

    def write(self, ops: Sequence[Op], is_last: bool) -> str:
        """Give the condition that the stage holds an activation whose transfers are all settled."""
        transfers = [op for op in ops if op.kind in bits.TRANSFERS]
        for op in transfers:
            if self._needs_flag(op, transfers, is_last):
                suffix = "sent" if op.kind is bits.SEND else "taken"
                self.flags[op] = self.text.declare("reg", f"{self._name(op)}_{suffix}")
        for op in ops:
            if op.kind is bits.SEND:
                self._send(op)
            elif op.kind is bits.RECEIVE:
                self._receive(op)
            else:
                self.datapath.write(op)
        for key, users in self.ordering.ends.items():
            if users[0] in self.drives:
                self._drive(self.ends[key], users)
        return all_of(self.valid, *self.settled.values())

    def _needs_flag(self, op: Op, transfers: Sequence[Op], is_last: bool) -> bool:
        """Whether a transfer can happen before the cycle in which the stage is done."""
        ordering = self.ordering
        if op.kind is bits.RECEIVE:
            return any(op in ordering.rivals[other] for other in transfers)

        def can_linger(other: Op) -> bool:
            awaited = ordering.before[op] if other.kind is bits.RECEIVE else ordering.rivals[op]
            return other not in awaited and not ordering.exclude(op, other)

        return not is_last or any(can_linger(other) for other in transfers if other is not op)

    def _send(self, op: Op) -> None:
        name, end, sent = self._name(op), self._end(op), self.flags.get(op, FALSE)
        turn = self._after(self.ordering.rivals[op])
        offer = all_of(self._reached(op), self._pending(op), turn)
        self.drives[op] = self.text.condition(f"{name}_offer", offer)
        settled = any_of(negated(self._predicate(op)), sent, all_of(turn, end.ready))
        self.settled[op] = self.text.condition(f"{name}_settled", settled)
        if op in self.flags:
            self.text.load(
                [RegisterWrite(sent, TRUE)], all_of(self.drives[op], end.ready), clear=self.done
            )

    def _receive(self, op: Op) -> None:
        text, name, end, wanted = self.text, self._name(op), self._end(op), self._predicate(op)
        sends = [other for other in self.ordering.before[op] if other.kind is bits.SEND]
        turn = self._after([*sends, *self.ordering.rivals[op]])
        can_finish = all_of(turn, end.valid if blocks(op) else TRUE)
        settled = any_of(negated(wanted), self.flags.get(op, FALSE), can_finish)
        self.settled[op] = text.condition(f"{name}_settled", settled)
        takes, wires = wanted, [end.data] if end.data else []
        if wires and self.ordering.channels[op].is_single_value:
            wires = [self._steady(op, end.data, bit_count(self.ordering.channels[op].type))]
        if not blocks(op):
            takes = text.condition(f"{name}_takes", all_of(wanted, self._steady(op, end.valid, 1)))
            wires.append(takes)
        result = joined(wires) if wires else ""
        self.drives[op] = all_of(self.done, takes)
        if taken := self.flags.get(op):
            asks = all_of(self._reached(op), self._pending(op), turn)
            self.drives[op] = text.condition(f"{name}_asks", asks)
            happens = all_of(self.drives[op], can_finish)
            text.load([RegisterWrite(taken, TRUE)], happens, clear=self.done)
            if result:
                held = text.declare("reg", f"{name}_held", width(op.result))
                text.load([RegisterWrite(held, result, number(0, width(op.result)))], happens)
                result = either(taken, held, result)
        if result:
            self.datapath.define(op.result, result)

    def _steady(self, op: Op, wire: str, size: int) -> str:
        """A receive's view of a wire that can change at any time, frozen once it is acted on."""
        name = self._name(op)
        acts = [flag for other, flag in self.flags.items() if op in self.ordering.before[other]]
        if op in self.flags or not acts:
            return wire
        earlier = self.text.declare("reg", f"{name}_was_seen", size)
        seen = self.text.wire(f"{name}_seen", size, either(any_of(*acts), earlier, wire))
        self.text.load([RegisterWrite(earlier, seen, number(0, size))])
        return seen

    def _drive(self, end: End, users: Sequence[Op]) -> None:
        """Drive the wires at one end of a channel, from all the transfers that use it."""
        active = any_of(*[self.drives[op] for op in users])
        if users[0].kind is bits.RECEIVE:
            if end.ready:
                self.text.assign(end.ready, active)
            return
        self.text.assign(end.valid, active)
        if end.data:
            data = self.datapath.signal(users[-1].operands[1])
            for op in reversed(users[:-1]):
                data = either(self._pending(op), self.datapath.signal(op.operands[1]), data)
            self.text.assign(end.data, data)

    def _reached(self, op: Op) -> str:
        """Whether every receive of this stage that a transfer depends on has its value."""
        receives = [other for other in self.ordering.before[op] if other.kind is bits.RECEIVE]
        return all_of(self.valid, *[self.settled.get(receive, TRUE) for receive in receives])

    def _after(self, others: Sequence[Op]) -> str:
        """Whether none of these transfers is still to happen.

        One with no flag is in an earlier stage, or excludes the transfer that asks.
        """
        return all_of(*[negated(self._pending(op)) for op in others if op in self.flags])

    def _pending(self, op: Op) -> str:
        return all_of(self._predicate(op), negated(self.flags.get(op, FALSE)))

    def _predicate(self, op: Op) -> str:
        return self.datapath.signal(predicate(op))

    def _end(self, op: Op) -> End:
        return self.ends[self.ordering.channels[op], op.kind]

    def _name(self, op: Op) -> str:
        return self.ordering.channels[op].name
