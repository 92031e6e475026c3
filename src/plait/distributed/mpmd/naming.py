"""Gives named computations and named tensors the meshes that the user assigned to their names."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from plait.dialects import mpmd
from plait.dialects.mpmd import MeshTensorType, Topology
from plait.distributed.mpmd.fragments import map_pipelines, new_fragment
from plait.errors import PlaitError
from plait.ir import Attributes, Builder, Function, Module, Op, Rebuilder, Region, TensorType, Value
from plait.ir.attributes import NO_ATTRIBUTES

ASSIGNMENT = "plait.name_to_mesh_assignment"

_ENTRY = re.compile(r"([^@]+)@([^#]+?)(?:#(\w+))?(?:/(\d{1,9}))?")


class MeshAssignment(NamedTuple):
    """Where the user has put a name."""

    mesh: str
    memory_kind: str | None
    stage: int | None


def map_named_ops(module: Module, *, assignment: str | None = None) -> Module:
    """Turn named computations into fragments, and put named tensors on their meshes.

    `assignment` is `NAME@MESH[/STAGE],...`, by default the function's attribute. Every named
    computation needs a mesh; a named tensor with none is dropped. One computation inside another
    is inlined. It leaves `mpmd.assign` and `mpmd.unassign` around whatever it placed.
    """

    def place(function: Function) -> Region:
        text = function.attributes.get(ASSIGNMENT, "") if assignment is None else assignment
        try:
            places = _read_assignment(text)
        except PlaitError as error:
            raise error.at(function.location) from None
        return _Placer(places, mpmd.topology_of(function)).region(function.body)

    return map_pipelines(module, place)


def _read_assignment(text: object) -> dict[str, MeshAssignment]:
    if not isinstance(text, str):
        raise PlaitError(f'{ASSIGNMENT} must be a string such as "f@m0,g@m1"')
    places: dict[str, MeshAssignment] = {}
    for entry in filter(None, map(str.strip, text.split(","))):
        if not (found := _ENTRY.fullmatch(entry)):
            raise PlaitError(f"cannot read the assignment {entry!r}; write NAME@MESH[/STAGE]")
        name, mesh, memory_kind, stage = found.groups()
        place = MeshAssignment(mesh, memory_kind, None if stage is None else int(stage))
        if places.setdefault(name, place) != place:
            raise PlaitError(f'"{name}" is assigned twice')
    return places


def add_fragment(
    builder: Builder,
    mesh: str,
    operands: Sequence[Value],
    body: Region,
    attributes: Attributes = NO_ATTRIBUTES,
) -> list[Value]:
    """Add a fragment among ops that take and give plain tensors."""
    assigned = [_assign(builder, value, MeshAssignment(mesh, None, None)) for value in operands]
    fragment = new_fragment(mesh, assigned, body, builder.location, attributes)
    return [_unassign(builder, value) for value in builder.append(fragment)]


def _assign(builder: Builder, value: Value, place: MeshAssignment) -> Value:
    if not isinstance(value.type, TensorType):
        return value
    type = MeshTensorType(place.mesh, value.type, memory_kind=place.memory_kind)
    return builder.apply(mpmd.ASSIGN, value, type=type)


def _unassign(builder: Builder, value: Value) -> Value:
    return builder.apply(mpmd.UNASSIGN, value) if isinstance(value.type, MeshTensorType) else value


class _Placer(Rebuilder[Builder]):
    def __init__(self, places: Mapping[str, MeshAssignment], topology: Topology) -> None:
        super().__init__(Builder())
        self._places, self._topology = places, topology
        self._parent: Op | None = None  # The outermost op, loops aside, that is being rebuilt.

    def visit(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        if self._parent is not None:
            return self._nested(op, operands, self._parent)
        if op.kind is mpmd.NAMED_TENSOR:
            if op["name"] not in self._places:
                return operands
            place = self._place(op["name"], op)
            return [_unassign(self.builder, _assign(self.builder, operands[0], place))]
        self._parent = None if op.kind is mpmd.FOR else op
        is_computation = op.kind is mpmd.NAMED_COMPUTATION
        results = self._fragment(op, operands) if is_computation else self.keep(op, operands)
        self._parent = None
        return results

    def _place_of(self, computation: Op) -> MeshAssignment:
        origin = computation["origin"]
        if origin.name not in self._places:
            message = f'{origin} has no mesh; add "{origin.name}@MESH" to {ASSIGNMENT}'
            raise PlaitError(message, computation.location)
        return self._place(origin.name, computation)

    def _place(self, name: str, op: Op) -> MeshAssignment:
        try:
            self._topology.mesh(self._places[name].mesh)
        except PlaitError as error:
            message = f'"{name}" cannot be placed, since {error.message}'
            raise PlaitError(message, op.location) from None
        return self._places[name]

    def _fragment(self, computation: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        place = self._place_of(computation)
        attributes = {**computation.attributes, "origin": (computation["origin"],)}
        if place.stage is not None:
            attributes["stage_id"] = place.stage
        body = self.region(computation.regions[0])
        return add_fragment(self.builder, place.mesh, operands, body, attributes)

    def _nested(self, op: Op, operands: tuple[Value, ...], parent: Op) -> Sequence[Value]:
        if op.kind.name not in mpmd.OPS:
            return self.keep(op, operands)
        if parent.kind is not mpmd.NAMED_COMPUTATION:
            raise PlaitError(f"{op.kind} cannot stand inside {parent.kind}", op.location)
        if op.kind is mpmd.NAMED_COMPUTATION:
            self._check_same_mesh(op["origin"].name, op, parent)
            return self.inline(op.regions[0], operands)
        if op.kind is mpmd.NAMED_TENSOR:
            self._check_same_mesh(op["name"], op, parent)
        if op.kind is mpmd.REDUCE and len(operands) > 1:
            return [combined(self.builder, op, operands)]
        return self.keep(op, operands) if op.kind is mpmd.FOR else operands

    def _check_same_mesh(self, name: str, op: Op, parent: Op) -> None:
        outer = self._place_of(parent)
        if (mesh := self._places.get(name, outer).mesh) != outer.mesh:
            raise PlaitError(
                f'"{name}" is assigned to the mesh "{mesh}", but it is inside {parent["origin"]}, '
                f'which runs on "{outer.mesh}"',
                op.location,
            )


def combined(builder: Builder, reduction: Op, operands: Sequence[Value]) -> Value:
    """What an `mpmd.reduce` makes of operands that are all in one place."""
    total, *others = operands
    for value in others:
        total = builder.apply(mpmd.REDUCERS[reduction["reduction"]], total, value)
    return total
