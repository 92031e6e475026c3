import os

import numpy as np
import pytest
from support.processes import run_python, start_python

import plait
from plait.backend import code_cache
from plait.backend.codegen import object_code
from plait.backend.codegen.llvm import Code
from plait.runtime import machine_code

PROGRAM = "print(float(xp.sum(xp.arange(1000.0) * 2)), *plait.cache_info())"


def test_a_second_process_plans_nothing_and_damage_is_repaired(tmp_path):
    def run(**settings):
        script = PROGRAM + "; import sys; print('plait.driver.cpu' in sys.modules)"
        printed = run_python(script, PLAIT_CACHE_DIR=str(tmp_path), **settings)
        result, compiles, _, has_planned = printed.split()
        assert result == "999000.0"
        return int(compiles), has_planned == "True"

    assert run()[1]
    assert run() == (0, False)
    *_, first, program = sorted(tmp_path.iterdir(), key=lambda path: path.stat().st_size)
    first.write_bytes(program.read_bytes())  # Whole, but another's.
    program.write_bytes(program.read_bytes()[:-9])
    assert run() == (1, True)
    assert run() == (0, False)
    assert run(PLAIT_NUM_THREADS="7")[1]


def test_a_cached_program_is_not_used_once_the_user_runs_its_custom_call(tmp_path, monkeypatch):
    monkeypatch.setenv("PLAIT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("plait.interp.custom_calls._registered", {})
    module = plait.parse("""func.func @main(%x: tensor<f32>) -> tensor<f32> {
      %y = stablehlo.custom_call @mhlo.tan(%x) : (tensor<f32>) -> tensor<f32>
      return %y : tensor<f32>
    }""")
    assert plait.compile(module, "cpu")(np.float32(0)) == (0,)
    plait.register_custom_call("mhlo.tan", lambda x: x + 1)
    assert plait.compile(module, "cpu")(np.float32(0)) == (1,)


def test_processes_share_a_folder(tmp_path):
    processes = [start_python(PROGRAM, PLAIT_CACHE_DIR=str(tmp_path)) for _ in range(3)]
    assert [p.communicate(timeout=300)[0].split()[0] for p in processes] == ["999000.0"] * 3
    assert {path.suffix for path in tmp_path.iterdir()} == {".plait-code"}


def test_a_folder_that_cannot_be_used_is_no_error(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("PLAIT_CACHE_DIR", str(tmp_path / "file" / "cache"))
    code_cache.keep("key", b"code")
    assert code_cache.fetch("key") is None


def test_trimming_takes_the_oldest_and_only_its_own(tmp_path, monkeypatch):
    monkeypatch.setenv("PLAIT_CACHE_DIR", str(tmp_path))
    (tmp_path / "notes.txt").write_bytes(bytes(1000))
    for age, key in enumerate("abc"):
        code_cache.keep(key, bytes(68))
        os.utime(tmp_path / f"{key}.plait-code", (0, 1000 - age))
    code_cache.trim(tmp_path, (tmp_path / "a.plait-code").stat().st_size * 5 // 2)
    assert sorted(path.stem for path in tmp_path.iterdir()) == ["a", "b", "notes"]


@pytest.mark.parametrize(("kept", "compiles"), [(10**6, 0), (0, 1)])
def test_the_memory_cache_is_bounded(kept, compiles, monkeypatch):
    monkeypatch.setattr(object_code, "_recent", {})
    monkeypatch.setattr(object_code, "MOST_FUNCTIONS", kept)
    text = Code("nothing").finish()
    machine_code.load(text, "nothing")
    before = object_code.cache_info().compiles
    machine_code.load(text, "nothing")
    assert object_code.cache_info().compiles - before == compiles
