"""For each op that takes a shape as an operand, the op that takes it as an attribute."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

from plait.dialects import chlo
from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.dialects.stablehlo.constraints import check
from plait.dialects.stablehlo.reductions import DILATIONS, WINDOW
from plait.dialects.stablehlo.shapes import PADDINGS, SLICE_BOUNDS
from plait.errors import PlaitError, PlaitValueError
from plait.ir import Attributes, Function, Module, Op, OpDef, Rebuilder, TensorType, Type, Value
from plait.ir.symbolic import SymbolicInt
from plait.records import record

_SHAPE_OPERANDS = "indices_of_shape_operands"


class DependsOnData(Exception):
    """An operand that a static form needs is not known before the program runs."""


@record
class StaticOp:
    """An op, with its operands' shapes now static and some of their values known."""

    builder: TensorBuilder
    op: Op
    operands: tuple[Value, ...]
    known: Mapping[Value, NDArray[Any]]
    functions: Mapping[str, Function]

    def value(self, index: int) -> Any:
        """An operand's elements: a number, a tuple of them, or a tuple of rows."""
        check(-len(self.operands) <= index < len(self.operands), "it has too few operands")
        array = self.known.get(self.operands[index])
        if array is None:
            raise DependsOnData
        if array.ndim == 2:
            return tuple(map(tuple, array.tolist()))
        return tuple(array.tolist()) if array.ndim else array.item()

    def shaped(self, result: int, operand: int) -> TensorType:
        """The type of a result whose shape is an operand."""
        types = self.op.types[result : result + 1]
        if not types or not isinstance(declared := types[0], TensorType):
            raise PlaitError(f"result {result} must be a tensor")
        try:
            shape = self.value(operand)
        except DependsOnData:
            if declared.is_static:
                return declared
            raise
        is_shape = isinstance(shape, tuple) and all(
            type(n) in (int, SymbolicInt) and n >= 0 for n in shape
        )
        check(is_shape, "{} is not a shape", shape)
        return declared.with_shape(shape)

    def last(self, names: Sequence[str]) -> dict[str, Any]:
        """The last operands' values, under these names."""
        return {name: self.value(index) for index, name in enumerate(names, -len(names))}


# Adds the static form and gives its results, or raises `DependsOnData` before adding anything.
StaticForm = Callable[[StaticOp], Sequence[Value]]


def _with_result_shape(kind: OpDef, *kept: str) -> StaticForm:
    def form(site: StaticOp) -> Sequence[Value]:
        attributes = {name: site.op[name] for name in kept}
        return site.builder.create(kind, site.operands[:-1], attributes, (), [site.shaped(0, -1)])

    return form


def _with_attributes(kind: OpDef, *names: str) -> StaticForm:
    def form(site: StaticOp) -> Sequence[Value]:
        attributes = {**site.op.attributes, **site.last(names)}
        return site.builder.create(kind, site.operands[: -len(names)], attributes)

    return form


def _convolution(site: StaticOp) -> Sequence[Value]:
    """Its result's element type is declared, and its shape inferred."""
    attributes = {**site.op.attributes, "padding": site.value(2)}
    operands = site.operands[:2]
    (inferred,) = TensorBuilder().create(hlo.CONVOLUTION, operands, attributes)
    type = inferred.tensor.with_element(site.op.result.tensor.element)
    return site.builder.create(hlo.CONVOLUTION, operands, attributes, (), [type])


def _slice(site: StaticOp) -> Sequence[Value]:
    """JAX writes a slice at a computed place with `limit = start + sizes`."""
    builder, (x, start, limit, _) = site.builder, site.operands
    if start in site.known and limit in site.known:
        return _with_attributes(hlo.SLICE, *SLICE_BOUNDS)(site)
    if set(site.value(3)) - {1}:
        raise DependsOnData
    sizes = (
        site.op.result.shape if site.op.result.tensor.is_static else _distance(site, start, limit)
    )
    starts = [
        builder.reshape(builder.slice_along(start, 0, d, d + 1), ()) for d in range(len(sizes))
    ]
    return [builder.dynamic_slice(x, starts, sizes)]


def _distance(site: StaticOp, start: Value, limit: Value) -> tuple[int, ...]:
    if total := limit.made_by(hlo.ADD):
        for base, offset in (total.operands, total.operands[::-1]):
            if base is start and offset in site.known:
                return tuple(site.known[offset].tolist())
    raise DependsOnData


def _dimension_size(site: StaticOp) -> Sequence[Value]:
    extent = site.operands[0].shape[site.op["dimension"]]
    check(extent < 1 << 31, "the extent {} does not fit its result, an i32", extent)
    return [site.builder.scalar(extent, site.op.result.tensor.element)]


def _resized(site: StaticOp) -> Sequence[Value]:
    return [site.builder.slice_along(site.operands[0], site.op["dimension"], 0, site.value(1))]


