"""Chooses the route for a static module: one device, a mesh or a pipeline."""

from __future__ import annotations

from plait.driver.executable import Runner
from plait.ir import Module


def build_runner(module: Module, backend: str, donated: frozenset[int] = frozenset()) -> Runner:
    """Compile the default entry, whose shapes are static. It may overwrite `donated` arguments."""
    if has_topology(module):
        from plait.driver.pipelined import pipelined_runner

        return pipelined_runner(module, backend)
    if mentions_a_mesh(module):
        from plait.driver.sharded import sharded_runner

        return sharded_runner(module, backend)
    from plait.driver.local import local_runner

    return local_runner(module, backend, donated)


def has_topology(module: Module) -> bool:
    """Whether its entry is a pipeline."""
    return "topology" in module.entry().attributes


def mentions_a_mesh(module: Module) -> bool:
    entry = module.entry()
    boundary = [*entry.argument_attributes.values(), *entry.result_attributes.values()]
    return (
        bool(module.symbols)
        or any("sdy.sharding" in attributes for attributes in boundary)
        or any(op.kind.name.startswith("sdy.") for op in module.walk())
    )
