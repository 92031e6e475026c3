"""What a trace has recorded, as a list of steps that is quick to compare and needs no IR."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.errors import Location
from plait.frontend.lazy.nodes import Spec, Template
from plait.ir import Dense, Region, Value
from plait.ir.symbolic import Symbolic, SymbolicDense
from plait.records import record

_NUMERIC = frozenset(map(np.dtype, [np.float32, np.float64, np.int32, np.int64]))


class Literal:
    """A constant on a tape. A scalar is a number, unless a Python number might lose its bits."""

    __slots__ = ("_value", "numbers", "template")

    def __init__(self, value: Dense) -> None:
        self._value = value
        self.template: Template = _ExactTemplate(value)
        self.numbers: Sequence[Any] = ()

    @staticmethod
    def of(array: NDArray[Any]) -> Literal:
        literal = Literal(Dense(array))
        if not array.shape and array.dtype in _NUMERIC and 0 < abs(number := array.item()) < np.inf:
            literal.template, literal.numbers = _ScalarTemplate(array.dtype), (number,)
        return literal

    def emit(self, builder: TensorBuilder, operands: Sequence[Value]) -> Value:
        return builder.apply(hlo.CONSTANT, value=self._value)


@record
class _ExactTemplate(Template):
    value: Dense

    def made(self, numbers: Iterator[int]) -> Literal:
        return Literal(self.value)


@record
class _ScalarTemplate(Template):
    dtype: np.dtype[Any]

    def made(self, numbers: Iterator[Any]) -> Literal:
        if isinstance(number := next(numbers), Symbolic):
            return Literal(SymbolicDense(number, self.dtype))
        return Literal(Dense(np.asarray(number, self.dtype)))


class Tape(NamedTuple):
    """A straight line of steps. Values are known by their places in it."""

    entries: tuple[Any, ...]  # An argument's spec, a `Literal`, or a node's origin.
    wiring: tuple[tuple[Location | None, tuple[int, ...]], ...]  # For each: its line and operands.
    results: tuple[int, ...]
    names: tuple[str, ...]  # Of the first arguments.

    def region(self) -> Region:
        builder, names = TensorBuilder(), chain(self.names, repeat(""))
        arguments, values = [], list[Any]()
        for entry, (builder.location, operands) in zip(self.entries, self.wiring, strict=True):
            if type(entry) is Spec:
                arguments.append(Value(entry.type, next(names)))
                values.append(arguments[-1])
            else:
                values.append(entry.emit(builder, [values[place] for place in operands]))
        return Region(arguments, builder.ops, [values[place] for place in self.results])
