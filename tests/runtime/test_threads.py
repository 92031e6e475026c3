import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.kernels import lowered, whole_numbers
from support.processes import run_python

import plait
from plait.runtime import threads
from plait.system import usable_cores


def test_results_have_the_same_bits_on_any_number_of_threads():
    code = """
        import hashlib
        x = np.random.default_rng(0).normal(size=(700, 600)).astype(np.float32)
        results = plait.jit(lambda x: (x.sum(), x.sum(0), xp.exp(x).sum(1), x.T @ x))(x)
        print(hashlib.sha256(b"".join(np.asarray(r).tobytes() for r in results)).hexdigest())
    """
    assert len({run_python(code, PLAIT_NUM_THREADS=str(count)) for count in (1, 2, 7)}) == 1


def test_many_callers_share_one_program():
    program = plait.compile(lowered(lambda m, x: x - x.max(0), whole_numbers(400, 500)), "cpu")

    def is_right(seed):
        x = whole_numbers(400, 500, seed=seed) * seed
        return np.array_equal(program(x)[0], x - x.max(0))

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(is_right, range(100)))


def test_a_forked_child_computes():
    code = """
        import os
        x = xp.arange(2_000_000.0)
        plait.block(xp.tanh(x))
        if not (child := os.fork()):
            os._exit(int(xp.max(xp.sqrt(x))) != 1414)
        print(os.waitpid(child, 0)[1])
    """
    assert run_python(code, PLAIT_NUM_THREADS="3") == "0"


@pytest.mark.skipif(sys.platform != "linux" or usable_cores() < 2, reason="needs two Linux cores")
def test_a_worker_that_left_the_callers_core_may_still_use_every_core():
    code = """
        import os, time
        x = xp.arange(2_000_000.0)
        plait.block(x, xp.tanh(x))
        cores, others = os.sched_getaffinity(0), set(map(int, os.listdir("/proc/self/task")))
        others.remove(os.getpid())
        os.sched_setaffinity(0, [min(cores)])
        for allowed in ([min(cores)], cores) * 5:
            time.sleep(0.05)
            for thread in others:
                os.sched_setaffinity(thread, allowed)
            for _ in range(10):
                plait.block(xp.tanh(x))
        time.sleep(0.5)
        print(all(os.sched_getaffinity(thread) == cores for thread in others))
    """
    assert run_python(code, PLAIT_NUM_THREADS="2") == "True"


@pytest.mark.parametrize("text", ["0", "-1", "many", "100000"])
def test_a_wrong_thread_count_is_an_error(text, monkeypatch):
    monkeypatch.setenv("PLAIT_NUM_THREADS", text)
    with pytest.raises(plait.PlaitError, match="PLAIT_NUM_THREADS"):
        threads.thread_count.__wrapped__()


@pytest.mark.parametrize("kibibytes", [32, 512])
def test_a_thread_with_a_small_stack_compiles_and_computes(kibibytes):
    code = f"""
        import threading
        a = np.random.default_rng(0).integers(9, size=(600, 600)).astype(float)
        want, results = a @ a + 1, []
        threading.stack_size({kibibytes} << 10)
        work = lambda: results.append(np.asarray(plait.jit(lambda a: a @ a + 1)(a)))
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
        print(np.array_equal(results[0], want), threading.stack_size() >> 10)
    """
    assert run_python(code, PLAIT_NUM_THREADS="3") == f"True {kibibytes}"
