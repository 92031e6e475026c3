"""Batch normalisation, as sums and elementwise ops. Narrow floats are computed in float32."""

from __future__ import annotations

import math

from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.ir import Op, Value
from plait.ir.types import F32


class _Features:
    """Moves between a batch norm's tensors and its vectors, which have an entry per feature."""

    def __init__(self, b: TensorBuilder, op: Op) -> None:
        self.b, self.op, self.type = b, op, op.operands[0].tensor
        self.others = [d for d in range(self.type.rank) if d != op["feature_index"]]
        self.count = math.prod(self.type.shape[d] for d in self.others)
        wide = F32 if self.type.element.bits < 32 else self.type.element
        self.operands = [b.convert(x, wide) for x in op.operands]

    def spread(self, vector: Value) -> Value:
        return self.b.broadcast(vector, self.type.shape, [self.op["feature_index"]])

    def total(self, x: Value) -> Value:
        return self.b.reduce(x, hlo.ADD, self.others)

    def mean(self, x: Value) -> Value:
        return self.b.divide(self.total(x), self.count)

    def deviation(self, variance: Value) -> Value:
        return self.b.apply(hlo.SQRT, self.b.add(variance, self.op["epsilon"]))

    def standardise(self, x: Value, mean: Value, variance: Value) -> Value:
        centred = self.b.subtract(x, self.spread(mean))
        return self.b.divide(centred, self.spread(self.deviation(variance)))

    def normalise(
        self, x: Value, scale: Value, offset: Value, mean: Value, variance: Value
    ) -> Value:
        scaled = self.b.multiply(self.standardise(x, mean, variance), self.spread(scale))
        return self.b.add(scaled, self.spread(offset))

    def results(self, *values: Value) -> list[Value]:
        return [self.b.convert(value, self.type.element) for value in values]


def inference(b: TensorBuilder, op: Op) -> list[Value]:
    features = _Features(b, op)
    return features.results(features.normalise(*features.operands))


def training(b: TensorBuilder, op: Op) -> list[Value]:
    features = _Features(b, op)
    x, scale, offset = features.operands
    mean = features.mean(x)
    centred = b.subtract(x, features.spread(mean))
    variance = features.mean(b.multiply(centred, centred))
    return features.results(features.normalise(x, scale, offset, mean, variance), mean, variance)


def gradient(b: TensorBuilder, op: Op) -> list[Value]:
    features = _Features(b, op)
    x, scale, mean, variance, of_output = features.operands
    standard = features.standardise(x, mean, variance)
    of_scale, of_offset = features.total(b.multiply(of_output, standard)), features.total(of_output)
    by_mean, by_variance = (
        features.spread(b.divide(total, features.count)) for total in (of_offset, of_scale)
    )
    direct = b.subtract(b.subtract(of_output, by_mean), b.multiply(standard, by_variance))
    of_x = b.multiply(direct, features.spread(b.divide(scale, features.deviation(variance))))
    return features.results(of_x, of_scale, of_offset)
