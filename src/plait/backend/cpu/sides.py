"""Sees a kernel as a matrix product with an epilogue.

Nothing here knows of `dot_general` or `convolution`. A loop that only one factor depends on is a
row or a column, any other is a batch, and the factors' own indices do the rest.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import NamedTuple

from plait.backend.costs import CpuCostModel
from plait.backend.kernel.analysis import slope, varying
from plait.backend.kernel.loops import merge_last_loops, most_trips, trips
from plait.backend.kernel.nodes import TRUE, Kernel, Load, Loops, Node, Reduce
from plait.index import Var, ceil_div
from plait.index.extents import least, settled

MOST_BLOCK_ROWS = 512  # That share one packing of a panel. More would save next to nothing.
_FEWEST_COLUMNS = 8  # With fewer, most lanes would be idle, so an ordinary nest is quicker.
_FEWEST_TRANSPOSED_ROWS = 4  # With fewer, columns that are not the result's last loop never pay.
_USUAL_VECTORS, _USUAL_ROWS = 4, 6  # Of a tile, which is chosen only after the sides are.
_TILE_OVERHEAD = 1.2  # How many times as long as its arithmetic a usual tile takes.
_SCALAR_LOAD_SHARE = 1 / 3  # What a load of the left factor costs, beside a vector of the right.
_SEGMENT_COPIES = 3  # Columns from several loops are packed in segments, at so many copies' price.


class Sides(NamedTuple):
    """A kernel's loops as the rows and the columns of a product. Its other loops are batches."""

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


def sides_of(kernel: Kernel, costs: CpuCostModel) -> Sides | None:
    """The cheapest way to see the kernel as a product. Its columns will fill the lanes."""
    reduces = [node for node in kernel.nodes() if isinstance(node, Reduce)]
    if len(reduces) != 1 or not reduces[0].is_product or kernel.ordered:
        return None
    # Whether there are any sides decides how the sum is rounded, but not which are taken. So sides
    # that suit the least sizes spare the question.
    options = _options(kernel, reduces[0], costs, lambda loops: least(settled(trips(loops))))
    options = options or _options(kernel, reduces[0], costs, lambda loops: settled(trips(loops)))
    return min(options, key=lambda sides: _cost(kernel, sides, costs), default=None)


def _options(
    kernel: Kernel, product: Reduce, costs: CpuCostModel, count: Callable[[Loops], int]
) -> list[Sides]:
    """The sides that have enough rows and columns, if some loops have `count(loops)` trips."""
    loops, lanes = kernel.loops, costs.lanes(product.element)
    first, second = (factor.variables for factor in product.inputs[0].operands)
    own = [tuple([v for v in loops if v in ours]) for ours in (first - second, second - first)]
    options = []
    for position, side in itertools.product(reversed(range(len(loops))), (0, 1)):
        rows = own[1 - side]
        run = tuple(itertools.takewhile(own[side].__contains__, loops[position::-1]))[::-1]
        wide = [x for x in dict.fromkeys([run[-1:], run]) if count(x) >= _FEWEST_COLUMNS]
        if wide and (position == len(loops) - 1 or count(rows) >= _FEWEST_TRANSPOSED_ROWS):
            options += [Sides(product, rows, columns, side, lanes) for columns in wide]
    return options


def is_consecutive(factor: Node, variable: Var) -> bool:
    """Whether plain vector loads can read the factor along the loop."""
    loads = [node for node in varying([factor], variable) if isinstance(node, Load)]
    return bool(loads) and all(x.guard is TRUE and slope(x.address, variable) == 1 for x in loads)


def _cost(kernel: Kernel, sides: Sides, costs: CpuCostModel) -> float:
    """The cycles for each element of the result: multiplying, packing and storing."""
    rows, columns, summed = most_trips(sides.rows), most_trips(sides.columns), sides.product.loops
    vectors = ceil_div(columns, sides.lanes)
    inner_trips = merge_last_loops(sides.left, summed, kernel.loops)[1][-1].bound
    # Starting the inner loop takes as long as one more multiply-add.
    step = costs.multiply_add * (_TILE_OVERHEAD + 1 / inner_trips)
    loads = _SCALAR_LOAD_SHARE / min(vectors, _USUAL_VECTORS) + 1 / min(rows, _USUAL_ROWS)
    step += loads * costs.tile_load  # A tile shares each of them.
    step += _packing_cost(sides, costs) / min(rows, MOST_BLOCK_ROWS)
    is_in_order = all(slope(store.address, sides.columns[-1]) in (0, 1) for store in kernel.stores)
    storing = costs.load + costs.store if is_in_order else costs.tile_scatter
    return (most_trips(summed) * step + storing) * vectors / columns


def _packing_cost(sides: Sides, costs: CpuCostModel) -> float:
    """The cycles to put one vector of the right factor in a panel."""
    last, copy = sides.product.loops[-1], costs.load + costs.store
    if is_consecutive(sides.right, sides.columns[-1]):
        return copy if len(sides.columns) == 1 else copy * _SEGMENT_COPIES
    if is_consecutive(sides.right, last) and 2 * last.bound >= sides.lanes:
        return (copy + costs.transpose) * len(sides.columns)
    return copy + costs.gather_lane * sides.lanes
