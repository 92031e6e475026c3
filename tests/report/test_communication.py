from collections import Counter

import pytest
from support.explained import LAYER_ARGUMENTS, MESH, layer, line_of, ones, sorted_layer

import plait
import plait.numpy as xp
from plait.dialects.stablehlo.device_groups import DEVICE_COUNT
from plait.runtime import collectives


def layers_in_a_loop(x, up, down):
    return plait.fori_loop(0, 5, lambda _, x: layer(x, up, down), x)


def resharded(x, up, down):
    return plait.shard(xp.cos(layer(x, up, down)), MESH, None, ("model", "data"))


def gradients(x, up, down):
    return plait.grad(lambda *weights: xp.sum(layer(x, *weights) ** 2), (0, 1))(up, down)


@pytest.fixture
def sent(monkeypatch):
    """By kind, what a ring would send for the arrays that device 0 really gives to collectives."""
    totals, collective_routine = Counter(), collectives.collective_routine

    def counting(op):
        run, kind = collective_routine(op), op.kind.name.partition(".")[2]
        n = len(op.attributes.get("replica_groups", [[0]])[0])
        shares = {"all_gather": n - 1, "all_reduce": 2 * (n - 1) / n, "collective_permute": 1}

        def counted(*tiles):
            given = tiles[:: op[DEVICE_COUNT]][: len(op.operands)]
            totals[kind] += shares.get(kind, (n - 1) / n) * sum(x.nbytes for x in given)
            run(*tiles)

        return counted

    monkeypatch.setattr(collectives, "collective_routine", counting)
    return totals


@pytest.mark.parametrize("function", [layer, sorted_layer, layers_in_a_loop, resharded, gradients])
def test_predicted_bytes_are_those_of_a_real_run(function, sent):
    predicted = Counter()
    for collective in plait.explain(function, *LAYER_ARGUMENTS).data["collectives"]:
        predicted[collective["kind"]] += collective["bytes"] * collective["runs"]
    plait.jit(function)(*LAYER_ARGUMENTS)
    assert predicted == sent
    assert predicted.total() > 0


def test_a_collective_has_its_axes_and_the_shardings_that_forced_it():
    report = plait.explain(layer, *LAYER_ARGUMENTS).data
    (collective,) = report["collectives"]
    assert (collective["kind"], collective["axes"]) == ("all_reduce", ['"model"'])
    assert collective["before"] == '[{"data"}, {}], unreduced={"model"}'
    assert collective["after"] == '[{"data"}, {}]'
    assert line_of(report, collective) == "return hidden @ down"
    assert report["warnings"] == []


def test_gathering_a_whole_tensor_is_one_warning():
    def gathered(x):
        return plait.shard(-plait.shard(x, MESH, "data", "model"), MESH, None, None)

    (warning,) = plait.explain(gathered, *ones((8, 64))).data["warnings"]
    assert "the whole of a 8x64xf32 (2 KiB)" in warning["message"]


def test_a_loop_whose_length_depends_on_data_has_no_count():
    def until_small(x, up, down):
        return plait.while_loop(lambda x: x[0, 0] > 1, lambda x: layer(x, up, down), x)

    report = plait.explain(until_small, *LAYER_ARGUMENTS).data
    assert {collective["runs"] for collective in report["collectives"]} == {None}
