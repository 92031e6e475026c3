"""From a region to something that runs: its module, its back end and the cache of both."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Iterable
from functools import lru_cache
from operator import index
from typing import Any, NamedTuple

from plait.autodiff.markers import erase_markers
from plait.checks.failures import Reports, Site, settling
from plait.checks.ops import checks_in
from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.rounding import is_exact
from plait.driver.compiler import choose_backend
from plait.driver.executable import Runner
from plait.driver.families import Families, Family
from plait.driver.runners import build_runner
from plait.driver.shortcuts import Outcome, Shortcut
from plait.frontend.lazy.graphs import Key, joined_key, region_of, split_key
from plait.frontend.lazy.nodes import Spec
from plait.ir import Function, Module, Region, TensorType
from plait.recent import Recent

TINY = 4096  # Elements. NumPy is done with so few long before LLVM would be.
RUNS_BEFORE_COMPILING = 300  # By then interpreting has cost about as much as compiling will.
_GRAPHS_KEPT = 1024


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
    """The back end for a program of these arguments: the GPU if any is there, else the default."""
    return "cuda" if any(spec.on_gpu for spec in arguments) else choose_backend()


def _print(module: Module) -> str:
    from plait.text import print_mlir

    return print_mlir(module)


class _PreparedGraph(NamedTuple):
    """All that a graph's runner needs besides its module's numbers."""

    family: Family
    reports: Reports
    may_wait: bool  # Whether it may be interpreted: it is tiny, and compiling changes no bit.
    settles: bool  # Whether it must wait for a GPU's checks, as it has several results.


_families = Families()
_shortcuts = Recent[Hashable, Shortcut[_PreparedGraph]](_GRAPHS_KEPT)


class GraphRunner:
    """Runs the pending graphs that have one key. A tiny one is interpreted until it is hot."""

    __slots__ = ("_compile", "_interpret", "_runs", "run", "walks")

    def __init__(self, key: Key) -> None:
        named = os.environ.get("PLAIT_BACKEND")
        (family, reports, may_wait, settles), (numbers, bounds) = _prepare(key, named)
        reports = reports.with_bounds(bounds) if bounds else reports
        self._runs = 0
        self.walks = 0  # How often a walk has found its graph.
        runner = family.runner_if_cheap(numbers) if may_wait else family.runner(numbers)
        if runner is None:
            self._interpret = reports.raising(build_runner(family.module(numbers), "interpreter"))
            self._compile: Callable[[], Runner]
            self._compile = lambda: reports.raising(family.specialised(numbers))
            self.run: Runner = self._count_and_interpret
        else:
            run = reports.raising(runner)
            self.run = settling(run) if settles else run

    def _count_and_interpret(self, values: tuple[Any, ...]) -> tuple[Any, ...]:
        self._runs += 1
        if self._runs >= RUNS_BEFORE_COMPILING:
            self.run = self._compile()
        return self._interpret(values)


runner_for = lru_cache(_GRAPHS_KEPT)(GraphRunner)  # So PLAIT_BACKEND is read once for each key.


def forget_programs() -> None:
    """Drop every pending graph's program, so that the next evaluation starts afresh."""
    runner_for.cache_clear()
    _shortcuts.clear()
    _families.clear()


def _prepare(key: Key, named: str | None) -> Outcome[_PreparedGraph]:
    """The graph's family, its numbers and its checks' bounds. At a new length, by a formula.

    `named` is the back end that the environment names, if any.
    """
    templates, numbers = split_key(key)
    shortcut = _shortcuts.get(name := (templates, named)) or _shortcuts.put(name, Shortcut())
    numbers = list(map(index, numbers))  # A trace may evaluate an array whose shape is symbolic.

    def prepare(given: list[int]) -> Outcome[_PreparedGraph]:
        body = region_of(key if given is numbers else joined_key(templates, given))
        arguments = [entry for entry in key if type(entry) is Spec]
        (module, reports), backend = checked_module_of(body, arguments), backend_for(arguments)
        family, outline = _families.find(module, backend)
        is_free = backend == "cpu" and not named
        may_wait = is_free and _is_tiny(body) and all(map(is_exact, module.walk()))
        settles = backend == "cuda" and reports.results > 1
        return _PreparedGraph(family, reports, may_wait, settles), (outline, reports.bounds())

    return shortcut.find(numbers) or shortcut.learn(numbers, prepare)


def _is_tiny(body: Region) -> bool:
    """Whether every value is small, and no loop can multiply the work."""
    types = [*body.type.arguments, *(type for op in body.walk() for type in op.types)]
    return all(op.kind is not hlo.WHILE for op in body.walk()) and all(
        isinstance(type, TensorType) and type.size <= TINY for type in types
    )
