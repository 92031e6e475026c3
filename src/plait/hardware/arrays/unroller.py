"""Runs a tensor program on arrays of wires, and so builds the circuit that it describes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.errors import Location, PlaitError
from plait.hardware.opt.builder import CircuitBuilder
from plait.hardware.opt.rules import SIMPLIFYING
from plait.ir import Op, OpDef, Region, TensorType, Type, Value
from plait.opt.rewrite import Rewriter

MAX_SIZE = 200_000  # Elements in one tensor, and steps in all.

Wires = NDArray[Any]  # For each element of a tensor, the `Value` on bits that holds it.
# Takes the unroller, the op and its operands, and gives each result.
Rule = Callable[..., Sequence[Wires]]


def wires_of(values: Iterable[Value], shape: Sequence[int] = ()) -> Wires:
    return np.fromiter(values, object).reshape(shape)


def positions(wires: Wires) -> NDArray[np.int64]:
    """Each element's place in `wires.flat`. An op that is run on these shows what it reads."""
    return np.arange(wires.size).reshape(wires.shape)


def check_type(type: Type, owner: str, location: Location | None) -> None:
    if not isinstance(type, TensorType) or type.element.is_inexact or not type.is_static:
        needed = "hardware needs integer and boolean tensors of fixed shape"
        raise PlaitError(f"{owner} has a {type}, and {needed}", location)
    if type.size > MAX_SIZE:
        limit = f"hardware's limit of {MAX_SIZE:,} elements"
        raise PlaitError(f"{owner} has a {type}, which is past {limit}", location)


class Unroller:
    """Equal elements are built once, and what is constant is folded."""

    def __init__(self, rules: Mapping[OpDef, Rule]) -> None:
        self.rules = rules
        self.builder = Rewriter(CircuitBuilder(), SIMPLIFYING).builder
        self.values: dict[Value, Wires] = {}
        self.steps = 0

    def run(self, region: Region, arguments: Iterable[Wires]) -> list[Wires]:
        self.values.update(zip(region.arguments, arguments, strict=True))
        for op in region.ops:
            self.builder.location = op.location
            if op.kind not in self.rules:
                raise PlaitError(f"{op.kind} cannot be turned into hardware", op.location)
            self.spend(op, 1)
            results = self.build(op, [self.values[v] for v in op.operands])
            self.values.update(zip(op.results, results, strict=True))
        return [self.values[result] for result in region.results]

    def build(self, op: Op, operands: Sequence[Wires]) -> Sequence[Wires]:
        return self.rules[op.kind](self, op, *operands)

    def call(self, region: Region, *arguments: Value) -> list[Value]:
        """Run a region whose arguments and results are scalars."""
        return [wires.item() for wires in self.run(region, [wires_of([a]) for a in arguments])]

    def spend(self, op: Op, steps: int) -> None:
        """Call before the work, so that a design that is too large is refused quickly."""
        self.steps += steps
        if self.steps > MAX_SIZE:
            message = f"{op.kind} takes the design past hardware's limit of {MAX_SIZE:,} operations"
            raise PlaitError(message, op.location)
