"""The route of a module with shardings: propagate, partition, and run on all the devices."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from itertools import compress
from typing import Any

import numpy as np

from plait.dialects import sdy
from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.device_groups import COLLECTIVES
from plait.distributed.spmd.grid import layout_of
from plait.distributed.spmd.program import partition_propagated, propagated
from plait.distributed.spmd.report import Partition
from plait.driver.devices import compile_for_devices
from plait.driver.executable import Runner
from plait.driver.local import check_runnable, local_runner, on_leaves, takes_only_tensors
from plait.driver.passes import require_module, run_pass
from plait.errors import PlaitError
from plait.ir import Function, Module, Region, TensorType, Type, Value
from plait.opt.tuples import flatten_tuples
from plait.runtime.cuda.arrays import DeviceArray
from plait.runtime.devices import Devices, Shards, ShardsRunner
from plait.runtime.mpi_devices import spread_devices
from plait.runtime.mpi_errands import elements_sample, program_digest
from plait.runtime.sharded_array import ShardedArray


def partition(module: Module) -> Module:
    """The program that each device runs: local shapes, StableHLO's collectives and no sdy ops."""
    require_module(module)
    if module.syntax != "mlir" or "topology" in module.entry().attributes:
        raise PlaitError("only a tensor program on one mesh can be partitioned", module.location)
    return partition_with_report(module).module


def partition_with_report(module: Module) -> Partition:
    """Propagate a module's shardings, and partition it."""
    parts = partition_propagated(run_pass("propagate", propagated, module))
    run_pass("partition", lambda _: parts.module, module)  # For PLAIT_DUMP.
    return parts


def sharded_runner(module: Module, backend: str) -> Runner:
    """Compile a module that names a mesh. The runner takes and gives split `ShardedArray`s."""
    if not takes_only_tensors(type := module.entry().type):
        check_runnable(module)
        return on_leaves(type, sharded_runner(flatten_tuples(module), backend))
    parts = partition_with_report(module)
    if is_one_devices_work(parts):
        run = local_runner(parts.module, backend)
        return lambda arguments: run(tuple(map(_gathered, arguments)))
    try:
        devices = spread_devices(parts.devices)
    except PlaitError as error:
        raise error.at(module.entry().location) from None
    return ShardedRunner(module, parts, devices, backend)


def is_one_devices_work(parts: Partition) -> bool:
    """Whether every device would do the same, so that one can run the program alone."""
    is_split = any(s.is_split or s.unreduced for s in parts.arguments + parts.results)
    kinds = {op.kind for op in parts.module.walk()}
    return not is_split and kinds.isdisjoint({hlo.PARTITION_ID, *COLLECTIVES})


def _gathered(argument: Any) -> Any:
    return np.asarray(argument) if isinstance(argument, ShardedArray) else argument


class ShardedRunner:
    """Lays out a call's arguments as the partitioned program wants them, and runs it."""

    def __init__(self, module: Module, parts: Partition, devices: Devices, backend: str) -> None:
        whole = module.entry()
        self._arguments = list(zip(whole.type.arguments, parts.arguments, strict=True))
        self._results = list(zip(whole.type.results, parts.results, strict=True))
        self._devices = devices
        self._backend = backend
        self._digest = program_digest(module)
        used = set(Region((), whole.body.ops, whole.body.results).captures())
        self._is_used = [argument in used for argument in whole.body.arguments]
        self._program = compile_for_devices(parts, devices, backend)

    def __call__(self, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        if len(self._devices.local) < self._devices.count:
            self._devices.roll_call(b"".join([self._digest, *self._identities(arguments)]))
        given = zip(arguments, self._arguments, strict=True)
        made = self._program([self._shards(argument, *wanted) for argument, wanted in given])
        results = zip(made, self._results, strict=True)
        return tuple([self._result(shards, *declared) for shards, declared in results])

    def _identities(self, arguments: tuple[Any, ...]) -> Iterator[bytes]:
        """What ranks compare: they must pass the same sharded arrays, and equal unsplit ones."""
        given = zip(arguments, self._arguments, strict=True)
        for argument, (_, sharding) in compress(given, self._is_used):
            if isinstance(argument, ShardedArray):
                yield f"{argument.serial},".encode()
            elif not sharding.is_split:
                yield elements_sample(argument)

    def _shards(self, argument: Any, type: Type, sharding: sdy.Sharding) -> Shards:
        if isinstance(argument, ShardedArray) and argument.devices.count == self._devices.count:
            if argument.lies_as(sharding):
                return argument.shards
            move = _resharder(argument.type, argument.sharding, sharding, self._backend)
            return move([argument.shards])[0]
        whole = _gathered(argument)
        if not isinstance(type, TensorType) or not layout_of(sharding, type).digits:
            return dict.fromkeys(self._devices.local, whole)
        if isinstance(whole, DeviceArray):  # It is cut where it is.
            move = _resharder(type, sdy.Sharding.unsplit(sharding.mesh, type), sharding, "cuda")
            everywhere: dict[int, Any] = dict.fromkeys(self._devices.local, whole)
            return move([everywhere])[0]
        read = np.asarray(whole).__getitem__
        return ShardedArray.build(type, sharding, self._devices, read).shards

    def _result(self, shards: Shards, type: Type, sharding: sdy.Sharding) -> Any:
        if isinstance(type, TensorType) and layout_of(sharding, type).digits:
            return ShardedArray(type, sharding, self._devices, shards).numbered()
        return shards[self._devices.local[0]]


@lru_cache(maxsize=256)
def _resharder(
    type: TensorType, source: sdy.Sharding, target: sdy.Sharding, backend: str
) -> ShardsRunner:
    """The program that takes an argument from where it lies to where a function wants it."""
    x = Value(type)
    before, after = ({0: {sdy.SHARDING: sharding}} for sharding in (source, target))
    move = Function("main", Region([x], [], [x]), "public", {}, before, after)
    parts = partition_propagated(Module({"main": move}))
    return compile_for_devices(parts, spread_devices(parts.devices), backend)
