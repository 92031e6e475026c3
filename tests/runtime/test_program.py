"""Buffers across loops and branches: what is reused in place, and what must not be."""

import itertools
import pickle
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
from plait.driver.cpu import cpu_image, plan_kernels
from plait.driver.local import native_runner
from plait.runtime.program import CpuProgram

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
        results = native_runner(module, "cpu", donated)(given)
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
    (result,) = native_runner(plait.jit(lambda x: x * 2 + 1).lower(x), "cpu", frozenset([0]))((x,))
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


@pytest.mark.parametrize("has_small_stack", [False, True])
def test_ctrl_c_stops_an_endless_loop(has_small_stack):
    process = start_python(f"""
        import signal
        from plait.system import stack
        signal.signal(signal.SIGINT, signal.default_int_handler)
        stack.is_small = {has_small_stack}
        inner = lambda _, x: plait.while_loop(lambda x: x > 0, lambda x: x | 1, x)
        spin = plait.jit(lambda x: plait.fori_loop(0, 3, inner, x))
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


CALLS_IN_A_NEST = """
func.func @main(%limit: tensor<i32>) -> tensor<i32> {
  %one = stablehlo.constant dense<1> : tensor<i32>
  %last = stablehlo.while(%i = %one) : tensor<i32> cond {
    %more = stablehlo.compare LT, %i, %limit : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %odd = stablehlo.and %i, %one : tensor<i32>
    %step = "stablehlo.case"(%odd) ({
      %told = stablehlo.custom_call @step_after(%i) : (tensor<i32>) -> tensor<i32>
      stablehlo.return %told : tensor<i32>
    }, {
      stablehlo.return %one : tensor<i32>
    }) : (tensor<i32>) -> tensor<i32>
    %next = stablehlo.add %i, %step : tensor<i32>
    stablehlo.return %next : tensor<i32>
  }
  return %last : tensor<i32>
}
"""


def test_a_nest_calls_python_and_stops_at_its_exception():
    seen = []

    def step_after(i):
        seen.append(int(i))
        if i > 20:
            raise LookupError("far enough")
        return i + 1

    plait.register_custom_call("step_after", step_after)
    program = plait.compile(plait.parse(CALLS_IN_A_NEST), "cpu")
    with pytest.raises(LookupError, match="far enough"):
        program(np.int32(1000))
    assert seen == [2, 6, 14, 30]
    assert program(np.int32(20))[0] == 29


def test_an_error_in_a_host_call_names_the_place_of_its_op():
    plait.register_custom_call("step_after", lambda i: np.float32(i))
    with pytest.raises(plait.PlaitError, match=r"nest\.mlir:10:"):
        plait.compile(plait.parse(CALLS_IN_A_NEST, "nest.mlir"), "cpu")(np.int32(9))


def test_an_image_is_plain_data_that_another_process_can_run(tmp_path):
    def function(x):
        def step(i, x):
            return plait.cond(i % 2 == 0, lambda: xp.sort(x, axis=0), lambda: x * np.arange(200))

        y = plait.fori_loop(0, 3, step, x)
        return y, xp.linalg.eigvalsh(y), xp.fft.fft(y)

    def check_plain(value):
        if isinstance(value, tuple):
            for item in value:
                check_plain(item)
        else:
            assert value is None or isinstance(value, (int, str, bytes, np.ndarray))

    x = whole_numbers(200, 200, dtype=np.float64)
    image = cpu_image(plait.jit(function).lower(x), frozenset())
    check_plain(image)
    assert image.calls
    assert any(code.imports for code in image.functions)
    (tmp_path / "data").write_bytes(pickle.dumps((image, x, CpuProgram(image)((x,)))))
    code = f"""
        import pickle, sys
        from plait.runtime.program import CpuProgram
        image, x, expected = pickle.loads(open({str(tmp_path / "data")!r}, "rb").read())
        print(all(map(np.array_equal, CpuProgram(image)((x,)), expected)))
        print(plait.cache_info().compiles, "plait.backend.cpu" in sys.modules)
    """
    assert run_python(code).split() == ["True", "0", "False"]
