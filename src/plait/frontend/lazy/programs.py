"""From a region to something that runs: its module, its back end and the cache of both."""

from __future__ import annotations

import os
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from plait.autodiff.markers import erase_markers
from plait.checks.failures import Reports, Site, settling
from plait.checks.ops import checks_in
from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.rounding import is_exact
from plait.driver.compiler import choose_backend
from plait.driver.executable import Runner
from plait.driver.runners import build_runner
from plait.frontend.lazy.graphs import Key, region_of
from plait.frontend.lazy.nodes import Spec
from plait.ir import Function, Module, Region, TensorType

TINY = 4096  # Elements. NumPy is done with so few long before LLVM would be.
RUNS_BEFORE_COMPILING = 300  # By then interpreting has cost about as much as compiling will.


def module_of(body: Region, arguments: Iterable[Spec], name: str = "") -> Module:
    """The module whose `main` is `body`, and takes each argument sharded as it already is."""
    shardings = {i: {"sdy.sharding": s.sharding} for i, s in enumerate(arguments) if s.sharding}
    main = Function("main", erase_markers(body), "public", argument_attributes=shardings)
    return Module({"main": main}, name=name, printer=_print)


def checked_module_of(
    body: Region, arguments: Iterable[Spec], name: str = "", writes: Iterable[tuple[int, int]] = ()
) -> tuple[Module, Reports]:
    """As `module_of`, for a module that is to run. It makes the checks that `module_of` drops.

    `writes` is as `lower_checks` takes it.
    """
    body, count, sites = erase_markers(body, keep_checks=True), len(body.results), dict[Site, int]()
    if checks_in(body):
        from plait.checks.lowering import lower_checks

        body = lower_checks(body, sites, writes)
    return module_of(body, arguments, name), Reports(count, list(sites))


def backend_for(arguments: Iterable[Spec]) -> str:
    return "cuda" if any(spec.on_gpu for spec in arguments) else choose_backend()


def _print(module: Module) -> str:
    from plait.text import print_mlir

    return print_mlir(module)


class Program:
    """A pending graph's module and its runner.

    A tiny one is interpreted until it is hot, provided that compiling it will not change a bit.
    """

    __slots__ = ("_interpret", "_module", "_reports", "_runs", "run", "walks")

    def __init__(self, key: Key) -> None:
        body = region_of(key)
        arguments = [entry for entry in key if isinstance(entry, Spec)]
        self._module, self._reports = checked_module_of(body, arguments)
        backend = backend_for(arguments)
        self._runs = 0
        self.walks = 0  # How often a walk has found its graph.
        may_wait = _is_tiny(body) and all(map(is_exact, self._module.walk()))
        if os.environ.get("PLAIT_BACKEND") or backend != "cpu" or not may_wait:
            run = self._reports.raising(build_runner(self._module, backend))
            self.run: Runner = settling(run) if backend == "cuda" and len(body.results) > 1 else run
        else:
            self._interpret = self._reports.raising(build_runner(self._module, "interpreter"))
            self.run = self._count_and_interpret

    def _count_and_interpret(self, values: tuple[Any, ...]) -> tuple[Any, ...]:
        self._runs += 1
        if self._runs >= RUNS_BEFORE_COMPILING:
            self.run = self._reports.raising(build_runner(self._module, "cpu"))
        return self._interpret(values)


program_for = lru_cache(maxsize=1024)(Program)  # So PLAIT_BACKEND is read once for each key.


def _is_tiny(body: Region) -> bool:
    """Whether every value is small, and no loop can multiply the work."""
    types = [*body.type.arguments, *(type for op in body.walk() for type in op.types)]
    return all(op.kind is not hlo.WHILE for op in body.walk()) and all(
        isinstance(type, TensorType) and type.size <= TINY for type in types
    )
