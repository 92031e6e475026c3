"""A sum has the same bits whether its operand is fused into it or stored first, on a CPU.

`PLAIT_FUZZ_SEEDS=2000 pytest tests/numpy/test_sum_grouping.py` tries more random sums.
"""

import os
import random

import numpy as np
import pytest
from support.arrays import check, normal

import plait
import plait.numpy as xp
from plait.frontend.lazy import cuts


def sliced(m, x):
    return m.concat([x, x + 1], axis=-1)[..., 1 : x.shape[-1] + 1]


def joined(m, x):
    cut = x.shape[-1] // 3
    return m.concat([x[..., :cut] + 1, x[..., cut:] - 1], axis=-1)


# Each keeps the shape. None ends in a product, which a sum may leave unrounded.
OPERANDS = {
    "roll": lambda m, x: m.roll(x, 3, -1),
    "flat roll": lambda m, x: m.roll(x, 5),
    "pad": lambda m, x: m.pad(x[..., 2:], [(0, 0)] * (x.ndim - 1) + [(1, 1)]),
    "slice": sliced,
    "stride": lambda m, x: m.repeat(x[..., ::2], 2, -1)[..., : x.shape[-1]],
    "reversal": lambda m, x: m.flip(x),
    "transpose": lambda m, x: x.reshape(x.shape[::-1]).T,
    "reshape": lambda m, x: x.T.reshape(x.shape),
    "row": lambda m, x: x - x[(0,) * (x.ndim - 1)],
    "outer": lambda m, x: x[..., :1] + x[:1],
    "broadcast": lambda m, x: m.broadcast_to(x[..., :1], x.shape),
    "gather": lambda m, x: x[m.arange(len(x)) * 7 % len(x)],
    "concatenation": joined,
    "cast": lambda m, x: (x * 99).astype("i2").astype("f8").astype(x.dtype) + x,
    "centred": lambda m, x: abs(x - x.max(-1, keepdims=True)),
}
SHAPES = [
    *[(12,), (25,), (100,), (1001,), (6000,), (70_001,)],
    *[(300, 3), (3, 300), (200, 12), (90, 21), (64, 64), (37, 150), (600, 130), (20_000, 3)],
    *[(5, 6, 7), (9, 40, 3), (4, 300, 20), (30, 10, 9), (20, 50, 70), (40, 3, 2, 4)],
]
SEEDS = range(int(os.environ.get("PLAIT_FUZZ_SEEDS", 3 * len(OPERANDS))))


def totals(m, y, axes):
    """Sums that could share a pass, with terms of different widths."""
    dots = m.vecdot(y, y + 1, axis=axes[0])
    return [m.mean(y, axes), m.sum(y * y, axes), m.sum(y, axes, dtype="f8"), dots]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_fused_operand_is_summed_as_a_stored_one(seed, use_processor):
    draw = random.Random(seed)
    use_processor(draw.choice(["avx512", "avx2", "sse"]))
    name, shape = list(OPERANDS)[seed % len(OPERANDS)], draw.choice(SHAPES)
    axes = tuple(draw.sample(range(len(shape)), draw.randint(1, len(shape))))
    x = normal(*shape, dtype=draw.choice(["float32", "float64"]))
    y = np.ascontiguousarray(OPERANDS[name](np, x))
    fused = plait.jit(lambda x: totals(xp, OPERANDS[name](xp, x), axes))(x)
    for n, want in enumerate(totals(np, y.astype(float), axes)):
        stored = plait.jit(lambda y, n=n: totals(xp, y, axes)[n])(y)
        assert np.array_equal(fused[n], stored), (name, shape, axes, x.dtype, n)
        np.testing.assert_allclose(stored, want, rtol=1e-5, atol=1e-5 * y.size / want.size)


def test_terms_that_a_later_loop_reuses_survive_a_cut_row():
    def shares(m, x):
        e = m.exp(m.roll(x, 3, 1))
        return e / e.sum(1, keepdims=True)

    check(shares, normal(40, 333, dtype="float32"))


def test_a_product_of_broadcasts_is_summed_as_any_other():
    x = normal(37, 1, dtype="float32")
    squares = plait.jit(lambda y: (y * y).sum(1))
    fused = plait.jit(lambda x: squares(xp.broadcast_to(x, (37, 150))))(x)
    assert np.array_equal(fused, squares(np.tile(x, 150)))


HELD = {
    "scaled roll": lambda x: xp.roll(x, 3) * 2.1,
    "roll": lambda x: xp.roll(x, 3, 1),
    "transposed product": lambda x: (x * x).reshape(x.shape[::-1]).T,
    "reshaped product": lambda x: (x * x).reshape(-1).reshape(x.shape),
    "transposed matrix product": lambda x: (xp.eye(130, dtype=x.dtype) @ x.T).T,
    "broadcast": lambda x: xp.broadcast_to(x[:, :1], x.shape),
}


@pytest.mark.parametrize("name", HELD)
def test_storing_a_held_operand_changes_no_sum_or_product(name):
    x = xp.asarray(normal(600 + list(HELD).index(name), 130, dtype="float32"))  # New to the caches.
    row, column = xp.asarray(normal(130, dtype="float32")), xp.asarray(normal(len(x), dtype="f4"))
    y, seen = HELD[name](x), set()
    for _ in range(4):
        results = y.sum(), y.sum(1), (y * y).sum(1), y @ row, column @ y
        plait.block(*results)
        seen.add(b"".join(np.asarray(result).tobytes() for result in results))
    assert len(seen) == 1


def test_a_graph_is_not_cut_between_a_product_and_its_sum():
    x, seen = xp.asarray(normal(20, 99, dtype="float32")), set()
    for count in range(cuts.FORCED - 4, cuts.FORCED + 2):
        y = x
        for _ in range(count):
            y = xp.maximum(y, x)
        seen.add(np.asarray((y * x).mean(1)).tobytes())
    assert len(seen) == 1
