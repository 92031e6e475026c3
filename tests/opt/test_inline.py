import numpy as np
import pytest

import plait
from plait.interp import interpret
from plait.ir import verify
from plait.opt.inline import inline_calls

T = "tensor<i32>"


def chain(depth, calls):
    """@f0 adds one, and each later function calls the one before it `calls` times."""
    text = f"""func.func private @f0(%v0: {T}) -> {T} {{
      %one = stablehlo.constant dense<1> : {T}
      %sum = stablehlo.add %v0, %one : {T}
      return %sum : {T}
    }}"""
    for i in range(1, depth + 1):
        body = "\n".join(f"%v{n + 1} = call @f{i - 1}(%v{n}) : ({T}) -> {T}" for n in range(calls))
        name = "@main" if i == depth else f"private @f{i}"
        text += f"\nfunc.func {name}(%v0: {T}) -> {T} {{\n{body}\nreturn %v{calls} : {T}\n}}"
    return plait.parse(text)


@pytest.mark.parametrize(("depth", "calls"), [(3, 3), (95, 1)])
def test_calls_are_replaced_by_copies(depth, calls):
    module = inline_calls(chain(depth, calls))
    verify(module)
    assert list(module.functions) == ["main"]
    assert interpret(module, module.entry(), (np.asarray(0, np.int32),)) == (calls**depth,)


def test_exponential_growth_is_refused():
    with pytest.raises(plait.PlaitError, match=r"@main would have [\d,]+ ops"):
        inline_calls(chain(60, 2))


def test_composites_and_calls_in_regions_are_inlined_but_declarations_stay():
    module = inline_calls(
        plait.parse(f"""
        func.func private @outside({T}) -> {T}
        func.func private @wrapper(%x: {T}) -> {T} {{
          %y = call @outside(%x) : ({T}) -> {T}
          return %y : {T}
        }}
        func.func @main(%x: {T}) -> {T} {{
          %y = "stablehlo.case"(%x) ({{
            %z = stablehlo.composite "my.op" %x {{decomposition = @wrapper}} : ({T}) -> {T}
            stablehlo.return %z : {T}
          }}) : ({T}) -> {T}
          return %y : {T}
        }}""")
    )
    verify(module)
    assert list(module.functions) == ["outside", "main"]
    assert [name for op in module.walk() for name in op.references()] == ["outside"]
