"""Follows which values depend on some inputs: those that have a derivative, or are batched."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

from plait.autodiff.markers import STOP_GRADIENT
from plait.autodiff.rulebook import Flags, Values
from plait.dialects import stablehlo as hlo
from plait.ir import Builder, Op, Rebuilder, Region, TensorType, Value

T = TypeVar("T")

# Says whether a value can depend on anything, in the sense at hand.
Carrier = Callable[[Value], bool]


def is_differentiable(value: Value) -> bool:
    is_inexact = isinstance(value.type, TensorType) and value.type.element.is_inexact
    return is_inexact and not value.made_by(STOP_GRADIENT)


def is_batchable(value: Value) -> bool:
    return True


def inputs_of(op: Op) -> tuple[Value, ...]:
    """The operands, then once each the values that the regions capture."""
    if not op.regions:
        return op.operands
    return op.operands + tuple(dict.fromkeys(v for r in op.regions for v in r.captures()))


def closed_regions(op: Op) -> list[Region]:
    """The regions, each taking all of the op's captures after its own arguments."""
    captures = inputs_of(op)[len(op.operands) :]
    return [Region(r.arguments + captures, r.ops, r.results) for r in op.regions]


def call(builder: Builder, region: Region, arguments: Iterable[Value]) -> Values:
    """Build a copy of the region's ops, and give its results."""
    return Rebuilder(builder).inline(region, arguments)


def spread(values: Iterable[T], flags: Flags) -> list[T | None]:
    """The values in the places flagged, and None in the others. It undoes `compress`."""
    remaining = iter(values)
    return [next(remaining) if flag else None for flag in flags]


def either(first: Flags, second: Flags) -> list[bool]:
    return [a or b for a, b in zip(first, second, strict=True)]


def dependent_results(op: Op, inputs: Flags, carrier: Carrier) -> list[bool]:
    """Which of an op's results depend on the inputs flagged."""
    flags = [any(inputs)] * len(op.results)
    if op.kind is hlo.WHILE:
        flags = _through_loop(op, inputs, carrier)
    elif op.kind in (hlo.IF, hlo.CASE) and not inputs[0]:
        branches = [through_region(r, inputs[1:], carrier) for r in closed_regions(op)]
        flags = [any(column) for column in zip(*branches, strict=True)]
    return [flag and carrier(result) for flag, result in zip(flags, op.results, strict=True)]


def through_region(region: Region, arguments: Flags, carrier: Carrier) -> list[bool]:
    """Which of a closed region's results depend on the arguments flagged."""
    dependent = {v for v, flag in zip(region.arguments, arguments, strict=True) if flag}
    for op in region.ops:
        if any(inputs := [v in dependent for v in inputs_of(op)]):
            flags = dependent_results(op, inputs, carrier)
            dependent.update(v for v, flag in zip(op.results, flags, strict=True) if flag)
    return [result in dependent for result in region.results]


def _through_loop(op: Op, inputs: Flags, carrier: Carrier) -> list[bool]:
    condition, body = closed_regions(op)
    state, captures = list(inputs[: len(op.operands)]), list(inputs[len(op.operands) :])
    while (wider := either(state, through_region(body, state + captures, carrier))) != state:
        state = wider
    (trips_vary,) = through_region(condition, state + captures, carrier)
    return [flag or trips_vary for flag in state]
