"""Finds a mesh for each op and argument that has none, and adds the transfers between meshes.

Two things are worked out for each plain tensor. Its *home* flows forwards: what is computed from
a fragment's result can be computed only on that fragment's mesh. Its *uses* flow backwards from
the fragments that need it. An op runs at its home, or, if it has none, on each mesh that uses it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from plait.dialects import mpmd
from plait.dialects import stablehlo as hlo
from plait.dialects.mpmd import MeshTensorType
from plait.distributed.mpmd.fragments import (
    PipelineRebuilder,
    describe,
    map_pipelines,
    mesh_type,
    new_fragment,
    on_mesh,
    outlined,
)
from plait.distributed.mpmd.naming import combined
from plait.distributed.mpmd.unrolling import expand_microbatches
from plait.errors import PlaitError
from plait.ir import Builder, Function, Module, Op, Region, TensorType, Value

_PLACED = (*mpmd.FRAGMENTS, mpmd.TRANSFER, mpmd.ASSIGN, mpmd.UNASSIGN)
_CROSSINGS = (mpmd.BROADCAST, mpmd.REDUCE)  # Neither homes nor uses flow through these.
_ADVICE = "Use mpmd.broadcast or mpmd.named_tensor, or put the op in a named computation"


def introduce_transfers(module: Module) -> Module:
    """Replace each `mpmd.assign` of an `mpmd.unassign` with a transfer, or with nothing."""
    return map_pipelines(module, lambda function: _TransferMaker().region(function.body))


class _TransferMaker(PipelineRebuilder):
    def visit(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        if op.kind is mpmd.ASSIGN and (unassign := operands[0].made_by(mpmd.UNASSIGN)):
            return [_moved(self.builder, unassign.operands[0], mesh_type(op.result))]
        return self.keep(op, operands)


def _moved(builder: Builder, value: Value, type: MeshTensorType) -> Value:
    return value if value.type == type else builder.apply(mpmd.TRANSFER, value, type=type)


def infer_meshes(module: Module, *, infer_transfers: bool = False) -> Module:
    """Put each op that has no mesh in a fragment of its own, and each argument on a mesh.

    It needs names to have been mapped, and leaves only fragments and transfers. Transfers are
    slow, so only some values are sent unasked: arguments, sums, and the results of fragments,
    broadcasts and reductions. To need any other on a second mesh is an error, unless
    `infer-transfers` is set.
    """

    def infer(function: Function) -> Region:
        placement = _MeshInference(function, infer_transfers)
        return _FragmentWrapper(placement).body(function.body)

    return map_pipelines(expand_microbatches(module), infer)


class _MeshInference:
    """Where each plain tensor is made and used."""

    def __init__(self, function: Function, infer_transfers: bool) -> None:
        self._body, self._names = function.body, mpmd.topology_of(function).names
        self._infer_transfers = infer_transfers
        self.home: dict[Value, str] = {}
        # The meshes that need a value, each with a fragment there that does.
        self.uses: defaultdict[Value, dict[str, Op | None]] = defaultdict(dict)
        self._find_homes()
        self._find_uses()
        self._settle_leaves()
        self._find_uses()

    def meshes_of(self, values: Iterable[Value]) -> list[str]:
        """Where the results of one op are made, in the order of the topology."""
        values = list(values)
        homes = {self.home[value] for value in values if value in self.home}
        meshes = homes or {mesh for value in values for mesh in self.uses[value]}
        return sorted(meshes, key=self._names.index)

    def runs_on(self, op: Op) -> list[str]:
        """The meshes that run the op.

        An op with effects runs once, on the mesh that its operands suggest.
        """
        meshes = self.meshes_of(op.results)
        if op.has_effects():
            return (meshes or self.meshes_of(op.inputs()) or self._names)[:1]
        return meshes

    def _may_cross(self, op: Op) -> bool:
        """Whether the op may take operands from several meshes. As in Shardy, a sum may."""
        return op.kind is hlo.ADD or self._infer_transfers

    def _find_homes(self) -> None:
        for op in self._body.ops:
            if op.kind is mpmd.UNASSIGN:
                self.home[op.result] = mesh_type(op.operands[0]).mesh
            elif op.kind not in _PLACED + _CROSSINGS:
                homes = {self.home[value]: value for value in op.inputs() if value in self.home}
                if len(homes) == 1:
                    (home,) = homes
                    self.home.update(dict.fromkeys(op.results, home))
                elif homes and not self._may_cross(op):
                    raise _never_meet(op, homes)

    def _find_uses(self) -> None:
        readers = {v: op for op in self._body.ops if op.kind in mpmd.FRAGMENTS for v in op.operands}
        for op in reversed(self._body.ops):
            if op.kind is mpmd.ASSIGN:
                self.uses[op.operands[0]][mesh_type(op.result).mesh] = readers.get(op.result)
            elif op.kind not in _PLACED + _CROSSINGS:
                self._pass_uses_back(op)

    def _pass_uses_back(self, op: Op) -> None:
        wanted = {mesh: user for value in op.results for mesh, user in self.uses[value].items()}
        meshes = self.runs_on(op)
        for mesh, user in wanted.items():
            if mesh not in meshes and not self._may_cross(op):
                raise _never_arrives(op, meshes[0], mesh, user)
        for value in op.inputs():
            for mesh in meshes:
                self.uses[value].setdefault(mesh, wanted.get(mesh))

    def _settle_leaves(self) -> None:
        """Give a mesh to what no fragment needs directly: results, and what is to be sent."""
        near = self._neighbourhoods()
        leaves: list[tuple[Value, Sequence[Value]]] = [
            (value, op.operands + op.results)
            for op in reversed(self._body.ops)
            if op.kind in _CROSSINGS
            for value in op.operands
        ]
        for value, relatives in leaves + [(value, ()) for value in self._body.results]:
            if not self.meshes_of([value]):
                mesh = near.get(value) or (self.meshes_of(relatives) or self._names)[0]
                self.uses[value][mesh] = None

    def _neighbourhoods(self) -> dict[Value, str]:
        """For each value, a mesh that has it or something that it is computed from."""
        near = {value: self.first(value) for value in self._body.arguments if self.uses[value]}
        for op in self._body.ops:
            meshes = self.meshes_of(op.results) or [near[v] for v in op.inputs() if v in near][-1:]
            near.update((value, mesh) for value in op.results for mesh in meshes[:1])
        return near

    def first(self, value: Value) -> str:
        return (self.meshes_of([value]) or self._names)[0]


def _never_meet(op: Op, homes: dict[str, Value]) -> PlaitError:
    sources = " and ".join(_origin_text(value, mesh) for mesh, value in homes.items())
    return PlaitError(
        f"{op.kind} cannot run on any mesh: its operands come from {sources}. {_ADVICE}",
        op.location,
    )


def _origin_text(value: Value, mesh: str) -> str:
    """The nearest fragment on this mesh that a value is computed from."""
    pending, seen = [value], {value}
    for op in filter(None, (earlier.op for earlier in pending)):
        if op.kind in mpmd.FRAGMENTS and op["mesh_name"] == mesh:
            return describe(op)
        pending += [earlier for earlier in op.inputs() if earlier not in seen]
        seen.update(op.inputs())
    return f'the mesh "{mesh}"'


def _never_arrives(op: Op, home: str, mesh: str, user: Op | None) -> PlaitError:
    needer = describe(user) if user else f'the mesh "{mesh}"'
    return PlaitError(
        f"{needer} needs the result of {op.kind}, which never reaches it: it is computed on "
        f'"{home}". {_ADVICE}',
        op.location,
    )


class _FragmentWrapper:
    """Builds the function in which every value is a mesh tensor."""

    def __init__(self, placement: _MeshInference) -> None:
        self._placement = placement
        self._placed = PipelineRebuilder()  # For ops that are on a mesh already.
        self._builder = self._placed.builder
        # Each plain tensor on each mesh that has it. The first is where it was made.
        self._copies: defaultdict[Value, dict[str, Value]] = defaultdict(dict)

    def body(self, body: Region) -> Region:
        arguments = [self._argument(value) for value in body.arguments]
        for op in body.ops:
            self._builder.location = op.location
            self._add(op)
        return Region(arguments, self._builder.ops, map(self._original, body.results))

    def _argument(self, value: Value) -> Value:
        if not isinstance(value.type, TensorType):
            return value
        mesh = self._placement.first(value)
        self._copies[value][mesh] = Value(on_mesh(value.type, mesh), value.name)
        return self._copies[value][mesh]

    def _original(self, value: Value) -> Value:
        return next(iter(self._copies[value].values()), self._placed.mapping.get(value, value))

    def _fetch(self, value: Value, mesh: str) -> Value:
        """The value on this mesh, by a transfer if need be."""
        copies = self._copies[value]
        if mesh not in copies:
            source = self._original(value)
            if not isinstance(source.type, MeshTensorType):
                return source
            copies[mesh] = _moved(self._builder, source, MeshTensorType(mesh, value.tensor))
        return copies[mesh]

    def _add(self, op: Op) -> None:
        if op.kind is mpmd.ASSIGN:
            type = mesh_type(op.result)
            value = self._fetch(op.operands[0], type.mesh)
            self._placed.mapping[op.result] = _moved(self._builder, value, type)
        elif op.kind is mpmd.UNASSIGN:
            value = self._original(op.operands[0])
            self._copies[op.result] = {mesh_type(value).mesh: value}
        elif op.kind in _PLACED:
            made = self._placed.keep(op, tuple(map(self._original, op.operands)))
            self._placed.mapping.update(zip(op.results, made, strict=True))
        elif op.kind in _CROSSINGS:
            self._reduce(op)
        else:
            for mesh in self._placement.runs_on(op):
                self._wrap(op, mesh)

    def _wrap(self, op: Op, mesh: str) -> None:
        if op.kind.name in mpmd.OPS:
            raise PlaitError(f"{op.kind} has no mesh; map names to meshes first", op.location)
        if any(isinstance(value.type, MeshTensorType) for value in op.inputs()):
            raise PlaitError(f"{op.kind} cannot take a mesh tensor outside a fragment", op.location)
        inputs, body = outlined([op], op.results)
        operands = [self._fetch(value, mesh) for value in inputs]
        made = self._builder.append(new_fragment(mesh, operands, body, op.location))
        for result, value in zip(op.results, made, strict=True):
            self._copies[result][mesh] = value

    def _reduce(self, op: Op) -> None:
        """Each mesh combines its own operands, and sends one value to each mesh that needs all."""
        if len(op.operands) == 1:
            self._copies[op.result] = self._copies[op.operands[0]]
            return
        by_mesh: defaultdict[str, list[Value]] = defaultdict(list)
        for value in map(self._original, op.operands):
            by_mesh[mesh_type(value).mesh].append(value)
        parts = [self._combine(op, values, mesh) for mesh, values in by_mesh.items()]
        for mesh in self._placement.runs_on(op):
            type = MeshTensorType(mesh, op.result.tensor)
            arrived = [_moved(self._builder, part, type) for part in parts]
            self._copies[op.result][mesh] = self._combine(op, arrived, mesh)

    def _combine(self, op: Op, values: Sequence[Value], mesh: str) -> Value:
        if len(values) == 1:
            return values[0]
        builder = self._builder
        body = builder.region(
            [op.result.type] * len(values), lambda *xs: [combined(builder, op, xs)]
        )
        return builder.append(new_fragment(mesh, values, body, op.location))[0]
