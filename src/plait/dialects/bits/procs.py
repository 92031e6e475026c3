"""Procs and their channels.

A proc is a function from state to state, run again and again; one run is an *activation*. Its
arguments are its state elements, and its results are their next values. It talks to other procs
through `send` and `receive`, which name a channel. So every pass on functions works on procs too.

A channel is declared by the package (*global*), or else by a proc, which hands it to the procs that
it instantiates (*proc-scoped*). `networks` turns both forms into one.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from plait.errors import Location, PlaitError
from plait.ir import Function, Module, Op, Region, Type, Value
from plait.records import record, unique_record

# The keywords of a declaration, under XLS's names: `kind`, `ops`, `fifo_depth` and so on.
Options = Mapping[str, int | str]

# The `ops` of a channel that can be used in only this direction.
ONE_WAY = {"send": "send_only", "receive": "receive_only"}


@unique_record
class Channel:
    """A queue of values, or a register if it `is_single_value`."""

    name: str
    type: Type
    options: Options
    initial_values: tuple[int, ...] = ()
    location: Location | None = None

    @property
    def is_input(self) -> bool:
        """Whether its values come from outside."""
        return self.options["ops"] == "receive_only"

    @property
    def is_output(self) -> bool:
        return self.options["ops"] == "send_only"

    @property
    def is_single_value(self) -> bool:
        """Whether a send overwrites the value, and a receive reads it without waiting."""
        return self.options["kind"] == "single_value"

    @property
    def depth(self) -> int | None:
        """How many values its FIFO holds in hardware, if that is declared."""
        return int(self.options["fifo_depth"]) if "fifo_depth" in self.options else None

    @property
    def strictness(self) -> str:
        """What the design promises about several sends, or receives, in one activation."""
        return str(self.options.get("strictness", "proven_mutually_exclusive"))

    def allows(self, direction: str) -> bool:
        """Whether a proc may "send", or "receive", on it."""
        return self.options["ops"] in ("send_receive", ONE_WAY[direction])


@record
class Instantiation:
    """A child proc, and its parent's names for the channels of its interface."""

    name: str
    proc: str
    channels: tuple[str, ...]


@unique_record
class ChannelScope:
    """What a proc with proc-scoped channels declares."""

    interface: tuple[Channel, ...]  # Given by whoever instantiates it.
    channels: tuple[Channel, ...]  # Its own, made anew for each instance.
    ends: Mapping[tuple[str, str], Options]  # By a channel's name and a direction.
    instantiations: tuple[Instantiation, ...]


@unique_record
class Proc:
    """What a proc has that a function lacks. It is the function's attribute `proc`."""

    initial: tuple[int, ...]  # Each state element's value in the first activation.
    scope: ChannelScope | None = None


class StateElement(NamedTuple):
    current: Value  # One of the proc's arguments.
    following: Value  # What that is in the next activation.
    initial: int


def is_proc(function: Function) -> bool:
    return "proc" in function.attributes


def require_function(function: Function) -> Function:
    if is_proc(function):
        raise PlaitError(
            f"{function.name} is a proc, and this needs a function; name one as the entry, "
            "or run the procs with `simulate`",
            function.location,
        )
    return function


def proc_of(function: Function) -> Proc:
    proc: Proc = function.attributes["proc"]
    return proc


def state_of(function: Function) -> list[StateElement]:
    body = function.body
    return list(map(StateElement, body.arguments, body.results, proc_of(function).initial))


def procs_in(module: Module) -> list[Function]:
    return [function for function in module.functions.values() if is_proc(function)]


def blocks(receive: Op) -> bool:
    """Whether a receive waits for a value."""
    return bool(receive.attributes.get("blocking", True))


def global_channels(module: Module) -> Mapping[str, Channel]:
    channels: Mapping[str, Channel] = module.attributes.get("channels", {})
    return channels


def with_state(function: Function, body: Region, initial: tuple[int, ...]) -> Function:
    """A proc with a new body, whose state elements start at `initial`."""
    proc = Proc(initial, proc_of(function).scope)
    return replace(function, body=body, attributes={**function.attributes, "proc": proc})
