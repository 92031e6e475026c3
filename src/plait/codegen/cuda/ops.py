"""The ops that only this back end has. The runtime runs them, outside any kernel."""

from __future__ import annotations

from collections.abc import Sequence

from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.ir import Op, OpDef, Signature, Type, Value
from plait.opt.expand.aliases import torch_index_select


def _as_declared(signature: Signature) -> Sequence[Type]:
    assert signature.declared is not None
    return signature.declared


# Multiplies [batch, rows, depth] by [batch, depth, columns]. The attribute `transposed` says, for
# each factor, whether its last two dimensions are the other way round.
GEMM = OpDef("cuda.gemm", _as_declared)
# The `i64` positions of a stable sort of integers along their last dimension.
ARGSORT = OpDef("cuda.argsort", _as_declared)
# The whole condition of a loop that makes `trips` trips. The host counts them, and need not wait.
COUNTDOWN = OpDef("cuda.countdown", _as_declared)


def take(b: TensorBuilder, x: Value, index: Value, dimension: int, batch: int = 0) -> Value:
    """Replace a dimension of `x` with those of `index`. The two share `batch` leading ones."""
    shape = (*x.shape[:dimension], *index.shape[batch:], *x.shape[dimension + 1 :])
    attributes = {"dim": dimension, "batch_dims": batch}
    select = Op(hlo.TORCH_INDEX_SELECT, (x, index), [x.tensor.with_shape(shape)], attributes)
    return torch_index_select(b, select)
