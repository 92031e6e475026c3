"""The check of a long index array shares the kernel that reads it, and misses no element."""

import numpy as np
import pytest

import plait
import plait.numpy as xp
from plait.backend.kernel.nodes import Effect
from plait.backend.kernel.plan import Launch
from plait.driver import cpu

TABLE = np.arange(50.0)

# Each has the shape of the indices, and whether another kernel can take the check.
USES = {
    "gather": (lambda x, i: x[i], (70_001,), True),
    "transposed": (lambda x, i: x[i].T + 1, (300, 33), True),
    "sum in blocks": (lambda x, i: x[i].sum(), (70_001,), True),
    "sums of rows": (lambda x, i: x[i].sum(1), (300, 33), True),
    "scatter": (lambda x, i: x.at[i].add(1), (70_001,), True),
    "from a product": (lambda x, i: x[i @ np.eye(40, dtype=int)], (300, 40), False),
    "of rows": (lambda x, i: xp.stack([x] * 9, 1)[i], (5_001,), False),
    "padded": (lambda x, i: xp.pad(x[i], 3), (5_001,), False),
    "partly read": (lambda x, i: x[i][1:-1], (5_001,), False),
}


@pytest.mark.parametrize("dtype", ["int16", "uint32", "int64"])
@pytest.mark.parametrize("name", USES)
def test_the_check_sees_every_index(name, dtype, monkeypatch):
    (use, shape, is_shared), plans, plan_kernels = USES[name], [], cpu.plan_kernels
    monkeypatch.setenv("PLAIT_BACKEND", "cpu")
    monkeypatch.setattr(
        cpu, "plan_kernels", lambda *xs: plans.append(plan_kernels(*xs)) or plans[-1]
    )
    function, good = plait.jit(use), np.random.default_rng(0).integers(0, 50, shape).astype(dtype)
    assert np.array_equal(function(TABLE, good), use(xp.asarray(TABLE), good))

    kernels = [step.kernel for step in plans[0][1].steps if isinstance(step, Launch)]
    (host,) = [k for k in kernels if any(store.effect is Effect.RAISE for store in k.stores)]
    assert len(host.stores) > 1 or not is_shared
    for place in (0, good.size // 2, -1):
        bad = good.copy()
        bad.flat[place], bad.flat[place - 1] = 51, 50
        with pytest.raises(IndexError, match="index 51 is"):
            function(TABLE, bad)
        bad.flat[place - 1] = 0
        with pytest.raises(IndexError, match="index 51 is"):
            function(TABLE, bad)
