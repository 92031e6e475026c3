import pytest
from support.shardy import T, count, dataflow, layouts, main, per_value, run, shardy

import plait
from plait.dialects import sdy

MANUAL = f"""%r = sdy.manual_computation(%x) in_shardings=[<@m, [{{"b"}}, {{}}]>]
    out_shardings=[<@m, [{{"b"}}, {{}}]>] manual_axes={{"b", "a"}} (%p: tensor<4x8xf32>) {{
    sdy.return %p : tensor<4x8xf32> }} : ({T}) -> {T}"""
CHAIN = f"""%v = stablehlo.abs %x : {T}
    %p = sdy.sharding_constraint %v <@m, [{{"a"}}, {{}}]> : {T}
    %q = sdy.sharding_constraint %p <@m, [{{}}, {{"b"}}]> : {T}
    %r = stablehlo.add %v, %q : {T}"""
PARTIAL = '[{"b"}, {}], unreduced={"a"}'


@pytest.mark.parametrize(
    ("name", "dims", "body"),
    [
        ("sdy-manual-axes-cleanup", None, MANUAL),
        ("sdy-propagation-pipeline", None, MANUAL),
        ("sdy-apply-sharding-constraints", None, CHAIN),
        ("sdy-close-shardings", '[{"a", ?}p1, {?}], replicated={"b"}', CHAIN),
        ("sdy-inline-meshes", '[{"a"}, {}]', CHAIN),
        ("sdy-export-pipeline", PARTIAL, f"%r = stablehlo.tanh %x : {T}"),
        ("sdy-export-pipeline", '[{"a"}, {}]', f"%r = sdy.reshard %x <@m, {PARTIAL}> : {T}"),
        ("sdy-export-pipeline", '[{"b", "a"}, {}]', f"%r = sdy.reshard %x <@m, {PARTIAL}> : {T}"),
        ("sdy-export-pipeline", '[{"b"}, {}]', f"%r = sdy.reshard %x <@m, {PARTIAL}> : {T}"),
    ],
)
def test_agrees_with_shardy(name, dims, body):
    text = main({"x": dims}, body, "%r")
    assert dataflow(run(text, name)) == dataflow(plait.parse(shardy(text, name)))


def test_equal_meshes_become_one_symbol_with_a_free_name():
    text = """sdy.mesh @mesh = <["x"=2]>
        sdy.mesh @same = <["x"=2]>
        func.func @main(%x: tensor<2xf32> {sdy.sharding = #sdy.sharding<@same, [{}]>},
                        %y: tensor<2xf32> {sdy.sharding = #sdy.sharding<mesh<["y"=2]>, [{}]>}) {
          return }"""
    module = run(text, "sdy-lift-inlined-meshes")
    used = [s.mesh.name for s in sdy.value_shardings(module.functions["main"]).values()]
    assert used == list(module.symbols) == ["mesh", "mesh_0"]


@pytest.mark.parametrize(
    ("name", "size", "before", "after"),
    [
        ("sdy-remove-size-one-axes", 8, '{"one", "x"}', '{"x"}'),
        ("sdy-remove-size-one-axes", 8, '{"one"}p1', "{}"),
        ("sdy-update-non-divisible-input-output-shardings", 6, '{"x", "y"}', '{"x":(1)2}'),
        ("sdy-update-non-divisible-input-output-shardings", 3, '{"x", "y"}', "{}"),
        ("sdy-remove-sub-axes-in-input-output-shardings", 6, '{"y", "x":(1)2, ?}', '{"y", ?}'),
        ("sdy-remove-sub-axes-in-input-output-shardings", 6, '{"x":(1)2}', '{"x":(1)2}'),
    ],
)
def test_an_argument_is_cleaned(name, size, before, after):
    text = f"""sdy.mesh @m = <["one"=1, "x"=4, "y"=3]>
        func.func @main(%v: tensor<{size}xf32> {{sdy.sharding = #sdy.sharding<@m, [{before}]>}}) {{
          return }}"""
    assert layouts(run(text, name)) == {"v": f"[{after}]"}


def test_a_partial_result_is_never_summed_over_an_axis_that_splits_it():
    dot = f"stablehlo.dot %x, %x {per_value(PARTIAL)} : ({T}, {T}) -> {T}"
    text = main({"x": '[{}, {"a", "b"}]'}, f"%r = {dot}", "%r")
    assert count(run(text, "sdy-propagation-pipeline"), sdy.RESHARD) > 0


def test_a_group_needs_one_shape():
    body = f"""%flat = stablehlo.reshape %x : ({T}) -> tensor<64xf32>
               sdy.sharding_group %x group_id=4 : {T}
               sdy.sharding_group %flat group_id=4 : tensor<64xf32>"""
    with pytest.raises(plait.PlaitError, match="sharding group 4 has values of different shapes"):
        run(main({"x": None}, body), "sdy-propagation-pipeline")
