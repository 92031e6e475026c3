"""A computed index that is out of range raises, wherever the read or the write is."""

import traceback
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest

import plait
import plait.numpy as xp
from plait.collectives import axis_index, psum

X = np.arange(5.0) + 10
MESH = plait.Mesh({"d": 2})


def run(function, *arguments):
    return np.asarray(function(*arguments))


def written(x, i):
    x = x.copy()
    x[i] = -1
    return x


def counted(m, x, i):
    x = x.copy()
    m.add.at(x, i, 1)
    return x


def put_along(m, x, i):
    x = x.copy()
    m.put_along_axis(x, i.reshape(-1), 7.0, 0)
    return x


USES = {
    "read": lambda m, x, i: x[i],
    "read a column": lambda m, x, i: m.stack([x, -x])[1:, i],
    "read by two": lambda m, x, i: m.stack([x, -x])[i * 0 + 1, i],
    "write": lambda m, x, i: written(x, i),
    "add.at": counted,
    "take": lambda m, x, i: m.take(x, i),
    "take_along_axis": lambda m, x, i: m.take_along_axis(x, i.reshape(-1), 0),
    "put_along_axis": put_along,
}


@pytest.mark.parametrize("shape", [(), (3,)], ids=["scalar", "array"])
@pytest.mark.parametrize("use", USES)
def test_each_use_agrees_with_numpy_on_both_sides_of_both_ends(use, shape):
    function = plait.jit(lambda x, i: USES[use](xp, x, i))
    for last in (-6, -5, 4, 5, 2**63 - 1, -(2**63)):
        i = np.ones(shape, int)
        i.flat[-1] = last
        if -5 <= last < 5:
            assert np.array_equal(run(function, X, i), USES[use](np, X, i))
        else:
            with pytest.raises(
                IndexError, match=f"index {last} is out of bounds for axis . of size 5"
            ):
                run(function, X, i)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32", "uint32", "uint64"])
@pytest.mark.parametrize("extent", [5, 200])
def test_the_extremes_of_each_dtype(dtype, extent):
    read, x, limits = plait.jit(lambda x, i: x[i]), np.arange(extent), np.iinfo(dtype)
    for index in (limits.min, limits.max):
        i = np.array([0, index], dtype)
        if -extent <= index < extent:
            assert run(read, x, i)[1] == x[index]
        else:
            with pytest.raises(IndexError, match=f"index {index} is"):
                run(read, x, i)


def test_one_bad_index_among_many():
    read, i = plait.jit(lambda x, i: x[i]), np.arange(100_003) % 10 - 5
    assert np.array_equal(run(read, X, i), X[i])
    for place in (0, 50_000, -1):
        bad = i.copy()
        bad[place] = -9
        with pytest.raises(IndexError, match="index -9 is"):
            run(read, X, bad)


def line_of(error):
    return traceback.linecache.getline(error.value.location.file, error.value.location.line)


def test_the_error_names_the_line_and_the_axis_of_the_first_failure():
    @plait.jit
    def two_reads(x, i, j):
        first = x[0, i]
        second = x[j, 0]
        return first + second

    x = np.ones((2, 5))
    for i, j, line, axis in [(5, 0, "first", 1), (0, 2, "second", 0), (5, 2, "first", 1)]:
        with pytest.raises(plait.PlaitError, match=f"axis {axis}") as error:
            two_reads(x, i, j)
        assert line_of(error).split()[0] == line


def test_equal_functions_on_two_lines_name_their_own():
    one = plait.vmap(lambda x, i: x[i], (None, 0))
    other = plait.vmap(lambda x, i: x[i], (None, 0))
    for function, name in [(one, "one"), (other, "other")]:
        with pytest.raises(IndexError) as error:
            run(function, xp.asarray(X), np.array([7]))
        assert line_of(error).split()[0] == name


@plait.custom_vjp
def custom(x, i):
    return x[i]


custom.defvjp(lambda x, i: (x[i], i), lambda i, ct: (xp.zeros(5).at[i].add(ct), None))


