"""Calls an XLS function once, with arguments and a result that are written as XLS values."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from plait.dialects.bits import TRACE
from plait.dialects.bits.layout import join
from plait.dialects.bits.procs import require_function
from plait.errors import PlaitError, PlaitTypeError, PlaitValueError
from plait.hardware.batch_function import BatchFunction
from plait.interp.bits import interpret_bits
from plait.ir import Function, Module, TupleType
from plait.text.xls import format_trace, parse_value, value_text


class TextCall:
    """A function of a module, and checked arguments for it."""

    def __init__(self, module: Module, entry: str | None, texts: Sequence[str]) -> None:
        if module.syntax != "xls":
            raise PlaitError("this needs XLS IR, and was given MLIR", module.location)
        self.module, self.function = module, require_function(module.entry(entry))
        self.arguments = _parse_arguments(self.function, texts)

    def interpreted(self) -> str:
        result = interpret_bits(self.module, self.function, self.arguments)
        return value_text(result, *self.function.type.results)

    def run(self, compiled: BatchFunction) -> str:
        whole = join(self.arguments, TupleType(self.function.type.arguments))
        return value_text(compiled.once(whole), *self.function.type.results)

    def show_traces(self, show: Callable[[str], None]) -> None:
        """Show the message of each `trace` that fires. Only the interpreter runs them."""
        if any(op.kind is TRACE for op in self.module.walk()):
            interpret_bits(
                self.module, self.function, self.arguments, lambda *t: show(format_trace(*t))
            )


def _parse_arguments(function: Function, texts: Sequence[str]) -> list[int]:
    parameters, arguments = function.body.arguments, []
    if not isinstance(texts, (list, tuple)) or not all(isinstance(text, str) for text in texts):
        raise PlaitTypeError("the arguments must be a list of strings, such as ['bits[8]:42']")
    if len(texts) != len(parameters):
        message = f"{function.name} takes {len(parameters)} arguments, not {len(texts)}"
        raise PlaitTypeError(message, function.location)
    for text, parameter in zip(texts, parameters, strict=True):
        try:
            arguments.append(parse_value(text, parameter.type))
        except PlaitError as error:
            message = f"the argument for {parameter.name}: {error.message}"
            raise PlaitValueError(message, function.location) from None
    return arguments
