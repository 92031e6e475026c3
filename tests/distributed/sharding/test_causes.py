from support.shardy import RandomProgram, T, main

import plait
from plait.dialects import stablehlo as hlo
from plait.dialects.sdy.meshes import format_axes
from plait.distributed.sharding.pipelines import trace_propagation


def described(offers):
    return [(o.op.kind, o.source.name, o.dim, format_axes(o.axes)) for o in offers]


def test_a_cause_names_the_op_the_source_and_the_loser():
    body = f"%r = stablehlo.dot_general %x, %y, contracting_dims = [1] x [0] : ({T}, {T}) -> {T}"
    module = plait.parse(main({"x": '[{"a"}, {}]', "y": '[{}, {"a"}]'}, body, "%r"))
    provenance = trace_propagation(module)
    body = provenance.table.module.functions["main"].body
    (cause,) = provenance.causes(body.results[0])
    assert described(cause.taken) == [(hlo.DOT_GENERAL, "x", 0, '{"a"}')]
    assert described(cause.lost) == [(hlo.DOT_GENERAL, "y", 1, '{"a"}')]
    assert cause.taken[0].op.location.line == 3
    assert provenance.causes(body.arguments[0]) == []


def test_a_conflict_that_changes_nothing_is_reported_too():
    body = f"%r = stablehlo.add %x, %y : {T}"
    module = plait.parse(main({"x": '[{"a"}, {}]', "y": '[{"b"}, {}]'}, body, "%r"))
    provenance = trace_propagation(module)
    (result,) = provenance.table.module.functions["main"].body.results
    assert provenance.table[result] is None
    assert [offer.source.name for offer in provenance.conflicts(result)] == ["x", "y"]


def test_every_inferred_sharding_has_a_source():
    for seed in range(10):
        provenance = trace_propagation(plait.parse(RandomProgram(seed).text))
        for op in provenance.table.ops:
            for result in op.results:
                causes, sharding = provenance.causes(result), provenance.table[result]
                assert all(cause.taken for cause in causes)
                if causes or not op.attributes:
                    assert sharding == (causes[-1].sharding if causes else None)
