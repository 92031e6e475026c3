"""Each schedule has its published idle time and memory, and a bad order is refused."""

import functools

import numpy as np
import pytest
from support.pipelines import assert_same_results, training, transformed

import plait
import plait.numpy as xp
from plait.dialects import mpmd
from plait.distributed.mpmd.fragments import is_backward
from plait.distributed.mpmd.timeline import simulate


def unit_cost(fragment):
    """The costs that papers use: 1 for a forward pass, and 1 for each half of a backward pass."""
    is_half = fragment.attributes.keys() & {mpmd.INPUT_GRADIENTS, mpmd.WEIGHT_GRADIENTS}
    return 2 if is_backward(fragment) and not is_half else 1


@functools.cache
def timeline(schedule, meshes, microbatches, chunks=1):
    count, x = meshes * chunks, np.ones((microbatches, 1))
    step = plait.pipeline(
        [lambda w, h: w * h] * count,
        lambda h, y: xp.mean(h),
        meshes=meshes,
        microbatches=microbatches,
        schedule=schedule,
        chunks=chunks,
    )
    return simulate(step.lower([np.ones(())] * count, x, x), unit_cost)


def orders(timeline):
    words = [[f"{s.unit.kind}{s.unit.microbatch}" for s in row] for row in timeline.spans.values()]
    return [" ".join(row) for row in words]


@pytest.mark.parametrize(("p", "m"), [(2, 2), (3, 6), (4, 8)])
@pytest.mark.parametrize(
    ("schedule", "v", "divisor"),
    [
        ("GPipe", 1, 1),
        ("1F1B", 1, 1),
        ("Circular", 2, 2),
        ("Circular", 3, 3),
        ("ZeroBubbleH1", 1, 3),
    ],
)
def test_idle_time_over_work_is_as_published(schedule, v, divisor, p, m):
    assert timeline(schedule, p, m, v).bubble == pytest.approx((p - 1) / (divisor * m))


@pytest.mark.parametrize(
    ("schedule", "held"), [("1F1B", [4, 3, 2, 1]), ("ZeroBubbleH1", [4] * 4), ("GPipe", [8] * 4)]
)
def test_how_many_microbatches_each_stage_holds(schedule, held):
    simulated = timeline(schedule, 4, 8, 1)
    assert list(map(simulated.most_in_flight, simulated.spans)) == held


def test_zero_bubble_puts_off_the_weights_gradients():
    assert orders(timeline("ZeroBubbleH1", 2, 3)) == [
        "F0 F1 B0 F2 B1 B2",
        "F0 B0 F1 B1 W0 F2 B2 W1 W2",
    ]


def test_the_timeline_says_when_each_fragment_runs():
    first = timeline("1F1B", 2, 2, 1).spans["m0"]
    assert [(span.start, span.end) for span in first] == [(0, 1), (1, 2), (4, 6), (7, 9)]


def test_a_users_order_is_followed():
    mine = ("F1 F0 F2 B2 B0 B1", "F1 F0 B0 F2 B2 W0 B1 W2 W1")
    assert orders(timeline(mine, 2, 3)) == list(mine)


def test_a_users_order_may_be_given_in_the_text():
    text, twin = training(2, 2, "0F0 0F1 2F0 2B0 2F1 2B1 B0 B1; 1F0 3F0 3B0 1F1 3F1 3B1 B0 B1", 2)
    module = transformed(plait.parse(text))
    first = simulate(module).spans["m0"]
    assert " ".join(str(span.unit) for span in first) == "0F0 0F1 2F0 2B0 2F1 2B1 0B0 0B1"
    assert_same_results(module, twin)


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        ("F0 B0 F1 B1; F0 F1 B0 B1", r'(?s)deadlock.*"layer0"\(1\) of microbatch 0 on mesh "m0"'),
        ("B0 F0 F1 B1; F0 F1 B0 B1", "deadlock"),
        ("F0 F1 B0; F0 F1 B0 B1", r'leaves out 0B1, which is "layer0"\(1\) of microbatch 1'),
        ("F0 F1 B0 B1", "1 orders for 2 meshes"),
        ("F0 F0; F0", "F0 twice"),
        ("F0 X1; F0", "cannot read 'X1'"),
        ("Fastest", "there is no schedule 'Fastest'"),
    ],
)
def test_a_bad_schedule_is_refused_before_anything_runs(schedule, message):
    with pytest.raises(plait.PlaitError, match=message):
        plait.compile(plait.parse(training(2, 2, schedule)[0]), "interpreter")
