"""Elaborates a package's procs into a flat network of instances and channels."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from plait.dialects import bits
from plait.dialects.bits.names import Namespace
from plait.dialects.bits.procs import Channel, Options, global_channels, is_proc, proc_of, procs_in
from plait.errors import PlaitError
from plait.ir import Function, Module, Op
from plait.records import unique_record

# A few lines can instantiate exponentially many procs, each of which is then compiled or written.
MAX_INSTANCES = 10_000

_DEFAULT_DEPTH = 1  # The least that keeps one proc's ready wires apart from the next one's.
# How many values each kind of register that XLS can put at the end of a channel holds.
_FLOP_CAPACITIES = {"none": 0, "flop": 1, "zero_latency": 1, "skid": 2}


@unique_record
class Instance:
    """One running copy of a proc."""

    name: str
    proc: Function
    channels: Mapping[str, Channel]  # By the names that its sends and receives use.

    def transfers(self) -> Iterator[tuple[Op, Channel]]:
        """Each send and receive, with its channel."""
        for op in self.proc.body.ops:
            if op.kind in bits.TRANSFERS:
                yield op, self.channels[op["channel"]]

    def is_exclusive(self, transfer: Op) -> bool:
        """Whether the proc promises that at most one op at this one's end fires at a time."""
        strictness = self._end(transfer).get("strictness", self._channel(transfer).strictness)
        return str(strictness).endswith("mutually_exclusive")

    def flop_kind(self, transfer: Op) -> str:
        """The kind of register that the design asks for between this op and its channel."""
        keyword = "output_flop_kind" if transfer.kind is bits.SEND else "input_flop_kind"
        declared = self._channel(transfer).options.get(keyword, "none")
        return str(self._end(transfer).get("flop_kind", declared))

    def _channel(self, transfer: Op) -> Channel:
        return self.channels[transfer["channel"]]

    def _end(self, transfer: Op) -> Options:
        """What the proc's own `chan_interface` says, if its channels are proc-scoped."""
        scope = proc_of(self.proc).scope
        return scope.ends[transfer["channel"], bits.mnemonic(transfer.kind)] if scope else {}


@unique_record
class Network:
    """Instances have distinct names, and so have channels. Inputs and outputs keep their own."""

    name: str
    instances: tuple[Instance, ...]
    channels: tuple[Channel, ...]

    def capacities(self) -> dict[Channel, int]:
        """How many values the design says that each streaming channel can hold.

        That counts its FIFO, if it is internal, and the registers that XLS would put around that.
        A design may need any of them to be free of deadlock.
        """
        flops = {
            (channel, op.kind): _FLOP_CAPACITIES[instance.flop_kind(op)]
            for instance in self.instances
            for op, channel in instance.transfers()
        }

        def capacity(channel: Channel) -> int:
            held = sum(flops.get((channel, kind), 0) for kind in bits.TRANSFERS)
            if not (channel.is_input or channel.is_output):
                held += _DEFAULT_DEPTH if channel.depth is None else channel.depth
                held += bool(channel.options.get("register_pop_outputs"))
            return max(held, len(channel.initial_values))

        return {c: capacity(c) for c in self.channels if not c.is_single_value}


def names_proc(module: Module, entry: str | None = None) -> bool:
    """Whether the entry, which by default is the package's top, is a proc.

    If nothing is marked as the top, procs come before functions, which are then their helpers.
    """
    if entry is None and all(f.visibility != "public" for f in module.functions.values()):
        return bool(procs_in(module))
    name = module.default_entry if entry is None else entry
    return isinstance(name, str) and name in module.functions and is_proc(module.functions[name])


def elaborate(module: Module, entry: str | None = None) -> Network:
    """The top proc and those joined to it. No two instances share an end of a channel.

    As in XLS, the outside joins the procs that have external channels, unless `entry` picks one.
    """
    top = _top(module, entry)
    if proc_of(top).scope:
        network = _hierarchy(module, top)
    else:
        network = _joined(_global(module, top), top, through_outside=entry is None)
    _check_ends(network)
    return network


