"""`compile`: turns a module into a function of arrays, on the back end that is asked for."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from plait.driver.executable import Executable
from plait.driver.passes import require_module
from plait.driver.runners import build_runner
from plait.errors import PlaitValueError
from plait.ir import Module
from plait.opt.dead_code import remove_dead_functions

BACKENDS = ("cpu", "cuda", "interpreter")


def choose_backend(backend: str | None = None) -> str:
    chosen = backend or os.environ.get("PLAIT_BACKEND") or "cpu"
    if chosen not in BACKENDS:
        source = "the back end" if backend else "PLAIT_BACKEND"
        raise PlaitValueError(f"{source} must be one of {', '.join(BACKENDS)}, not {chosen!r}")
    return chosen


def compile(
    module: Module, backend: str | None = None, entry: str | None = None
) -> Callable[..., tuple[Any, ...]]:
    """Compile a module's entry function. The result takes NumPy arrays and gives a tuple.

    A function with dynamic dimensions is compiled when it is called, for ranges of lengths.
    """
    rooted, chosen = rooted_at(module, entry), choose_backend(backend)
    if module.syntax == "xls":
        from plait.hardware.batch_function import BatchFunction

        return BatchFunction(rooted, chosen)
    function = rooted.entry()

    from plait.opt.static_forms import has_dynamic_shapes

    types = function.type.arguments
    is_placed = any(type.plain is not type for type in types)
    if is_placed or (all(type.is_static for type in types) and not has_dynamic_shapes(rooted)):
        return Executable(function, lambda _: build_runner(rooted, chosen), chosen, lambda: rooted)
    from plait.driver.dynamic import DynamicExecutable

    return DynamicExecutable(rooted, chosen)


def rooted_at(module: Module, entry: str | None) -> Module:
    """The module with `entry` as its default entry and only the functions that it reaches."""
    require_module(module)
    entry = module.entry(entry).name
    if module.syntax == "xls":
        from plait.dialects.bits.procs import require_function

        require_function(module.functions[entry])
    functions = [
        replace(function, visibility="public" if name == entry else "private")
        for name, function in module.functions.items()
    ]
    return remove_dead_functions(replace(module.with_functions(functions), default_entry=entry))
