"""Programs for the tests of `explain`, and ways to read its report."""

from pathlib import Path

import numpy as np

import plait
import plait.numpy as xp

MESH = plait.Mesh({"data": 2, "model": 4})
DESIGNS = Path(__file__).parents[2] / "examples" / "hardware" / "designs"


def ones(*shapes):
    return [np.ones(shape, np.float32) for shape in shapes]


def layer(x, up, down):
    x = plait.shard(x, MESH, "data", None)
    up = plait.shard(up, MESH, None, "model")
    hidden = xp.tanh(x @ up)
    return hidden @ down


def sorted_layer(x, up, down):
    return xp.sort(xp.reshape(layer(x, up, down), (-1,)))


LAYER_ARGUMENTS = ones((64, 32), (32, 128), (128, 32))


def pipeline_step(meshes=2, microbatches=4, layer=lambda w, h: xp.tanh(h @ w)):
    """The step, and its arguments."""
    count = meshes if isinstance(meshes, int) else len(meshes)
    step = plait.pipeline(
        [layer] * count,
        lambda h, y: xp.mean((h - y) ** 2),
        meshes=meshes,
        microbatches=microbatches,
        schedule="1F1B",
    )
    return step, ones(*[(16, 16)] * count), *ones((32, 16), (32, 16))


def value_of(report, key):
    """The first value with this name or op."""
    return next(value for value in report["values"] if key in (value["name"], value["op"]))


def chain_of(report, value, axis):
    """The causes of an axis, from the value back to the annotation."""
    chain = [next(cause for cause in value["causes"] if cause["axis"] == f'"{axis}"')]
    while (source := chain[-1]["source"]) is not None:
        chain.append(report["values"][source]["causes"][chain[-1]["source_cause"]])
        assert len(chain) <= len(report["values"])
    return chain


def line_of(report, record):
    return report["places"][record["place"]]["text"]
