"""The mpmd dialect reads and prints as jaxlib's does, and refuses what is not valid."""

import pytest
from support.jaxlib_text import reprinted
from support.pipelines import T, on, topology, training, transformed

import plait
from plait.dialects import mpmd

M0, M1 = on("m0"), on("m1")
TWO = topology(2, '"x"=2')
SPLIT = on("m0", '<@mesh, [{"x"}, {?}]>')
HOST = f'!mpmd.mesh_tensor<"m1", {T}, memory_kind="pinned_host">'

EVERY_OP = f"""
sdy.mesh @mesh = <["x"=2]>
#open = #sdy.sharding<@mesh, [{{?}}, {{?}}]>
func.func @main(%x: {T}, %s: {SPLIT}) -> ({T}, {HOST}) attributes {{{TWO}}} {{
  %0 = mpmd.named_computation<"a \\"name\\""(1)> (%x) {{note}} (%a: {T}) {{
    mpmd.return %a : {T}
  }} : ({T}) -> {T}
  %1 = mpmd.named_tensor %0 name="t" : {T}
  %2 = mpmd.for (%1) {{iterations = 2 : ui32}} (%c: {T}, %i: tensor<ui32>) {{
    %r = mpmd.call @same(%c) {{call_counter = 3 : ui32}} : ({T}) -> {T}
    mpmd.return %r : {T}
  }} : {T}
  %3 = mpmd.broadcast %2 : {T}
  %4 = mpmd.reduce<max> %3, %x : ({T}, {T}) -> {T}
  %5 = mpmd.assign {{origin = "user"}} %4 : ({T}) -> {M0}
  %6 = mpmd.fragment<mesh="m0", origin=["f", "g"(1)], stage=2, out_shardings=[#open]> (%5, %s)
      (%a: {T}, %b: {T}) {{
    mpmd.return %b : {T}
  }} : ({M0}, {SPLIT}) -> {M0}
  %7 = mpmd.fragment_call<mesh="m0", origin=[]> @same(%6) : ({M0}) -> {M0}
  %8 = mpmd.transfer %7 : ({M0}) -> {HOST}
  %9 = mpmd.unassign %7 : ({M0}) -> {T}
  return %9, %8 : {T}, {HOST}
}}
func.func private @same(%a: {T}) -> {T} attributes {{mesh_shape = #sdy.mesh<["x"=2]>}} {{
  return %a : {T}
}}
"""


def test_the_example_has_every_op():
    assert {op.kind for op in plait.parse(EVERY_OP).walk()} == set(mpmd.OPS.values())


@pytest.mark.parametrize("generic", [False, True])
def test_every_op_prints_back(generic):
    text = reprinted(EVERY_OP, generic=True) if generic else EVERY_OP
    assert reprinted(str(plait.parse(text))) == reprinted(EVERY_OP)


def test_the_topology_stands_in_for_a_mesh_that_is_not_defined():
    text = f"!t = {SPLIT}\nfunc.func @f(%a: !t) attributes {{{TWO}}} {{ return }}"
    (type,) = plait.parse(text).entry().type.arguments
    assert type.sharding.local_shape(type.shape) == (2, 4)


def test_jaxlib_reads_what_the_passes_make():
    text = str(transformed(plait.parse(training(2, 2, "ZeroBubbleH1")[0])))
    assert reprinted(text).count("mpmd.fragment_call") == 10


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (f"({M0}) -> {HOST}", f"({M0}) -> {on('m7')}", "is a|no mesh"),
        ('fragment<mesh="m0"', 'fragment<mesh="m1"', r'\["f", "g"\(1\)\] runs on the mesh "m1"'),
        ("pinned_host", "disk", 'not "disk"'),
        ("iterations = 2 : ui32", "iterations = 0 : ui32", "at least 1"),
        ("iterations = 2 : ui32", "iterations = 3 : ui32, unroll_factor = 2 : ui32", "divide"),
        ("call_counter = 3 : ui32", "call_counter = 3", "must be a ui32"),
        ("%i: tensor<ui32>", "%i: tensor<f32>", "the index"),
        ("reduce<max>", "reduce<none>", "one operand"),
        ("reduce<max>", "reduce<mean>", "needs a reduction"),
        ('mesh_shape = #sdy.mesh<["x"=2]>', 'mesh_shape = #sdy.mesh<["x"=4]>', "mesh_shape"),
        ('<"m1": <', '<"m0": <', "two meshes named"),
        ('<"m1": <', '<"m2": <', 'no mesh "m1"'),
        (f"attributes {{{TWO}}}", "", "needs the attribute topology"),
        ("out_shardings=[#open]", "out_shardings=[#open, #open]", "list of 1 shardings"),
        ("mpmd.return %b", "mpmd.return %x", "not defined"),
    ],
)
def test_what_is_not_valid_is_refused_with_a_place(old, new, message):
    assert old in EVERY_OP
    with pytest.raises(plait.PlaitError, match=message) as raised:
        plait.parse(EVERY_OP.replace(old, new))
    assert raised.value.location.line
