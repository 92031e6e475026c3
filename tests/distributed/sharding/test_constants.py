import numpy as np
import pytest
from support.shardy import T, count, layouts, main, run

import plait
from plait.dialects import func, sdy
from plait.dialects import stablehlo as hlo
from plait.distributed.sharding import constants

PIPELINE, SPLITTER = "sdy-propagation-pipeline", "sdy-constant-or-scalar-splitter"
HALF = f"%half = stablehlo.constant dense<0.5> : {T}\n"
USES = "".join(f"%r{v} = stablehlo.add %{v}, %k : {T}\n" for v in "xyz")
PARAMETERS = {"x": '[{"a"}, {}]', "y": '[{"a"}, {}]', "z": None}


def callee(op):
    return f"func.func private @f(%v: {T}) -> {T} {{\n%w = {op}\nreturn %w : {T}\n}}"


@pytest.mark.parametrize(
    "expression",
    [
        f"%k = stablehlo.negate %half : {T}",
        f"%k = func.call @f(%half) : ({T}) -> {T}",
        f"""%k = sdy.named_computation<"g">(%half) (%p: {T}) {{
              %q = stablehlo.abs %p : {T}
              sdy.return %q : {T} }} : ({T}) -> {T}""",
        f"""%s = stablehlo.constant dense<1.0> : tensor<f32>
            %k = stablehlo.broadcast_in_dim %s, dims = [] : (tensor<f32>) -> {T}""",
    ],
)
def test_a_constant_carries_no_sharding_between_its_users(expression):
    body = f"{HALF}{expression}\n{USES}"
    text = main(PARAMETERS, body, "%rx %ry %rz", rest=callee(f"stablehlo.abs %v : {T}"))
    assert "z" not in layouts(run(text, PIPELINE))
    adds = [op for op in run(text, SPLITTER).walk() if op.kind is hlo.ADD]
    assert len({op.operands[1] for op in adds}) == 3


def test_a_call_that_does_real_work_is_not_copied():
    product = f"stablehlo.dot_general %v, %v, contracting_dims = [1] x [0] : ({T}, {T}) -> {T}"
    body = f"{HALF}%k = func.call @f(%half) : ({T}) -> {T}\n{USES}"
    module = run(main(PARAMETERS, body, "%rx %ry %rz", rest=callee(product)), SPLITTER)
    assert count(module, func.CALL) == 1


def test_constants_sharded_alike_merge_and_calls_do_not():
    body = f"{HALF}%k = func.call @f(%half) : ({T}) -> {T}\n{USES}"
    rest = callee(f"stablehlo.abs %v : {T}")
    module = run(main(PARAMETERS, body, "%rx %ry %rz", rest=rest), PIPELINE)
    assert (count(module, sdy.CONSTANT), count(module, func.CALL)) == (2, 3)
    assert len(module.functions) == 3


def test_the_merger_stays_within_a_region_and_tells_zeros_apart():
    body = f"""%p = sdy.constant dense<0.0> : {T}
               %q = sdy.constant dense<-0.0> : {T}
               %same = sdy.constant dense<0.0> : {T}
               %n = sdy.named_computation<"g">() () {{
                 %inner = sdy.constant dense<0.0> : {T}
                 sdy.return %inner : {T} }} : () -> {T}"""
    module = run(main({}, body, "%p %q %same %n"), "sdy-constant-or-scalar-merger")
    kept = [op.result.name for op in module.walk() if op.kind is sdy.CONSTANT]
    assert kept == ["p", "q", "inner"]


def test_a_deep_constant_expression_is_copied_once_for_each_use():
    steps = "".join(f"%c{i + 1} = stablehlo.add %c{i}, %c{i} : {T}\n" for i in range(1500))
    body = f"%c0 = stablehlo.iota dim = 0 : {T}\n{steps}"
    assert count(run(main({}, body, "%c1500 %c1500"), SPLITTER), hlo.ADD) == 3000


def test_a_chain_with_a_use_at_each_link_is_not_copied_for_each(monkeypatch):
    monkeypatch.setattr(constants, "_COPIES_PER_FUNCTION", 0)
    links = 50
    steps = "".join(
        f"%c{i + 1} = stablehlo.add %c{i}, %c0 : {T}\n"
        f"%x{i + 1} = stablehlo.add %x{i}, %c{i + 1} : {T}\n"
        for i in range(links)
    )
    text = main({"x0": '[{"a"}, {}]'}, f"%c0 = stablehlo.iota dim = 0 : {T}\n{steps}", f"%x{links}")
    assert count(run(text, SPLITTER), hlo.ADD) < links**2 / 4
    module = plait.parse(text)
    x = np.zeros(module.entry().type.arguments[0].shape, np.float32)
    (result,) = plait.compile(module, "interpreter")(x)
    assert (np.arange(len(x)) * sum(range(2, links + 2)) == np.asarray(result).T).all()
