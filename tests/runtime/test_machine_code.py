import sys

import pytest
from support.processes import run_python


def test_code_links_when_the_only_free_pages_are_gigabytes_apart():
    code = """
        import mmap
        from functools import partial

        def mean_of_powers(scale):
            return float(plait.jit(lambda x: xp.exp(x * scale).mean())(np.ones(5000, np.float32)))

        def pages(count):
            return [mmap.mmap(-1, mmap.PAGESIZE) for _ in range(count)]

        mean_of_powers(2.0)
        filled = pages(6000)
        wall = partial(mmap.mmap, -1, 5 << 30, mmap.MAP_PRIVATE, 0)
        spread = [(pages(3), wall(), pages(600)) for _ in range(40)]
        for three, _, _ in spread:
            three[1].close()
        print(all(np.isclose(mean_of_powers(n / 9), np.exp(n / 9)) for n in range(12)))
    """
    assert run_python(code) == "True"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_code_that_is_let_go_frees_its_memory_and_other_code_still_runs():
    code = """
        import ctypes, mmap
        from plait.backend.codegen.compilation import Source, object_files
        from plait.backend.codegen.target import host_target
        from plait.runtime.machine_code import MachineCode

        def resident_after(count):
            for _ in range(count):
                MachineCode(code, "f")
            return int(open("/proc/self/statm").read().split()[1]) * mmap.PAGESIZE

        (code,) = object_files([Source("define i64 @f() { ret i64 7 }", "f")], host_target())
        kept, before = MachineCode(code, "f"), resident_after(200)
        growth = resident_after(1000) - before
        print(growth < 1000 * 1024, ctypes.CFUNCTYPE(ctypes.c_int64)(kept.address)())
    """
    assert run_python(code) == "True 7"
