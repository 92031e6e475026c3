"""The last steps: each result becomes a value of its own, and each fragment a call."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence

from plait.dialects import mpmd, sdy
from plait.dialects.mpmd import MeshTensorType
from plait.distributed.mpmd.fragments import (
    describe,
    is_pipeline,
    map_pipelines,
    mesh_type,
    names_of,
    without_boundaries,
)
from plait.errors import PlaitError
from plait.ir import (
    Attributes,
    Builder,
    Function,
    Module,
    Op,
    Rebuilder,
    Region,
    SymbolRef,
    Value,
)
from plait.ir.equivalence import region_key


def uniquify_results(module: Module) -> Module:
    """Copy each result that is an argument or is returned twice, so that none aliases another.

    Each mesh gets one inferred fragment that makes its copies. It stands right after the latest
    producer of its operands, where merging can absorb it, or first if it copies only arguments.
    """
    return map_pipelines(module, lambda function: _with_unique_results(function.body))


def _with_unique_results(body: Region) -> Region:
    places: defaultdict[Value, list[int]] = defaultdict(list)
    for index, value in enumerate(body.results):
        places[value].append(index)
    copied: defaultdict[str, list[int]] = defaultdict(list)
    for value, indices in places.items():
        if isinstance(value.type, MeshTensorType) and (value.op is None or len(indices) > 1):
            copied[value.type.mesh] += indices
    position: dict[Op | None, float] = {None: -1, **{op: i for i, op in enumerate(body.ops)}}
    ops, results = list(body.ops), list(body.results)
    for mesh, indices in copied.items():
        copier = _copier(mesh, [body.results[index] for index in indices])
        position[copier] = max(position[value.op] for value in copier.operands) + 0.5
        ops.append(copier)
        for index, copy in zip(indices, copier.results, strict=True):
            results[index] = copy
    return Region(body.arguments, sorted(ops, key=position.__getitem__), results)


def _copier(mesh: str, values: Sequence[Value]) -> Op:
    inside = {value: Value(value.type.plain, value.name) for value in values}
    body = Region(inside.values(), (), [inside[value] for value in values])
    attributes = {"mesh_name": mesh, "origin": ()}
    return Op(mpmd.FRAGMENT, tuple(inside), [value.type for value in values], attributes, (body,))


def lower_to_fragment_calls(module: Module) -> Module:
    """Make each fragment's body a function, which equal fragments share, and call it."""
    lowerer = _FragmentOutliner(module)
    for function in filter(is_pipeline, module.functions.values()):
        lowerer.topology = mpmd.topology_of(function)
        lowerer.functions[function.name] = function.with_body(lowerer.region(function.body))
    return module.with_functions(lowerer.functions.values())


def boundary_attributes(
    values: Sequence[Value], mesh: sdy.Mesh | None = None
) -> dict[int, Attributes]:
    """The shardings of a fragment's operands or results. With a mesh, replicated ones have one."""
    attributes: dict[int, Attributes] = {}
    for index, type in enumerate(map(mesh_type, values)):
        if sharding := type.tiling or (mesh and sdy.Sharding.unsplit(mesh, type)):
            attributes[index] = {sdy.SHARDING: sharding}
    return attributes


def require_tensors(fragment: Op) -> None:
    for value in fragment.operands + fragment.results:
        if not isinstance(value.type, MeshTensorType):
            raise PlaitError(
                f"only tensors can enter or leave a fragment, but a {value.type} crosses the "
                f"border of {describe(fragment)}",
                fragment.location,
            )


class _FragmentOutliner(Rebuilder[Builder]):
    topology: mpmd.Topology

    def __init__(self, module: Module) -> None:
        super().__init__(Builder())
        self.functions = dict(module.functions)
        self._taken = {*module.functions, *module.symbols}
        self._names: dict[Hashable, str] = {}

    def visit(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        if op.kind is not mpmd.FRAGMENT:
            return self.keep(op, operands)
        require_tensors(op)
        attributes = {**without_boundaries(op.attributes), "function": SymbolRef(self._callee(op))}
        return self.builder.create(
            mpmd.FRAGMENT_CALL, operands, attributes, (), op.types, names_of(op)
        )

    def _callee(self, fragment: Op) -> str:
        (body,), mesh = fragment.regions, self.topology.mesh(fragment["mesh_name"])
        shardings = tuple([mesh_type(v).sharding for v in fragment.operands + fragment.results])
        key = region_key(body), shardings, mesh
        if key not in self._names:
            name = self._names[key] = self._new_name(fragment)
            boundary = boundary_attributes(fragment.operands), boundary_attributes(fragment.results)
            self.functions[name] = Function(
                name, body, "private", {mpmd.MESH_SHAPE: mesh}, *boundary, fragment.location
            )
        return self._names[key]

    def _new_name(self, fragment: Op) -> str:
        name = f"p{len(self._names)}"
        if origins := fragment["origin"]:
            name += "_" + re.sub(r"\W", "_", origins[0].name, flags=re.ASCII)
            name += "_backward" if origins[0].transposes else ""
        while name in self._taken:
            name += "_"
        return name
