"""A tensor as a function: for each op, the element of its result at an index.

A view only changes the index at which it asks its operand. Nothing is copied or altered to carry
a shape, so any stack of views over a shared value is right by construction.

An index may lie out of bounds, as it does under padding. The element is then arbitrary: some
`select` above discards it, and loads guard themselves.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from plait.backend.kernel.combiners import applied, is_pointwise, reduction_combiner
from plait.backend.kernel.nodes import (
    Apply,
    Element,
    Loops,
    Node,
    Position,
    Reduce,
    Reduced,
    all_of,
    constant,
    convert,
    lookup,
    loops_over,
    select,
    within,
)
from plait.dialects import stablehlo as hlo
from plait.dialects.lengths import EXTENT
from plait.dialects.stablehlo.rounding import PRODUCTS, summed_count
from plait.index import Index, Indices, Var, reshaped
from plait.index.extents import bound, is_multiple, settled
from plait.ir import Op, OpDef, Value
from plait.ir.types import BOOL, I64

_LEAST_MATRIX_WORK = 2048  # Multiplications, below which a product is an ordinary reduction.


def element_of(value: Value, indices: Iterable[Index]) -> Node:
    """The node that stands for `value[indices]`, until fusion defines it or loads it."""
    if 0 in value.shape:
        return constant(0, value.tensor.element)
    placed = [Index() if n == 1 else i for i, n in zip(indices, value.shape, strict=True)]
    return Element(value, tuple(placed))


def define(element: Element) -> Node:
    """An element in terms of the elements of its op's operands."""
    op = element.value.op
    assert op is not None
    if op.kind in _REDUCTIONS:
        reduce, number = _REDUCTIONS[op.kind](op, element.indices), op.results.index(element.value)
        return Reduced(reduce, number) if summed_count(op) != 0 else reduce.initial[number]
    return _DEFINITIONS.get(op.kind, _pointwise)(op, element.indices)


def has_definition(op: Op) -> bool:
    return op.kind in _DEFINITIONS or op.kind in _REDUCTIONS or is_pointwise(op)


def is_reduction(op: Op) -> bool:
    return op.kind in _REDUCTIONS


def _pointwise(op: Op, at: Indices) -> Node:
    # The condition of a select and the bounds of a clamp may be scalars.
    return applied(op, tuple([element_of(x, at if x.shape else ()) for x in op.operands]))


def _splat(op: Op, at: Indices) -> Node:
    return constant(op["value"].first, op.result.tensor.element)


def _iota(op: Op, at: Indices) -> Node:
    return Position(op.result.tensor.element, at[op["iota_dimension"]])


def _extent(op: Op, at: Indices) -> Node:
    return Position(I64, Index(op["value"]))


# Views


def _reshape(op: Op, at: Indices) -> Node:
    (x,) = op.operands
    return element_of(x, reshaped(at, op.result.shape, x.shape))


def _broadcast(op: Op, at: Indices) -> Node:
    return element_of(op.operands[0], [at[d] for d in op["broadcast_dimensions"]])


def _transpose(op: Op, at: Indices) -> Node:
    return element_of(op.operands[0], [at[op["permutation"].index(d)] for d in range(len(at))])


def _reverse(op: Op, at: Indices) -> Node:
    (x,) = op.operands
    flipped = op["dimensions"]
    return element_of(
        x, [i * -1 + (x.shape[d] - 1) if d in flipped else i for d, i in enumerate(at)]
    )


def _slice(op: Op, at: Indices) -> Node:
    steps = zip(at, op["start_indices"], op["strides"], strict=True)
    return element_of(op.operands[0], [i * stride + start for i, start, stride in steps])


