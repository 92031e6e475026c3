import pytest
from support.shardy import MESH, T, layouts, main, per_value, run, sharded

import plait
from plait.dialects import sdy
from plait.dialects import stablehlo as hlo
from plait.distributed.sharding.edges import add_data_flow_edges
from plait.distributed.sharding.flows import FLOWS, forwarding_flows
from plait.distributed.sharding.propagation import PropagationOptions, solve
from plait.distributed.sharding.rules import identity_rule
from plait.distributed.sharding.strategies import Direction, StepPolicy, aggressive, basic, step

PIPELINE = "sdy-propagation-pipeline"


@pytest.mark.parametrize("strategy", [basic, aggressive])
@pytest.mark.parametrize(
    ("direction", "source", "changed", "changed_sideways"),
    [
        (Direction.FORWARD, 0, [2, 3], [1, 2, 3]),
        (Direction.BACKWARD, 2, [0, 1], [0, 1, 3]),
        (Direction.BOTH, 0, [1, 2, 3], [1, 2, 3]),
        (Direction.FORWARD, 2, [], []),
        (Direction.NONE, 0, [], []),
    ],
)
def test_nothing_moves_sideways(strategy, direction, source, changed, changed_sideways):
    mesh = sdy.Mesh((("x", 2),))
    shardings = [sdy.Sharding.of(mesh, [mesh.axes]) if i == source else None for i in range(4)]
    for allowed, expected in ((False, changed), (True, changed_sideways)):
        policy = StepPolicy(identity_rule((8,), 2, 2), (direction,), allow_sideways=allowed)
        assert [position for position, _ in step(strategy, policy, shardings)] == expected


def test_the_order_of_unrelated_ops_matters_only_if_sideways_is_allowed():
    update = (
        "%r = stablehlo.dynamic_update_slice %p, %u, %i, %i : "
        f"({T}, {T}, tensor<i32>, tensor<i32>) -> {T}"
    )
    other = f"%s = stablehlo.add %u, %q : {T}"

    def sharding_of_update(first, second, options):
        body = f"%i = stablehlo.constant dense<0> : tensor<i32>\n{first}\n{second}"
        text = main({"p": '[{"a"}, {}]', "q": '[{"b"}, {}]', "u": None}, body, "%r %s")
        return layouts(run(text, f"sdy-op-priority-propagate{{{options}}}"))["u"]

    orders = (update, other), (other, update)
    assert {sharding_of_update(*order, "") for order in orders} == {'[{"b", ?}, {?}]'}
    assert len({sharding_of_update(*order, "allow-sideways=true") for order in orders}) == 2


def test_only_the_aggressive_strategy_settles_a_conflict():
    text = main({"x": '[{"a"}, {}]', "y": '[{}, {"a"}]'}, f"%r = stablehlo.add %x, %y : {T}", "%r")
    assert "r" not in layouts(run(text, "sdy-basic-propagate"))
    assert layouts(run(text, "sdy-aggressive-propagate"))["r"] == '[{"a", ?}, {?}]'


def test_the_lower_user_priority_wins():
    body = f"%r = stablehlo.add %x, %y : {T}"
    text = main({"x": '[{"a"}p1, {}]', "y": '[{"b"}p0, {}]'}, body, "%r")
    found = layouts(run(text, PIPELINE))
    assert (found["x"], found["r"]) == ('[{"a"}, {}]', '[{"b"}, {}]')


def test_replicated_axes_stay_unused():
    text = main(
        {"x": '[{"a", "b"}, {}]', "y": '[{?}, {?}], replicated={"b"}'},
        f"%r = stablehlo.add %x, %y : {T}",
        "%r",
    )
    assert layouts(run(text, PIPELINE))["y"] == '[{"a"}, {}]'


def test_a_reshape_cuts_an_axis_unless_propagation_is_conservative():
    middle = "tensor<2x4x8xf32>"
    body = f"""%r = stablehlo.reshape %x : ({T}) -> {middle}
               %s = stablehlo.reshape %r : ({middle}) -> {T}"""
    text = main({"x": '[{"c"}, {}]'}, body, "%s")
    found = layouts(run(text, PIPELINE))
    assert (found["r"], found["s"]) == ('[{"c":(1)2}, {"c":(2)2}, {}]', '[{"c"}, {}]')
    assert "r" not in layouts(run(text, PIPELINE + "{conservative-propagation=true}"))


