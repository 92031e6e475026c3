"""How many programs a sequence of shapes costs, and how much is traced or built for each."""

import gc
import operator
import random
from collections import Counter
from functools import partial

import numpy as np
import pytest
from support.resizable import softmax

import plait
import plait.numpy as xp
from plait.driver import families
from plait.frontend.lazy.nodes import Step
from plait.frontend.lazy.programs import forget_programs
from plait.frontend.tracing import compiled

LENGTHS = random.Random(0).sample(range(1000, 2001), 30)


@pytest.fixture
def calls(monkeypatch):
    """Counts the programs that are compiled, and the modules and steps that are built."""
    counts = Counter()

    def counted(owner, name, label):
        function = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a: counts.update([label]) or function(*a))

    counted(families, "build_runner", "static")
    counted(families, "build_bounded", "bounded")
    counted(families, "outline_of", "modules")
    counted(Step, "__init__", "steps")
    forget_programs()
    return counts


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def smoothed_softmax(m, x):
    return softmax(m, m.roll(x[1:, 2:] + x[:-1, :-2], 1, 1) - x.mean())


def exported(function, axis):
    jax = pytest.importorskip("jax")
    shape = jax.export.symbolic_shape("n + 4, 12" if axis == 0 else "12, n + 4")
    lowered = jax.export.export(jax.jit(lambda x: function(jax.numpy, x)))
    program = plait.compile(plait.parse(lowered(jax.ShapeDtypeStruct(shape, "f4")).mlir_module()))
    return lambda x: program(x)[0]


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("route", ["jit", "lazy", "compile"])
def test_new_lengths_need_no_program_and_no_ir(calls, route, axis):
    function = {
        "jit": lambda: plait.jit(lambda x: smoothed_softmax(xp, x)),
        "lazy": lambda: lambda x: smoothed_softmax(xp, xp.asarray(x)),
        "compile": lambda: exported(smoothed_softmax, axis),
    }[route]()
    for number, n in enumerate(LENGTHS):
        if number == 20:
            built = calls["modules"], calls["steps"]
        x = normal(*((n, 12) if axis == 0 else (12, n))).astype(np.float32)
        np.testing.assert_allclose(function(x), smoothed_softmax(np, x), rtol=1e-4)
    assert calls["static"] + calls["bounded"] <= 3
    assert (calls["modules"], calls["steps"]) == built


def test_one_shape_keeps_its_own_program_and_a_hot_one_gets_it(calls, monkeypatch):
    monkeypatch.setattr(families, "_HOT_SECONDS", 0)
    function, first, second = plait.jit(lambda x: softmax(xp, x)), normal(3, 70), normal(3, 91)
    for _ in range(40):
        function(first)
    assert (calls["static"], calls["bounded"]) == (1, 0)
    assert len({function(second).tobytes() for _ in range(40)}) == 1
    assert (calls["static"], calls["bounded"]) == (2, 1)


@pytest.mark.parametrize(
    "terms",
    [
        lambda x, k: plait.fori_loop(0, k, lambda i, y: y * x, x),
        lambda x, k: xp.where(xp.asarray(k) > 3, x * x, x),
        lambda x, k: abs(x) ** np.float64(k),
        lambda x, k: xp.roll(x * x, k, 1) / k,
    ],
)
def test_a_constant_that_becomes_an_argument_changes_no_bit(terms):
    def jitted():
        return plait.jit(lambda x, k: terms(x, k).sum(axis=1), static_argnums=1)

    x, used = normal(50, 300), jitted()
    assert [used(x, k).tobytes() for k in (2, 3, 4)][-1] == jitted()(x, 4).tobytes()


def test_a_function_sees_true_integers_and_is_traced_for_those_that_it_reads():
    seen = []

    def function(x):
        seen.append(x.shape[1])
        return x.sum(axis=0) * x.shape[-1]

    jitted = plait.jit(function)
    for n in range(40, 50):
        assert jitted(np.ones((n, 3))).tolist() == [3 * n] * 3
    assert seen == [3, 3]
    for m in range(40, 50):
        assert jitted(np.ones((45, m)))[0] == 45 * m
    assert seen[2:] == list(range(40, 50)) and set(map(type, seen)) == {int}


