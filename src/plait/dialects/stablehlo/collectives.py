"""Type rules of the ops by which devices exchange tensors."""

from __future__ import annotations

from plait.dialects.stablehlo.constraints import (
    accumulated_elements,
    check,
    check_dimension,
    divides,
    product,
    quotient,
    replaced,
)
from plait.ir import DYNAMIC, Signature, TensorType
from plait.ir.types import U32

_UNUSED = -1  # Pads the shorter groups, where groups may differ in size.


def device_id(op: Signature) -> TensorType:
    return TensorType((), U32)


def _check_groups(op: Signature) -> list[int]:
    """Give the devices that the groups name."""
    groups = op.attributes["replica_groups"]
    devices = [device for group in groups for device in group if device != _UNUSED]
    is_valid = len(set(devices)) == len(devices) and min(devices, default=0) >= 0
    check(is_valid, "replica_groups {} must hold distinct device numbers", groups)
    return devices


def _check_partition(op: Signature) -> None:
    devices, groups = _check_groups(op), op.attributes["replica_groups"]
    is_complete = max(devices, default=-1) == len(devices) - 1
    check(is_complete, "replica_groups {} must hold every device up to the highest", groups)


def _group_size(op: Signature) -> int:
    """How many devices each group lists, or `DYNAMIC` where there is one implicit group."""
    _check_partition(op)
    groups = op.attributes["replica_groups"]
    sizes = {len(group) - group.count(_UNUSED) for group in groups}
    check(len(sizes) <= 1, "replica_groups {} must have one size", groups)
    return max(sizes, default=0) or DYNAMIC


def _participants(op: Signature) -> int:
    """How many devices take part. A group of replicas also spans their partitions."""
    size, attributes = _group_size(op), op.attributes
    spans_partitions = attributes.get("channel_id", 0) > 0
    return DYNAMIC if spans_partitions and not attributes.get("use_global_device_ids") else size


def all_gather(op: Signature, *operands: TensorType) -> list[TensorType]:
    d, count = op.attributes["all_gather_dim"], _participants(op)
    for x in operands:
        check_dimension("all_gather_dim", d, x.rank)
    return [x.with_shape(replaced(x.shape, d, product((x.shape[d], count)))) for x in operands]


def all_reduce(op: Signature, *operands: TensorType) -> list[TensorType]:
    _check_partition(op)
    return [_combined(op, x) for x in operands]


def _combined(op: Signature, x: TensorType) -> TensorType:
    return x.with_element(accumulated_elements("the computation", op.regions[0], [x])[0])


def reduce_scatter(op: Signature, x: TensorType) -> TensorType:
    d = op.attributes["scatter_dimension"]
    check_dimension("scatter_dimension", d, x.rank)
    return _split(_combined(op, x), d, _participants(op))


def _split(x: TensorType, d: int, count: int) -> TensorType:
    if count == DYNAMIC:
        return x.with_shape(replaced(x.shape, d, DYNAMIC))
    check(divides(count, x.shape[d]), "{} devices do not divide dimension {} of {}", count, d, x)
    return x.with_shape(replaced(x.shape, d, quotient(x.shape[d], count)))


def all_to_all(op: Signature, *operands: TensorType) -> list[TensorType]:
    split, joined = op.attributes["split_dimension"], op.attributes["concat_dimension"]
    count = op.attributes["split_count"]
    check(count > 0, "split_count must be positive")
    check(_group_size(op) in (count, DYNAMIC), "each group must have {} devices", count)
    results = []
    for x in operands:
        check_dimension("split_dimension", split, x.rank)
        check_dimension("concat_dimension", joined, x.rank)
        part = _split(x, split, count).shape
        results.append(x.with_shape(replaced(part, joined, product((part[joined], count)))))
    return results


def collective_broadcast(op: Signature, *operands: TensorType) -> tuple[TensorType, ...]:
    _check_groups(op)
    return operands


def collective_permute(op: Signature, x: TensorType) -> TensorType:
    pairs = op.attributes["source_target_pairs"]
    for ends in zip(*pairs, strict=True):
        is_valid = len(set(ends)) == len(ends) and min(ends) >= 0
        check(is_valid, "in {}, a device may send once and receive once", pairs)
    return x
