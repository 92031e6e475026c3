import numpy as np

import plait
from plait.interp import interpret
from plait.ir import TensorType, verify
from plait.opt.tuples import flatten_tuples

T, TOKEN = "tensor<i32>", "!stablehlo.token"
INNER = f"tuple<{TOKEN}, {T}>"
OUTER = f"tuple<{INNER}, {T}>"


def test_tuples_and_tokens_leave_signatures_and_loops():
    module = plait.parse(f"""
    func.func @main(%start: {OUTER}, %limit: {T} {{my.note}}) -> ({OUTER}, {TOKEN}) {{
      %end = stablehlo.while(%state = %start) : {OUTER}
      cond {{
        %n = stablehlo.get_tuple_element %state[1] : ({OUTER}) -> {T}
        %more = stablehlo.compare LT, %n, %limit : ({T}, {T}) -> tensor<i1>
        stablehlo.return %more : tensor<i1>
      }} do {{
        %inner = stablehlo.get_tuple_element %state[0] : ({OUTER}) -> {INNER}
        %step = stablehlo.get_tuple_element %inner[1] : ({INNER}) -> {T}
        %n = stablehlo.get_tuple_element %state[1] : ({OUTER}) -> {T}
        %sum = stablehlo.add %n, %step : {T}
        %next = stablehlo.tuple %inner, %sum : {OUTER}
        stablehlo.return %next : {OUTER}
      }}
      %token = stablehlo.create_token : {TOKEN}
      return %end, %token : {OUTER}, {TOKEN}
    }}""")
    flat = flatten_tuples(module)
    verify(flat)
    assert all(isinstance(type, TensorType) for op in flat.walk() for type in op.types)
    assert list(flat.entry().argument_attributes) == [2]
    assert interpret(flat, flat.entry(), tuple(map(np.int32, (3, 1, 8)))) == (3, 10)
    assert flatten_tuples(flat).entry() is flat.entry()
