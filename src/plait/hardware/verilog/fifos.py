"""Writes the registers that carry a channel's values from a send to a receive or to a port.

Every send writes to a register, the *head*, which drives the far end's data and valid wires. A
channel of depth `d` has a *backlog* of `d` more values behind it. So no logic runs forward from one
proc into another, and with a backlog none runs backward through the ready wires either.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from plait.dialects.bits.layout import bit_count
from plait.dialects.bits.procs import Channel
from plait.hardware.verilog.syntax import FALSE, TRUE, all_of, any_of, either, negated, number
from plait.hardware.verilog.text import ModuleText, RegisterWrite


class End(NamedTuple):
    """The wires at one end of a channel. A value passes at a clock edge if both bits are set."""

    data: str  # Empty if the channel's type has no bits.
    valid: str
    ready: str


class _Backlog(NamedTuple):
    has_room: str
    has_value: str
    oldest: str


def write_fifo(text: ModuleText, channel: Channel, depth: int, ready: str) -> tuple[End, End]:
    """The sender's end, whose data and valid wires it must drive, and the far end."""
    name, size = channel.name, bit_count(channel.type)
    initial = channel.initial_values[-1:] if channel.is_single_value else channel.initial_values
    pushed = text.declare("wire", f"{name}_push", size) if size else ""
    offered = text.declare("wire", f"{name}_push_vld")
    head = text.declare("reg", f"{name}_head", size) if size else ""
    valid = text.declare("reg", f"{name}_head_vld")
    free = (
        TRUE
        if channel.is_single_value
        else text.condition(f"{name}_free", any_of(negated(valid), ready))
    )
    backlog = _Backlog(free, FALSE, "")
    if depth:
        writer = _one_slot if depth == 1 else _ring
        backlog = writer(text, channel, depth, End(pushed, offered, free))
    arrives = text.condition(f"{name}_arrives", any_of(backlog.has_value, offered))
    stays = any_of(valid, arrives) if channel.is_single_value else arrives
    text.load([RegisterWrite(valid, stays, TRUE if initial else FALSE)], free)
    if size:
        following = either(backlog.has_value, backlog.oldest, pushed)
        text.load([RegisterWrite(head, following, _first(initial, size))], all_of(free, arrives))
    return End(pushed, offered, backlog.has_room), End(head, valid, ready)


def _one_slot(text: ModuleText, channel: Channel, depth: int, head: End) -> _Backlog:
    """A skid buffer. `head` has what the sender offers, and whether the head can take a value."""
    size, initial, slot = bit_count(channel.type), channel.initial_values[1:], ""
    full = text.declare("reg", f"{channel.name}_full")
    waits = all_of(negated(head.ready), any_of(full, head.valid))
    text.load([RegisterWrite(full, waits, TRUE if initial else FALSE)])
    if size:
        slot = text.declare("reg", f"{channel.name}_slot", size)
        text.load(
            [RegisterWrite(slot, head.data, _first(initial, size))],
            all_of(negated(full), head.valid),
        )
    return _Backlog(negated(full), full, slot)


def _ring(text: ModuleText, channel: Channel, depth: int, head: End) -> _Backlog:
    """A memory with two pointers. It has no reset, so that a synthesis tool can make it a RAM."""
    name, size, initial = channel.name, bit_count(channel.type), channel.initial_values[1:]
    count_bits, pointer_bits = depth.bit_length(), (depth - 1).bit_length()
    count, one = text.declare("reg", f"{name}_count", count_bits), number(1, count_bits)
    has_room = text.wire(f"{name}_has_room", 1, f"{count} != {number(depth, count_bits)}")
    has_value = text.wire(f"{name}_has_value", 1, f"{count} != {number(0, count_bits)}")
    must_wait = any_of(has_value, negated(head.ready))
    stores = text.wire(f"{name}_stores", 1, all_of(head.valid, has_room, must_wait))
    fetches = text.wire(f"{name}_fetches", 1, all_of(has_value, head.ready))
    counted = f"{count} + ({either(stores, one, f'-{one}')})"
    text.load(
        [RegisterWrite(count, counted, number(len(initial), count_bits))], f"{stores} != {fetches}"
    )
    if not size:
        return _Backlog(has_room, has_value, "")

    def pointer(role: str, start: int, moves: str) -> str:
        register = text.declare("reg", f"{name}_{role}", pointer_bits)
        following = f"{register} + {number(1, pointer_bits)}"
        if depth & depth - 1:
            at_end = f"{register} == {number(depth - 1, pointer_bits)}"
            following = either(at_end, number(0, pointer_bits), following)
        text.load([RegisterWrite(register, following, number(start % depth, pointer_bits))], moves)
        return register

    oldest, vacant = pointer("oldest", 0, fetches), pointer("vacant", len(initial), stores)
    memory = text.declare("reg", f"{name}_memory", size, words=depth)
    with text.block("always @(posedge clk) begin"):
        text.statement(f"if ({stores}) {memory}[{vacant}] <= {head.data};")
        for position, value in enumerate(initial):
            text.statement(f"if ({text.reset}) {memory}[{position}] <= {number(value, size)};")
    return _Backlog(has_room, has_value, f"{memory}[{oldest}]")


def _first(values: Sequence[int], size: int) -> str:
    return number(values[0] if values else 0, size)
