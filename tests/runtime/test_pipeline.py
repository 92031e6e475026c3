"""Stages overlap, free what they are done with, and fail together, as threads and as ranks."""

import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from support.mpi_jobs import needs_mpi, output_of, run
from support.pipelines import T, inputs_for, on, topology, training

import plait
from plait.runtime.pipeline.routes import deal_ranks

ROOT = Path(__file__).parents[2]


def hooked(meshes, microbatches, schedule, name):
    """A training step in which each layer's tanh is the custom call `name`."""
    call = f"stablehlo.custom_call @{name}(%d) : ({T}) -> {T}"
    return training(meshes, microbatches, schedule)[0].replace(f"stablehlo.tanh %d : {T}", call)


def compiled(text):
    module = plait.parse(text)
    return lambda: plait.compile(module, "interpreter")(*inputs_for(module))


def test_stages_run_at_the_same_time():
    meeting, calls = threading.Barrier(2, timeout=60), iter(range(100))

    def meet(x):
        # After the first call, the first stage's second and the second's first are both ready.
        if next(calls) in (1, 2):
            meeting.wait()
        return x.copy()

    plait.register_custom_call("meet", meet)
    compiled(hooked(2, 2, "GPipe", "meet"))()
    assert next(calls) > 2


def peak_bytes(schedule):
    module = plait.parse(training(2, 16, schedule)[0].replace("4x4", "128x128"))
    run_step, inputs = plait.compile(module, "interpreter"), inputs_for(module)
    tracemalloc.start()
    try:
        run_step(*inputs)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_activations_are_freed_after_their_backward_pass():
    assert peak_bytes("1F1B") < peak_bytes("GPipe") / 2


def test_a_failing_stage_stops_the_others_and_is_named():
    calls = iter(range(100))

    def fail(x):
        if next(calls) == 2:
            raise plait.CheckError("out of range")
        return x.copy()

    plait.register_custom_call("fail", fail)
    threads = threading.active_count()
    with pytest.raises(plait.CheckError, match=r'in "layer\d" of microbatch \d on mesh .*range'):
        compiled(hooked(3, 4, "1F1B", "fail"))()
    assert threading.active_count() == threads


def test_an_argument_that_is_only_transferred_is_copied():
    module = plait.parse(f"""func.func @main(%x: {T}) -> ({T}, {T}) attributes {{{topology(2)},
        plait.name_to_mesh_assignment = "a@m0,b@m1"}} {{
      %a = mpmd.named_tensor %x name="a" : {T}
      %b = mpmd.named_tensor %a name="b" : {T}
      return %a, %b : {T}, {T}
    }}""")
    (x,) = inputs_for(module)
    for result in plait.compile(module, "interpreter")(x):
        assert np.array_equal(result, x)
        assert not np.shares_memory(result, x)


def test_ranks_that_cannot_share_the_meshes_are_refused():
    with pytest.raises(plait.PlaitError, match="3 ranks cannot share meshes of 2, 2 devices"):
        deal_ranks([2, 2], 3)


PROGRAMS = """
import hashlib, sys
sys.path.append(sys.argv[1])
import numpy as np, plait, plait.numpy as xp
from support.pipelines import inputs_for, training

mesh, rng = plait.Mesh({"x": 2}), np.random.default_rng(0)
layer = lambda w, h: xp.tanh(plait.shard(h, mesh, None, "x") @ w)
error = lambda h, y: (xp.sqrt(xp.sum(h * h * (y > 0)) / xp.sum(y > 0)), h)
step = plait.pipeline([layer] * 2, error, meshes=[mesh] * 2, microbatches=2)
(loss, h), results = step(list(rng.normal(size=(2, 6, 6))), *rng.normal(size=(2, 5, 6)))
for schedule in ("1F1B", "ZeroBubbleH1", "Circular"):
    module = plait.parse(training(4, 3, schedule, 1 + (schedule == "Circular"))[0])
    results += plait.compile(module)(*inputs_for(module))
print(hashlib.sha256(b"".join(np.asarray(r).tobytes() for r in [loss, h, *results])).hexdigest())
"""

FAILING = """
import sys, numpy as np, plait
def fail(x):
    if plait.process_index() == 1:
        raise ZeroDivisionError("no luck")
    return x.copy()
plait.register_custom_call("fail", fail)
module = plait.parse(sys.argv[1])
try:
    plait.compile(module)(*[np.ones((4, 4), "f4") for _ in module.entry().type.arguments])
except Exception:
    pass
"""


@needs_mpi
def test_ranks_give_the_very_results_of_one_process():
    alone = output_of(1, "-c", PROGRAMS, ROOT / "tests").strip()
    assert len(alone) == 64
    for ranks in (2, 4):
        assert output_of(ranks, "-c", PROGRAMS, ROOT / "tests").count(alone) == ranks


@needs_mpi
def test_ranks_train_with_only_their_own_weights():
    example = ROOT / "examples" / "pipeline_training.py"
    output = output_of(2, example)
    assert output == output_of(1, example)
    assert float(output.split()[-1]) < float(output.split()[-3]) / 10


@needs_mpi
def test_a_failing_stage_ends_every_rank_even_if_the_error_is_caught():
    job = run(2, "-c", FAILING, hooked(2, 2, "1F1B", "fail"))
    assert job.returncode != 0
    assert "no luck" in job.stderr
    assert '"layer1" of microbatch 0 on mesh "m1"' in job.stderr


def test_a_tile_that_is_the_whole_argument_is_copied():
    source, target = on("m0", """<@mesh, [{"x"}, {}]>"""), on("m1")
    module = plait.parse(f"""sdy.mesh @mesh = <["x"=1]>
    func.func @main(%x: {source}) -> {target} attributes {{{topology(2)}}} {{
      %y = mpmd.transfer %x : ({source}) -> {target}
      return %y : {target}
    }}""")
    x = np.ones((4, 4), np.float32)
    (y,) = plait.compile(module, "interpreter")(x)
    x[...] = 0
    assert (y == 1).all()
