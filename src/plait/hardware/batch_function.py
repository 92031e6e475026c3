"""Runs a function on bits over a batch of inputs, on either back end."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from plait.dialects.bits.columns import columns
from plait.dialects.bits.layout import split
from plait.errors import CheckError, PlaitError, PlaitTypeError, PlaitValueError
from plait.hardware.batches import Array, Rows, checked_column, named_columns, nested, new_columns
from plait.interp.bits import interpret_bits
from plait.ir import Module, TupleType

_ROWS_PER_CALL = 1 << 16  # Python notices Ctrl-C between calls.
_KERNEL = ctypes.CFUNCTYPE(
    ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p
)


class BatchFunction:
    """Call it with a batch for each parameter. It gives a tuple that holds the batch of results."""

    def __init__(self, module: Module, backend: str) -> None:
        self.module, self.backend, self._function = module, backend, module.entry()
        self._inputs = TupleType(self._function.type.arguments)
        self._layout = columns(self._inputs)
        (self._output,) = self._function.type.results
        self._kernel = None if backend == "interpreter" else _Kernel(module)

    def __call__(self, *arguments: Any) -> tuple[Any, ...]:
        try:
            names, inputs = self._checked(arguments)
            outputs = self._run(inputs, len(inputs[0]) if inputs else 1, names)
        except PlaitError as error:
            raise error.at(self._function.location) from None
        return (nested(self._output, iter(outputs)),)

    def once(self, arguments: int) -> int:
        """One call, on values laid out as one integer."""
        inputs = new_columns(self._inputs, 1)
        Rows(self._inputs, inputs)[0] = arguments
        return Rows(self._output, self._run(inputs, 1, ()))[0]

    def _checked(self, arguments: Sequence[Any]) -> tuple[list[str], list[Array]]:
        parameters = self._function.body.arguments
        if len(arguments) != len(parameters):
            counts = f"{len(parameters)} arguments, not {len(arguments)}"
            raise PlaitTypeError(f"{self._function.name} takes {counts}")
        pairs = zip(arguments, parameters, strict=True)
        given = dict(item for a, p in pairs for item in named_columns(a, p.type, p.name))
        inputs = list(map(checked_column, given, given.values(), self._layout))
        if len({len(array) for array in inputs}) > 1:
            sizes = ", ".join(f"{n} has {len(a)}" for n, a in zip(given, inputs, strict=True))
            raise PlaitValueError(f"the batches differ in their number of rows: {sizes}")
        return list(given), inputs

    def _run(self, inputs: Sequence[Array], rows: int, names: Sequence[str]) -> list[Array]:
        outputs = new_columns(self._output, rows)
        if self._kernel is None:
            self._interpret(range(rows), inputs, outputs, names)
        elif suspects := self._kernel.run(inputs, outputs, rows):
            self._interpret(suspects, inputs, outputs, names)  # To say what went wrong.
            raise AssertionError("compiled code stopped where the interpreter does not")
        return outputs

    def _interpret(
        self,
        rows: Iterable[int],
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        names: Sequence[str],
    ) -> None:
        source, sink = Rows(self._inputs, inputs, names), Rows(self._output, outputs)
        for row in rows:
            try:
                arguments = split(source[row], self._inputs)
                sink[row] = interpret_bits(self.module, self._function, arguments)
            except CheckError as error:
                error.message += f" (in row {row})" if names else ""
                raise


class _Kernel:
    def __init__(self, module: Module) -> None:
        from plait.hardware.codegen import SYMBOL, batch_kernel
        from plait.runtime.machine_code import load

        text, self._lanes, self._scratch_bytes = batch_kernel(module)
        self._code = load(text, SYMBOL, optimise=True)
        self._call = _KERNEL(self._code.address)

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array], rows: int) -> range:
        """Fill the outputs. Gives some rows among which one failed, or none."""
        whole = rows - rows % self._lanes
        done = self._run_groups([*inputs, *outputs], whole)
        if done == whole < rows:  # Repeat the last row, to make up a whole group.
            picks = np.minimum(np.arange(whole, whole + self._lanes), rows - 1)
            spare = [array[picks] for array in outputs]
            if self._run_groups([*(array[picks] for array in inputs), *spare], self._lanes):
                done = rows
            for output, tail in zip(outputs, spare, strict=True):
                output[whole:] = tail[: rows - whole]
        return range(done, min(done + self._lanes, rows))

    def _run_groups(self, arrays: Sequence[Array], rows: int) -> int:
        table = (ctypes.c_void_p * len(arrays))(*[array.ctypes.data for array in arrays])
        scratch = np.empty(self._scratch_bytes, np.uint8)  # For this call: threads may share us.
        for start in range(0, rows, _ROWS_PER_CALL):
            stop = min(start + _ROWS_PER_CALL, rows)
            if (reached := self._call(table, start, stop, scratch.ctypes.data)) < stop:
                return int(reached)
        return rows
