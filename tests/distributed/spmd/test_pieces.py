import numpy as np

import plait
import plait.numpy as xp
from plait.distributed.spmd.pieces import cut
from plait.ir import Region

MESH = plait.Mesh({"x": 2})


def stored_by_first_piece(function, *inputs):
    """The types that wait in memory during the first collective."""
    expected = function(*map(xp.asarray, inputs))
    np.testing.assert_allclose(plait.jit(function)(*inputs), expected, rtol=1e-6)
    first, *_ = cut(plait.partition(plait.jit(function).lower(*inputs)).entry().body).steps
    assert isinstance(first.work, Region)
    return sorted(str(value.type) for value in first.outputs)


def test_weights_are_widened_in_the_piece_that_uses_them():
    def layer(x, w):
        wide = xp.astype(plait.shard(w, MESH), np.float64)
        return xp.sum(plait.shard(x, MESH, "x"), axis=0) @ wide

    inputs = np.ones((4, 8)), np.ones((8, 8), np.float32)
    assert stored_by_first_piece(layer, *inputs) == ["tensor<8xf64>"]


def test_a_reduction_does_not_wait_with_its_large_operand():
    def scaled(x):
        h = xp.tanh(plait.shard(x, MESH, "x"))
        return xp.max(h, axis=1)[:, None] * xp.sum(h, axis=0)

    stored = stored_by_first_piece(scaled, np.ones((4, 8)))
    assert "tensor<2x8xf64>" not in stored
