"""Buffers across loops and branches: what is reused in place, and what must not be."""

import itertools
import signal
import time
import tracemalloc

import numpy as np
import pytest
from support.agreement import assert_agree
from support.kernels import assert_matches_numpy, whole_numbers
from support.processes import run_python, start_python

import plait
import plait.numpy as xp
from plait.backend.control.assignment import assign_buffers
from plait.backend.control.instructions import Copy, all_instructions
from plait.backend.cpu import assembly
from plait.driver.cpu import cpu_runner, plan_kernels

ROWS = [whole_numbers(300, dtype=np.int32, seed=seed) for seed in range(3)]
UPDATES = [
    lambda i, a, b, c, outer: a,
    lambda i, a, b, c, outer: b,
    lambda i, a, b, c, outer: outer,
    lambda i, a, b, c, outer: a + c,
    lambda i, a, b, c, outer: xp.flip(b) - a,
    lambda i, a, b, c, outer: c.at[i].set(a[i] + c[i + 1]),
    lambda i, a, b, c, outer: plait.cond(i % 2 == 0, lambda: b * 2, lambda: c),
    lambda i, a, b, c, outer: plait.fori_loop(0, i, lambda _, x: xp.roll(x, 1) + b, a),
]


@pytest.mark.parametrize("picks", list(itertools.product(range(len(UPDATES)), repeat=3))[::13])
def test_loops_that_permute_share_and_update_their_state(picks):
    def function(a, b, c, trips):
        outer = a * 3

        def step(i, state):
            return tuple(UPDATES[pick](i, *state, outer) for pick in picks)

        return *plait.fori_loop(0, trips, step, (outer, b, b)), c

    arguments = (*ROWS, np.asarray(5))
    module = plait.jit(function).lower(*arguments)
    expected = plait.compile(module, "interpreter")(*arguments)
    for donated in (frozenset(), frozenset([0, 1, 2])):
        given = tuple(x.copy() for x in arguments)
        results = cpu_runner(module, donated)(given)
        assert_agree(results, expected)
        assert not any(np.shares_memory(*pair) for pair in itertools.combinations(results, 2))
        if not donated:
            assert_agree(given, arguments)
            assert not any(np.shares_memory(*pair) for pair in itertools.product(results, given))


def test_a_scan_copies_nothing_on_each_trip():
    def function(xs):
        return plait.scan(lambda total, x: (total + x, total), xp.zeros_like(xs[0]), xs)[1]

    plan = plan_kernels(plait.jit(function).lower(whole_numbers(900, 500)))[1]
    body, _ = assign_buffers(plan, frozenset())
    assert not any(isinstance(step, Copy) for step in all_instructions(body))


def test_a_donated_argument_becomes_the_result():
    x = whole_numbers(5000)
    expected = x * 2 + 1
    (result,) = cpu_runner(plait.jit(lambda x: x * 2 + 1).lower(x), frozenset([0]))((x,))
    assert result is x
    np.testing.assert_array_equal(result, expected)


def test_a_chain_allocates_its_output_and_little_more():
    x = np.ones(10_000_019, np.float32)
    chain = plait.compile(plait.jit(lambda x: xp.exp(x * 2 + 1) - x[::-1]).lower(x), "cpu")
    tracemalloc.start()
    chain(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert x.nbytes <= peak < 1.05 * x.nbytes


def test_ctrl_c_stops_an_endless_loop():
    process = start_python("""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        spin = plait.jit(lambda x: plait.while_loop(lambda x: x > 0, lambda x: x | 1, x))
        spin(np.asarray(0))
        try:
            print("spinning", flush=True)
            spin(np.asarray(1))
        except KeyboardInterrupt:
            print("stopped")
    """)
    try:
        assert process.stdout.readline() == "spinning\n"
        time.sleep(0.3)
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[0] == "stopped\n"
    finally:
        process.kill()


def test_ctrl_c_stops_a_kernel_that_would_run_for_hours():
    code = """
        import _thread, signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        x = np.linspace(0, 1, 3_000_000)
        endless = plait.compile(plait.jit(lambda x: xp.sin(x[:, None] * x).sum(1)).lower(x), "cpu")
        threading.Timer(0.5, _thread.interrupt_main).start()
        try:
            endless(x)
        except KeyboardInterrupt:
            print("stopped")
    """
    assert run_python(code) == "stopped"


def test_a_kernel_that_is_launched_in_parts_does_each_task_once(monkeypatch):
    monkeypatch.setattr(assembly, "_BATCH_CYCLES", 3000)
    assert_matches_numpy(lambda m, x: (x @ x.T, x.sum(0), x * 3), whole_numbers(301, 403))


def test_ctrl_c_in_a_finaliser_is_not_lost():
    code = """
        import signal, time

        class Interrupted:
            def __del__(self):
                signal.raise_signal(signal.SIGINT)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        plait.block(xp.arange(9.0) + 1)
        try:
            Interrupted()
            for _ in range(1000):
                time.sleep(0.01)
        except KeyboardInterrupt:
            print("stopped")
    """
    assert run_python(code) == "stopped"
