"""Ops that are another op under a different name."""

from __future__ import annotations

from collections.abc import Sequence

from plait.dialects import chlo, func
from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.ir import Op, Value
from plait.ir.types import I32


def broadcast(b: TensorBuilder, op: Op) -> Value:
    shape = op.result.shape
    return b.broadcast(op.operands[0], shape, range(len(op["broadcast_sizes"]), len(shape)))


def broadcasting_op(b: TensorBuilder, op: Op) -> Value:
    shape = op.result.shape
    operands = [
        b.broadcast(x, shape, chlo.broadcast_dimensions(op.attributes, x.tensor.rank, len(shape)))
        for x in op.operands
    ]
    attributes = {k: v for k, v in op.attributes.items() if k != "broadcast_dimensions"}
    return b.create(chlo.PLAIN_OPS[op.kind], operands, attributes)[0]


def composite(b: TensorBuilder, op: Op) -> Sequence[Value]:
    return b.create(func.CALL, op.operands, {"callee": op["decomposition"]}, types=op.types)


def constant(b: TensorBuilder, op: Op) -> Value:
    return b.apply(hlo.CONSTANT, value=op["value"])


def constant_like(b: TensorBuilder, op: Op) -> Value:
    return b.broadcast(constant(b, op), op.result.shape, ())


def get_dimension_size(b: TensorBuilder, op: Op) -> Value:
    return b.scalar(op.operands[0].shape[op["dimension"]], I32)


def torch_index_select(b: TensorBuilder, op: Op) -> Value:
    (x, index), dimension, batch = op.operands, op["dim"], op["batch_dims"]
    if x.tensor.size == 0:
        return b.full(op.result.tensor, 0)
    after_index = dimension + index.tensor.rank - batch
    return b.apply(
        hlo.GATHER,
        x,
        index,
        offset_dims=(*range(batch, dimension), *range(after_index, op.result.tensor.rank)),
        collapsed_slice_dims=(dimension,),
        operand_batching_dims=tuple(range(batch)),
        start_indices_batching_dims=tuple(range(batch)),
        start_index_map=(dimension,),
        index_vector_dim=index.tensor.rank,
        slice_sizes=tuple(1 if d < batch or d == dimension else n for d, n in enumerate(x.shape)),
    )


def take(b: TensorBuilder, x: Value, index: Value, dimension: int, batch: int = 0) -> Value:
    """Replace a dimension of `x` with those of `index`. The two share `batch` leading ones."""
    shape = (*x.shape[:dimension], *index.shape[batch:], *x.shape[dimension + 1 :])
    attributes = {"dim": dimension, "batch_dims": batch}
    select = Op(hlo.TORCH_INDEX_SELECT, (x, index), [x.tensor.with_shape(shape)], attributes)
    return torch_index_select(b, select)
