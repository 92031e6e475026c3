"""Reads channels and procs, and checks that they fit each other.

XLS reads and writes state with nodes. Here `state_read` is only a name for one of the proc's
arguments, and the `next_value`s of a state element become the selects that give its result.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from plait.dialects import bits
from plait.dialects.bits.layout import members, type_text
from plait.dialects.bits.procs import (
    ONE_WAY,
    Channel,
    ChannelScope,
    Instantiation,
    Options,
    Proc,
    proc_of,
)
from plait.dialects.bits.rules import BIT
from plait.errors import PlaitError
from plait.ir import Builder, Function, Op, Region, Type, Value, require
from plait.text.xls.bodies import BodyReader, KeywordReaders
from plait.text.xls.values import read_type, read_value

_FLOPS = "none", "flop", "skid", "zero_latency"
_CHOICES = {
    "kind": ("streaming", "single_value"),
    "ops": ("send_only", "receive_only", "send_receive"),
    "direction": ("send", "receive"),
    "flow_control": ("none", "ready_valid", "valid_data"),
    "strictness": (
        *("proven_mutually_exclusive", "runtime_mutually_exclusive"),
        *("total_order", "runtime_ordered", "arbitrary_static_order"),
    ),
    **dict.fromkeys(("flop_kind", "input_flop_kind", "output_flop_kind"), _FLOPS),
}
_FIFO_FLAGS = "bypass", "register_push_outputs", "register_pop_outputs"
_DECLARATIONS = "chan", "chan_interface", "proc_instantiation"
_ONLY_STREAMING = "flow_control", "strictness", "fifo_depth", "bypass", "initial_values"


class _Draft:
    """What is known of the proc being read."""

    def __init__(self, channels: dict[str, Channel], is_scoped: bool) -> None:
        self.is_scoped = is_scoped
        self.channels = channels  # Those that it can name.
        self.interface = list(channels) if is_scoped else []
        self.ends: dict[tuple[str, str], Options] = {}
        self.instantiations: dict[str, Instantiation] = {}
        self.state: dict[str, Value] = {}
        self.following: dict[Value, Value] = {}  # The next value of each element that has one.
        self.settled: set[Value] = set()  # The elements with a next value that has no predicate.
        self.units: set[Value] = set()  # The `()` that each `next_value` gives.

    def body(self, ops: Sequence[Op]) -> Region:
        results = [self.following.get(element, element) for element in self.state.values()]
        unused = self.units.difference(results, *(op.operands for op in ops))
        return Region(self.state.values(), [op for op in ops if op.result not in unused], results)

    def scope(self) -> ChannelScope:
        ends, interface = dict(self.ends), []
        for channel in self.channels.values():
            for direction in filter(channel.allows, ONE_WAY):
                end = {"kind": channel.options["kind"], **ends.get((channel.name, direction), {})}
                if end["kind"] == "streaming":  # XLS's verifier demands this of them.
                    end.setdefault("strictness", channel.strictness)
                ends[channel.name, direction] = end
        for name in self.interface:
            port = self.channels[name]
            declared = ends[name, "receive" if port.is_input else "send"]
            interface.append(replace(port, options={**port.options, **declared}))
        own = list(self.channels.values())[len(interface) :]
        return ChannelScope(tuple(interface), tuple(own), ends, tuple(self.instantiations.values()))


class ProcReader(BodyReader):
    def __init__(self, text: str, filename: str) -> None:
        super().__init__(text, filename)
        self.channels: dict[str, Channel] = {}  # The global ones.
        self.procs: dict[str, Function] = {}

    def channel(self, declared: dict[str, Channel]) -> None:
        """Add `name(type, id=0, ...)`, which follows `chan`, to the channels declared."""
        location, name = self.location(), self.name()
        types: list[Type] = []

        def values() -> list[int]:
            require(types, "a channel's type comes before its keywords")
            return self.bracketed("{", lambda: read_value(self, types[0]))

        readers: KeywordReaders = {
            **dict.fromkeys(("id", "fifo_depth"), self.count),
            **self.choices("kind", "ops", "flow_control", "strictness"),
            **self.choices("input_flop_kind", "output_flop_kind"),
            **dict.fromkeys(_FIFO_FLAGS, self.boolean),
            "fifo_wrapper": self.name,
            "initial_values": values,
        }
        try:
            _, options = self.arguments(lambda: types.append(read_type(self)), readers)
            require(len(types) == 1, "a channel has one type")
            _require_keywords("a channel", options, "id", "kind", "ops")
            for keyword in _ONLY_STREAMING if options["kind"] == "single_value" else ():
                require(options.get(keyword, []) == [], f"only a streaming channel has {keyword}")
            require("fifo_depth" in options or "bypass" not in options, "bypass needs a fifo_depth")
            require(name not in declared, f"the channel {name} is defined twice")
        except PlaitError as error:
            raise error.at(location) from None
        initial = tuple(options.pop("initial_values", ()))
        declared[name] = Channel(name, types[0], options, initial, location)

    def count(self) -> int:
        start, number = self.position, self.integer()
        if number < 0:
            raise self.error("this cannot be negative", start)
        return number

    def choices(self, *keywords: str) -> dict[str, Callable[[], str]]:
        return {keyword: functools.partial(self.one_of, _CHOICES[keyword]) for keyword in keywords}

    def one_of(self, words: Sequence[str]) -> str:
        if (word := next(filter(self.accept, words), None)) is None:
            raise self.expected(" or ".join(words))
        return word

    def proc_body(self) -> tuple[Region, Proc]:
        """From the end of a proc's name to its closing brace."""
        start, self.values, builder = self.position, {}, Builder()
        draft = _Draft(self.interface(), True) if self.peek("<") else _Draft(self.channels, False)
        earlier = next(iter(self.procs.values()), None)
        if earlier and draft.is_scoped != bool(proc_of(earlier).scope):
            raise self.error("a package's channels are either all global or all proc-scoped", start)
        initial = self.state(draft)
        self.expect("{")
        while not self.accept("}"):
            location = self.location()
            try:
                self.statement(draft, builder)
            except PlaitError as error:
                raise error.at(location) from None
        return draft.body(builder.ops), Proc(initial, draft.scope() if draft.is_scoped else None)

    def interface(self) -> dict[str, Channel]:
        """`<name: type in, ...>`."""
        ports: dict[str, Channel] = {}

        def port() -> None:
            location, name = self.location(), self.name()
            self.expect(":")
            type, direction = read_type(self), self.one_of(("in", "out"))
            ops = ONE_WAY["receive" if direction == "in" else "send"]
            if name in ports:
                raise PlaitError(f"the channel {name} is defined twice", location)
            options = {"kind": "streaming", "ops": ops, "flow_control": "ready_valid"}
            ports[name] = Channel(name, type, options, (), location)

        self.bracketed("<", port)
        return ports

    def state(self, draft: _Draft) -> tuple[int, ...]:
        """Read `(name: type, ..., init={value, ...})`, and give the initial values."""
        start = self.position

        def element() -> None:
            value = self.parameter()
            draft.state[value.name] = value

        def initial() -> list[int]:
            types = iter([value.type for value in draft.state.values()])

            def value() -> int:
                if (type := next(types, None)) is None:
                    raise self.error("there are more initial values than state elements")
                return read_value(self, type)

            return self.bracketed("{", value)

        readers: KeywordReaders = {
            "init": initial,
            "non_synth": lambda: self.bracketed("{", self.operand),
        }
        values = tuple(self.arguments(element, readers)[1].get("init", ()))
        if len(values) < len(draft.state):
            raise self.error(f"init= has no value for {list(draft.state)[len(values)]}", start)
        return values

    def statement(self, draft: _Draft, builder: Builder) -> None:
        if self.accept("next"):
            values = self.bracketed("(", self.operand)
            require(len(values) in (0, len(draft.state)), "next needs one value per state element")
            for element, value in zip(draft.state.values(), values, strict=False):
                _update(draft, builder, element, value, None)
        elif word := next(filter(self.accept, _DECLARATIONS), ""):
            require(draft.is_scoped, f"only a proc with an interface, such as <>, can hold {word}")
            if word == "chan":
                self.channel(draft.channels)
            elif word == "chan_interface":
                self.channel_end(draft)
            else:
                self.instantiation(draft)
        else:
            self.node(builder, functools.partial(self.proc_node, draft))

    def channel_end(self, draft: _Draft) -> None:
        name = self.name()
        readers = self.choices("direction", "kind", "strictness", "flow_control", "flop_kind")
        items, options = self.arguments(self.name, readers)
        require(not items, "chan_interface takes only keywords")
        _require_keywords("chan_interface", options, "direction", "kind")
        direction = options.pop("direction")
        channel = _usable(draft, name, direction)
        require((name, direction) not in draft.ends, f"this end of {name} is declared twice")
        draft.ends[name, direction] = options
        if name in draft.interface:
            options = {**channel.options, "kind": options["kind"]}
            draft.channels[name] = replace(channel, options=options)

    def instantiation(self, draft: _Draft) -> None:
        name = self.name()
        names, keywords = self.arguments(self.name, {"proc": self.name})
        _require_keywords("proc_instantiation", keywords, "proc")
        child = keywords["proc"]
        require(child in self.procs, f"no proc named {child[:40]} is defined before this use")
        require(name not in draft.instantiations, f"the instantiation {name} is defined twice")
        scope = proc_of(self.procs[child]).scope
        assert scope
        count = len(scope.interface)
        require(len(names) == count, f"{child} takes {count} channels, not {len(names)}")
        for given, port in zip(names, scope.interface, strict=True):
            channel = _usable(draft, given, "receive" if port.is_input else "send")
            _check_carries(channel, port.type)
            kind = port.options["kind"]
            require(channel.options["kind"] == kind, f"{child} needs {given} to be {kind}")
        draft.instantiations[name] = Instantiation(name, child, tuple(names))

    def proc_node(self, draft: _Draft, builder: Builder, type: Type, name: str) -> Value:
        if self.accept("state_read"):
            return self.state_read(draft, builder)
        if self.accept("next_value"):
            return self.next_value(draft, builder)
        kind = next((kind for kind in bits.TRANSFERS if self.accept(bits.mnemonic(kind))), None)
        value = self.op(builder, kind or self.kind("proc"), type, name)
        if kind:
            op = builder.ops[-1]
            _check_carries(_usable(draft, op["channel"], bits.mnemonic(kind)), _data_type(op))
        return value

    def state_arguments(
        self, draft: _Draft, builder: Builder, readers: KeywordReaders
    ) -> dict[str, Any]:
        def element() -> Value:
            start, name = self.position, self.name()
            if name not in draft.state:
                raise self.error(f"{name[:40]} is not a state element", start)
            return draft.state[name]

        readers = {
            **readers,
            "state_element": element,
            "predicate": self.operand,
            "label": self.quoted,
        }
        operands, keywords = self.node_arguments(builder, readers)
        require(not operands, "this op takes only keywords")
        predicate = keywords.get("predicate")
        require(predicate is None or predicate.type == BIT, "a predicate must be bits[1]")
        return keywords

    def state_read(self, draft: _Draft, builder: Builder) -> Value:
        """Its predicate is only a hint to XLS's scheduler, and changes no value."""
        keywords = self.state_arguments(draft, builder, {})
        _require_keywords("state_read", keywords, "state_element")
        element: Value = keywords["state_element"]
        return element

    def next_value(self, draft: _Draft, builder: Builder) -> Value:
        readers = {"param": self.operand, "value": self.operand}
        keywords = self.state_arguments(draft, builder, readers)
        _require_keywords("next_value", keywords, "value")
        named = [keywords[key] for key in ("param", "state_element") if key in keywords]
        require(len(named) == 1, "next_value needs either param= or state_element=")
        require(named[0].op is None, f"{named[0].name} is not a state element")
        _update(draft, builder, named[0], keywords["value"], keywords.get("predicate"))
        draft.units.add(unit := builder.apply(bits.TUPLE))
        return unit

    def check_global_channels(self) -> None:
        """Raise unless each has a send and a receive, where its `ops` allows them."""
        ops = [op for proc in self.procs.values() for op in proc.body.ops]
        used = {(op["channel"], bits.mnemonic(op.kind)) for op in ops if op.kind in bits.TRANSFERS}
        is_scoped = any(proc_of(proc).scope for proc in self.procs.values())
        for channel in self.channels.values():
            if is_scoped:
                message = "a package's channels are either all global or all proc-scoped"
                raise PlaitError(message, channel.location)
            for direction in filter(channel.allows, ONE_WAY):
                if (channel.name, direction) not in used:
                    message = f"no proc has a {direction} on {channel.name}"
                    raise PlaitError(message, channel.location)


