"""`select_and_scatter`, the gradient of max pooling.

First each window finds the position of its winner. Then, where windows are small, each element
looks at the few windows that cover it, which fuses and needs no scatter.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.index import ceil_div
from plait.ir import Op, Region, TensorType, Value
from plait.ir.types import I32, I64
from plait.opt.expand.regions import apply_to_elements

MAX_UNROLLED_WINDOW = 32
_NOWHERE = -1  # The position of padding.


class _Candidate(NamedTuple):
    value: Value
    position: Value


def select_and_scatter(b: TensorBuilder, op: Op) -> Value:
    x, result = op.operands[0], op.result.tensor
    source, initial = (b.convert(v, result.element) for v in op.operands[1:])
    total = b.broadcast(initial, result.shape, ())
    if not (x.tensor.size and source.tensor.size):
        return total
    if math.prod(op["window_dimensions"]) > MAX_UNROLLED_WINDOW:
        everything = _Candidate(x, _positions(b, x.shape, range(result.rank)))
        return _scatter(b, op.regions[1], total, _reduced_winners(b, op, everything), source)
    steps = list(zip(op["window_dimensions"], op["window_strides"], strict=True))
    positions = _positions(b, x.shape, [d for d, step in enumerate(steps) if step != (1, 1)])
    winners = _unrolled_winners(b, op, _Candidate(x, positions))
    reach = [ceil_div(window, stride) for window, stride in steps]
    for back in itertools.product(*(reversed(range(n)) for n in reach)):
        won = b.compare("EQ", _covering(b, op, winners, back, _NOWHERE), positions)
        updated = apply_to_elements(b, op.regions[1], [total, _covering(b, op, source, back, 0)])
        total = b.select(won, updated, total)
    return total


def _positions(b: TensorBuilder, shape: tuple[int, ...], dimensions: Sequence[int]) -> Value:
    """Each element's row-major index within the given dimensions."""
    type = TensorType(shape, I32 if math.prod(shape) < 2**31 else I64)
    position = b.full(type, 0)
    for d in dimensions:
        position = b.add(b.multiply(position, shape[d]), b.iota(type, d))
    return position


def _choose(b: TensorBuilder, condition: Value, yes: _Candidate, no: _Candidate) -> _Candidate:
    return _Candidate(*(b.select(condition, *pair) for pair in zip(yes, no, strict=True)))


def _winner(b: TensorBuilder, op: Op, earlier: _Candidate, later: _Candidate) -> _Candidate:
    stays = apply_to_elements(b, op.regions[0], [earlier.value, later.value])
    if any(map(any, op["padding"])) or not stays.shape:  # A reduction starts from nowhere, too.
        stays = b.binary(hlo.OR, stays, b.compare("EQ", later.position, _NOWHERE))
        stays = b.binary(hlo.AND, stays, b.compare("NE", earlier.position, _NOWHERE))
    return _choose(b, stays, earlier, later)


def _fillers(b: TensorBuilder, like: _Candidate) -> _Candidate:
    value, position = (v.tensor.element for v in like)
    return _Candidate(b.scalar(0, value), b.scalar(_NOWHERE, position))


def _unrolled_winners(b: TensorBuilder, op: Op, elements: _Candidate) -> Value:
    low, high = [pair[0] for pair in op["padding"]], [pair[1] for pair in op["padding"]]
    padded = [b.pad(*pair, low, high) for pair in zip(elements, _fillers(b, elements), strict=True)]
    counts, strides = op.operands[1].shape, op["window_strides"]

    def in_each_window(offset: tuple[int, ...]) -> _Candidate:
        limits = [i + (n - 1) * s + 1 for i, n, s in zip(offset, counts, strides, strict=True)]
        return _Candidate(*(b.slice(v, offset, limits, strides) for v in padded))

    candidates = map(in_each_window, itertools.product(*map(range, op["window_dimensions"])))
    return functools.reduce(functools.partial(_winner, b, op), candidates).position


def _covering(b: TensorBuilder, op: Op, x: Value, back: tuple[int, ...], missing: int) -> Value:
    """For each element, `x` at the window that lies `back` before the last one to start by it."""
    strides, filler = op["window_strides"], b.scalar(missing, x.tensor.element)
    x = b.pad(x, filler, back, [0] * len(back))
    pairs = list(zip(x.shape, strides, strict=True))
    x = b.broadcast(x, itertools.chain(*pairs), range(0, 2 * len(pairs), 2))
    x = b.reshape(x, map(math.prod, pairs))
    low = [-pair[0] for pair in op["padding"]]
    high = [n - have - start for n, have, start in zip(op.result.shape, x.shape, low, strict=True)]
    return b.pad(x, filler, low, high)


def _reduced_winners(b: TensorBuilder, op: Op, elements: _Candidate) -> Value:
    def combine(*pairs: Value) -> _Candidate:
        # A reduction may meet its operands in any order, but `select` wants the earlier first.
        one, other = _Candidate(*pairs[:2]), _Candidate(*pairs[2:])
        in_order = b.compare("LT", one.position, other.position)
        return _winner(b, op, _choose(b, in_order, one, other), _choose(b, in_order, other, one))

    initial, ones = _fillers(b, elements), (1,) * op.result.tensor.rank
    window = {name: op[name] for name in ("window_dimensions", "window_strides", "padding")}
    window |= {"base_dilations": ones, "window_dilations": ones}
    body = b.region([v.type for v in initial] * 2, combine)
    return b.create(hlo.REDUCE_WINDOW, [*elements, *initial], window, [body])[1]


def _scatter(
    b: TensorBuilder, body: Region, total: Value, positions: Value, source: Value
) -> Value:
    """An update for `_NOWHERE` is out of bounds, and so is skipped."""
    attributes = {
        "update_window_dims": (),
        "inserted_window_dims": (0,),
        "input_batching_dims": (),
        "scatter_indices_batching_dims": (),
        "scatter_dims_to_operand_dims": (0,),
        "index_vector_dim": positions.tensor.rank,
    }
    operands = [b.reshape(total, [total.tensor.size]), positions, source]
    return b.reshape(b.create(hlo.SCATTER, operands, attributes, [body])[0], total.shape)
