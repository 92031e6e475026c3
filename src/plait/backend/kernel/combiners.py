"""Reads the region of a reduction or a scatter as a scalar function, and finds how it regroups."""

from __future__ import annotations

from plait.backend.kernel.nodes import (
    CONTRACTS,
    Apply,
    Combiner,
    Grouping,
    Node,
    Order,
    Parameter,
    constant,
    walk,
)
from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.rounding import PRODUCTS, is_regrouped, rounds_as_it_folds
from plait.ir import ElementType, Op, OpDef, Region, Trait, Value

_CHOOSING = (hlo.COMPARE, hlo.SELECT, hlo.AND, hlo.OR, hlo.NOT, hlo.MAXIMUM, hlo.MINIMUM)


def is_pointwise(op: Op) -> bool:
    """Whether each element of the result needs only the same element of each operand."""
    if op.kind is hlo.BITCAST_CONVERT:
        return op.operands[0].shape == op.result.shape
    return Trait.ELEMENTWISE in op.kind.traits


def applied(op: Op, operands: tuple[Node, ...]) -> Node:
    """A pointwise op on one element of each operand."""
    known = ("comparison_direction", "compare_type", "exponent_bits", "mantissa_bits")
    attributes = tuple([(name, op[name]) for name in known if name in op.attributes])
    return Apply(op.result.tensor.element, op.kind, operands, attributes)


def combiner_of(region: Region) -> Combiner | None:
    """The region as a combiner; None if it does more than arithmetic on arguments and constants."""
    nodes: dict[Value, Node] = {
        argument: Parameter(argument.tensor.element, number)
        for number, argument in enumerate(region.arguments)
    }
    outer = [value.made_by(hlo.CONSTANT) for value in region.captures()]
    for op in (*outer, *region.ops):
        if op is None or len(op.results) != 1 or op.result.shape:
            return None
        if op.kind is hlo.CONSTANT:
            nodes[op.result] = constant(op["value"].first, op.result.tensor.element)
        elif is_pointwise(op):
            nodes[op.result] = applied(op, tuple([nodes[operand] for operand in op.operands]))
        else:
            return None
    results = tuple([nodes[result] for result in region.results])
    if kind := single_op(region):
        element = results[0].element
        return Combiner(results, Order.ANY, constant(hlo.identity(kind, element), element))
    return Combiner(results)


def single_op(region: Region) -> OpDef | None:
    """The region's op, if it is just one associative and commutative op on its two arguments."""
    kind = hlo.combining_kind(region)
    return kind if kind and Trait.ASSOCIATIVE in kind.traits else None


def reduction_combiner(op: Op) -> Combiner:
    """How a reduction, a product or a convolution takes in each of its terms."""
    is_short_sum = rounds_as_it_folds(op) and not is_regrouped(op)
    if op.kind in PRODUCTS or (op.attributes.get("contracts") and not is_short_sum):
        combiner = _accumulating(op.result.tensor.element)
    else:
        found = combiner_of(op.regions[0])
        assert found is not None
        combiner = found
    if "grouping" in op.attributes:
        return combiner._replace(grouping=Grouping[op["grouping"]])
    if op.kind is hlo.REDUCE and _picks_a_position(op, combiner):
        return combiner._replace(order=Order.BY_POSITION)
    return combiner._replace(order=Order.FIXED) if is_short_sum else combiner


def _accumulating(element: ElementType) -> Combiner:
    """The addition of a product, which the two may do as one fused multiply-add."""
    total = Apply(element, hlo.ADD, (Parameter(element, 0), Parameter(element, 1)), CONTRACTS)
    return Combiner((total,), Order.ANY, constant(0, element))


def _picks_a_position(op: Op, combiner: Combiner) -> bool:
    """Whether this is argmax or one of its kin: it only chooses among values and their places."""
    if op.attributes.get("picks_a_position"):  # Known from before its inputs were cut in blocks.
        return True
    if len(op.results) != 2 or len(op["dimensions"]) != 1:
        return False
    positions, (dimension,) = op.operands[1], op["dimensions"]
    if spread := positions.made_by(hlo.BROADCAST_IN_DIM):
        if spread["broadcast_dimensions"] != (dimension,):
            return False
        positions, dimension = spread.operands[0], 0
    iota = positions.made_by(hlo.IOTA)
    if iota is None or iota["iota_dimension"] != dimension or positions.tensor.element.bits < 32:
        return False
    steps = [node for node in walk(combiner.results) if not isinstance(node, Parameter)]
    only_chooses = all(isinstance(node, Apply) and node.kind in _CHOOSING for node in steps)
    # Each result is one of its own two arguments, and the position is chosen with the value.
    return only_chooses and all(
        isinstance(result, Apply)
        and (result.kind is hlo.SELECT or number == 0)
        and set(result.operands[-2:]) == {Parameter(result.element, number + n) for n in (0, 2)}
        for number, result in enumerate(combiner.results)
    )