def elaborate_all(module: Module, entry: str | None = None) -> Network:
    """Every proc that runs: with global channels, even those that are not joined to the top."""
    top = _top(module, entry)
    return _hierarchy(module, top) if proc_of(top).scope else _global(module, top)


def _top(module: Module, entry: str | None) -> Function:
    """The proc named, else the top one, else the one at which XLS puts the root of a design.

    That is the first if channels are global, and else the last: it follows those it instantiates.
    """
    procs = procs_in(module)
    if not procs:
        raise PlaitError("this needs procs, and the module has none", module.location)
    name = module.default_entry if entry is None else entry
    top = next((proc for proc in procs if proc.name == name), None)
    if top is None and entry is not None:
        names = ", ".join(proc.name for proc in procs)
        raise PlaitError(f"no proc is named {entry!r}; the package has {names}", module.location)
    return top or procs[-1 if proc_of(procs[0]).scope else 0]


def _global(module: Module, top: Function) -> Network:
    channels = global_channels(module)
    instances = [Instance(proc.name, proc, channels) for proc in procs_in(module)]
    return Network(top.name, tuple(instances), tuple(channels.values()))


def _joined(network: Network, top: Function, through_outside: bool) -> Network:
    """The part of a network that channels join to one proc."""
    users: dict[Channel, list[Instance]] = {}
    for instance in network.instances:
        for _, channel in instance.transfers():
            users.setdefault(channel, []).append(instance)
    pending = [instance for instance in network.instances if instance.proc is top]
    if through_outside:
        pending += [user for c in users if c.is_input or c.is_output for user in users[c]]
    reached: set[Instance | Channel] = set()
    while pending:
        if (instance := pending.pop()) not in reached:
            channels = {channel for _, channel in instance.transfers()} - reached
            reached |= {instance, *channels}
            pending += [user for channel in channels for user in users[channel]]
    return Network(
        network.name,
        tuple([instance for instance in network.instances if instance in reached]),
        tuple([channel for channel in network.channels if channel in reached]),
    )


def _hierarchy(module: Module, top: Function) -> Network:
    """A proc with proc-scoped channels, and all that it instantiates, parents first."""
    scope = proc_of(top).scope
    assert scope
    instances: list[Instance] = []
    channels = list(scope.interface)
    instance_names, channel_names = Namespace(()), Namespace(c.name for c in channels)
    pending: list[tuple[Function, str, Sequence[Channel]]] = [(top, "", scope.interface)]
    while pending:
        proc, path, given = pending.pop()
        scope = proc_of(proc).scope
        assert scope
        own = [replace(c, name=channel_names.claim(path + c.name)) for c in scope.channels]
        names = [channel.name for channel in (*scope.interface, *scope.channels)]
        bound = dict(zip(names, [*given, *own], strict=True))
        channels += own
        instances.append(Instance(instance_names.claim(path[:-2] or top.name), proc, bound))
        if len(instances) > MAX_INSTANCES:
            message = f"{top.name} is past the limit of {MAX_INSTANCES:,} proc instances"
            raise PlaitError(message, top.location)
        for child in reversed(scope.instantiations):
            handed = [bound[name] for name in child.channels]
            pending.append((module.functions[child.proc], f"{path}{child.name}__", handed))
    return Network(top.name, tuple(instances), tuple(channels))


def _check_ends(network: Network) -> None:
    owners: dict[tuple[Channel, str], Instance] = {}
    for instance in network.instances:
        for op, channel in instance.transfers():
            direction = bits.mnemonic(op.kind)
            if (owner := owners.setdefault((channel, direction), instance)) is not instance:
                message = f"both {owner.name} and {instance.name} {direction} on {channel.name}"
                raise PlaitError(f"{message}, but a channel joins one proc to one", op.location)
