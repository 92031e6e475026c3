"""Ops that tell differentiation what to do. They are erased before a program runs or is printed.

The regions of a marker capture nothing, and the first one computes its results from its operands.
"""

from __future__ import annotations

from collections.abc import Sequence

from plait.checks.ops import erase_checks
from plait.dialects import stablehlo as hlo
from plait.ir import Builder, Op, OpDef, Rebuilder, Region, Signature, Trait, Type, Value, require


def _as_first_operand(op: Signature) -> Sequence[Type]:
    return op.operands[:1]


def _as_first_region(op: Signature) -> Sequence[Type]:
    function = op.regions[0].type
    require(function.arguments == op.operands, "its first region must take its operands")
    return function.results


STOP_GRADIENT = OpDef("plait.stop_gradient", _as_first_operand)

# The backward pass computes the region again, and so keeps none of the values inside it.
CHECKPOINT = OpDef("plait.checkpoint", _as_first_region, (Trait.ISOLATED,))

# Two more regions give the derivative. With only the first, asking for it is an error.
#   forward:  operands -> results, residuals
#   backward: operands, residuals, cotangents of the results -> cotangents of the first operands
CUSTOM_VJP = OpDef("plait.custom_vjp", _as_first_region, (Trait.ISOLATED,))

# The rules may call the function itself. They are traced this deep, which makes derivatives up
# to this order available.
CUSTOM_ORDERS = 3

# Inside `shard_map`, these change their first operand by how the others vary along manual `axes`.
# `replicas.py` says why. What is left of one when its `shard_map` has been traced changes nothing.
COPIES = OpDef("plait.copies", _as_first_operand)  # Times the number of devices that agree on all.
TOTAL = OpDef("plait.total", _as_first_operand)  # Summed over the devices that agree on the other.
VARY = OpDef("plait.vary", _as_first_operand)  # Taken to vary wherever the other does.

# (integer, float) -> the integer. Converting it to a float gives the second operand instead.
WITH_FLOAT = OpDef("plait.with_float", _as_first_operand, (Trait.ELEMENTWISE,))

MARKERS = (STOP_GRADIENT, CHECKPOINT, CUSTOM_VJP, COPIES, TOTAL, VARY, WITH_FLOAT)


def erase_markers(region: Region, keep_checks: bool = False) -> Region:
    """The region with each marker replaced by what it computes. Checks are markers too."""
    if any(op.kind in MARKERS for op in region.walk()):
        region = _Eraser(Builder()).region(region)
    return region if keep_checks else erase_checks(region)


class _Eraser(Rebuilder[Builder]):
    def visit(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        if op.kind is hlo.CONVERT and op.result.tensor.element.is_inexact:
            pair = op.operands[0].made_by(WITH_FLOAT)
            operands = self.mapped(pair.operands[1:]) if pair else operands
        if op.kind not in MARKERS:
            return self.keep(op, operands)
        return self.inline(op.regions[0], operands) if op.regions else operands[:1]
