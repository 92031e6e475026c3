"""The four pipelines keep a program's values, and cut it as Shardy does."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.pipelines import (
    Body,
    T,
    assert_same_results,
    fragments,
    outline,
    program,
    random_program,
    topology,
    training,
    transfers,
    transformed,
)

import plait
from plait.dialects import mpmd
from plait.distributed.mpmd.fragments import microbatch_of

IMPORT = "mpmd-import-pipeline"


def imported(main, results, assignment, meshes=3, name=IMPORT):
    text, twin = program(main, results, meshes, assignment)
    module = transformed(plait.parse(text), name)
    assert_same_results(module, twin)
    return module


@given(st.integers(0, 10**6))
def test_random_programs_keep_their_values(seed):
    text, twin = random_program(seed)
    assert_same_results(plait.parse(text), twin)
    assert_same_results(plait.parse(str(transformed(plait.parse(text)))), twin)


@pytest.mark.parametrize(
    ("schedule", "chunks"), [("None", 1), ("GPipe", 1), ("1F1B", 1), ("Circular", 2)]
)
def test_a_training_step_has_one_fragment_for_each_pass(schedule, chunks):
    text, twin = training(2, 3, schedule, chunks)
    module = transformed(plait.parse(text))
    assert [len(op["origin"]) for op in fragments(module)] == [1] * (2 * 3 * 2 * chunks)
    assert len(transfers(module)) == 2 * 3 * (2 * chunks - 1)
    assert_same_results(module, twin)


def test_equal_fragments_share_a_function():
    few, many = (transformed(plait.parse(training(2, m, "1F1B")[0])) for m in (3, 8))
    assert len(few.functions) == len(many.functions) < len(fragments(few))


def test_a_loop_gives_each_microbatch_its_number_and_its_index():
    text = f"""func.func @main(%x: {T}) -> {T} attributes {{{topology(1)},
        plait.name_to_mesh_assignment = "f@m0"}} {{
      %0 = mpmd.for (%x) {{iterations = 3 : ui32}} (%c: {T}, %i: tensor<ui32>) {{
        %n = stablehlo.convert %i : (tensor<ui32>) -> tensor<f32>
        %1 = mpmd.named_computation<"f"> (%c, %n) (%a: {T}, %b: tensor<f32>) {{
          %all = stablehlo.broadcast_in_dim %b, dims = [] : (tensor<f32>) -> {T}
          %sum = stablehlo.add %a, %all : {T}
          mpmd.return %sum : {T}
        }} : ({T}, tensor<f32>) -> {T}
        mpmd.return %1 : {T}
      }} : {T}
      return %0 : {T}
    }}"""
    module = transformed(plait.parse(text))
    assert list(map(microbatch_of, fragments(module))) == [0, 1, 2]
    twin = Body("x")
    assert_same_results(module, twin.function("@main", [twin.op("add", "%x", twin.constant(3))]))
    with pytest.raises(plait.PlaitError, match="the limit is"):
        plait.compile(plait.parse(text.replace("= 3 :", "= 4000000000 :")))


def test_unassigned_ops_join_their_neighbours_and_constants_are_not_sent():
    main = Body("x", "w")
    half = main.constant(0.5)
    first = main.layer("f", main.op("multiply", "%x", half), "%x")
    second = main.layer("g", first, main.op("sine", "%w"))
    module = imported(main, [main.op("multiply", second, half)], "f@m0,g@m1")
    assert outline(module) == "f > g"
    assert [type.mesh for type in module.entry().type.arguments] == ["m0", "m1"]


def test_computations_of_one_stage_merge_and_those_of_two_do_not():
    main = Body("x")
    result = main.layer("g", main.op("sine", main.layer("f", "%x", "%x")), "%x")
    assert outline(imported(main, [result], "f@m0,g@m0")) == "f+g"
    assert outline(imported(main, [result], "f@m0/0,g@m0/1")) == "f g"


def test_duplicate_and_dead_computations_go():
    main = Body("x", "w")
    first, again, _ = (main.layer(name, "%x", "%x") for name in ("f", "f", "unused"))
    module = imported(main, [main.layer("g", first, again)], "f@m0,g@m1,unused@m2")
    assert outline(module) == "f > g"


def test_a_value_that_skips_a_mesh_does_not_visit_it():
    main = Body("x")
    visitor = main.named("middle", main.layer("f", "%x", "%x"))
    module = imported(main, [main.layer("g", visitor, visitor)], "f@m0,middle@m1,g@m2")
    assert [op.result.type.mesh for op in transfers(module)] == ["m2"]


def test_a_reduction_sends_one_value_from_each_mesh():
    main = Body("x", "y", "z")
    parts = [main.layer(name, x, x) for name, x in zip("fgh", main.arguments, strict=True)]
    total = main.sum(*parts)
    module = imported(main, [main.layer("i", total, total)], "f@m0,g@m0,h@m1,i@m2")
    assert len(transfers(module)) == 2


def test_a_broadcast_argument_starts_on_the_mesh_that_uses_it():
    main = Body("x")
    sent = main.broadcast("%x")
    assert outline(imported(main, [main.layer("f", sent, sent)], "f@m2")) == "f"


def test_a_computation_inside_another_must_be_on_its_mesh():
    text = f"""func.func @main(%x: {T}) -> {T} attributes {{{topology(2)}}} {{
      %0 = mpmd.named_computation<"outer"> (%x) (%a: {T}) {{
        %1 = mpmd.named_computation<"inner"> (%a) (%b: {T}) {{
          %2 = stablehlo.sine %b : {T}
          mpmd.return %2 : {T}
        }} : ({T}) -> {T}
        mpmd.return %1 : {T}
      }} : ({T}) -> {T}
      return %0 : {T}
    }}"""
    module = transformed(plait.parse(text), IMPORT + "{name-to-mesh-assignment=outer@m0}")
    assert [op.kind.name for op in module.walk()] == ["mpmd.fragment", "stablehlo.sine"]
    with pytest.raises(plait.PlaitError, match='"inner" is assigned to the mesh "m1"'):
        transformed(plait.parse(text), IMPORT + "{name-to-mesh-assignment=outer@m0,inner@m1}")


def test_the_passes_can_be_run_one_by_one():
    text, twin = training(2, 2, "GPipe")
    module = transformed(
        plait.parse(text),
        "mpmd-unroll-for-loops",
        "mpmd-call-inline",
        "mpmd-map-named-ops-to-mpmd-ops{assignment=layer0@m1,layer1@m0}",
        "mpmd-introduce-transfers",
    )
    assert (len(fragments(module)), len(transfers(module))) == (8, 4)
    assert fragments(module)[0]["mesh_name"] == "m1"
    module = transformed(module, "mpmd-infer-mesh-pipeline", "mpmd-merge-inferred-fragments")
    assert {op.kind for op in module.entry().body.ops} == {mpmd.FRAGMENT, mpmd.TRANSFER}
    assert_same_results(module, twin)


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("f@m0", '"g" has no mesh'),
        ("f@m0,g@m9", '"g" cannot be placed, since there is no mesh "m9"'),
        ("f@m0,g", "cannot read the assignment 'g'"),
        ("f@m0,g@m0,g@m1", '"g" is assigned twice'),
        ("f@m0,g@m1", '"g" on mesh "m1" needs the result of stablehlo.sine, which never reaches'),
    ],
)
def test_bad_assignments_are_refused_by_name(assignment, message):
    main = Body("x")
    result = main.layer("g", main.op("sine", main.layer("f", "%x", "%x")), "%x")
    with pytest.raises(plait.PlaitError, match=message) as raised:
        plait.compile(plait.parse(program(main, [result], 2, assignment)[0]))
    assert raised.value.location.line


def test_values_of_two_meshes_meet_only_when_asked_to():
    main = Body("x", "y")
    result = main.op("multiply", main.layer("f", "%x", "%x"), main.layer("g", "%y", "%y"))
    with pytest.raises(plait.PlaitError, match='from "f" on mesh "m0" and "g" on mesh "m1"'):
        imported(main, [result], "f@m0,g@m1")
    module = imported(main, [result], "f@m0,g@m1", name=IMPORT + "{infer-transfers}")
    assert len(transfers(module)) == 1
