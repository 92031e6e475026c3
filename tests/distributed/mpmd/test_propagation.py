"""Shardings cross fragments and transfers, and sharded stages give the unsharded values."""

import pytest
from support.pipelines import (
    Body,
    T,
    assert_same_results,
    program,
    topology,
    transfers,
    transformed,
)

import plait

FOUR = '"x"=2, "y"=2'


def sharded(layouts, by_argument=(), by_result=(), returned=1):
    """Two layers on two meshes. A sharding is on `@a`, the first's layout, or on `@b`."""
    main = Body("x", "v", "w")
    result = main.layer("g", main.layer("f", "%x", "%v"), "%w")
    text, twin = program(main, [result] * returned, 2, "f@m0,g@m1")
    for name, sharding in dict(by_argument).items():
        text = text.replace(f"%{name}: {T}", f"%{name}: {annotated(sharding)}")
    if by_result:
        results = ", ".join(map(annotated, by_result))
        text = text.replace(f"-> ({', '.join([T] * returned)}) attr", f"-> ({results}) attr")
    meshes = "".join(f"sdy.mesh @{n} = <[{x}]>\n" for n, x in zip("ab", layouts, strict=True))
    module = transformed(plait.parse(meshes + text.replace(topology(2), topology(2, layouts))))
    assert_same_results(module, twin)
    return module


def annotated(sharding):
    return f"{T} {{sdy.sharding = #sdy.sharding<{sharding}>}}"


def tile(type):
    return type.sharding.local_shape(type.shape) if type.sharding else type.shape


def test_a_sharding_flows_forwards_through_a_transfer():
    module = sharded([FOUR, FOUR], {"x": '@a, [{"x"}, {}]', "v": '@a, [{}, {"y"}]'})
    assert [tile(op.result.type) for op in transfers(module)] == [(2, 2)]
    assert list(map(tile, module.entry().type.arguments)) == [(2, 4), (4, 2), (2, 4)]


def test_a_sharding_flows_backwards_from_a_result():
    module = sharded([FOUR, FOUR], by_result=['@a, [{"x", "y"}, {}]'])
    assert tile(module.entry().type.arguments[0]) == (1, 4)


def test_one_value_may_be_returned_with_two_shardings():
    wanted = ['@a, [{"x"}, {}]', '@a, [{}, {"y"}]']
    module = sharded([FOUR, FOUR], by_result=wanted, returned=2)
    assert list(map(tile, module.entry().type.results)) == [(2, 4), (4, 2)]


def test_a_transfer_between_unlike_meshes_reshards():
    module = sharded(['"x"=4', '"z"=2'], {"x": '@a, [{"x"}, {}]', "w": '@b, [{"z"}, {}]'})
    (transfer,) = transfers(module)
    assert (tile(transfer.operands[0].type), tile(transfer.result.type)) == ((1, 4), (4, 2))


def test_a_sharding_for_another_mesh_is_refused():
    with pytest.raises(plait.PlaitError, match='but the mesh "m1" is'):
        sharded(['"x"=4', '"z"=2'], {"w": '@a, [{"x"}, {}]'})
