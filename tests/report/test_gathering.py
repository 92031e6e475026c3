import json
import re
import typing
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from support.explained import (
    DESIGNS,
    LAYER_ARGUMENTS,
    chain_of,
    layer,
    line_of,
    ones,
    pipeline_step,
    sorted_layer,
    value_of,
)

import plait
import plait.numpy as xp
from plait.report import schema

LISTS = {"place": "places", "origin": "places", "layout": "layouts", "program": "programs"}


def check(data, type, report):
    """That JSON has exactly the type, and that each position in it is in its list."""
    if typing.is_typeddict(type):
        fields = typing.get_type_hints(type)
        assert data.keys() == fields.keys()
        for name, field in fields.items():
            check(data[name], field, report)
            if name in LISTS and data[name] is not None:
                assert 0 <= data[name] < len(report[LISTS[name]])
    elif typing.get_origin(type) is list:
        for item in data:
            check(item, *typing.get_args(type), report)
    elif options := typing.get_args(type):
        if data is not None:
            check(data, options[0], report)
    else:
        assert isinstance(data, int | float if type is float else type)


def test_every_kind_of_report_follows_the_schema():
    for explanation in (
        plait.explain(sorted_layer, *LAYER_ARGUMENTS, time=True),
        plait.explain(*pipeline_step()),
        plait.explain(plait.load(DESIGNS / "alu.ir"), stages=2),
    ):
        report = json.loads(explanation.json())
        check(report, schema.Report, report)
        assert report == explanation.data


def test_the_manual_describes_every_field():
    manual = (Path(__file__).parents[2] / "docs" / "explain.md").read_text()
    described = set(re.findall(r"`(\w+)`", manual.partition("## JSON")[2]))
    records = filter(typing.is_typeddict, vars(schema).values())
    assert {field for record in records for field in record.__annotations__} - described == set()


def test_a_pipelines_timeline_adds_up():
    report = plait.explain(*pipeline_step(meshes=3, microbatches=5)).data
    pipeline = report["pipeline"]
    assert [lane["most_in_flight"] for lane in pipeline["lanes"]] == [3, 2, 1]
    for lane in pipeline["lanes"]:
        spans = lane["spans"]
        assert all(a["end"] <= b["start"] for a, b in pairwise(spans))
        work = sum(span["end"] - span["start"] for span in spans)
        assert lane["idle"] == pytest.approx(pipeline["length"] - work)
        assert [span["microbatch"] for span in spans if span["kind"] == "F"] == [*range(5)]
    assert [memory["mesh"] for memory in report["memory"]] == ["m0", "m1", "m2"]


def test_activations_and_their_gradients_cross_between_meshes():
    report = plait.explain(*pipeline_step()).data
    for way in ("m0", "m1"), ("m1", "m0"):
        transfers = [c for c in report["collectives"] if (c["before"], c["after"]) == way]
        assert sum(c["bytes"] * c["runs"] for c in transfers) == 32 * 16 * 4


def test_a_chain_crosses_the_fragments_of_a_pipeline():
    mesh = plait.Mesh({"data": 2})

    def split(w, h):
        return xp.tanh(plait.shard(h, mesh, "data") @ w)

    report = plait.explain(*pipeline_step([mesh, mesh], layer=split)).data
    annotation = chain_of(report, value_of(report, "subtract"), "data")[-1]
    assert "plait.shard" in line_of(report, annotation)
    assert "all_reduce" in [collective["kind"] for collective in report["collectives"]]


def test_a_design_has_stages_a_critical_path_and_lifts():
    design = plait.parse("""package p
    top fn f(s: bits[1], x: bits[32], a: bits[32], b: bits[32]) -> bits[32] {
      xa: bits[32] = umul(x, a)
      xb: bits[32] = umul(x, b)
      chosen: bits[32] = sel(s, cases=[xa, xb])
      ret sum: bits[32] = add(chosen, x)
    }""")
    hardware = plait.explain(design, stages=2).data["hardware"]
    assert [(x["select"], x["op"], x["lifted"]) for x in hardware["lifts"]] == [
        ("chosen", "umul", True)
    ]
    assert len(hardware["stages"]) == 2
    for stage in hardware["stages"]:
        assert stage["delay"] == sum(gate["delay"] for gate in stage["critical_path"]) > 0


def test_an_array_function_can_be_explained_as_hardware():
    x = np.ones(4, np.int8)
    explanation = plait.explain(lambda a, b: xp.sum(a * b, dtype=xp.int8), x, x, stages=2)
    assert len(explanation.data["hardware"]["stages"]) == 2


def test_the_ir_is_given_after_each_pass_that_changes_it():
    passes = plait.explain(layer, *LAYER_ARGUMENTS).data["passes"]
    texts = {record["name"]: record["text"] for record in passes}
    assert texts["partition"] == str(plait.partition(plait.jit(layer).lower(*LAYER_ARGUMENTS)))
    assert "sdy.sharding_constraint" in texts["input"]
    assert texts["unroll-short-loops"] is None


def test_large_constants_are_not_printed():
    table = np.arange(100_000, dtype=np.float32)
    explanation = plait.explain(lambda x: x + table, table)
    assert "@large_constant()" in explanation.data["passes"][0]["text"]
    assert len(explanation.json()) < 10_000


def test_dynamic_dimensions_are_taken_from_the_arguments():
    module = plait.parse("""func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
      %y = stablehlo.negate %x : tensor<?xf32>
      return %y : tensor<?xf32>
    }""")
    assert plait.explain(module, *ones((10,))).data["kernels"][0]["bytes"] == 80
    for arguments, message in (
        ((), "needs its arguments"),
        (ones((1,), (1,)), "takes 1 arguments, not 2"),
        (ones((2, 2)), "does not fit"),
        ((np.array(["a"]),), "not <U1"),
        (([[1], [2, 3]],), "is not an array"),
    ):
        with pytest.raises(plait.PlaitError, match=message):
            plait.explain(module, *arguments)
    with pytest.raises(plait.PlaitError, match=r"a function or a plait\.Module, not str"):
        plait.explain("model.mlir")


def test_dynamic_dimensions_inside_a_tuple():
    type = "tuple<tensor<?xf32>>"
    module = plait.parse(f"func.func @main(%x: {type}) -> {type} {{ return %x : {type} }}")
    (memory,) = plait.explain(module, (np.ones(10, ">f4"),)).data["memory"]
    assert memory["argument_bytes"] == 40
    with pytest.raises(plait.PlaitError, match="needs its arguments"):
        plait.explain(module)


def test_a_pipeline_that_cannot_run_is_refused():
    module = plait.parse("""func.func @main(%x: tensor<?xf32>) -> tensor<?xf32>
        attributes {topology = #mpmd.topology<<"m" : <["x"=1]>>>} {
      %y = stablehlo.negate %x : tensor<?xf32>
      return %y : tensor<?xf32>
    }""")
    with pytest.raises(plait.PlaitError, match="known shape"):
        plait.explain(module)
