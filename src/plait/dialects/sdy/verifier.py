"""Checks the shardings of a whole module: what an op's type rule cannot see by itself."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

from plait.dialects import func
from plait.dialects.sdy import ops
from plait.dialects.sdy.checks import check_not_manual, check_rule, check_sharding
from plait.dialects.sdy.collectives import check_collective, check_kept_partial_results
from plait.dialects.sdy.factors import ShardingRule
from plait.dialects.sdy.meshes import size_of
from plait.dialects.sdy.placement import COMPUTATIONS, result_shardings, value_shardings
from plait.dialects.sdy.shardings import PerValue, Sharding, shape_of
from plait.errors import Location, PlaitError
from plait.ir import DYNAMIC, Function, Module, Op, Region, TensorType, Type, Value, require


def verify_shardings(module: Module) -> None:
    """Raise `PlaitError` at the first sharding, rule or sdy op that is not valid."""
    for function in module.functions.values():
        _FunctionVerifier(function).verify()


@contextmanager
def _naming(subject: str, location: Location | None = None) -> Iterator[None]:
    try:
        yield
    except PlaitError as error:
        raise PlaitError(f"{subject}: {error.message}", error.location or location) from None


class _FunctionVerifier:
    def __init__(self, function: Function) -> None:
        self.function = function

    @cached_property
    def shardings(self) -> dict[Value, Sharding]:
        return value_shardings(self.function)

    @cached_property
    def use_counts(self) -> Counter[Value]:
        ops = list(self.function.body.walk())
        regions = [self.function.body, *(region for op in ops for region in op.regions)]
        return Counter(
            [v for op in ops for v in op.operands] + [v for r in regions for v in r.results]
        )

    def verify(self) -> None:
        function = self.function
        for role, types, attributes in (
            ("argument", function.type.arguments, function.argument_attributes),
            ("result", function.type.results, function.result_attributes),
        ):
            for position, found in attributes.items():
                with _naming(f"{role} {position} of @{function.name}", function.location):
                    if (sharding := found.get(ops.SHARDING)) is not None:
                        require(
                            isinstance(sharding, Sharding), "sdy.sharding must be #sdy.sharding"
                        )
                        check_sharding(sharding, types[position])
        # An op's own attributes come first, since other ops' checks read them.
        for op in list(self._verify_region(function.body, frozenset())):
            with _naming(op.kind.name, op.location):
                self._verify_operand(op)

    def _verify_region(self, region: Region, manual: frozenset[str]) -> Iterator[Op]:
        """Check each op's attributes. Yields the sdy ops whose operand has to be checked too."""
        for op in region.ops:
            is_sdy = op.kind.name in ops.OPS
            if is_sdy or ops.SHARDING in op.attributes or ops.SHARDING_RULE in op.attributes:
                with _naming(op.kind.name, op.location):
                    _verify_attributes(op, manual)
            if is_sdy and op.kind in ops.IDENTITIES:
                yield op
            for nested in op.regions:
                names = op["manual_axes"] if op.kind is ops.MANUAL_COMPUTATION else ()
                yield from self._verify_region(nested, manual.union(names))

    def _verify_operand(self, op: Op) -> None:
        (operand,) = op.operands
        if op.kind in ops.COLLECTIVES:
            check_collective(op, self.shardings.get(operand))
        elif op.kind in (ops.DATA_FLOW_EDGE, ops.FUNC_DATA_FLOW_EDGE):
            self._verify_edge(op, operand)
        elif op.kind is not ops.PROPAGATION_BARRIER and op["sharding"].unreduced:
            target = op["sharding"]
            check_kept_partial_results(self.shardings.get(operand, target), target)

    def _verify_edge(self, op: Op, operand: Value) -> None:
        require(DYNAMIC not in shape_of(operand.type), f"{operand.type} has no static shape")
        require(self.use_counts[operand] == 1, "it must be the only user of its operand")
        maker = operand.op
        if op.kind is ops.FUNC_DATA_FLOW_EDGE:
            is_boundary = operand.made_by(func.CALL) or operand in self.function.body.arguments
            require(is_boundary, "its operand must be a function's argument or a call's result")
        elif maker is not None and maker.kind not in COMPUTATIONS:
            require(maker.kind.name not in ops.OPS, f"its operand cannot come from {maker.kind}")