def in_manual(x, i):
    read = lambda x, i: psum(x[i * axis_index("d")], "d") - x[0]  # noqa: E731
    return plait.shard_map(read, mesh=MESH, in_specs=plait.P(), out_specs=plait.P())(x, i)


def while_reading_in_its_test(x, i):
    return plait.while_loop(lambda v: v < x[i + (v < 0)], lambda v: v + 1, 0.0)


# Each gives x[i].
PLACES = {
    "vmap": lambda x, i: plait.vmap(lambda j: x[j])(xp.stack([i * 0, i]))[1],
    "grad": lambda x, i: plait.grad(lambda x: x[i] ** 2 / 2)(x).sum(),
    "jvp": lambda x, i: plait.jvp(lambda x: x[i], (x,), (x,))[1],
    "fori_loop": lambda x, i: plait.fori_loop(0, 3, lambda k, v: v + x[i * (k % 2)], -2 * x[0]),
    "scan": lambda x, i: plait.scan(lambda c, j: (c, x[j]), 0, xp.stack([i, i * 0]))[1][0],
    "grad of a loop": lambda x, i: plait.grad(
        lambda w: plait.fori_loop(0, 2, lambda k, v: v + w * x[i] / 2, 0.0)
    )(1.0),
    "a loop's test": while_reading_in_its_test,
    "cond": lambda x, i: plait.cond(x[0] > 0, lambda: x[i], lambda: x[i + 100]),
    "checkpoint": lambda x, i: plait.grad(plait.checkpoint(lambda w: w * x[i]))(1.0),
    "custom_vjp": lambda x, i: plait.vjp(lambda x: custom(x, i), x)[0],
    "nested jit": lambda x, i: plait.jit(lambda x, i: x[i])(x, i),
    "shard_map": in_manual,
    "sharded": lambda x, i: plait.vmap(lambda j: x[j])(
        plait.shard(i + xp.zeros(4, int), MESH, "d")
    )[3],
}


@pytest.mark.parametrize("jit", [plait.jit, lambda f: f], ids=["jit", "lazy"])
@pytest.mark.parametrize("place", PLACES)
def test_under_each_transform(place, jit):
    function = jit(PLACES[place])
    assert run(function, xp.asarray(X), xp.asarray(-2)) == X[-2]
    with pytest.raises(IndexError, match="index 5 is"):
        run(function, xp.asarray(X), xp.asarray(5))


@pytest.mark.parametrize("place", PLACES)
def test_a_batched_branch_checks_only_the_examples_that_take_it(place):
    def read_below(x, i, limit):
        return plait.cond(i < limit, lambda: PLACES[place](x, i), lambda: -1.0)

    function, i = plait.jit(plait.vmap(read_below, (None, 0, None))), np.array([1, 5, 4])
    assert run(function, X, i, 5).tolist() == [11, -1, 14]
    with pytest.raises(IndexError, match="index 5 is"):
        run(function, X, i, 6)


def test_a_known_index_is_checked_only_in_the_arm_that_is_taken():
    x, i = xp.asarray(X), xp.asarray(7)
    assert float(plait.cond(i < 5, lambda: x[i], lambda: 0.0)) == 0
    with pytest.raises(IndexError, match="index 7 is"):
        float(plait.cond(i > 5, lambda: x[i], lambda: 0.0))


def test_a_batched_loop_checks_only_the_examples_that_still_run():
    def total_from(x, start, stop):
        return plait.fori_loop(start, stop, lambda i, total: total + x[i], 0.0)

    function, starts = plait.jit(plait.vmap(total_from, (None, 0, None))), np.array([0, 4, 9])
    assert run(function, X, starts, 5).tolist() == [60, 14, 0]
    with pytest.raises(IndexError, match="index 5 is"):
        run(function, X, starts, 6)


def test_a_search_that_runs_off_the_end_stops():
    find = plait.jit(lambda x, v: plait.while_loop(lambda i: x[i] != v, lambda i: i + 1, 0))
    assert run(find, X, 14.0) == 4
    with pytest.raises(IndexError, match="index 5 is"):
        run(find, X, 0.0)


