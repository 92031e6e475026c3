"""A jitted function sees the present value of whatever it reads from outside."""

import copy
import dataclasses
import functools
import gc
import itertools
import os
import pickle
import random
import sys
import time
import types
from unittest import mock

import numpy as np
import pytest

import plait
import plait.numpy as xp
from plait import PlaitError
from plait.frontend.tracing import snapshots
from plait.frontend.tracing.reads import find_reads

X = np.ones(3)

SCRIPT = """
import array, collections, contextvars, functools, threading, types, weakref
import numpy as np, plait, plait.numpy as xp

rate, table, ours = 2.0, np.arange(3.0), xp.arange(3.0)
grid, settings, layers = np.ones((3, 4)), {"rate": 2.0}, [np.ones(3), 2.0]
module, options = types.ModuleType("constants"), types.SimpleNamespace(rate=2.0)
module.rate, row, column, lent = 2.0, ours[::-1], grid[:, 1], xp.asarray(table, copy=False)
pair = collections.namedtuple("Pair", "a b")(table, 1)

def helper(x): return x * rate
def with_default(x, by=table): return x * by
def with_keyword(x, *, by=2): return x * by
inner, bound = plait.jit(helper), functools.partial(np.multiply, table)

class Base:
    gain = 2.0
    def scale(self, x): return x * self.gain * self.weights
    @property
    def twice(self): return self.weights * 2

class Model(Base):
    def __init__(self): self.weights = np.ones(3)
    def __call__(self, x): return super().scale(x)

class Slotted:
    __slots__ = ("rate",)

model, slotted = Model(), Slotted()
slotted.rate = 2.0

class Config(collections.UserDict): pass

config, chained = Config(rate=2.0), collections.ChainMap({}, settings)
proxy, weak, models = types.MappingProxyType(settings), weakref.ref(model), np.array([model])
doubles, local, context = array.array("d", [2]), threading.local(), contextvars.ContextVar("rate")
local.rate = 2.0
locked, generic = np.ones(3), functools.singledispatch(xp.negative)
locked.flags.writeable = False
generic.register(str, lambda _: rate)
"""


@pytest.mark.parametrize(
    ("expression", "change"),
    [
        ("x * rate", "rate = 3.0"),
        ("x * 1 if rate > 2 else -x", "rate = 3.0"),
        ("helper(x)", "rate = 3.0"),
        ("helper(x)", "helper = xp.sin"),
        ("inner(x)", "rate = 3.0"),
        ("plait.grad(lambda y: helper(y).sum())(x)", "rate = 3.0"),
        ("x * sum(rate for _ in range(2))", "rate = 3.0"),
        ("x * np.cumsum(table)", "table[1] = 7"),
        ("x * len(table)", "table = np.ones(5)"),
        ("x * column", "grid[2] = 7"),
        ("x * grid.T[0]", "grid[2] = 7"),
        ("x * ours", "ours[1] = 7"),
        ("x * float(row[0])", "ours += 1"),
        ("x * lent", "table[1] = 7"),
        ("x * pair.a", "table[1] = 7"),
        ("with_default(x)", "table[1] = 7"),
        ("with_default(x)", "with_default.__defaults__ = (7,)"),
        ("with_keyword(x)", "with_keyword.__kwdefaults__['by'] = 7"),
        ("helper(x)", "helper.__code__ = (lambda x: -x).__code__"),
        ("bound(x)", "table[1] = 7"),
        ("x * settings['rate']", "settings['rate'] = 3.0"),
        ("x * settings.get('other', 1)", "settings['other'] = 3.0"),
        ("x * sum(layers)", "layers[0][1] = 7"),
        ("x * sum(layers)", "layers.append(1.0)"),
        ("x * len(layers)", "layers.append(1.0)"),
        ("x * module.rate", "module.rate = 3.0"),
        ("x * options.rate", "options.rate = 3.0"),
        ("x * getattr(options, 'ra' + 'te'.lower())", "options.rate = 3.0"),
        ("x * globals()['rate']", "rate = 3.0"),
        ("x * slotted.rate", "slotted.rate = 3.0"),
        ("model(x)", "model.weights[0] = 7"),
        ("model(x)", "model.gain = 3.0"),
        ("Model()(x)", "Base.gain = 3.0"),
        ("x * model.twice", "model.weights = table"),
        ("x * config['rate']", "config['rate'] = 3.0"),
        ("x * chained['rate']", "settings['rate'] = 3.0"),
        ("x * proxy['rate']", "settings['rate'] = 3.0"),
        ("x * weak().gain", "model.gain = 3.0"),
        ("x * models[0].gain", "model.gain = 3.0"),
        ("x * doubles[0]", "doubles[0] = 3"),
        ("x * locked", "locked.flags.writeable = True; locked[0] = 7"),
        ("x * generic('')", "rate = 3.0"),
        ("helper(x)", "helper.__code__ = (lambda x: -x).__code__"),
        ("x * local.rate", "local.rate = 3.0"),
        ("x * context.get(2.0)", "context.set(3.0)"),
    ],
)
def test_a_change_is_seen(expression, change):
    scope = {"__name__": "script"}
    exec(SCRIPT, scope)
    function = eval(f"lambda x: {expression}", scope)
    jitted = plait.jit(function)
    before = [jitted(X).tolist() for _ in range(2)]
    exec(change, scope)
    assert before[1] != jitted(X).tolist() == function(xp.asarray(X)).tolist()


