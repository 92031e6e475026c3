"""The ops of the mpmd dialect and their type rules."""

from __future__ import annotations

from collections.abc import Sequence

from plait.dialects import stablehlo as hlo
from plait.dialects.mpmd.types import MeshTensorType, Origin
from plait.dialects.sdy import PerValue
from plait.errors import PlaitError
from plait.ir import (
    TOKEN,
    FunctionType,
    OpDef,
    Signature,
    SymbolRef,
    TensorType,
    Trait,
    Type,
    Typed,
    require,
)
from plait.ir.nodes import TypeRule
from plait.ir.types import I32, U32

# Attributes of functions.
TOPOLOGY = "topology"
MESH_SHAPE = "mesh_shape"  # The mesh of a function that holds a fragment's body.
# Attributes of calls and fragments.
CALL_COUNTER = "call_counter"  # The microbatch, as a ui32.
INPUT_GRADIENTS = "split_keep_transferred"  # The half of a backward pass that others wait for,
WEIGHT_GRADIENTS = "split_drop_transferred"  # and the half that they do not.

# How `mpmd.reduce` combines its operands. With "NONE" it has only one.
REDUCERS = {
    "ADD": hlo.ADD,
    "MAX": hlo.MAXIMUM,
    "MIN": hlo.MINIMUM,
    "MUL": hlo.MULTIPLY,
    "OR": hlo.OR,
    "AND": hlo.AND,
}

OPS: dict[str, OpDef] = {}


def _define(name: str, rule: TypeRule, *traits: Trait) -> OpDef:
    kind = OPS[f"mpmd.{name}"] = OpDef(f"mpmd.{name}", rule, traits)
    return kind


def _body(op: Signature) -> FunctionType:
    require(len(op.regions) == 1, "it needs one region")
    return op.regions[0].type


def _tensor(types: Sequence[Type], role: str) -> TensorType:
    if len(types) != 1 or not isinstance(types[0], TensorType):
        raise PlaitError(f"it needs one {role}, a tensor")
    return types[0]


def _mesh_tensor(types: Sequence[Type], role: str) -> MeshTensorType:
    if len(types) != 1 or not isinstance(types[0], MeshTensorType):
        raise PlaitError(f"it needs one {role}, a mesh tensor")
    return types[0]


def _check_count(op: Signature, name: str, least: int) -> int:
    """The value of a ui32 attribute, or `least` if it is absent."""
    count = op.attributes.get(name, Typed(least, "ui32"))
    is_valid = isinstance(count, Typed) and count.type == "ui32" and least <= count.value < 2**32
    require(is_valid, f"{name} must be a ui32 of at least {least}")
    return int(count.value)


def _named_computation_types(op: Signature) -> Sequence[Type]:
    require(isinstance(op.attributes.get("origin"), Origin), "it needs a name")
    body = _body(op)
    _check_count(op, CALL_COUNTER, 0)
    require(body.arguments == op.operands, "its region's arguments must have its operands' types")
    for type in body.arguments + body.results:
        require(isinstance(type, TensorType) or type == TOKEN, f"{type} is no tensor or token")
    return body.results


def _named_tensor_types(op: Signature) -> Sequence[Type]:
    require(isinstance(op.attributes.get("name"), str), "it needs a name")
    return [_tensor(op.operands, "operand")]


def _check_placement(op: Signature) -> None:
    """A fragment takes and gives only what is on its own mesh."""
    mesh, origins = op.attributes.get("mesh_name"), op.attributes.get("origin")
    require(isinstance(mesh, str), "it needs a mesh_name")
    if not isinstance(origins, tuple) or not all(isinstance(o, Origin) for o in origins):
        raise PlaitError("it needs a list of origins")
    require(type(op.attributes.get("stage_id", 0)) is int, "its stage must be an integer")
    _check_count(op, CALL_COUNTER, 0)
    for role, types in (("operand", op.operands), ("result", op.declared_types())):
        for index, given in enumerate(types):
            if not isinstance(given, MeshTensorType):
                require(given == TOKEN, f"{role} {index} must be a mesh tensor, not {given}")
            elif given.mesh != mesh:
                raise PlaitError(
                    f'[{", ".join(map(str, origins))}] runs on the mesh "{mesh}", but its {role} '
                    f'{index} is on "{given.mesh}"; only mpmd.transfer moves a value'
                )


