"""What makes a mesh, a sharding or a rule valid. Each check raises `PlaitError`, with no place."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache

from plait.dialects.sdy.factors import FactorKind, ShardingRule, TensorFactors, factor_name
from plait.dialects.sdy.meshes import Axes, Axis, Mesh, format_axes
from plait.dialects.sdy.shardings import Sharding
from plait.errors import PlaitError
from plait.ir import TensorType, TupleType, Type, require


def check_mesh(mesh: Mesh) -> None:
    for name, size in mesh.shape:
        require(size >= 1, f'the mesh axis "{name}" has size {size}; it must be at least 1')
    for name, count in Counter(name for name, _ in mesh.shape).items():
        require(count == 1, f'the mesh has two axes named "{name}"')
    ids = list(mesh.device_ids)
    require(min(ids, default=0) >= 0, "device ids must not be negative")
    if not mesh.shape:
        require(len(ids) <= 1, "a mesh with no axes can have only one device id")
    elif ids:
        require(len(ids) == mesh.size, f"the mesh has {mesh.size} devices but {len(ids)} ids")
        is_permutation = sorted(ids) == list(range(mesh.size))
        require(is_permutation, f"the device ids must be 0 to {mesh.size - 1}, each once")


@lru_cache(maxsize=4096)
def check_sharding(sharding: Sharding, type: Type | None, manual: Collection[str] = ()) -> None:
    """Check a sharding for a value, inside computations that are manual along these axes."""
    if isinstance(type, TupleType):
        require(len(type.members) == 1, f"only a tuple of one can have a sharding, not {type}")
        (type,) = type.members
    shape = getattr(type, "shape", None)
    if shape is None or sharding.mesh.is_maximal:
        holder = "a single device" if sharding.mesh.is_maximal else type or "an op with no result"
        is_bare = not (sharding.dims or sharding.replicated or sharding.unreduced)
        require(is_bare, f"a sharding for {holder} can have no dimensions or axes")
        return
    rank = len(sharding.dims)
    require(rank == len(shape), f"the sharding has {rank} dimensions, but {type} has {len(shape)}")
    for index, dim in enumerate(sharding.dims):
        can_propagate = dim.axes or dim.is_open or dim.priority is None
        require(can_propagate, f"dimension {index} is empty and closed, so it can have no priority")
    check_sorted(sharding.replicated, sharding.mesh, "replicated")
    check_sorted(sharding.unreduced, sharding.mesh, "unreduced")
    check_axes([*sharding.axes_by_dim, sharding.replicated, sharding.unreduced], sharding.mesh)
    for axis in sharding.all_axes():
        check_not_manual(axis.name, manual)


def check_not_manual(name: str, manual: Collection[str]) -> None:
    require(name not in manual, f'axis "{name}" is already manual in an enclosing computation')


def check_sorted(axes: Axes, mesh: Mesh, role: str) -> None:
    for axis in axes:
        mesh.axis(axis.name)
    ordered = mesh.in_order(axes)
    require(axes == ordered, f"{role} axes must be in the mesh's order: {format_axes(ordered)}")


def check_axes(lists: Iterable[Axes], mesh: Mesh) -> None:
    """Check lists of axes that are all used on one tensor."""
    seen: dict[str, list[Axis]] = {}
    for axes in lists:
        for axis in axes:
            require(mesh.axis(axis.name).size == axis.whole_size, f"{axis} is of another mesh")
            for other in seen.setdefault(axis.name, []):
                require(axis != other, f"axis {axis} is used twice")
                is_apart = not axis.overlaps(other) and axis.can_coexist(other)
                require(is_apart, f"axis {axis} overlaps {other}, which is used too")
            seen[axis.name].append(axis)
        for major, minor in itertools.pairwise(axes):
            if major.is_followed_by(minor):
                joined = major.between(major.pre_size, minor.end)
                raise PlaitError(f"{major}, {minor} must be written as one axis, {joined}")


def check_rule(rule: ShardingRule, operands: Sequence[Type], results: Sequence[Type]) -> None:
    _check_tensors(rule, rule.operands, operands, "operand")
    _check_tensors(rule, rule.results, results, "result")
    used = {factor for tensor in rule.tensors for dim in tensor for factor in dim}
    kept = {factor for tensor in rule.results for dim in tensor for factor in dim}
    for index, factor in enumerate(rule.factors):
        require(index in used, f"no tensor has the rule's factor {factor_name(index)}")
        is_summed = factor.kind is FactorKind.REDUCTION
        is_wrongly_kept = is_summed and index in kept
        require(not is_wrongly_kept, f"a result has reduced factor {factor_name(index)}")


def _check_tensors(
    rule: ShardingRule, tensors: Sequence[TensorFactors], types: Sequence[Type], role: str
) -> None:
    require(types, f"an op with no {role} cannot have a sharding rule")
    require(len(tensors) == len(types), f"the rule has {len(tensors)} {role}s, not {len(types)}")
    for position, (tensor, type) in enumerate(zip(tensors, types, strict=True)):
        where = f"in the sharding rule, {role} {position}"
        if not (isinstance(type, TensorType) and type.is_static):
            raise PlaitError(f"{where} must be a tensor of known shape, not {type}")
        require(len(tensor) == type.rank, f"{where} has {len(tensor)} dimensions, not {type.rank}")
        for factor, count in Counter(factor for dim in tensor for factor in dim).items():
            name = factor_name(factor)
            require(factor < len(rule.factors), f"{where} has factor {name}, which has no size")
            require(count == 1, f"{where} has factor {name} twice")
        for dim in tensor:
            is_plain = len(dim) == 1 or all(rule.factors[factor].size != 1 for factor in dim)
            require(is_plain, f"{where} has a factor of size 1 among others in one dimension")
