"""How an op without control flow runs on a microbatch. For most, the factor rule decides.

Rows go through a factor that passes through, and a sum over them leaves a term in each microbatch.
Terms go through whatever is linear in them.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.autodiff.markers import STOP_GRADIENT, VARY
from plait.dialects import chlo, sdy
from plait.dialects import stablehlo as hlo
from plait.dialects.sdy import FactorKind, ShardingRule
from plait.dialects.stablehlo.indexing import GATHER_NAMES, SCATTER_NAMES, Indexing
from plait.distributed.mpmd.batches.forms import (
    SUMMED,
    WHOLE,
    BatchForm,
    BatchForms,
    BatchRows,
    OpCut,
)
from plait.distributed.sharding.rules import rule_for
from plait.distributed.sharding.rules.builder import FactorRuleBuilder, elementwise
from plait.ir import Op, OpDef, Trait, Value

# Gives the elements of a value that depends on nothing but constants.
Evaluator = Callable[[Value], NDArray[Any] | None]

# The operands in which each op is linear, taken together.
_LINEAR: dict[OpDef, slice] = {
    **dict.fromkeys((hlo.ADD, hlo.SUBTRACT, hlo.COMPLEX, hlo.CONCATENATE, hlo.PAD), slice(None)),
    **dict.fromkeys((hlo.NEGATE, hlo.REAL, hlo.IMAG, hlo.DIVIDE, hlo.CONVERT), slice(1)),
    **dict.fromkeys((hlo.RESHAPE, hlo.TRANSPOSE, hlo.BROADCAST_IN_DIM, hlo.REVERSE), slice(1)),
    **dict.fromkeys((hlo.SLICE, hlo.DYNAMIC_SLICE, hlo.GATHER), slice(1)),
    **dict.fromkeys((STOP_GRADIENT, VARY, sdy.SHARDING_CONSTRAINT), slice(1)),
    **dict.fromkeys((hlo.REDUCE, hlo.ALL_REDUCE), slice(None)),
    hlo.DYNAMIC_UPDATE_SLICE: slice(2),
    hlo.SCATTER: slice(0, 3, 2),
    hlo.SELECT: slice(1, 3),
    hlo.TRIANGULAR_SOLVE: slice(1, 2),
}
_PRODUCTS = (hlo.MULTIPLY, hlo.DOT_GENERAL, hlo.CONVOLUTION)  # Linear in either operand.


def plan_on_terms(op: Op, forms: BatchForms) -> OpCut | None:
    """The plan of an op that is given terms of a sum, and no rows."""
    positions = range(len(op.operands))
    if op.kind in _PRODUCTS:
        linear = positions[forms.index(SUMMED) :][:1]
    else:
        linear = positions[_LINEAR.get(op.kind, slice(0))]
    plan = OpCut(tuple([SUMMED if i in linear else WHOLE for i in positions]), (SUMMED,))
    return plan if _keeps_sums(op) and can_follow(plan, forms) else None


def _keeps_sums(op: Op) -> bool:
    """Whether the op takes a sum of terms to the sum of its results on each.

    Integers are not linear when they are rounded, or widened after they may have wrapped.
    """
    if op.kind in (hlo.DIVIDE, hlo.CONVERT):
        return op.result.tensor.element.is_inexact
    return all(hlo.combining_kind(region) is hlo.ADD for region in op.regions)


def can_follow(plan: OpCut, forms: BatchForms) -> bool:
    """Whether inputs that have these forms can be given those that the plan wants."""
    return all(has in (wanted, WHOLE) for has, wanted in zip(forms, plan.inputs, strict=True))


def plan_along(op: Op, position: int, form: BatchRows, rows: int) -> OpCut | None:
    """The plan in which one of the op's tensors, counting operands and then results, has rows."""
    tensors = op.operands + op.results
    if op.kind is hlo.IOTA:
        return None if op["iota_dimension"] == form.dim else OpCut((), (form,))
    if op.kind is hlo.RESHAPE:
        other = _after_reshape(tensors[position].shape, form, tensors[1 - position].shape, rows)
        return other and (OpCut((other,), (form,)) if position else OpCut((form,), (other,)))
    if (rule := _rule_of(op)) is None or len(op.inputs()) > len(op.operands):
        return None
    factor, extent = rule.tensors[position][form.dim][0], tensors[position].shape[form.dim]
    forms: list[BatchForm] = [WHOLE] * len(tensors)
    for index, tensor in enumerate(rule.tensors):
        for dim, factors in enumerate(tensor):
            if factor in factors:
                if len(factors) > 1 or tensors[index].shape[dim] != extent:
                    return None
                forms[index] = BatchRows(dim, form.outer)
    plan = OpCut(tuple(forms[: len(op.operands)]), tuple(forms[len(op.operands) :]))
    if rule.factors[factor].kind is FactorKind.REDUCTION:
        return _summing(op, plan)
    passes = rule.factors[factor].kind is FactorKind.PASS_THROUGH
    return plan if passes and WHOLE not in plan.results and _stays_in_its_row(op, plan) else None


