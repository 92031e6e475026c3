import pytest
from support.jaxlib_text import reprinted
from support.shardy import MESH, T, dataflow, main

import plait

EVERYTHING = """
func.func @main(
    %x: T {sdy.sharding = #sdy.sharding<@m, [{"a", ?}p1, {"c":(2)2}], replicated={"b"}>})
    -> (T {sdy.sharding = #sdy.sharding<mesh<["q"=2], device_ids=[1, 0]>, [{"q"}, {}]>}) {
  %0 = sdy.sharding_constraint %x <@m, [{"a", "b"}, {}]> : T
  %1 = sdy.all_gather [{"b"}, {}] %0 out_sharding=<@m, [{"a"}, {}]> : T
  %2 = sdy.all_slice [{}, {"c":(1)2}] %1 out_sharding=<@m, [{"a"}, {"c":(1)2}]> : T
  %3 = sdy.all_to_all [{"a"}: 0->1] %2 out_sharding=<@m, [{}, {"c":(1)2, "a"}]> : T
  %4 = sdy.collective_permute %3 out_sharding=<@m, [{}, {"b", "a"}]> : T
  %5 = sdy.sharded_to_unreduced [{}, {"a"}] %4 out_sharding=<@m, [{}, {"b"}], unreduced={"a"}> : T
  %6 = sdy.replicated_to_unreduced {"c"} %5 out_sharding=<@m, [{}, {"b"}], unreduced={"a", "c"}> : T
  %7 = sdy.all_reduce {"c"} %6 out_sharding=<@m, [{}, {"b"}], unreduced={"a"}> : T
  %8 = sdy.reduce_scatter [{"a"}, {}] %7 out_sharding=<@m, [{"a"}, {"b"}]> : T
  %9 = sdy.propagation_barrier %8 allowed_direction=BACKWARD {note = "kept"} : T
  sdy.sharding_group %9 group_id=3 : T
  %10 = sdy.manual_computation(%9) in_shardings=[<@m, [{"a"}, {}]>]
      out_shardings=[<@m, [{"a"}, {}]>] manual_axes={"a"} (%p: tensor<4x8xf32>) {
    sdy.return %p : tensor<4x8xf32>
  } : (T) -> T
  %11 = sdy.named_computation<"f">(%10) out_shardings=[<@"odd name", []>] (%p: T) {
    %c = sdy.constant dense<1.0> : T
    sdy.return %c : T
  } : (T) -> T
  %12 = sdy.data_flow_edge %11 sharding=<@m, [{?}, {?}]> : T
  %13 = stablehlo.custom_call @f(%12) {sdy.sharding_rule = #sdy.op_sharding_rule<([ij, k])->([i, l])
      {i=2, j=4, k=8, l=8} reduction={k} permutation={l} blocked_propagation={j}, custom>}
      : (T) -> T
  %14 = sdy.reshard %13 <@quote, [{"\\22"}, {}]> : T
  return %14 : T
}
// sdy.mesh @m = <["commented"=2]>
sdy.mesh @m = <["a"=2, "b"=2, "c"=4]>
sdy.mesh @"odd name" = <[], device_ids=[3]>
sdy.mesh @quote = <["\\22"=16]>
""".replace("T", T)


@pytest.mark.parametrize("generic", [False, True])
def test_every_op_is_read_and_printed_as_jaxlib_does(generic):
    expected = reprinted(EVERYTHING)
    module = plait.parse(reprinted(EVERYTHING, generic=generic))
    assert reprinted(str(module)) == expected
    assert dataflow(module) == dataflow(plait.parse(EVERYTHING))


def test_a_reduction_other_than_a_sum_is_kept():
    body = f'%r = sdy.all_reduce max {{"a"}} %x out_sharding=<@m, [{{}}, {{}}]> : {T}'
    text = str(plait.parse(main({"x": '[{}, {}], unreduced=max{"a"}'}, body, "%r")))
    assert 'unreduced=max{"a"}' in text and 'all_reduce max {"a"}' in text


