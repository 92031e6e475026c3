"""Propagates shardings across fragments and transfers, and writes them into mesh tensors' types.

The pipeline is flattened into one ordinary function, so that the ordinary propagation sees all of
it. Only the shardings between fragments are kept: each fragment is partitioned by itself later.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from plait.dialects import mpmd, sdy
from plait.dialects.mpmd import MeshTensorType
from plait.distributed.mpmd.fragments import (
    constrained,
    describe,
    inline_fragment,
    is_pipeline,
    mesh_type,
    names_of,
    without_boundaries,
)
from plait.distributed.sharding.pipelines import propagation_pipeline
from plait.distributed.spmd.program import all_shardings, without_shardings
from plait.errors import PlaitError
from plait.ir import Builder, Function, Module, Op, Rebuilder, Region, Type, Value


def propagate_shardings(module: Module) -> Module:
    """Give each mesh tensor the sharding that propagation finds for it.

    It needs a function of only fragments and transfers, as the import pipeline leaves, and passes
    over any other. Shardings cross a transfer between meshes of one shape. Those on arguments and
    results move from attributes into types.
    """
    for function in list(module.functions.values()):
        if is_pipeline(function) and _is_flat(function):
            module = _propagated(module, function)
    return module


def _is_flat(function: Function) -> bool:
    return all(op.kind in (mpmd.FRAGMENT, mpmd.TRANSFER) for op in function.body.ops)


def flattened(module: Module) -> Module:
    """What propagation sees of an imported entry: one function, with extra results at the end."""
    return _with_entry(module, _FragmentInliner(module.entry()).flat())


def _with_entry(module: Module, entry: Function) -> Module:
    others = [f for f in module.functions.values() if f.visibility == "private"]
    return replace(module.with_functions([*others, entry]), default_entry=entry.name)


def _propagated(module: Module, function: Function) -> Module:
    flattener = _FragmentInliner(function)
    flat = _with_entry(module, flattener.flat())
    if not any(all_shardings(flat)):
        return module
    flat = propagation_pipeline(flat)
    body = _Typist(function, flattener.shardings_in(flat.entry())).typed()
    typed = replace(
        function,
        body=body,
        argument_attributes=without_shardings(function.argument_attributes),
        result_attributes=without_shardings(function.result_attributes),
    )
    check_tilings(typed)
    functions = {**module.functions, function.name: typed}
    return replace(module, functions=functions, symbols={**module.symbols, **flat.symbols})


def check_tilings(function: Function) -> None:
    """Each value must be split over the devices of the mesh that it is on."""
    topology, body = mpmd.topology_of(function), function.body
    for value in (*body.arguments, *(value for op in body.ops for value in op.results)):
        if isinstance(type := value.type, MeshTensorType) and type.tiling:
            mesh, maker = topology.mesh(type.mesh), value.made_by(*mpmd.FRAGMENTS)
            if type.tiling.mesh.shape != mesh.shape:
                what = f"a result of {describe(maker)}" if maker else type.tensor
                raise PlaitError(
                    f"{what} is sharded over {type.tiling.mesh}, "
                    f'but the mesh "{type.mesh}" is {mesh}',
                    maker.location if maker else function.location,
                )


def _declared(value: Value) -> sdy.Sharding | None:
    return value.type.sharding if isinstance(value.type, MeshTensorType) else None


class _FragmentInliner:
    """Makes the flat function. It also returns each result of a fragment, to learn its sharding."""

    def __init__(self, function: Function) -> None:
        self._function, self._topology = function, mpmd.topology_of(function)
        self._rebuilder = Rebuilder(Builder())
        self._flat: dict[Value, Value] = {}
        self._arguments: dict[Value, Value] = {}  # Its own, then what comes from unlike meshes.
        self._made = [v for op in function.body.ops if op.kind is mpmd.FRAGMENT for v in op.results]

    def flat(self) -> Function:
        function, body = self._function, self._function.body
        for value in body.arguments:
            self._add_argument(value)
        for op in body.ops:
            self._rebuilder.builder.location = op.location
            if op.kind is mpmd.TRANSFER:
                self._add_transfer(op)
            else:
                self._add_fragment(op)
        results = [self._flat[value] for value in (*body.results, *self._made)]
        given = {
            index: {sdy.SHARDING: sharding}
            for index, value in enumerate(self._arguments)
            if (sharding := _declared(value) or sdy.argument_sharding(function, index))
        }
        region = Region(self._arguments.values(), self._rebuilder.builder.ops, results)
        return replace(function, body=region, attributes={}, argument_attributes=given)

    def shardings_in(self, flat: Function) -> dict[Value, sdy.Sharding | None]:
        found = {v: sdy.argument_sharding(flat, i) for i, v in enumerate(self._arguments)}
        for index, value in enumerate(self._made, len(self._function.body.results)):
            found[value] = sdy.function_result_sharding(flat, index)
        return found

    def _add_argument(self, value: Value) -> None:
        self._flat[value] = self._arguments[value] = Value(value.type.plain, value.name)

    def _add_transfer(self, op: Op) -> None:
        source, target = (self._topology.mesh(mesh_type(v).mesh) for v in (*op.operands, op.result))
        if source.same_layout(target):
            wanted = next(iter(sdy.result_shardings(op)), _declared(op.result))
            value = self._flat[op.operands[0]]
            self._flat[op.result] = constrained(self._rebuilder.builder, value, wanted)
        else:
            self._add_argument(op.result)

    def _add_fragment(self, op: Op) -> None:
        results = inline_fragment(self._rebuilder, op, [self._flat[v] for v in op.operands])
        for value, result in zip(op.results, results, strict=True):
            self._flat[value] = constrained(self._rebuilder.builder, result, _declared(value))


class _Typist(Rebuilder[Builder]):
    """Rebuilds the pipeline with shardings in its types."""

    def __init__(self, function: Function, found: dict[Value, sdy.Sharding | None]) -> None:
        super().__init__(Builder())
        self._function, self._found = function, found
        self._wanted = [
            sdy.function_result_sharding(function, index)
            for index in range(len(function.body.results))
        ]

    def typed(self) -> Region:
        body = self._function.body
        for value, wanted in zip(body.results, self._wanted, strict=True):
            if wanted and wanted.is_closed and value.op:
                self._found[value] = wanted
        arguments = [Value(self._type(v, self._found[v]), v.name) for v in body.arguments]
        results = list(map(self._returned, self.inline(body, arguments), self._wanted))
        return Region(arguments, self.builder.ops, results)

    def visit(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        if op.kind is mpmd.TRANSFER:
            sharding = self._found.get(op.result, _declared(op.result) or _declared(operands[0]))
            return [self.builder.apply(op.kind, *operands, type=self._type(op.result, sharding))]
        types = [self._type(value, self._found[value]) for value in op.results]
        attributes, names = without_boundaries(op.attributes), names_of(op)
        return self.builder.create(op.kind, operands, attributes, op.regions, types, names)

    def _returned(self, value: Value, wanted: sdy.Sharding | None) -> Value:
        """The value in the sharding that a result wants.

        A value that is returned twice, or is an argument, may have to be resharded.
        """
        if not (wanted and wanted.is_closed) or (type := self._type(value, wanted)) == value.type:
            return value
        return self.builder.apply(mpmd.TRANSFER, value, type=type)

    def _type(self, value: Value, sharding: sdy.Sharding | None) -> Type:
        if not isinstance(value.type, MeshTensorType):
            return value.type
        return replace(value.type, sharding=replace(value.type, sharding=sharding).tiling)
