"""Sees a kernel as a matrix product with an epilogue.

Nothing here knows of `dot_general` or `convolution`. A loop that only one factor depends on is a
row or a column, any other is a batch, and the factors' own indices do the rest.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

from plait.backend.codegen.analysis import slope, varying
from plait.backend.codegen.target import Target
from plait.backend.kernel.loops import merge_last_loops, trips
from plait.backend.kernel.nodes import TRUE, Kernel, Load, Loops, Node, Reduce
from plait.index import Var, ceil_div

MOST_BLOCK_ROWS = 512  # That share one packing of a panel.
_FEWEST_COLUMNS = 8
_FEWEST_TRANSPOSED_ROWS = 4  # With fewer, columns that are not the result's last loop never pay.

# Cycles for one vector: to move it, by how its elements lie,
_COPY, _COPY_IN_RUNS, _TURN, _GATHER, _SCATTER = 3.0, 9.0, 8.0, 20.0, 60.0
# and to multiply it. The loads and the loop are shared by a tile, of at most so many of each.
_MULTIPLY, _LOAD_LEFT, _LOAD_RIGHT, _START_LOOP = 0.6, 0.25, 0.5, 0.5
_USUAL_VECTORS, _USUAL_ROWS = 4, 6


class Sides(NamedTuple):
    product: Reduce
    rows: Loops
    columns: Loops
    right_side: int  # Which of the two factors depends on the columns.
    lanes: int

    @property
    def left(self) -> Node:
        return self.product.inputs[0].operands[1 - self.right_side]

    @property
    def right(self) -> Node:
        return self.product.inputs[0].operands[self.right_side]


def sides_of(kernel: Kernel, target: Target) -> Sides | None:
    """The cheapest way to see the kernel as a product. Its columns will fill the lanes."""
    reduces = [node for node in kernel.nodes() if isinstance(node, Reduce)]
    if len(reduces) != 1 or not reduces[0].is_product or kernel.ordered:
        return None
    (product,), loops = reduces, kernel.loops
    lanes = target.vector_bytes // product.element.dtype.itemsize
    first, second = (factor.variables for factor in product.inputs[0].operands)
    own = [tuple([v for v in loops if v in ours]) for ours in (first - second, second - first)]
    options = []
    for position, side in itertools.product(reversed(range(len(loops))), (0, 1)):
        rows = own[1 - side]
        run = tuple(itertools.takewhile(own[side].__contains__, loops[position::-1]))[::-1]
        if position == len(loops) - 1 or trips(rows) >= _FEWEST_TRANSPOSED_ROWS:
            wide = [x for x in dict.fromkeys([run[-1:], run]) if trips(x) >= _FEWEST_COLUMNS]
            options += [Sides(product, rows, columns, side, lanes) for columns in wide]
    return min(options, key=lambda sides: _cost(kernel, sides), default=None)


def is_consecutive(factor: Node, variable: Var) -> bool:
    loads = [node for node in varying([factor], variable) if isinstance(node, Load)]
    return bool(loads) and all(x.guard is TRUE and slope(x.address, variable) == 1 for x in loads)


def _cost(kernel: Kernel, sides: Sides) -> float:
    """Cycles for each element of the result: multiplying, packing and storing."""
    rows, columns, summed = trips(sides.rows), trips(sides.columns), sides.product.loops
    vectors = ceil_div(columns, sides.lanes)
    inner_trips = merge_last_loops(sides.left, summed, kernel.loops)[1][-1].extent
    step = _MULTIPLY + _START_LOOP / inner_trips + _packing_cost(sides) / min(rows, MOST_BLOCK_ROWS)
    step += _LOAD_LEFT / min(vectors, _USUAL_VECTORS) + _LOAD_RIGHT / min(rows, _USUAL_ROWS)
    is_in_order = all(slope(store.address, sides.columns[-1]) in (0, 1) for store in kernel.stores)
    return (trips(summed) * step + (_COPY if is_in_order else _SCATTER)) * vectors / columns


def _packing_cost(sides: Sides) -> float:
    last = sides.product.loops[-1]
    if is_consecutive(sides.right, sides.columns[-1]):
        return _COPY if len(sides.columns) == 1 else _COPY_IN_RUNS
    if is_consecutive(sides.right, last) and 2 * last.extent >= sides.lanes:
        return _TURN * len(sides.columns)
    return _GATHER