STATIC_FORMS: Mapping[OpDef, StaticForm] = {
    hlo.DYNAMIC_BROADCAST_IN_DIM: _with_result_shape(hlo.BROADCAST_IN_DIM, "broadcast_dimensions"),
    hlo.DYNAMIC_CONV: _convolution,
    hlo.DYNAMIC_GATHER: _with_attributes(hlo.GATHER, "slice_sizes"),
    hlo.DYNAMIC_IOTA: _with_result_shape(hlo.IOTA, "iota_dimension"),
    hlo.DYNAMIC_PAD: _with_attributes(hlo.PAD, *PADDINGS),
    hlo.DYNAMIC_RESHAPE: _with_result_shape(hlo.RESHAPE),
    hlo.GET_DIMENSION_SIZE: _dimension_size,
    hlo.REAL_DYNAMIC_SLICE: _slice,
    hlo.SET_DIMENSION_SIZE: _resized,
}

# The custom calls that `jax.export` writes where StableHLO has no dynamic op.


def _shape_assertion(site: StaticOp) -> Sequence[Value]:
    if site.value(0):
        return ()
    details = {f"{{{i}}}": str(site.value(i + 1)) for i in range(len(site.operands) - 1)}
    template = str(site.op.attributes.get("error_message", "a shape assertion failed"))
    raise PlaitValueError(re.sub(r"\{\d+\}", lambda slot: details.get(slot[0], slot[0]), template))


def _reduce_window(site: StaticOp) -> Sequence[Value]:
    attributes = site.last((*WINDOW, *DILATIONS, "padding"))
    called = site.op.attributes.get("called_computations", ())
    check(len(called) == 1 and called[0].name in site.functions, "it needs one reducer")
    reducer, builder = site.functions[called[0].name].body, site.builder
    body = builder.region(
        reducer.type.arguments, lambda *xs: Rebuilder(builder).inline(reducer, xs)
    )
    return builder.create(hlo.REDUCE_WINDOW, site.operands[: -len(attributes)], attributes, [body])


def _top_k(site: StaticOp) -> Sequence[Value]:
    return site.builder.create(chlo.TOP_K, site.operands[:1], {"k": site.value(1)})


def _random_bits(site: StaticOp) -> Sequence[Value]:
    bits = site.shaped(1, 1)
    named = re.search(r"DEFAULT|THREE_FRY|PHILOX", str(site.op.attributes.get("rng_algorithm")))
    attributes, state = {"rng_algorithm": named and named[0]}, site.operands[0]
    return site.builder.create(hlo.RNG_BIT_GENERATOR, [state], attributes, (), [state.type, bits])


def _approximate_top_k(site: StaticOp) -> Sequence[Value]:
    operands, attributes, types = _without_shape_operands(site)
    config = attributes.get("mhlo.backend_config")
    if not isinstance(config, Mapping):
        raise PlaitError("it needs the attribute mhlo.backend_config")
    attributes["mhlo.backend_config"] = {**config, "top_k": site.value(len(operands) - 1)}
    attributes["call_target_name"] = "ApproxTopK"
    return site.builder.create(hlo.CUSTOM_CALL, operands[:-1], attributes, (), types)


def _with_shaped_results(site: StaticOp) -> Sequence[Value]:
    operands, attributes, types = _without_shape_operands(site)
    return site.builder.create(hlo.CUSTOM_CALL, operands, attributes, (), types)


def _without_shape_operands(site: StaticOp) -> tuple[list[Value], dict[str, Any], list[Type]]:
    """A custom call's operands, attributes and types, with the results' shapes in the types."""
    attributes = dict(site.op.attributes)
    indices = _shape_operands(attributes, len(site.op.results))
    types: list[Type] = [site.shaped(result, operand) for result, operand in enumerate(indices)]
    attributes.pop(_SHAPE_OPERANDS)
    if isinstance(layouts := attributes.get("operand_layouts"), tuple):
        attributes["operand_layouts"] = tuple(
            [x for i, x in enumerate(layouts) if i not in indices]
        )
    return [x for i, x in enumerate(site.operands) if i not in indices], attributes, types


def _shape_operands(attributes: Attributes, count: int) -> list[int]:
    array = getattr(attributes.get(_SHAPE_OPERANDS), "array", None)
    if array is None or array.shape != (count,) or array.dtype.kind != "i":
        raise PlaitError(f"{_SHAPE_OPERANDS} must give an operand for each result")
    indices: list[int] = array.tolist()
    return indices


_CUSTOM_FORMS: Mapping[str, StaticForm] = {
    "shape_assertion": _shape_assertion,
    "stablehlo.dynamic_approx_top_k": _approximate_top_k,
    "stablehlo.dynamic_reduce_window": _reduce_window,
    "stablehlo.dynamic_rng_bit_generator": _random_bits,
    "stablehlo.dynamic_top_k": _top_k,
}


def has_dynamic_shapes(module: Module) -> bool:
    """Whether any op takes a shape as an operand, or gives a result of unknown shape."""
    return any(
        static_form(op) is not None or not all(type.is_static for type in op.types)
        for op in module.walk()
    )


def static_form(op: Op) -> StaticForm | None:
    if op.kind is not hlo.CUSTOM_CALL:
        return STATIC_FORMS.get(op.kind)
    general = _with_shaped_results if _SHAPE_OPERANDS in op.attributes else None
    return _CUSTOM_FORMS.get(op["call_target_name"], general)