def test_a_static_argument_is_looked_into():
    @dataclasses.dataclass(eq=False)
    class Model:
        rate: float

        @plait.jit(static_argnums=0)
        def apply(self, x):
            return x * self.rate

    model = Model(2.0)
    model.apply(X)
    model.rate = 3.0
    assert model.apply(X)[0] == 3


def test_values_that_keep_changing_compile_a_few_programs(monkeypatch):
    built, module = [], sys.modules["plait.driver.families"]
    build = module.build_runner
    monkeypatch.setattr(module, "build_runner", lambda *a: built.append(None) or build(*a))
    step = plait.jit(lambda x: x * rate + weights)
    weights = xp.zeros(3)
    for rate in range(10):
        weights += 1
        assert step(X)[0] == 2 * rate + 1
    assert len(built) == 3


@pytest.mark.parametrize("is_looked_at", [False, True])
def test_a_plait_array_that_keeps_changing_is_passed_in(is_looked_at):
    state, traces = xp.zeros(1000), []

    @plait.jit
    def step(x):
        traces.append(None)
        state[1] += x
        return state[:2] * (float(gain) if is_looked_at else gain)

    gain = xp.asarray(0.0)
    for n in range(1, 6):
        gain += 1
        state[0] = -n
        assert step(1.0).tolist() == [-n * n, n * n]
    assert len(traces) == (5 if is_looked_at else 2)
    assert plait.jit(lambda: step(1.0) + step(1.0))().tolist() == [-50, 65]


def test_what_is_not_read_does_not_trace_again():
    class Clock:
        def __init__(self):
            self.rate, self.time = 2.0, 0.0

    clock, data, traces, settings = Clock(), np.zeros(3), [], {"rate": 1, "time": 0}

    @plait.jit
    def function(x):
        traces.append(None)
        noise = np.random.default_rng(len(data)).random()
        return x * clock.rate * data.shape[0] * settings["rate"] + noise

    for step in range(3):
        clock.time = settings["time"] = data[0] = step
        function(X)
    assert len(traces) == 1


def test_a_variable_from_outside_is_assigned_on_every_call():
    time, status = 0.0, types.SimpleNamespace(is_saved=False)

    @plait.jit
    def step(x):
        nonlocal time
        time += 0.5
        return x

    edit = plait.jit(lambda: setattr(status, "is_saved", False))
    for _ in range(3):
        step(X)
        edit()
        assert not status.is_saved
        status.is_saved = True
    assert time == 1.5


def test_the_search_ends_on_long_chains_and_objects_that_invent_attributes():
    chain, log = types.SimpleNamespace(rate=2.0), mock.Mock()
    for _ in range(3000):
        chain = types.SimpleNamespace(rest=chain)
    reads = find_reads(lambda: log(chain.rest.rate))
    assert 2.0 in [value for _, value in reads.places]


