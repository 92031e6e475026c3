"""Where the fragment that copies results stands, and that merging then absorbs it."""

import pytest
from support.pipelines import Body, assert_same_results, fragments, outline, program, transformed

import plait

UNIQUIFY = "mpmd-uniquify-function-inputs-outputs"


@pytest.mark.parametrize(
    ("returned", "placed"),
    [
        ("decode encode encode", "encode ? > middle > decode"),
        ("decode encode encode w", "encode ? > middle > decode"),
        ("decode middle middle", "encode > middle ? > decode"),
        ("decode decode encode encode", "encode > middle > decode ?"),
        ("decode w", "? encode > middle > decode"),
        ("decode middle middle encode encode", "encode ? > middle ? > decode"),
        ("decode encode", "encode > middle > decode"),
    ],
)
def test_copies_follow_their_latest_producer_and_merge(returned, placed):
    main, values = Body("x", "w"), {"w": "%w"}
    values["encode"] = encoded = main.layer("encode", "%x", "%w")
    values["middle"] = main.layer("middle", encoded, encoded)
    values["decode"] = main.layer("decode", encoded, values["middle"])
    results = [values[name] for name in returned.split()]
    text, twin = program(main, results, 2, "encode@m0/0,middle@m1/1,decode@m0/2")

    module = transformed(plait.parse(text), "mpmd-import-pipeline", UNIQUIFY)
    assert outline(module) == placed
    merged = transformed(module, "mpmd-merge-inferred-fragments")
    assert outline(merged) == "encode > middle > decode"
    body = merged.entry().body
    assert len(set(body.results) - set(body.arguments)) == len(results)

    exported = transformed(plait.parse(text))
    assert len(fragments(exported)) == 3
    assert_same_results(exported, twin)
