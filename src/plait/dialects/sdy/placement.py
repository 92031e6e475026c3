"""Where shardings are written in a module, and how to read them."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from plait.dialects import stablehlo as hlo
from plait.dialects.sdy import ops
from plait.dialects.sdy.meshes import Mesh
from plait.dialects.sdy.shardings import PerValue, Sharding
from plait.ir import Attributes, Function, Module, Op, OpDef, Value

# These ops keep their results' shardings in an attribute of their own, not in `sdy.sharding`.
_ONE_SHARDING = {
    **dict.fromkeys((ops.SHARDING_CONSTRAINT, ops.RESHARD, ops.DATA_FLOW_EDGE), "sharding"),
    **dict.fromkeys(ops.COLLECTIVES, "out_sharding"),
}
COMPUTATIONS = (ops.MANUAL_COMPUTATION, ops.NAMED_COMPUTATION)


def named_meshes(module: Module) -> dict[str, Mesh]:
    return {name: op["mesh"] for name, op in module.symbols.items() if op.kind is ops.MESH}


def result_shardings(op: Op) -> tuple[Sharding, ...]:
    """The sharding of each result, or nothing if the op has none."""
    attributes = op.attributes
    if name := _ONE_SHARDING.get(op.kind):
        return (attributes[name],) if name in attributes else ()
    name = "out_shardings" if op.kind in COMPUTATIONS else ops.SHARDING
    shardings: tuple[Sharding, ...] = attributes.get(name, ())
    return shardings


def with_result_shardings(
    kind: OpDef, attributes: Attributes, shardings: Sequence[Sharding]
) -> dict[str, Any]:
    """An op's attributes, changed so that its results have these shardings."""
    if name := _ONE_SHARDING.get(kind):
        return {**attributes, name: shardings[0]}
    name = "out_shardings" if kind in COMPUTATIONS else ops.SHARDING
    return {**attributes, name: PerValue(shardings)}


def argument_sharding(function: Function, index: int) -> Sharding | None:
    return function.argument_attributes.get(index, {}).get(ops.SHARDING)


def function_result_sharding(function: Function, index: int) -> Sharding | None:
    return function.result_attributes.get(index, {}).get(ops.SHARDING)


def without_axes(sharding: Sharding, names: Collection[str]) -> Sharding:
    """A sharding as it is seen inside a computation that is manual along these axes."""
    return sharding.filtered(lambda axis: axis.name not in names) if names else sharding


def with_free_axes(outer: Sharding, inner: Sharding, names: Collection[str]) -> Sharding:
    """The reverse of `without_axes`: the manual axes of `outer`, then the axes of `inner`."""
    if not names:
        return inner
    manual = outer.filtered(lambda axis: axis.name in names)
    pairs = zip(manual.dims, inner.dims, strict=True)
    dims = tuple([free._replace(axes=fixed.axes + free.axes) for fixed, free in pairs])
    return replace(outer, mesh=inner.mesh, dims=dims)


def body_argument_shardings(op: Op) -> tuple[Sharding, ...]:
    """The sharding of each argument of a named or manual computation's body, or nothing."""
    manual_axes = op.attributes.get("manual_axes", ())
    return tuple([without_axes(s, manual_axes) for s in op.attributes.get("in_shardings", ())])


def value_shardings(function: Function) -> dict[Value, Sharding]:
    """The sharding of each value that has one. After propagation, any other is replicated.

    Inside a manual computation, shardings have only the axes that are still free.
    """
    found = {
        argument: sharding
        for index, argument in enumerate(function.body.arguments)
        if (sharding := argument_sharding(function, index))
    }
    for op in function.body.walk():
        shardings = result_shardings(op)
        found.update(zip(op.results, shardings, strict=False))
        if op.kind in COMPUTATIONS:
            found.update(zip(op.regions[0].arguments, body_argument_shardings(op), strict=False))
        elif op.kind is hlo.WHILE:
            for region in op.regions:
                found.update(zip(region.arguments, shardings, strict=False))
    return found
