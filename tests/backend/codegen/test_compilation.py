import ctypes
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.processes import run_python

from plait.backend.codegen import compilation
from plait.backend.codegen.compilation import Source, object_files
from plait.backend.codegen.llvm import Code
from plait.backend.codegen.target import host_target
from plait.runtime.machine_code import MachineCode


def returning(number):
    code = Code("number")
    return Source(code.finish(code.constant(number, "i64")), code.name)


def result_of(file, symbol="number"):
    function = MachineCode(file, symbol)
    return ctypes.CFUNCTYPE(ctypes.c_int64)(function.address)()


def compiled_and_run(numbers):
    return [result_of(file) for file in object_files(map(returning, numbers), host_target())]


@pytest.mark.parametrize("cores", [1, 5])
def test_files_come_in_the_order_of_their_sources(cores, monkeypatch):
    monkeypatch.setattr(compilation, "usable_cores", lambda: cores)
    assert compiled_and_run(range(12)) == list(range(12))


def test_several_threads_compile_at_once():
    shares = [list(range(start, start + 6)) for start in range(0, 24, 6)]
    with ThreadPoolExecutor(len(shares)) as pool:
        assert list(pool.map(compiled_and_run, shares)) == shares


def test_the_caller_compiles_if_no_thread_starts(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert compiled_and_run(range(5)) == list(range(5))


def test_compiling_works_after_an_interruption():
    def interrupted():
        yield from map(returning, range(3))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        object_files(interrupted(), host_target())
    assert compiled_and_run(range(5)) == list(range(5))


def test_compiling_works_in_a_child_forked_meanwhile_and_as_python_ends():
    code = """
        import atexit, os, threading

        def is_right(n):
            x = np.arange(50 * n).reshape(50, n)
            return np.array_equal(plait.jit(lambda x: x - x.max(0))(x), x - x.max(0))

        assert is_right(2)
        busy = threading.Thread(target=lambda: all(map(is_right, range(3, 9))))
        busy.start()
        for n in (10, 11):
            if not (child := os.fork()):
                os._exit(not is_right(n))
            print(os.waitpid(child, 0)[1])
        atexit.register(lambda: print(is_right(12)))
    """
    assert run_python(code).split() == ["0", "0", "True"]


@pytest.mark.parametrize(("stop", "branches"), [(3, False), (4, False), (7, False), (8, True)])
def test_a_loop_known_to_run_at_most_once_is_no_loop(stop, branches):
    code = Code("number")
    start, initial = code.constant(1, "i64") * 3, [code.constant(100, "i64")]
    (total,) = code.loop(start, start + stop - 3, 4, lambda i, total: [total + i], initial)
    text = code.finish(total)
    assert ("br " in text) == branches
    (file,) = object_files([Source(text, code.name)], host_target())
    assert result_of(file) == 100 + sum(range(3, stop, 4))
