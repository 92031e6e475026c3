"""Rules of the ops that combine many elements: products, reductions, windows and solvers."""

from __future__ import annotations

from plait.distributed.sharding.rules.builder import (
    NEED_REPLICATION,
    PASS_THROUGH,
    PERMUTATION,
    REDUCTION,
    FactorRuleBuilder,
    resizing,
)
from plait.ir import Op


def dot_general(op: Op, rule: FactorRuleBuilder) -> None:
    left, right = (value.shape for value in op.operands)
    left_batch, right_batch = op["lhs_batching_dimensions"], op["rhs_batching_dimensions"]
    left_summed, right_summed = op["lhs_contracting_dimensions"], op["rhs_contracting_dimensions"]
    kept: list[tuple[int | None, int | None]] = [*zip(left_batch, right_batch, strict=True)]
    kept += [(d, None) for d in range(len(left)) if d not in left_batch + left_summed]
    kept += [(None, d) for d in range(len(right)) if d not in right_batch + right_summed]
    for dim, sources in enumerate(kept):
        rule.add(sources, [dim], op.result.shape[dim])
    for pair in zip(left_summed, right_summed, strict=True):
        rule.add(pair, [], left[pair[0]], REDUCTION)


def dot(op: Op, rule: FactorRuleBuilder) -> None:
    left, right = (value.shape for value in op.operands)
    summed = len(left) - 1
    if len(left) == 2:
        rule.add([0], [0], left[0])
    if len(right) == 2:
        rule.add([None, 1], [summed], right[1])
    rule.add([summed, 0], [], right[0], REDUCTION)


def reduce(op: Op, rule: FactorRuleBuilder) -> None:
    count, kept = len(op.results), 0
    for dim, size in enumerate(op.operands[0].shape):
        if dim in op["dimensions"]:
            rule.add([dim] * count, [], size, REDUCTION)
        else:
            rule.add([dim] * count, [kept] * count, size)
            kept += 1