def _fragment_types(op: Signature) -> Sequence[Type]:
    _check_placement(op)
    results = op.declared_types()
    outer = plain_signature(op.operands, results)
    if outer != _body(op):
        raise PlaitError(f"its region must have the type {outer}, not {_body(op)}")
    for name, types in (("in_shardings", op.operands), ("out_shardings", results)):
        if (shardings := op.attributes.get(name)) is not None:
            is_valid = isinstance(shardings, PerValue) and len(shardings) == len(types)
            require(is_valid, f"{name} must be a list of {len(types)} shardings")
    return results


def plain_signature(operands: Sequence[Type], results: Sequence[Type]) -> FunctionType:
    """The type of the body of a fragment that has these operands and results."""
    return FunctionType(tuple([t.plain for t in operands]), tuple([t.plain for t in results]))


def _call_types(op: Signature) -> Sequence[Type]:
    require(isinstance(op.attributes.get("callee"), SymbolRef), "it needs a callee")
    _check_count(op, CALL_COUNTER, 0)
    return op.declared_types()


def _fragment_call_types(op: Signature) -> Sequence[Type]:
    require(isinstance(op.attributes.get("function"), SymbolRef), "it needs a callee")
    _check_placement(op)
    return op.declared_types()


def _transfer_types(op: Signature) -> Sequence[Type]:
    source, target = (
        _mesh_tensor(op.operands, "operand"),
        _mesh_tensor(op.declared_types(), "result"),
    )
    require(source.tensor == target.tensor, f"it cannot make {target.tensor} of {source.tensor}")
    for kind in (source.memory_kind, target.memory_kind):
        is_known = kind in (None, "device", "pinned_host")
        require(is_known, f'a memory kind is "device" or "pinned_host", not "{kind}"')
    return [target]


def _replicated(type: MeshTensorType) -> TensorType:
    require(not (type.sharding and type.sharding.is_split), f"{type} must be replicated")
    return type.tensor


def _assign_types(op: Signature) -> Sequence[Type]:
    source, target = _tensor(op.operands, "operand"), _mesh_tensor(op.declared_types(), "result")
    require(source == _replicated(target), f"it cannot make {target.tensor} of {source}")
    return [target]


def _unassign_types(op: Signature) -> Sequence[Type]:
    return [_replicated(_mesh_tensor(op.operands, "operand"))]


def _for_types(op: Signature) -> Sequence[Type]:
    body = _body(op)
    require("iterations" in op.attributes, "it needs the attribute iterations")
    trips, factor = _check_count(op, "iterations", 1), _check_count(op, "unroll_factor", 1)
    require(trips % factor == 0, f"the unroll factor {factor} does not divide {trips} iterations")
    takes_index = body.arguments[-1:] in ((TensorType((), U32),), (TensorType((), I32),))
    require(takes_index, "its region's last argument must be the index, a 32-bit scalar")
    carries_operands = body.arguments[:-1] == op.operands == body.results
    require(carries_operands, "its region must take and give values of its operands' types")
    return op.operands


def _broadcast_types(op: Signature) -> Sequence[Type]:
    return [_tensor(op.operands, "operand")]


def _reduce_types(op: Signature) -> Sequence[Type]:
    reduction = op.attributes.get("reduction")
    require(reduction in (*REDUCERS, "NONE"), "it needs a reduction, such as add")
    require(reduction != "NONE" or len(op.operands) == 1, "with no reduction it takes one operand")
    require(len(set(op.operands)) == 1, "it needs operands, all of one type")
    return [_tensor(op.operands[:1], "operand")]


# What users write. origin: Origin.
NAMED_COMPUTATION = _define("named_computation", _named_computation_types, Trait.ISOLATED)
NAMED_TENSOR = _define("named_tensor", _named_tensor_types)  # name
CALL = _define("call", _call_types)  # callee, and perhaps call_counter
FOR = _define("for", _for_types)  # iterations, and perhaps unroll_factor
BROADCAST = _define("broadcast", _broadcast_types)  # Its result may be used on any mesh.
REDUCE = _define("reduce", _reduce_types)  # reduction. Its operands may be on several meshes.

# The border between plain tensors and mesh tensors, until every value has a mesh.
ASSIGN = _define("assign", _assign_types)
UNASSIGN = _define("unassign", _unassign_types)

# mesh_name; origin: a tuple of Origin, empty if the mesh was inferred; perhaps stage_id,
# call_counter, in_shardings and out_shardings.
FRAGMENT = _define("fragment", _fragment_types, Trait.ISOLATED)
# As a fragment, but its body is `function`, which takes plain tensors.
FRAGMENT_CALL = _define("fragment_call", _fragment_call_types)
TRANSFER = _define("transfer", _transfer_types)

FRAGMENTS = (FRAGMENT, FRAGMENT_CALL)
