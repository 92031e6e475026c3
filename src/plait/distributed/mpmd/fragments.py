"""What every pass needs to know about fragments, and how to make, join and place them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import zip_longest
from typing import Any

from plait.dialects import mpmd, sdy
from plait.dialects.mpmd import MeshTensorType
from plait.errors import Location
from plait.ir import (
    Attributes,
    Builder,
    Function,
    Module,
    Op,
    Rebuilder,
    Region,
    TensorType,
    Type,
    Value,
)
from plait.ir.attributes import NO_ATTRIBUTES

BOUNDARIES = ("in_shardings", "out_shardings")


def map_pipelines(module: Module, change: Callable[[Function], Region]) -> Module:
    """Give each function that has a topology a new body."""
    return module.with_functions(
        f.with_body(change(f)) if is_pipeline(f) else f for f in module.functions.values()
    )


def is_pipeline(function: Function) -> bool:
    """Whether the function has a topology."""
    return mpmd.TOPOLOGY in function.attributes and not function.is_declaration


def mesh_type(value: Value) -> MeshTensorType:
    assert isinstance(value.type, MeshTensorType), value.type
    return value.type


def on_mesh(type: Type, mesh: str) -> Type:
    """The type that a value has outside a fragment. A token belongs to no mesh."""
    return MeshTensorType(mesh, type) if isinstance(type, TensorType) else type


def is_inferred(op: Op) -> bool:
    """Whether plait made the fragment, for ops that the user did not place."""
    return op.kind is mpmd.FRAGMENT and not op["origin"]


def is_named(op: Op) -> bool:
    """Whether the fragment holds a computation that the user named."""
    return op.kind in mpmd.FRAGMENTS and bool(op["origin"])


def is_backward(fragment: Op) -> bool:
    return any(origin.transposes for origin in fragment["origin"])


def microbatch_of(op: Op) -> int | None:
    counter = op.attributes.get(mpmd.CALL_COUNTER)
    return None if counter is None else int(counter.value)


def body_of(fragment: Op, module: Module) -> Region:
    if fragment.kind is mpmd.FRAGMENT_CALL:
        return module.functions[fragment["function"].name].body
    return fragment.regions[0]


def describe(fragment: Op) -> str:
    """How errors speak of it: `"layer0"(1) of microbatch 2 on mesh "m0"`."""
    names = "+".join(map(str, fragment["origin"])) or "an inferred fragment"
    half = "the weight gradients of " if mpmd.WEIGHT_GRADIENTS in fragment.attributes else ""
    microbatch = microbatch_of(fragment)
    which = "" if microbatch is None else f" of microbatch {microbatch}"
    return f'{half}{names}{which} on mesh "{fragment["mesh_name"]}"'


def call_signature(call: Op) -> Hashable:
    """Fragment calls that are equal in this run the same program."""
    return call["function"], tuple([value.type for value in call.operands]), call.types


def source_of(value: Value) -> Value:
    """The value itself, or the one that transfers have brought here."""
    while transfer := value.made_by(mpmd.TRANSFER):
        (value,) = transfer.operands
    return value


def producers(op: Op) -> list[Op]:
    """The ops whose results it uses, seen through transfers."""
    return list(dict.fromkeys(filter(None, (source_of(value).op for value in op.inputs()))))


def users_of(body: Region) -> defaultdict[Value, list[Op]]:
    users: defaultdict[Value, list[Op]] = defaultdict(list)
    for op in body.ops:
        for value in op.inputs():
            users[value].append(op)
    return users


def without_boundaries(attributes: Attributes) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if name not in BOUNDARIES}


def fresh(values: Iterable[Value]) -> list[Value]:
    """New arguments of a body, one to stand for each value."""
    return [Value(value.type.plain, value.name) for value in values]


def outlined(ops: Sequence[Op], results: Sequence[Value]) -> tuple[tuple[Value, ...], Region]:
    """The outer values that some ops use, and a copy of the ops that takes those as arguments."""
    inputs = Region((), ops, results).captures()
    builder, arguments = Builder(), fresh(inputs)
    returned = Rebuilder(builder).inline(Region(inputs, ops, results), arguments)
    return inputs, Region(arguments, builder.ops, returned)


def inline_fragment(
    rebuilder: Rebuilder[Builder], fragment: Op, arguments: Sequence[Value]
) -> list[Value]:
    """Add a copy of its body, with its `in_shardings` and `out_shardings` as constraints."""

    def at_boundary(name: str, values: Sequence[Value]) -> list[Value]:
        pairs = zip_longest(values, fragment.attributes.get(name, ()))
        return [constrained(rebuilder.builder, value, sharding) for value, sharding in pairs]

    results = rebuilder.inline(fragment.regions[0], at_boundary("in_shardings", arguments))
    return at_boundary("out_shardings", results)


def constrained(builder: Builder, value: Value, sharding: sdy.Sharding | None) -> Value:
    return builder.apply(sdy.SHARDING_CONSTRAINT, value, sharding=sharding) if sharding else value


def new_fragment(
    mesh: str,
    operands: Iterable[Value],
    body: Region,
    location: Location | None,
    attributes: Attributes = NO_ATTRIBUTES,
) -> Op:
    """A fragment with replicated results. It is an inferred one unless given an origin."""
    types = [on_mesh(value.type, mesh) for value in body.results]
    names = [value.name for value in body.results]
    attributes = {"origin": (), **attributes, "mesh_name": mesh}
    return Op(mpmd.FRAGMENT, tuple(operands), types, attributes, (body,), location, names)


def without_transfers(body: Region) -> list[Op]:
    return [op for op in body.ops if op.kind is not mpmd.TRANSFER]


class PipelineRebuilder(Rebuilder[Builder]):
    """Keeps a fragment without walking its body, which uses no outer value and holds most ops."""

    def __init__(self) -> None:
        super().__init__(Builder())

    def keep(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        if op.kind is not mpmd.FRAGMENT:
            return super().keep(op, operands)
        if operands != op.operands:
            op = Op(
                op.kind, operands, op.types, op.attributes, op.regions, op.location, names_of(op)
            )
        return self.builder.append(op)


def names_of(op: Op) -> list[str]:
    return [value.name for value in op.results]


def reordered(body: Region, ops: Iterable[Op]) -> Region:
    """`regrouped`, with nothing joined."""
    return regrouped(body, [[op] for op in ops])


def regrouped(body: Region, groups: Sequence[Sequence[Op]]) -> Region:
    """The body with each group of fragments joined into one, and the groups in this order.

    The groups hold every op but the transfers, each of which is put right after its producer.
    """
    number = {op: index for index, group in enumerate(groups) for op in group}
    escaping = set(body.results)
    transfers: defaultdict[int | None, list[Op]] = defaultdict(list)
    for op in body.ops:
        escaping.update(v for v in op.inputs() if v.op and number.get(v.op) != number.get(op))
        if op.kind is mpmd.TRANSFER:
            producer = source_of(op.result).op
            transfers[number[producer] if producer else None].append(op)
    rebuilder = PipelineRebuilder()
    _keep(rebuilder, transfers[None])
    for index, group in enumerate(groups):
        if len(group) == 1:
            _keep(rebuilder, group)
        else:
            _join(rebuilder, group, escaping)
        _keep(rebuilder, transfers[index])
    return Region(body.arguments, rebuilder.builder.ops, rebuilder.mapped(body.results))


def _keep(rebuilder: Rebuilder[Builder], ops: Iterable[Op]) -> None:
    for op in ops:
        made = rebuilder.keep(op, rebuilder.mapped(op.operands))
        rebuilder.mapping.update(zip(op.results, made, strict=True))


def _join(outer: Rebuilder[Builder], group: Sequence[Op], escaping: set[Value]) -> None:
    inputs = Region((), group, ()).captures()
    outputs = [value for op in group for value in op.results if value in escaping]
    inner = Rebuilder(Builder())
    inside = dict(zip(inputs, fresh(inputs), strict=True))
    for op in group:
        results = inline_fragment(inner, op, [inside[value] for value in op.operands])
        inside.update(zip(op.results, results, strict=True))
    body = Region([inside[v] for v in inputs], inner.builder.ops, [inside[v] for v in outputs])
    outer.builder.location = next(filter(is_named, group), group[0]).location
    made = outer.builder.create(
        mpmd.FRAGMENT,
        outer.mapped(inputs),
        _joined_attributes(group),
        [body],
        [value.type for value in outputs],
        [value.name for value in outputs],
    )
    outer.mapping.update(zip(outputs, made, strict=True))


def _joined_attributes(group: Sequence[Op]) -> Attributes:
    """Those of the named fragments, if there are any."""
    members = [op for op in group if is_named(op)] or group[:1]
    attributes = {name: value for op in members for name, value in op.attributes.items()}
    attributes["origin"] = tuple(dict.fromkeys(o for op in members for o in op["origin"]))
    return without_boundaries(attributes)