@pytest.mark.parametrize(("kind", "index"), [("if", "tensor<i1>"), ("case", "tensor<i32>")])
def test_a_sharding_crosses_from_one_branch_to_the_other(kind, index):
    branches = ", ".join(f"{{ stablehlo.return %{name} : {T} }}" for name in "xy")
    body = f"""%i = stablehlo.constant dense<1> : {index}
               %r = "stablehlo.{kind}"(%i) ({branches}) : ({index}) -> {T}"""
    found = layouts(run(main({"x": '[{"a"}, {}]', "y": None}, body, "%r"), PIPELINE))
    assert found["y"] == found["r"] == '[{"a"}, {}]'


def test_only_free_axes_enter_a_manual_computation():
    local = "tensor<4x8xf32>"
    body = f"""%r = sdy.manual_computation(%x) in_shardings=[<@m, [{{"a", ?}}, {{?}}]>]
                 out_shardings=[<@m, [{{"a", ?}}, {{?}}]>] manual_axes={{"a"}} (%p: {local}) {{
                 %inner = stablehlo.abs %p : {local}
                 sdy.return %inner : {local}
               }} : ({T}) -> {T}"""
    found = layouts(run(main({"x": '[{"a", "b"}, {"c"}]'}, body, "%r"), PIPELINE))
    assert (found["inner"], found["r"]) == ('[{"b"}, {"c"}]', '[{"a", "b"}, {"c"}]')


def test_groups_that_share_a_value_are_sharded_alike():
    members = [("x", 7), ("y", 7), ("y", 3), ("z", 3)]
    body = "\n".join(f"sdy.sharding_group %{v} group_id={group} : {T}" for v, group in members)
    module = run(main({"x": '[{"a"}, {}]', "y": None, "z": None}, body), PIPELINE)
    assert layouts(module)["z"] == '[{"a"}, {}]'


def test_members_of_a_group_keep_the_shardings_written_on_them():
    body = "\n".join(f"sdy.sharding_group %{v} group_id=0 : {T}" for v in "xy")
    module = run(main({"x": '[{"a"}, {}]', "y": '[{"b"}, {}]'}, body, "%x %y"), PIPELINE)
    function = module.functions["main"]
    assert sdy.argument_sharding(function, 0) != sdy.argument_sharding(function, 1)
    assert sdy.function_result_sharding(function, 0) == sdy.function_result_sharding(function, 1)


def test_a_constraint_that_nothing_uses_shards_its_operand():
    body = f'%unused = sdy.sharding_constraint %x <@m, [{{"b"}}, {{}}]> : {T}'
    assert layouts(run(main({"x": None}, body, "%x"), PIPELINE)) == {"x": '[{"b"}, {}]'}


def test_nothing_crosses_between_different_meshes():
    other = '{sdy.sharding = #sdy.sharding_per_value<[<mesh<["z"=16]>, [{?}, {?}]>]>}'
    text = main({"x": '[{"a"}, {}]'}, f"%r = stablehlo.abs %x {other} : {T}", "%r")
    assert layouts(run(text, PIPELINE))["r"] == "[{}, {}]"


def test_a_caller_can_add_flows():
    body = f"%r = stablehlo.custom_call @copy(%x) : ({T}) -> {T}"
    module = plait.parse(main({"x": '[{"a"}, {}]'}, body, "%r"))
    for flows, is_reached in ((FLOWS, False), ({**FLOWS, hlo.CUSTOM_CALL: forwarding_flows}, True)):
        table = solve(add_data_flow_edges(module, flows), PropagationOptions(), flows).table
        assert (table[table.module.functions["main"].body.results[0]] is not None) == is_reached


def test_a_long_chain_is_propagated_from_its_end():
    end = '[{}, {"b"}]'
    steps = [f"%v{i + 1} = stablehlo.negate %v{i} : {T}" for i in range(3000)]
    steps.append(f"%end = stablehlo.abs %v3000 {per_value(end)} : {T}")
    assert layouts(run(main({"v0": None}, "\n".join(steps), "%end"), PIPELINE))["v0"] == end


def test_what_cannot_be_propagated_is_named():
    dynamic = "tensor<?xf32>"
    text = f"""{MESH} func.func @main(%x: {dynamic} {sharded("[{}]")}) -> {dynamic} {{
                 %r = stablehlo.abs %x : {dynamic}
                 return %r : {dynamic} }}"""
    with pytest.raises(plait.PlaitError, match=r":3:.*known shape, not tensor<\?xf32>"):
        run(text, PIPELINE)
    with pytest.raises(plait.PlaitError, match="no propagation strategy 'bold'"):
        run(main({"x": None}, ""), "sdy-aggressive-propagate{propagation-strategy=bold}")
