import tracemalloc

import numpy as np
import pytest
from support.evaluation import apply, evaluate

import plait
from plait.dialects import chlo, func
from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.errors import OutOfMemoryError, PlaitError
from plait.interp import can_evaluate, evaluate_op, interpret
from plait.ir import TensorType, Value
from plait.ir.types import F32, F64, I32


def run(text, *arguments):
    module = plait.parse(text)
    return interpret(module, module.entry(), arguments)


def test_no_op_lacks_a_rule():
    kinds = [*hlo.OPS.values(), *chlo.OPS.values(), *func.OPS.values()]
    assert [kind for kind in kinds if not can_evaluate(kind)] == [hlo.SEND, hlo.RECV]


def test_transfers_are_read_but_not_run():
    channel = "channel_handle = #stablehlo.channel_handle<handle = 1, type = 2>"
    module = plait.parse(f"""func.func @main(%x: tensor<f64>, %t: !stablehlo.token) {{
      %sent = "stablehlo.send"(%x, %t) {{{channel}, is_host_transfer = true}}
          : (tensor<f64>, !stablehlo.token) -> !stablehlo.token
      return
    }}""")
    assert channel in str(module)
    with pytest.raises(PlaitError, match="send cannot be run: plait has no channels"):
        interpret(module, module.entry(), [np.ones(()), None])


def test_results_are_new_writable_arrays():
    def build(b, x):
        double = b.add(x, x)
        views = [b.reshape(x, [6]), b.transpose(double, [1, 0]), b.reshape(double, [6])]
        return [x, double, double, *views, b.full(x.tensor, 1), b.reduce(x, hlo.ADD, [0, 1])]

    x = np.ones((2, 3))
    arrays = [x, *evaluate(build, x)]
    for i, array in enumerate(arrays):
        assert type(array) is np.ndarray and array.flags.carray
        assert not any(np.shares_memory(array, earlier) for earlier in arrays[:i])


def test_tuples_and_tokens():
    def build(b, x):
        token = b.apply(hlo.AFTER_ALL, b.apply(hlo.CREATE_TOKEN))
        pair = b.apply(hlo.TUPLE, x, token)
        return [pair, b.apply(hlo.GET_TUPLE_ELEMENT, pair, index=0)]

    x = np.arange(3)
    (member, token), element = evaluate(build, x)
    assert token is None and member is not x
    assert member.tolist() == element.tolist() == [0, 1, 2]


@pytest.mark.parametrize("shape", [(1 << 44,), (1 << 40, 1 << 40)])
def test_a_failed_allocation_is_an_error(shape):
    with pytest.raises(OutOfMemoryError, match="not enough memory"):
        evaluate(lambda b, x: b.apply(hlo.NEGATE, b.broadcast(x, shape, ())), 1.0)


def test_values_are_freed_after_their_last_use():
    def chain(b, x):
        for _ in range(50):
            x = b.add(x, x)
        return x

    x = np.ones(1 << 16)
    tracemalloc.start()
    evaluate(chain, x)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 4 * x.nbytes


DYNAMIC_SUM = """
func.func @main(%x: tensor<?xf64>, %y: tensor<?xf64>) -> tensor<?xf64> {
  %sum = stablehlo.add %x, %y : tensor<?xf64>
  return %sum : tensor<?xf64>
}"""


def test_dynamic_shapes_are_checked_when_known():
    assert run(DYNAMIC_SUM, np.ones(2), np.ones(2))[0].tolist() == [2, 2]
    with pytest.raises(PlaitError, match=r":3:\d+: error: .*tensor<2xf64> and tensor<1xf64>"):
        run(DYNAMIC_SUM, np.ones(2), np.ones(1))


def test_a_collective_among_several_devices_is_refused():
    with pytest.raises(PlaitError, match="needs several devices"):
        apply(hlo.COLLECTIVE_PERMUTE, np.ones(2), source_target_pairs=((0, 1),))


def test_evaluate_op_finds_the_constants_that_a_region_captures():
    b, x = TensorBuilder(), Value(TensorType((3,), F64))
    ten = b.scalar(10, F64)
    body = b.region([ten.type], lambda element: [b.add(element, ten)])
    (result,) = b.create(hlo.MAP, [x], {"dimensions": (0,)}, [body])
    assert evaluate_op(result.op, [np.arange(3.0)])[0].tolist() == [10, 11, 12]


def test_a_region_with_control_flow_runs_on_each_element():
    def build(b, x):
        def larger(p, q):
            branches = [b.region([], lambda v=v: [v]) for v in (p, q)]
            return b.create(hlo.IF, [b.compare("GT", p, q)], regions=branches)

        body = b.region([TensorType((), I32)] * 2, larger)
        return b.create(hlo.REDUCE, [x, b.scalar(0, I32)], {"dimensions": (1,)}, [body])

    x = np.random.default_rng(0).integers(0, 99, (3, 21), np.int32)
    assert evaluate(build, x)[0].tolist() == x.max(1).tolist()


def test_a_long_sum_keeps_its_precision():
    x = np.full((1 << 18, 2), 0.1, F32.dtype)
    (total,) = evaluate(lambda b, x: b.reduce(x, hlo.ADD, [0]), x)
    assert total.tolist() == [float(x[0, 0]) * len(x)] * 2
