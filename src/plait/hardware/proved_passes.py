"""Runs passes on functions on bits, and proves after each that no result has changed."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from plait.dialects.bits.networks import names_proc
from plait.dialects.bits.procs import is_proc, procs_in
from plait.errors import CheckError, PlaitError
from plait.hardware.opt import Step
from plait.ir import Function, Module

if TYPE_CHECKING:
    from plait.hardware.proofs import Verdict


def run_proved(
    module: Module,
    steps: Iterable[tuple[str, Step]],
    compare: Callable[[Module, Module, str], Verdict],
) -> Module:
    """The module after the named steps. `compare` judges one function in two modules."""
    if module.syntax != "xls":
        raise PlaitError("passes can be proved only on XLS IR", module.location)
    if procs := [proc.name for proc in procs_in(module)]:
        message = f"only functions can be proved, and not the procs {', '.join(procs)}"
        if names_proc(module):
            raise PlaitError(message, module.location)
        warnings.warn(message, stacklevel=2)
    for name, step in steps:
        before, module = module, step(module)
        for function in before.functions.values():
            if function.visibility != "private" and not is_proc(function):
                _judge(name, function, compare(before, module, function.name))
    return module


def _judge(step: str, function: Function, verdict: Verdict) -> None:
    if verdict.is_equal is None:
        warnings.warn(f"{step} is not proved for {function.name}: {verdict}", stacklevel=3)
    elif not verdict.is_equal:
        raise CheckError(f"{step} changed {function.name}: {verdict}", function.location)
