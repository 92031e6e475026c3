import pytest
from support.jaxlib_text import reprinted

import plait

X, Y = '#stablehlo.axis_ref<name = "x">', '#stablehlo.axis_ref<name = "y">'
HALF_OF_Y = '#stablehlo.axis_ref<name = "y", sub_axis_info = (1)2>'
INLINE = '#stablehlo.mesh<axes = [#stablehlo.mesh_axis<name = "x", size = 2>]>'
REVERSED = (
    '#stablehlo.mesh<axes=[<name = "x", size = 2>], device_ids=dense<[1, 0]> : tensor<2xi64>>'
)


def program(mesh, axes):
    return f"""
    sdy.mesh @m = <["x"=2, "y"=4]>
    func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {{
      %y = "stablehlo.collective_broadcast"(%x) {{
        replica_groups = #stablehlo.replica_group_mesh_axes<mesh = {mesh}, axes = [{axes}]>
      }} : (tensor<4xf32>) -> tensor<4xf32>
      return %y : tensor<4xf32>
    }}"""


@pytest.mark.parametrize(
    ("mesh", "axes", "groups"),
    [
        ("@m", Y, ((0, 1, 2, 3), (4, 5, 6, 7))),
        ("@m", f"{Y}, {X}", ((0, 4, 1, 5, 2, 6, 3, 7),)),
        ("@m", HALF_OF_Y, ((0, 2), (1, 3), (4, 6), (5, 7))),
        (INLINE, "", ((0,), (1,))),
        (REVERSED, X, ((1, 0),)),
    ],
)
def test_axes_stand_for_groups_and_print_as_written(mesh, axes, groups):
    module = plait.parse(program(mesh, axes))
    assert module.entry().body.ops[0]["replica_groups"] == groups
    assert reprinted(str(module)) == reprinted(program(mesh, axes))


@pytest.mark.parametrize(
    ("mesh", "axes", "message"),
    [
        ("@other", X, "no mesh @other"),
        (INLINE, Y, 'unknown axis "y"'),
        ("@m", f"{Y}, {HALF_OF_Y}", "overlap"),
        (INLINE.replace("2", "2000000000000"), X, "at most 65,536 devices"),
        (REVERSED.replace("[1, 0]", "1"), X, "different integers"),
    ],
)
def test_bad_groups_are_refused(mesh, axes, message):
    with pytest.raises(plait.PlaitError, match=message):
        plait.parse(program(mesh, axes))


def test_their_meshes_are_lifted_and_inlined():
    lifted = plait.transform(plait.parse(program(INLINE, X)), "sdy-lift-inlined-meshes")
    assert "mesh = @mesh," in str(lifted)
    inlined = plait.transform(lifted, "sdy-inline-meshes")
    assert 'mesh = #stablehlo.mesh<axes=[<name = "x", size = 2>]>' in str(inlined)