def test_an_array_too_large_to_compare_is_read_afresh(monkeypatch):
    monkeypatch.setattr(snapshots, "_LARGEST_COMPARED", 8)
    data = np.zeros(3)
    function = plait.jit(lambda x: plait.fori_loop(0, 2, lambda i, y: y + data[1], x))
    for value in range(3):
        data[1] = value
        assert function(0.0) == 2 * value


def test_libraries_cost_nothing():
    reads = find_reads(lambda x: xp.sum(np.pi * x) + functools.reduce(plait.grad, x))
    assert [type(value) for _, value in reads.places] == [types.CodeType]
    assert (reads.arrays, reads.generators) == ([], [])


@pytest.mark.parametrize("kind", [np.zeros, xp.zeros])
def test_a_write_to_a_closed_over_array_is_made_on_every_call(kind):
    total = kind(2)

    @plait.jit
    def count(x):
        total[0] += x if kind is xp.zeros else 1
        return x * total

    assert [count(1.0).tolist() for _ in range(4)] == [[n, 0] for n in (1, 2, 3, 4)]
    assert total.tolist() == [4, 0]


def sources():
    generator, legacy, own = np.random.default_rng(0), np.random.RandomState(0), random.Random(0)
    method, seed = np.random.default_rng(1).normal, None
    return [
        lambda: generator.normal(),
        lambda: generator.spawn(1)[0].normal(),
        lambda: legacy.rand(),
        lambda: own.random(),
        lambda: method(),
        lambda: np.random.normal(),
        lambda: xp.random.rand(),
        lambda: random.gauss(0, 1),
        lambda: np.random.default_rng().normal(),
        lambda: xp.random.default_rng(seed).normal(),
        lambda: random.Random().random(),
    ]


@pytest.mark.parametrize("draw", sources())
def test_random_numbers_are_never_frozen(draw):
    noisy = plait.jit(lambda x: plait.jit(lambda y: y + draw())(x))
    assert len({float(noisy(0.0)) for _ in range(5)}) == 5
    for repeat in (
        lambda: plait.fori_loop(0, 3, lambda i, x: x + draw(), 0.0),
        lambda: plait.vmap(lambda x: x + draw())(X),
    ):
        with pytest.raises(PlaitError, match="same every time"):
            repeat()


def test_draws_follow_the_seed_and_iterators_advance():
    generator, counter = np.random.default_rng(0), itertools.count()
    noisy = plait.jit(lambda x: x + generator.normal(size=3))
    want = np.random.default_rng(0).normal(size=(4, 3))
    assert [noisy(0.0).tolist() for _ in range(4)] == want.tolist()
    counting = plait.jit(lambda x: x + next(counter))
    assert [int(counting(0)) for _ in range(3)] == [0, 1, 2]
    slicing = plait.jit(lambda x: x + sum(itertools.islice(counter, 2)))
    assert [int(slicing(0)) for _ in range(3)] == [7, 11, 15]


def test_the_state_of_a_librarys_object_is_seen():
    qmc = pytest.importorskip("scipy.stats.qmc")
    points = qmc.Sobol(1, scramble=False)
    shifted = plait.jit(lambda x: x + points.random(1)[0, 0])
    assert [float(shifted(0.0)) for _ in range(3)] == [0, 0.5, 0.75]


def test_a_loop_cannot_write_to_a_numpy_array_from_outside():
    seen = np.zeros(1)
    with pytest.raises(PlaitError, match="only once"):
        plait.fori_loop(0, 3, lambda i, x: (seen.fill(1), x)[1], 0.0)


