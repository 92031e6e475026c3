"""Runs passes by name.

A pass is a function from a module to a module. Its keyword-only parameters are its options
(`allow_sideways` is written `allow-sideways`), and the first line of its docstring describes it.
"""

from __future__ import annotations

import contextlib
import importlib
import inspect
import re
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from plait.errors import PlaitError, PlaitTypeError
from plait.ir import Module
from plait.opt.dumps import dump, is_dumping

Pass = Callable[..., Module]
Observer = Callable[[str, Module], None]  # Is given the name and the result of each pass.

# Each has a table, `PASSES`. They are searched in order, so that few need importing.
_HOMES = (
    "plait.opt.passes",
    "plait.distributed.sharding.passes",
    "plait.distributed.mpmd.passes",
    "plait.driver.autosharded",
)
_XLS_HOMES = ("plait.hardware.opt", *_HOMES)
_FOR_XLS = ("optimize", "select-lifting", "cse", "dce")
_REQUEST = re.compile(r"([\w-]+)(?:\{(.*)\}|=(.*))?", re.DOTALL)
_BOOLEANS = {"": True, "true": True, "1": True, "false": False, "0": False}
_observer: ContextVar[Observer | None] = ContextVar("observer", default=None)


def all_passes() -> Mapping[str, Pass]:
    return {n: run for home in _HOMES for n, run in importlib.import_module(home).PASSES.items()}


def options_of(run: Pass) -> dict[str, Any]:
    """A pass's options and their defaults."""
    parameters = inspect.signature(run).parameters.values()
    return {p.name.replace("_", "-"): p.default for p in parameters if p.kind is p.KEYWORD_ONLY}


def transform(module: Module, *passes: str) -> Module:
    """Run passes in order and give the new module. Each is `name` or `name{option=value ...}`."""
    require_module(module)
    homes = _XLS_HOMES if module.syntax == "xls" else _HOMES
    for name, run, options in [_resolve(request, homes) for request in passes]:
        if module.syntax == "xls" and name not in _FOR_XLS:
            message = f"{name} is for tensors, and is skipped; XLS IR takes {', '.join(_FOR_XLS)}"
            warnings.warn(message, stacklevel=2)
        else:
            module = run_pass(name, run, module, **options)
    return module


def require_module(module: object) -> None:
    if not isinstance(module, Module):
        raise PlaitTypeError(f"expected a plait.Module, not {type(module).__name__}")


def run_pass(name: str, run: Pass, module: Module, /, **options: Any) -> Module:
    """Run one pass. If PLAIT_DUMP names a folder, write the result and the time there."""
    start = time.perf_counter()
    module = run(module, **options)
    if observer := _observer.get():
        observer(name, module)
    if is_dumping():
        seconds = time.perf_counter() - start
        dump(name, "ir" if module.syntax == "xls" else "mlir", str(module), seconds)
    return module


@contextlib.contextmanager
def observing(observer: Observer) -> Iterator[None]:
    """Show `observer` each pass that this thread runs meanwhile."""
    token = _observer.set(observer)
    try:
        yield
    finally:
        _observer.reset(token)


def _resolve(request: str, homes: Sequence[str]) -> tuple[str, Pass, dict[str, Any]]:
    match = _REQUEST.fullmatch(request.strip()) if isinstance(request, str) else None
    if match is None:
        raise PlaitError(f"cannot read the pass {request!r}; write name or name{{option=value}}")
    name = match[1]
    for home in homes:
        if run := importlib.import_module(home).PASSES.get(name):
            return name, run, _read_options(name, options_of(run), match[2] or match[3] or "")
    import difflib

    close = difflib.get_close_matches(name, all_passes(), 1)
    hint = f"did you mean {close[0]!r}?" if close else "`plait opt --list-passes` lists them"
    raise PlaitError(f"there is no pass named {name!r}; {hint}")


def _read_options(name: str, defaults: Mapping[str, Any], text: str) -> dict[str, Any]:
    import shlex

    try:
        settings = [word.partition("=")[::2] for word in shlex.split(text)]
    except ValueError as error:
        raise PlaitError(f"{name}: cannot read the options {text!r}: {error}") from None
    options: dict[str, Any] = {}
    for option, value in settings:
        if option not in defaults:
            known = ", ".join(defaults) or "none"
            raise PlaitError(f"{name} has no option {option!r}; it has {known}")
        kind = str if defaults[option] is None else type(defaults[option])
        try:
            options[option.replace("-", "_")] = _BOOLEANS[value] if kind is bool else kind(value)
        except (KeyError, ValueError):
            raise PlaitError(f"{name}: {option} takes a {kind.__name__}, not {value!r}") from None
    return options
