import os
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.arrays import assert_same, normal

import plait
import plait.numpy as xp
from plait.dialects import chlo
from plait.driver import families
from plait.frontend.lazy import cuts, programs, summaries
from plait.frontend.lazy.graphs import Graph
from plait.numpy.binding import bind


@pytest.fixture
def builds(monkeypatch):
    """The back end of each program that is built, starting from an empty cache."""
    backends, build = [], programs.build_runner

    def spy(module, backend, *options):
        backends.append(backend)
        return build(module, backend, *options)

    monkeypatch.delenv("PLAIT_BACKEND", raising=False)
    monkeypatch.setattr(programs, "build_runner", spy)
    monkeypatch.setattr(families, "build_runner", spy)
    programs.forget_programs()
    yield backends
    programs.forget_programs()


def is_pending(x):
    return x.node.value is None


def test_scalars_are_arguments(builds):
    x = xp.asarray(DATA := normal(10))
    for i in range(20):
        assert_same(x * (1.5 + i) + i, DATA * (1.5 + i) + i)
    assert len(builds) == 1


def test_the_key_tells_sharing_and_order_apart():
    x, y = xp.asarray([1.0]), xp.asarray([5.0])
    results = [x - x, x - y, (x - y) - x, (x - y) - y, x - (x - y)]
    assert len({Graph([r.node]).key for r in results}) == 5
    assert [r.item() for r in results] == [0, -4, -5, -9, 5]


def test_tiny_programs_are_interpreted_until_they_are_hot(builds):
    x = xp.asarray([1.0, 2.0])
    for i in range(programs.RUNS_BEFORE_COMPILING + 1):
        assert (x + i).tolist() == [1 + i, 2 + i]
    plait.block(xp.arange(programs.TINY + 1))
    assert builds == ["interpreter", "cpu", "cpu"]


def test_a_named_back_end_is_always_used(builds, monkeypatch):
    monkeypatch.setenv("PLAIT_BACKEND", "cpu")
    assert (xp.asarray([1]) + 1).item() == 2
    assert builds == ["cpu"]


def test_block_evaluates_trees_together(builds):
    shared = xp.exp(xp.asarray(normal(5)))
    a, b = shared + 1, shared * 2
    plait.block(a, {"b": [b, a]}, 3)
    assert (is_pending(a), is_pending(b), len(builds)) == (False, False, 1)


def test_the_results_of_one_op_are_computed_once(builds):
    values, places = bind(chlo.TOP_K, [np.array([1.0, 9.0, 4.0])], {"k": 2})
    assert (values * 2).tolist() == [18, 8]
    assert places.tolist() == [1, 2] and len(builds) == 1


def test_a_loop_that_reads_a_summary_advances_its_state(builds):
    want = normal(11)
    state = xp.asarray(want)
    for _ in range(40):
        state, want = state * 0.9 + 1, want * 0.9 + 1
        assert float(state.sum()) == pytest.approx(want.sum())
    assert len(builds) <= 3 and not is_pending(state)


@pytest.mark.parametrize("body", [1, 7, 45])
def test_cuts_repeat(builds, body):
    want = normal(6)
    x = xp.asarray(want)
    for _ in range(6000 // body):
        for i in range(body):
            x, want = (x * 0.5 + 1, want * 0.5 + 1) if i % 3 else (x - 0.25, want - 0.25)
        assert x.node.weight <= cuts.FORCED
    assert_same(x, want)
    assert len(builds) <= 5


def test_sharing_does_not_count_as_size():
    x = xp.asarray(normal(4))
    for _ in range(40):
        x = x + x
    assert len(Graph([x.node]).nodes) == 41


def test_inputs_that_only_the_graph_holds_are_let_go(monkeypatch):
    monkeypatch.setattr(cuts, "FORCED", 150)
    total, inputs = xp.zeros(1 << 20), []
    for i in range(24):
        part = xp.asarray(np.full(1 << 20, float(i)))
        inputs.append(weakref.ref(part.node))
        total = total + part
    assert inputs[0]() is None and float(total[5]) == sum(range(24))


def test_inputs_that_the_user_holds_do_not_cut():
    source = np.zeros(40 << 20)  # Its pages are never touched.
    source.flags.writeable = False
    x = xp.asarray(source, copy=False)
    assert len(Graph([(x * 2 + x * x).node]).nodes) == 4


def test_threads_may_evaluate_one_graph():
    data = normal(50)
    chains = [xp.asarray(data)]
    for _ in range(40):
        chains.append(chains[-1] + 1)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda i: assert_same(chains[i] * 2, (data + i) * 2), range(41)))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_go_on():
    x = xp.arange(5) * 2
    if not (child := os.fork()):
        x[0] = 1
        os._exit(int(x.sum()))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 21


@pytest.mark.parametrize(
    "moved", [lambda m, x, i: m.roll(x, i, axis=1), lambda m, x, i: (x + 1)[:, i : i + 30]]
)
def test_an_offset_that_keeps_changing_stops_compiling(builds, moved):
    x = xp.asarray(data := normal(200, 61))
    for i in range(1, 30):
        assert_same(moved(xp, x, i) * 2, moved(np, data, i) * 2)
    assert len(builds) <= 4


@pytest.mark.parametrize("name", ["floor_divide", "remainder", "fmod"])
def test_a_divisor_is_compiled_in_until_it_changes(builds, name):
    x = xp.asarray(data := np.arange(-2500, 2503, dtype=np.int32))
    for divisor in range(-4, 12):
        with np.errstate(divide="ignore"):
            assert_same(getattr(xp, name)(x, divisor), getattr(np, name)(data, divisor))
    assert len(builds) == 2


def test_columns_that_share_their_cache_lines_are_read_by_the_kernel():
    x = xp.asarray(data := normal(5000, 9))
    assert x[:, 1].node.value is None and x[1].node.value is not None
    assert_same(x[:, 1] * x[:, 8], data[:, 1] * data[:, 8])


def test_unread_sums_do_not_keep_every_state(monkeypatch):
    monkeypatch.setattr(summaries, "_MOST_BYTES", 1 << 18)
    u, sums, states = xp.asarray(np.zeros(2048)), [], []
    for _ in range(200):
        plait.block(u := u + 1)
        sums.append(0.5 * u.sum())
        states.append(weakref.ref(u.node))
    assert sum(state() is not None for state in states) <= 20
    assert [float(total) for total in sums] == [1024 * i for i in range(1, 201)]