def test_a_jitted_function_pickles(monkeypatch):
    module = types.ModuleType("kernels")
    monkeypatch.setitem(sys.modules, "kernels", module)
    source = "def head(x, n): return x[:n]\n@plait.jit\ndef double(x): return 2 * x"
    exec("import plait\n" + source, vars(module))
    head = plait.jit(module.head, static_argnames="n")
    head(X, 1)
    assert pickle.loads(pickle.dumps(head))(X, 2).shape == (2,)
    assert pickle.loads(pickle.dumps(module.double)) is module.double


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: plait.grad(f),
        lambda f: plait.vmap(plait.value_and_grad(plait.checkpoint(f)), out_axes=-1),
        lambda f: plait.grad(plait.jit(f)),
        lambda f: plait.shard_map(
            plait.vmap(f), mesh=plait.Mesh({"x": 3}), in_specs=plait.P("x"), out_specs=plait.P("x")
        ),
    ],
)
def test_a_jitted_transform_pickles(transform):
    jitted = plait.jit(transform(xp.sum))
    assert np.array_equal(pickle.loads(pickle.dumps(jitted))(X), jitted(X))


def test_a_custom_derivative_can_be_copied():
    doubled = plait.custom_vjp(lambda x: x)
    doubled.defvjp(lambda x: (x, None), lambda _, cotangent: (2 * cotangent,))
    assert plait.grad(copy.deepcopy(doubled))(1.0) == 2


def test_adding_a_traced_array_to_a_numpy_array_says_what_to_do():
    total = np.zeros(3)
    with pytest.raises(PlaitError, match="Pass the array to jit as an argument"):
        plait.jit(lambda x: total.__iadd__(x))(X)


def counters():
    time, counts, stack, numbers = 0.0, {"calls": 0}, [1.0] * 9, itertools.count()

    def advance():
        nonlocal time
        time += 1
        return time

    def count():
        counts["calls"] += 1
        return counts["calls"]

    return [advance, count, lambda: stack.pop() * (9 - len(stack)), lambda: next(numbers) + 1]


@pytest.mark.parametrize("count", counters())
def test_a_counter_advances_on_each_call_and_is_refused_in_a_loop(count):
    jitted = plait.jit(lambda x: x + count())
    assert [float(jitted(0.0)) for _ in range(3)] == [1, 2, 3]
    with pytest.raises(PlaitError, match="only once"):
        plait.fori_loop(0, 3, lambda i, x: x + count(), 0.0)


def test_a_loop_may_fill_a_cache():
    cache = {}
    assert plait.fori_loop(0, 3, lambda i, x: x + cache.setdefault("rate", 2.0), 0.0) == 6


def test_a_history_of_traced_arrays_never_seems_empty():
    history = []
    step = plait.jit(lambda x: history.append({"energy": x.sum()}))
    for _ in range(3):
        history.clear()
        step(X)
        with pytest.raises(PlaitError, match="leaked"):
            sum(entry["energy"] for entry in history)


def test_clocks_files_and_the_environment_are_read_on_each_call(tmp_path, monkeypatch):
    path = tmp_path / "rate.txt"
    readers = [
        lambda: float(path.read_text()),
        lambda: np.loadtxt(path),
        lambda: float(os.environ["RATE"]),
    ]
    functions = [plait.jit(lambda x, read=read: x * read()) for read in readers]
    for rate in (1, 2, 3):
        path.write_text(str(rate))
        monkeypatch.setenv("RATE", str(rate))
        assert [float(function(1.0)) for function in functions] == [rate] * 3
    clock = plait.jit(lambda: time.perf_counter_ns())
    assert int(clock()) < int(clock())


@pytest.fixture
def collector_reads_the_clock():
    thresholds = gc.get_threshold()
    gc.callbacks.append(callback := lambda *_: time.perf_counter())
    gc.set_threshold(10)
    yield
    gc.set_threshold(*thresholds)
    gc.callbacks.remove(callback)


@pytest.mark.usefixtures("collector_reads_the_clock")
def test_a_name_alone_fetches_nothing():
    traces, state = [], types.SimpleNamespace(time=2.0, load=lambda: 1.0)

    @plait.jit
    def function(key):
        traces.append(None)
        return plait.random.randint(key, (), 0, 9) * state.time * state.load()

    for seed in range(3):
        function(plait.random.key(seed))
    assert len(traces) == 1
