"""Ops that combine many elements: reductions, products and sorting."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from plait.dialects import stablehlo as hlo
from plait.hardware.arrays.elementwise import add, multiply, promoted
from plait.hardware.arrays.unroller import Rule, Unroller, Wires, positions, wires_of
from plait.interp import evaluate_op
from plait.interp.views import padded, windows
from plait.ir import Op, OpDef, Value
from plait.ir.types import I64

T = TypeVar("T")


def _tree(combine: Callable[[T, T], T], items: Sequence[T]) -> T:
    """Combine neighbours, level by level."""
    while len(items) > 1:
        items = [functools.reduce(combine, items[i : i + 2]) for i in range(0, len(items), 2)]
    return items[0]


def _reduce_rows(unroller: Unroller, op: Op, operands: Sequence[Wires], rows: Wires) -> list[Wires]:
    """Each row lists the places that one result combines. Place -1 holds the initial value."""
    count, (body,) = len(op.results), op.regions
    promote = functools.partial(promoted, unroller.builder)
    operands = list(map(promote, operands, op.operands, op.results * 2))
    inputs = [
        np.append(x, start) for x, start in zip(operands[:count], operands[count:], strict=True)
    ]
    elements = list(zip(*inputs, strict=True))

    def combine(left: tuple[Value, ...], right: tuple[Value, ...]) -> tuple[Value, ...]:
        return tuple(unroller.call(body, *left, *right))

    totals = [_tree(combine, [elements[place] for place in (-1, *row)]) for row in rows]
    return [wires_of((total[i] for total in totals), r.shape) for i, r in enumerate(op.results)]


def _reduce(unroller: Unroller, op: Op, *operands: Wires) -> list[Wires]:
    dimensions, x = sorted(op["dimensions"]), operands[0]
    moved = np.moveaxis(positions(x), dimensions, range(-len(dimensions), 0))
    shape = op.results[0].tensor.size, math.prod(x.shape[d] for d in dimensions)
    unroller.spend(op, x.size)
    return _reduce_rows(unroller, op, operands, moved.reshape(shape))


def _reduce_window(unroller: Unroller, op: Op, *operands: Wires) -> list[Wires]:
    sizes = op["window_dimensions"]
    shape = op.results[0].tensor.size, math.prod(sizes)
    unroller.spend(op, math.prod(shape))
    places = padded(positions(operands[0]), -1, op["padding"], op["base_dilations"])
    by_window = windows(places, sizes, op["window_strides"], op["window_dilations"])
    return _reduce_rows(unroller, op, operands, by_window.reshape(shape))


def _product(unroller: Unroller, op: Op, *operands: Wires) -> list[Wires]:
    """A `dot_general` or a convolution, whose structure the interpreter reveals.

    Run with one operand zero but for a single 1, and the other holding its own places, it shows
    which element each result multiplies that one by.
    """
    b, inputs = unroller.builder, tuple(Value(v.tensor.with_element(I64)) for v in op.operands)
    on_places = Op(op.kind, inputs, [op.result.tensor.with_element(I64)], op.attributes)

    def run(*arrays: Wires) -> Wires:
        return np.ravel(evaluate_op(on_places, arrays)[0])

    unroller.spend(op, int(np.sum(run(*[np.ones(x.shape, np.int64) for x in operands]))))
    factors = [promoted(b, x, v, op.result) for x, v in zip(operands, op.operands, strict=True)]
    order = 1 if operands[0].size <= operands[1].size else -1
    probed, other = factors[::order]
    places, partners = positions(other) + 1, other.ravel()
    terms: list[list[Value]] = [[] for _ in range(op.result.tensor.size)]
    for place, factor in enumerate(probed.flat):
        probe = (positions(probed) == place).astype(np.int64)
        found = run(*(probe, places)[::order])
        for index in np.flatnonzero(found):
            terms[index].append(multiply(b, op, factor, partners[found[index] - 1]))
    zero = b.literal(0, op.result.tensor.element.bits)
    totals = (_tree(functools.partial(add, b, op), row or [zero]) for row in terms)
    return [wires_of(totals, op.result.shape)]


def _sort(unroller: Unroller, op: Op, *operands: Wires) -> list[Wires]:
    """A network that only ever swaps neighbours, and so is stable."""
    b, axis = unroller.builder, op["dimension"]
    state = np.stack([np.moveaxis(x, axis, -1) for x in operands], -1)
    extent = state.shape[-2]
    unroller.spend(op, state.size * extent)
    for place in np.ndindex(state.shape[:-2]):
        row = state[place]
        for i in (i for turn in range(extent) for i in range(turn % 2, extent - 1, 2)):
            pairs = list(zip(row[i + 1], row[i], strict=True))
            (swaps,) = unroller.call(op.regions[0], *[x for pair in pairs for x in pair])
            row[i] = [b.choose(swaps, later, earlier) for later, earlier in pairs]
            row[i + 1] = [b.choose(swaps, earlier, later) for later, earlier in pairs]
    return [np.moveaxis(state[..., i], -1, axis) for i in range(len(operands))]


RULES: dict[OpDef, Rule] = {
    hlo.REDUCE: _reduce,
    hlo.REDUCE_WINDOW: _reduce_window,
    hlo.DOT_GENERAL: _product,
    hlo.CONVOLUTION: _product,
    hlo.SORT: _sort,
}
