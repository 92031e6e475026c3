"""The sizes of a program's values, and how many bytes of them are alive at once without fusion."""

from __future__ import annotations

import operator

from plait.dialects import sdy
from plait.dialects import stablehlo as hlo
from plait.ir import Module, Op, Region, TensorType, TupleType, Type
from plait.ir.liveness import live_bytes
from plait.opt.inline import inline_calls


def unfused_peak(local_module: Module) -> int:
    """The most bytes that are alive at once if the entry function's ops run one by one.

    The caller holds the arguments throughout. Any other value lives from the op that makes it to
    its last use. `explain` shows it beside the true peak, which `driver/memory.py` reads from the
    buffer plan.
    """
    body = inline_calls(local_module).entry().body
    return sum(bytes_of(value.type) for value in body.arguments) + _peak_inside(body)


def bytes_of(type: Type) -> int:
    """The size of a value of this type. A tensor whose shape is not known yet has none."""
    if isinstance(type, TupleType):
        return sum(map(bytes_of, type.members))
    return type.nbytes if isinstance(type, TensorType) and type.is_static else 0


def is_made_on_demand(op: Op) -> bool:
    """Whether it is an iota or one repeated number, which its users make for themselves."""
    if op.kind in (hlo.CONSTANT, sdy.CONSTANT):
        return bool(op["value"].is_splat)
    return op.kind is hlo.IOTA or (op.kind is hlo.BROADCAST_IN_DIM and not op.operands[0].shape)


def _peak_inside(region: Region) -> int:
    """The peak of the values that the region's ops make."""
    ops, results = region.ops, set(region.results)
    made = [[x for x in op.results if x in results or not is_made_on_demand(op)] for op in ops]
    held = live_bytes(made, [op.inputs() for op in ops], results, lambda x: bytes_of(x.type))
    inside = [max(map(_peak_inside, op.regions), default=0) for op in ops]
    return max(map(operator.add, held, inside), default=0)
