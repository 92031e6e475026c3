"""Jobs under mpiexec, on this host alone."""

from pathlib import Path

import pytest
from support.mpi_jobs import needs_mpi, output_of, run

EXAMPLE = Path(__file__).parents[2] / "examples" / "sharded_training.py"

pytestmark = needs_mpi

EVERY_COLLECTIVE = """
import hashlib, ml_dtypes, numpy as np, plait, plait.numpy as xp
mesh = plait.Mesh({"x": 4, "y": 2})

@plait.jit
def work(a, b):
    a = plait.shard(a, mesh, None, ("y", "x"))
    gram = a @ a.T
    moved = plait.shard(xp.exp(a), mesh, "x", "y")
    return (
        plait.shard(gram, mesh), plait.shard(a @ (a + 1).T, mesh, "x"), xp.sum(a), xp.argmax(a),
        moved, xp.roll(moved, 3, axis=0), plait.shard(moved, mesh, "y", "x"),
        plait.shard(xp.sum(plait.shard(b, mesh, "x"), axis=0), mesh),
        plait.while_loop(lambda y: xp.sum(y) > 9, lambda y: y / xp.sum(y) ** 0.1, moved),
    )

a = np.random.default_rng(0).standard_normal((71, 16))
results = [np.asarray(r) for r in work(a, a.astype(ml_dtypes.bfloat16))]
np.testing.assert_allclose(results[0], a @ a.T)
np.testing.assert_allclose(results[5], np.roll(np.exp(a), 3, axis=0))
print(hashlib.sha256(b"".join(r.tobytes() for r in results)).hexdigest())
"""

FAILING = """
import os, signal, sys, numpy as np, plait
x = plait.shard(np.ones(4), plait.Mesh({"x": 4}), "x")
if plait.process_index() == 1:
    %s
print(np.asarray(x))
"""


@pytest.mark.parametrize(("backend", "ranks"), [("interpreter", 4), ("cpu", 2)])
def test_results_have_the_same_bits_on_several_ranks(backend, ranks):
    alone = output_of(1, "-c", EVERY_COLLECTIVE, backend=backend).strip()
    assert (
        "".join(output_of(ranks, "-c", EVERY_COLLECTIVE, backend=backend).split()) == alone * ranks
    )


FAILING_BETWEEN_COLLECTIVES = """
import numpy as np, plait
def fussy(x):
    if plait.process_index() == 1:
        raise ValueError("no data")
    return x
plait.register_custom_call("fussy", fussy)
module = plait.parse('''
sdy.mesh @m = <["x"=2]>
func.func @main(%x: tensor<4xf32> {sdy.sharding = #sdy.sharding<@m, [{"x"}]>}) -> tensor<f32> {
  %y = stablehlo.custom_call @fussy(%x) : (tensor<4xf32>) -> tensor<4xf32>
  %z = stablehlo.add %x, %y : tensor<4xf32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %sum = stablehlo.reduce(%z init: %zero) applies stablehlo.add across dimensions = [0]
    : (tensor<4xf32>, tensor<f32>) -> tensor<f32>
  return %sum : tensor<f32>
}''')
try:
    plait.compile(module)(np.ones(4, np.float32))
except Exception as error:
    print(error)
"""


def test_a_rank_that_catches_an_error_from_between_two_collectives_still_ends_the_job():
    job = run(2, "-c", FAILING_BETWEEN_COLLECTIVES, backend="cpu")
    assert job.returncode != 0
    assert "no data" in job.stdout


def test_the_example_trains_alike_on_two_ranks():
    alone = output_of(1, EXAMPLE)
    first, *_, last = [float(line.split()[-1]) for line in alone.splitlines()]
    assert last < first / 2
    assert output_of(2, EXAMPLE) == alone


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise ValueError('no data')", "ValueError: no data"),
        ("sys.exit(0)", "rank 1 has ended, but rank 0 still needs it"),
        ("from mpi4py import MPI; MPI.Finalize(); sys.exit()", "rank 1 has ended"),
        ("plait.block(x + 1)", "something else than another rank"),
        ("os.kill(os.getpid(), signal.SIGKILL)", ""),
    ],
)
def test_a_rank_that_fails_ends_the_job(fault, message):
    job = run(2, "-c", FAILING % fault)
    assert job.returncode != 0
    assert message in job.stderr
    assert "[1." not in job.stdout


def test_a_rank_that_raises_before_mpi_starts_ends_the_job():
    job = run(2, "-c", "import plait; 1 / plait.process_index(); plait.Mesh({'x': 2})")
    assert job.returncode != 0
    assert "ZeroDivisionError" in job.stderr


