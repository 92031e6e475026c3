import numpy as np
import pytest
from support.shardy import T, count, layouts, main, run, values_of

import plait
from plait.dialects import func

PIPELINE = "sdy-propagation-pipeline"
ABS = f"func.func private @f(%v: {T}) -> {T} {{\n%w = stablehlo.abs %v : {T}\nreturn %w : {T}\n}}"
PARAMETERS = {"x": '[{"a"}, {}]', "y": '[{}, {"b"}]', "z": '[{"a"}, {}]'}
CALLS = "".join(f"%r{v} = func.call @f(%{v}) : ({T}) -> {T}\n" for v in PARAMETERS)


def test_calls_share_a_function_only_if_they_are_sharded_alike():
    module = run(main(PARAMETERS, CALLS, "%rx %ry %rz", rest=ABS), PIPELINE)
    x, y, z = (op["callee"].name for op in module.walk() if op.kind is func.CALL)
    assert x == z != y
    assert (layouts(module, x)["w"], layouts(module, y)["w"]) == ('[{"a"}, {}]', '[{}, {"b"}]')


def test_full_deduplication_makes_no_copies():
    text = main(PARAMETERS, CALLS, "%rx %ry %rz", rest=ABS)
    assert set(run(text, PIPELINE + "{dedup-functions-fully=true}").functions) == {"main", "f"}


def test_flattening_is_undone_by_unflattening():
    text = main(PARAMETERS, CALLS, "%rx %ry %rz", rest=ABS)
    for passes, callees in ((1, 3), (2, 1)):
        module = run(text, *("sdy-flatten-call-graph", "sdy-unflatten-call-graph")[:passes])
        assert len({op["callee"] for op in module.walk() if op.kind is func.CALL}) == callees


def test_computations_with_one_name_and_two_bodies_stay_apart():
    body = "".join(
        f"""%{op} = sdy.named_computation<"same">(%x) (%p: {T}) {{
              %q = stablehlo.{op} %p : {T}
              sdy.return %q : {T} }} : ({T}) -> {T}\n"""
        for op in ("abs", "negate")
    )
    text = main({"x": '[{"a"}, {}]'}, body, "%abs %negate")
    np.testing.assert_array_equal(values_of(run(text, PIPELINE)), values_of(plait.parse(text)))


def test_public_callees_and_declarations_remain():
    rest = ABS.replace("private", "") + f"\nfunc.func private @outside({T}) -> {T}"
    body = CALLS + f"%o = func.call @outside(%x) : ({T}) -> {T}"
    module = run(main(PARAMETERS, body, "%rx %o", rest=rest), "sdy-import-func-calls")
    assert set(module.functions) == {"main", "f", "outside"}
    assert count(module, func.CALL) == 1


def test_calls_that_would_expand_without_bound_are_refused():
    doubling = "".join(
        f"""func.func private @f{i + 1}(%v: {T}) -> {T} {{
              %p = func.call @f{i or ""}(%v) : ({T}) -> {T}
              %q = func.call @f{i or ""}(%p) : ({T}) -> {T}
              return %q : {T} }}\n"""
        for i in range(40)
    )
    text = main({"x": None}, f"%r = func.call @f40(%x) : ({T}) -> {T}", "%r", rest=ABS + doubling)
    with pytest.raises(plait.PlaitError, match="with its calls expanded"):
        run(text, PIPELINE)