def _after_reshape(
    shape: tuple[int, ...], form: BatchRows, other: tuple[int, ...], rows: int
) -> BatchRows | None:
    """Where the rows are in another shape, unless that spreads them over several dimensions."""
    outer = math.prod(shape[: form.dim]) * form.outer
    for dim, extent in enumerate(other):
        if extent % (outer * rows or 1) == 0:
            return BatchRows(dim, outer) if outer and extent else None
        if outer % extent:
            break
        outer //= extent
    return None


def _rule_of(op: Op) -> ShardingRule | None:
    """The factor rule that rows follow through the op.

    Markers and LAPACK have no rule for sharding, and a solver's is stricter than need be.
    """
    rule = FactorRuleBuilder(op)
    if op.kind is VARY:
        for dim, extent in enumerate(op.result.shape):
            rule.add([dim], [dim], extent)
    elif op.kind is STOP_GRADIENT or Trait.ELEMENTWISE in op.kind.traits:
        elementwise(op, rule)
    elif op.attributes.get("call_target_name", "").startswith("lapack_"):
        rule.add_batch(op.operands[0].shape[:-2])
    elif op.kind is hlo.TRIANGULAR_SOLVE:
        free = op.result.tensor.rank - (1 if op["left_side"] else 2)
        rule.add_batch(op.result.shape[:-2])
        rule.add([None, free], [free], op.result.shape[free])
    else:
        return rule_for(op)
    return rule.build()


def _summing(op: Op, plan: OpCut) -> OpCut | None:
    """The plan of an op that adds up rows.

    What the rows are added to, an initial value or a table, is one more term.
    """
    if op.kind not in (hlo.DOT_GENERAL, hlo.REDUCE, hlo.SCATTER) or not _keeps_sums(op):
        return None
    return OpCut(tuple([SUMMED if form is WHOLE else form for form in plan.inputs]), (SUMMED,))


def _stays_in_its_row(op: Op, plan: OpCut) -> bool:
    """Whether each row of the results depends on that row alone.

    For these ops a factor that passes through is one that shardings follow, and no more.
    """
    if op.kind is hlo.DYNAMIC_UPDATE_SLICE:
        return plan.inputs[1] is not WHOLE
    if op.kind is hlo.SCATTER:
        return plan.inputs[-1] is not WHOLE
    form = plan.results[0]
    assert isinstance(form, BatchRows)
    if op.kind is hlo.PAD:
        return not (op["edge_padding_low"][form.dim] or op["interior_padding"][form.dim])
    return op.kind is not chlo.TOP_K or form.dim < op.results[0].tensor.rank - 1


def plan_by_row_numbers(op: Op, forms: BatchForms, evaluate: Evaluator) -> OpCut | None:
    """The plan of `x[arange(rows), labels]`, or a write there, which its rule cannot give."""
    is_gather = op.kind is hlo.GATHER
    if (op.kind is not hlo.SCATTER or len(forms) != 3) and (not is_gather or forms[0] is WHOLE):
        return None
    table, indices = op.operands[:2]
    indexing = Indexing.of(op.attributes, GATHER_NAMES if is_gather else SCATTER_NAMES)
    slices = op.result if is_gather else op.operands[2]
    batch_dims = [d for d in range(slices.tensor.rank) if d not in indexing.window]
    stacked = indices.made_by(hlo.CONCATENATE)
    columns = stacked.operands if stacked and len(indexing.index_map) > 1 else [indices]
    if indexing.vector_dimension != len(batch_dims) or len(columns) != len(indexing.index_map):
        return None
    for entry, (column, dim) in enumerate(zip(columns, indexing.index_map, strict=True)):
        for axis in _counting_axes(evaluate(column), table.shape[dim]):
            there = BatchRows(batch_dims[axis])
            inputs = (BatchRows(dim), BatchRows(axis), there)[: len(forms)]
            plan = OpCut(inputs, (there if is_gather else BatchRows(dim),), row_number=entry)
            if dim in indexing.collapsed and can_follow(plan, forms):
                return plan
    return None


def _counting_axes(column: NDArray[Any] | None, extent: int) -> list[int]:
    """The axes along which one entry of each index vector counts from 0 to the extent."""
    if column is None or column.shape[-1:] != (1,):
        return []
    axes = [axis for axis, length in enumerate(column.shape[:-1]) if length == extent]
    return [axis for axis in axes if (np.moveaxis(column, axis, -1) == np.arange(extent)).all()]
