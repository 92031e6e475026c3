"""Rewrites reductions and scatters into the forms that kernels are made from."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence

from plait.backend.kernel import outliers
from plait.backend.kernel.combiners import combiner_of, reduction_combiner, single_op
from plait.backend.kernel.nodes import Order
from plait.backend.kernel.overwrites import is_update
from plait.backend.kernel.updates import scanned_dimension
from plait.checks.intervals import limits_of
from plait.checks.stores import made_conditional
from plait.dialects import chlo
from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.dialects.stablehlo.rounding import rounds_as_it_folds, summed_count
from plait.index import ceil_div
from plait.index.extents import bound, least, nominal, settled
from plait.ir import Builder, Kind, Module, Op, Rebuilder, Region, Value
from plait.ir.types import F32, I32
from plait.opt.rewrite import Rules, count_uses, rewrite
from plait.opt.tensor.constants import array_of, repeated_scalar

BLOCK_ELEMENTS = 16384  # What one task of a split reduction reads, where rows are short enough.
_MOST_THIN_RESULTS = 32  # Elements of a product: too few to fill the matrix kernel's tile.
_MOST_CHAINED_UPDATES = 64  # That are looked for behind one `select`, which keeps the pass linear.
BLOCK_ROWS = 32  # The fewest rows in a block, so that the partial results stay small.


def prepare(
    module: Module, *, block_rows: int = BLOCK_ROWS, by_range: bool = True, can_raise: bool = False
) -> Module:
    """Make padding explicit, sum narrow floats in float32, and cut long reductions into blocks.

    With `by_range`, a sum of floats has the same blocks for all sizes in a range, as a target needs
    that runs such sums with run-time lengths. `can_raise` says whether the target has the
    stores that `outliers` makes.

    >>> from plait.report.examples import show_pass
    >>> show_pass("prepare-kernels", lambda x: x.max(), (65536,))
    before:
      func.func public @main(%x: tensor<65536xf32>) -> tensor<f32> {
        %0 = stablehlo.constant dense<0xFF800000> : tensor<f32>
        %1 = stablehlo.reduce(%x init: %0) applies stablehlo.maximum across dimensions = [0] :
            (tensor<65536xf32>, tensor<f32>) -> tensor<f32>
        return %1 : tensor<f32>
      }
    after:
      func.func public @main(%x: tensor<65536xf32>) -> tensor<f32> {
        %0 = stablehlo.constant dense<0xFF800000> : tensor<f32>
        %1 = stablehlo.reshape %x : (tensor<65536xf32>) -> tensor<4x16384xf32>
        %2 = stablehlo.reduce(%1 init: %0) applies stablehlo.maximum across dimensions = [1]
            {picks_a_position = false} : (tensor<4x16384xf32>, tensor<f32>) -> tensor<4xf32>
        %3 = stablehlo.optimization_barrier %2 : tensor<4xf32>
        %4 = stablehlo.reduce(%3 init: %0) applies stablehlo.maximum across dimensions = [0]
            {picks_a_position = false} : (tensor<4xf32>, tensor<f32>) -> tensor<f32>
        return %4 : tensor<f32>
      }
    """
    split = functools.partial(_split_reduction, block_rows=block_rows, by_range=by_range)
    rules: Rules[TensorBuilder] = {
        **_RULES,
        hlo.REDUCE: [*([] if can_raise else [_drop_hint]), _widen_sum, split],
    }

    def prepared(body: Region) -> Region:
        return rewrite(_Contractions(body).region(body), TensorBuilder, rules, rounds=1)

    return module.map_bodies(prepared)


class _Contractions(Rebuilder[Builder]):
    """Marks each sum of a product that nothing else uses, such as `(x * y).sum()`.

    It may accumulate by fused multiply-adds, since nothing sees the rounded products. A sum that
    is already marked, either way, stays so.
    """

    def __init__(self, body: Region) -> None:
        super().__init__(Builder())
        self._uses = count_uses(body)

    def visit(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        if op.kind is hlo.REDUCE and single_op(op.regions[0]) is hlo.ADD:
            terms = op.operands[0]
            # The optimiser turns a product of broadcasts into the broadcast of a product.
            if (spread := terms.made_by(hlo.BROADCAST_IN_DIM)) and self._uses[terms] == 1:
                terms = spread.operands[0]
            if terms.made_by(hlo.MULTIPLY, chlo.SQUARE) and self._uses[terms] == 1:
                attributes = {"contracts": True, **op.attributes}
                return self.builder.create(op.kind, operands, attributes, op.regions, op.types)
        return self.keep(op, operands)


def _copy(region: Region) -> Region:
    copier = Rebuilder(Builder())
    return copier.builder.region(region.type.arguments, lambda *xs: copier.inline(region, xs))


def _widen_product(b: TensorBuilder, op: Op) -> Value | None:
    """The product with both factors in the type in which it is summed."""
    result = op.result.tensor
    is_small_integer = result.element.is_integer and result.element.bits < 32
    wide = F32 if result.element.is_narrow_float else I32 if is_small_integer else result.element
    if all(x.tensor.element is wide for x in (*op.operands, op.result)):
        return None
    factors = [b.convert(x, wide) for x in op.operands]
    (total,) = b.create(op.kind, factors, op.attributes, types=[result.with_element(wide)])
    return b.convert(total, result.element)


def _drop_hint(b: TensorBuilder, op: Op) -> Sequence[Value] | None:
    others = {name: value for name, value in op.attributes.items() if name != outliers.HINT}
    return (
        b.create(op.kind, op.operands, others, op.regions)
        if outliers.HINT in op.attributes
        else None
    )


def _widen_sum(b: TensorBuilder, op: Op) -> Value | None:
    kind = single_op(op.regions[0])
    if kind not in (hlo.ADD, hlo.MULTIPLY) or not op.result.tensor.element.is_narrow_float:
        return None
    assert kind is not None
    operands = [b.convert(x, F32) for x in op.operands]
    (total,) = b.create(op.kind, operands, op.attributes, [b.combiner(kind, F32)])
    return b.convert(total, op.result.tensor.element)


def _complex_product(b: TensorBuilder, op: Op) -> Value | None:
    """A complex product as four real ones, which the matrix kernel can take."""
    result = op.result.tensor
    if result.element.kind is not Kind.COMPLEX:
        return None
    if settled(result.size * summed_count(op)) < BLOCK_ELEMENTS:
        return None
    types = [result.with_element(result.element.real)]
    (p, q), (r, s) = ([b.apply(part, x) for part in (hlo.REAL, hlo.IMAG)] for x in op.operands)
    pr, qs, ps, qr = (
        b.create(op.kind, pair, op.attributes, types=types)[0]
        for pair in ((p, r), (q, s), (p, s), (q, r))
    )
    return b.apply(hlo.COMPLEX, b.subtract(pr, qs), b.add(ps, qr))


def _long_thin_product(b: TensorBuilder, op: Op) -> Value | None:
    """A long product that reuses little, as an ordinary reduction that can be cut into blocks."""
    count, result = summed_count(op), op.result.tensor
    if settled(count) <= 2 * BLOCK_ELEMENTS:
        return None
    has_vector = count in [x.tensor.size for x in op.operands]
    if not has_vector and settled(result.size) > _MOST_THIN_RESULTS:
        return None
    sides = dict(zip(("lhs", "rhs"), op.operands, strict=True))
    larger = max(sides, key=lambda side: settled(sides[side].tensor.size))
    summed = [sides["lhs"].shape[d] for d in op["lhs_contracting_dimensions"]]
    # The sum's dimensions go last or first, as they lie in the larger factor.
    is_last = sides[larger].tensor.rank - 1 in op[f"{larger}_contracting_dimensions"]
    shape = (*result.shape, *summed) if is_last else (*summed, *result.shape)
    reduced = range(result.rank, len(shape)) if is_last else range(len(summed))
    kept = [d for d in range(len(shape)) if d not in reduced]
    free = iter(kept[len(op["lhs_batching_dimensions"]) :])
    factors = []
    for side, x in sides.items():
        places = dict(zip(op[f"{side}_batching_dimensions"], kept, strict=False))
        places |= zip(op[f"{side}_contracting_dimensions"], reduced, strict=True)
        dimensions = [places[d] if d in places else next(free) for d in range(x.tensor.rank)]
        factors.append(b.broadcast(x, shape, dimensions))
    operands = b.multiply(*factors), b.scalar(0, result.element)
    attributes = {"dimensions": tuple(reduced), "contracts": True}
    return b.create(hlo.REDUCE, operands, attributes, [b.combiner(hlo.ADD, result.element)])[0]


def _repeated_product(b: TensorBuilder, op: Op) -> Value | None:
    """The product with the rows that a broadcast repeats multiplied only once."""
    factors, shape = [], list(op.result.shape)
    place = len(op["lhs_batching_dimensions"])
    for side, x in zip(("lhs", "rhs"), op.operands, strict=True):
        paired = op[f"{side}_batching_dimensions"] + op[f"{side}_contracting_dimensions"]
        repeated = _repeated_dimensions(x)
        for d in [d for d in range(x.tensor.rank) if d not in paired]:
            if d in repeated and least(shape[place]) > 1:
                x, shape[place] = b.slice_along(x, d, 0, 1), 1
            place += 1
        factors.append(x)
    if tuple(shape) == op.result.shape:
        return None
    (once,) = b.create(op.kind, factors, op.attributes, types=[op.result.tensor.with_shape(shape)])
    return b.broadcast(once, op.result.shape, range(len(shape)))


def _repeated_dimensions(x: Value) -> set[int]:
    if (spread := x.made_by(hlo.BROADCAST_IN_DIM)) is None:
        return set()
    given = zip(spread["broadcast_dimensions"], spread.operands[0].shape, strict=True)
    return set(range(x.tensor.rank)) - {d for d, extent in given if extent != 1}


def _scatter_of_one_slice(b: TensorBuilder, op: Op) -> Value | None:
    """A scatter to one known place as the update of a slice, which fuses.

    JAX writes `x.at[1:-1].set(y)` as such a scatter.
    """
    if len(op.results) != 1:
        return None
    (x, starts, update), (body,) = op.operands, op.regions
    moved, known = op["scatter_dims_to_operand_dims"], array_of(starts)
    kind, overwrites = single_op(body), body.results == body.arguments[1:]
    if known is None or known.size != len(moved) or op["input_batching_dims"]:
        return None
    if not (kind or overwrites) or x.tensor.element is not op.result.tensor.element:
        return None
    window = iter([update.shape[d] for d in op["update_window_dims"]])
    sizes = [1 if d in op["inserted_window_dims"] else next(window) for d in range(x.tensor.rank)]
    given = dict(zip(moved, known.reshape(-1).tolist(), strict=True))
    corner = [given.get(d, 0) for d in range(x.tensor.rank)]
    limits = [start + size for start, size in zip(corner, sizes, strict=True)]
    fits = min(map(least, [*corner, *map(operator.sub, x.shape, limits)]), default=0) >= 0
    if not fits or math.prod(sizes) != update.tensor.size:
        return None
    update = b.reshape(update, sizes)
    if kind is not None:
        update = b.binary(kind, b.slice(x, corner, limits), update)
    return b.dynamic_update_slice(x, update, map(b.scalar, corner))


def _pad_image(b: TensorBuilder, op: Op) -> Value | None:
    image, kernel = op.operands
    spatial, count = op["input_spatial_dimensions"], len(op["padding"])
    plain = {
        "padding": ((0, 0),) * count,
        "lhs_dilation": (1,) * count,
        "window_reversal": (False,) * count,
    }
    if op.result.tensor.size == 0 or all(op[name] == value for name, value in plain.items()):
        return None
    low, high, interior = ([0] * image.tensor.rank for _ in range(3))
    for d, pair, dilation in zip(spatial, op["padding"], op["lhs_dilation"], strict=True):
        (low[d], high[d]), interior[d] = pair, dilation - 1
    image = b.pad(image, b.scalar(0, image.tensor.element), low, high, interior)
    flips = zip(op["kernel_spatial_dimensions"], op["window_reversal"], strict=True)
    kernel = b.reverse(kernel, [d for d, flipped in flips if flipped])
    return b.create(op.kind, [image, kernel], {**op.attributes, **plain}, types=op.types)[0]


def _pad_windows(b: TensorBuilder, op: Op) -> Sequence[Value] | None:
    rank, count = op.results[0].tensor.rank, len(op.results)
    plain = {"padding": ((0, 0),) * rank, "base_dilations": (1,) * rank}
    if all(op[name] == value for name, value in plain.items()):
        return None
    if op.results[0].tensor.size == 0 or scanned_dimension(op) is not None:
        return None
    low, high = zip(*op["padding"], strict=True)
    interior = [dilation - 1 for dilation in op["base_dilations"]]
    inputs, initial = op.operands[:count], op.operands[count:]
    padded = [
        b.pad(x, start, low, high, interior) for x, start in zip(inputs, initial, strict=True)
    ]
    return b.create(op.kind, [*padded, *initial], {**op.attributes, **plain}, op.regions, op.types)


def _split_reduction(
    b: TensorBuilder, op: Op, block_rows: int, by_range: bool
) -> Sequence[Value] | None:
    """Reduce blocks first, and then their results.

    The blocks are shared among threads, keep a long sum's error small, and let a reduction down
    columns stream along rows. They depend on the shape alone, so results never depend on threads.
    """
    shape, reduced = op.operands[0].shape, sorted(op["dimensions"])
    if by_range and rounds_as_it_folds(op):
        plan = _blocking(shape, reduced, block_rows, nominal)
    else:
        plan = _blocking(tuple(map(bound, shape)), reduced, block_rows, bound)
    count, body = len(op.results), op.regions[0]
    inputs, initial = op.operands[:count], op.operands[count:]
    if outliers.seeks_outliers(op):
        return None
    if plan is None or combiner_of(body) is None or reduction_combiner(op).order is Order.FIXED:
        return None
    if any(
        x.tensor.element is not r.tensor.element for x, r in zip(inputs, op.results, strict=True)
    ):
        return None
    d, rows = plan
    kind = single_op(body)
    neutral = [b.constant(hlo.identity(kind, op.result.tensor.element))] if kind else initial
    blocked = [_in_blocks(b, x, filler, d, rows) for x, filler in zip(inputs, neutral, strict=True)]
    inside = tuple([other + 1 for other in op["dimensions"] if other >= d])
    across = tuple([other for other in op["dimensions"] if other <= d])
    # `ops.append` keeps the rules from splitting the blocks again.
    types = [
        x.tensor.with_shape(n for i, n in enumerate(x.shape) if i not in inside) for x in blocked
    ]
    attributes = {**op.attributes, "dimensions": inside, "picks_a_position": kind is None}
    first = Op(hlo.REDUCE, (*blocked, *neutral), types, attributes, (_copy(body),), op.location)
    b.ops.append(first)
    partial = b.create(hlo.OPTIMIZATION_BARRIER, first.results)
    attributes = {"dimensions": across, "picks_a_position": kind is None}
    return b.create(hlo.REDUCE, [*partial, *initial], attributes, [body])


def _blocking(
    shape: tuple[int, ...], reduced: Sequence[int], block_rows: int, rounded: Callable[[int], int]
) -> tuple[int, int] | None:
    """The dimension to cut and the extent of its blocks; None if the reduction is short.

    The dimensions inside a block count as their `rounded` extents.
    """
    size = settled(math.prod(shape))
    if bound(size) <= 2 * BLOCK_ELEMENTS:
        return None
    for d in reversed(reduced):
        row = math.prod(map(rounded, shape[d + 1 :]))
        folded = math.prod(rounded(shape[later]) for later in reduced if later > d)
        filling, fewest = BLOCK_ELEMENTS // row, ceil_div(block_rows, folded)
        if settled(shape[d]) >= max(2 * filling + 1, 2 * fewest):
            # Asked last, since each answer that varies with a length costs another program.
            return (d, max(filling, fewest)) if size > 2 * BLOCK_ELEMENTS else None
    return None


def _in_blocks(b: TensorBuilder, x: Value, filler: Value, d: int, rows: int) -> Value:
    shape, blocks = x.shape, ceil_div(x.shape[d], rows)
    high = [blocks * rows - extent if other == d else 0 for other, extent in enumerate(shape)]
    padded = b.pad(x, filler, [0] * len(shape), high)
    return b.reshape(padded, (*shape[:d], blocks, rows, *shape[d + 1 :]))


def _choose_before_updating(b: TensorBuilder, select: Op) -> Value | None:
    """`where(p, a.at[i].set(v), a)` is `a.at[i].set(where(p, v, a[i]))`, which can be in place."""
    choice, *arms = select.operands
    if (condition := repeated_scalar(choice) or choice).shape:
        return None
    for new, old in (arms, arms[::-1]):
        if updates := _updates_between(old, new):
            taken = condition if new is arms[0] else b.apply(hlo.NOT, condition)
            for update in updates:
                operands = old, *update.operands[1:]
                operands = made_conditional(b, update, operands, functools.partial(b.select, taken))
                regions = tuple(map(_copy, update.regions))
                (old,) = b.create(update.kind, operands, update.attributes, regions)
            return old
    return None


def _updates_between(old: Value, new: Value) -> list[Op]:
    """The updates that make `new` of `old`, in order; none if anything else has a part in it."""
    updates: list[Op] = []
    while new is not old:
        op = new.op
        if op is None or not _can_be_switched_off(op) or len(updates) == _MOST_CHAINED_UPDATES:
            return []
        updates.append(op)
        new = op.operands[0]
    return updates[::-1]


def _can_be_switched_off(op: Op) -> bool:
    """Whether it is an update of one array, and if a scatter, one that has an index that misses."""
    if not is_update(op) or len(op.results) > 1 or op.has_effects():
        return False
    if op.kind is not hlo.SCATTER:
        return True
    largest = limits_of(op.operands[1].tensor.element).high
    return any(bound(op.result.shape[d]) <= largest for d in op["scatter_dims_to_operand_dims"])


_RULES: Rules[TensorBuilder] = {
    hlo.SELECT: [_choose_before_updating],
    hlo.DOT_GENERAL: [_repeated_product, _widen_product, _complex_product, _long_thin_product],
    hlo.SCATTER: [_scatter_of_one_slice],
    hlo.CONVOLUTION: [_pad_image, _widen_product, _complex_product],
    hlo.REDUCE_WINDOW: [_widen_sum, _pad_windows],
}
