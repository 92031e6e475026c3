"""Compiles a device's program for the devices that are in this process."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from plait.dialects import sdy
from plait.dialects.stablehlo.device_groups import Leaders, Replication, leaders_by
from plait.distributed.spmd.grid import grid_of, layout_of
from plait.distributed.spmd.lowering import lower_collectives
from plait.distributed.spmd.report import Partition
from plait.distributed.spmd.scheduling import schedule_for_memory
from plait.driver.local import check_runnable, native_runner
from plait.driver.passes import run_pass
from plait.ir import Module, Type
from plait.runtime.devices import Devices, Shards, ShardsRunner
from plait.runtime.lockstep import interpret_on


def device_module(parts: Partition) -> Module:
    """A partitioned module as a back end takes it. Its last argument is the device's id."""
    module = run_pass("lower-collectives", lower_collectives, parts.module, devices=parts.devices)
    return run_pass("schedule-for-memory", schedule_for_memory, module)


def compile_for_devices(
    parts: Partition, devices: Devices, backend: str, donated: frozenset[int] = frozenset()
) -> ShardsRunner:
    """Compile a partitioned module that has only tensors. It may overwrite `donated` arguments."""
    module = device_module(parts)
    check_runnable(module)
    run: ShardsRunner
    if backend == "interpreter":
        run = partial(interpret_on, devices, module)
    else:
        run = _compiled(module, replication_of(parts, devices), backend, donated)
    ids = {device: np.array(device, np.uint32) for device in devices.local}

    def run_or_give_up(arguments: Sequence[Shards]) -> list[Shards]:
        try:
            return run([*arguments, ids])
        except BaseException:
            devices.give_up()  # Other ranks may be waiting in a collective.
            raise

    return run_or_give_up


def replication_of(parts: Partition, devices: Devices) -> Replication:
    """Which of the devices here hold the same tile of each argument and result."""

    def leaders(sharding: sdy.Sharding, type: Type) -> Leaders:
        tiles = grid_of(sharding.mesh).tiles(layout_of(sharding, type).digits)
        return leaders_by(tiles[devices.local].tolist())

    type = parts.module.entry().type
    arguments = (*map(leaders, parts.arguments, type.arguments), leaders_by(devices.local))
    results = tuple(map(leaders, parts.results, type.results))
    return Replication(devices.count, devices.ranks, devices.local, arguments, results)


def _compiled(
    module: Module, replication: Replication, backend: str, donated: frozenset[int]
) -> ShardsRunner:
    local, given = replication.local, _tiles(replication.arguments)
    overwritten = frozenset(n for n, (argument, _) in enumerate(given) if argument in donated)
    run = native_runner(module, backend, overwritten, replication)
    positions = {tile: n for n, tile in enumerate(_tiles(replication.results))}
    results = [
        [positions[result, leader] for leader in leaders]
        for result, leaders in enumerate(replication.results)
    ]

    def run_on_shards(arguments: Sequence[Shards]) -> list[Shards]:
        made = run(tuple([arguments[argument][local[leader]] for argument, leader in given]))
        return [dict(zip(local, map(made.__getitem__, tiles), strict=True)) for tiles in results]

    return run_on_shards


def _tiles(tensors: Sequence[Leaders]) -> list[tuple[int, int]]:
    """The tensor's position and the leader, for each array that a process's program has of them."""
    return [(n, leader) for n, leaders in enumerate(tensors) for leader in dict.fromkeys(leaders)]
