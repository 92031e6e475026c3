"""Elaborates a package's procs into a flat network of instances and channels."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from plait.dialects import bits
from plait.dialects.bits.names import Namespace
from plait.dialects.bits.procs import Channel, global_channels, is_proc, proc_of, procs_in
from plait.errors import PlaitError
from plait.ir import Function, Module, Op
from plait.records import unique_record

# A few lines can instantiate exponentially many procs, each of which is then compiled or written.
MAX_INSTANCES = 10_000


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


@unique_record
class Network:
    """Instances have distinct names, and so have channels. Inputs and outputs keep their own."""

    name: str
    instances: tuple[Instance, ...]
    channels: tuple[Channel, ...]


def names_proc(module: Module, entry: str | None = None) -> bool:
    """Whether the entry, which by default is the package's top, is a proc."""
    if entry is None and module.default_entry not in module.functions:
        return 0 < len(procs_in(module)) == len(module.functions)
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
    """The proc named, else the top one, else the last: a proc follows those it instantiates."""
    procs = procs_in(module)
    if not procs:
        raise PlaitError("this needs procs, and the module has none", module.location)
    name = module.default_entry if entry is None else entry
    top = next((proc for proc in procs if proc.name == name), None)
    if top is None and entry is not None:
        names = ", ".join(proc.name for proc in procs)
        raise PlaitError(f"no proc is named {entry!r}; the package has {names}", module.location)
    return top or procs[-1]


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