def _pad(op: Op, at: Indices) -> Node:
    x, filler = op.operands
    conditions, inner = [], []
    for d, index in enumerate(at):
        shifted, step = index - op["edge_padding_low"][d], op["interior_padding"][d] + 1
        edges = op["edge_padding_low"][d], op["edge_padding_high"][d]
        if max(map(bound, edges)) > 0 or x.shape[d] == 0:
            conditions.append(within(shifted, (x.shape[d] - 1) * step + 1))
        conditions.append(within(shifted % step, 1))
        inner.append(shifted // step)
    return select(all_of(conditions), element_of(x, inner), element_of(filler, ()))


def _concatenate(op: Op, at: Indices) -> Node:
    d = op["dimension"]

    def read(value: Value, index: Index) -> Node:
        return element_of(value, (*at[:d], index, *at[d + 1 :]))

    if cycle := cycled_source(op):
        source, start = cycle
        return read(source, (at[d] + start) % source.shape[d])
    *parts, last = op.operands
    start = op.result.shape[d] - last.shape[d]
    node = read(last, at[d] - start)
    for part in reversed(parts):
        start -= part.shape[d]
        node = select(within(at[d] - start, part.shape[d]), read(part, at[d] - start), node)
    return node


def cycled_source(op: Op) -> tuple[Value, int] | None:
    """The value that a concatenation runs round and round, as a roll does, and where it starts."""
    d = op["dimension"]
    pieces = [_piece_along(part, d) for part in op.operands]
    source, first = pieces[0]
    position = first
    for part, (whole, start) in zip(op.operands, pieces, strict=True):
        if source.shape[d] == 0 or whole is not source:
            return None
        if not is_multiple(position - start, source.shape[d]):
            return None
        position += part.shape[d]
    return source, first


def _piece_along(value: Value, dimension: int) -> tuple[Value, int]:
    """What `value` is a slice of along one dimension, and where it starts there."""
    if (cut := value.made_by(hlo.SLICE)) and set(cut["strides"]) == {1}:
        (source,) = cut.operands
        if all(
            a == b
            for d, (a, b) in enumerate(zip(source.shape, value.shape, strict=True))
            if d != dimension
        ):
            return source, cut["start_indices"][dimension]
    return value, 0


# Indexing by values. A start is clamped, so that its whole slice lies inside the operand.


def clamped_starts(starts: Sequence[Value], whole: Value, part: Value) -> Indices:
    return tuple(
        lookup(_scalar(start), 0, whole.shape[d] - part.shape[d], d)
        for d, start in enumerate(starts)
    )


def _scalar(value: Value) -> Node:
    known = value.made_by(hlo.CONSTANT, EXTENT)
    return _DEFINITIONS[known.kind](known, ()) if known else element_of(value, ())


def _dynamic_slice(op: Op, at: Indices) -> Node:
    x, *starts = op.operands
    return element_of(x, map(Index.__add__, at, clamped_starts(starts, x, op.result)))


def _dynamic_update_slice(op: Op, at: Indices) -> Node:
    x, update, *starts = op.operands
    inner = list(map(Index.__sub__, at, clamped_starts(starts, x, update)))
    inside = all_of(map(within, inner, update.shape))
    return select(inside, element_of(update, inner), element_of(x, at))


def start_vector(starts: Value, vector_dimension: int, batch: Sequence[Index], n: int) -> Node:
    """Entry `n` of the index vector that a gather or a scatter finds at `batch`."""
    if vector_dimension == starts.tensor.rank:
        return element_of(starts, batch)
    return element_of(starts, (*batch[:vector_dimension], Index(n), *batch[vector_dimension:]))


def _gather(op: Op, at: Indices) -> Node:
    x, starts = op.operands
    vector_dimension = op["index_vector_dim"]
    batch = [index for d, index in enumerate(at) if d not in op["offset_dims"]]
    dropped = op["collapsed_slice_dims"] + op["operand_batching_dims"]
    offsets = iter([at[d] for d in op["offset_dims"]])
    inner = [Index() if d in dropped else next(offsets) for d in range(x.tensor.rank)]
    for d, paired in zip(
        op["operand_batching_dims"], op["start_indices_batching_dims"], strict=True
    ):
        inner[d] = batch[paired - (paired > vector_dimension)]
    for n, d in enumerate(op["start_index_map"]):
        start = start_vector(starts, vector_dimension, batch, n)
        size = op["slice_sizes"][d]
        inner[d] += lookup(start, 0, x.shape[d] - (1 if size == 0 else size), d)
    return element_of(x, inner)


# Reductions


def _inner_loops(shape: Iterable[int], at: Indices) -> tuple[Loops, Indices]:
    used: frozenset[Var] = frozenset().union(*[index.variables for index in at])
    return loops_over(shape, used)


def fold(op: Op, loops: Loops, inner: Sequence[Index]) -> Reduce:
    """The fold of a reducing op's inputs at `inner`, as the loops run."""
    combiner, count = reduction_combiner(op), len(op.results)
    types = [result.element for result in combiner.results]
    inputs = map(convert, [element_of(x, inner) for x in op.operands[:count]], types)
    initial = map(convert, [element_of(x, ()) for x in op.operands[count:]], types)
    return Reduce(loops, tuple(inputs), tuple(initial), combiner, False)


def _reduce(op: Op, at: Indices) -> Reduce:
    shape, reduced = op.operands[0].shape, sorted(op["dimensions"])
    loops, steps = _inner_loops([shape[d] for d in reduced], at)
    kept, stepping = iter(at), iter(steps)
    return fold(op, loops, [next(stepping if d in reduced else kept) for d in range(len(shape))])


def _reduce_window(op: Op, at: Indices) -> Reduce:
    """The fold of one window. It needs the padding and the base's dilation already applied."""
    loops, steps = _inner_loops(op["window_dimensions"], at)
    window = zip(at, op["window_strides"], steps, op["window_dilations"], strict=True)
    return fold(op, loops, [i * stride + step * dilation for i, stride, step, dilation in window])


def _dot(op: Op, at: Indices) -> Reduce:
    lhs, rhs = op.operands
    loops, steps = _inner_loops([lhs.shape[d] for d in op["lhs_contracting_dimensions"]], at)
    batch = at[: len(op["lhs_batching_dimensions"])]
    free = iter(at[len(batch) :])
    factors = []
    for side, x in (("lhs", lhs), ("rhs", rhs)):
        shared = op[f"{side}_batching_dimensions"] + op[f"{side}_contracting_dimensions"]
        placed = dict(zip(shared, batch + steps, strict=True))
        inner = [placed[d] if d in placed else next(free) for d in range(x.tensor.rank)]
        factors.append(element_of(x, inner))
    return _sum_of_products(op, loops, *factors)


def _convolution(op: Op, at: Indices) -> Reduce:
    """The sum for one pixel and feature.

    It needs the padding, the input's dilation and the window's reversal already applied.
    """
    image, kernel = op.operands
    window = op["kernel_spatial_dimensions"]
    channels = kernel.shape[op["kernel_input_feature_dimension"]]
    summed = [*window, op["kernel_input_feature_dimension"]]
    # The loops follow the image's layout, so that the innermost one reads it in sequence.
    in_image = [*op["input_spatial_dimensions"], op["input_feature_dimension"]]
    order = sorted(range(len(summed)), key=in_image.__getitem__)
    loops, steps = _inner_loops([kernel.shape[summed[n]] for n in order], at)
    step = {summed[n]: index for n, index in zip(order, steps, strict=True)}

    feature, batch = at[op["output_feature_dimension"]], at[op["output_batch_dimension"]]
    features = op.result.shape[op["output_feature_dimension"]]
    batches = op.result.shape[op["output_batch_dimension"]]

    def group(count: int) -> Index:
        return feature // (features // count) if count > 1 else Index()

    pixel = {
        op["input_batch_dimension"]: group(op["batch_group_count"]) * batches + batch,
        op["input_feature_dimension"]: group(op["feature_group_count"]) * channels
        + step[summed[-1]],
    }
    for n, d in enumerate(op["input_spatial_dimensions"]):
        corner = at[op["output_spatial_dimensions"][n]] * op["window_strides"][n]
        pixel[d] = corner + step[window[n]] * op["rhs_dilation"][n]
    weight = step | {op["kernel_output_feature_dimension"]: feature}
    return _sum_of_products(
        op,
        loops,
        element_of(image, [pixel[d] for d in sorted(pixel)]),
        element_of(kernel, [weight[d] for d in sorted(weight)]),
    )


def _sum_of_products(op: Op, loops: Loops, left: Node, right: Node) -> Reduce:
    element = op.result.tensor.element
    product = Apply(element, hlo.MULTIPLY, (convert(left, element), convert(right, element)), ())
    zero = constant(0, element)
    return Reduce(loops, (product,), (zero,), reduction_combiner(op), is_matrix_product(op))


def is_matrix_product(op: Op) -> bool:
    """Whether the op sums enough products, of elements used often enough, for the matrix kernel."""
    if op.kind not in PRODUCTS:
        return False
    result, count = op.result.tensor, settled(summed_count(op))
    if op.kind is hlo.CONVOLUTION:
        groups = op["feature_group_count"] * op["batch_group_count"]
        if groups > 1 and result.shape[op["output_feature_dimension"]] == groups:
            return False
    is_plain = result.element is not BOOL and result.element.real is result.element
    return is_plain and count >= 4 and settled(result.size) * count >= _LEAST_MATRIX_WORK


_DEFINITIONS: dict[OpDef, Callable[[Op, Indices], Node]] = {
    hlo.CONSTANT: _splat,
    hlo.IOTA: _iota,
    EXTENT: _extent,
    hlo.RESHAPE: _reshape,
    hlo.BROADCAST_IN_DIM: _broadcast,
    hlo.TRANSPOSE: _transpose,
    hlo.REVERSE: _reverse,
    hlo.SLICE: _slice,
    hlo.PAD: _pad,
    hlo.CONCATENATE: _concatenate,
    hlo.DYNAMIC_SLICE: _dynamic_slice,
    hlo.DYNAMIC_UPDATE_SLICE: _dynamic_update_slice,
    hlo.GATHER: _gather,
}

_REDUCTIONS: dict[OpDef, Callable[[Op, Indices], Reduce]] = {
    hlo.REDUCE: _reduce,
    hlo.REDUCE_WINDOW: _reduce_window,
    hlo.DOT_GENERAL: _dot,
    hlo.CONVOLUTION: _convolution,
}
