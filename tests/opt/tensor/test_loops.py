import pytest

from plait.dialects.stablehlo.builder import TensorBuilder
from plait.ir import TensorType, Value
from plait.ir.types import I8
from plait.opt.tensor.loops import trip_count


def loop(b, start, stop, step, change_stop=lambda stop: stop):
    """`for (i = start; i < stop; i += step)`, which carries `stop`."""
    i, _ = b.while_loop(
        [b.scalar(start, I8), stop],
        lambda i, stop: b.compare("LT", i, stop),
        lambda i, stop: [b.add(i, step), change_stop(stop)],
    )
    return i.op


@pytest.mark.parametrize(
    ("start", "stop", "step", "trips"),
    [
        (2, 11, 2, 5),
        (5, -3, 1, 0),
        (-128, 127, 1, 255),
        (0, 120, 60, 2),
        (0, 120, 100, None),  # The counter wraps round.
        (0, 5, 0, None),
        (0, 5, -1, None),
    ],
)
def test_trip_count(start, stop, step, trips):
    b = TensorBuilder()
    assert trip_count(loop(b, start, b.scalar(stop, I8), step)) == trips


def test_a_bound_counts_only_if_it_is_known_and_fixed():
    b, unknown = TensorBuilder(), Value(TensorType((), I8))
    assert trip_count(loop(b, 0, unknown, 1)) is None
    assert trip_count(loop(b, 0, unknown, 1), {unknown: b.scalar(7, I8)}) == 7
    assert trip_count(loop(b, 0, b.scalar(7, I8), 1, lambda stop: b.subtract(stop, 1))) is None
