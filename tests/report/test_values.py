import numpy as np
import pytest
from support.explained import LAYER_ARGUMENTS, chain_of, layer, line_of, value_of
from support.shardy import RandomProgram, T, main

import plait


def explained(text):
    return plait.explain(plait.parse(text)).data


def test_a_chain_leads_through_the_users_lines_to_the_annotation():
    report = plait.explain(layer, *LAYER_ARGUMENTS).data
    chain = chain_of(report, value_of(report, "%down"), "model")
    assert [(cause["op"], line_of(report, cause)) for cause in chain] == [
        ("dot_general", "return hidden @ down"),
        ("tanh", "hidden = xp.tanh(x @ up)"),
        ("dot_general", "hidden = xp.tanh(x @ up)"),
        ("sharding_constraint", 'up = plait.shard(up, MESH, None, "model")'),
    ]
    # The constraint is copied onto its operand before propagation, so the log does not have it.
    (cause,) = value_of(report, "%x")["causes"]
    assert line_of(report, cause) == 'x = plait.shard(x, MESH, "data", None)'


def test_the_loser_of_a_conflict_is_named_with_the_reason():
    body = f"%r = stablehlo.dot_general %x, %y, contracting_dims = [1] x [0] : ({T}, {T}) -> {T}"
    report = explained(main({"x": '[{"a"}, {}]', "y": '[{}, {"a"}]'}, body, "%r"))
    (loss,) = value_of(report, "%r")["lost"]
    assert report["values"][loss["source"]]["name"] == "%y"
    assert (loss["axes"], loss["dimension"]) == (['"a"'], 1)
    assert loss["reason"] == '"a" went to dimension 0'


def test_a_sharding_group_leads_to_its_annotated_member():
    groups = [f"sdy.sharding_group %{name} group_id=0 : {T}" for name in "xy"]
    report = explained(main({"x": '[{"a"}, {}]', "y": None}, "\n".join(groups), "%y"))
    chain = chain_of(report, value_of(report, "%y"), "a")
    assert [cause["op"] for cause in chain] == ["sharding_group", "argument"]


@pytest.mark.parametrize("seed", range(12))
def test_every_axis_leads_back_to_an_annotation(seed):
    text = RandomProgram(seed).text
    report, lines = explained(text), text.split("\n")
    for value in report["values"]:
        for cause in value["causes"]:
            name = cause["axis"].partition(":")[0]
            for _ in report["values"]:
                if cause["source"] is not None:
                    cause = report["values"][cause["source"]]["causes"][cause["source_cause"]]
            assert cause["source"] is None
            assert cause["axis"].startswith(name)
            line = lines[report["places"][cause["place"]]["line"] - 1]
            assert name in line or "{" in line.partition("=")[2]


def test_tiles_are_those_that_the_devices_really_hold():
    mesh = plait.Mesh({"a": 2, "b": 2})
    x = np.arange(5 * 6, dtype=np.float32).reshape(5, 6)
    split = plait.jit(lambda x: plait.shard(x, mesh, ("b", "a"), None))
    report = plait.explain(split, x).data
    layout = report["layouts"][value_of(report, "result")["layout"]]
    assert layout["local_shape"] == [2, 6]
    shards = split(x).node.value.shards
    for device, ((top, bottom), (left, right)) in zip(
        layout["devices"], layout["tiles"], strict=True
    ):
        np.testing.assert_array_equal(shards[device][: bottom - top], x[top:bottom, left:right])


def test_values_keep_the_numbers_that_they_have_in_the_file(tmp_path):
    body = f"%40 = stablehlo.negate %x : {T}  %7 = stablehlo.abs %40 : {T}"
    (path := tmp_path / "a.mlir").write_text(main({"x": '[{"a"}, {}]'}, body, "%7"))
    report = plait.explain(plait.load(path)).data
    assert [value["name"] for value in report["values"]] == ["%x", "%40", "%7", "result0"]


def test_an_exported_file_points_at_the_python_that_made_it(tmp_path):
    (tmp_path / "model.py").write_text("import jax\ny = -x\n")
    (tmp_path / "notes.txt").write_text("private\n")
    body = f"""%y = stablehlo.negate %x : {T} loc(#named)
        %z = stablehlo.abs %y : {T} loc("{tmp_path}/notes.txt":1:1)"""
    aliases = f"""#line = loc("{tmp_path}/model.py":2:4)
        #named = loc("jit(f)/#neg"(callsite(#line at "caller.py":9:1)))"""
    report = explained(main({"x": None}, body, "%z", rest=aliases))
    places = [report["places"][value_of(report, name)["place"]] for name in ("%y", "%z")]
    origins = [report["places"][place["origin"]] for place in places]
    assert [(origin["line"], origin["text"]) for origin in origins] == [(2, "y = -x"), (1, "")]


def test_a_chain_passes_through_a_loop_and_through_a_written_edge():
    report = plait.explain(
        lambda x, *weights: plait.fori_loop(0, 3, lambda _, x: layer(x, *weights), -x),
        *LAYER_ARGUMENTS,
    ).data
    ops = [cause["op"] for cause in chain_of(report, value_of(report, "%x"), "data")]
    assert (ops[:2], ops[-1]) == (["negate", "while"], "sharding_constraint")
    report = explained(main({"x": '[{"a"}, {}]'}, f"%y = sdy.data_flow_edge %x : {T}", "%y"))
    assert value_of(report, "%x")["causes"][0]["source"] is None
