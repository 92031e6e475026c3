"""Chosen shardings are as good as those that people write."""

import runpy
from pathlib import Path

import pytest

import plait
from plait.dialects import sdy
from plait.distributed.autoshard.decisions import Decisions
from plait.distributed.autoshard.likeness import classes_of_decisions
from plait.distributed.autoshard.space import space_of
from plait.distributed.autoshard.timeline import Timeline
from plait.distributed.sharding.table import ShardingTable
from plait.opt.inline import inline_calls

BENCHMARKS = Path(__file__).parents[3] / "benchmarks"
benchmark = runpy.run_path(str(BENCHMARKS / "autosharding.py"))
models = runpy.run_path(str(BENCHMARKS / "sharded_models.py"))


@pytest.mark.parametrize("name", models["MODELS"])
def test_a_chosen_plan_sends_and_holds_no_more_than_the_written_one(name):
    annotated = plait.parse(models["export"](models["MODELS"][name]()))
    sent, peak = benchmark["sent_and_peak"](annotated)
    limit = benchmark["limit_for"](name, peak)
    now_sent, now_peak = benchmark["sent_and_peak"](benchmark["resharded"](annotated, limit))
    assert now_peak <= limit
    assert now_sent <= 1.05 * sent


def count_classes(layers):
    def stack(x, weights):
        for w in weights:
            x = plait.numpy.tanh(x @ w)
        return x

    matrix = plait.numpy.ones((8, 8))
    module = inline_calls(plait.jit(stack).lower(matrix, [matrix] * layers))
    space = space_of(sdy.Mesh((("x", 2),)), [])
    decisions = Decisions(Timeline(ShardingTable(module), module.entry(), space))
    return [len(set(classes)) for classes in classes_of_decisions(decisions)]


def test_more_layers_make_no_more_classes_of_decisions():
    (few, *few_classes), (many, *many_classes) = count_classes(20), count_classes(60)
    assert (few, many) == (41, 121)
    assert few_classes == many_classes
