"""From a region to something that runs: its module, its back end and the cache of both."""

from __future__ import annotations

import os
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from plait.autodiff.markers import erase_markers
from plait.dialects import stablehlo as hlo
from plait.driver.compiler import build_runner, choose_backend
from plait.driver.executable import Runner
from plait.ir import Function, Module, Region, TensorType
from plait.lazy.graphs import Key, region_of
from plait.lazy.nodes import Spec

TINY = 4096  # Elements. NumPy is done with so few long before LLVM would be.
RUNS_BEFORE_COMPILING = 300  # By then interpreting has cost about as much as compiling will.


def module_of(body: Region, arguments: Iterable[Spec], name: str = "") -> Module:
    """The module whose `main` is `body`, and takes each argument sharded as it already is."""
    shardings = {i: {"sdy.sharding": s.sharding} for i, s in enumerate(arguments) if s.sharding}
    main = Function("main", erase_markers(body), "public", argument_attributes=shardings)
    return Module({"main": main}, name=name, printer=_print)


def _print(module: Module) -> str:
    from plait.text import print_mlir

    return print_mlir(module)


@lru_cache(maxsize=1024)
def program_for(key: Key) -> Runner:
    """The program of a pending graph. PLAIT_BACKEND is read here, when it is first needed."""
    body = region_of(key)
    module = module_of(body, [entry for entry in key if isinstance(entry, Spec)])
    if os.environ.get("PLAIT_BACKEND") or not _is_tiny(body):
        return build_runner(module, choose_backend())
    return _interpreted_until_hot(module)


def _is_tiny(body: Region) -> bool:
    """Whether every value is small, and no loop can multiply the work."""
    types = [*body.type.arguments, *(type for op in body.walk() for type in op.types)]
    return all(op.kind is not hlo.WHILE for op in body.walk()) and all(
        isinstance(type, TensorType) and type.size <= TINY for type in types
    )


def _interpreted_until_hot(module: Module) -> Runner:
    runner, runs = build_runner(module, "interpreter"), 0

    def run(values: tuple[Any, ...]) -> tuple[Any, ...]:
        nonlocal runner, runs
        runs += 1
        if runs == RUNS_BEFORE_COMPILING:
            runner = build_runner(module, "cpu")
        return runner(values)

    return run
