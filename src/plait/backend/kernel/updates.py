"""Ops that are better written than read: kernels that run over a part and store into a whole.

The stores here number their buffers as the op's results. Fusion gives them the kernel's numbers.
"""

from __future__ import annotations

from collections.abc import Iterator

from plait.backend.kernel.combiners import combiner_of
from plait.backend.kernel.elements import clamped_starts, element_of, fold, start_vector
from plait.backend.kernel.nodes import (
    TRUE,
    Effect,
    Kernel,
    Node,
    Reduced,
    Store,
    all_of,
    convert,
    lookup,
    loops_over,
    within,
    write,
)
from plait.index import Index, linearise
from plait.index.extents import bound, settled
from plait.ir import Op
from plait.ir.types import I32, I64, U32, U64


def slice_update(op: Op) -> Kernel:
    """The kernel that writes the update of a `dynamic_update_slice` into its place."""
    x, update, *starts = op.operands
    loops, at = loops_over(update.shape)
    outer = list(map(Index.__add__, at, clamped_starts(starts, x, update)))
    return Kernel(loops, (write(0, linearise(outer, x.shape), element_of(update, at)),))


def concatenated_parts(op: Op) -> Iterator[Kernel]:
    """A kernel for each operand, which writes it into its place."""
    d, start = op["dimension"], 0
    for part in op.operands:
        loops, at = loops_over(part.shape)
        address = linearise((*at[:d], at[d] + start, *at[d + 1 :]), op.result.shape)
        yield Kernel(loops, (write(0, address, element_of(part, at)),))
        start += part.shape[d]


def scatter(op: Op) -> Kernel:
    """The kernel that applies the updates.

    Updates that may collide run in order. A window that does not fit is skipped whole.
    """
    count = len(op.results)
    shape, starts, updates = op.results[0].shape, op.operands[count], op.operands[count + 1 :]
    vector_dimension, window_dimensions = op["index_vector_dim"], op["update_window_dims"]
    loops, at = loops_over(updates[0].shape)
    batch = [index for d, index in enumerate(at) if d not in window_dimensions]

    dropped = op["inserted_window_dims"] + op["input_batching_dims"]
    window = dict(
        zip([d for d in range(len(shape)) if d not in dropped], window_dimensions, strict=True)
    )
    outer = [at[window[d]] if d in window else Index() for d in range(len(shape))]
    for d, paired in zip(
        op["input_batching_dims"], op["scatter_indices_batching_dims"], strict=True
    ):
        outer[d] = batch[paired - (paired > vector_dimension)]
    # Two updates can only meet if they agree along the dimensions that no index moves.
    moved = op["scatter_dims_to_operand_dims"]
    apart = [index for d, index in enumerate(outer) if d not in moved]

    fits = []
    for n, d in enumerate(moved):
        start = start_vector(starts, vector_dimension, batch, n)
        places = shape[d] - (updates[0].shape[window[d]] if d in window else 1) + 1
        start, below = _with_one_bound(start, places)
        fits.append(within(lookup(start, below, places, d), places))
        outer[d] += lookup(start, 0, places - 1, d)

    values = [
        convert(element_of(u, at), r.tensor.element)
        for u, r in zip(updates, op.results, strict=True)
    ]
    store = Store(
        tuple(range(count)),
        linearise(outer, shape),
        tuple(values),
        all_of(fits),
        Effect.COMBINE,
        combiner_of(op.regions[0]),
    )
    may_meet = frozenset(loops).difference(*[index.variables for index in apart])
    return Kernel(
        loops, (store,), may_meet if any(index.variables for index in batch) else frozenset()
    )


def _with_one_bound(start: Node, places: int) -> tuple[Node, int]:
    """The start and its least value. Read as unsigned, a negative one is simply too large."""
    is_wide_enough = start.element in (I32, I64) and bound(places) < 1 << (start.element.bits - 1)
    if is_wide_enough and start.variables:  # A constant is better left for `lookup` to fold.
        return convert(start, U32 if start.element is I32 else U64), 0
    return start, -1


def scanned_dimension(op: Op) -> int | None:
    """The dimension along which a `reduce_window` is a running total, forwards or backwards."""
    shape = op.operands[0].shape
    wide = [d for d, extent in enumerate(op["window_dimensions"]) if extent != 1]
    steps = {*op["window_strides"], *op["base_dilations"], *op["window_dilations"]}
    if len(wide) != 1 or steps != {1} or op.results[0].shape != shape:
        return None
    (d,) = wide
    unpadded = all(pair == (0, 0) for other, pair in enumerate(op["padding"]) if other != d)
    if not unpadded or 0 not in op["padding"][d]:
        return None
    # Where a fixed window happens to span the axis, the static program sums in a scan's order.
    excess = op["window_dimensions"][d] - shape[d]
    return None if settled(excess) or excess != 0 else d


def running_total(op: Op, dimension: int) -> Kernel:
    """The kernel that stores a fold along the dimension after each of its steps."""
    shape = op.operands[0].shape
    loops, at = loops_over(shape)
    (along,) = at[dimension].variables
    if op["padding"][dimension][0] == 0:
        at = (*at[:dimension], at[dimension] * -1 + along.high, *at[dimension + 1 :])
    reduce = fold(op, (along,), at)
    results = tuple(range(len(op.results)))
    values = tuple([Reduced(reduce, number) for number in results])
    store = Store(results, linearise(at, shape), values, TRUE, Effect.SCAN, None)
    return Kernel(tuple([v for v in loops if v is not along]), (store,))