def convolution(op: Op, rule: FactorRuleBuilder, *, conservative: bool = False) -> None:
    kernel, output = op.operands[1].shape, op.result.shape
    batch, feature = op["input_batch_dimension"], op["input_feature_dimension"]
    kernel_in, kernel_out = (op[f"kernel_{side}_feature_dimension"] for side in ("input", "output"))
    out_batch, out_feature = op["output_batch_dimension"], op["output_feature_dimension"]
    batch_groups, feature_groups = op["batch_group_count"], op["feature_group_count"]
    if batch_groups > 1:
        rule.add([batch, kernel_out], [out_feature], batch_groups)
    rule.add([batch], [out_batch], output[out_batch])
    if not conservative:
        spatial = [op[f"{tensor}_spatial_dimensions"] for tensor in ("input", "kernel", "output")]
        for dims in zip(*spatial, strict=True):
            _add_spatial_factors(op, rule, *dims)
    if feature_groups > 1:
        rule.add([feature, kernel_out], [out_feature], feature_groups)
    rule.add([feature, kernel_in], [], kernel[kernel_in], REDUCTION)
    if (per_group := output[out_feature] // (batch_groups * feature_groups)) > 1:
        rule.add([None, kernel_out], [out_feature], per_group)


def _add_spatial_factors(
    op: Op, rule: FactorRuleBuilder, image: int, kernel: int, output: int
) -> None:
    """The image's dimension is the count of windows times their size, the larger being major."""
    left = op.operands[0].shape[image]
    windows, window = op.result.shape[output], op.operands[1].shape[kernel]
    factors = [([image], [output], windows, PERMUTATION), ([image, kernel], [], window, REDUCTION)]
    for operands, results, size, kind in factors if windows >= window else reversed(factors):
        if (size := min(size, left)) > 1:
            rule.add(operands, results, size, kind)
            left //= size


def _has_no_window(op: Op, dim: int) -> bool:
    sizes = op["window_dimensions"][dim], op["window_strides"][dim]
    return sizes == (1, 1) and not any(op["padding"][dim])


def reduce_window(op: Op, rule: FactorRuleBuilder, *, conservative: bool = False) -> None:
    for dim, size in enumerate(op.results[0].shape):
        if _has_no_window(op, dim):
            rule.add_shared(dim, size)
        else:
            rule.add_shared(dim, size, PERMUTATION, blocked=conservative)


def select_and_scatter(op: Op, rule: FactorRuleBuilder, *, conservative: bool = False) -> None:
    for dim, size in enumerate(op.result.shape):
        if _has_no_window(op, dim):
            rule.add_shared(dim, size)
        else:
            windows = op.operands[1].shape[dim]
            rule.add([None, dim], [], windows, NEED_REPLICATION, blocked=conservative)
            rule.add([dim], [dim], size, PERMUTATION, blocked=conservative)


def sort(op: Op, rule: FactorRuleBuilder) -> None:
    shape = op.operands[0].shape
    sorted_dim = op["dimension"] % len(shape)
    # Axes on the sorted dimension can move to another during the sort, if there is one.
    alone = all(size == 1 for dim, size in enumerate(shape) if dim != sorted_dim)
    for dim, size in enumerate(shape):
        if dim == sorted_dim:
            rule.add_shared(dim, size, NEED_REPLICATION, blocked=alone)
        else:
            rule.add_shared(dim, size)


def top_k(op: Op, rule: FactorRuleBuilder) -> None:
    resizing(op, rule, NEED_REPLICATION, blocked=True)


def fft(op: Op, rule: FactorRuleBuilder) -> None:
    before, after = op.operands[0].shape, op.result.shape
    batch_rank = len(before) - len(op["fft_length"])
    for dim, size in enumerate(before):
        kind = PASS_THROUGH if dim < batch_rank else NEED_REPLICATION
        rule.add_shared(dim, size, kind, blocked=size != after[dim])


def cholesky(op: Op, rule: FactorRuleBuilder) -> None:
    shape = op.result.shape
    for dim, size in enumerate(shape):
        rule.add_shared(dim, size, PASS_THROUGH if dim < len(shape) - 2 else NEED_REPLICATION)


def triangular_solve(op: Op, rule: FactorRuleBuilder) -> None:
    """As the product `a @ result = b`, or `result @ a = b`."""
    a, b = (value.shape for value in op.operands)
    rows, columns = len(a) - 2, len(a) - 1
    solved, free = (rows, columns) if op["left_side"] else (columns, rows)
    with_b, with_result = (solved, free) if op["transpose_a"] == "NO_TRANSPOSE" else (free, solved)
    rule.add_batch(a[:-2])
    for dim in (rows, columns):
        if dim == solved:
            rule.add([with_b, dim], [], b[dim], NEED_REPLICATION)
        else:
            rule.add([None, dim], [dim], b[dim], NEED_REPLICATION)
    rule.add([with_result], [solved], a[with_result], NEED_REPLICATION)


def batch_norm_inference(op: Op, rule: FactorRuleBuilder) -> None:
    for dim, size in enumerate(op.result.shape):
        per_feature = [0] * 4 if dim == op["feature_index"] else []
        rule.add([dim, *per_feature], [dim], size)


def batch_norm_with_statistics(op: Op, rule: FactorRuleBuilder) -> None:
    """Training, and its gradient, sum over everything but the features."""
    shape, feature = op.operands[0].shape, op["feature_index"]
    for dim, size in enumerate(shape):
        in_vectors = 0 if dim == feature else None
        operands, results = (
            [dim if value.shape == shape else in_vectors for value in values]
            for values in (op.operands, op.results)
        )
        rule.add(operands, results, size, PASS_THROUGH if dim == feature else NEED_REPLICATION)


def rng_bit_generator(op: Op, rule: FactorRuleBuilder) -> None:
    for dim, size in enumerate(op.operands[0].shape):
        rule.add([dim], [dim], size, NEED_REPLICATION, blocked=True)
    for dim, size in enumerate(op.results[1].shape):
        rule.add([], [None, dim], size)
