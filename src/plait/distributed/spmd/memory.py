"""How much memory a device needs for a per-device program, from the live ranges of its values."""

from __future__ import annotations

from plait.dialects import sdy
from plait.dialects import stablehlo as hlo
from plait.ir import Module, Op, Region, TensorType, TupleType, Type, Value
from plait.opt.inline import inline_calls


def peak_bytes(local_module: Module) -> int:
    """The most bytes that are alive at once if the entry function's ops run one by one.

    The caller holds the arguments throughout. Any other value lives from the op that makes it to
    its last use. Fusion is not foreseen; `driver/memory.py` measures the compiled program.
    """
    body = inline_calls(local_module).entry().body
    return sum(bytes_of(value.type) for value in body.arguments) + _peak_inside(body)


def bytes_of(type: Type) -> int:
    """A tensor whose shape is not known yet counts as nothing."""
    if isinstance(type, TupleType):
        return sum(map(bytes_of, type.members))
    return type.nbytes if isinstance(type, TensorType) and type.is_static else 0


def is_made_on_demand(op: Op) -> bool:
    """Whether it is an iota or one repeated number, which its users make for themselves."""
    if op.kind in (hlo.CONSTANT, sdy.CONSTANT):
        return bool(op["value"].is_splat)
    return op.kind is hlo.IOTA or (op.kind is hlo.BROADCAST_IN_DIM and not op.operands[0].shape)


def _peak_inside(region: Region) -> int:
    """Of the values that the region's ops make. The walk runs backward, from each last use."""
    alive: set[Value] = set(region.results)
    sizes = {
        value: bytes_of(value.type)
        for op in region.ops
        for value in op.results
        if value in alive or not is_made_on_demand(op)
    }
    peak = held = sum(sizes.get(value, 0) for value in alive)
    for op in reversed(region.ops):
        for value in (*op.results, *op.inputs()):
            if value not in alive:
                alive.add(value)
                held += sizes.get(value, 0)
        peak = max(peak, held + max(map(_peak_inside, op.regions), default=0))
        held -= sum(sizes.get(value, 0) for value in op.results)
    return peak