@pytest.mark.parametrize("status", [0, 3])
def test_a_rank_that_exits_before_mpi_starts_ends_the_job(status):
    early = f"import sys, plait\nif plait.process_index(): sys.exit({status})"
    job = run(2, "-c", early + FAILING % "pass")
    assert job.returncode != 0
    assert "rank 1 has ended, but rank 0 still needs it" in job.stderr


HIDES_THE_STATUS = '"$@"; true'
RANK = "int(__import__('os').environ['PMI_RANK'])"


@pytest.mark.parametrize(
    ("start", "wrapper"),
    [
        (f"if {RANK}: raise SystemExit(3)", ""),
        (f"import plait\nif {RANK}: raise SystemExit", HIDES_THE_STATUS),
        (f"import plait\nif {RANK}: 1 / 0", HIDES_THE_STATUS),
        (f"import plait, mpi4py.MPI\nif {RANK}: raise SystemExit", ""),
    ],
    ids=["before the import", "exit", "exception", "own MPI"],
)
def test_a_rank_that_cannot_answer_for_itself_is_missed(start, wrapper):
    job = run(2, "-c", start + FAILING % "pass", wrapper=wrapper)
    assert job.returncode != 0
    assert "has ended, but rank 0 still needs it" in job.stderr


@pytest.mark.parametrize("fault", ["1 / 0", "sys.exit()", "os._exit(0)"])
def test_a_wrapper_cannot_hide_a_later_failure(fault):
    assert run(2, "-c", FAILING % fault, wrapper=HIDES_THE_STATUS).returncode != 0


def test_a_wrapper_may_run_other_programs_first_and_take_its_time():
    wrapper = '[ $PMI_RANK = 0 ] || { "$1" -c "import plait"; sleep 1.5; }; "$@"'
    job = run(2, "-c", FAILING % "pass", wrapper=wrapper)
    assert (job.returncode, job.stdout.count("[1. 1. 1. 1.]")) == (0, 2)


def test_a_script_may_finalise_mpi_itself():
    script = FAILING % "pass" + "from mpi4py import MPI; MPI.Finalize(); os._exit(0)"
    job = run(2, "-u", "-c", script)
    assert (job.returncode, job.stdout.count("[1. 1. 1. 1.]"), job.stderr) == (0, 2, "")


def test_a_script_with_its_own_mpi_may_import_plait_on_some_ranks():
    assert output_of(3, "-c", f"import mpi4py.MPI\nif {RANK}: import plait") == ""


DIFFERENT = """
import numpy as np, plait, plait.numpy as xp
mesh, rank = plait.Mesh({"x": 2}), plait.process_index()
x, y = (plait.shard(np.full((2, 2), n), mesh, "x") for n in (1.0, 2.0))
layers = [lambda w, h: w * h + rank] * 2
for attempt in (
    lambda: plait.jit(xp.sin if rank else xp.cos)(x),
    lambda: plait.jit(lambda x: x + (2.0, 3.0)[rank])(x),
    lambda: plait.jit(lambda x: plait.shard(x, mesh, *[None] * rank, "x") + 1)(x),
    lambda: x * (rank + 2.0),
    lambda: x[..., None] * np.random.default_rng(rank).random(5000),
    lambda: (x, y)[rank] + 1,
    lambda: np.asarray((x, y)[rank]),
    lambda: plait.pipeline(layers, xp.vdot, meshes=2, microbatches=1)([1.0, 1.0], *np.eye(2)),
):
    try:
        plait.block(attempt())
    except plait.PlaitError as error:
        print(error, flush=True)
"""


def test_ranks_that_run_different_programs_or_pass_different_arrays_get_an_error():
    job = run(2, "-c", DIFFERENT)
    assert job.returncode != 0
    assert job.stdout.count("something else than another rank") == 2 * 8


def test_a_job_that_makes_no_mesh_ends_well():
    assert output_of(2, "-c", "import plait; print(plait.process_count())").count("2") == 2


def test_a_ranks_children_do_not_speak_for_it():
    children = """
import os, subprocess, sys, plait
if plait.process_index():
    subprocess.run([sys.executable, "-c", "import plait"], start_new_session=True, check=True)
    os.wait() if os.fork() else sys.exit()
"""
    assert output_of(2, "-c", children + FAILING % "pass").count("[1. 1. 1. 1.]") == 2


def test_ranks_must_divide_the_devices():
    job = run(3, "-c", FAILING % "pass")
    assert job.returncode != 0
    assert "3 ranks do not divide the mesh's 4 devices" in job.stderr