def _verify_attributes(op: Op, manual: frozenset[str]) -> None:
    attributes = op.attributes
    operand_types = [operand.type for operand in op.operands]
    if ops.SHARDING in attributes:
        is_per_value = isinstance(attributes[ops.SHARDING], PerValue)
        require(is_per_value, "sdy.sharding on an op must be #sdy.sharding_per_value")
        _verify_each(attributes[ops.SHARDING], op.types, "result", manual)
    if ops.SHARDING_RULE in attributes:
        is_rule = isinstance(attributes[ops.SHARDING_RULE], ShardingRule)
        require(is_rule, "sdy.sharding_rule must be #sdy.op_sharding_rule")
        check_rule(attributes[ops.SHARDING_RULE], operand_types, op.types)
    if op.kind in COMPUTATIONS:
        for name, types in (("in_shardings", operand_types), ("out_shardings", op.types)):
            if name in attributes:
                _verify_each(attributes[name], types, f"{name} entry", manual)
    elif op.kind in ops.IDENTITIES:
        for sharding in result_shardings(op):
            require(isinstance(sharding, Sharding), "its sharding must be #sdy.sharding")
            check_sharding(sharding, op.result.type, manual)
    if op.kind is ops.MANUAL_COMPUTATION:
        _verify_manual_computation(op, manual)


def _verify_each(
    shardings: Sequence[Sharding], types: Sequence[Type], role: str, manual: frozenset[str]
) -> None:
    if not types and len(shardings) == 1:  # It says where an op with no results runs.
        check_sharding(shardings[0], None)
        return
    require(
        len(shardings) == len(types), f"it has {len(shardings)} shardings for {len(types)} values"
    )
    for position, (sharding, type) in enumerate(zip(shardings, types, strict=True)):
        with _naming(f"{role} {position}"):
            check_sharding(sharding, type, manual)


def _verify_manual_computation(op: Op, enclosing: frozenset[str]) -> None:
    names, (body,) = op["manual_axes"], op.regions
    shardings = op["in_shardings"] + op["out_shardings"]
    meshes = [s.mesh for s in shardings if not s.mesh.is_empty] or [s.mesh for s in shardings]
    for name, count in Counter(names).items():
        require(count == 1, f'manual axis "{name}" is listed twice')
        check_not_manual(name, enclosing)
        require(all(meshes[0].same_layout(mesh) for mesh in meshes), "it needs one mesh for all")
        for mesh in meshes[:1]:
            mesh.axis(name)
    for role, outer, inner, written in (
        ("operand", op.operands, body.arguments, op["in_shardings"]),
        ("result", op.results, body.results, op["out_shardings"]),
    ):
        for position, (whole, piece) in enumerate(zip(outer, inner, strict=True)):
            with _naming(f"{role} {position}"):
                expected = _piece_type(whole.type, written[position], names)
                require(piece.type == expected, f"the body must have {expected}, not {piece.type}")


def _piece_type(type: Type, sharding: Sharding, names: Sequence[str]) -> Type:
    """What one device sees of a value, inside a computation that is manual along these axes."""
    if not isinstance(type, TensorType):
        return type
    manual = sharding.filtered(lambda axis: axis.name in names)
    for index, (size, dim) in enumerate(zip(type.shape, manual.dims, strict=False)):
        are_major = sharding.dims[index].axes[: len(dim.axes)] == dim.axes
        require(are_major, f"in dimension {index}, manual axes must come before free ones")
        pieces = size_of(dim.axes)
        divides = size == DYNAMIC or size % pieces == 0
        require(divides, f"its manual axes make {pieces} pieces, which do not divide {size}")
    return manual.local_type(type)
