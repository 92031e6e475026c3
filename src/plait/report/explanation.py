"""`explain`, and the object that it returns."""

from __future__ import annotations

import html
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from plait.driver.compiler import rooted_at
from plait.driver.runners import has_topology
from plait.errors import PlaitError, PlaitTypeError, PlaitValueError
from plait.frontend.tracing.jit import jit
from plait.ir import Module, TensorType, TupleType, Type
from plait.ir.types import element_of
from plait.numpy.data_types import dtype_of
from plait.opt.specialise import specialise
from plait.report import schema
from plait.report.gathering import gather
from plait.report.page import page

_NOTEBOOK_FRAME = '<iframe sandbox="allow-scripts" style="{}" srcdoc="{}"></iframe>'
_NOTEBOOK_STYLE = "width: 100%; height: 680px; border: 0"


class Explanation:
    """Print it for tables, or leave it as the value of a notebook's cell for the page."""

    def __init__(self, data: schema.Report) -> None:
        self.data = data

    def json(self) -> str:
        return json.dumps(self.data)

    def html(self) -> str:
        """One page that needs no other file and no network."""
        return page(self.data)

    def why(self, name: str) -> str:
        """Where the values with this name, or from this `FILE:LINE`, got their shardings."""
        from plait.report.terminal import as_text, value_stories

        return as_text(value_stories(self.data, name))

    def __str__(self) -> str:
        from plait.report.terminal import as_text, tables

        return as_text(tables(self.data))

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return _NOTEBOOK_FRAME.format(_NOTEBOOK_STYLE, html.escape(self.html()))


def explain(
    program: Any,
    /,
    *arguments: Any,
    entry: str | None = None,
    time: bool = False,
    stages: int | None = None,
) -> Explanation:
    """Say what compiling a function or a module decides, and why. The program is not run.

    Only the shapes, dtypes and shardings of the arguments matter, and a module needs them only if
    it has dynamic dimensions. `time` measures each kernel. `stages` explains it as hardware.
    """
    if isinstance(program, Module):
        module = program
    elif callable(program):
        module = (program if hasattr(program, "lower") else jit(program)).lower(*arguments)
        arguments = ()
    else:
        raise PlaitTypeError(f"expected a function or a plait.Module, not {type(program).__name__}")
    return Explanation(report_on(module, arguments, {}, entry, time, stages))


def report_on(
    module: Module,
    arguments: Sequence[Any],
    texts: Mapping[str, str],
    entry: str | None,
    time: bool,
    stages: int | None,
) -> schema.Report:
    """`texts` are the contents of source files, by name; any others are read from the disk."""
    module = rooted_at(module, entry)
    if module.syntax != "xls" and not has_topology(module):
        module = specialise(module, _argument_types(module, arguments))
    file = module.location.file if module.location else ""
    title = os.path.basename(file) or module.name.removeprefix("jit_") or module.entry().name
    return gather(module, title, texts, time, stages)


def _argument_types(module: Module, arguments: Sequence[Any]) -> list[Type]:
    function = module.entry()
    declared = function.type.arguments
    if not arguments:
        if not all(type.is_static for type in declared):
            message = f"@{function.name} has dynamic dimensions, so explain needs its arguments"
            raise PlaitValueError(message, function.location)
        return list(declared)
    if len(arguments) != len(declared):
        message = f"@{function.name} takes {len(declared)} arguments, not {len(arguments)}"
        raise PlaitTypeError(message, function.location)
    try:
        return list(map(_type_of, arguments, declared))
    except PlaitError as error:
        raise error.at(function.location) from None


def _type_of(argument: Any, declared: Type) -> Type:
    """An array's values are not read, since it may be lazy or only a stand-in."""
    if isinstance(declared, TupleType):
        if not isinstance(argument, (tuple, list)) or len(argument) != len(declared.members):
            raise PlaitTypeError(f"the argument for {declared} must be a tuple of that length")
        return TupleType(tuple(map(_type_of, argument, declared.members)))
    if not isinstance(declared, TensorType):
        return declared
    try:
        array = argument if hasattr(argument, "dtype") else np.asarray(argument)
    except ValueError as error:
        raise PlaitTypeError(f"the argument for {declared} is not an array: {error}") from None
    return replace(declared, shape=tuple(array.shape), element=element_of(dtype_of(array.dtype)))
