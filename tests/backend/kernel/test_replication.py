"""One process's program for several devices: what they share, and that each gets its own."""

import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.gpus import fake_gpu

import plait
import plait.collectives as cc
import plait.numpy as xp
from plait.backend.kernel.plan import Launch
from plait.backend.kernel.replication import replicate
from plait.driver.cpu import plan_kernels
from plait.driver.devices import device_module, replication_of
from plait.driver.memory import working_bytes
from plait.driver.sharded import partition_with_report
from plait.runtime.devices import Devices

__all__ = ["fake_gpu"]

MESH, P = plait.Mesh({"a": 2, "b": 2}), plait.P


def plans(function, *inputs):
    """That of one device, and that of all four."""
    parts = partition_with_report(plait.jit(function).lower(*inputs))
    plan = plan_kernels(device_module(parts))[1]
    return plan, replicate(plan, replication_of(parts, Devices(4)))


def launches_of(plan, name):
    return sum(isinstance(step, Launch) and name in str(step.ops) for step in plan.steps)


def test_work_that_devices_have_in_common_is_done_once():
    def step(w, x):
        gradient = xp.sum(xp.tanh(plait.shard(x, MESH, ("a", "b"))), axis=0)
        return xp.exp(plait.shard(w, MESH) - gradient)

    _, plan = plans(step, np.ones(8), np.ones((8, 8)))
    assert (launches_of(plan, "tanh"), launches_of(plan, "exponential")) == (4, 1)


def test_devices_along_an_unused_axis_share_their_work():
    _, plan = plans(lambda x: xp.tanh(plait.shard(x, MESH, "a")), np.ones(8))
    assert launches_of(plan, "tanh") == 2


def test_devices_reuse_each_others_temporaries():
    def total(x):
        return xp.sum(xp.sort(plait.shard(x, MESH, ("a", "b")), axis=1)[:, 5])

    one, four = plans(total, np.ones((4, 1 << 14)))
    assert 8 << 14 <= working_bytes(four) < 1.01 * working_bytes(one)


def state_that_comes_to_differ(x):
    """All devices start alike. The states part one after another, the last on the third trip."""

    def trip(state):
        n, first, second, third = state
        return n + 1, first + x, second + first, cc.psum(third, "a") + second

    zeros = xp.zeros_like(x)
    return plait.while_loop(lambda s: s[0] < cc.pmax(x[0], ("a", "b")), trip, (0, *[zeros] * 3))[3]


def branches_with_and_without_collectives(x):
    together = plait.cond(cc.psum(x[0], ("a", "b")) > 0, lambda: cc.psum(x, "b"), lambda: x)
    return plait.cond(x[0] > 2, lambda: xp.sort(-together), lambda: together * x)


def loop_of_its_own_length(x):
    table = xp.asarray([3, 1, 4, 1, 5, 9, 2, 6])
    return plait.fori_loop(0, x[0], lambda i, y: y + table[i], cc.psum(x, "a"))


def stacked_outputs(x):
    def trip(carry, _):
        carry = cc.ppermute(carry, "b", [(0, 1)]) + x
        return carry, cc.all_gather(carry, "a")

    return xp.reshape(plait.scan(trip, x, None, length=5)[1], (-1,))


@pytest.mark.parametrize(
    "body",
    [
        state_that_comes_to_differ,
        branches_with_and_without_collectives,
        loop_of_its_own_length,
        stacked_outputs,
    ],
)
@pytest.mark.filterwarnings("ignore:.*takes its trips in order")
@pytest.mark.parametrize("backend", ["cpu", "cuda"])
def test_control_flow_gives_each_device_what_the_interpreter_does(body, backend, fake_gpu):
    spec = P(("a", "b"))
    function = plait.shard_map(body, mesh=MESH, in_specs=spec, out_specs=spec, check_vma=False)
    x = np.arange(8)
    module = plait.jit(function).lower(x)
    (expected,) = plait.compile(module, "interpreter")(x)
    np.testing.assert_array_equal(plait.compile(module, backend)(x)[0], expected)


def random_block(rng, depth):
    """A function from some vectors to three others, made of collectives, updates and nests."""
    steps = [random_step(rng, depth) for _ in range(rng.randint(2, 4))]
    picks = [[rng.randrange(99) for _ in range(3)] for _ in steps]

    def block(*vectors):
        values = list(vectors)
        for step, numbers in zip(steps, picks, strict=True):
            values += step(*[values[n % len(values)] for n in numbers])
        return tuple(values[-3:])

    return block


def random_step(rng, depth):
    axes, everyone = rng.choice(["a", "b", ("a", "b")]), ("a", "b")
    steps = [
        lambda x, y, z: [(3 * x + y) % 101],
        lambda x, y, z: [cc.psum(x, axes) % 103],
        lambda x, y, z: [cc.ppermute(x, "a", [(0, 1)]) + y],
        lambda x, y, z: [cc.all_gather(x, "b")[1]],
        lambda x, y, z: [x.at[y[0] % 16].set(z[1], mode="clip")],
        lambda x, y, z: [xp.concat([x[:5], y[5:]]) + xp.sum(z) % 7],
        lambda x, y, z: [plait.fori_loop(0, x[2] % 3, lambda _, c: (c + y) % 53, z)],
    ]
    if not depth or rng.random() < 0.6:
        return rng.choice(steps)
    inner = random_block(rng, depth - 1)
    nests = [
        lambda *xs: plait.fori_loop(0, 3, lambda _, c: inner(*c, xs[0]), xs),
        lambda *xs: plait.fori_loop(0, cc.pmax(xs[0][0], everyone) % 4, lambda _, c: inner(*c), xs),
        lambda *xs: plait.cond(
            cc.pmax(xs[0][1], everyone) % 2 == 0, lambda: inner(*xs), lambda: xs
        ),
    ]
    return rng.choice(nests)


@settings(max_examples=8)
@given(st.integers(0, 2**32))
def test_random_nests_of_collectives_agree_with_the_interpreter(seed):
    split = P(("a", "b"))
    specs = {"in_specs": (split, P("a"), P()), "out_specs": (split,) * 3}
    body = random_block(random.Random(seed), depth=2)
    function = plait.shard_map(body, mesh=MESH, check_vma=False, **specs)
    inputs = [np.random.default_rng(seed).integers(0, 99, size) for size in (64, 32, 16)]
    module = plait.jit(function).lower(*inputs)
    found, expected = (plait.compile(module, on)(*inputs) for on in ("cpu", "interpreter"))
    np.testing.assert_array_equal(found, expected)
