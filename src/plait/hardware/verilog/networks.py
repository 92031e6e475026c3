"""Writes a network of procs as one module: its ports, its FIFOs, and then each proc."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from plait.dialects import bits
from plait.dialects.bits.layout import bit_count
from plait.dialects.bits.networks import Network
from plait.dialects.bits.procs import Channel
from plait.errors import PlaitError, PlaitValueError
from plait.hardware.graphs import strong_components
from plait.hardware.schedule import Goal, schedule
from plait.hardware.verilog.fifos import End, write_fifo
from plait.hardware.verilog.options import VerilogOptions
from plait.hardware.verilog.ordering import Ordering
from plait.hardware.verilog.procs import Ends, ScheduledProc, write_proc
from plait.hardware.verilog.syntax import FALSE, TRUE, inert, number
from plait.hardware.verilog.text import ModuleText, Port
from plait.ir import Module, Op, OpDef

_MAX_DEPTH = 1 << 24  # The largest array that IEEE 1364 requires a tool to support.

_Place = tuple[int, int]  # The position of an instance in its network, and one of its stages.


class NetworkModule(NamedTuple):
    text: ModuleText
    ports: Mapping[Channel, End]  # A wire that a channel lacks is empty.
    steps: int  # The stages and transfers of all its procs, which bound an activation's time.


def write_network(module: Module, network: Network, options: VerilogOptions) -> NetworkModule:
    """The module for a network, whose procs' netlists are in `module`."""
    if options.valid or options.stall:
        raise PlaitValueError("valid and stall are for functions: a channel has its own handshake")
    procs = _scheduled(module, network, options.goal)
    text = ModuleText(options.name or network.name, "rst")
    ports = _declare_ports(text, network)
    ends: dict[tuple[Channel, OpDef], End] = {}
    for channel, depth in _depths(network, procs).items():
        _warn_of_unmet_options(channel)
        ends |= _write_channel(text, channel, depth, ports.get(channel))
    for proc in procs:
        text.heading(f"The proc {inert(proc.instance.name)}.")
        write_proc(text, module, proc, ends)
    _tie_off_unused(text, ends, procs)
    steps = sum(len(proc.schedule.stages) + len(proc.ordering.channels) for proc in procs)
    return NetworkModule(text, ports, steps)


def _scheduled(module: Module, network: Network, goal: Goal) -> list[ScheduledProc]:
    users = {
        (c, op.kind): instance for instance in network.instances for op, c in instance.transfers()
    }
    links = {
        channel: (users[channel, bits.SEND], users[channel, bits.RECEIVE])
        for channel in network.channels
        if (channel, bits.SEND) in users and (channel, bits.RECEIVE) in users
    }
    loop = strong_components(network.instances, list(links.values()))
    on_loops = {channel for channel, (tail, head) in links.items() if loop[tail] == loop[head]}
    procs = []
    for original in network.instances:
        instance = replace(original, proc=module.functions[original.proc.name])
        ordering = Ordering(instance)
        plan = schedule(module, instance.proc, goal, ordering.gaps(on_loops))
        procs.append(ScheduledProc(instance, ordering, plan))
    return procs


def _depths(network: Network, procs: Sequence[ScheduledProc]) -> dict[Channel, int]:
    """The length of each channel's backlog.

    With none, the sender's stage waits on the receiver's within one cycle, as each stage waits on
    the next. Where such waits would form a combinational loop, a channel gets a backlog of one.
    """
    depths = dict.fromkeys(network.channels, 0) | network.capacities()
    for channel, depth in depths.items():
        if depth > _MAX_DEPTH:
            message = f"the FIFO of {channel.name} is deeper than the limit of {_MAX_DEPTH:,}"
            raise PlaitError(message, channel.location)
    for proc in procs:
        for channel, count in _stranded_bursts(proc):
            depths[channel] += count
    places: dict[tuple[Channel, OpDef], _Place] = {}
    stages: list[_Place] = []
    for position, proc in enumerate(procs):
        stages += [(position, stage) for stage in range(len(proc.schedule.stages))]
        for end, (first, *_) in proc.ordering.ends.items():
            places[end] = position, proc.schedule.made[first.result]
    direct = {
        channel: (places[channel, bits.SEND], places[channel, bits.RECEIVE])
        for channel, depth in depths.items()
        if not (depth or channel.is_single_value)
        and all((channel, kind) in places for kind in bits.TRANSFERS)
    }
    onward = [((position, stage - 1), (position, stage)) for position, stage in stages if stage]
    loop = strong_components(stages, [*onward, *direct.values()])
    # Every loop has a step that does not go forward in the order of places.
    return depths | {
        c: 1 for c, (tail, head) in direct.items() if loop[tail] == loop[head] and head <= tail
    }