def test_a_loop_on_what_a_failed_read_gave_stops():
    @plait.jit
    def double_past_100(x, i):
        return plait.while_loop(lambda v: v < 100, lambda v: 2 * v, x[i])

    with pytest.raises(IndexError):
        run(double_past_100, np.array([1.0, 0]), 2)


def test_a_loop_names_the_first_index_that_failed():
    total = plait.jit(lambda x: plait.fori_loop(0, 1000, lambda i, t: t + x[i], 0.0))
    with pytest.raises(IndexError, match="index 5 is"):
        run(total, X)


def test_a_lazy_array_raises_each_time_that_it_is_read():
    y = plait.vmap(lambda i: xp.asarray(X)[i])(np.array([0, 8])) + 1
    for _ in range(2):
        with pytest.raises(IndexError, match="index 8 is"):
            float(y[0])


def test_a_lowered_module_is_plain_and_clamps():
    from jax._src.interpreters import mlir

    module = plait.jit(plait.vmap(PLACES["cond"], (None, 0))).lower(X, np.arange(2))
    with mlir.make_ir_context():
        mlir.ir.Module.parse(str(module))
    (result,) = plait.compile(module)(X, np.array([7, -1]))
    assert result.tolist() == [14, 14]


@pytest.mark.parametrize("schedule", ["1F1B", "GPipe", "ZeroBubbleH1"])
@pytest.mark.parametrize("meshes", [2, [MESH, MESH]], ids=["devices", "meshes"])
def test_a_pipeline_checks_tokens_and_labels_in_every_microbatch(schedule, meshes, monkeypatch):
    monkeypatch.setenv("PLAIT_BACKEND", "interpreter")
    layers = [lambda table, tokens: table[tokens], lambda w, h: h @ w]

    def loss(h, labels):
        return xp.take_along_axis(h, labels[:, None], 1).mean()

    step = plait.pipeline(layers, loss, meshes=meshes, microbatches=3, schedule=schedule)
    params, good = [np.arange(10.0).reshape(5, 2), np.eye(2)], np.arange(6) % 2
    assert float(step(params, good, good)[0]) == 1.5
    assert len(step.lower(params, good, good).entry().type.results) == 3
    for row in (0, 5):
        bad = np.where(np.arange(6) == row, 7, good)
        with pytest.raises(IndexError, match=r"index 7 .* axis 0 of size 5"):
            step(params, bad, good)
        with pytest.raises(IndexError, match=r"index 7 .* axis 1 of size 2") as error:
            step(params, good, bad)
        assert "take_along_axis" in line_of(error)


@pytest.mark.parametrize("count", [3, 5000])
@pytest.mark.parametrize("jit", [plait.jit, lambda f: f], ids=["jit", "lazy"])
def test_on_a_gpu(count, jit, any_gpu):
    update, i = jit(lambda x, i: x.at[i].max(x[i])), np.arange(count) % 10 - 5
    x = xp.asarray(X, device="cuda")
    assert np.array_equal(run(update, x, xp.asarray(i, device="cuda")), X)
    i[1] = -6
    with pytest.raises(IndexError, match="index -6 is") as error:
        run(update, x, xp.asarray(i, device="cuda"))
    assert count == 3 or "max" in line_of(error)


@pytest.mark.parametrize("shape", [(), (2,), (300,)])
def test_an_index_that_is_closed_over_is_checked_as_it_changes(shape):
    i = xp.zeros(shape, int)
    read = plait.jit(lambda x: x[i])
    for index in range(5):
        i[...] = index
        assert (run(read, X) == X[index]).all()
    i[...] = 5
    with pytest.raises(IndexError, match="index 5 is"):
        run(read, X)


