"""Writes out short elementwise loops, so that their trips fuse into one pass over memory."""

from __future__ import annotations

from collections.abc import Sequence

from plait.dialects import stablehlo as hlo
from plait.index.extents import settled
from plait.ir import Builder, Module, Op, Rebuilder, Trait, Value
from plait.opt.tensor import simplify
from plait.opt.tensor.loops import trip_count

_MOST_OPS = 600
_LARGEST_INCIDENTAL = 64  # Elements. Ops on so few, such as picking a round's constants, are free.


def unroll_short_loops(module: Module) -> Module:
    """Unroll counted loops that only do elementwise work, such as a random generator's rounds.

    Needs a simplified module, and leaves one.

    >>> from plait import fori_loop
    >>> from plait.report.examples import show_pass
    >>> show_pass("unroll-short-loops", lambda x: fori_loop(0, 2, lambda _, y: y * y, x), (100,))
    before:
      func.func public @main(%x: tensor<100xf32>) -> tensor<100xf32> {
        %0 = stablehlo.constant dense<0> : tensor<i64>
        %1:2 = stablehlo.while(%arg0 = %0, %arg1 = %x) : tensor<i64>, tensor<100xf32>
        cond {
          %2 = stablehlo.constant dense<2> : tensor<i64>
          %3 = stablehlo.compare LT, %arg0, %2 : (tensor<i64>, tensor<i64>) -> tensor<i1>
          stablehlo.return %3 : tensor<i1>
        } do {
          %4 = stablehlo.constant dense<1> : tensor<i64>
          %5 = stablehlo.add %arg0, %4 : tensor<i64>
          %6 = stablehlo.multiply %arg1, %arg1 : tensor<100xf32>
          stablehlo.return %5, %6 : tensor<i64>, tensor<100xf32>
        }
        return %1#1 : tensor<100xf32>
      }
    after:
      func.func public @main(%x: tensor<100xf32>) -> tensor<100xf32> {
        %0 = stablehlo.multiply %x, %x : tensor<100xf32>
        %1 = stablehlo.multiply %0, %0 : tensor<100xf32>
        return %1 : tensor<100xf32>
      }
    """
    if not any(map(_trips_to_unroll, module.walk())):
        return module
    return simplify(module.map_bodies(_Unroller(Builder()).region))


def _trips_to_unroll(op: Op) -> int:
    """Zero for any op that is to stay as it is."""
    trips = trip_count(op) if op.kind is hlo.WHILE else None
    if not trips:
        return 0
    ops = op.regions[1].ops
    if trips * len(ops) > _MOST_OPS or op.has_effects() or any(step.regions for step in ops):
        return 0
    large = list(filter(_is_large, ops))
    return trips if large and all(map(_fuses, large)) else 0


def _is_large(op: Op) -> bool:
    return any(settled(x.tensor.size) > _LARGEST_INCIDENTAL for x in op.results)


def _fuses(op: Op) -> bool:
    return op.kind is hlo.BROADCAST_IN_DIM or Trait.ELEMENTWISE in op.kind.traits


class _Unroller(Rebuilder[Builder]):
    def visit(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        trips = _trips_to_unroll(op)
        for _ in range(trips):
            operands = self.inline(op.regions[1], operands)
        return operands if trips else self.keep(op, operands)
