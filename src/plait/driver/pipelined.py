"""The route of a module with a topology: cut it into fragments, compile each, and run them all."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace

from plait.dialects import mpmd, sdy
from plait.distributed.mpmd.export import boundary_attributes, require_tensors
from plait.distributed.mpmd.fragments import call_signature, describe, reordered
from plait.distributed.mpmd.passes import PIPELINES
from plait.distributed.mpmd.propagation import check_tilings
from plait.distributed.mpmd.timeline import simulate
from plait.distributed.spmd.program import all_shardings, home_mesh
from plait.driver.devices import compile_for_devices
from plait.driver.executable import Runner
from plait.driver.local import local_runner
from plait.driver.passes import run_pass
from plait.driver.sharded import is_one_devices_work, partition_with_report
from plait.errors import PlaitError
from plait.ir import Function, Module, Op
from plait.opt.dead_code import remove_dead_functions
from plait.runtime.devices import Array, Devices, Shards, ShardsRunner
from plait.runtime.mpi_errands import program_digest
from plait.runtime.pipeline import Pipeline, sites_of


def lowered(module: Module) -> Module:
    """The module after Shardy's four pipelines, unless it has been through them already."""
    if not _is_lowered(module.entry()):
        for name, run in PIPELINES.items():
            module = run_pass(name, run, module)
    function = module.entry()
    try:
        _check_signature(function)
        check_tilings(function)
    except PlaitError as error:
        raise error.at(function.location) from None
    return module


def _is_lowered(function: Function) -> bool:
    body = function.body
    return all(op.kind in (mpmd.FRAGMENT_CALL, mpmd.TRANSFER) for op in body.ops) and all(
        isinstance(value.type, mpmd.MeshTensorType) for value in body.arguments
    )


def pipelined_runner(module: Module, backend: str, kept: frozenset[int] = frozenset()) -> Runner:
    """Compile a module that has a topology. See `Pipeline` on `kept`."""
    module = lowered(module)
    function = module.entry()
    try:
        sites = sites_of(mpmd.topology_of(function))
    except PlaitError as error:
        raise error.at(function.location) from None
    # A rank that has several meshes takes their fragments in the order that they would start.
    body = reordered(function.body, simulate(module).fragments())
    return Pipeline(body, sites, _Compiler(module, backend), program_digest(module), kept)


def _check_signature(function: Function) -> None:
    for type in function.type.arguments + function.type.results:
        if not isinstance(type, mpmd.MeshTensorType) or not type.tensor.is_static:
            raise PlaitError(f"a pipeline takes and gives tensors of known shape, not {type.plain}")


class _Compiler:
    """Compiles each function once, however many fragments call it. A rank asks only for its own."""

    def __init__(self, module: Module, backend: str) -> None:
        self._module, self._backend = module, backend
        self._runners: dict[Hashable, ShardsRunner] = {}
        self._local_runners: dict[Hashable, Runner] = {}  # Unlike those, these serve any mesh.

    def __call__(self, call: Op, devices: Devices, donated: frozenset[int]) -> ShardsRunner:
        key = call_signature(call), donated
        if key not in self._runners:
            self._runners[key] = self._compile(call, devices, donated)
        return self._runners[key]

    def _compile(self, call: Op, devices: Devices, donated: frozenset[int]) -> ShardsRunner:
        module = fragment_module(self._module, call)
        if _is_sharded(module):
            parts = partition_with_report(module)
            if is_one_devices_work(parts):
                return _replicated(local_runner(parts.module, self._backend, donated), devices)
            _check_devices(call, parts.devices, devices.count)
            return compile_for_devices(parts, devices, self._backend, donated)
        key = call["function"], donated
        if key not in self._local_runners:
            self._local_runners[key] = local_runner(module, self._backend, donated)
        return _replicated(self._local_runners[key], devices)


def fragment_module(module: Module, call: Op) -> Module:
    """The module whose entry is what a fragment call runs."""
    require_tensors(call)
    alone = _alone(module, call, None)
    # Every operand and result needs a sharding, or propagation would choose another.
    return _alone(module, call, home_mesh(alone)) if _is_sharded(alone) else alone


def _alone(module: Module, call: Op, mesh: sdy.Mesh | None) -> Module:
    entry = replace(
        module.functions[call["function"].name],
        visibility="public",
        argument_attributes=boundary_attributes(call.operands, mesh),
        result_attributes=boundary_attributes(call.results, mesh),
    )
    others = [replace(f, visibility="private") for f in module.functions.values()]
    alone = replace(module.with_functions([*others, entry]), default_entry=entry.name)
    return remove_dead_functions(alone)


def _is_sharded(module: Module) -> bool:
    return any(all_shardings(module)) or any(op.kind.name in sdy.OPS for op in module.walk())


def _check_devices(call: Op, used: int, available: int) -> None:
    if used != available:
        message = f"{describe(call)} is sharded over {used} devices, but that mesh has {available}"
        raise PlaitError(message, call.location)


def _replicated(runner: Runner, devices: Devices) -> ShardsRunner:
    """A runner for a fragment with nothing sharded: one run serves all a mesh's local devices."""

    def run(operands: Sequence[Shards]) -> list[Shards]:
        results: Sequence[Array] = runner(tuple([shards[devices.local[0]] for shards in operands]))
        return [dict.fromkeys(devices.local, result) for result in results]

    return run