def _stranded_bursts(proc: ScheduledProc) -> Iterator[tuple[Channel, int]]:
    """Each channel that needs more room because of how a proc was cut into stages, and how much.

    Stages order transfers that the design leaves free. If that puts several sends before another
    transfer, or several receives after one, the far proc may wait for them the other way round.
    Room for all of one activation's values keeps that from being a deadlock.
    """
    ordering, made = proc.ordering, proc.schedule.made
    inner = [op for op, c in ordering.channels.items() if not (c.is_input or c.is_output)]

    def is_imposed(first: Op, second: Op) -> bool:
        return made[first.result] < made[second.result] and first not in ordering.before[second]

    for (channel, kind), ops in ordering.ends.items():
        count = 1 + max(len(ordering.rivals[op]) for op in ops)
        if count > 1 and ops[0] in inner and not channel.is_single_value:
            pairs = product(ops, inner) if kind is bits.SEND else product(inner, ops)
            if any(is_imposed(*pair) for pair in pairs):
                yield channel, count


def _warn_of_unmet_options(channel: Channel) -> None:
    name, options = channel.name, channel.options
    if "fifo_wrapper" in options:
        message = f"{name} gets plait's own FIFO, and not {options['fifo_wrapper']}"
        warnings.warn(message, stacklevel=1)
    if options.get("flow_control") == "valid_data" and (channel.is_input or channel.is_output):
        message = (
            f"{name} has valid_data flow control, but a value passes only if {name}_rdy is high"
        )
        warnings.warn(message, stacklevel=1)


def _declare_ports(text: ModuleText, network: Network) -> dict[Channel, End]:
    wanted = {c: list(_ports_of(c)) for c in network.channels if c.is_input or c.is_output}
    present = [port for ports in wanted.values() for port in ports if port.width]
    names = iter(text.declare_ports([Port("input", "clk"), Port("input", "rst")], present))
    return {
        channel: End(*[next(names) if port.width else "" for port in ports])
        for channel, ports in wanted.items()
    }


def _ports_of(channel: Channel) -> Iterator[Port]:
    """Its data, valid and ready ports. One that it lacks has no width."""
    name, handshake = channel.name, int(not channel.is_single_value)
    yield Port("input" if channel.is_input else "output", name, bit_count(channel.type))
    yield Port("input" if channel.is_input else "output", f"{name}_vld", handshake)
    yield Port("output" if channel.is_input else "input", f"{name}_rdy", handshake)


def _write_channel(text: ModuleText, channel: Channel, depth: int, ports: End | None) -> Ends:
    """Write a channel's FIFO, if it has one, and give the ends that procs can use."""
    if ports and channel.is_input and not depth:
        return {(channel, bits.RECEIVE): ports._replace(valid=ports.valid or TRUE)}
    behind = f", with {depth} more behind it" if depth else ""
    text.heading(f"The channel {inert(channel.name)}: a register{behind}.")
    if ports is None:
        ready = "" if channel.is_single_value else text.declare("wire", f"{channel.name}_rdy")
        near, far = write_fifo(text, channel, depth, ready)
        return {(channel, bits.SEND): near, (channel, bits.RECEIVE): far}
    if channel.is_input:
        near, far = write_fifo(text, channel, depth, text.declare("wire", f"{channel.name}_pop"))
        _connect(text, ports, near)
        return {(channel, bits.RECEIVE): far}
    near, far = write_fifo(text, channel, depth, ports.ready)
    _connect(text, far, ports)
    return {(channel, bits.SEND): near}


def _connect(text: ModuleText, source: End, sink: End) -> None:
    """Drive the wires of a port from its FIFO, or those of the FIFO from its port."""
    pairs = (sink.data, source.data), (sink.valid, source.valid), (source.ready, sink.ready)
    for target, driver in pairs:
        if target and target != driver:
            text.assign(target, driver)


def _tie_off_unused(text: ModuleText, ends: Ends, procs: Sequence[ScheduledProc]) -> None:
    """An end that no proc uses never offers a value, or never takes one."""
    used = {key for proc in procs for key in proc.ordering.ends}
    for (channel, kind), end in ends.items():
        if (channel, kind) in used:
            continue
        if control := end.valid if kind is bits.SEND else end.ready:
            text.assign(control, FALSE)
        if kind is bits.SEND and end.data:
            text.assign(end.data, number(0, bit_count(channel.type)))