@pytest.mark.parametrize(
    "read",
    [
        len,
        np.size,
        xp.size,
        lambda x: x.shape[0],
        lambda x: xp.shape(x)[0],
        lambda x: x.nbytes // 8,
        lambda x: plait.tree_map(operator.attrgetter("size"), x),
        lambda x: plait.tree_map(len, x),
    ],
)
def test_every_way_to_read_a_length_gives_an_int(read):
    jitted = plait.jit(lambda x: x.sum() * 0 + (read(x) if type(read(x)) is int else -1))
    assert [jitted(np.ones(n)).item() for n in range(40, 46)] == list(range(40, 46))


def test_a_function_that_reads_a_length_is_traced_again_without_ir(calls):
    def function(m, x):
        n, d = x.shape
        return softmax(m, (x @ x[: n // 2].T * n**-0.5).reshape(-1)[1:] + d)

    jitted = plait.jit(lambda x: function(xp, x))
    for n in range(140, 170, 2):
        if n == 160:
            built = calls["modules"], calls["steps"]
        np.testing.assert_allclose(jitted(normal(n, 3)), function(np, normal(n, 3)))
    assert (calls["modules"], calls["steps"]) == built


def test_a_changed_global_is_noticed_at_a_new_length():
    scale = 2.0
    jitted = plait.jit(lambda x: x.mean() * scale)
    assert [jitted(np.ones(n)).item() for n in range(40, 45)] == [2.0] * 5
    scale = 3.0
    assert [jitted(np.ones(n)).item() for n in range(43, 48)] == [3.0] * 5


def test_writes_and_index_errors_follow_the_length():
    def bump(x, i):
        x[i] += 1
        x[-1] = x.mean()

    jitted = plait.jit(bump)
    for n in range(40, 46):
        jitted(x := np.zeros(n), n - 2)
        assert x[-2:].tolist() == [1, 1 / n]
        with pytest.raises(IndexError, match=f"index {n} is out of bounds for axis 0 of size {n}"):
            jitted(x, n)


def test_a_gather_is_not_traced_again_for_its_checks(calls):
    jitted = plait.jit(lambda x, indices: x[indices])
    for n in range(40, 46):
        assert jitted(np.arange(n), np.array([-n, n - 1])).tolist() == [0, n - 1]
        with pytest.raises(IndexError, match=f"index {-n - 1} is out of .* of size {n}"):
            jitted(np.arange(n), np.array([0, -n - 1]))
    assert calls["modules"] == 2


def test_a_write_at_a_new_length_is_made_in_place(monkeypatch):
    monkeypatch.setattr(compiled, "write_back", None)  # To copy a result back would call it.
    jitted = plait.jit(lambda x: x.__setitem__(3, x[3] + 1))
    for n in range(40, 44):
        jitted(x := np.zeros(n))
        assert x.sum() == x[3] == 1


def test_an_array_that_outlives_a_symbolic_trace_is_an_ordinary_one():
    kept = []
    jitted = plait.jit(lambda x: kept.append(xp.ones_like(x)) or x)
    for n in (40, 50):
        jitted(np.zeros(n))
    assert kept[1].shape == (50,) and type(kept[1].shape[0]) is int
    assert (kept[1] + np.ones(50)).mean() == 2 and jitted(kept[1]).tolist() == [1] * 50


def test_the_runners_of_old_lengths_are_let_go():
    jitted = plait.jit(lambda x: x + 1)
    for n in range(1025, 2025):
        jitted(np.zeros(n, np.int8))
    gc.collect()
    runners = [
        x
        for x in gc.get_objects()
        if type(x) is families._SharedRunner
        and x._family in jitted._modules._families._families.values()
    ]
    assert 0 < len(runners) <= 300


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x, k: m.roll(x, k, 0) + x,
        lambda m, x, k: m.roll(x, -k, 1) + x,
        lambda m, x, k: x[k : k + 20] * 2,
        lambda m, x, k: x / (k + 1),
    ],
)
@pytest.mark.parametrize("numbers", [range(100), random.Random(0).sample(range(110), 100)])
def test_shifts_offsets_and_divisors_cost_three_programs(calls, function, numbers):
    jitted, x = plait.jit(partial(function, xp), static_argnums=1), normal(130, 140)
    for k in numbers[:25]:
        np.testing.assert_array_equal(jitted(x, k), function(np, x, k))
    assert calls["static"] + calls["bounded"] <= 3


def sum_beside_maximum(terms):
    return lambda x, y, a, b: terms(x, y, a).sum(axis=1) + terms(x, y, b).max(axis=1)


@pytest.mark.parametrize(
    "function",
    [
        sum_beside_maximum(lambda x, y, k: x * (k / 7)),
        sum_beside_maximum(lambda x, y, k: x[k - 190 : k - 170] * y[:20]),
        sum_beside_maximum(lambda x, y, k: x[:, :k] * y[:, :k]),
        lambda x, y, a, b: (x * (a / 7)).sum(axis=1) + (x * (211 / 7)).max(axis=1),
        lambda x, y, a, b: (x * y * (xp.asarray(a, float) / b)).sum(axis=1),
        lambda x, y, a, b: (x * y * (xp.asarray(a) >= b)).sum(axis=1),
        lambda x, y, a, b: (x * y + np.int8(a - b)).sum(axis=1),
    ],
)
def test_numbers_that_are_equal_by_chance_change_no_bit(function):
    x, y = normal(2, 50, 300)
    used, fresh = (plait.jit(function, static_argnums=(2, 3)) for _ in range(2))
    results = [used(x, y, *pair) for pair in [(192, 200), (195, 209), (211, 211)]]
    assert results[-1].tobytes() == fresh(x, y, 211, 211).tobytes()


def test_a_dict_is_changed_at_a_new_length_though_an_older_trace_changed_none():
    def step(state, x):
        if is_training:
            state["mean"] = x.mean()
        return x * 2

    jitted = plait.jit(step)
    for n in range(40, 52):
        is_training, state = n > 44, {"mean": np.zeros(())}
        assert jitted(state, np.ones(n)).tolist() == [2] * n
        assert state["mean"] == is_training


@pytest.mark.parametrize(
    "join",
    [
        plait.vmap(xp.add),
        lambda x, y: plait.scan(lambda total, row: (total, row[0] + row[1]), 0, (x, y))[1],
    ],
)
def test_a_length_that_equals_a_fixed_one_raises_no_error_for_a_function_to_catch(join):
    def function(x):
        try:
            return join(x, xp.ones(50))
        except ValueError:
            return x

    jitted = plait.jit(function)
    assert [jitted(np.ones(n))[0].item() for n in (40, 50, 60)] == [1, 2, 1]


def test_a_length_that_is_read_leaves_the_others_free(calls):
    jitted = plait.jit(lambda x: xp.arange(x.shape[1]) + x)
    for width in (20, 30):
        for n in range(40, 60):
            assert jitted(np.ones((n, width))).sum() == n * width * (width + 1) / 2
    assert len(jitted._recordings) < 10


def test_a_stride_that_follows_a_length_reaches_the_cache_as_an_int(monkeypatch, tmp_path):
    monkeypatch.setenv("PLAIT_CACHE_DIR", str(tmp_path))
    doubled_diagonal = plait.jit(lambda x: xp.diagonal(x) * 2)
    for shape in [(20, 40), (25, 50), (30, 45), (32, 64), (17, 33)]:
        x = normal(*shape)
        np.testing.assert_array_equal(doubled_diagonal(x), np.diagonal(x) * 2)


def test_a_length_of_one_in_a_symbolic_trace_reaches_no_other_array():
    jitted = plait.jit(lambda x: x.reshape(-1, 94) * 2)
    assert [jitted(np.ones(n)).shape for n in (188, 94, 282)] == [(2, 94), (1, 94), (3, 94)]
    assert not xp.asarray(np.ones((1, 94))).spec.is_symbolic


@pytest.mark.parametrize("added", [lambda k: 1, lambda k: 2 + k % 7])
def test_the_tail_of_a_growing_buffer_costs_few_programs(calls, added):
    def function(m, x, new, k):
        return m.concatenate([x, new])[k:] * 2

    jitted = plait.jit(partial(function, xp), static_argnums=2)
    for n in LENGTHS:
        given = normal(n // 4 + 1100), normal(added(n)), 20 + n % 50
        np.testing.assert_array_equal(jitted(*given), function(np, *given))
    assert calls["static"] + calls["bounded"] <= 5


@pytest.mark.parametrize(
    "blocks",
    [
        lambda m, x: m.pad(x, (0, -len(x) % 16)).reshape(-1, 16),
        lambda m, x: x[: len(x) // 10 * 10].reshape(-1, 10),
    ],
)
def test_padding_or_cutting_to_whole_blocks_costs_few_programs(calls, blocks):
    jitted = plait.jit(lambda x: blocks(xp, x).sum(axis=1))
    for n in LENGTHS:
        np.testing.assert_allclose(jitted(normal(n)), blocks(np, normal(n)).sum(axis=1))
    assert calls["static"] + calls["bounded"] <= 7