def test_a_sum_that_would_fail_spoils_no_other_work(monkeypatch):
    monkeypatch.setattr("plait.frontend.lazy.summaries._MOST_BYTES", 0)
    spoilt = plait.vmap(lambda i: xp.asarray(X)[i])(np.arange(5000)).sum()
    assert [float(xp.ones(5000).sum()) for _ in range(10)] == [5000] * 10
    with pytest.raises(IndexError):
        float(spoilt)


def summing(x, i):
    """It ends only if it reads a positive element."""
    step = lambda total: total + psum(x[i * axis_index("d")], "d")  # noqa: E731
    return plait.while_loop(lambda total: total < 100, step, 0.0)


@pytest.mark.parametrize("is_read_outside", [False, True])
def test_a_loop_with_a_collective_stops_on_every_device(is_read_outside):
    manual = plait.shard_map(summing, mesh=MESH, in_specs=plait.P(), out_specs=plait.P())
    function = plait.jit(lambda x, i: manual(x * x[i], 1) if is_read_outside else manual(x, i))
    x = np.array([0.0, 1, 0])
    assert run(function, x, 1) == 100
    with pytest.raises(IndexError, match="index 3 is"):
        run(function, x, 3)


def element(out, x, i):
    out[0] = 1
    out[1] = x[i]
    out[2] = 1


def whole(out, x, i):
    out += x[i]


def elements(out, x, i):
    out[0] = 1
    out[np.array([1, 2]) + i - i] = 2
    out[np.array([3, 4]) + i] = 3


def through_a_view(out, x, i):
    out.reshape(2, 3).T[1] = x[i]


def in_a_loop(out, x, i, loop=plait.fori_loop):
    def step(k, out):
        out[k] = x[k + i - 2]
        return out

    loop(0, 6, step, out)


def before_a_loop(out, x, i, loop=plait.fori_loop):
    value = x[i]

    def step(k, out):
        out[k] = value
        return out

    loop(0, 6, step, out)


def python_loop(lower, upper, step, state):
    for k in range(lower, upper):
        state = step(k, state)


@pytest.mark.parametrize("kind", [np.zeros, xp.zeros])
@pytest.mark.parametrize(
    "function", [element, whole, elements, through_a_view, in_a_loop, before_a_loop]
)
def test_nothing_is_written_after_a_failure(function, kind):
    options = {"loop": python_loop} if function.__defaults__ else {}
    jitted, x = plait.jit(function), np.arange(6.0) + 10
    for i in (1, 6):
        got, want = kind(6), np.zeros(6)
        for call, out in [(jitted, got), (partial(function, **options), want)]:
            with pytest.raises(IndexError) if i == 6 else nullcontext():
                call(out, x, i)
        assert got.tolist() == want.tolist()


def test_an_array_from_outside_is_not_replaced_after_a_failure():
    out = xp.zeros(2)
    replace = plait.jit(lambda x, i: out.fill(x[i]))
    for _ in range(3):
        replace(X, 0)
        with pytest.raises(IndexError):
            replace(X, 5)
        assert out.tolist() == [10, 10]


def assigned(x, updates, *key):
    x = x.copy()
    x[key] = updates
    return x


@pytest.mark.parametrize("shape", [(6,), (40, 5), (3000,)])
@pytest.mark.parametrize("place", ["cpu", "interpreter", "sharded", "cuda"])
def test_the_last_assignment_to_a_repeated_index_wins(place, shape, monkeypatch, request):
    rng, x = np.random.default_rng(0), np.zeros((4, 3))
    if place == "cuda":
        request.getfixturevalue("fake_gpu")
    monkeypatch.setenv("PLAIT_BACKEND", "cpu" if place == "sharded" else place)
    spread = (lambda a: plait.shard(a, MESH, "d")) if place == "sharded" else (lambda a: a)
    function = plait.jit(lambda *arrays: assigned(*map(spread, arrays)))
    rows, columns = rng.integers(-4, 4, shape), rng.integers(0, 3, shape[::-1]).T
    for key in [(rows,), (rows, columns)]:
        updates = rng.random(x[key].shape)
        assert np.array_equal(run(function, x, updates, *key), assigned(x, updates, *key))