def _require_keywords(what: str, given: Mapping[str, object], *keywords: str) -> None:
    for keyword in keywords:
        require(keyword in given, f"{what} needs {keyword}=")


def _usable(draft: _Draft, name: str, direction: str) -> Channel:
    require(name in draft.channels, f"no channel named {name[:40]} is defined before this use")
    channel = draft.channels[name]
    ops = channel.options["ops"]
    require(channel.allows(direction), f"cannot {direction} on {name}, which is {ops}")
    return channel


def _check_carries(channel: Channel, type: Type) -> None:
    if type != channel.type:
        raise PlaitError(f"{channel.name} carries {type_text(channel.type)}, not {type_text(type)}")


def _data_type(transfer: Op) -> Type:
    if transfer.kind is bits.SEND:
        return transfer.operands[1].type
    return members(transfer.result.type)[1]


def _update(
    draft: _Draft, builder: Builder, element: Value, value: Value, predicate: Value | None
) -> None:
    """Make `value` the element's next value where the predicate holds."""
    if value.type != element.type:
        types = type_text(element.type), type_text(value.type)
        raise PlaitError(f"{element.name} is {types[0]}, but its next value is {types[1]}")
    if predicate is None:
        require(element not in draft.settled, f"{element.name} always gets two next values")
        draft.settled.add(element)
    else:
        value = builder.apply(bits.SEL, predicate, draft.following.get(element, element), value)
    draft.following[element] = value
