"""Training steps are cut and ordered as the Shardy inside jaxlib does it."""

import importlib
import re
import sys

import jaxlib
import pytest
from jax.interpreters.mlir import ir, make_ir_context
from jaxlib import _jax
from support.pipelines import fragments, training, transfers, transformed

import plait


def by_shardy(text, meshes, schedule, monkeypatch):
    # The extension imports these two names, which the wheel does not provide.
    monkeypatch.setitem(sys.modules, "jax.jaxlib", jaxlib)
    monkeypatch.setitem(sys.modules, "jax.jaxlib._jax", _jax)
    shardy = importlib.import_module("jaxlib._sdy_mpmd")
    places = re.findall(r"(\w+)@(\w+)/(\d+)", text)
    with make_ir_context():
        module = ir.Module.parse(text)
        shardy.apply_mpmd_partitioning(
            module,
            func_name="main",
            named_meshes=[(f"m{index}", [("x", 1)]) for index in range(meshes)],
            assignment={name: (mesh, int(stage)) for name, mesh, stage in places},
            input_meshes=[],
            output_meshes=[],
            donate_argnums=[],
            partitioning_options={"mpmd_pipeline_schedule": schedule},
            fragment_merge_rules=[],
            fragment_schedule_rules=[],
            phases=shardy.PartitioningPhase.ALL,
        )
        return plait.parse(str(module))


def summary(module):
    by_mesh = sorted(fragments(module), key=lambda op: op["mesh_name"])
    return [(op["mesh_name"], op["origin"]) for op in by_mesh], len(transfers(module))


@pytest.mark.parametrize(
    ("meshes", "microbatches", "schedule", "chunks"),
    [(3, 2, "GPipe", 1), (3, 5, "1F1B", 1), (4, 2, "1F1B", 1), (2, 3, "Circular", 2)],
)
def test_fragments_and_their_order(meshes, microbatches, schedule, chunks, monkeypatch):
    text, _ = training(meshes, microbatches, schedule, chunks)
    theirs = by_shardy(text, meshes, schedule, monkeypatch)
    assert summary(transformed(plait.parse(text))) == summary(theirs)
