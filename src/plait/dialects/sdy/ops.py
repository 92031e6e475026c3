"""The ops of the sdy dialect. The comment above each lists its attributes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from plait.dialects.sdy.meshes import Axes, Mesh
from plait.dialects.sdy.shardings import Sharding
from plait.ir import Dense, Op, OpDef, Region, Signature, TensorType, Trait, Type, require
from plait.ir.nodes import TypeRule

# Attributes that any op may have. SHARDING holds a `Sharding` for each result of an op, in a
# `PerValue`; on an argument or a result of a function it holds one `Sharding`.
SHARDING = "sdy.sharding"
SHARDING_RULE = "sdy.sharding_rule"


class AxisMove(NamedTuple):
    """One part of an all-to-all: `axes` leave dimension `source` and split dimension `target`."""

    axes: Axes
    source: int
    target: int


def _needs(op: Signature, **classes: type) -> None:
    for name, expected in classes.items():
        require(isinstance(op.attributes.get(name), expected), f"it needs the attribute {name}")


def _same_type(**attributes: type) -> TypeRule:
    def rule(op: Signature) -> Sequence[Type]:
        require(len(op.operands) == 1 and not op.regions, "it takes one operand")
        _needs(op, **attributes)
        return op.operands

    return rule


def _mesh_types(op: Signature) -> Sequence[Type]:
    _needs(op, sym_name=str, mesh=Mesh)
    return ()


def _constant_types(op: Signature) -> Sequence[Type]:
    require(not op.operands, "it takes no operands")
    _needs(op, value=Dense)
    return (op.attributes["value"].type,)


def _group_types(op: Signature) -> Sequence[Type]:
    (type,) = _same_type(group_id=int)(op)
    require(isinstance(type, TensorType), f"it takes a tensor, not {type}")
    return ()


def _barrier_types(op: Signature) -> Sequence[Type]:
    require(
        op.attributes.get("allowed_direction") in ("NONE", "FORWARD", "BACKWARD"),
        "allowed_direction must be NONE, FORWARD or BACKWARD; with BOTH it would block nothing",
    )
    return _same_type()(op)


def _body(op: Signature) -> Region:
    require(len(op.regions) == 1, "it takes one region")
    given, taken = len(op.operands), len(op.regions[0].arguments)
    require(given == taken, f"it has {given} operands, but its body has {taken} arguments")
    return op.regions[0]


def _named_computation_types(op: Signature) -> Sequence[Type]:
    _needs(op, name=str)
    body = _body(op).type
    for index, (operand, argument) in enumerate(zip(op.operands, body.arguments, strict=True)):
        require(operand == argument, f"operand {index} is {operand}, but the body takes {argument}")
    return body.results


def _manual_computation_types(op: Signature) -> Sequence[Type]:
    _needs(op, in_shardings=tuple, out_shardings=tuple, manual_axes=tuple)
    declared, returned = len(op.declared_types()), len(_body(op).results)
    require(declared == returned, f"it has {declared} results, but its body returns {returned}")
    return op.declared_types()


OPS: dict[str, OpDef] = {}


def _define(name: str, rule: TypeRule, *traits: Trait) -> OpDef:
    kind = OPS[f"sdy.{name}"] = OpDef(f"sdy.{name}", rule, traits)
    return kind


def _collective(name: str, **attributes: type) -> OpDef:
    return _define(name, _same_type(out_sharding=Sharding, **attributes), Trait.EFFECT)


# sym_name: str; mesh: Mesh. It lives in `Module.symbols`; see `mesh_symbol`.
MESH = _define("mesh", _mesh_types)
# value: Dense. Its copies are kept apart, so that their shardings can differ.
CONSTANT = _define("constant", _constant_types)
# sharding: Sharding. A constraint that nothing uses still speaks for its operand, so it is kept.
SHARDING_CONSTRAINT = _define("sharding_constraint", _same_type(sharding=Sharding), Trait.EFFECT)
RESHARD = _define("reshard", _same_type(sharding=Sharding))
# group_id: int. It has no results.
SHARDING_GROUP = _define("sharding_group", _group_types, Trait.EFFECT)
# allowed_direction: "NONE", "FORWARD" or "BACKWARD".
PROPAGATION_BARRIER = _define("propagation_barrier", _barrier_types)
# sharding: Sharding, optional.
DATA_FLOW_EDGE = _define("data_flow_edge", _same_type(), Trait.EFFECT)
FUNC_DATA_FLOW_EDGE = _define("func_data_flow_edge", _same_type(), Trait.EFFECT)
# in_shardings, out_shardings: tuples of Sharding; manual_axes: a tuple of names.
MANUAL_COMPUTATION = _define("manual_computation", _manual_computation_types, Trait.ISOLATED)
# name: str; in_shardings, out_shardings: tuples of Sharding, optional.
NAMED_COMPUTATION = _define("named_computation", _named_computation_types, Trait.ISOLATED)

# Collectives change the layout of a whole tensor to `out_sharding`, and leave its value alone.
# gathering_axes, slicing_axes, reduce_scatter_axes, axes: an `Axes` for each dimension.
ALL_GATHER = _collective("all_gather", gathering_axes=tuple)
ALL_SLICE = _collective("all_slice", slicing_axes=tuple)
REDUCE_SCATTER = _collective("reduce_scatter", reduce_scatter_axes=tuple)
SHARDED_TO_UNREDUCED = _collective("sharded_to_unreduced", axes=tuple)
# reduction_axes, axes: Axes. All-reduce and reduce-scatter may have reduction_op: "MAX" or "MIN".
ALL_REDUCE = _collective("all_reduce", reduction_axes=tuple)
REPLICATED_TO_UNREDUCED = _collective("replicated_to_unreduced", axes=tuple)
# params: a tuple of AxisMove.
ALL_TO_ALL = _collective("all_to_all", params=tuple)
COLLECTIVE_PERMUTE = _collective("collective_permute")

COLLECTIVES = (
    ALL_GATHER,
    ALL_SLICE,
    REDUCE_SCATTER,
    SHARDED_TO_UNREDUCED,
    ALL_REDUCE,
    REPLICATED_TO_UNREDUCED,
    ALL_TO_ALL,
    COLLECTIVE_PERMUTE,
)
# The ops whose one result has the value of their one operand.
IDENTITIES = (
    SHARDING_CONSTRAINT,
    RESHARD,
    PROPAGATION_BARRIER,
    DATA_FLOW_EDGE,
    FUNC_DATA_FLOW_EDGE,
    *COLLECTIVES,
)


def mesh_symbol(mesh: Mesh) -> Op:
    """What `Module.symbols` holds under `mesh.name`."""
    return Op(MESH, (), (), {"sym_name": mesh.name, "mesh": mesh})
