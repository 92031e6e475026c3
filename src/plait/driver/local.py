"""Compiles a module for one device."""

from __future__ import annotations

from plait.driver.executable import Runner
from plait.ir import Module


def local_runner(module: Module, backend: str, donated: frozenset[int] = frozenset()) -> Runner:
    from plait.interp import interpret

    return lambda arguments: interpret(module, module.entry(), arguments)
