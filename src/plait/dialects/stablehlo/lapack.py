"""The attributes that tell XLA how a LAPACK custom call wants its matrices in memory."""

from __future__ import annotations

from collections.abc import Sequence

from plait.ir import Attributes, Opaque, TensorType


def column_major(operands: Sequence[TensorType], results: Sequence[TensorType]) -> Attributes:
    """Layouts for a call whose first operand is a stack of matrices."""
    matrix_rank = operands[0].rank

    def layout(type: TensorType) -> Opaque:
        order = list(reversed(range(type.rank)))  # From the fastest dimension to the slowest.
        if type.rank == matrix_rank:
            order[:2] = order[1], order[0]
        return Opaque(f"dense<{order or ''}> : tensor<{type.rank}xindex>")

    return {
        "operand_layouts": tuple(map(layout, operands)),
        "result_layouts": tuple(map(layout, results)),
    }