@pytest.mark.parametrize(
    ("dims", "message"),
    [
        ('[{"z"}, {}]', 'unknown axis "z": the mesh has "a", "b", "c"'),
        ('[{"a"}, {"a"}]', 'axis "a" is used twice'),
        ('[{"a"}, {}], replicated={"a"}', 'axis "a" is used twice'),
        ('[{"c"}, {"c":(2)2}]', "overlaps"),
        ('[{"c":(1)2, "c":(2)2}, {}]', 'must be written as one axis, "c"'),
        ('[{"c":(1)3}, {}]', "does not divide the axis"),
        ('[{"c":(1)4}, {}]', "is the whole axis"),
        ('[{"c":(0)2}, {}]', "pre-size of at least 1"),
        ("[{}]", "has 1 dimensions, but tensor<8x8xf32> has 2"),
        ("[{}p1, {}]", "can have no priority"),
        ('[{"a"}p01, {}]', "a priority such as p1"),
        ('[{?, "a"}, {}]', "must come last"),
        ('[{}, {}], replicated={"b", "a"}', "in the mesh's order"),
    ],
)
def test_a_bad_sharding_is_named_with_its_line(dims, message):
    with pytest.raises(plait.PlaitError, match=message) as caught:
        plait.parse(main({"x": dims}, ""))
    assert caught.value.location.line == 2


def manual(dims='[{"a"}, {}]', axes='"a"', inner=""):
    local = "tensor<4x8xf32>"
    return f"""sdy.manual_computation(%x) in_shardings=[<@m, {dims}>] out_shardings=[<@m, {dims}>]
        manual_axes={{{axes}}} (%p: {local}) {{ {inner}
        sdy.return %p : {local} }} : ({T}) -> {T}"""


def with_rule(rule):
    return f"stablehlo.abs %x {{sdy.sharding_rule = #sdy.op_sharding_rule<{rule}>}} : {T}"


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (f"sdy.reshard %x <@none, []> : {T}", "unknown mesh @none"),
        (f"sdy.propagation_barrier %x allowed_direction=BOTH : {T}", "would block nothing"),
        (f"sdy.data_flow_edge %x : {T}\n%s = stablehlo.abs %x : {T}", "the only user"),
        (f"stablehlo.abs %x {{sdy.sharding = 1}} : {T}", "must be #sdy.sharding_per_value"),
        (f'"sdy.reshard"(%x) : ({T}) -> {T}', "needs the attribute sharding"),
        (f'sdy.all_gather [{{"b"}}, {{}}] %x out_sharding=<@m, [{{}}, {{}}]> : {T}', "minor end"),
        (f'sdy.all_slice [{{"b"}}, {{}}] %x out_sharding=<@m, [{{}}, {{}}]> : {T}', "must be"),
        (f'sdy.all_reduce {{"a"}} %x out_sharding=<@m, [{{"a"}}, {{}}]> : {T}', "is in use"),
        (f'sdy.all_to_all [{{"a"}}: 0->2] %x out_sharding=<@m, [{{}}, {{}}]> : {T}', "range"),
        (f'sdy.collective_permute %x out_sharding=<@m, [{{"c"}}, {{}}]> : {T}', "in 2 pieces"),
        (manual(axes='"z"'), 'unknown axis "z"'),
        (manual(dims='[{"b", "a"}, {}]'), "manual axes must come before free ones"),
        (manual(dims='[{}, {"a"}]'), "the body must have tensor<8x4xf32>"),
        (manual(inner='%q = sdy.reshard %p <@m, [{"a"}, {}]> : tensor<4x8xf32>'), "already manual"),
        (with_rule("([i, i])->([i, j]) {i=8, j=8}"), "has factor i twice"),
        (with_rule("([i, j])->([i, k]) {i=8, j=8}"), "factor k, which has no size"),
        (with_rule("([i])->([i]) {i=8}"), "has 1 dimensions, not 2"),
        (with_rule("([i, j])->([i, j]) {i=8, j=8} reduction={j}"), "a result has reduced factor j"),
    ],
)
def test_a_bad_op_is_named(op, message):
    with pytest.raises(plait.PlaitError, match=message) as caught:
        plait.parse(main({"x": '[{"a"}, {}]'}, f"%r = {op}", "%r"))
    assert caught.value.location.line >= 3


@pytest.mark.parametrize(
    ("mesh", "message"),
    [
        ('["x"=0]', "at least 1"),
        ('["x"=2, "x"=2]', 'two axes named "x"'),
        ('["x"=2], device_ids=[0]', "2 devices but 1 ids"),
        ('["x"=2], device_ids=[1, 1]', "0 to 1, each once"),
        ("[], device_ids=[0, 1]", "only one device id"),
    ],
)
def test_a_bad_mesh_is_named(mesh, message):
    with pytest.raises(plait.PlaitError, match=message):
        plait.parse(f"{MESH}sdy.mesh @bad = <{mesh}>")


def test_damaged_text_gets_an_error_and_never_a_crash():
    for text in (EVERYTHING, reprinted(EVERYTHING, generic=True)):
        refused = 0
        for start in range(0, len(text), 23):
            try:
                str(plait.parse(text[:start] + text[start + 3 :]))
            except plait.PlaitError:
                refused += 1
        assert refused > 50
