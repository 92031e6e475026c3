"""One valid example of every op of func, StableHLO and CHLO."""

import functools
from pathlib import Path

import plait
from plait.dialects import chlo, func
from plait.dialects import stablehlo as hlo
from plait.ir import Builder, TensorType, Trait, Value
from plait.ir.types import BOOL, F32, I32

OPS = hlo.OPS | chlo.OPS | func.OPS
EVERY_OP = Path(__file__).with_name("every_op.mlir").read_text(encoding="utf-8")


@functools.cache
def every_op():
    return plait.parse(EVERY_OP)


@functools.cache
def written_examples():
    return {op.kind: op for op in reversed(list(every_op().walk()))}


def family_examples():
    """The elementwise and broadcasting ops that every_op.mlir leaves out."""
    kinds = [k for k in OPS.values() if Trait.ELEMENTWISE in k.traits or k in chlo.PLAIN_OPS]
    return [on_vectors(kind) for kind in kinds if kind not in written_examples()]


def on_vectors(kind):
    """The op on floats if it takes them, and else on integers or a condition."""
    count = kind.rule.operands.start
    for elements in ([F32] * count, [I32] * count, [BOOL, F32, F32]):
        try:
            return Builder().apply(kind, *[Value(TensorType((8,), e)) for e in elements]).op
        except plait.PlaitError:
            continue
    raise AssertionError(f"every_op.mlir needs an example of {kind}")


@functools.cache
def examples():
    return written_examples() | {op.kind: op for op in family_examples()}
